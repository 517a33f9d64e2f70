"""One table as uneven silos."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from unpooled.arrays import Ints
from unpooled.errors import DataError, SpecError
from unpooled.party.envelopes import MAX_SILOS
from unpooled.specs.base import Spec, suggestion

if TYPE_CHECKING:
    import pandas as pd

_BANDS = 10  # into which a column of many numbers is cut


class Split(Spec):
    silos: int | None = Field(default=None, ge=2, le=MAX_SILOS)
    by: str | None = None
    skew: str | None = None
    alpha: float = Field(default=0.5, ge=0.001)
    sizes: float = Field(default=0.0, ge=0, le=10)
    test: float = Field(default=0.25, ge=0, lt=1)
    least: int = Field(default=40, ge=2)
    seed: int = Field(default=0, ge=0)


def split(
    table: "pd.DataFrame", silos: int | None = None, **settings: Any
) -> "dict[str, dict[str, pd.DataFrame]]":
    """By silo, its "train" and "test" rows. The settings are in docs/simulation.md."""
    import pandas as pd  # slow to import

    asked = Split(silos=silos, **settings)
    random = np.random.default_rng(asked.seed)
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"Give a pandas DataFrame to split, not a {type(table).__name__}.")
    if asked.by is not None and not (asked.silos or asked.skew or asked.sizes):
        names, owners = _by_value(column(table, asked.by))
        table = table.drop(columns=asked.by)  # constant at each silo, it would set them apart
    elif asked.by is None and asked.silos:
        names = [f"s{number:02}" for number in range(asked.silos)]
        owners = _at_random(_classes(table, asked.skew), asked.silos, asked, random)
    else:
        raise SpecError("Give either a number of silos, or by= without skew= and sizes=.")
    parts = {}
    for number, name in enumerate(names):
        rows = random.permutation(np.flatnonzero(owners == number))
        if asked.test and len(rows) < 2:
            raise DataError(f"Silo {name} has one row, and none to test on. Drop it, or merge it.")
        test, train = np.split(rows, [max(int(len(rows) * asked.test), asked.test > 0)])
        datasets = {"train": train, "test": test} if asked.test else {"train": train}
        parts[name] = {key: table.iloc[np.sort(each)] for key, each in datasets.items()}
    return parts


def column(table: "pd.DataFrame", name: str) -> "pd.Series[Any]":
    if name not in table:
        raise DataError(f"The table has no column {name!r}.{suggestion(name, map(str, table))}")
    return table[name]


def _by_value(cells: "pd.Series[Any]") -> tuple[list[str], Ints]:
    owners, values = cells.factorize(sort=True, use_na_sentinel=False)
    names = [re.sub(r"[^A-Za-z0-9_-]+", "-", str(value)).strip("-_")[:63] for value in values]
    if len(set(names) - {""}) != len(names) or len(names) > MAX_SILOS:
        raise DataError(
            f"by= needs up to {MAX_SILOS} values that differ in A-Z, a-z or 0-9, since they name "
            f"the silos. Recode {cells.name!r}."
        )
    return names, owners


def _classes(table: "pd.DataFrame", name: str | None) -> Ints:
    if name is None:
        return np.zeros(len(table), np.int64)
    cells = column(table, name)
    if cells.dtype.kind == "f" and cells.nunique() > _BANDS:
        cells = -(-cells.rank(pct=True) * _BANDS // 1)
    return np.asarray(cells.factorize(use_na_sentinel=False)[0], np.int64)


def _at_random(classes: Ints, silos: int, asked: Split, random: np.random.Generator) -> Ints:
    """Each class is dealt out in shares of its own, as in Yurochkin et al., arXiv 1905.12022."""
    if len(classes) < silos * asked.least:
        raise DataError(
            f"{len(classes):,} rows are too few for {silos} silos of {asked.least} or more. "
            "Use fewer silos, or lower least=."
        )
    sizes = random.lognormal(0, asked.sizes, silos)
    owners = np.full(len(classes), -1)
    owners[random.permutation(len(classes))[: silos * asked.least]] = np.repeat(
        np.arange(silos), asked.least
    )
    for code in np.unique(classes):
        rows = np.flatnonzero((classes == code) & (owners < 0))
        shares = sizes * (random.dirichlet(np.full(silos, asked.alpha)) if asked.skew else 1)
        owners[rows] = random.choice(silos, len(rows), p=shares / shares.sum())
    return owners
