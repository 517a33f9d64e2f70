"""Membership inference on a model that memorises: its true less its false positive rate."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from unpooled import FedAvg, Horizontal, LinearModel, Privacy
from unpooled.simulation import Simulation, split

from .tables import panels, plot_means

SEEDS, MEMBERS, OUTSIDERS, COLUMNS, ROUNDS = 8, 120, 3000, 150, 20
EPSILONS, DELTA = (0.3, 1, 3, 10, 100), 1e-6


def noise_only(rows: int, random: np.random.Generator) -> pd.DataFrame:
    """The label is a coin toss, so all that a model learns is who was there."""
    x = pd.DataFrame(random.choice([-1, 1], (rows, COLUMNS))).add_prefix("x")
    return x.assign(y=random.integers(2, size=rows))


def advantage(members: np.ndarray, outsiders: np.ndarray) -> float:
    """Half of the rows choose a threshold on the loss (arXiv 1709.01604), and half test it."""
    known = np.r_[members[::2], outsiders[::2]]
    false, true, thresholds = roc_curve(np.arange(len(known)) < len(members[::2]), known)
    threshold = thresholds[np.argmax(true - false)]
    return np.mean(members[1::2] >= threshold) - np.mean(outsiders[1::2] >= threshold)


def bound(epsilon: np.ndarray) -> np.ndarray:
    """No attack on an (ε, δ)-private model has more advantage (arXiv 1311.0776)."""
    return DELTA + (1 - DELTA) * np.tanh(epsilon / 2)


def measure(data: Path, seed: int) -> Iterator[dict]:
    random = np.random.default_rng(seed)
    members, outsiders = noise_only(MEMBERS, random), noise_only(OUTSIDERS, random)
    bounds = dict.fromkeys(members.columns.drop("y"), (-1, 1))
    strategy = FedAvg(rounds=ROUNDS, deadline=None)
    with Simulation(split(members, 3, test=0, seed=seed)) as simulation:
        for epsilon in (*EPSILONS, np.inf):
            privacy = Privacy(epsilon, delta=DELTA, bounds=bounds) if epsilon < np.inf else None
            model = simulation.fit(
                LinearModel("binary"), Horizontal(label="y"), strategy=strategy, privacy=privacy
            )
            fits = (-np.abs(t.y - model.predict(t)).to_numpy() for t in (members, outsiders))
            yield {"ε": epsilon, "attack": "measured", "advantage": advantage(*fits)}


def show(rows: pd.DataFrame) -> Figure:
    table = rows.groupby("ε").advantage.agg(["mean", "sem"])
    print(table.assign(bound=bound(table.index.to_numpy())).round(3).to_string())
    figure, (axes,) = panels("Membership inference")
    plot_means(axes, rows[rows["ε"] < np.inf], "ε", "advantage", "attack")
    grid = np.geomspace(min(EPSILONS), max(EPSILONS))
    axes.semilogx(grid, bound(grid), "C3", label="bound")
    axes.axhline(table["mean"][np.inf], color="grey", linestyle=":", label="no privacy")
    axes.legend()
    return figure
