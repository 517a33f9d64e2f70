"""The one way out of a private job: a clipped sum, paid for and with discrete Gaussian noise.

The driver says what share of the job's ρ a sum may take. Each silo works out the noise from the
signed task, and refuses once the shares of all attempts pass 1.

A sum of discrete Gaussians is not one, but at our scales, of over 10⁴, the excess in
Proposition 14 of Kairouz et al., arXiv 2102.06387, is below 10⁻¹⁰⁰⁰⁰⁰.
"""

import math
import os
import secrets
from collections.abc import Callable
from typing import Any, Literal, cast

import numpy as np
from filelock import FileLock
from opendp import domains, measurements, metrics

from horizontal.core import Silos, Site
from horizontal.private.accounting import rho_of
from horizontal.private.clipping import UNIT
from unpooled.arrays import Floats, Ints
from unpooled.errors import PolicyError
from unpooled.files import write_private
from unpooled.specs.privacy import Privacy
from unpooled.tasks.horizontal import PrivateTask

_LEAST_SHARE = 1e-7  # keeps the noise within a word
_SPARE = 1e-9  # of the driver's plan, so that its rounding never takes the shares past 1


def task_of(site: Site) -> PrivateTask:
    return cast(PrivateTask, site.task)


def scale_of(privacy: Privacy, share: float, sharers: int) -> float:
    """Of one silo's noise, in UNITs. That of any `sharers` silos together is enough."""
    return 1 / math.sqrt(2 * rho_of(privacy.epsilon, privacy.delta) * share * sharers)


def sharers_of(privacy: Privacy, silos: int) -> int:
    """One fewer than the sum has, since a silo can subtract its own noise."""
    return max(1, silos - 1) if privacy.noise == "split" else 1


def release(
    site: Site,
    share: float,
    total: Ints,
    *,
    unit: str = "row",
    rows: Literal["training", "held"] = "training",
    survey: bool = False,
    kept: bool = True,
) -> Ints:
    """One `unit` moves `total` by at most UNIT. A `survey` sum is paid for alone, and any other
    pays for the whole job.

    A later attempt gets a `kept` answer again, at no cost. If the silos could then be others, the
    two totals' difference would lack noise, so such an answer carries all of it.
    """
    job, privacy = site.job, task_of(site).privacy
    if unit != privacy.unit:
        raise PolicyError(f"It was asked for a sum that does not hide a whole {privacy.unit}.")
    sharers = sharers_of(privacy, 1 if kept and site.least < len(job.silos) else site.least)
    site.state.kept = number = getattr(site.state, "kept", 0) + kept
    if not site.roster:  # nothing will leave
        return np.zeros_like(total)
    folder = job.working / f"{rows}-releases"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / f"{number if kept else secrets.token_hex()}-{sharers}-{total.size}_{share!r}"
    with FileLock(folder.with_suffix(".lock")):
        if path.exists():
            return np.fromfile(path, np.int64).reshape(total.shape)
        earlier = (float(name.split("_")[1]) for name in os.listdir(folder) if name[0] != ".")  # noqa: PTH208
        if not (share >= _LEAST_SHARE and (used := math.fsum([share, *earlier])) <= 1):
            raise PolicyError("The job asks for more sums than its ε pays for. Submit a new one.")
        job.charge(used if survey else 1.0)
        noisy = _add_noise(total, UNIT * scale_of(privacy, share, sharers))
        write_private(path, noisy.tobytes() if kept else b"")
    return noisy


def _add_noise(total: Ints, scale: float) -> Ints:
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T="f64")
    noisy = measurements.make_gaussian(*space, scale=scale)(total.ravel())
    return np.array(noisy, np.int64).reshape(total.shape)


class Purse:
    """The driver's side: what is left of the job's ρ, and how noisy a total is."""

    def __init__(self, silos: Silos, privacy: Privacy) -> None:
        self.silos, self.privacy, self.left = silos, privacy, 1 - _SPARE

    def sum(self, step: Callable[..., Ints], share: float, *arguments: Any) -> Floats:
        """In UNITs."""
        self.left -= share
        return np.asarray(self.silos.sum(step, share, *arguments) / UNIT)

    def deviation(self, share: float, absent: int = 0) -> float:
        """Of a kept sum, or of a round's over all silos."""
        silos = len(self.silos.job.silos) - absent
        sharers = sharers_of(self.privacy, 1 if absent else silos)
        return math.sqrt(silos) * scale_of(self.privacy, share, sharers)
