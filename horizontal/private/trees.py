"""Private boosted trees: random splits, which cost nothing, and a noisy Newton step in each leaf.

After Maddock et al., arXiv 2210.02910. A round is one sum, and all classes share its splits.
"""

import math
from typing import cast

import numpy as np

from horizontal.core import Algorithm, Silos, Site
from horizontal.fitted import Piece
from horizontal.private import clipping, holdout, noise, survey
from horizontal.private.noise import Purse
from unpooled.arrays import Floats, Ints
from unpooled.learning.binning import MAX_BINS, MISSING, Binning, for_float32
from unpooled.learning.losses import loss_of
from unpooled.learning.tree import Splits, Tree, descend
from unpooled.models.trees import HorizontalTrees
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.horizontal import FitTreesPrivately

ALGORITHM = Algorithm(survey.STEPS, holdout.STEPS)
_SURVEY_SHARE = 0.07
_DAMPING = 24  # deviations of a hessian's noise, added to reg_lambda to hold small leaves near 0
_LONGEST_STEP = 2
_COLUMNS = 3  # in one tree: more would spread the rows too thinly over what each tells


@ALGORITHM.driver
def fit(silos: Silos, task: FitTreesPrivately) -> HorizontalTrees:
    spec, purse = task.spec, Purse(silos, task.privacy)
    found = survey.survey(purse, spec.objective, _SURVEY_SHARE)
    binnings = [_binning(column, spec.max_bin) for column in found.columns[:-1]]
    start, units = found.start(spec.objective), _units(found, spec)
    silos.broadcast(_begin, binnings, start)

    share = purse.left / spec.n_estimators
    ridge = spec.reg_lambda + _DAMPING * purse.deviation(share) * units[1]
    longest = units[0] if spec.objective == "regression" else _LONGEST_STEP
    random, trees = np.random.default_rng(spec.seed), []
    leaves = np.arange(2**spec.max_depth - 1, 2 ** (spec.max_depth + 1) - 1)
    for done in range(spec.n_estimators):
        silos.job.progress("training", done, spec.n_estimators)
        splits = _random_splits(random, binnings, leaves[0])
        sums = purse.sum(_leaf_sums, share, splits, units).reshape(2, len(start), -1)
        gradients, covers = units[0] * sums[0], units[1] * np.maximum(sums[1], 0)
        values = spec.learning_rate * np.clip(-gradients / (covers + ridge), -longest, longest)
        silos.broadcast(_add, values)
        for output, cover in zip(values, covers, strict=True):
            gains = _gains(output, cover)
            trees.append(
                Tree(splits=splits, leaves=leaves, values=output, covers=cover, gains=gains)
            )

    model = HorizontalTrees(
        **holdout.facts(found, spec.objective, bool(task.holdout)),
        id=silos.job.id,
        spec=spec,
        history={},
        objective=spec.objective,
        columns=found.schema,
        binnings=binnings,
        start=start,
        trees=trees,
    )
    silos.broadcast(holdout.keep, Piece(trees=model))
    return model


def _binning(column: survey.Column, max_bin: int) -> Binning:
    """Between equal widths, which waste bins, and equal counts, which lose the tails."""
    if (levels := column.variable.levels) is not None:
        return Binning(edges=np.empty(0), levels=len(levels))
    weights = np.sqrt(column.shares + 0.05 / len(column.counts))
    bins = min(max_bin, MAX_BINS - 1)
    edges = np.interp(
        np.arange(1, bins) / bins * weights.sum(), np.r_[0, weights.cumsum()], column.grid()
    )
    return Binning(edges=for_float32(np.unique(edges)))


def _units(found: survey.Survey, spec: BoostedTrees) -> tuple[float, float]:
    """What a row's gradients and hessians are divided by, to have a length of about 1 at most."""
    reach = found.reach(spec.objective)
    if spec.objective == "binary":  # p² + (3p(1 − p))² never passes 1
        return 1, 1 / 3
    if spec.objective == "multiclass":
        return reach, 1
    mean = math.exp(found.start(spec.objective)[0]) if spec.objective == "poisson" else 0
    return reach, 5 * mean or 2


def _random_splits(random: np.random.Generator, binnings: list[Binning], nodes: int) -> Splits:
    splits, columns = [], random.permutation(len(binnings))[:_COLUMNS]
    for node, column in enumerate(random.choice(columns, nodes)):
        binning, right = binnings[column], np.zeros(MAX_BINS, np.bool_)
        bins = np.arange(1, binning.bin_count)
        if binning.levels is not None:
            random.shuffle(bins)
        right[bins[random.integers(min(1, len(bins) - 1), len(bins)) :]] = True
        right[MISSING] = random.random() < 0.5
        splits.append((node, column, right))
    return Splits.of(splits)


def _gains(values: Floats, covers: Floats) -> Floats:
    """By node, how far apart its two sides' values lie. Splits alone say nothing of importance."""
    gains, covers = np.empty(0), covers + 1e-9
    while len(values) > 1:
        both, gaps = covers[::2] + covers[1::2], values[::2] - values[1::2]
        gains = np.r_[covers[::2] * covers[1::2] / both * gaps**2, gains]
        values, covers = values[1::2] + gaps * covers[::2] / both, both
    return gains


@ALGORITHM.step
def _begin(site: Site, binnings: list[Binning], start: Floats) -> None:
    """Held-out rows follow the others, so that they get their margins on the way."""
    state = site.state
    training = state.values[:, ~np.isnan(state.values[-1])]
    values, state.y = np.hstack([training, state.held]), training[-1].copy()
    state.bins = np.column_stack([b.apply(v) for b, v in zip(binnings, values[:-1], strict=True)])
    state.margins = np.repeat(start.reshape(-1, 1), values.shape[1], axis=1)
    state.held_margins = state.margins[:, len(state.y) :]


@ALGORITHM.step
def _leaf_sums(site: Site, share: float, splits: Splits, units: tuple[float, float]) -> Ints:
    spec = cast(FitTreesPrivately, site.task).spec
    state, rows, leaves = site.state, len(site.state.y), 2**spec.max_depth
    state.at = np.zeros(len(state.bins), np.int64)
    for _ in range(spec.max_depth):
        descend(state.at, splits.turns(state.bins, state.at))
    state.at -= leaves - 1
    loss = loss_of(spec, len(state.margins))
    gradients, hessians = loss.gradients(state.y, state.margins[:, :rows])
    vectors = np.vstack([gradients / units[0], hessians / units[1]])
    return noise.release(site, share, clipping.by_cell(vectors, state.at[:rows], leaves))


@ALGORITHM.step
def _add(site: Site, values: Floats) -> None:
    depth = cast(FitTreesPrivately, site.task).spec.max_depth
    site.state.margins += values.reshape(len(site.state.margins), 2**depth)[:, site.state.at]
