"""Between (ε, δ) and the ρ of zero-concentrated privacy, which adds up over sums and jobs."""

import functools
import math
from typing import Any

from opendp import combinators, domains, measurements, metrics, mod

mod.enable_features("contrib")  # OpenDP's name for what its own review has not yet covered


def epsilon_of(rho: float, delta: float) -> float:
    space = domains.atom_domain(T="i64"), metrics.absolute_distance(T="f64")
    curve = combinators.make_zCDP_to_approxDP(measurements.make_gaussian(*space, scale=1.0))
    fixed: Any = combinators.make_fix_delta(curve, delta)
    return float(fixed.map(math.sqrt(2 * rho))[0])


@functools.lru_cache(maxsize=64)
def rho_of(epsilon: float, delta: float) -> float:
    """The most that stays within (ε, δ)."""
    limits = 0.0, 2 * epsilon + 1.0
    return float(mod.binary_search(lambda rho: epsilon_of(rho, delta) <= epsilon, limits))
