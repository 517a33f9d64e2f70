"""Each honest silo's test quality: alone, global, with q-FFL and with Ditto."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import Pipeline

from unpooled import Ditto, Horizontal, LinearModel, QFedAvg
from unpooled.simulation import Fault, Simulation, split

from .tables import Silos, adult, encoder, heart, logistic, panels, pooled, print_means

SEEDS, ROWS, SILOS, ROUNDS = 10, 4000, 8, 30
RIDGES = (1, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001, 0.0003)  # against the mean loss
ATTACKS = {"clean": None, "flipped": 1, "flipped, ×10": 10}  # the scale of the updates
SIGNS = {"log loss": -1, "accuracy": 1, "AUC": 1}


def alone(terms: Pipeline, train: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Logistic regression, with its ridge from five-fold cross-validation, as Ditto's strength."""
    x, y, losses = terms.transform(train), train.y.to_numpy(), dict.fromkeys(RIDGES, 0.0)
    if (folds := min(5, y.sum(), (1 - y).sum())) < 2:
        return np.full(len(test), (y.sum() + 0.5) / (len(y) + 1))
    for fitted, held in StratifiedKFold(folds, shuffle=True, random_state=0).split(x, y):
        for ridge in RIDGES:
            model = logistic(ridge * len(fitted)).fit(x[fitted], y[fitted])
            losses[ridge] += np.logaddexp(0, (1 - 2 * y) * model.decision_function(x))[held].sum()
    model = logistic(min(losses, key=losses.get) * len(y)).fit(x, y)
    return model.predict_proba(terms.transform(test))[:, 1]


def tuned_spec(silos: Silos, seed: int) -> LinearModel:
    """The global model's ridge, from a holdout of the clean training rows."""
    data = Horizontal(label="y", holdout=0.3)
    specs = [LinearModel("binary", ridge=ridge, seed=seed) for ridge in RIDGES[1::2]]
    with Simulation(silos) as simulation:
        return min(specs, key=lambda spec: simulation.fit(spec, data).metrics["log_loss"])


def quality(y: pd.Series, predicted: np.ndarray) -> dict[str, float]:
    return {
        "log loss": log_loss(y, predicted, labels=[0, 1]),
        "accuracy": np.mean((predicted > 0.5) == y),
        "AUC": roc_auc_score(y, predicted) if y.nunique() == 2 else np.nan,
    }


def measure(data: Path, seed: int) -> Iterator[dict]:
    for table, silos in (
        ("heart", split(heart(data), by="hospital", test=0.3, seed=seed)),
        ("adult", split(adult(data, ROWS, seed), SILOS, skew="y", test=0.3, seed=seed)),
    ):
        spec, labelled = tuned_spec(silos, seed), Horizontal(label="y")
        terms = encoder().fit(pooled(silos, "train").drop(columns="y"))  # units that all know
        own = {silo: alone(terms, **tables) for silo, tables in silos.items()}
        for attack, scale in ATTACKS.items():
            bad = list(silos)[seed % 4 :: 4] if scale else []
            with Simulation(silos, [Fault(bad, flip="y", scale=scale)] if bad else []) as sim:
                shared = sim.fit(spec, labelled, strategy=Ditto(rounds=ROUNDS, deadline=None))
                fair = sim.fit(spec, labelled, strategy=QFedAvg(rounds=ROUNDS, deadline=None))
                personal = sim.personal(shared)
            for silo in (silo for silo in silos if silo not in bad):
                test = silos[silo]["test"]
                for model, predicted in (
                    ("alone", own[silo]),
                    ("global", shared.predict(test)),
                    ("q-FFL", fair.predict(test)),
                    ("Ditto", personal[silo].predict(test)),
                ):
                    case = {"table": table, "attack": attack, "model": model, "silo": silo}
                    yield case | quality(test.y, np.asarray(predicted))


def show(rows: pd.DataFrame) -> Figure:
    cases, verdicts = ["table", "attack"], []
    figure, axes = panels("heart, mean", "heart, worst silo", "adult, mean", "adult, worst silo")
    for metric, sign in SIGNS.items():
        by_seed = rows.groupby([*cases, "model", "seed"], sort=False)[metric]
        seeds = by_seed.agg(**{"mean": "mean", "worst silo": "min" if sign > 0 else "max"})
        for column in seeds:
            name = f"{metric}, {column}"
            print_means(seeds[column].reset_index(name=name), cases, "model", name)
        for case, means in (sign * seeds["mean"].unstack("model")).groupby(cases):
            lead = means.Ditto - means[rival := means[["alone", "global"]].mean().idxmax()]
            errors = means.Ditto.sem(), lead.sem()
            within = [lead.mean() >= -error for error in errors]
            verdicts.append((metric, *case, rival, lead.mean(), *errors, *within))
        for each in axes if metric == "log loss" else ():
            table, column = each.get_title().split(", ")
            bars = seeds[column][table].unstack("model", sort=False).groupby("attack")
            bars.mean().plot.bar(ax=each, yerr=bars.sem(), rot=0, xlabel="", legend=False)
            each.set_ylim(0, 1)
    heads = ["metric", *cases, "rival", "Ditto's lead", "its error", "paired", "within", "paired"]
    print(pd.DataFrame(verdicts, columns=heads).round(4).to_string(index=False))
    axes[0].set_ylabel("log loss, cut off at 1")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure
