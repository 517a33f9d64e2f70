"""Which terms a linear model gets. None rests on fewer than `min_rows` rows."""

import numpy as np

from horizontal.columns.moments import moments, shared_gaps
from horizontal.columns.schema import Agreed
from horizontal.core import Silos
from unpooled.errors import SpecError
from unpooled.learning.glm import GAP, NUMBER, Terms
from unpooled.models.terms import Term, as_terms, indicators
from unpooled.specs.base import suggestion
from unpooled.specs.linear import LinearModel
from unpooled.tables.cells import fold, level

SITE = "site"


def choose_terms(
    silos: Silos, agreed: Agreed, spec: LinearModel, site_rows: list[int]
) -> tuple[Terms, dict[str, str], list[str]]:
    """The terms; the columns that are left out, with reasons; and notes on gaps."""
    variables, rows, least = agreed.schema.variables, agreed.rows, silos.min_rows
    found = moments(silos, agreed)
    numbers = {name: at for at, name in enumerate(found.names)}
    references = {fold(name): level(str(word)) for name, word in spec.reference.items()}
    terms, gaps, left_out, notes = [], [], {}, []

    def by_level(name: str, place: int, levels: list[str], counts: list[int]) -> list[Term]:
        return indicators(name, place, levels, counts, references.pop(fold(name), None))

    if agreed.dropped_rows:
        cause = "gaps or no weight" if spec.missing == "drop" else "no weight"
        notes.append(f"{agreed.dropped_rows:,} rows with {cause} are left out.")
    for place, variable in enumerate(variables):
        name, counts = variable.name, agreed.level_rows.get(variable.name)
        absent = rows - (agreed.present[name] if counts is None else sum(counts))
        if not (counts or name in numbers):
            left_out[name] = f"it has no {'value' if counts is None else 'level'} in {least} rows"
            continue
        own = by_level(name, place, variable.levels or [], counts) if counts else []
        if not counts and found.varies[at := numbers[name]]:
            own = [Term(name, place, NUMBER, found.mean[at], found.scale[at])]
        if not own:
            left_out[name] = f"constant, or all but so (no two groups of {least} rows differ)"
        terms += own
        gap = "missing or rare" if counts else "missing"
        if absent >= least:
            gaps.append(Term(f"{name}[{gap}]", place, GAP, absent / rows))
            notes.append(f"{name} is {gap} in {absent:,} rows: they get its mean, and a term.")
        elif absent:
            notes.append(f"{name} is {gap} in under {least} rows: they get its mean.")
    twins = _near_twins(silos, gaps, rows)
    gaps = [term for term in gaps if term.name not in twins]
    # Of collinear terms the last is left out, so the least telling come last.
    sites = by_level(SITE, len(variables), list(silos.job.silos), site_rows) if site_rows else []
    for name in references:
        raise SpecError(
            f"reference= names {name!r}, which is no category of the model."
            f"{suggestion(name, agreed.level_rows)} For number codes, add it to categorical=."
        )
    return as_terms([*sites, *terms, *gaps]), left_out | twins, notes


def _near_twins(silos: Silos, gaps: list[Term], rows: int) -> dict[str, str]:
    """Two terms for gaps that differ in only a few rows would between them fit just those."""
    if len(gaps) < 2:
        return {}
    both = silos.sum(shared_gaps, [term.variable for term in gaps])
    differ = np.add.outer(np.diag(both), np.diag(both)) - 2 * both
    apart = np.minimum(differ, rows - differ)  # opposites are as telling as twins
    twins: dict[str, str] = {}
    for place, term in enumerate(gaps):
        for other, count in zip(gaps[:place], apart[place], strict=False):
            if 0 < count < silos.min_rows and other.name not in twins:
                reason = f"collinear with {other.name} in all but under {silos.min_rows} rows"
                twins.setdefault(term.name, reason)
    return twins
