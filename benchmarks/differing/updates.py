"""What the coordinator's messages tell of one silo's simulated patients, bare and masked."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from horizontal.averaging.rules import Shown
from horizontal.sums.secure_sum import Part
from unpooled import FedSGD, Horizontal, LinearModel, Median
from unpooled.party.folder import COORDINATOR
from unpooled.policy import Policy
from unpooled.simulation.threads import run_task
from unpooled.source import Source
from unpooled.tasks.horizontal import FitAveraged

from .tables import logistic, print_means

SEEDS, VICTIMS, JOBS, ROWS = 5, 10, 30, 200
MEASURES = {"age": (55, 15), "pressure": (130, 18), "cholesterol": (210, 40), "weight": (78, 14)}
SMOKERS = (0.2, 0.5)  # the property: which of these is a silo's chance that a patient smokes


def patients(rows: int, smokers: float, random: np.random.Generator) -> pd.DataFrame:
    table = pd.DataFrame({name: random.normal(*each, rows) for name, each in MEASURES.items()})
    table["smoker"] = (random.random(rows) < smokers).astype(int)
    risk = (table.age - 60) / 15 + (table.pressure - 130) / 30 + 1.5 * table.smoker
    return table.assign(y=(risk > random.logistic(size=rows)).astype(int))


def overheard(tables: list[pd.DataFrame], masked: bool) -> tuple[np.ndarray, np.ndarray, object]:
    """Of one round of FedSGD: each silo's update as it arrived, their total, and the terms.

    `Median()` is the rule under which updates travel bare. With no deadline they have pairwise
    masks only, which is also what is left once a survivor has opened its own mask.
    """
    strategy = FedSGD(rounds=1, robust=None if masked else Median(), deadline=None)
    task = FitAveraged(spec=LinearModel("binary"), data=Horizontal(label="y"), strategy=strategy)
    received = defaultdict(list)

    def observe(party: str, crossing) -> None:
        if party == COORDINATOR and isinstance(crossing.message, Part if masked else Shown):
            received[crossing.peer].append(crossing.message.model_copy(deep=True))

    with tempfile.TemporaryDirectory() as home:
        sources = {}
        for number, table in enumerate(tables):
            table.to_csv(path := Path(home, f"{number}.csv"), index=False)
            sources[f"s{number}"] = {"train": Source(path, None)}
        policy = Policy(disclosures=("updates",), min_rows=1)  # by default, one row shows nothing
        model = run_task(task, sources, Path(home), policy=policy, observe=observe)[COORDINATOR]
    if not masked:
        return (
            np.array([received[silo][0].update for silo in sources]),
            model.parameters,
            model.terms,
        )

    size = len(model.parameters)
    parts = [
        part.words[:size].view(np.int64)
        for silo in sources
        for part in received[silo]
        if part.layout[0] == ("word", (size,))
    ]
    words = np.reshape(parts, (len(tables), size))
    # These are the update's words: their sum is the model's first step, in fixed point.
    total = words.sum(axis=0)
    unit = np.linalg.norm(model.parameters) / np.linalg.norm(total)
    np.testing.assert_allclose(total * unit, model.parameters)
    return words * unit, model.parameters, model.terms


def recover_rows(random: np.random.Generator) -> Iterator[dict]:
    """A one-row gradient is the row times its error, and the intercept's is that error."""
    for _ in range(VICTIMS):
        tables = [patients(rows, 0.3, random) for rows in (1, ROWS, ROWS, ROWS)]
        (bare, _, _), (masked, _, terms) = overheard(tables, False), overheard(tables, True)
        truth, others = tables[0][terms.names].iloc[0], pd.concat(tables[1:])[terms.names].sum()
        for view, guess in (
            ("bare update", terms.mean + terms.scale * bare[0, 1:] / bare[0, 0]),
            ("masked update", terms.mean + terms.scale * masked[0, 1:] / masked[0, 0]),
            ("opened totals", terms.mean),
            ("totals, with all other silos' help", (1 + 3 * ROWS) * terms.mean - others),
        ):
            errors = np.abs(guess - truth) / terms.scale
            yield {"view": view, "attack": "row recovered", "success": errors.max() < 0.01}


def infer_property(random: np.random.Generator) -> Iterator[dict]:
    """A classifier learns from some jobs of three silos, and is tested on the others."""
    truth, views = random.integers(2, size=(JOBS, 3)), defaultdict(list)
    for kinds in truth:
        tables = [patients(ROWS, SMOKERS[kind], random) for kind in kinds]
        masked, total, terms = overheard(tables, True)
        views["bare update"] += list(overheard(tables, False)[0])
        views["masked update"] += list(masked)
        views["opened totals"] += 3 * [np.r_[total, terms.mean, terms.scale]]
    attacker, jobs = make_pipeline(StandardScaler(), logistic()), np.arange(JOBS).repeat(3)
    for view, x in views.items():
        right = cross_val_score(attacker, np.array(x), truth.ravel(), groups=jobs, cv=GroupKFold())
        yield {"view": view, "attack": "property guessed (chance: 0.5)", "success": right.mean()}


def measure(data: Path, seed: int) -> Iterator[dict]:
    random = np.random.default_rng(seed)
    yield from recover_rows(random)
    yield from infer_property(random)


def show(rows: pd.DataFrame) -> None:
    by_seed = rows.astype({"success": float}).groupby(["view", "attack", "seed"], sort=False)
    print_means(by_seed.mean().reset_index(), ["view"], "attack", "success")
