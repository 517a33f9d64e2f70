"""Rounds until the training loss has gone 90% and 99% of the way to a pooled logistic fit's."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import log_loss

from unpooled import FedAvg, FedSGD, Horizontal, LinearModel, NeuralNetwork
from unpooled.simulation import Simulation, split

from .tables import adult, encoder, leaf_synthetic, logistic, panels, pooled

SEEDS, ROWS, SILOS = 3, 4000, 10
TARGETS = (0.9, 0.99)
LIMITS = (10, 100)  # of rounds. The longer runs are made only if no short one gets there
FIRST_GRIDS = {FedSGD: range(0, 5), FedAvg: range(-3, 2)}  # of rates, as powers of two


def reached(losses: np.ndarray, target: float) -> tuple[float, float]:
    """Rounds, or infinity. The loss then, or the lowest, settles ties between rates."""
    below = np.flatnonzero(losses <= target)
    return (below[0], losses[below[0]]) if len(below) else (np.inf, np.nanmin(losses))


def tuned(losses_at: Callable[[int, int], np.ndarray], grid: list[int], target: float) -> dict:
    """The grid grows until its best rate is at no edge, or at the most that a job takes."""
    for limit in LIMITS:
        while True:
            best = min(grid, key=lambda power: reached(losses_at(power, limit), target))
            if (inside := min(grid) < best < max(grid)) or abs(best) == 9:
                break
            grid.append(best + (1 if best == max(grid) else -1))
        if (rounds := reached(losses_at(best, limit), target)[0]) <= limit:
            break
    return {"rounds": rounds, "rate": 2.0**best, "inside": inside, "left": losses_at(best, limit)}


def losses_of(simulation: Simulation, spec, strategy: type, power: int, rounds: int) -> np.ndarray:
    """Before the first round, and after each."""
    chosen = strategy(rounds=rounds + 1, learning_rate=2.0**power, decay=False, deadline=None)
    return np.array(simulation.fit(spec, Horizontal(label="y"), strategy=chosen).history["loss"])


def measure(data: Path, seed: int) -> Iterator[dict]:
    deal = partial(split, adult(data, ROWS, seed), SILOS, test=0, seed=seed)
    for name, silos, spec in (
        ("even adult, logistic", deal(), LinearModel("binary", seed=seed)),
        ("skewed adult, logistic", deal(skew="y"), LinearModel("binary", seed=seed)),
        ("skewed adult, network", deal(skew="y"), NeuralNetwork("binary", ridge=0, seed=seed)),
        ("LEAF, logistic", leaf_synthetic(2 * SILOS, seed), LinearModel("multiclass", seed=seed)),
    ):
        table = pooled(silos, "train")
        x, shares = encoder().fit_transform(table.drop(columns="y")), table.y.value_counts(True)
        worst = -shares @ np.log(shares)  # of a model that knows only the classes' shares
        least = log_loss(table.y, logistic().fit(x, table.y).predict_proba(x))
        # LEAF's rarest class may have under ten rows.
        with Simulation(silos, policy={"min_rows": 1}) as simulation:
            for strategy, grid in FIRST_GRIDS.items():
                losses_at = cache(partial(losses_of, simulation, spec, strategy))
                for way in TARGETS:
                    found = tuned(losses_at, list(grid), worst - way * (worst - least))
                    found["left"] = ((found["left"] - least) / (worst - least)).round(5).tolist()
                    yield {"problem": name, "way": way, "strategy": strategy.__name__, **found}


def show(rows: pd.DataFrame) -> Figure:
    wide = rows.pivot(index=["problem", "way", "seed"], columns="strategy", values="rounds")
    wide["ratio"] = (wide.FedSGD / wide.FedAvg).round(1)
    rates = rows.pivot(index=["problem", "way", "seed"], columns="strategy", values="rate")
    by_seed = wide.join(rates.add_suffix(" rate")).groupby(["problem", "way"])
    print(by_seed.agg(lambda values: ", ".join(f"{value:g}" for value in values)).to_string())
    print(f"By seed. inf: over {LIMITS[-1]}. Best rates at an edge: {(~rows.inside).sum()}.")

    figure, axes = panels(*rows.problem.unique())
    for each in axes:
        chosen = rows[(rows.problem == each.get_title()) & (rows.way == TARGETS[-1])]
        for colour, (name, curves) in enumerate(chosen.groupby("strategy", sort=False).left):
            lowest = pd.DataFrame(list(curves)).T.cummin()[1:]
            each.loglog(lowest, f"C{colour}")[0].set_label(name)
        for way in TARGETS:
            each.axhline(1 - way, color="grey", linestyle=":")
        each.set(xlabel="round", xlim=(1, LIMITS[-1]), ylim=(0.003, 1))
    axes[0].set_ylabel("share of the way left")
    axes[0].legend()
    return figure
