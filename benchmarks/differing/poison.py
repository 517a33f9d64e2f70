"""Of 20 skewed silos, a fifth are poisoned, or each misses 30% of the rounds."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import log_loss, roc_auc_score

from unpooled import Clip, FedAvg, GeometricMedian, Horizontal, LinearModel, Median, TrimmedMean
from unpooled.simulation import Fault, Simulation, split

from .tables import adult, panels, pooled, print_means

SEEDS, ROWS, SILOS, ROUNDS = 3, 8000, 20, 30
RULES = {
    "mean": None,
    "clip": Clip(),
    "geometric median": GeometricMedian(),
    "median": Median(),
    "trimmed mean": TrimmedMean(),
}
TRIGGER = {"occupation": "Priv-house-serv"}  # of 1 row in 200, hardly any with a high income
ATTACKS = {
    "clean": None,
    "flipped": {"flip": "y"},
    "flipped, ×10": {"flip": "y", "scale": 10},
    "×−10": {"scale": -10},
    "backdoor": {"backdoor": TRIGGER | {"y": 1}, "share": 0.5},
}


def measure(data: Path, seed: int) -> Iterator[dict]:
    silos = split(adult(data, ROWS, seed), SILOS, skew="y", seed=seed)
    test, spec = pooled(silos, "test"), LinearModel("binary", seed=seed)
    triggered = test[test.y == 0].assign(**TRIGGER)

    def trained(simulation: Simulation, rule: str, deadline: float | None) -> dict:
        strategy = FedAvg(rounds=ROUNDS, robust=RULES[rule], deadline=deadline)
        model = simulation.fit(spec, Horizontal(label="y"), strategy=strategy)
        predicted = model.predict(test)
        return {
            "rule": rule,
            "AUC": roc_auc_score(test.y, predicted),
            "log loss": log_loss(test.y, predicted),
            "backdoor's success": (model.predict(triggered) > 0.5).mean(),
            "silos a round": pd.Series(model.history["silos"]).mean(),
        }

    for attack, settings in ATTACKS.items():
        faults = [Fault(list(silos)[::5], **settings)] if settings else []
        with Simulation(silos, faults, seed=seed) as simulation:
            for rule in RULES:
                yield {"attack": attack, **trained(simulation, rule, None)}
    with Simulation(silos, Fault(list(silos), dropout=0.3), seed=seed) as simulation:
        yield {"attack": "30% lost", **trained(simulation, "mean", 60)}


def show(rows: pd.DataFrame) -> Figure:
    clean = rows[(rows.rule == "mean") & (rows.attack == "clean")].set_index("seed").AUC
    rows = rows.assign(**{"AUC lost": rows.seed.map(clean) - rows.AUC})
    for value in ("AUC", "AUC lost", "log loss", "backdoor's success", "silos a round"):
        print_means(rows, ["attack"], "rule", value)

    figure, axes = panels("AUC", "backdoor's success")
    for each, attacks in zip(axes, (list(ATTACKS)[:-1], ["clean", "backdoor"]), strict=True):
        wide = rows.pivot(index=["attack", "seed"], columns="rule", values=each.get_title())
        bars = wide.loc[attacks, list(RULES)].groupby("attack", sort=False)
        bars.mean().plot.bar(ax=each, yerr=bars.sem(), rot=0, xlabel="", legend=False, width=0.8)
    axes[0].tick_params(axis="x", labelsize=8)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
