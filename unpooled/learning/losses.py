"""What each objective minimises, with XGBoost's gradients and hessians.

Margins, means, gradients and hessians have shape (outputs, rows). There is one output, or one per
class for multi-class. Labels are numbers, or class codes.
"""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import DataError
from unpooled.specs.base import Objective
from unpooled.specs.trees import BoostedTrees

_TINY = 1e-16


class Loss(Protocol):
    def start_terms(self, y: Floats, offset: Floats) -> Iterable[Floats]:
        """The values of each row whose weighted means `start` needs."""

    def start(self, averages: Floats) -> Floats:
        """Each output's margin before the first tree."""

    def gradients(self, y: Floats, margins: Floats) -> tuple[Floats, Floats]: ...

    def of_rows(self, y: Floats, margins: Floats) -> Floats: ...


def means(objective: Objective, margins: Floats) -> Floats:
    """Probabilities, or expected values."""
    if objective == "regression":
        return margins
    with np.errstate(over="ignore"):
        if objective == "binary":
            return np.asarray(1 / (1 + np.exp(-margins)))
        if objective == "poisson":
            return np.exp(margins)
    odds: Floats = np.exp(margins - margins.max(axis=0))
    odds /= odds.sum(axis=0)
    return odds


def one_vs_rest(objective: Objective, margins: Floats) -> Floats:
    """As `means` takes them: for several classes, each one's log-probability."""
    return -np.logaddexp(0, -margins) if objective == "multiclass" else margins


def start_of(loss: Loss, y: Floats, weight: Floats, offset: Floats) -> Floats:
    """`loss.start`, where all rows are at hand."""
    terms = loss.start_terms(y, offset)
    return loss.start(np.array([np.average(term, weights=weight) for term in terms]))


def max_delta_step(spec: BoostedTrees) -> float:
    """0 stands for no limit."""
    if spec.max_delta_step is None:
        return 0.7 if spec.objective == "poisson" else 0.0
    return spec.max_delta_step


def loss_of(spec: BoostedTrees, classes: int) -> Loss:
    return plain_loss(spec.objective, classes, max_delta_step(spec))


def plain_loss(objective: Objective, classes: int, max_step: float = 0.0) -> Loss:
    losses: dict[Objective, Loss] = {
        "binary": _LogLoss(),
        "multiclass": _SoftmaxLoss(classes),
        "regression": _SquaredError(),
        "poisson": _PoissonDeviance(max_step),
    }
    return losses[objective]


class _SquaredError:
    def start_terms(self, y: Floats, offset: Floats) -> Iterable[Floats]:
        return [y - offset]

    def start(self, averages: Floats) -> Floats:
        return averages

    def gradients(self, y: Floats, margins: Floats) -> tuple[Floats, Floats]:
        return margins - y, np.ones_like(margins)

    def of_rows(self, y: Floats, margins: Floats) -> Floats:
        return np.square(margins.ravel() - y)


class _LogLoss:
    def start_terms(self, y: Floats, offset: Floats) -> Iterable[Floats]:
        return y, offset

    def start(self, averages: Floats) -> Floats:
        rate = np.clip(averages[0], _TINY, 1 - _TINY)
        return np.array([np.log(rate / (1 - rate)) - averages[1]])

    def gradients(self, y: Floats, margins: Floats) -> tuple[Floats, Floats]:
        p = means("binary", margins)
        return p - y, np.maximum(p * (1 - p), _TINY)

    def of_rows(self, y: Floats, margins: Floats) -> Floats:
        margin = margins.ravel()
        return np.asarray(np.log1p(np.exp(-np.abs(margin))) + np.maximum(margin, 0) - y * margin)


class _SoftmaxLoss:
    def __init__(self, classes: int) -> None:
        self._codes = np.arange(classes)[:, None]

    def start_terms(self, y: Floats, offset: Floats) -> Iterable[Floats]:
        return (1.0 * (y == code) for code in self._codes)

    def start(self, averages: Floats) -> Floats:
        return np.asarray(np.log(np.maximum(averages, _TINY)))

    def gradients(self, y: Floats, margins: Floats) -> tuple[Floats, Floats]:
        p = means("multiclass", margins)
        return p - (y == self._codes), np.maximum(2 * p * (1 - p), _TINY)

    def of_rows(self, y: Floats, margins: Floats) -> Floats:
        right: Floats = means("multiclass", margins)[y.astype(np.int64), np.arange(len(y))]
        return -np.log(np.maximum(right, _TINY))


class _PoissonDeviance:
    def __init__(self, max_step: float) -> None:
        # The hessian is that of the margin after the longest step, so that no step overshoots.
        self._caution = np.exp(max_step)

    def start_terms(self, y: Floats, offset: Floats) -> Iterable[Floats]:
        return y, means("poisson", offset)

    def start(self, averages: Floats) -> Floats:
        count, exposure = averages
        if not 0 < exposure < np.inf:
            raise DataError("The offset is out of range. Give the logarithm of the exposure.")
        return np.array([np.log(max(count, _TINY)) - np.log(exposure)])

    def gradients(self, y: Floats, margins: Floats) -> tuple[Floats, Floats]:
        mean = means("poisson", margins)
        return mean - y, mean * self._caution

    def of_rows(self, y: Floats, margins: Floats) -> Floats:
        margin = margins.ravel()
        log_y = np.log(np.where(y > 0, y, 1))
        return 2 * (y * (log_y - margin) - y + means("poisson", margin))
