"""Boosted trees over columns held apart, with the histograms opened to the label holder.

This is SecureBoost (Cheng et al., arXiv 1901.08755), except that a partner never learns which
rows are in a node. The label holder runs the one-machine grower on rows that reach out to the
partners. The steps are those of docs/protocols/open-trees.md.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import Field

from unpooled.arrays import Flags, Floats, Ints, Record, Words
from unpooled.job import Job
from unpooled.learning.binning import Columns
from unpooled.learning.boosting import Grown, boost
from unpooled.learning.grower import Sums
from unpooled.learning.local import Labels, LocalRows
from unpooled.learning.losses import means
from unpooled.learning.packing import Scale
from unpooled.learning.tree import Splits, Tree, level_of
from unpooled.specs.trees import BoostedTrees
from unpooled.threads import side_by_side
from unpooled.wire.codec import malformed
from unpooled.wire.link import Link
from vertical.encoding import Binned
from vertical.holdout_report import check_enough
from vertical.open import scoring
from vertical.open.pieces import SharedTree
from vertical.open.resuming import Checkpoints, LeaderTrees, PartnerTrees
from vertical.open.routing import Guide, Router
from vertical.private_sums import VectorHolder, bin_holder, vector_holder

_BATCH = 16  # histograms at a time, which bounds the memory of deep levels


class Offer(Record):
    columns: Columns
    min_rows: int
    trees: int = Field(ge=0)  # in its checkpoint


class Plan(Record):
    outputs: int = Field(ge=1)  # trees in a round
    rounds: int = Field(ge=0)  # that every silo has from earlier attempts


class NextTree(Record):
    kept: int | None = Field(ge=0)  # None to grow one more; else how many trees the model keeps


class Standing(Record):
    nodes: list[Ints]  # by kept tree: the receiver's splits that were not undone


class HistogramShare(Record):
    sums: Words


class Level(Record):
    splits: Splits  # the receiver's own
    total: int  # all parties' splits on this level; none ends the tree


class Trained(NamedTuple):
    start: Floats
    trees: list[SharedTree]
    history: dict[str, list[float]]
    means: Floats  # (outputs, rows), held-out rows included
    columns: dict[str, int]  # by partner
    min_rows: int  # the strictest policy's


def label_holder(
    job: Job, own: Binned, labels: Labels, spec: BoostedTrees, key_bits: int
) -> Trained:
    # 1. Learn the shape of each partner's columns, agree where to go on, and start the sums.
    links = [job.links.to(peer) for peer in job.partners]
    offers = [link.recv(Offer) for link in links]
    min_rows = max(job.policy.min_rows, *(offer.min_rows for offer in offers))
    check_enough(labels, min_rows)
    checkpoints = Checkpoints(job, LeaderTrees, own, min_rows)
    outputs = labels.classes if spec.objective == "multiclass" else 1
    saved = checkpoints.restore()
    rounds = min(len(saved.trees), *(offer.trees for offer in offers)) // outputs
    plan, earlier = Plan(outputs=outputs, rounds=rounds), saved.first(rounds, outputs)
    checkpoints.save(earlier)  # or a next attempt could join later rounds to a partner's new ones
    for link in links:
        link.send(plan)
    added = earlier.replay(links, own.bins, spec, outputs, partial(job.progress, "resuming"))

    def progress(done: int) -> None:
        job.progress("training", done, spec.n_estimators)

    progress(rounds)
    with vector_holder(
        links,
        rows=labels.training,
        cells=[offer.columns.cells for offer in offers],
        vectors=_most_histograms(spec, plan),
        key_bits=key_bits,
    ) as sums:
        partners, first = [], own.columns.count
        for link, offer in zip(links, offers, strict=True):
            span = range(first, first + offer.columns.count)
            partners.append(_Partner(link, Router(link), offer.columns, span))
            first = span.stop
        rows = _JoinedRows(job.me, own, labels, spec, partners, sums, earlier.trees, added)

        def keep(now: Grown) -> None:
            if checkpoints.due:
                checkpoints.save(
                    LeaderTrees(trees=rows.trees, history=now.history, trust=now.trust)
                )

        # 2 to 5. Grow the trees.
        model = boost(rows, spec, min_rows, progress, earlier.grown(spec), keep)
        # 6. End. Partners drop their undone splits, so that scoring never offers those turns.
        trees = [_without_undone(tree) for tree in rows.trees[: len(model.trees)]]
        for link in links:
            link.send(NextTree(kept=len(trees)))
            link.send(Standing(nodes=[tree.partner_nodes[link.peer] for tree in trees]))
    columns = {partner.link.peer: partner.columns.count for partner in partners}
    best_means = means(spec.objective, rows.best_margins)
    return Trained(model.start, trees, model.history, best_means, columns, min_rows)


def partner(job: Job, link: Link, own: Binned, training: int, spec: BoostedTrees) -> list[Splits]:
    """This party's splits in each tree."""
    # 1. Describe the columns, unnamed, learn where to go on, and start the private sums.
    checkpoints = Checkpoints(job, PartnerTrees, own, job.policy.min_rows)
    earlier = checkpoints.restore().trees
    link.send(Offer(columns=own.columns, min_rows=job.policy.min_rows, trees=len(earlier)))
    plan = link.recv(Plan)
    trees = earlier[: plan.rounds * plan.outputs]
    if len(trees) < plan.rounds * plan.outputs:
        raise malformed(link.peer, Plan, "it goes on from a round that this silo never reached")
    checkpoints.save(PartnerTrees(trees=trees))
    if trees:
        scoring.partner(link, own.bins, trees, spec.max_depth)
    with bin_holder(
        link,
        own.bins[:training],
        own.columns.bin_counts,
        vectors=_most_histograms(spec, plan),
        min_key_bits=job.policy.min_key_bits,
    ) as sums:
        guide = Guide(link)
        # 2. Start a tree, or 6. end.
        while (kept := link.recv(NextTree).kept) is None:
            if len(trees) == spec.n_estimators * plan.outputs:
                raise malformed(link.peer, NextTree, "the job has no more trees")
            walk, levels, histograms = guide.start(len(own.bins), 1), [], 1
            for depth in range(spec.max_depth):
                # 3. Open the histograms to the label holder. What comes in is uniform noise.
                for first in range(0, histograms, _BATCH):
                    link.send(HistogramShare(sums=sums.shares(min(_BATCH, histograms - first))))
                # 4. Learn this party's splits.
                level = _receive_level(link, depth, own.columns)
                levels.append(level.splits)
                if not (histograms := level.total):
                    break
                # 5. Offer every row's turn at each of them.
                walk.level(_in_one_tree(level.splits.nodes), level.splits.all_turns(own.bins))
            trees.append(Splits.join(levels))
            if checkpoints.due:
                checkpoints.save(PartnerTrees(trees=trees))
        standing = link.recv(Standing).nodes
    if not len(standing) == kept <= len(trees):
        raise malformed(link.peer, Standing, "it does not list each kept tree")
    return [
        tree.only(np.isin(tree.nodes, nodes)) for tree, nodes in zip(trees, standing, strict=False)
    ]


def _without_undone(tree: SharedTree) -> SharedTree:
    standing = {
        peer: np.setdiff1d(nodes, tree.undone) for peer, nodes in tree.partner_nodes.items()
    }
    return tree.model_copy(update={"partner_nodes": standing, "undone": tree.undone[:0]})


@dataclass(frozen=True)
class _Partner:
    link: Link
    router: Router
    columns: Columns
    span: range  # its columns among all parties'


class _JoinedRows(LocalRows):
    """The label holder's rows, with the partners' columns after its own."""

    def __init__(
        self,
        me: str,
        own: Binned,
        labels: Labels,
        spec: BoostedTrees,
        partners: list[_Partner],
        sums: VectorHolder,
        earlier: list[SharedTree],
        added: tuple[Floats, Floats],
    ) -> None:
        super().__init__(own.bins, own.columns, labels, spec)
        self.columns = Columns.join([own.columns, *(partner.columns for partner in partners)])
        self.trees, self._added, self._me = list(earlier), added, me
        self._partners, self._sums, self._own_span = partners, sums, range(own.columns.count)

    def start(self) -> Floats:
        start = super().start()
        self._margins, self.best_margins = (self._margins + part for part in self._added)
        return start

    def keep_round(self) -> None:
        self.best_margins = self._margins.copy()

    def start_tree(self, number: int) -> tuple[Sums, Scale]:
        # 2. Start a tree.
        for partner in self._partners:
            partner.link.send(NextTree(kept=None))
        self._walks = [partner.router.start(len(self._bins), 1) for partner in self._partners]
        self._levels: list[Splits] = []
        return super().start_tree(number)

    def histograms(self, nodes: Ints) -> Words:
        batches = range(0, len(nodes), _BATCH)
        return np.vstack([self._open(nodes[first : first + _BATCH]) for first in batches])

    def _open(self, nodes: Ints) -> Words:
        # 3. A node's vector has a word for every training row: zero for those outside it.
        shares = self._sums.shares(self._words * (self._at[self._train] == nodes[:, None]))
        parts = [super().histograms(nodes)]
        for partner, share in zip(self._partners, shares, strict=True):
            parts.append(share + partner.link.recv(HistogramShare, sums=share.shape).sums)
        return np.hstack(parts)

    def split(self, splits: Splits) -> list[tuple[Sums, Sums]]:
        # 4. Tell each partner its own splits. Only at the end is it told which were undone.
        self._levels.append(splits)
        for partner in self._partners:
            partner.link.send(
                Level(splits=splits.on_columns(partner.span), total=len(splits.nodes))
            )
        return super().split(splits)

    def _turns(self, splits: Splits) -> Flags:
        # 5. Learn each row's turn at its own node, from that node's owner.
        def ask(index: int) -> Flags:
            nodes = splits.on_columns(self._partners[index].span).nodes
            return self._walks[index].level(self._at[None], _in_one_tree(nodes)).ravel()

        turns = super()._turns(splits.on_columns(self._own_span))
        for theirs in side_by_side(ask, range(len(self._partners))):
            turns |= theirs
        return turns

    def finish_tree(self, number: int, tree: Tree) -> None:
        super().finish_tree(number, tree)
        own = Tree(
            splits=tree.splits.on_columns(self._own_span), leaves=tree.leaves, values=tree.values
        )
        made = Splits.join(self._levels)
        given = {each.link.peer: made.on_columns(each.span).nodes for each in self._partners}
        undone = np.setdiff1d(np.concatenate(list(given.values())), tree.splits.nodes)
        by_split = np.asarray(tree.gains)
        gains = {
            silo: float(by_split[np.isin(tree.splits.nodes, nodes)].sum())
            for silo, nodes in ({self._me: own.splits.nodes} | given).items()
        }
        self.trees.append(SharedTree(own=own, partner_nodes=given, undone=undone, gains=gains))


def _most_histograms(spec: BoostedTrees, plan: Plan) -> int:
    """The root's, and one for each split above the last level."""
    return (spec.n_estimators - plan.rounds) * plan.outputs << spec.max_depth - 1


def _in_one_tree(nodes: Ints) -> Ints:
    return np.column_stack([np.zeros_like(nodes), nodes])


def _receive_level(link: Link, depth: int, columns: Columns) -> Level:
    level = link.recv(Level)
    nodes = level.splits.nodes
    if not len(nodes) <= level.total <= 2**depth:
        raise malformed(link.peer, Level, "it has too many splits")
    if (level_of(nodes) != depth).any() or (np.diff(nodes) <= 0).any():
        raise malformed(link.peer, Level, "its nodes are not those of this level, in order")
    if (level.splits.columns >= columns.count).any():
        raise malformed(link.peer, Level, "a column is out of range")
    return level
