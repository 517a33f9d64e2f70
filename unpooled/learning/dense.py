"""Dense layers with ReLU between them. With no hidden layer, it is a linear model."""

from itertools import pairwise
from typing import NamedTuple, get_args

import numpy as np

from unpooled.arrays import Floats, Ints
from unpooled.learning.descent import Problem, Rows
from unpooled.specs.base import Objective


class Dense(NamedTuple):
    widths: tuple[int, ...]  # the inputs, each hidden layer, and the outputs

    @property
    def size(self) -> int:
        return sum((1 + before) * after for before, after in pairwise(self.widths))

    def layers(self, parameters: Floats) -> list[Floats]:
        """Views, each (1 + inputs, outputs) with the biases on top."""
        layers = []
        for before, after in pairwise(self.widths):
            layers.append(parameters[: (1 + before) * after].reshape(1 + before, after))
            parameters = parameters[layers[-1].size :]
        return layers

    def start(self, random: np.random.Generator) -> Floats:
        parameters = np.zeros(self.size)
        for layer in self.layers(parameters)[:-1]:  # He's weights; the outputs start at zero
            layer[1:] = random.normal(0, np.sqrt(2 / len(layer)), layer[1:].shape)
        return parameters

    def forward(self, parameters: Floats, x: Floats) -> Floats:
        last = self.layers(parameters)[-1]
        return np.asarray(self._inputs(parameters, x)[-1] @ last[1:] + last[0])

    def backward(self, parameters: Floats, x: Floats, slopes: Floats) -> Floats:
        gradient = np.empty_like(parameters)
        stack = self.layers(parameters), self.layers(gradient), self._inputs(parameters, x)
        for layer, into, inputs in reversed(list(zip(*stack, strict=True))):
            into[0], into[1:] = slopes.sum(axis=0), inputs.T @ slopes
            if inputs is not x:
                slopes = slopes @ layer[1:].T * (inputs > 0)
        return gradient

    def _inputs(self, parameters: Floats, x: Floats) -> list[Floats]:
        inputs = [x]
        for layer in self.layers(parameters)[:-1]:
            inputs.append(np.maximum(inputs[-1] @ layer[1:] + layer[0], 0))
        return inputs


class DenseProblem(Problem):
    """The same epoch, compiled."""

    learner: Dense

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
        from unpooled.learning import dense_kernels  # numba is slow to import

        widths = np.array(self.learner.widths)
        loss = (*get_args(Objective), "hinge").index(self.loss)
        if (
            not parameters.shape == anchor.shape == self.ridge.shape == (self.learner.size,)
            or rows.x.shape != (len(order), widths[0])
            or (self.loss in ("binary", "multiclass") and rows.y.max() > widths[-1])
        ):
            raise ValueError("the parameters or the rows do not match the layers")
        ridge, guarded = self.ridge, self.guarded
        dense_kernels.epoch(
            parameters, widths, loss, *rows, order, batches, rate, pull, anchor, ridge, guarded
        )
