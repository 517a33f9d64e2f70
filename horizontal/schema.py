"""One schema for all silos, agreed by name, and each silo's labels in its terms.

1. Columns are compared by tags, so a name that is really a cell stays at its silo.
2. Types are summed as votes. An outvoted silo stops the job itself.
3. Rows without weight, and if asked rows with gaps, are set aside. The rest are counted only
   once flags have shown that enough silos hold them.
4. Levels and classes come from `levels`.
"""

from collections import Counter
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, get_args

import numpy as np

from horizontal import exposure, levels, partitions, roster
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import additive, whole_silo
from horizontal.tags import tags
from unpooled.arrays import Flags, Floats, Ints, Record
from unpooled.errors import DataError, SpecError
from unpooled.models.schema import Kind, Schema, Variable, in_order
from unpooled.specs import Horizontal, Objective, suggestion
from unpooled.tables import Table, Target, feature_names, learn_features
from unpooled.tables.cells import MISSING, NO_NUMBER, fold, level, missing_levels, spellings_of
from unpooled.tables.features import MAX_LEVELS
from unpooled.tables.target import (
    MAX_CLASSES,
    label_of,
    read_weights,
    refuse_missing_labels,
    row_by_row,
)

STEPS = Algorithm(exposure.STEPS, levels.STEPS)
MAX_VALUE = 1e30  # leaves room for sums over rows
_KINDS: tuple[Kind, ...] = get_args(Kind)
_HOLDS = {"number": "numbers", "date": "dates", "category": "text"}
_BLANKS = sorted(NO_NUMBER)


class ColumnTags(Record):
    tags: Floats


class ColumnNames(Record):
    names: list[str]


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
    names = _agree_names(silos, objective)
    kinds, blanks = _agree_kinds(silos, names)
    active, holding, training = silos.sum(
        _choose_rows, names, kinds, blanks, complete, silos.enough_rows
    )
    if data.holdout is not None and not (holding and training):
        raise DataError(
            f"holdout= picks {'all' if holding else 'none'} of the rows. "
            "Choose another share or date."
        )
    if active < silos.min_silos:
        raise DataError(
            f"Only {active} silos have {silos.enough_rows} or more rows left to use, and their "
            f"policies ask for {silos.min_silos}. Hold out fewer rows, check the weights, or "
            "exclude the columns with many gaps."
        )
    rows, held, dropped = silos.sum(_count_rows)
    silos.require_rows(rows)
    exposure.check(silos, names)
    present = silos.sum(_count_values)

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
    nonzero = silos.sum(_adopt, schema, objective)  # a silo with a rare class speaks first
    if label and len(classes) < 2:
        raise DataError(f"The label {data.label!r} has only one class in the rows used.")
    if 0 < nonzero < silos.min_rows:
        raise DataError(
            f"The label {data.label!r} is zero in all but under {silos.min_rows:,} rows, which a "
            "model would give away. Use more rows."
        )
    return Agreed(
        schema,
        rows,
        held,
        dropped,
        dict(zip(names, present.tolist(), strict=True)),
        {name: [each[word] for word in in_order(each)] for name, each in counts.items()},
    )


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
        _in_range(table, column)
    return target


def gaps(site: Site, name: str) -> Flags:
    """The training rows with no value. A rare level is no gap."""
    return np.isnan(_cells(site, name))


def _cells(site: Site, name: str) -> Floats:
    """Numbers, or places among the silo's own levels. NaN in the gaps."""
    if (blanks := site.state.blanks.get(name)) is None:
        return _in_range(site.table, name)
    words, places = site.table.levels(name)
    return np.array([np.nan if word in blanks else at for at, word in enumerate(words)])[places]


def _agree_names(silos: Silos, objective: Objective | None) -> list[str]:
    held = {silo: set(own.tags) for silo, own in silos.gather(_tag_columns, objective).items()}
    common, every = set.intersection(*held.values()), set.union(*held.values())
    if every and not common:
        raise DataError(
            "The silos have no column in common to work on. "
            "Check that each table has a header row, and the same names."
        )
    asked = sorted(every - common)[:20] or sorted(common)
    spellings = silos.gather(_name_columns, np.array(asked)).values()
    votes = zip(*(own.names for own in spellings), strict=True)
    names = [Counter(sorted(filter(None, each))).most_common(1)[0][0] for each in votes]
    if every != common:
        faults = sorted(
            f"{name!r} is missing at {', '.join(silo for silo in held if tag not in held[silo])}"
            for name, tag in zip(names, asked, strict=True)
        )
        raise DataError(
            f"The silos' columns differ: {'; '.join(faults)}. "
            "Add or rename such a column, or name it in exclude=."
        )
    return sorted(names, key=fold)


@STEPS.revealing_step(None)
@whole_silo
def _tag_columns(site: Site, objective: Objective | None) -> ColumnTags:
    def features(part: Site) -> list[str]:
        data = part.data
        for role in filter(None, (data.label, data.weight, data.offset)):
            part.table.column(role)
        if objective is None:
            data = data.model_copy(update=dict.fromkeys(("label", "weight", "offset")))
        part.state.weighted = data.weight is not None
        return feature_names(part.table, data)

    names = partitions.each(site, features)[0]
    if twice := [name for name, count in Counter(map(fold, names)).items() if count > 1]:
        raise DataError(f"Two columns are named {twice[0]!r} but for case or spaces. Rename one.")
    site.state.names = dict(zip(tags(site, list(map(fold, names))), names, strict=True))
    return ColumnTags(tags=np.sort(list(site.state.names)))


@STEPS.revealing_step(None)
@whole_silo
def _name_columns(site: Site, asked: Floats) -> ColumnNames:
    return ColumnNames(names=[site.state.names.get(tag, "") for tag in asked])


def _agree_kinds(silos: Silos, names: list[str]) -> tuple[list[Kind], Flags]:
    """Also which of the `_BLANKS` mean missing: a silo with only "none" in a column cannot tell."""
    votes, meant, found = silos.sum(_vote, names)
    for name, count in zip((*silos.data.exclude, *silos.data.categorical), found, strict=True):
        if not count:
            setting = "exclude" if name in silos.data.exclude else "categorical"
            raise SpecError(
                f"{setting}= names {name!r}, which no silo has.{suggestion(name, names)}"
            )
    return [_KINDS[place] for place in votes.argmax(axis=1)], meant == 0


@STEPS.step
@whole_silo
def _vote(site: Site, names: list[str]) -> tuple[Flags, Flags, Flags]:
    header, data = partitions.each(site, lambda part: part.table.header)[0], site.data
    codes = header.select(data.categorical)
    site.state.kinds = kinds = []
    meant = np.zeros((len(names), len(_BLANKS)), np.bool_)
    for place, name in enumerate(names):
        declared = header.find(name) in codes
        table = partitions.for_typing(site, name, declared)
        (feature,), column = learn_features(table, [name], [name] * declared), table.column(name)
        if feature.levels is not None:
            kinds.append(None if MISSING.issuperset(column.levels[0]) else "category")
            meant[place] = ~np.isin(_BLANKS, list(missing_levels(set(column.levels[0]))))
        else:
            typed = column.quantities
            kinds.append(None if typed is None or np.isnan(typed.values).all() else typed.kind)
    votes = np.array([[kind == each for each in _KINDS] for kind in kinds], np.bool_)
    found = [header.find(name) is not None for name in (*data.exclude, *data.categorical)]
    return votes.reshape(-1, len(_KINDS)), meant, np.array(found, np.bool_)


@STEPS.step
@whole_silo
def _choose_rows(
    site: Site, names: list[str], kinds: list[Kind], blanks: Flags, complete: bool, enough: int
) -> tuple[bool, bool, bool]:
    for name, kind, own in zip(names, kinds, site.state.kinds, strict=True):
        if own not in (kind, None):
            raise DataError(
                f"Column {name!r} holds {_HOLDS[own]} here, and {_HOLDS[kind]} at other silos. "
                "Write it alike at all, or name it in categorical= or exclude=."
            )
    words = {
        name: set(compress(_BLANKS, flags))
        for name, kind, flags in zip(names, kinds, blanks, strict=True)
        if kind == "category"
    }
    outlines = partitions.each(site, partial(_keep_rows, names, words, complete))
    site.state.outlines = list(map(exposure.joined, zip(*outlines, strict=True)))
    rows, held, dropped = partitions.total(site, _rows)
    return rows >= enough, held > 0, rows + dropped > 0


def _keep_rows(
    names: list[str], blanks: dict[str, set[str]], complete: bool, site: Site
) -> list[exposure.Outline]:
    table, site.state.blanks = site.table, blanks
    kept = (
        read_weights(table, site.data) > 0 if site.state.weighted else np.ones(table.rows, np.bool_)
    )
    for name in names if complete else ():
        kept &= ~gaps(site, name)
    if not kept.all():
        site.table = table.take(np.flatnonzero(kept))
    site.state.dropped = table.rows - site.table.rows
    return [_outline(site, name) for name in names]


def _rows(site: Site) -> tuple[int, int, int]:
    return site.table.rows, site.held.rows, site.state.dropped


def _outline(site: Site, name: str) -> exposure.Outline:
    cells, constant = _cells(site, name), None
    missing = np.count_nonzero(np.isnan(cells))
    if missing < len(cells) and (least := float(np.nanmin(cells))) == np.nanmax(cells):
        is_category = name in site.state.blanks
        constant = site.table.levels(name)[0][int(least)] if is_category else level(least)
    return exposure.Outline(len(cells) - int(missing), int(missing), constant)


@STEPS.step
@whole_silo
def _count_rows(site: Site) -> tuple[int, int, int]:
    counts = partitions.total(site, _rows)
    roster.remember_part(site.job, site.data, counts[0] > 0)
    return counts


@STEPS.step
@whole_silo
def _count_values(site: Site) -> Ints:
    return np.array([outline.values for outline in site.state.outlines], np.int64)


@STEPS.step
@additive
def _adopt(site: Site, agreed: Schema, objective: Objective | None) -> int:
    """Check the labels, and count those of the training rows that are not zero."""
    site.state.schema = agreed
    if objective is None:
        return 0
    read_target(site, site.held, objective)
    return int(np.count_nonzero(read_target(site, site.table, objective).y))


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


def _in_range(table: Table, name: str) -> Floats:
    values = table.numbers(name)
    fault = f"a value beyond ±{MAX_VALUE:.0e}"
    table.refuse(np.abs(values) > MAX_VALUE, name, fault, "Rescale it, or empty those cells.")
    return values
