"""A silo's rows as numbers. Each cell is read by itself, so that no row changes another's value,
and none raises an error: a cell that does not read is missing. One with digits is also a stray.
"""

import datetime
import re
import secrets
import zlib
from contextlib import suppress

import numpy as np

from horizontal.core import Algorithm, Silos, Site
from horizontal.private.noise import task_of
from unpooled import kept
from unpooled.arrays import Flags, Floats, Record
from unpooled.errors import DataError, SpecError
from unpooled.models.schema import Schema, Variable, in_order
from unpooled.specs.base import Objective, suggestion
from unpooled.specs.data import Horizontal
from unpooled.specs.privacy import MAX_BOUND, Privacy
from unpooled.tables import Feature, Table, feature_names
from unpooled.tables.cells import NO_NUMBER, day_number, fold, level
from unpooled.tables.target import MAX_CLASSES, label_of

STEPS = Algorithm()
MAX_COLUMNS = 1000
_GAPS = {"", "nan"}  # never levels: which of them a gap reads as depends on the column's type
_DIGITS = re.compile(r"(?![+-]?nan).*\d")


class Names(Record):
    names: list[str]


class Secret(Record):
    seed: bytes


def agree(silos: Silos, privacy: Privacy, objective: Objective | None) -> list[Variable]:
    """The columns, from the headers and the spec alone. With an objective, the label is last."""
    if objective:
        label_of(silos.data, objective)
    total, squares = silos.sum(_digest)
    # Names are shown only if all silos have them: in a file without a header they are cells.
    if total**2 != len(silos.job.silos) * squares:
        raise DataError("The silos' tables differ in columns. Name those in exclude=.")
    names = silos.gather(_names)[silos.job.silos[0]].names
    if not 0 < len(names) <= MAX_COLUMNS:
        raise DataError(f"A private job takes 1 to {MAX_COLUMNS:,} columns. Change exclude=.")
    variables = _variables(names, silos.data, privacy, objective)
    silos.broadcast(_load)
    return variables


def schema_of(variables: list[Variable]) -> Schema:
    return Schema(variables=variables[:-1], classes=variables[-1].levels or [])


def objective_of(site: Site) -> Objective | None:
    return getattr(getattr(site.task, "spec", None), "objective", None)


def _variables(
    names: list[str], data: Horizontal, privacy: Privacy, objective: Objective | None
) -> list[Variable]:
    label = str(data.label)
    levels = {
        fold(name): [word for word in map(str, words) if level(word) not in _GAPS]
        for name, words in privacy.levels.items()
    }
    dated = {fold(n) for n, (low, _) in privacy.bounds.items() if isinstance(low, datetime.date)}
    if unlisted := [name for name in data.categorical if fold(name) not in levels]:
        raise SpecError(f"List the levels of {unlisted} in Privacy(levels=): they must be public.")

    def variable(name: str) -> Variable:
        if words := levels.get(fold(name)):
            return Variable(name=name, kind="category", levels=in_order({*map(level, words)}))
        return Variable(name=name, kind="date" if fold(name) in dated else "number")

    variables = [variable(name) for name in names]
    if objective in ("binary", "multiclass"):
        classes = _classes(data, objective, levels.get(fold(label)))
        variables.append(Variable(name=label, kind="category", levels=classes))
    elif objective:
        variables.append(Variable(name=label, kind="number"))
    return variables


def _classes(data: Horizontal, objective: Objective, given: list[str] | None) -> list[str]:
    binary = objective == "binary"
    spellings = {level(word): word for word in given or ["0", "1"] * binary}
    if not 2 <= len(spellings) <= (2 if binary else MAX_CLASSES):
        raise SpecError(
            f"List the classes of {data.label!r} in Privacy(levels=): "
            f"{'two' if binary else f'2 to {MAX_CLASSES}'} of them."
        )
    positive = None if data.positive is None else level(str(data.positive))
    if positive is not None and positive not in spellings:
        raise SpecError(f"List both classes of {data.label!r} in Privacy(levels=), with positive=.")
    return [spellings[word] for word in sorted(in_order(spellings), key=lambda w: w == positive)]


def _values(table: Table, variable: Variable) -> Floats:
    """Numbers, day numbers or places among the levels. A stray is infinite."""
    if variable.levels is not None:
        return table.values(Feature(name=variable.name, levels=list(map(level, variable.levels))))
    column = table.column(variable.name)
    if isinstance(column.content, np.ndarray):
        return np.where(np.abs(column.content) <= MAX_BOUND, column.content, np.nan)
    cells, places = column.distinct
    return np.array([_number(cell, variable) for cell in cells.to_pylist()], np.float64)[places]


def _number(cell: str, variable: Variable) -> float:
    with suppress(ValueError):
        return number if abs(number := float(level(cell))) <= MAX_BOUND else np.nan
    if variable.kind == "date":
        with suppress(ValueError):
            return day_number(datetime.date.fromisoformat(cell[:10]))
    return np.inf if _DIGITS.match(cell.lower()) else np.nan


def _own_names(site: Site) -> list[str]:
    table, data, privacy = site.table, site.data, task_of(site).privacy
    holdout = task_of(site).holdout
    dates = [holdout[0]] if isinstance(holdout, tuple) else []
    for name in filter(None, [data.label, *dates, *privacy.levels, *privacy.bounds]):
        if table.find(name) is None:
            raise DataError(f"The table has no column {name!r}.{suggestion(name, table.names)}")
    unnamed = [name for name in table.names if fold(name).startswith("unnamed: ")]
    label = data.label if objective_of(site) else None
    return feature_names(table, Horizontal(label=label, exclude=[*data.exclude, *dates, *unnamed]))


@STEPS.step
def _digest(site: Site) -> tuple[int, int]:
    digest = zlib.crc32(repr([fold(name) for name in _own_names(site)]).encode()) >> 8
    return digest, digest**2


@STEPS.revealing_step(None)
def _names(site: Site) -> Names:
    return Names(names=_own_names(site))


@STEPS.step
def _load(site: Site) -> None:
    variables = _variables(_own_names(site), site.data, task_of(site).privacy, objective_of(site))
    table, held, state = site.table, _held(site), site.state
    # Among numbers the reader takes "none" for a gap, until one row makes the column text.
    if text := [v.name for v in variables if NO_NUMBER.intersection(map(level, v.levels or ()))]:
        table = kept.table(site.job.source(site.data.dataset), text)
    state.values, state.held = (np.empty((len(variables), rows.sum())) for rows in (~held, held))
    for place, variable in enumerate(variables):
        values = _values(table, variable)
        state.values[place], state.held[place] = values[~held], values[held]
    state.strays = np.isinf(state.values)
    state.values[state.strays] = state.held[np.isinf(state.held)] = np.nan
    state.schema = schema_of(variables)


def _held(site: Site) -> Flags:
    """A share is drawn in secret: by a known draw, one more row would move all that follow it."""
    holdout = task_of(site).holdout
    if isinstance(holdout, tuple):
        days = _values(site.table, Variable(name=holdout[0], kind="date"))
        return np.isfinite(days) & (days >= day_number(holdout[1]))
    secret = site.job.restore("holdout", Secret) or Secret(seed=secrets.token_bytes(32))
    site.job.checkpoint("holdout", secret)
    draws = np.random.default_rng(int.from_bytes(secret.seed)).random(site.table.rows)
    return draws < (holdout or 0)
