"""Whether the silos have the same columns. They are compared by tags, so that a name which is
really a cell stays at its silo.
"""

from collections import Counter

import numpy as np

from horizontal import partitions
from horizontal.columns.tags import tags
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import whole_silo
from unpooled.arrays import Floats, Record
from unpooled.errors import DataError
from unpooled.specs.base import Objective
from unpooled.tables import feature_names
from unpooled.tables.cells import fold

STEPS = Algorithm()


class ColumnTags(Record):
    tags: Floats


class ColumnNames(Record):
    names: list[str]


def agree_names(silos: Silos, objective: Objective | None) -> list[str]:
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
