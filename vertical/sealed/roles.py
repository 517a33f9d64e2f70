"""What a silo runs to fit sealed trees and to score with them."""

from contextlib import ExitStack

import numpy as np

from unpooled import kept
from unpooled.arrays import Floats, Octets
from unpooled.job import Job
from unpooled.learning.losses import means, one_vs_rest
from unpooled.tables import IdKey, Table
from unpooled.tasks.vertical import FitSealedTrees, Scores, ScoreSealedTrees, VerticalFit
from unpooled.wire.link import Link
from vertical import scored_rows
from vertical.encoding import encode
from vertical.holdout_report import check_enough
from vertical.preparation import Leading, prepare
from vertical.sealed.candidates import Candidates
from vertical.sealed.gradients import Target, fraction_bits
from vertical.sealed.parties import Party
from vertical.sealed.pieces import Meaning, SealedPiece
from vertical.sealed.plan import Checkpoints, agree, strictest
from vertical.sealed.scoring import score
from vertical.sealed.sums import LeftSums
from vertical.sealed.training import Training
from vertical.shares import Share
from vertical.tree_report import tree_report


def fit(job: Job, task: FitSealedTrees) -> VerticalFit | None:
    data, spec = task.data, task.spec
    me = prepare(job, data, spec)
    leader = job.me if isinstance(me, Leading) else me.link.peer
    silos = [leader, *(silo for silo in job.silos if silo != leader)]
    party = Party(silos.index(job.me), scored_rows.links_to(job, silos))
    min_rows = strictest(party, job.policy.min_rows)
    least = max(min_rows, spec.min_child_samples)
    rows = me.labels.training if isinstance(me, Leading) else me.training
    bins, holdout = np.split(me.own.bins, [rows])
    scored_rows.check_cap(job, len(holdout))
    # With weights or sampling, neither a silo's own counts nor hessians tell which rows count.
    counting = data.weight is not None or spec.subsample < 1
    targets, meaning = [], None
    if isinstance(me, Leading):
        check_enough(me.labels, min_rows)
        outputs = len(me.classes) if spec.objective == "multiclass" else 1
        targets = [Target(me.labels, spec, output, least, counting) for output in range(outputs)]
        meaning = Meaning(
            objective=spec.objective,
            classes=me.classes,
            offset=data.offset,
            start=np.array([target.start for target in targets]),
            step=targets[0].spread / 2 ** fraction_bits(spec),
        )

    candidates = Candidates.of(bins, me.own.columns, least)
    checkpoints = Checkpoints(job, me.own.basis(min_rows))
    plan = agree(party, candidates, checkpoints, len(targets), spec.max_depth)
    trees = [checkpoint.tree for checkpoint in checkpoints.earlier[: plan.kept]]
    with ExitStack() as stack:
        vectors = (spec.n_estimators * plan.outputs - plan.kept) << (spec.max_depth - 1)
        vectors *= 1 + counting
        sums = LeftSums(stack, party, candidates, plan.candidates, vectors, data.key_bits)
        training = Training(party, spec, plan, least, counting, candidates, sums, targets)
        for tree in training.trees([*trees]):
            checkpoints.save(plan, len(trees), tree)
            trees.append(tree)
            if meaning:
                job.progress("training", len(trees) // plan.outputs, spec.n_estimators)
    piece = SealedPiece(
        key=IdKey.of(data),
        silos=silos,
        outputs=plan.outputs,
        encodings=me.own.encodings,
        trees=trees,
        meaning=meaning,
    )
    job.save_piece(piece)

    offset = me.labels.offset[rows:] if isinstance(me, Leading) else np.zeros(0)
    together = _means(piece, _scores(job, party, piece, holdout, slice(0, None)), offset)
    if not isinstance(me, Leading):
        return None
    owners = np.stack([tree.owners for tree in trees])
    # Gains are sealed, and a node's owner may own only a decoy: nothing here measures importance.
    return VerticalFit(
        **dict(tree_report(me, spec, min_rows, together=together, importance={})),
        rounds=spec.n_estimators,
        columns=dict(zip(silos, plan.columns.tolist(), strict=True)),
        splits={silo: int((owners == place).sum()) for place, silo in enumerate(silos)},
        history={},
    )


def predict(job: Job, task: ScoreSealedTrees) -> Scores | None:
    piece = kept.piece(job, task.model, SealedPiece)
    columns = [encoding.feature.name for encoding in piece.encodings]

    def of_rows(_: object, table: Table, offset: Floats | float = 0.0) -> Floats:
        bins = encode(table, piece.encodings)

        def of_part(lanes: list[Link], rows: slice) -> Share:
            party = Party(piece.silos.index(job.me), lanes)
            if party.in_pair:  # The other parts fill this one's waits.
                party.pair.reserve = 0
            return _scores(job, party, piece, bins, rows)

        links = scored_rows.links_to(job, piece.silos)
        parts = scored_rows.in_parts(links, len(bins), len(piece.trees), of_part)
        return _means(piece, np.hstack(parts), offset)

    if piece.meaning is None:
        scored_rows.partner(job, task, piece.silos[0], piece.key, columns, of_rows)
        return None
    return scored_rows.label_holder(
        job,
        task,
        piece.silos[1:],
        piece.key,
        columns,
        offset=piece.meaning.offset,
        outputs=piece.outputs,
        means=of_rows,
    )


def _scores(job: Job, party: Party, piece: SealedPiece, bins: Octets, rows: slice) -> Share:
    progress = scored_rows.progress_of(job, rows) if piece.meaning else lambda done, total: None
    return party.open_scores(score(party, piece.trees, piece.outputs, bins[rows], progress))


def _means(piece: SealedPiece, scores: Share, offset: Floats | float) -> Floats:
    """(outputs, rows) at the label holder, and nothing elsewhere."""
    if (meaning := piece.meaning) is None:
        return np.empty(0)
    margins = meaning.start[:, None] + meaning.step * scores.view(np.int32) + offset
    return means(meaning.objective, one_vs_rest(meaning.objective, margins))
