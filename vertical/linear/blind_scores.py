"""What the label holder sees of the scores of rows that were trained on, or held out: sums only.

A row's score would give it the partners' part. A shuffle would not hide whose it is: a rare label
tells, and so does the label holder's own part where the partners' has few values.
Steps are numbered as in docs/protocols/vertical-linear.md.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats, Ints, Words
from unpooled.specs.base import Objective
from vertical.banding import merge_small, tenths
from vertical.linear import residuals
from vertical.linear.residuals import MAX_SCORE, WIDE
from vertical.linear.team import Team
from vertical.shares import Pair, is_negative, open_to, opened, product, select, truncate, widen

SAMPLE_ROWS = 4000  # of the training rows, whose order is random
BANDS = 40  # with which the AUC is within about 0.001
_NORMAL = np.array([NormalDist().inv_cdf(band / BANDS) for band in range(1, BANDS)])
_BLOCK_ROWS = 4096
_GRID = 2.0**-10  # on which a score is compared with an edge
_REACH = 2.0**10  # of one silo's score, in units
_LOG_REACH = 2.0**6  # of log-odds or a logarithm, in comparisons
_UNIT = 2.0**WIDE.unit_bits
_FACTOR_UNIT, _FACTOR_BITS = 2.0**16, 40
_ROOT_SHIFT = 20  # leaves room in a word for a sum of squares
_SUM_UNIT = _UNIT * _FACTOR_UNIT


class HeldOut(NamedTuple):
    """Weighted sums over the held-out rows."""

    counts: Ints  # rows, by band
    groups: Floats  # (4, merged bands): rows, weight, prediction and label
    squares: float  # of the errors
    sizes: float  # of the errors; for two classes, the weight of the rows that were right
    loss: float  # the log loss, or a Poisson model's Σ mean − label × score


def edges_of(own: Floats, spreads: list[float]) -> Floats:
    """The bands' edges, as if the summed scores were normal, from the partners' spreads."""
    return np.asarray(own.mean() + math.hypot(own.std(), *spreads) * _NORMAL)


def count(team: Team, objective: Objective, scores: Floats, edges: Floats) -> Ints | None:
    """9. At the label holder, the rows in each band. A partner's `edges` are zeros."""
    pair, below = team.pair, _below(team, objective, scores, edges)
    if pair is None or below is None:
        return None
    counts = select(pair, below, pair.constant(np.ones(below.shape), np.uint32))
    found = _open(team, "score bands", counts.sum(axis=1, dtype=np.uint32))
    return np.diff(np.r_[0, found, len(scores)]).astype(np.int64) if team.leads else None


def held_out(
    team: Team,
    objective: Objective,
    scores: Floats,
    edges: Floats,
    y: Floats,
    weight: Floats,
    min_rows: int,
) -> HeldOut | None:
    """10. The weights have mean 1. A partner's edges, labels and weights are zeros."""
    reach = _REACH if team.leads or objective == "regression" else MAX_SCORE
    centre = y if objective == "regression" else 0
    wild, tame = np.abs(scores - centre), np.abs(scores - centre).clip(max=reach)
    scores = scores.clip(centre - reach, centre + reach)
    blocks = [slice(first, first + _BLOCK_ROWS) for first in range(0, len(y), _BLOCK_ROWS)]
    parts = [_sums(team, objective, scores[b], edges, y[b], weight[b]) for b in blocks]
    if (pair := team.pair) is None:
        return None
    under, errors = (np.sum(each, axis=0) for each in zip(*parts, strict=True))

    # The counts come first. The other sums are opened only between edges that leave enough rows.
    rows_under = _open(team, "held-out bands", under[:, 0])
    counts = np.diff(rows_under, prepend=np.uint64(0)).astype(np.int64)
    kept = np.zeros(BANDS, np.bool_)
    if team.leads:
        group = merge_small(counts[:, None], np.ones(BANDS, np.bool_), min_rows)
        if objective != "binary":  # only the AUC needs more than tenths
            group = tenths(np.bincount(group, counts).astype(np.int64), min_rows)[group]
        kept = np.diff(group, append=BANDS) != 0
    sums = _open(team, "held-out sums", np.r_[errors, select(pair, kept, under).ravel()])
    if not team.leads:
        return None
    found = sums.view(np.int64) / _SUM_UNIT
    groups = np.diff(found[3:].reshape(under.shape)[kept], axis=0, prepend=0).T
    groups[0] *= _SUM_UNIT
    squares, sizes = found[0] * 4.0**_ROOT_SHIFT / _SUM_UNIT, found[1]
    if objective == "regression":  # what the label holder clipped off its own errors
        squares, sizes = squares + weight @ (wild**2 - tame**2), sizes + weight @ (wild - tame)
    return HeldOut(counts, groups, squares, sizes, found[2])


def _sums(
    team: Team,
    objective: Objective,
    scores: Floats,
    edges: Floats,
    y: Floats,
    weight: Floats,
) -> tuple[Words, ...]:
    """Shares of a `HeldOut`'s groups under each edge and in all, and of its three errors."""
    pair, below = team.pair, _below(team, objective, scores, edges)
    score = team.shared(_words(scores * _UNIT))
    mean = score if objective == "regression" else residuals.shares(team, objective, WIDE, scores)
    lost = residuals.shares(team, "softplus", WIDE, scores) if objective == "binary" else mean
    if pair is None or below is None or mean is None or lost is None:
        return ()
    error, labelled = mean - _words(y * _UNIT), _words(weight * y * _SUM_UNIT)
    weights = _words(weight * _SUM_UNIT)
    predicted, root = _times(pair, mean, weight), _times(pair, error, np.sqrt(weight))
    root = widen(pair, truncate(pair, root, _ROOT_SHIFT), 64 - _ROOT_SHIFT)
    squares = root * root + 2 * product(pair, root, 64)
    if objective == "binary":
        sizes = labelled + select(pair, is_negative(pair, score, 48), weights - 2 * labelled)
    else:
        sizes = _times(pair, error - 2 * select(pair, is_negative(pair, error, 48), error), weight)
    loss = 0 * sizes
    if objective != "regression":
        loss = _times(pair, lost, weight) - _times(pair, score, weight * y)
    terms = np.column_stack([_words(np.sign(weight)), weights, predicted, labelled])
    under = select(pair, below, np.tile(terms, (len(edges), 1, 1))).sum(axis=1)
    return np.vstack([under, terms.sum(axis=0)]), np.sum([squares, sizes, loss], axis=1)


def _below(team: Team, objective: Objective, scores: Floats, edges: Floats) -> Flags | None:
    """(edges, rows): shares of whether the summed score is under the edge."""
    reach = _REACH if objective == "regression" else _LOG_REACH
    above = (scores - edges[:, None]).clip(-reach, reach) / _GRID
    bits = 1 + int(len(team.silos) * reach / _GRID).bit_length()
    share = team.shared(np.rint(above).astype(np.int32).view(np.uint32))
    return is_negative(team.pair, share, bits) if team.pair else None


def _times(pair: Pair, share: Words, factors: Floats) -> Words:
    """The factors are the label holder's, and not negative."""
    own = _words(factors * _FACTOR_UNIT).clip(max=(1 << _FACTOR_BITS) - 1)
    return np.asarray(own * share + product(pair, own if pair.first else share, _FACTOR_BITS))


def _words(numbers: Floats) -> Words:
    return np.asarray(np.rint(numbers).astype(np.int64).view(np.uint64))


def _open(team: Team, what: str, share: Words) -> Words:
    """To the label holder. The first partner gets its share back."""
    if team.leads:
        return opened(team.partners[:1], what, share)
    open_to(team.leader, what, share)
    return share
