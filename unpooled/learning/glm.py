"""Generalised linear models with canonical links: their terms, and sums over rows.

Coefficients have shape (outputs, terms), the intercept first. With several classes the first is
the reference, and has none.
"""

from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from unpooled.arrays import Flags, Floats, Ints, Record
from unpooled.learning.losses import means, plain_loss
from unpooled.specs.base import Objective

NUMBER, GAP = -1, -2  # in place of a level: the value itself, and whether it is missing


class Terms(Record):
    """The design's columns, the intercept apart. A missing value counts as the term's mean."""

    names: list[str]
    variable: Ints
    level: Ints
    mean: Floats
    scale: Floats  # any typical distance from the mean

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        arrays = self.variable, self.level, self.mean, self.scale
        if any(array.shape != (len(self.names),) for array in arrays):
            raise ValueError("the arrays differ in shape")
        return self

    def check_variables(self, count: int) -> None:
        if not np.isin(self.variable, np.arange(count)).all():
            raise ValueError("a term has no variable")

    def where(self, kept: Flags) -> Self:
        names = [name for name, keep in zip(self.names, kept, strict=True) if keep]
        return type(self)(names=names, **{key: value[kept] for key, value in list(self)[1:]})

    def filled(self, values: Floats) -> Floats:
        """(terms, rows), from (variables, rows) numbers and level codes."""
        design = values[self.variable]
        gaps, levels = np.isnan(design), self.level >= 0
        design[levels] = design[levels] == self.level[levels, None]
        np.copyto(design, self.mean[:, None], where=gaps)
        design[self.level == GAP] = gaps[self.level == GAP]
        return design

    def standardised(self, values: Floats) -> Floats:
        """(1 + terms, rows): centred and scaled, so that unscaled columns cost no precision."""
        design = np.ones((1 + len(self.names), values.shape[1]))
        np.subtract(self.filled(values), self.mean[:, None], out=design[1:])
        design[1:] /= self.scale[:, None]
        return design

    @property
    def unscaling(self) -> Floats:
        """The matrix that takes standardised coefficients to the columns' own units."""
        matrix = np.diag(np.r_[1, 1 / self.scale])
        matrix[0, 1:] = -self.mean / self.scale
        return matrix


class Derivatives(NamedTuple):
    """Sums over rows, by the flattened coefficients."""

    loss: float  # half the deviance
    gradient: Floats
    hessian: Floats


def outputs_of(objective: Objective, classes: int) -> int:
    return classes - 1 if objective == "multiclass" else 1


def with_reference(objective: Objective, outputs: Floats) -> Floats:
    """Margins as `losses` wants them: for several classes, with the reference's zeros on top."""
    return np.pad(outputs, ((1, 0), (0, 0))) if objective == "multiclass" else outputs


def of_rows(objective: Objective, y: Floats, margins: Floats) -> tuple[Floats, Floats, Floats]:
    """Half of each row's deviance. Then, as (outputs, rows), its means and its residuals."""
    losses, mean = (
        plain_loss(objective, len(margins)).of_rows(y, margins),
        means(objective, margins),
    )
    if objective == "multiclass":
        mean, y = mean[1:], 1.0 * (y == np.arange(1, len(margins))[:, None])
    if objective in ("regression", "poisson"):  # their losses are whole deviances
        losses = losses / 2
    return losses, mean, mean - y


def derivatives(
    objective: Objective,
    coefficients: Floats,
    design: Floats,
    y: Floats,
    weight: Floats,
    offset: Floats,
) -> Derivatives:
    outputs, size = coefficients.shape
    margins = with_reference(objective, coefficients @ design) + offset
    losses, mean, residuals = of_rows(objective, y, margins)
    if objective in ("binary", "multiclass"):
        variance = mean * (1 - mean)
    else:
        variance = mean if objective == "poisson" else np.ones_like(mean)
    loss, gradient = float(weight @ losses), ((residuals * weight) @ design.T).ravel()
    if outputs == 1:  # spares a copy of the Hessian
        return Derivatives(loss, gradient, gram(design, weight * variance[0]))
    hessian = np.empty((outputs, size, outputs, size))
    for one in range(outputs):
        hessian[one, :, one] = gram(design, weight * variance[one])
        for other in range(one):
            block = -gram(design, weight * mean[one] * mean[other])
            hessian[one, :, other] = hessian[other, :, one] = block
    return Derivatives(loss, gradient, hessian.reshape(outputs * size, -1))


def gram(design: Floats, weight: Floats) -> Floats:
    rooted = design * np.sqrt(weight)
    return rooted @ rooted.T  # BLAS does half the work for a matrix and its own transpose


def dependencies(gram: Floats) -> dict[int, list[int]]:
    """Each term that earlier ones make up, and which ones: Cholesky's method, skipping those."""
    unit = np.sqrt(np.maximum(np.diag(gram), np.finfo(float).tiny))
    gram = gram / np.outer(unit, unit)
    inverse = np.zeros_like(gram)  # of the factor, with zero rows for skipped terms
    found = {}
    for term in range(len(gram)):
        earlier = inverse[:term, :term]
        row = earlier @ gram[term, :term]
        left, recipe = gram[term, term] - row @ row, row @ earlier
        if left < 1e-12 * (1 + recipe @ recipe):  # rounding errors grow with the recipe
            found[term] = np.flatnonzero(np.abs(recipe) > 1e-5).tolist()
        else:
            inverse[term, : term + 1] = np.r_[-recipe, 1] / np.sqrt(left)
    return found
