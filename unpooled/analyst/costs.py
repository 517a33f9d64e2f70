"""What each kind of fit costs, from its tables' sizes. See docs/estimates.md.

The shapes of the formulas follow the protocols. Their constants are fitted to benchmarks/sweep.py.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from unpooled.models.sizes import Size
from unpooled.specs.linear import Scorecard
from unpooled.specs.strategies import FedSGD, GeometricMedian, NeuralNetwork
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.horizontal import FitAveraged, FitLinear, FitTrees, PrivateTask
from unpooled.tasks.vertical import FitOpenTrees, FitSealedTrees, FitVerticalLinear

VerticalFit = FitOpenTrees | FitSealedTrees | FitVerticalLinear
HorizontalFit = FitTrees | FitLinear | FitAveraged
COUNTING, MULTIPLYING = 2e-4, 8e-5  # the silos' probes, where the constants were fitted


class Cost(NamedTuple):
    plain: float = 0  # CPU seconds of all parties
    paillier: float = 0
    bytes: float = 0
    trips: float = 0  # from a silo to another and back; a sum is half of one


def steps_of(task: FitLinear | FitVerticalLinear, tables: list[Size]) -> int:
    """The more levels, the likelier that some have one class only, or repeat another silo's."""
    levels = sum(max(0, min(t.terms - t.columns, 30 * t.categories)) for t in tables)
    if isinstance(task, FitLinear):
        steps = 6
    else:  # Many terms on few rows correlate across silos by chance.
        steps = 10 + 60 * sum(t.terms for t in tables) // max(1, min(t.rows for t in tables))
    return min(task.spec.max_iter, steps + min(levels // 4, 22))


def vertical(task: VerticalFit, tables: list[Size], rows: float, outputs: int) -> Iterator[Cost]:
    """The label holder's table comes first, and `rows` train."""
    spec, key, partners = task.spec, task.data.key_bits / 2048, tables[1:]

    def sums(vectors: float, columns: int, cells: int, slots: int, each: float) -> Cost:
        batches = math.ceil(vectors / (slots * key))
        return Cost(
            plain=vectors * rows * (3e-8 + 1e-9 * columns),
            paillier=batches * key**2.5 * (rows * (1.8e-5 + each * columns) + 2.8e-4 * cells),
            bytes=batches * 512 * key * (rows + cells) + vectors * (8 * rows + 12 * cells),
        )

    ids = sum(table.rows for table in tables)
    yield Cost(0.5 + 2e-6 * ids + 5e-8 * rows * sum(t.columns for t in tables), 0, 35 * ids, 20)
    if isinstance(task, FitVerticalLinear):
        widths = [t.bins - t.columns if isinstance(spec, Scorecard) else t.terms for t in tables]
        whitening = rows * sum(width * (1e-7 + 4e-10 * width) for width in widths)
        yield Cost(0.3 + whitening + 5e-6 * rows, 0, 800 * rows, 30)  # and the report
        if task.by_cross_products:
            slots = 1995 * key // (41 + math.ceil(math.log2(1.02 * max(rows, 1))))
            for early, late in itertools.combinations(widths, 2):
                batches = math.ceil((early + 1) / slots)
                each = rows * 1.8e-5 + late * (8e-7 * (rows + 1e4) + 4e-4)
                sent = batches * 512 * key * (rows + late)
                yield Cost(1e-7 * rows * late, batches * key**2.5 * each, sent, 2)
            yield Cost(bytes=8 * len(partners) * sum(widths) ** 2)
            return
        steps = steps_of(task, tables) * outputs
        for width in widths + widths[2:]:
            yield sums(steps, width, width, 20, 4e-7)
        yield Cost(plain=steps * sum(w * w * (2e-11 * rows + 3e-10 * w) for w in widths))
        yield Cost(steps * (0.02 + 1.5e-6 * rows), 0, steps * (1e5 + 260 * rows), 7 * steps)
        return
    depth, trees = task.spec.max_depth, task.spec.n_estimators * outputs
    nodes = trees * 2**depth
    if isinstance(task, FitOpenTrees):
        for table in partners:
            yield sums(nodes / 2, table.columns, table.bins, 26, 1.5e-7)
            yield Cost(trees * depth * (5e-3 + 1e-7 * rows), 0, trees * rows * (10 + 2**depth / 4))
        yield Cost(trips=2 * depth * trees)
        return
    counted = 2 if task.data.weight or task.spec.subsample < 1 else 1
    for table in tables + tables[2:]:
        yield sums(counted * nodes / 2, table.columns, table.bins, 26, 1.5e-7)
    choices = nodes * sum(table.bins for table in tables)
    plain = trees * (0.1 * depth + 1e-5 * rows) + nodes * 4e-7 * rows + 5e-5 * choices
    sent = rows * (650 * trees - 500 + 19 * nodes) + 2.5e5 * nodes + 2300 * choices
    yield Cost(plain, 0, sent, 28 * depth * trees)


def horizontal(task: HorizontalFit, table: Size, outputs: int, silos: int) -> Iterator[Cost]:
    """`table` is all silos' training rows together."""
    rows, columns, private = table.rows, table.columns, isinstance(task, PrivateTask)

    def sums(count: float, words: float, sent: float = 0) -> Cost:
        """In all: the `words` that each silo adds, and the bytes that each is `sent`."""
        key, encrypted = task.data.key_bits / 2048, task.data.aggregation == "paillier"
        ciphertexts = (words / (28 * key) + count) * encrypted
        return Cost(
            plain=silos * (1e-3 * count + words * (3e-8 + 1e-9 * silos + 1e-5 * private)),
            paillier=ciphertexts * key**3 * (2e-4 + 4e-5 * silos),
            bytes=silos * (400 * count + sent + (512 * key * ciphertexts or 8 * words)),
            trips=count if encrypted else count / 2,
        )

    starting = 0.13 + 0.1 * private + 0.15 * (task.data.aggregation == "paillier")
    yield Cost(plain=starting * silos + columns * (1e-8 * rows + 2e-4 * silos), trips=8)
    yield sums(15, 60 * columns + 2000 * table.categories, 200 * columns)
    if isinstance(task, FitTrees):
        from unpooled.learning import forest, grower  # numba is slow to import

        asked = task.spec
        boosted = asked if isinstance(asked, BoostedTrees) else forest.as_boosting(asked, columns)
        depth, trees = boosted.max_depth, boosted.n_estimators * outputs
        if private:
            yield Cost(plain=rows * (4e-8 * columns + 2e-8 * trees * depth))
            yield sums(trees / outputs, 2 * trees * 2**depth, 130 * trees * 2**depth)
            return
        # Few rows leave a deep tree sparse.
        nodes = trees / (2 ** (1 - depth) + 17 / (rows * boosted.subsample))
        share = boosted.colsample_bytree * boosted.colsample_bynode
        cells, levels = nodes * table.bins * (0.4 if table.bins >= 4096 else 1), depth + 1
        if grower.samples_few(table.bins, share):
            cells, levels = (trees + 2 * share * nodes) * table.bins, 2 * depth
        yield sums(15, 14 * table.bins)
        yield sums(trees * levels, cells, 800 * nodes)
        yield Cost(plain=rows * (1e-8 * columns + trees * (8e-8 + 1.2e-9 * columns)) + 2e-8 * cells)
    elif isinstance(task, FitLinear):
        size = outputs * (1 + table.terms)
        steps = 3 if task.spec.objective == "regression" else 1 + steps_of(task, [table])
        limbs = 5 if task.spec.objective == "poisson" else 2
        yield sums(steps, steps * size * (5 + limbs * size / 2))
        yield Cost(plain=steps * size * (rows * (3e-9 + 2.2e-11 * size) + 1e-10 * size**2))
    else:
        strategy, spec = task.strategy, task.spec
        layers = [table.terms, *(spec.hidden if isinstance(spec, NeuralNetwork) else ()), outputs]
        size = sum((1 + one) * other for one, other in itertools.pairwise(layers))
        rounds = strategy.rounds * max(strategy.fraction, min(3 / silos, 1))
        passes = strategy.robust.iterations if isinstance(strategy.robust, GeometricMedian) else 1
        words = rounds * size * (strategy.bits / 48 if strategy.bits else 1)
        steps = min(passes, max(1, silos - 2)) + bool(strategy.bits)
        exchanges = strategy.rounds * steps * (3 if task.deadline else 2)
        yield sums(exchanges, steps * words, rounds * (8 * size + 300 * silos * steps))
        epochs, each = (1, 2e-8) if isinstance(strategy, FedSGD) else (1 + strategy.epochs, 1.2e-7)
        yield Cost(plain=rounds * epochs * rows * (each + 1.5e-9 * table.terms + 3.5e-10 * size))
        yield Cost(plain=rows * table.terms * (1e-8 + 4e-8 * private))
