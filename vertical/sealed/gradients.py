"""Step 1: from shares of each row's score to shares of its gradient and hessian, in one word.

A score is the sum of the leaves so far. Only the label holder knows what it is added to, and in
what unit gradients are counted.
"""

import math

import numpy as np

from unpooled.arrays import Floats, Ints, Words
from unpooled.learning.local import Labels
from unpooled.learning.losses import loss_of, max_delta_step, start_of
from unpooled.learning.packing import Scale, draws, pack
from unpooled.specs.trees import BoostedTrees
from vertical.shares import (
    Pair,
    Share,
    is_negative,
    lookup,
    product,
    random_share,
    truncate,
    weigh,
    widen,
)

SUM_BITS = 29  # of any sum of gradients or of hessians, rounding apart
GRID_BITS, GRID_FRACTION = 6, 2  # 64 points, a quarter apart
_POINTS, _STEP = 1 << GRID_BITS, 2.0**-GRID_FRACTION
_REACH = 64  # no grid point is further from a score of zero
_GRID_BIAS = _STEP**2 / 12  # by which rounding onto the grid raises the log of a mean


def leaf_limit(spec: BoostedTrees) -> float:
    """Before the learning rate. For squared error, in standard deviations of the label."""
    return max_delta_step(spec) or (256 if spec.objective == "regression" else 8)


def fraction_bits(spec: BoostedTrees) -> int:
    """As many as leave every possible score under 2³⁰."""
    return 30 - math.ceil(
        math.log2(spec.n_estimators * spec.learning_rate * leaf_limit(spec) + _REACH)
    )


class Target:
    """The label holder's secrets for one output: the label, or one class against the rest."""

    def __init__(
        self, labels: Labels, spec: BoostedTrees, output: int, min_rows: int, counting: bool
    ) -> None:
        train = slice(labels.training)
        self._keys, self._spec, self._min_rows = labels.keys[train], spec, min_rows
        self._y = labels.y[train]
        self._weight = weight = labels.training_weight(spec)
        if spec.objective == "multiclass":
            self._y = (self._y == output).astype(np.float64)
            spec = spec.model_copy(update={"objective": "binary"})
        self._loss = loss_of(spec, 2)
        (self.start,) = start_of(self._loss, self._y, weight, labels.offset[train])
        self._margins = self.start + labels.offset[train]
        self.spread, bounds = 1.0, np.ones(labels.training)
        if spec.objective == "regression":
            # Standardised, Σ|g| is at most Σh for as long as the loss falls.
            errors = self._y - self._margins
            self.spread = math.sqrt(np.average(errors**2, weights=weight)) or 1.0
            goals = np.clip(errors / self.spread, -(2**20), 2**20) * 2 ** fraction_bits(spec)
            self.goals = np.rint(goals).astype(np.int64)
        elif spec.objective == "poisson":
            usual = np.maximum(np.exp(self._margins), np.finfo(np.float64).tiny)
            highest = np.log(_highest_means(self._y, usual, weight))
            self.first_points = self._grid_from(highest - _STEP * (_POINTS - 1))
            # A falling loss keeps the sum of the means near that of the counts, far below these.
            bounds = self._loss.gradients(self._y, np.log(16 * (self._y + usual)))[1]
            self._margins -= _GRID_BIAS
        else:
            centre = np.average(self._margins, weights=weight) / 2
            self.first_points = self._grid_from(np.clip(centre, -4, 4) - 8)

        largest = float(weight @ bounds) + 2 * spec.reg_lambda
        Scale.fitting(largest * self.spread, largest, labels.training)  # refuses the absurd
        self._unit = 2**SUM_BITS / largest
        self.reg_lambda = max(1, round(spec.reg_lambda * self._unit))
        # Unless every candidate's rows are counted, hessians stand in for them.
        hessians = weight * self._loss.gradients(self._y, self._margins)[1]
        few = 0.0 if counting else min_rows * float(np.median(hessians[weight > 0]))
        few *= 0.95 if spec.objective == "regression" else 0.4
        self.least_hessian = round(min(max(spec.min_child_weight, few) * self._unit, 2**SUM_BITS))

    def weights(self, number: int) -> Floats:
        """Each row's in tree `number`, in units. Zero for the rows that it leaves out."""
        weight = self._weight * draws(self._keys, self._spec, number)[0]
        return weight * (self._unit if np.count_nonzero(weight) >= self._min_rows else 0.0)

    def words(self, weights: Floats, points: Ints, rows: slice) -> Words:
        """What these rows' words are at these points of their grids, rounded without bias."""
        margins = self._margins[rows, None] + _STEP * (self.first_points[rows, None] + points)
        g, h = (
            (part * weights[rows, None]).ravel()
            for part in self._loss.gradients(self._y[rows, None], margins)
        )
        dither = random_share((len(margins),), np.uint64).repeat(margins.shape[1])
        return pack(g, h, Scale(1.0, 1.0), dither).reshape(margins.shape)

    def first_words(self, weights: Floats) -> Words:
        """At a score of zero."""
        points = np.clip(-self.first_points, 0, _POINTS - 1)
        return self.words(weights, points[:, None], slice(None))[:, 0]

    def _grid_from(self, lowest: Floats) -> Ints:
        """For each row, the score at which its grid starts, in steps."""
        scores = np.clip(lowest - self._margins, -_REACH, _REACH - _STEP * _POINTS)
        return np.asarray(scores // _STEP, np.int64)


def _highest_means(y: Floats, usual: Floats, weight: Floats) -> Floats:
    """Where each row's Poisson grid ends. `usual` is its mean before the first tree.

    An end that followed the row's own count would hold back only the rows that pull a mean down.
    One that followed the largest count without limit would lift the grid off the small means.
    """
    with np.errstate(all="ignore"):  # No row alone may fill the sums, however heavy it is.
        common = np.fmin(4096 * usual, 4 * (weight @ y) / weight)
    return np.clip(common, 16 * (y + usual), 16 * (y.max() + usual))


def gradient_words(
    pair: Pair,
    scores: Share,
    spec: BoostedTrees,
    target: Target | None,
    number: int,
    counting: bool,
) -> Share:
    """(rows, 2): shares of each row's word, and of 1 if tree `number` learns from it."""
    weights = target.weights(number) if target else np.zeros(len(scores))
    if spec.objective == "regression":
        words = _by_product(pair, scores, fraction_bits(spec), target, weights)
    elif number == 0:  # Every score is zero, so the label holder needs no help.
        words = target.first_words(weights) if target else np.zeros(len(scores), np.uint64)
    else:
        # With no weights of its own, no row of a class has more units than this public number.
        most = 2**SUM_BITS * max(spec.scale_pos_weight, 1 / spec.scale_pos_weight) / len(scores)
        narrow = spec.objective != "poisson" and not counting and most < 2**14 - 2
        words = _by_lookup(pair, scores, fraction_bits(spec), target, weights, narrow)
    return np.column_stack([words, weights > 0])


def unpack(pair: Pair, words: Share) -> tuple[Share, Share]:
    """32-bit shares of the gradient, which may come out one too high, and of the hessian."""
    return truncate(pair, words, 32).astype(np.uint32), words.astype(np.uint32)


def _by_lookup(
    pair: Pair, scores: Share, fraction: int, target: Target | None, weights: Floats, narrow: bool
) -> Share:
    shift = fraction - GRID_FRACTION
    first_points = pair.constant(target.first_points if target else 0, np.uint32)
    point = truncate(pair, scores, shift) - first_points
    # Add what a point lacks to reach the grid's first, and take off what it has beyond the last.
    room = np.column_stack([point, pair.constant(_POINTS - 1, np.uint32) - point])
    outside = is_negative(pair, room, 32 - shift)
    index = point.astype(np.uint8) + weigh(pair, outside, (room * [-1, 1]).astype(np.uint8))

    def tables(rows: slice) -> Words:
        assert target
        words = target.words(weights, np.arange(_POINTS), rows)
        return (words >> 16) + words if narrow else words

    if not narrow:
        return lookup(pair, index, GRID_BITS, tables, np.uint64)
    # Half the bytes: each of gradient and hessian fits in 16 bits.
    entries = lookup(pair, index, GRID_BITS, tables, np.uint32)
    whole, hessians = pair.at_once(
        lambda pair: widen(pair, entries), lambda pair: widen(pair, entries, 16)
    )
    return np.asarray((whole - hessians << 16) + hessians)


def _by_product(
    pair: Pair, scores: Share, fraction: int, target: Target | None, weights: Floats
) -> Share:
    errors = widen(pair, scores) - pair.constant(target.goals if target else 0)
    hessians = (weights + np.random.default_rng().random(len(weights))).astype(np.uint64)
    gradients = hessians * errors + product(pair, hessians if target else errors, SUM_BITS + 1)
    return np.asarray((truncate(pair, gradients, fraction) << 32) + hessians)
