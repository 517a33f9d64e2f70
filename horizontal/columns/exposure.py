"""Columns whose totals would be those of too few silos. It is decided from flags alone.

Such a column has values at only a few silos, is empty at a few and full at all others, or is
constant at each silo, as a hospital's name is. It then does what a term for a site does.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from horizontal.columns.tags import tags
from horizontal.core import Algorithm, Silos, Site
from horizontal.partitions import whole_silo
from unpooled.arrays import Ints
from unpooled.errors import PolicyError

STEPS = Algorithm()


class Outline(NamedTuple):
    """Of one column, in one silo's training rows."""

    values: int
    gaps: int
    constant: str | None  # its one value, if it has just one


def joined(parts: Sequence[Outline]) -> Outline:
    values, gaps, _ = zip(*parts, strict=True)
    constants = {part.constant for part in parts if part.values}
    return Outline(sum(values), sum(gaps), constants.pop() if len(constants) == 1 else None)


def flags(outlines: list[Outline], enough: int) -> Ints:
    """A silo's part of what `check` needs."""
    own = [
        (values, values >= enough, gaps and not values, gaps and values, constant is not None)
        for values, gaps, constant in outlines
    ]
    return np.array(own, np.bool_).reshape(-1, 5).astype(np.int64)


def check(silos: Silos, names: list[str], summed_flags: Ints) -> None:
    """An earlier step has put each column's Outline in `site.state.outlines`."""
    least = silos.min_silos
    filled, telling, empty, patchy, constant = summed_flags.T
    exposed = (telling > 0) & ((telling < least) | ((empty > 0) & (empty < least) & (patchy == 0)))
    if len(flat := np.flatnonzero((constant == filled) & (telling > 0) & ~exposed)):
        total, squares = silos.sum(_constants, flat).astype(object)
        exposed[flat] = total**2 != filled[flat] * squares  # the constants differ
    if exposed.any():
        silos.sum(_consent, [names[place] for place in np.flatnonzero(exposed)], least)


@STEPS.step
@whole_silo
def _constants(site: Site, columns: Ints) -> Ints:
    constants = [site.state.outlines[place].constant for place in columns]
    tagged = tags(site, [f"{place} {word}" for place, word in zip(columns, constants, strict=True)])
    short = (tagged * 2**26).astype(np.int64) * [word is not None for word in constants]
    return np.array([short, short**2])


@STEPS.step
@whole_silo
def _consent(site: Site, names: list[str], min_silos: int) -> int:
    if "site_terms" not in site.job.policy.disclosures:
        raise PolicyError(
            f"Totals by {', '.join(map(repr, names[:20]))} would be those of fewer than "
            f"{min_silos} silos: such a column is nearly empty at some silos, or is "
            "constant at each. "
            "Name it in exclude=, or have every silo's operator add 'site_terms' to `disclosures`."
        )
    return 1
