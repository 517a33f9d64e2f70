"""Quality against ε, with the row as the unit and δ = 1e-6, on all of adult at three silos."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from unpooled import BoostedTrees, Horizontal, LinearModel, Privacy
from unpooled.simulation import Simulation, split

from .tables import adult, panels, plot_means, pooled, print_means

SEEDS, ROWS, SILOS = 3, 32_561, 3
EPSILONS = (0.1, 1, 10)
SPECS = {"linear, AUC": LinearModel("binary"), "trees, AUC": BoostedTrees("binary")}
MEANS = "means, error in standard deviations"
BOUNDS = {
    "age": (17, 90),
    "education-num": (1, 16),
    "capital-gain": (0, 100_000),
    "capital-loss": (0, 5000),
    "hours-per-week": (1, 99),
}


def measure(data: Path, seed: int) -> Iterator[dict]:
    table = adult(data, ROWS, seed)
    # The data set's code book lists these.
    levels = {name: sorted(set(table[name])) for name in table.select_dtypes(exclude="number")}
    silos = split(table, SILOS, seed=seed)
    numbers, test = pooled(silos, "train")[list(BOUNDS)], pooled(silos, "test")
    labelled = Horizontal(label="y")
    settings = [(epsilon, noise) for noise in ("split", "full") for epsilon in EPSILONS]
    with Simulation(silos) as simulation:
        for epsilon, noise in [*settings, (float("inf"), "none")]:
            case, privacy = {"ε": epsilon, "noise": noise}, None
            if noise != "none":
                privacy = Privacy(epsilon, noise=noise, levels=levels, bounds=BOUNDS)
            means = simulation.describe(labelled, privacy=privacy).summary()["mean"][list(BOUNDS)]
            error = ((means - numbers.mean()) / numbers.std()).abs().mean()
            yield case | {"job": MEANS, "quality": error}
            for job, spec in SPECS.items():
                model = simulation.fit(
                    spec.model_copy(update={"seed": seed}), labelled, privacy=privacy
                )
                yield case | {"job": job, "quality": roc_auc_score(test.y, model.predict(test))}


def show(rows: pd.DataFrame) -> Figure:
    print_means(rows, ["job", "noise"], "ε", "quality")
    figure, axes = panels(*rows.job.unique())
    for each in axes:
        chosen = rows[rows.job == each.get_title()]
        plot_means(each, chosen[chosen.noise != "none"], "ε", "quality", "noise")
        each.set(xscale="log", ylabel="", yscale="log" if each is axes[0] else "linear")
        if each is not axes[0]:
            exact = chosen.quality[chosen.noise == "none"].mean()
            each.axhline(exact, color="grey", linestyle=":", label="no privacy")
    axes[-1].legend()
    return figure
