"""Evaluation from sums, against scikit-learn on the pooled test rows."""

import json
import secrets
import zlib

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from horizontal_support import spread
from mixed_tables import OBJECTIVES, mixed
from sklearn import metrics as sk
from support import Transcripts, run_task
from typer.testing import CliRunner

import unpooled
from unpooled import BoostedTrees, DecisionTree, Federation, Horizontal, LinearModel
from unpooled.analyst import evaluating
from unpooled.analyst.commands import main as cli
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.models import outside
from unpooled.policy import Policy
from unpooled.tables import held_out, read, write_parquet
from unpooled.tasks.horizontal import FitLinear, FitTrees


class Threads:
    """Fits and evaluates as a Federation does, with every party a thread."""

    def __init__(self, home, **datasets):
        self.home, self.frames, self.sources = home, {}, {}
        for name, frame in datasets.items():
            self.frames[name] = frame if isinstance(frame, dict) else spread(frame, seed=3)
            for silo, part in self.frames[name].items():
                self.sources.setdefault(silo, {})[name] = path = home / f"{silo}-{name}.parquet"
                write_parquet(part, path)

    def run(self, task, **options):
        results = run_task(task, self.sources, self.home, secrets.token_hex(16), **options)
        return next(filter(None, results.values()))

    def fit(self, spec, allow=(), **data):
        kind = FitLinear if isinstance(spec, LinearModel) else FitTrees
        model = self.run(
            kind(spec=spec, data=Horizontal(label="y", **data)), policy=Policy(disclosures=allow)
        )
        evaluating.remember(self.home, model)
        return model

    def plan(self, model, data=None, alone=None, by_silo=False):
        return evaluating.plan(self.home, tuple(self.sources), model, data, alone, by_silo)

    def evaluate(self, *given, allow=(), observe=lambda *_: None, **asked):
        task = self.plan(*given, **asked)
        return self.run(task, policy=Policy(disclosures=allow), observe=observe)


def truth(objective, y, predicted, weight=None):
    weighted = {"sample_weight": weight}
    if objective in ("regression", "poisson"):
        found = {
            "rmse": sk.root_mean_squared_error(y, predicted, **weighted),
            "mae": sk.mean_absolute_error(y, predicted, **weighted),
        }
        if objective == "poisson":
            found["deviance"] = sk.mean_poisson_deviance(y, predicted, **weighted)
        return found
    y, predicted = pd.factorize(y, sort=True)[0], np.asarray(predicted, float)
    guess = predicted > 0.5 if objective == "binary" else predicted.argmax(axis=1)
    return {
        "auc": sk.roc_auc_score(y, predicted, multi_class="ovr", **weighted),
        "log_loss": sk.log_loss(y, predicted, **weighted),
        "brier": sk.brier_score_loss(y, predicted, **weighted),
        "accuracy": sk.accuracy_score(y, guess, **weighted),
    }


def assert_close(found, expected, tolerance=1e-9):
    assert found.pop("auc", 0) == pytest.approx(expected.pop("auc", 0), abs=1e-3)
    assert found == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("kind", ["trees", "linear"])
def test_metrics_are_scikit_learns_on_the_pooled_rows(objective, kind, tmp_path):
    train, test = (mixed(objective, 1500, seed, extras=True) for seed in (0, 1))
    test.loc[:20, "w"] = 0
    data = {"weight": "w"} | ({"offset": "o"} if objective == "poisson" else {})
    spec = BoostedTrees(objective, n_estimators=5) if kind == "trees" else LinearModel(objective)
    silos = Threads(tmp_path, train=train, test=test)
    model = silos.fit(spec, holdout=0.5, **data)

    found = silos.evaluate(model, "test")
    assert found.rows == found.calibration().rows.sum() == 1479
    assert_close(dict(found.metrics), truth(objective, test.y, model.predict(test), test.w))

    held = train[held_out(read(train), model.data, 0)]
    assert_close(dict(model.metrics), truth(objective, held.y, model.predict(held), held.w))
    assert silos.evaluate(model).together == model.on_holdout


@pytest.mark.parametrize("rows", [45, 1000])
def test_calibration_groups_are_the_rows_in_order_and_never_small(rows, tmp_path):
    test = mixed("binary", rows, 1)
    thirds = {f"s{silo}": test[silo::3] for silo in range(3)}
    silos = Threads(tmp_path, train=mixed("binary", 600), test=thirds)
    model = silos.fit(BoostedTrees("binary", n_estimators=10))
    table = silos.evaluate(model, "test").calibration()
    assert table.rows.min() >= 10
    assert min(10, rows // 20) <= len(table) <= 10
    pairs = pd.DataFrame({"predicted": model.predict(test), "observed": test.y == "yes"})
    expected = pairs.sort_values("predicted").groupby(np.repeat(table.index, table.rows)).mean()
    np.testing.assert_allclose(table[["predicted", "observed"]], expected)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_alone_is_that_library_on_each_silos_own_rows(library, tmp_path):
    train, test = (mixed("binary", 900, seed).drop(columns="ward") for seed in (0, 1))
    silos = Threads(tmp_path, train=train, test=test)
    settings = {"n_estimators": 8, "max_depth": 3, "max_bin": 32, "learning_rate": 0.3}
    model = silos.fit(BoostedTrees("binary", **settings))
    found = silos.evaluate(model, "test", alone=library, by_silo=True, allow=["silo_metrics"])
    settings |= {"min_child_weight": 1, "reg_lambda": 1, "n_jobs": 1}
    scores = []
    for silo, own in silos.frames["train"].items():
        if library == "xgboost":
            alone = xgboost.XGBClassifier(**settings)
        else:
            alone = lightgbm.LGBMClassifier(**settings, min_child_samples=10, verbose=-1)
        new = silos.frames["test"][silo]
        alone.fit(own.drop(columns="y"), own.y == "yes")
        scores.append(pd.Series(alone.predict_proba(new.drop(columns="y"))[:, 1], new.index))
        table = found.by_silo().loc[silo]
        assert dict(table.alone) == pytest.approx(truth("binary", new.y, scores[-1]), rel=1e-5)
        assert dict(table.together) == pytest.approx(truth("binary", new.y, model.predict(new)))
    pooled = truth("binary", test.y, pd.concat(scores).sort_index())
    assert_close(dict(found.quality().alone), pooled, 1e-5)
    assert "own metrics" in found.learned()["analyst"]


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_silo_of_one_outcome_and_no_levels_still_has_a_baseline(objective, library, tmp_path):
    frame = mixed(objective, 1200, extras=True).drop(columns="w")
    flat = frame[1100:].assign(y=frame.y.min(), ward=None)
    silos = Threads(tmp_path, train={"a": frame[:550], "b": frame[550:1100], "c": flat})
    spec = BoostedTrees(objective, n_estimators=20, max_depth=3, monotone_constraints={"age": 1})
    model = silos.fit(
        spec, ["site_terms"], holdout=0.3, offset="o" if objective == "poisson" else None
    )
    table = silos.evaluate(model, alone=library).quality()
    loss = table.loc["log_loss" if model.classes else "rmse"]
    assert 0.4 * loss.together < loss.alone < 1.15 * loss.together


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    test = mixed("binary", 300, 1)
    silos = Threads(
        tmp_path_factory.mktemp("home"),
        train=mixed("binary", 600),
        test=test,
        tiny={"s0": test[:100], "s1": test[100:200], "s2": test[200:205]},
        lacking=test.drop(columns="dose"),
        strange=test.assign(y="maybe"),
    )
    return silos, silos.fit(DecisionTree("binary"), holdout=0.3)


def test_a_silos_own_metrics_leave_only_by_consent(trained):
    silos, model = trained
    seen = Transcripts()
    found = silos.evaluate(model, "test", alone="xgboost", observe=seen)
    assert {type(each).__name__ for each in seen.received("coordinator")} == {"Minimums", "Part"}
    with pytest.raises(SpecError, match="by_silo=True"):
        found.by_silo()
    with pytest.raises(PolicyError, match="silo_metrics"):
        silos.evaluate(model, "test", by_silo=True)
    with pytest.raises(DataError, match="too few test rows"):
        silos.evaluate(model, "tiny", by_silo=True, allow=["silo_metrics"])


def test_paillier_gives_the_same_evaluation(trained):
    silos, model = trained
    encrypted = silos.evaluate(model, Horizontal("test", aggregation="paillier"))
    assert encrypted.together == silos.evaluate(model, "test").together


def test_only_a_model_that_the_silos_lack_travels_and_it_needs_consent(trained):
    silos, model = trained
    assert silos.plan(model, "test").outside is None
    edited = model.model_copy(update={"start": model.start + 1})
    with pytest.raises(PolicyError, match="outside_models"):
        silos.evaluate(edited, "test")
    found = silos.evaluate(edited, "test", allow=["outside_models"])
    test = pd.concat(silos.frames["test"].values())
    assert found.metrics["log_loss"] == pytest.approx(sk.log_loss(test.y, edited.predict(test)))
    with pytest.raises(SpecError, match="too large"):
        outside.pack(edited, parties=10_000)
    for damaged in (b"", b"nonsense", b"\0" + zlib.compress(b"{}")):
        with pytest.raises(SpecError, match="damaged"):
            outside.unpack(damaged)


@pytest.mark.parametrize(
    ("data", "asked", "error", "words"),
    [
        (Horizontal("train", holdout=0.5), {}, SpecError, "trained the model"),
        (Horizontal("train", holdout=None), {}, SpecError, "flatter"),
        ("test", {"alone": "catboost"}, SpecError, "lightgbm"),
        ("lacking", {}, DataError, "no column 'dose'"),
        ("strange", {}, DataError, "a class that"),
    ],
)
def test_what_cannot_be_evaluated_is_named(trained, data, asked, error, words):
    silos, model = trained
    with pytest.raises(error, match=words):
        silos.evaluate(model, data, **asked)


def test_from_a_job_file_over_real_processes(tmp_path):
    frame = mixed("binary", 1500)
    for silo, part in spread(frame, seed=3).items():
        part.to_csv(tmp_path / f"{silo}.csv", index=False)
    files = {silo: str(tmp_path / f"{silo}.csv") for silo in ("s0", "s1", "s2")}
    with Federation.local(files, tmp_path / "home") as federation:
        job = tmp_path / "job.toml"
        job.write_text(
            f"connect = {json.dumps(str(federation.folder))}\n"
            "[horizontal]\nlabel = 'y'\nholdout = 0.3\n"
            "[random_forest]\nobjective = 'binary'\nn_estimators = 5\n"
            "[evaluation]\nby_silo = true\n"
        )

        def command(*words):
            result = CliRunner().invoke(cli.app, list(map(str, words)), catch_exceptions=False)
            return result.output

        assert "Together scores" in command("fit", job)
        shown = command("evaluate", job, "--out", tmp_path / "found.json")
        assert all(word in shown for word in ("alone", "s2", "What it learned"))
        command("predict", job, files["s0"], "--out", tmp_path / "scores.csv")
        data = Horizontal(label="y", holdout=0.3)
        boosted = federation.fit(BoostedTrees("binary", n_estimators=5), data)
        assert federation.evaluate(boosted, alone=None).together == boosted.on_holdout

    forest, found = (unpooled.load(tmp_path / name) for name in ("job.model.json", "found.json"))
    assert found.together == forest.on_holdout
    scores = pd.read_csv(tmp_path / "scores.csv").score
    np.testing.assert_allclose(scores, forest.to_xgboost().predict(files["s0"]), atol=1e-5)
    threads = Threads(tmp_path, train=spread(frame, 4)).fit(boosted.spec, holdout=0.3)
    np.testing.assert_array_equal(threads.predict(frame), boosted.predict(frame))
