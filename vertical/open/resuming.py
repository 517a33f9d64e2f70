"""Checkpoints of open trees. Each silo keeps its own, and they go on from a round that all have."""

import time
from collections.abc import Callable
from typing import Generic, Self, TypeVar

import numpy as np

from unpooled.arrays import Floats, Octets, Record
from unpooled.job import Job
from unpooled.learning.boosting import Grown
from unpooled.learning.tree import Splits
from unpooled.specs.trees import BoostedTrees
from unpooled.wire.link import Link
from vertical.encoding import Binned
from vertical.open.pieces import SharedTree
from vertical.open.scoring import leaf_values

SECONDS_APART = 3.0
_NAME = "open-trees"


class Checkpoint(Record):
    basis: str = ""  # what the trees were grown on


class PartnerTrees(Checkpoint):
    trees: list[Splits] = []


class LeaderTrees(Checkpoint):
    trees: list[SharedTree] = []
    history: dict[str, list[float]] = {}
    trust: Floats | None = None

    def first(self, rounds: int, outputs: int) -> Self:
        history = {name: losses[:rounds] for name, losses in self.history.items()}
        return self.model_copy(update={"trees": self.trees[: rounds * outputs], "history": history})

    def grown(self, spec: BoostedTrees) -> Grown | None:
        """As boosting needs it, which only counts the earlier trees."""
        if not self.trees or self.trust is None:
            return None
        trees = [tree.own for tree in self.trees]
        return Grown(trees=trees, history=self.history, best=self._best(spec), trust=self.trust)

    def replay(
        self,
        links: list[Link],
        bins: Octets,
        spec: BoostedTrees,
        outputs: int,
        progress: Callable[[int, int], None],
    ) -> tuple[Floats, Floats]:
        """What all the trees add to the margins, and what those up to the best round add.

        The rows come in a new order, so they are routed again. That shows no new path.
        """
        if not self.trees:
            return np.zeros(1), np.zeros(1)
        last, best = np.zeros((2, outputs, len(bins)))
        kept = self._best(spec) * outputs
        for number, rows, values in leaf_values(links, bins, self.trees, spec.max_depth, progress):
            last[number % outputs, rows] += values
            if number < kept:
                best[number % outputs, rows] += values
        return last, best

    def _best(self, spec: BoostedTrees) -> int:
        if spec.early_stopping_rounds:
            return int(np.argmin(self.history["holdout"])) + 1
        return len(self.history["train"])


C = TypeVar("C", bound=Checkpoint)


class Checkpoints(Generic[C]):
    def __init__(self, job: Job, kind: type[C], own: Binned, min_rows: int) -> None:
        self._basis = own.basis(min_rows)
        self._job, self._kind, self._saved_at = job, kind, time.monotonic()

    def restore(self) -> C:
        state = self._job.restore(_NAME, self._kind)
        return state if state and state.basis == self._basis else self._kind()

    @property
    def due(self) -> bool:
        return time.monotonic() - self._saved_at >= SECONDS_APART

    def save(self, state: C) -> None:
        self._job.checkpoint(_NAME, state.model_copy(update={"basis": self._basis}))
        self._saved_at = time.monotonic()
