"""`Problem.epoch` for dense layers, which is its plain twin."""

import numpy as np
import scipy.linalg  # noqa: F401  # np.dot in a kernel calls its BLAS

from unpooled.arrays import Floats, Ints
from unpooled.jit import kernel
from unpooled.threads import one_blas_thread

BINARY, MULTICLASS, REGRESSION, POISSON, HINGE = range(5)
one_blas_thread()


@kernel
def epoch(
    parameters: Floats,  # written
    widths: Ints,
    loss: int,
    x: Floats,
    y: Floats,
    weight: Floats,
    offset: Floats,
    order: Ints,
    batches: int,
    rate: float,
    pull: float,
    anchor: Floats,
    ridge: Floats,
    guarded: bool,
) -> None:
    gradient = np.empty(len(parameters))
    for batch in range(batches):
        chosen = order[batch * len(order) // batches : (batch + 1) * len(order) // batches]
        values = np.empty((len(chosen), widths[0]))
        for place, row in enumerate(chosen):
            for column in range(widths[0]):
                values[place, column] = x[row, column]

        inputs, at = [values], 0
        for layer in range(1, len(widths)):
            before, after = widths[layer - 1], widths[layer]
            weights = parameters[at + after : at + (1 + before) * after].reshape(before, after)
            values = np.dot(values, weights)
            floor = 0.0 if layer < len(widths) - 1 else -np.inf
            for place in range(len(chosen)):
                for unit in range(after):
                    values[place, unit] = max(values[place, unit] + parameters[at + unit], floor)
            inputs.append(values)
            at += (1 + before) * after

        total = 0.0
        for place, row in enumerate(chosen):
            total += _to_slopes(loss, values[place], y[row], offset[row], weight[row] / len(chosen))

        for layer in range(len(widths) - 1, 0, -1):
            before, after, below = widths[layer - 1], widths[layer], inputs[layer - 1]
            end, at = at, at - (1 + before) * after
            np.dot(below.T, values, gradient[at + after : end].reshape(before, after))
            for unit in range(after):
                gradient[at + unit] = 0.0
            for place in range(len(chosen)):
                for unit in range(after):
                    gradient[at + unit] += values[place, unit]
            if layer > 1:
                values = np.dot(values, parameters[at + after : end].reshape(before, after).T)
                for place in range(len(chosen)):
                    for unit in range(before):
                        values[place, unit] *= below[place, unit] > 0

        steepness = np.dot(gradient, gradient)
        step = total / steepness if guarded and rate * steepness > total > 0 else rate
        for at in range(len(parameters)):
            moved = parameters[at] + step * (pull * anchor[at] - gradient[at])
            parameters[at] = moved / (1 + step * (pull + ridge[at]))


@kernel
def _to_slopes(loss: int, outputs: Floats, y: float, offset: float, weight: float) -> float:
    """Overwrite one row's outputs with its weighted slopes, and give its weighted loss."""
    margin = outputs[0] + offset
    if loss == REGRESSION:
        slope, value = margin - y, (margin - y) ** 2 / 2
    elif loss == POISSON:
        slope = np.exp(margin) - y
        value = slope + (y * (np.log(y) - margin) if y > 0 else 0.0)
    elif loss == HINGE:
        value = max(1 - (2 * y - 1) * margin, 0.0)
        slope = 1 - 2 * y if value > 0 else 0.0
    else:  # two classes are a softmax too
        top = 0.0
        for output in outputs:
            top = max(top, output + offset)
        right, odds = outputs[int(y) - 1] + offset if y else 0.0, np.exp(-top)
        for code in range(len(outputs)):
            outputs[code] = np.exp(outputs[code] + offset - top)
            odds += outputs[code]
        for code in range(len(outputs)):
            outputs[code] = weight * (outputs[code] / odds - (code + 1 == y))
        return float(weight * (np.log(odds) + top - right))
    outputs[0] = weight * slope
    return float(weight * value)
