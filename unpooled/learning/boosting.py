"""The boosting loop: a tree per output each round, until the holdout stops improving."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from unpooled.arrays import Floats, Octets, Record
from unpooled.errors import SpecError
from unpooled.learning.grower import Grower, TreeRows
from unpooled.learning.tree import Tree, margins_of
from unpooled.specs.trees import BoostedTrees


class Rows(TreeRows, Protocol):
    """What boosting asks of the rows. Tree number n belongs to output n mod the outputs."""

    def start(self) -> Floats:
        """Set the margins to a constant per output, plus any offset, and give the constants."""

    def finish_tree(self, number: int, tree: Tree) -> None:
        """Add its leaves to the margins."""

    def losses(self) -> dict[str, float]:
        """The mean loss of the "train" rows, and of the "holdout" rows if there are any."""

    def keep_round(self) -> None:
        """Note that the model so far is the best yet."""


class Boosted(NamedTuple):
    start: Floats
    trees: list[Tree]  # up to the best round, if stopping early
    history: dict[str, list[float]]  # the losses after every round that was grown

    def margins(self, bins: Octets) -> Floats:
        return margins_of(self.start, self.trees, bins)


class Grown(Record):
    """All that boosting needs to go on after a round, given rows that have seen these trees."""

    trees: list[Tree]
    history: dict[str, list[float]]
    best: int
    trust: Floats


def boost(
    rows: Rows,
    spec: BoostedTrees,
    min_rows: int,
    progress: Callable[[int], None] = lambda rounds: None,
    earlier: Grown | None = None,
    keep: Callable[[Grown], None] | None = None,
) -> Boosted:
    """No leaf rests on fewer than `min_rows` rows, whatever the spec says."""
    start, patience = rows.start(), spec.early_stopping_rounds
    history: dict[str, list[float]] = {name: [] for name in rows.losses()}
    if patience and "holdout" not in history:
        raise SpecError("early_stopping_rounds needs rows to watch: give the data a holdout.")
    grower = Grower(rows, spec, min_rows)
    trees: list[Tree] = []
    best = 0
    if earlier:
        trees, history, best = list(earlier.trees), earlier.history, earlier.best
        grower.trust = earlier.trust
    for done in range(len(trees) // len(start) + 1, spec.n_estimators + 1):
        for _ in start:
            trees.append(grower.grow(len(trees)))
            rows.finish_tree(len(trees) - 1, trees[-1])
        for name, loss in rows.losses().items():
            history[name].append(loss)
        progress(done)
        if not (patience and best) or history["holdout"][-1] < history["holdout"][best - 1]:
            best = done
            rows.keep_round()
        elif done - best == patience:
            break
        if keep:
            keep(Grown.model_construct(trees=trees, history=history, best=best, trust=grower.trust))
    return Boosted(start, trees[: best * len(start)], history)
