"""The best split of one node, by XGBoost's gain (Chen and Guestrin, arXiv 1603.02754)."""

import math
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Ints, Words
from unpooled.jit import kernel
from unpooled.learning.binning import MAX_BINS, MISSING, Columns
from unpooled.learning.packing import Scale

# Levels are sorted as if each had this many more rows of no gradient, so that rare ones,
# whose ratios are mostly noise, stay in the middle.
_SMOOTHING_ROWS = 10.0


class Rules(NamedTuple):
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    min_rows: float
    lower: float  # bounds on the node's value, from max_delta_step and monotone splits above it
    upper: float


class Histogram(NamedTuple):
    """One node's sums. The arrays have shape (cells,)."""

    words: Words  # packed gradients and hessians
    scale: Scale
    trust: Floats  # a cell's rows are estimated as hessian × trust × rows_per_hessian
    rows_per_hessian: float
    noise: float  # the gain to expect of a split at random


def best_split(
    histogram: Histogram, columns: Columns, allowed: Ints, rules: Rules
) -> tuple[int, Flags, float, float] | None:
    """A column among those allowed, which of 256 bins turn right, and each child's hessian.

    Ties go to the first.
    """
    right = np.zeros(MAX_BINS, np.bool_)
    words, scale, trust, rows_per_hessian, noise = histogram
    column, left_h, right_h = _search(
        words.view(np.int64),
        *scale,
        trust,
        rows_per_hessian,
        noise,
        columns.first_cells,
        columns.bin_counts,
        columns.categorical,
        columns.monotone,
        allowed,
        rules,
        np.empty(MAX_BINS, np.int64),
        np.empty((4, MAX_BINS)),
        right,
    )
    return None if column < 0 else (column, right, left_h, right_h)


@kernel
def best_value(gradient: float, hessian: float, rules: Rules) -> float:
    """The w within the bounds that minimises gw + (h + λ)w²/2 + α|w|."""
    pull = max(abs(gradient) - rules.reg_alpha, 0.0)
    if pull > 0 and hessian + rules.reg_lambda > 0:
        free = (-pull if gradient > 0 else pull) / (hessian + rules.reg_lambda)
    else:
        free = 0.0
    return min(max(free, rules.lower), rules.upper)


@kernel
def _gain(gradient: float, hessian: float, value: float, rules: Rules) -> float:
    penalty = (hessian + rules.reg_lambda) * value * value + 2 * rules.reg_alpha * abs(value)
    return -2 * gradient * value - penalty


@kernel
def best_gain(gradient: float, hessian: float, rules: Rules) -> float:
    return _gain(gradient, hessian, best_value(gradient, hessian, rules), rules)


@kernel
def _log_subsets(levels: int, size: int) -> float:
    """The best of n subsets gains about log n times the noise by luck alone.

    Without that handicap, columns of many levels crowd out the others and overfit.
    """
    ways = math.lgamma(levels + 1) - math.lgamma(size + 1) - math.lgamma(levels - size + 1)
    return ways - math.log(2)  # a subset and the rest are one split


@kernel
def _may_gain(
    words: Ints, up_to: Ints, gradient_unit: float, hessian_unit: float, gain: float, rules: Rules
) -> bool:
    """Whether any threshold would gain more with no constraint. It has no branch, so is quick."""
    total = 0
    for bin_ in range(len(words)):
        total += words[bin_]
        up_to[bin_] = total
    all_g, all_h = (total >> 32) * gradient_unit, (total & 0xFFFFFFFF) * hessian_unit
    bar, penalty, found = gain + best_gain(all_g, all_h, rules), rules.reg_lambda, 0
    for missing_right in range(1 + (words[MISSING] != 0)):
        moved = missing_right * words[MISSING]
        for bin_ in range(len(words)):
            left = up_to[bin_] - moved
            g, h = (left >> 32) * gradient_unit, (left & 0xFFFFFFFF) * hessian_unit
            left_h, right_h = h + penalty, all_h - h + penalty
            both = g * g * right_h + (all_g - g) * (all_g - g) * left_h
            found += (both >= bar * left_h * right_h) & (left != 0) & (left != total)
    return found > 0


@kernel
def _search(
    words: Ints,
    gradient_unit: float,
    hessian_unit: float,
    trust: Floats,
    rows_per_hessian: float,
    noise: float,
    first_cells: Ints,
    bin_counts: Ints,
    categorical: Flags,
    monotone: Ints,
    allowed: Ints,
    rules: Rules,
    order: Ints,
    scratch: Floats,
    right: Flags,
) -> tuple[int, float, float]:
    """The best column, or -1, and its children's hessians. Writes `right`; `order` is scratch."""
    gradients, hessians, rows, ranks = scratch[0], scratch[1], scratch[2], scratch[3]
    best_column, top_gain, to_left, to_right = -1, rules.gamma, 0.0, 0.0
    for column in allowed:
        first, bins = first_cells[column], bin_counts[column]
        own = words[first : first + bins]
        if not (
            categorical[column]
            or _may_gain(own, order, gradient_unit, hessian_unit, top_gain, rules)
        ):
            continue
        all_g = all_h = all_rows = 0.0
        used = 0
        for bin_ in range(bins):
            gradients[bin_] = (own[bin_] >> 32) * gradient_unit
            hessians[bin_] = (own[bin_] & 0xFFFFFFFF) * hessian_unit
            rows[bin_] = hessians[bin_] * trust[first + bin_] * rows_per_hessian
            all_g += gradients[bin_]
            all_h += hessians[bin_]
            all_rows += rows[bin_]
            order[np.uint64(used)] = bin_
            used += own[bin_] != 0
        if used < 2:
            continue
        unsplit = best_gain(all_g, all_h, rules)

        if categorical[column]:
            # The best subset is a prefix by gradient ratio (Fisher, 1958). Missing is a level.
            smoothing = rules.reg_lambda + _SMOOTHING_ROWS * all_h / all_rows
            for end in range(used):
                bin_, place = order[end], end
                rank = gradients[bin_] / (hessians[bin_] + smoothing)
                while place and ranks[place - 1] > rank:
                    order[place], ranks[place] = order[place - 1], ranks[place - 1]
                    place -= 1
                order[place], ranks[place] = bin_, rank
        tries = 2 if order[0] == MISSING and not categorical[column] else 1

        # The left child is order[start:end + 1]: the second try sends missing numbers right.
        best_start = best_end = -1
        right_is_heavier = False
        for start in range(tries):
            g = h = count = 0.0
            for end in range(start, used - 1):
                cell = np.uint64(order[np.uint64(end)])  # or numba checks for a negative index
                g += gradients[cell]
                h += hessians[cell]
                count += rows[cell]
                # Constraints only lower a gain, so most splits lose without a division.
                left_h, right_h = h + rules.reg_lambda, all_h - h + rules.reg_lambda
                free = g * g * right_h + (all_g - g) ** 2 * left_h
                if free < (top_gain + unsplit) * left_h * right_h:
                    continue
                if min(count, all_rows - count) < rules.min_rows - 0.5:
                    continue
                if min(h, all_h - h) < rules.min_child_weight:
                    continue
                low, high = best_value(g, h, rules), best_value(all_g - g, all_h - h, rules)
                if monotone[column] * (high - low) < 0:
                    continue
                both = _gain(g, h, low, rules) + _gain(all_g - g, all_h - h, high, rules)
                gain = both - unsplit
                if categorical[column]:
                    gain -= noise * _log_subsets(used, end + 1)
                if gain > top_gain + 1e-13 * abs(both):  # beyond rounding error
                    best_column, top_gain = column, gain
                    best_start, best_end, right_is_heavier = start, end, all_h - h > h

        if best_end >= 0:
            # Levels and missing values that this node never saw go with the heavier child.
            for bin_ in range(MAX_BINS):
                unordered = categorical[column] or bin_ == MISSING
                right[bin_] = right_is_heavier if unordered else bin_ > order[best_end]
            for place in range(used):
                right[order[place]] = not best_start <= place <= best_end
            if categorical[column] and right[0]:
                # Or left would always be the riskier side, and tell the column's owner of labels.
                for bin_ in range(MAX_BINS):
                    right[bin_] = not right[bin_]
            to_right = 0.0
            for bin_ in range(bins):
                to_right += hessians[bin_] * right[bin_]
            to_left = all_h - to_right
    return best_column, to_left, to_right
