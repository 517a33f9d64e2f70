"""Gradient descent for any model that is a vector of parameters."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from unpooled.arrays import Flags, Floats, Ints
from unpooled.learning import glm
from unpooled.specs.base import Objective

LossName = Objective | Literal["hinge"]


class Learner(Protocol):
    """`x` is (rows, inputs). With several classes the first has no output: its margin is zero."""

    def start(self, random: np.random.Generator) -> Floats:
        """The parameters before training, as one vector."""

    def forward(self, parameters: Floats, x: Floats) -> Floats:
        """(rows, outputs)."""

    def backward(self, parameters: Floats, x: Floats, slopes: Floats) -> Floats:
        """The gradient of `(slopes * forward(parameters, x)).sum()`."""


class Rows(NamedTuple):
    x: Floats  # (rows, inputs), standardised
    y: Floats
    weight: Floats  # with a mean of one
    offset: Floats

    def take(self, rows: Ints | Flags) -> "Rows":
        return Rows(*(array[rows] for array in self))


@dataclass(frozen=True)
class Problem:
    """The rows' mean loss, which is half the deviance or the hinge, plus Σ ridge·parameter²/2."""

    learner: Learner
    loss: LossName
    ridge: Floats
    guarded: bool = True  # see `epoch`

    def of_rows(self, parameters: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Each row's weighted loss, and its slopes by the (rows, outputs) outputs."""
        outputs = self.learner.forward(parameters, rows.x).T
        if self.loss == "hinge":
            signs = 2 * rows.y - 1
            losses = np.maximum(1 - signs * (outputs[0] + rows.offset), 0)
            slopes = (-signs * (losses > 0))[None]
        else:
            margins = glm.with_reference(self.loss, outputs) + rows.offset
            losses, _, slopes = glm.of_rows(self.loss, rows.y, margins)
        return losses * rows.weight, (slopes * rows.weight).T

    def gradient(self, parameters: Floats, rows: Rows) -> tuple[float, Floats]:
        """The mean loss and its gradient, both without the penalty."""
        losses, slopes = self.of_rows(parameters, rows)
        return losses.mean(), self.learner.backward(parameters, rows.x, slopes / len(losses))

    def epoch(
        self,
        parameters: Floats,
        rows: Rows,
        order: Ints,
        batches: int,
        rate: float,
        pull: float,
        anchor: Floats,
    ) -> None:
        """One pass of SGD, in place, with pull·‖parameters − anchor‖²/2 added to the loss.

        The penalties are applied implicitly. If guarded, no step is longer than would bring its
        batch's loss to zero (Polyak's step), so no outlier or high rate makes it diverge.
        """
        for batch in range(batches):
            chosen = order[batch * len(order) // batches : (batch + 1) * len(order) // batches]
            loss, gradient = self.gradient(parameters, rows.take(chosen))
            steepness = gradient @ gradient
            step = loss / steepness if self.guarded and rate * steepness > loss > 0 else rate
            parameters += step * (pull * anchor - gradient)
            parameters /= 1 + step * (pull + self.ridge)
