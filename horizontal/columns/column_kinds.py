"""Whether each column holds numbers, dates or categories, from summed votes."""

from itertools import compress
from typing import get_args

import numpy as np

from horizontal import partitions
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import whole_silo
from unpooled.arrays import Flags
from unpooled.errors import DataError, SpecError
from unpooled.models.schema import Kind
from unpooled.specs.base import suggestion
from unpooled.tables import learn_features
from unpooled.tables.cells import MISSING, NO_NUMBER, missing_levels

STEPS = Algorithm()
_KINDS: tuple[Kind, ...] = get_args(Kind)
_HOLDS = {"number": "numbers", "date": "dates", "category": "text"}
_BLANKS = sorted(NO_NUMBER)


def agree_kinds(silos: Silos, names: list[str]) -> tuple[list[Kind], Flags]:
    """Also which of the `_BLANKS` mean missing: a silo with only "none" in a column cannot tell."""
    votes, meant, found = silos.sum(_vote, names)
    for name, count in zip((*silos.data.exclude, *silos.data.categorical), found, strict=True):
        if not count:
            setting = "exclude" if name in silos.data.exclude else "categorical"
            raise SpecError(
                f"{setting}= names {name!r}, which no silo has.{suggestion(name, names)}"
            )
    return [_KINDS[place] for place in votes.argmax(axis=1)], meant == 0


def accept(site: Site, names: list[str], kinds: list[Kind], blanks: Flags) -> dict[str, set[str]]:
    """By category, the words that mean missing. An outvoted silo stops the job itself."""
    for name, kind, own in zip(names, kinds, site.state.kinds, strict=True):
        if own not in (kind, None):
            raise DataError(
                f"Column {name!r} holds {_HOLDS[own]} here, and {_HOLDS[kind]} at other silos. "
                "Write it alike at all, or name it in categorical= or exclude=."
            )
    return {
        name: set(compress(_BLANKS, flags))
        for name, kind, flags in zip(names, kinds, blanks, strict=True)
        if kind == "category"
    }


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
