"""What a silo runs for each vertical task. Only the label holder returns a result."""

from functools import partial

import numpy as np
import pyarrow as pa

from unpooled import kept
from unpooled.arrays import Floats
from unpooled.errors import SpecError
from unpooled.job import Job
from unpooled.learning.losses import means
from unpooled.models.screening import Correlations, Evidence
from unpooled.specs.data import Vertical
from unpooled.specs.trees import BoostedTrees
from unpooled.tables import IdKey, Table
from unpooled.tasks.vertical import (
    Align,
    Correlate,
    FitOpenTrees,
    Overlap,
    ScoreOpenTrees,
    Scores,
    VerticalFit,
    WeighEvidence,
)
from unpooled.wire.link import Link
from vertical import correlations, evidence, scored_rows
from vertical.encoding import encode
from vertical.linear.team import Team
from vertical.matching import alignment
from vertical.matching.introductions import find_label_holder
from vertical.open import scoring, training
from vertical.open.pieces import Forest, PartnerSplits, Piece
from vertical.preparation import Following, FollowingRows, Leading, common_rows, overlap_of, prepare
from vertical.scored_rows import in_parts, links_to, progress_of
from vertical.tree_report import tree_report


def align(job: Job, task: Align) -> Overlap | None:
    data, key, min_rows = task.data, IdKey.of(task.data), job.policy.min_rows
    table = kept.table(job.source(data.dataset), text=key.columns, only=key.columns)
    leader = find_label_holder(job, table, data)
    if leader != job.me:
        alignment.partner(job.links.to(leader), table.ids(key), min_rows=min_rows)
        return None
    job.progress("aligning", 0, 1)
    aligned = alignment.label_holder(links_to(job, job.partners), table.ids(key), min_rows=min_rows)
    job.progress("aligning", 1, 1)
    return overlap_of(job, table, aligned)


def fit_open_trees(job: Job, task: FitOpenTrees) -> VerticalFit | None:
    data, spec = task.data, task.spec
    me = prepare(job, data, spec)
    pa.default_memory_pool().release_unused()
    piece = partial(Piece, key=IdKey.of(data), max_depth=spec.max_depth, encodings=me.own.encodings)
    if isinstance(me, Following):
        splits = training.partner(job, me.link, me.own, me.training, spec)
        job.save_piece(piece(part=PartnerSplits(label_holder=me.link.peer, trees=splits)))
        return None

    trained = training.label_holder(job, me.own, me.labels, spec, data.key_bits)
    forest = Forest(
        objective=spec.objective,
        classes=me.classes,
        offset=data.offset,
        start=trained.start,
        partners=job.partners,
        trees=trained.trees,
    )
    job.save_piece(piece(part=forest))
    return _report(job, me, spec, trained)


def score_open_trees(job: Job, task: ScoreOpenTrees) -> Scores | None:
    piece = kept.piece(job, task.model, Piece)
    part, depth = piece.part, piece.max_depth
    columns = [encoding.feature.name for encoding in piece.encodings]
    if isinstance(part, PartnerSplits):

        def serve(link: Link, table: Table) -> None:
            bins = encode(table, piece.encodings)
            in_parts(
                [link],
                len(bins),
                len(part.trees),
                lambda lanes, rows: scoring.partner(lanes[0], bins[rows], part.trees, depth),
            )

        scored_rows.partner(job, task, part.label_holder, piece.key, columns, serve)
        return None

    def predict(links: list[Link], table: Table, offset: Floats) -> Floats:
        bins = encode(table, piece.encodings)

        def of_rows(lanes: list[Link], rows: slice) -> Floats:
            return scoring.label_holder(lanes, bins[rows], part, depth, progress_of(job, rows))

        margins = np.hstack(in_parts(links, len(bins), len(part.trees), of_rows))
        return means(part.objective, margins + offset)

    return scored_rows.label_holder(
        job,
        task,
        part.partners,
        piece.key,
        columns,
        offset=part.offset,
        outputs=len(part.start),
        means=predict,
    )


def weigh_evidence(job: Job, task: WeighEvidence) -> Evidence | None:
    """On the training rows, so that a holdout stays untouched by the choice of columns."""
    data, max_bin = _unweighted(task.data), task.spec.max_bin
    me = common_rows(job, data, "binary", seed=0)
    if isinstance(me, FollowingRows):
        table = me.table.take(np.arange(me.training))
        evidence.partner(me.link, table, me.features, max_bin, job.policy)
        return None
    progress = partial(job.progress, "weighing evidence")
    progress(0, 0)
    columns = evidence.label_holder(
        links_to(job, job.partners),
        job.me,
        me.table.take(np.arange(me.labels.training)),
        me.features,
        me.labels.y[: me.labels.training],
        max_bin=max_bin,
        key_bits=data.key_bits,
        min_rows=job.policy.min_rows,
        progress=progress,
    )
    return Evidence(classes=me.classes, columns=columns)


def correlate(job: Job, task: Correlate) -> Correlations | None:
    data, policy = _unweighted(task.data), job.policy
    me, progress = common_rows(job, data, None, seed=0), partial(job.progress, "correlating")
    if isinstance(me, FollowingRows):
        leader, training = me.link.peer, me.training
    else:
        leader, training = job.me, me.labels.training
        progress(0, 0)
    team = Team(job.links, [leader, *(silo for silo in job.silos if silo != leader)])
    table, key_bits = me.table.take(np.arange(training)), (data.key_bits, policy.min_key_bits)
    return correlations.correlate(team, table, me.features, policy.min_rows, key_bits, progress)


def _unweighted(data: Vertical) -> Vertical:
    if data.weight:
        raise SpecError("This job counts every row alike. Move the weight column to exclude=.")
    return data


def _report(job: Job, me: Leading, spec: BoostedTrees, trained: training.Trained) -> VerticalFit:
    labels, trees = me.labels, trained.trees
    training, together = np.split(trained.means, [labels.training], axis=1)
    gains = {silo: sum(tree.gains[silo] for tree in trees) for silo in job.silos}
    result = tree_report(
        me, spec, trained.min_rows, together=together, importance=gains, training=training
    )
    splits = {job.me: sum(len(tree.own.splits.nodes) for tree in trees)}
    for peer in job.partners:
        splits[peer] = sum(len(tree.partner_nodes[peer]) for tree in trees)
    return VerticalFit(
        **dict(result),
        rounds=len(trees) // len(trained.start),
        columns={job.me: me.own.columns.count, **trained.columns},
        splits=splits,
        history=trained.history,
    )
