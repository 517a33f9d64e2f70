"""One schema for all silos, agreed by name, and each silo's labels in its terms."""

from typing import Any, NamedTuple

import numpy as np

from horizontal.columns import column_kinds, column_names, levels, usable_rows
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import total, whole_silo
from unpooled.arrays import Ints
from unpooled.errors import DataError
from unpooled.models.schema import Schema, Variable, in_order
from unpooled.specs.base import Objective
from unpooled.specs.data import Horizontal
from unpooled.tables import Table, Target
from unpooled.tables.cells import level, missing_levels, spellings_of
from unpooled.tables.features import MAX_LEVELS
from unpooled.tables.target import MAX_CLASSES, label_of, refuse_missing_labels, row_by_row

STEPS = Algorithm(column_names.STEPS, column_kinds.STEPS, usable_rows.STEPS, levels.STEPS)


class Agreed(NamedTuple):
    schema: Schema
    rows: int  # that train
    held_rows: int
    dropped_rows: int  # with no weight, or with gaps
    present: dict[str, int]  # by variable, the training rows that have a value
    level_rows: dict[str, list[int]]  # by category, in the order of its levels

    def facts(self, silos: Silos) -> dict[str, Any]:
        """The fields of a HorizontalResult."""
        counts = {name: getattr(self, name) for name in ("rows", "held_rows", "dropped_rows")}
        return counts | {"data": silos.data, "silos": silos.job.silos, "min_rows": silos.min_rows}


def agree_schema(silos: Silos, objective: Objective | None, complete: bool = False) -> Agreed:
    """Afterwards each silo has `site.state.schema`, and `site.table` holds the rows that train.

    Without an objective, the label, weight and offset are columns like any other. `complete`
    drops the training rows that have a gap.
    """
    data = silos.data
    if objective:
        label_of(data, objective)
    silos.job.progress("agreeing on a schema", 0, 1)
    names = column_names.agree_names(silos, objective)
    kinds, blanks = column_kinds.agree_kinds(silos, names)
    counted = usable_rows.choose_rows(silos, names, kinds, blanks, complete)

    categories = [name for name, kind in zip(names, kinds, strict=True) if kind == "category"]
    label = [str(data.label)] if objective in ("binary", "multiclass") else []
    found = levels.common_levels(silos, categories + label, label)
    counts = {name: _real(each, MAX_LEVELS) for name, each in zip(categories, found, strict=False)}
    variables = [
        Variable(name=name, kind=kind, levels=in_order(counts[name]) if name in counts else None)
        for name, kind in zip(names, kinds, strict=True)
    ]
    classes = _classes(data, objective, *found[-2:]) if label else []
    schema = Schema(variables=variables, classes=classes)
    nonzero, present = silos.sum(_adopt, schema, objective)  # a silo with a rare class speaks first
    if label and len(classes) < 2:
        raise DataError(f"The label {data.label!r} has only one class in the rows used.")
    if 0 < nonzero < silos.min_rows:
        raise DataError(
            f"The label {data.label!r} is zero in all but under {silos.min_rows:,} rows, which a "
            "model would give away. Use more rows."
        )
    level_rows = {name: [each[word] for word in in_order(each)] for name, each in counts.items()}
    return Agreed(schema, *counted, dict(zip(names, present.tolist(), strict=True)), level_rows)


def read_target(site: Site, table: Table, objective: Objective) -> Target:
    """Of `site.table` or `site.held`, by the agreed classes. One silo may lack any of them."""
    data, name = site.data, str(site.data.label)
    classes: list[str] = site.state.schema.classes
    codes = None
    if objective in ("binary", "multiclass"):
        codes = Variable(name=name, kind="category", levels=list(map(level, classes))).values(table)
        refuse_missing_labels(table, name, among=np.isnan(codes))
        advice = "Merge it with another class, correct its spelling, or remove those rows."
        table.refuse(np.isnan(codes), name, "a class that is too rare over all silos", advice)
    target = row_by_row(table, data, objective, codes, classes)
    for column in filter(None, (name if codes is None else None, data.weight, data.offset)):
        usable_rows.in_range(table, column)
    return target


@STEPS.step
@whole_silo
def _adopt(site: Site, agreed: Schema, objective: Objective | None) -> tuple[int, Ints]:
    """Check the labels. Count the training rows whose label is not zero, and those with a value."""

    def nonzero(part: Site) -> int:
        part.state.schema = agreed
        if objective is None:
            return 0
        read_target(part, part.held, objective)
        return int(np.count_nonzero(read_target(part, part.table, objective).y))

    present = [outline.values for outline in site.state.outlines]
    return total(site, nonzero), np.array(present, np.int64)


def _real(counts: dict[str, int], most: int) -> dict[str, int]:
    """The commonest levels that do not mean missing."""
    missing = missing_levels(set(counts))
    return dict([pair for pair in counts.items() if pair[0] not in missing][:most])


def _classes(
    data: Horizontal, objective: Objective | None, counts: dict[str, int], written: dict[str, int]
) -> list[str]:
    classes = in_order(_real(counts, len(counts)))
    if len(classes) > (2 if objective == "binary" else MAX_CLASSES):
        raise DataError(
            f'The label {data.label!r} has {len(classes)} or more classes: "binary" takes two, '
            f'and "multiclass" up to {MAX_CLASSES}. Merge them, or use another objective.'
        )
    if data.positive is not None and len(classes) == 2:
        if (wanted := level(str(data.positive))) not in classes:
            raise DataError(f"positive={data.positive!r} is neither class of {data.label!r}.")
        classes.sort(key=lambda word: word == wanted)
    spellings = spellings_of(written)
    return [spellings.get(word, word) for word in classes]
