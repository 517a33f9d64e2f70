"""A plug-in: the Kaplan-Meier curve of all silos' patients, by quarter of a year."""

import numpy as np

from horizontal import Algorithm, Silos, Site

ENDS = 91 * np.arange(1, 41)  # fixed, so that no analyst can probe for one patient's day

algorithm = Algorithm()


@algorithm.step
def count(site: Site, days: str, event: str) -> tuple[np.ndarray, np.ndarray]:
    """Runs at each silo. The counts leave it masked, and only their totals are opened."""
    followed, outcome = site.table.numbers(days), site.table.numbers(event)
    known = ~np.isnan(followed + outcome)
    quarter, happened = np.searchsorted(ENDS, followed[known, None]), outcome[known, None] == 1
    quarters = np.arange(len(ENDS))
    return (quarter >= quarters).sum(axis=0), ((quarter == quarters) & happened).sum(axis=0)


@algorithm.driver
def life_table(silos: Silos, days: str, event: str) -> dict[str, list[float]]:
    """Runs at the coordinator. The curve ends where too few patients are left to hide one."""
    at_risk, events = silos.sum(count, days, event)
    silos.require_rows(int(at_risk[0]))
    enough = at_risk >= silos.min_rows
    survival = np.cumprod(1 - events[enough] / at_risk[enough])
    return {"day": ENDS[enough].tolist(), "survival": survival.tolist()}
