"""The experiments' data, and how their results are shown."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

Silos = dict[str, dict[str, pd.DataFrame]]


def adult(data: Path, rows: int, seed: int) -> pd.DataFrame:
    """Without the sampling weight, the twin of education-num, and 41 mostly rare countries."""
    table = pd.read_csv(data / "adult.csv.gz", skipinitialspace=True)
    table = table.replace("?", "Other").sample(rows, random_state=seed)
    y = (table.income == ">50K").astype(int)
    return table.drop(columns=["fnlwgt", "education", "native-country", "income"]).assign(y=y)


def heart(data: Path) -> pd.DataFrame:
    table = pd.concat(
        pd.read_csv(data / "heart" / f"{name}.csv", na_values="?").assign(hospital=name)
        for name in ("cleveland", "hungarian", "switzerland", "va")
    ).reset_index(drop=True)
    for code in ("cp", "restecg", "slope", "thal"):
        table[code] = table[code].map("code {:.0f}".format, na_action="ignore")
    table["chol"] = table.chol.replace(0, np.nan)  # not measured
    return table.assign(y=(table.num > 0).astype(int)).drop(columns="num")


def leaf_synthetic(silos: int, seed: int, columns: int = 60, classes: int = 5) -> Silos:
    """LEAF's synthetic benchmark (arXiv 1812.01097), with its default of one cluster of models."""
    random = np.random.default_rng(seed)
    basis, centre = random.normal(size=(1 + columns, classes)), random.normal(random.normal())
    spreads, made = np.arange(1, columns + 1) ** -0.6, {}
    for silo in range(silos):
        rows = min(int(random.lognormal(3, 2)) + 5, 1000)
        x = random.normal(random.normal(random.normal(), 1, columns), spreads, (rows, columns))
        weights = basis * random.normal(centre, 0.1)
        y = random.normal(weights[0] + x @ weights[1:], 0.1).argmax(axis=1)
        made[f"s{silo:02}"] = {"train": pd.DataFrame(x).add_prefix("x").assign(y=y)}
    return made


def pooled(silos: Silos, dataset: str) -> pd.DataFrame:
    return pd.concat([tables[dataset] for tables in silos.values()], ignore_index=True)


def encoder() -> Pipeline:
    """For scikit-learn's baselines, terms like ours: standardised numbers, gaps and levels."""
    gaps = SimpleImputer(add_indicator=True, keep_empty_features=True)
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_column_transformer(
        (make_pipeline(StandardScaler(), gaps), make_column_selector(dtype_include="number")),
        (levels, make_column_selector(dtype_exclude="number")),
    )


def logistic(ridge: float = 1.0) -> LogisticRegression:
    return LogisticRegression(C=1 / ridge, max_iter=1000)


def print_means(rows: pd.DataFrame, down: Sequence[str], across: str, value: str) -> None:
    """The mean over seeds, and its standard error."""
    groups = rows.dropna(subset=value).groupby([*down, across], sort=False)[value]
    cells = groups.mean().map("{:.3f}".format) + " ± " + groups.sem().map("{:.3f}".format)
    print(f"{value}:\n{cells.unstack(sort=False).fillna('').to_string()}\n")


def panels(*titles: str) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(max(5, 3.6 * len(titles)), 3), layout="constrained")
    axes = list(figure.subplots(1, len(titles), squeeze=False)[0])
    for each, title in zip(axes, titles, strict=True):
        each.set_title(title, fontsize=10)
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_means(axes: Axes, rows: pd.DataFrame, x: str, y: str, by: str) -> None:
    """For each value of `by`, the mean over seeds in a band of one standard error."""
    for name, line in rows.groupby(by, sort=False):
        mean, error = line.groupby(x)[y].mean(), line.groupby(x)[y].sem()
        (drawn,) = axes.plot(mean, "o-", label=name, markersize=4)
        band = {"color": drawn.get_color(), "alpha": 0.2, "linewidth": 0}
        axes.fill_between(mean.index, mean - error, mean + error, **band)
    axes.set(xlabel=x, ylabel=y)
