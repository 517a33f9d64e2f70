"""A round's wall time over real processes, and the peak memory of many silos in one."""

import multiprocessing
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from unpooled import Ditto, Federation, FedSGD, Horizontal, LinearModel, NeuralNetwork
from unpooled.simulation import Fault, Simulation, split

from .tables import adult

SEEDS, ROUNDS, ROWS, SILOS = 3, 100, 32_561, 100
SPECS = {"logistic": LinearModel("binary"), "network": NeuralNetwork("binary", hidden=(256,))}


def peak_megabytes(table: pd.DataFrame, count: int) -> float:
    warnings.simplefilter("ignore", UserWarning)
    silos = split(table, count, skew="y")
    with Simulation(silos, Fault(list(silos), dropout=0.3)) as simulation:
        model = simulation.fit(SPECS["logistic"], Horizontal(label="y"), strategy=Ditto(rounds=10))
        simulation.evaluate(model, "test", alone=None)
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(data: Path, seed: int) -> Iterator[dict]:
    """With 300 rows a silo, a round is nearly all overhead."""
    with Federation.local(split(adult(data, 900, seed), 3, test=0, seed=seed)) as federation:
        for name, spec in SPECS.items():
            seconds = []
            for rounds in (1, 1, 1 + ROUNDS):  # the first loads the code
                began = time.perf_counter()
                model = federation.fit(spec, Horizontal(label="y"), strategy=FedSGD(rounds=rounds))
                seconds.append(time.perf_counter() - began)
            case = {"figure": f"ms a round, 3 silos, {name}", "parameters": len(model.parameters)}
            yield case | {"value": 1000 * (seconds[2] - seconds[1]) / ROUNDS}
    if seed == 0:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            peak = fresh.submit(peak_megabytes, adult(data, ROWS, seed), SILOS).result()
        yield {"figure": f"peak MB, {SILOS} silos", "value": peak}


def show(rows: pd.DataFrame) -> None:
    print(rows.sort_values("figure").round(1).to_string(index=False))
