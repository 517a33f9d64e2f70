"""Personal trees, and how quality varies over the silos, against scikit-learn at each."""

import json

import numpy as np
import pandas as pd
import pytest
from mixed_tables import OBJECTIVES, mixed
from sklearn import linear_model
from sklearn import metrics as sk

import unpooled
from unpooled import BoostedTrees, DecisionTree, Federation, Horizontal, LinearModel
from unpooled.errors import SpecError
from unpooled.simulation import Simulation, split

DATA = Horizontal(label="y")
TREES = {"n_estimators": 8, "max_depth": 2, "learning_rate": 0.5}


def differing(objective, count, odd):
    """At the first `odd` silos, age works the other way round. The rest are too small to tell."""
    silos = {}
    for at in range(count):
        train, test = mixed(objective, 400 if at < odd else 30, at), mixed(objective, 200, 99 + at)
        sign = -1 if at < odd and at % 2 else 1
        silos[f"s{at}"] = {
            name: table.assign(age=sign * table.age)
            for name, table in {"train": train, "test": test}.items()
        }
    return silos


def test_the_spread_from_sums_is_that_of_the_silos_own_metrics():
    silos = differing("binary", 7, 5)
    silos["s5"]["test"] = silos["s5"]["test"].assign(y="no")  # no AUC
    silos["s6"]["test"] = mixed("binary", 5)
    with Simulation(silos, policy={"disclosures": []}) as simulation:
        model = simulation.fit(BoostedTrees("binary", **TREES), DATA)
        simulation.personalise(model, max_rounds=5)
        found, personal = simulation.evaluate(model, "test"), simulation.personal(model)
    table = found.fairness()
    assert list(table) == ["silos", "mean", "spread", "at_worst"]
    assert list(table.loc["auc"].index) == ["alone", "together", "personal"]
    assert list(found.quality()) == ["alone", "together", "change", "personal"]
    for how, models in (("together", dict.fromkeys(silos, model)), ("personal", personal)):
        tests = [(silos[silo]["test"], models[silo]) for silo in silos]
        pairs = [(test.y == "yes", own.predict(test)) for test, own in tests]
        areas = [sk.roc_auc_score(*pair) for pair in pairs[:5]]
        losses = [sk.log_loss(*pair, labels=[False, True]) for pair in pairs[:6]]
        for metric, values in (("auc", areas), ("log_loss", losses)):
            *shown, bound = table.loc[metric, how]
            error = np.abs(np.subtract(shown, (len(values), np.mean(values), np.std(values)))).max()
            if metric == "auc":  # blurred
                assert 1e-12 < error <= 0.001
                assert 0 < bound <= min(values) + 0.001
            else:
                assert error < 1e-7
                assert bound >= max(values)


def test_personal_metrics_do_not_rest_on_a_few_rows():
    silos = differing("binary", 6, 3)
    for silo in ("s0", "s1", "s2"):
        silos[silo]["test"] = silos[silo]["test"][:2]
    with Simulation(silos) as simulation:
        model = simulation.fit(BoostedTrees("binary", **TREES), DATA)
        simulation.personalise(model, max_rounds=5)
        assert simulation.evaluate(model, "test", alone=None).personal is None


@pytest.mark.parametrize(("count", "odd", "pooled"), [(4, 4, True), (5, 3, True), (5, 2, False)])
def test_too_few_silos_do_not_hide_each_other(count, odd, pooled):
    with Simulation(differing("binary", count, odd)) as simulation:
        model = simulation.fit(BoostedTrees("binary", **TREES), DATA)
        simulation.personalise(model, max_rounds=5)
        found = simulation.evaluate(model, "test", alone=None)
        shown = simulation.evaluate(model, "test", alone=None, by_silo=True)
    assert (found.personal is not None) == pooled
    assert list(found.spreads) == (["together"] if count == 5 else [])
    assert "by_silo=True" in found.notes[-1]
    own, fairness = shown.by_silo(), shown.fairness()
    areas, losses = (own.xs(metric, level="metric").personal for metric in ("auc", "log_loss"))
    assert fairness.worst_silo["auc", "personal"] == areas.idxmin()
    assert fairness.worst["log_loss", "personal"] == losses.max()


@pytest.mark.parametrize("objective", OBJECTIVES[1:])
def test_personal_trees_continue_the_global_ones_where_that_helps(objective):
    with Simulation(differing(objective, 3, 2)) as simulation:
        model = simulation.fit(BoostedTrees(objective, **TREES), DATA)
        simulation.personalise(model, max_rounds=4)
        personal = simulation.personal(model)
        found = simulation.evaluate(model, "test", alone=None, by_silo=True).by_silo()
    assert model.rounds == personal["s2"].rounds < personal["s1"].rounds <= model.rounds + 4
    loss = found.loc["s1", "log_loss" if model.classes else "rmse"]
    assert loss.personal < loss.together


def test_held_out_rows_have_no_say_in_personal_trees():
    def personal(spoil):
        silos = {}
        for silo, tables in differing("regression", 3, 3).items():
            later = tables["test"].assign(day="2021-01-01", y=spoil * tables["test"].y)
            silos[silo] = pd.concat([tables["train"].assign(day="2020-01-01"), later])
        data = Horizontal(label="y", exclude="day", holdout=("day", "2021-01-01"))
        with Simulation(silos) as simulation:
            model = simulation.fit(BoostedTrees("regression", **TREES), data)
            simulation.personalise(model, max_rounds=4)
            return simulation.personal(model)["s1"]

    assert personal(1).model_dump_json() == personal(-5).model_dump_json()


@pytest.mark.parametrize("objective", ["binary", "regression", "poisson"])
def test_alone_may_be_the_same_linear_model(objective):
    silos = split(mixed(objective, 600), 3)
    with Simulation(silos) as simulation:
        model = simulation.fit(LinearModel(objective), DATA)
        found = simulation.evaluate(model, "test", alone="linear", by_silo=True).by_silo()
    train, test = silos["s01"].values()
    x, new = ((model.design(rows) - model.terms.mean) / model.terms.scale for rows in (train, test))
    if objective == "binary":
        own = linear_model.LogisticRegression(tol=1e-10).fit(x, train.y)
        metric, truth = "log_loss", sk.log_loss(test.y, own.predict_proba(new))
    else:
        poisson = linear_model.PoissonRegressor(alpha=1 / len(x), tol=1e-10)
        own = (poisson if objective == "poisson" else linear_model.Ridge()).fit(x, train.y)
        metric, truth = "rmse", sk.root_mean_squared_error(test.y, own.predict(new))
    assert found.alone["s01", metric] == pytest.approx(truth, rel=1e-5)


def test_personal_trees_and_clusters_over_real_processes(tmp_path):
    silos = differing("binary", 3, 3)
    with Federation.local(silos, tmp_path) as federation:
        model = federation.fit(BoostedTrees("binary", **TREES), DATA)
        federation.personalise(model, max_rounds=5)
        found = federation.evaluate(model, "test", alone=None)
        assert sum(federation.cluster(DATA, 2).sizes) == 1200
        with pytest.raises(SpecError, match="boosted trees"):
            federation.personalise(model.model_copy(update={"spec": DecisionTree("binary")}))
    assert found.personal.metrics["auc"] > found.metrics["auc"] + 0.05
    with pytest.raises(SpecError, match="needs 5 silos"):
        found.fairness()
    folder, test = tmp_path / "s1" / "models", silos["s1"]["test"]
    scores = unpooled.load(folder / f"{model.id}.personal.json").predict(test)
    own = json.loads((folder / f"{found.id}.evaluation.json").read_text())["metrics"]
    assert own["personal"]["auc"] == pytest.approx(sk.roc_auc_score(test.y, scores))
