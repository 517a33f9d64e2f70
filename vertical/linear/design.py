"""A silo's terms as whitened columns, of which no combination singles out a row.

A party learns Xᵀr, and so the sum of the residuals r under any combination of its columns. One
that rests on a single row, such as the difference of two columns, would give that row's residual.
"""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import DataError
from unpooled.learning.glm import NUMBER, Terms, dependencies
from vertical.linear.lattices import without_strays

MAX_TERMS = 1000
MAX_ROWS = 1 << 22  # so that no sum overflows a word
MAX_CELLS = 200_000_000
MAX_LEVERAGE = 0.5
_MOST_HIDDEN = 100  # rows; the search for a few that stand out takes their cube
_NULL = 1e-10  # the variance under which a combination of standardised terms counts as zero


class Design(NamedTuple):
    terms: Terms
    left_out: dict[str, str]
    blanked: bool  # some rows train as if all their terms had the mean, or one had a usual value
    columns: Floats  # (columns, rows), each with mean 0 and variance 1, and uncorrelated
    unwhitening: Floats  # (terms, columns): from the columns' coefficients to the terms'
    centre: Floats  # by term
    stretch: Floats  # by column: its squared length among standardised terms, which a ridge weighs
    indicator: Flags  # by term: it is 0 or 1


def whiten(
    terms: Terms, values: Floats, weight: Floats, min_rows: int, ridge: bool, bare: bool = False
) -> Design:
    """`weight` multiplies the residuals, as far as this party knows.

    Where the label holder has no terms, they are `bare` labels, and often whole numbers. A sum's
    fraction would then give the labels of a few rows that stand at a column's mean, or apart from
    its other values in any such way.
    """
    _check_size(len(terms.names), len(weight))
    if bare:
        values = np.array([_without_few_gaps(each, min_rows) for each in values]).reshape(
            values.shape
        )
    filled, used, moved = terms.filled(values), weight > 0, False
    while True:
        for term in np.flatnonzero(terms.level == NUMBER) if bare else ():
            rows = used & ~np.isnan(values[terms.variable[term]])  # gaps have a sum of their own
            filled[term, rows], strayed = without_strays(filled[term, rows], min_rows)
            moved |= strayed
        design = _whiten(terms, filled, used, ridge)
        seen = np.vstack([np.ones(len(weight)), design.columns])
        if (weight != 1).any():
            seen *= weight
            seen = _whitening(seen @ seen.T / len(weight))[0].T @ seen
        seen /= np.sqrt(len(weight))
        exposed = singled_out(seen, min_rows)
        blanked = int(np.count_nonzero(weight) - np.count_nonzero(used))
        if bare and blanked and not exposed.any():
            exposed = used & (np.cumsum(used) <= min_rows - blanked)
        if not exposed.any():
            return design._replace(blanked=moved or blanked > 0)
        if not (exposed & used).any():
            raise DataError(
                "The weights rest on a few rows, whose residuals a fit would give away. "
                "Cap the largest weights."
            )
        if blanked + np.count_nonzero(exposed) > max(min_rows, len(weight) / 5):
            raise DataError(
                "It has so many columns for so few rows that they single out many of them, whose "
                "residuals a fit would give away. Exclude columns, or use more rows."
            )
        used = used & ~exposed


def padded(design: Design) -> Design:
    """A partner with no term still takes part, with a column of zeros."""
    if len(design.columns):
        return design
    columns, unwhitening = np.zeros((1, design.columns.shape[1])), np.zeros((0, 1))
    return design._replace(columns=columns, unwhitening=unwhitening, stretch=np.ones(1))


def singled_out(basis: Floats, min_rows: int) -> Flags:
    """The rows on which some combination of these orthonormal (columns, rows) rests.

    That is one row with over half of its sum of squares, or under `min_rows` with nearly all.
    """
    leverage = np.einsum("cr,cr->r", basis, basis)
    exposed = (leverage > MAX_LEVERAGE) & (min_rows > 1)
    # Among any such few rows, one has a leverage of 1/min_rows, and the others lean on it most.
    for row in np.flatnonzero(~exposed & (leverage * min_rows > 1)):
        few = np.argpartition(-np.abs(basis[:, row] @ basis), min_rows - 2)[: min_rows - 1]
        shares, combinations = np.linalg.eigh(basis[:, few].T @ basis[:, few])
        resting = combinations[:, shares > 1 - 0.1 / min_rows]
        exposed[few] |= np.square(resting).sum(axis=1) > 0.5 / min_rows
    return np.asarray(exposed)


def safe_sums(rare: float, rows: int) -> float:
    """How many sums over known columns still hide which `rare` rows, of all, have some trait.

    With about twice as many, a linear program finds them: that is compressed sensing.
    """
    return float(rare * (1 + np.log(rows / rare)) / 2)


def rows_to_hide(sums: int, rows: int, min_rows: int) -> int:
    """The least rows behind a term, where the label holder gets its sums over that many columns."""
    if min_rows == 1:
        return 1
    most = max(min_rows, min(rows // 2, _MOST_HIDDEN))
    return next((rare for rare in range(min_rows, most) if safe_sums(rare, rows) >= sums), most)


def _without_few_gaps(values: Floats, min_rows: int) -> Floats:
    gaps = np.isnan(values)
    if not 0 < np.count_nonzero(gaps) < min(min_rows, len(gaps)):
        return values
    return np.where(gaps, np.quantile(values[~gaps], 0.5, method="lower"), values)


def _whiten(terms: Terms, filled: Floats, used: Flags, ridge: bool) -> Design:
    centre = filled.mean(axis=1, where=used)
    varies = filled.max(axis=1, where=used, initial=-np.inf) > filled.min(
        axis=1, where=used, initial=np.inf
    )
    centred = filled - centre[:, None]
    centred *= used
    centre += (rest := centred.sum(axis=1) / used.sum())  # where only the last bits vary
    np.subtract(centred, rest[:, None], out=centred, where=used)
    gram = centred @ centred.T / len(used)
    names, kept = terms.names, varies.copy()
    left_out = {names[term]: "it rests on a few rows" for term in np.flatnonzero(~varies)}
    places = np.flatnonzero(varies)
    for term, others in {} if ridge else dependencies(gram[places][:, places]).items():
        kept[places[term]] = False
        cause = ", ".join(names[places[other]] for other in others[:8])
        left_out[names[places[term]]] = f"collinear with {cause}, in all rows or all but a few"
    gram = gram[kept][:, kept]
    scale = np.sqrt(np.diag(gram))
    whitening, stretch = _whitening(gram / np.outer(scale, scale))
    unwhitening = whitening / scale[:, None]
    columns = unwhitening.T @ (centred if kept.all() else centred[kept])
    indicator = ((filled == 0) | (filled == 1)).all(axis=1)[kept]
    return Design(
        terms.where(kept), left_out, False, columns, unwhitening, centre[kept], stretch, indicator
    )


def _whitening(gram: Floats) -> tuple[Floats, Floats]:
    variances, directions = np.linalg.eigh(gram)
    kept = variances > _NULL
    return directions[:, kept] / np.sqrt(variances[kept]), 1 / variances[kept]


def _check_size(terms: int, rows: int) -> None:
    if terms > MAX_TERMS or rows > MAX_ROWS or terms * rows > MAX_CELLS:
        raise DataError(
            f"A vertical linear model takes {MAX_TERMS:,} terms a silo, {MAX_ROWS:,} rows, and "
            f"{MAX_CELLS:,} of their product, not {terms:,} and {rows:,}. Exclude columns, such "
            "as those with many levels, or use fewer rows."
        )
