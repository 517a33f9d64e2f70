"""The parts from which a linear model's terms are put together, by rows or by columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unpooled.errors import SpecError
from unpooled.learning.glm import Terms
from unpooled.specs.base import suggestion
from unpooled.tables.cells import level


class Term(NamedTuple):
    name: str
    variable: int
    level: int
    mean: float
    scale: float = 1.0


def indicators(
    name: str, place: int, levels: list[str], counts: Sequence[int], reference: str | None
) -> list[Term]:
    """A term for each level but the reference, which is the first unless one is named."""
    known, rows = [level(word) for word in levels], sum(counts)
    if reference is not None and reference not in known:
        raise SpecError(
            f"reference= names {reference!r}, which is no common level of {name!r}."
            f"{suggestion(reference, levels)}"
        )
    skipped = 0 if reference is None else known.index(reference)
    return [
        Term(f"{name}[{word}]", place, code, count / rows)
        for code, (word, count) in enumerate(zip(levels, counts, strict=True))
        if code != skipped
    ]


def as_terms(terms: list[Term]) -> Terms:
    return Terms(
        names=[term.name for term in terms],
        variable=np.array([term.variable for term in terms], np.int64),
        level=np.array([term.level for term in terms], np.int64),
        mean=np.array([term.mean for term in terms], np.float64),
        scale=np.array([term.scale for term in terms], np.float64),
    )
