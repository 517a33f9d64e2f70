"""One sealed tree after another, as one of the pair grows them and as a further partner does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unpooled.arrays import Flags, Ints, Octets
from unpooled.learning.grower import sample_columns
from unpooled.learning.tree import Splits
from unpooled.specs.trees import BoostedTrees
from vertical.sealed.candidates import Candidates
from vertical.sealed.gradients import Target, gradient_words
from vertical.sealed.leaves import leaf_values
from vertical.sealed.parties import Party
from vertical.sealed.pieces import SealedTree
from vertical.sealed.plan import SealedPlan
from vertical.sealed.scoring import row_blocks, score
from vertical.sealed.splitting import BARRED, Rules, bar_small, best_splits
from vertical.sealed.sums import LeftSums
from vertical.shares import Share, select


@dataclass(frozen=True)
class Training:
    party: Party
    spec: BoostedTrees
    plan: SealedPlan
    min_rows: int  # in a leaf
    counting: bool  # every candidate's rows, beside its words
    candidates: Candidates
    sums: LeftSums
    targets: list[Target]  # at the label holder, one for each output

    def trees(self, kept: list[SealedTree]) -> Iterator[SealedTree]:
        """Those after the kept ones. The rows come in a new order, so they are scored anew."""
        party, outputs = self.party, self.plan.outputs
        scores = score(party, kept, outputs, self.candidates.bins)
        for number in range(len(kept), self.spec.n_estimators * outputs):
            own = scores[number % outputs]
            tree = self._grow(number, own) if party.in_pair else self._follow(number)
            yield tree
            if number < (self.spec.n_estimators - 1) * outputs:
                own += score(party, [tree], 1, self.candidates.bins)[0]  # 9.

    def _grow(self, number: int, scores: Share) -> SealedTree:
        party, pair, plan = self.party, self.party.pair, self.plan
        target = self.targets[number % plan.outputs] if pair.first else None
        rules = Rules(target.reg_lambda, target.least_hessian) if target else Rules()
        # 1. For each node of the level and each row, a word and a count: zeros outside the node.
        rows = gradient_words(pair, scores, self.spec, target, number, self.counting)[None]
        lefts: Share = np.empty(0)
        totals, levels, real = [rows.sum(axis=1)], [], []
        for depth, barred in enumerate(self._barred(number)):
            # 2. Sum the root or the left children. A right child has what its parent has left.
            vectors = np.ascontiguousarray(rows[0::2, :, : 1 + self.counting].swapaxes(1, 2))
            summed = self.sums.of(vectors.reshape(-1, len(scores))).reshape(*vectors.shape[:2], -1)
            lefts = _siblings(summed, lefts) if depth else summed
            # 3 to 6. Find each node's best split, and open it to its owner.
            barred = party.gather(barred, plan.candidates)
            words, counts = totals[-1].T
            if self.counting:
                barred = bar_small(pair, lefts[:, 1], counts, barred, self.min_rows, len(scores))
            winners = best_splits(pair, lefts[:, 0], words, barred, rules, plan.candidates)
            owners, splits, picks = self._open(depth, winners[:, :2])
            levels.append((owners, splits))
            real.append(winners[:, 2] % 2 == 1)
            # 7. Send the rows on, by turns that only each owner knows. A count has 32 bits.
            goes_left = party.share_turns(owners, ~splits.all_turns(self.candidates.bins))
            holders = party.holders_of_turns(owners)
            if last := depth + 1 == self.spec.max_depth:  # The winners' sums have the words.
                rows = rows[..., 1:].astype(np.uint32)
            left = np.empty_like(rows)
            for part in row_blocks(len(self.candidates.bins), len(rows)):
                left[:, part] = select(
                    pair, goes_left[:, part], rows[:, part], holders, 4 if last else 12
                )
            left_totals = left.sum(axis=1, dtype=np.uint64)
            if last:
                picks = party.share_turns(owners, picks)
                picked = sum(
                    select(pair, picks[:, part], lefts[:, 0, part], holders).sum(axis=1)
                    for part in row_blocks(picks.shape[1], len(picks))
                )
                left_totals = np.column_stack([picked, left_totals])
            else:
                rows = _siblings(left, rows)
            totals.append(_siblings(left_totals, totals[-1]))
        # 8. Leaves.
        leaves = leaf_values(
            pair,
            np.concatenate(totals),
            np.concatenate(real),
            rules.reg_lambda,
            self.min_rows,
            self.spec,
        )
        return _tree(levels, leaves)

    def _follow(self, number: int) -> SealedTree:
        levels = []
        for depth, barred in enumerate(self._barred(number)):
            self.sums.serve(max(1, len(barred) // 2) * (1 + self.counting))  # 2.
            self.party.hand_over(barred)  # 5.
            owners, splits, picks = self._open(depth, np.zeros((len(barred), 2), np.uint32))  # 6.
            levels.append((owners, splits))
            self.party.hand_over(~splits.all_turns(self.candidates.bins))  # 7.
        self.party.hand_over(picks)
        return _tree(levels, np.empty(0))

    def _open(self, depth: int, winners: Share) -> tuple[Octets, Splits, Flags]:
        """Every node's owner, and this silo's splits: also as flags among all candidates."""
        owners, chosen = self.party.open_splits(winners, self.plan.candidates)
        nodes = 2**depth - 1 + np.flatnonzero(owners == self.party.me)
        counts = self.plan.candidates
        picks = np.arange(counts.sum()) == counts[: self.party.me].sum() + chosen[:, None]
        return owners, self.candidates.splits(nodes, chosen), picks

    def _barred(self, number: int) -> Iterator[Share]:
        """For each level, (nodes, own candidates): BARRED where sampling leaves the column out."""
        spec, columns = self.spec, self.plan.columns
        random = np.random.default_rng([spec.seed, number])
        of_tree = sample_columns(np.arange(columns.sum()), spec.colsample_bytree, random)
        own: Ints = columns[: self.party.me].sum() + self.candidates.columns
        for depth in range(spec.max_depth):
            drawn = [
                sample_columns(of_tree, spec.colsample_bynode, random) for _ in range(2**depth)
            ]
            yield np.array([~np.isin(own, of_node) for of_node in drawn]) * np.uint32(BARRED)


def _siblings(lefts: Share, parents: Share) -> Share:
    """Each left child's values, then its sibling's."""
    return np.stack([lefts, parents - lefts], axis=1).reshape(-1, *lefts.shape[1:])


def _tree(levels: list[tuple[Octets, Splits]], leaves: Share) -> SealedTree:
    owners, splits = zip(*levels, strict=True)
    return SealedTree(
        owners=np.concatenate(owners),
        splits=Splits.join([*splits]),
        leaves=leaves.astype(np.uint64),
    )
