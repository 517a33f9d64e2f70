"""One sealed tree after another, as one of the pair grows them and as a further partner does."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from unpooled.arrays import Flags, Ints, Octets
from unpooled.learning.grower import sample_columns
from unpooled.learning.tree import Splits
from unpooled.specs.trees import BoostedTrees
from unpooled.threads import in_background
from vertical.sealed.branching import Branching, count_bits, siblings
from vertical.sealed.candidates import Candidates
from vertical.sealed.gradients import Target, gradient_words
from vertical.sealed.leaves import leaf_values, live_splits
from vertical.sealed.parties import Party
from vertical.sealed.pieces import SealedTree
from vertical.sealed.plan import SealedPlan
from vertical.sealed.scoring import score
from vertical.sealed.splitting import BARRED, Nodes, Rules, bar_small, best_splits, divide_nodes
from vertical.sealed.sums import LeftSums
from vertical.shares import Pair, Share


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
        bits, pair.reserve = count_bits(len(scores)), self._reserve(number, 0)
        # 1. For each node of the level and each row, a word and a count: zeros outside the node.
        rows = gradient_words(pair, scores, self.spec, target, number, self.counting)[None]
        words, counts = [rows[..., 0].sum(axis=1)], [rows[..., 1].sum(axis=1)]
        summing = self._start_sums(rows)  # 2.
        nodes = divide_nodes(pair, words[0], rules)  # 3.
        lefts: Share = np.empty(0)
        levels, real = [], []
        for depth, barred in enumerate(self._barred(number)):
            pair.reserve = self._reserve(number, depth)
            lefts = siblings(summing.result(), lefts) if depth else summing.result()
            # 4 to 6. Find each node's best split, and open it to its owner.
            barred = party.gather(barred, plan.candidates)
            if self.counting:
                barred = bar_small(pair, lefts[:, 1], counts[-1], barred, self.min_rows, bits)
            winners = best_splits(pair, lefts[:, 0], nodes, barred, rules, plan.candidates)
            owners, splits, picks = self._open(depth, winners[:, :2])
            levels.append((owners, splits))
            real.append(winners[:, 2] % 2 == 1)
            # 7. Send the winners' sums and the rows on to the children.
            turns = party.share_turns(owners, ~splits.all_turns(self.candidates.bins))
            picks = party.share_turns(owners, picks)
            branching = Branching(turns, picks, party.holders_of_turns(owners))
            words.append(branching.words(pair, lefts[:, 0], words[-1]))
            if depth + 1 < self.spec.max_depth:
                nodes, (rows, summing) = self._descend(branching, words[-1], rows, rules)
                counts.append(rows[..., 1].sum(axis=1))
            else:
                counts.append(branching.counts(pair, rows))
        # 8. Leaves.
        live = live_splits(pair, np.concatenate(counts), np.concatenate(real), self.min_rows, bits)
        leaves = leaf_values(pair, np.concatenate(words), live, rules.reg_lambda, self.spec)
        return _tree(levels, leaves)

    def _descend(
        self, branching: Branching, words: Share, rows: Share, rules: Rules
    ) -> tuple[Nodes, tuple[Share, Future[Share]]]:
        """The children's step 3 mostly waits, so their rows and their step 2 travel meanwhile."""

        def move(pair: Pair) -> tuple[Share, Future[Share]]:
            moved = branching.rows(pair, rows)
            return moved, self._start_sums(moved)

        return self.party.pair.at_once(lambda pair: divide_nodes(pair, words, rules), move)

    def _start_sums(self, rows: Share) -> Future[Share]:
        """Of the root or the left children. A right child has what its parent has left."""
        vectors = np.ascontiguousarray(rows[0::2, :, : 1 + self.counting].swapaxes(1, 2))
        flat = vectors.reshape(-1, rows.shape[1])
        return in_background(lambda: self.sums.of(flat).reshape(*vectors.shape[:2], -1))

    def _reserve(self, number: int, depth: int) -> int:
        """About as many transfers as the last level takes each way. Few once the job reaches it."""
        spec, plan = self.spec, self.plan
        transfers = (len(self.candidates.bins) + 40 * int(plan.candidates.sum())) << spec.max_depth
        ending = (number + 1, depth + 1) == (spec.n_estimators * plan.outputs, spec.max_depth)
        return transfers // 8 if ending else transfers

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


def _tree(levels: list[tuple[Octets, Splits]], leaves: Share) -> SealedTree:
    owners, splits = zip(*levels, strict=True)
    return SealedTree(
        owners=np.concatenate(owners),
        splits=Splits.join([*splits]),
        leaves=leaves.astype(np.uint64),
    )
