"""A silo's lines of a scorecard: its columns in bins, and then each bin's points."""

import numpy as np

from unpooled.arrays import Floats
from unpooled.learning.binning import Binning, learn_binning
from unpooled.models.schema import Variable
from unpooled.models.scorecard import Card, Line
from unpooled.specs.linear import Scorecard
from vertical.banding import merge_small
from vertical.linear.design import Design


def blank_lines(
    variables: list[Variable], values: Floats, max_bin: int, min_rows: int
) -> list[Line]:
    """No bin of numbers has under `min_rows` rows."""

    def line(variable: Variable, column: Floats) -> Line:
        levels = None if variable.levels is None else len(variable.levels)
        binning = learn_binning(column, max_bin, levels)
        if levels is None:
            counts = np.bincount(binning.apply(column), minlength=binning.bin_count)[1:]
            groups = merge_small(counts[:, None], np.ones(len(counts), np.bool_), min_rows)
            binning = Binning(edges=binning.edges[np.diff(groups) != 0])
        points = np.zeros(binning.bin_count, np.int64)
        return Line(variable=variable, binning=binning, points=points)

    return [line(variable, column) for variable, column in zip(variables, values, strict=True)]


def as_categories(lines: list[Line], values: Floats) -> tuple[list[Variable], Floats]:
    codes = np.empty_like(values)
    for row, line, column in zip(codes, lines, values, strict=True):
        row[:] = np.where(np.isnan(column), np.nan, line.binning.apply(column) - 1.0)
    return [
        Variable(name=line.variable.name, kind="category", levels=line.labels[1:]) for line in lines
    ], codes


def card_of(
    spec: Scorecard, lines: list[Line], design: Design, slopes: Floats, intercept: float | None
) -> Card:
    """A column's points average zero over the training rows, so the label holder has the base."""
    filled = []
    for place, line in enumerate(lines):
        own = design.terms.variable == place
        if own.any():
            codes = np.r_[np.nan, np.arange(len(line.points) - 1)]
            bins = design.terms.where(own).filled(np.tile(codes, (place + 1, 1)))
            margins = slopes[own] @ (bins - design.centre[own, None])
            points = np.rint(-spec.factor * margins).astype(np.int64)
            filled.append(line.model_copy(update={"points": points}))
    base = None if intercept is None else round(spec.even_points - spec.factor * intercept)
    return Card(spec=spec, lines=filled, base=base)
