"""Many silos in one process, to try out what silos that differ, drop out or cheat would do."""

from unpooled.simulation.faults import Fault
from unpooled.simulation.federation import Simulation
from unpooled.simulation.splits import split

__all__ = ["Fault", "Simulation", "split"]
