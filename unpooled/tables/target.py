"""The label, weight and offset of each row."""

from typing import NamedTuple

import numpy as np

from unpooled.arrays import Flags, Floats
from unpooled.errors import DataError, SpecError
from unpooled.specs.base import Objective
from unpooled.specs.data import Data
from unpooled.tables.cells import MANY, level, missing_levels, spellings_of
from unpooled.tables.table import Table

MAX_CLASSES = 100


class Target(NamedTuple):
    y: Floats  # places in `classes`, where there are any
    weight: Floats
    offset: Floats
    classes: list[str]  # for two classes, the positive one last


def label_of(data: Data, objective: Objective) -> str:
    """The label's name, once the settings are seen to suit the objective."""
    if data.label is None:
        raise SpecError("Training needs a label: name its column with label=.")
    if data.positive is not None and objective != "binary":
        raise SpecError("positive= is for the binary objective only.")
    if data.offset and objective == "multiclass":
        raise SpecError("An offset would shift all classes alike: leave it out for multiclass.")
    return data.label


def read_target(table: Table, data: Data, objective: Objective) -> Target:
    """Of a table that holds all the rows. `row_by_row` is for one that holds some."""
    label = label_of(data, objective)
    if objective in ("binary", "multiclass"):
        target = row_by_row(
            table, data, objective, *_classes(table, label, objective, data.positive)
        )
    else:
        target = row_by_row(table, data, objective, None, [])
    if objective == "poisson" and not target.y.any():
        raise DataError(f"The label {label!r} is zero in every row: nothing to learn.")
    if not target.weight.any():
        raise DataError(f"The weight {data.weight!r} is zero in every row: nothing to learn.")
    return target


def row_by_row(
    table: Table, data: Data, objective: Objective, codes: Floats | None, classes: list[str]
) -> Target:
    """`codes` are the rows' places in `classes`, or None where the label is a number."""
    label = label_of(data, objective)
    if codes is None and table.column(label).quantities is None:
        raise DataError(
            f"The label {label!r} holds text, but {objective!r} needs numbers. "
            'For classes, use "binary" or "multiclass".'
        )
    y = table.complete(label, "label") if codes is None else codes
    if objective == "poisson":
        table.refuse(y < 0, label, "a negative count", 'Correct them, or use "regression".')
    offset = table.complete(data.offset, "offset") if data.offset else np.zeros(table.rows)
    return Target(y, read_weights(table, data), offset, classes)


def read_weights(table: Table, data: Data) -> Floats:
    if data.weight is None:
        return np.ones(table.rows)
    weight = table.complete(data.weight, "weight")
    table.refuse(weight < 0, data.weight, "a negative weight", "Weights start at zero.")
    return weight


def refuse_missing_labels(table: Table, name: str, among: Flags | bool = True) -> None:
    levels, places = table.levels(name)
    absent = np.isin(levels, list(missing_levels(set(levels))))[places]
    table.refuse(absent & among, name, "a missing label", "Fill or remove those rows.")


def _classes(
    table: Table, name: str, objective: Objective, positive: str | float | None
) -> tuple[Floats, list[str]]:
    levels, places = table.levels(name)
    refuse_missing_labels(table, name)
    order = np.flatnonzero(np.bincount(places)).tolist()
    _check_class_count(name, objective, len(order), table.rows)
    try:
        numbers = {place: float(levels[place]) for place in order}
    except ValueError:
        numbers = {}
    if numbers:
        table.numbers(name)  # refuses infinite values
        order.sort(key=numbers.__getitem__)
    if positive is not None:
        wanted = level(str(positive))
        if wanted not in [levels[place] for place in order]:
            raise DataError(f"positive={positive!r} is neither class of the label {name!r}.")
        order.sort(key=lambda place: levels[place] == wanted)
    codes = np.zeros(len(levels))
    codes[order] = range(len(order))
    spellings = _spellings(table, name)
    return codes[places], [spellings.get(levels[place], levels[place]) for place in order]


def _check_class_count(name: str, objective: Objective, classes: int, rows: int) -> None:
    if classes < 2:
        raise DataError(f"The label {name!r} has only one class in the rows used: it needs two.")
    if objective == "binary" and classes > 2:
        raise DataError(
            f'The label {name!r} has {classes:,} classes, but "binary" needs two. '
            'Merge them, or use "multiclass" or "regression".'
        )
    if classes > min(MAX_CLASSES, max(MANY, rows / 2)):
        raise DataError(
            f"The label {name!r} has {classes:,} different values in {rows:,} rows, like a "
            f'quantity or an id. "multiclass" takes up to {MAX_CLASSES} classes; '
            'for a quantity, use "regression".'
        )


def _spellings(table: Table, name: str) -> dict[str, str]:
    column = table.column(name)
    if isinstance(column.content, np.ndarray):
        return {}
    return spellings_of(sorted(column.distinct[0].to_pylist()))
