"""Averaging, against pooled fits and against silos that cheat."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from horizontal_support import run
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.svm import LinearSVC
from support import Transcripts

from horizontal import core
from horizontal.averaging import local, rules
from horizontal.averaging.quantising import Lanes
from horizontal.sums.secure_sum import Part
from horizontal.worker import Here
from unpooled import (
    BoostedTrees,
    Clip,
    Ditto,
    FedAvg,
    Federation,
    FedProx,
    FedSGD,
    GeometricMedian,
    Horizontal,
    LinearModel,
    LinearSVM,
    Median,
    NeuralNetwork,
    PlugInModel,
    QFedAvg,
    TrimmedMean,
    Vertical,
    load,
)
from unpooled.analyst.fitting import task_for
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.party.audit.verify import verify
from unpooled.policy import Policy
from unpooled.tables import read

MANUAL = Path(__file__).parents[2] / "docs" / "averaging.md"
CONSENT = Policy(disclosures=("dropouts", "updates"))
BINARY = LinearModel("binary")
RULES = [Clip(), GeometricMedian(), Median(), TrimmedMean()]


def table(objective="binary", rows=900, seed=0):
    """Its columns are in very different units."""
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=rows), random.exponential(size=rows), random.integers(0, 2, rows)
    margin = a - 0.5 * b + c
    y = {
        "binary": 1 * (margin + random.logistic(size=rows) > 0),
        "multiclass": np.digitize(margin + random.logistic(size=rows), [-1, 1]),
        "regression": 1e6 + 1e4 * (margin + random.normal(size=rows)),
        "poisson": random.poisson(30 * np.exp(margin / 2)),
    }[objective]
    return pd.DataFrame({"a": 5e4 + 1e3 * a, "b": b / 1e3, "c": np.array(["p", "q"])[c], "y": y})


def dealt(frame, silos=3):
    return {f"s{number}": frame[number::silos] for number in range(silos)}


def fit(spec, strategy, tables, data=None, policy=CONSENT, **options):
    task = task_for(spec, Horizontal(label="y", **data or {}), strategy)
    return run(task, tables, policy=policy, **options)


def cheat(monkeypatch, silos, change):
    def outgoing(site, update):
        return change(update) if site.job.me in silos else update

    monkeypatch.setattr(local, "outgoing", outgoing)


def test_fedsgd_is_gradient_descent_on_the_pooled_rows():
    frame = table().assign(w=np.arange(900) % 3 + 1.0)
    tables = {"s0": frame[:50], "s1": frame[50:300], "s2": frame[300:]}
    model = fit(BINARY, FedSGD(rounds=8, learning_rate=0.7), tables, {"weight": "w"})
    x, point, losses = sm.add_constant(model.inputs(read(frame))), np.zeros(4), []
    for _ in range(8):
        p = 1 / (1 + np.exp(-x @ point - model.centre))
        losses.append(log_loss(frame.y, p, sample_weight=frame.w))
        point -= 0.7 * np.average(x.T * (p - frame.y.to_numpy()), axis=1, weights=frame.w)
    np.testing.assert_allclose(model.parameters, point, atol=1e-8)
    np.testing.assert_allclose(model.history["loss"], losses)
    assert model.history["silos"] == [3] * 8


@pytest.mark.parametrize("objective", ["binary", "multiclass", "regression", "poisson"])
def test_fedavg_reaches_the_pooled_fit_on_unscaled_columns(objective, tmp_path):
    frame = table(objective)
    model = fit(LinearModel(objective), FedAvg(rounds=15), dealt(frame))
    x = sm.add_constant(frame[["a", "b"]].assign(c=1.0 * (frame.c == "q")))
    kind = {"binary": sm.Logit, "multiclass": sm.MNLogit, "regression": sm.OLS}.get(objective)
    family = sm.families.Poisson()
    truth = kind(frame.y, x).fit(disp=False) if kind else sm.GLM(frame.y, x, family).fit()
    coefficients, errors = (np.asarray(each).T.ravel() for each in (truth.params, truth.bse))
    assert (np.abs(model.summary().coef - coefficients) < 0.4 * errors).all()
    assert not {"std_err", "p_value", "ci_low"} & set(model.summary())
    exported = model.to_sklearn()
    theirs = exported.predict_proba(frame) if model.classes else exported.predict(frame)
    model.save(tmp_path / "model.json")
    ours = load(tmp_path / "model.json").predict(frame)
    np.testing.assert_allclose(ours, theirs[:, 1] if objective == "binary" else theirs)


@pytest.mark.parametrize("objective", ["multiclass", "regression", "poisson"])
def test_ridge_and_offsets_mean_what_they_do_in_the_exact_fit(objective):
    tables = dealt(table(objective).assign(o=np.arange(900) % 5 / 10))
    spec = LinearModel(objective, ridge=0.5)
    data = {"exclude": "o"} if objective == "multiclass" else {"offset": "o"}
    exact, averaged = (fit(spec, each, tables, data) for each in (None, FedAvg(rounds=15)))
    exact, averaged = exact.predict(tables["s0"]), averaged.predict(tables["s0"])
    assert np.abs(averaged - exact).to_numpy().max() < 0.1 * exact.std().max()


@pytest.mark.parametrize("objective", ["regression", "poisson"])
def test_an_outlier_does_not_make_it_diverge(objective):
    frame = table(objective)
    frame.loc[0, "a"] = 1e12
    model = fit(LinearModel(objective), FedAvg(rounds=8, batch_size=4), dealt(frame))
    assert model.history["loss"][-1] < 0.9 * model.history["loss"][0]
    assert all("not converged" in warning for warning in model.warnings)


def test_a_fit_that_diverges_says_so():
    tables = dealt(table("regression"))
    model = fit(LinearModel("regression"), FedSGD(rounds=10, learning_rate=2.5), tables)
    assert "The loss rose" in model.warnings[0]


def test_a_fit_that_stops_short_says_so():
    tables = dealt(table())
    assert "not converged" in fit(BINARY, FedSGD(rounds=10), tables).warnings[0]
    assert not fit(BINARY, FedAvg(rounds=10), tables).warnings


def test_the_unit_of_the_exposure_does_not_matter():
    frame = table("poisson")
    fits = [
        fit(LinearModel("poisson"), FedSGD(rounds=5), dealt(frame.assign(o=unit)), {"offset": "o"})
        for unit in (0.0, 8.0)
    ]
    np.testing.assert_allclose(*(each.parameters for each in fits), atol=1e-6)


def test_a_network_does_not_learn_a_small_table_by_heart():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(2150, 8)), columns=list("abcdefgh"))
    frame["y"] = 1 * (frame.a + random.logistic(size=2150) > 0)
    model, new = fit(NeuralNetwork("binary"), FedAvg(rounds=30), dealt(frame[:150])), frame[150:]
    assert log_loss(new.y, model.predict(new)) < np.log(2)


def test_the_svm_is_scikit_learns():
    frame = table()
    model = fit(LinearSVM(ridge=0.01), FedAvg(rounds=15), dealt(frame))
    x = model.inputs(read(frame))
    svm = LinearSVC(loss="hinge", C=1 / (0.01 * 900), intercept_scaling=10, max_iter=100_000)
    truth = svm.fit(x / x.std(axis=0), frame.y).decision_function(x / x.std(axis=0))
    np.testing.assert_allclose(model.margins(read(frame))[0], truth, atol=0.15)


def test_a_network_learns_what_no_line_can():
    frame = table()
    frame["y"] = 1 * ((frame.a > 5e4) ^ (frame.c == "q"))
    model = fit(NeuralNetwork("binary"), FedAvg(rounds=10), dealt(frame), {"holdout": 0.2})
    assert model.metrics["auc"] > 0.98
    with pytest.raises(SpecError, match="no coefficients"):
        model.summary()


def test_a_classifier_takes_a_given_rate_as_it_is():
    step = {"rounds": 1, "learning_rate": 30}
    strategies = FedSGD(**step), FedAvg(**step, epochs=1, batch_size=900)
    plain, epoch = (fit(BINARY, each, dealt(table())).parameters for each in strategies)
    np.testing.assert_allclose(epoch, plain, atol=1e-8)


def test_fedprox_holds_updates_back():
    tables = dealt(table())
    free, same, held = (
        fit(BINARY, strategy, tables).parameters
        for strategy in (FedAvg(rounds=1), FedProx(rounds=1, mu=0), FedProx(rounds=1, mu=10))
    )
    np.testing.assert_array_equal(free, same)
    assert 0 < np.linalg.norm(held) < 0.1 * np.linalg.norm(free)


def unlike():
    """The last silo's label runs against the others' in one column."""
    tables = dealt(table(rows=1200), 4)
    return tables | {"s3": tables["s3"].assign(a=1e5 - tables["s3"].a)}


def test_q_ffl_helps_the_worst_off():
    def worst(strategy):
        model = fit(BINARY, strategy, tables)
        return max(log_loss(rows.y, model.predict(rows)) for rows in tables.values())

    tables = unlike()
    plain, same, fair = map(worst, [FedAvg(rounds=10), *(QFedAvg(rounds=10, q=q) for q in (0, 5))])
    assert same == pytest.approx(plain)
    assert fair < plain - 0.05


def test_ditto_serves_the_odd_silo_and_sends_nothing_of_it(tmp_path):
    tables, plain, seen = unlike(), Transcripts(), Transcripts()
    shared = fit(BINARY, FedAvg(rounds=5), tables, observe=plain)
    model = fit(BINARY, Ditto(rounds=5), tables, home=tmp_path, observe=seen)
    np.testing.assert_array_equal(model.parameters, shared.parameters)
    personal = load(tmp_path / "s3" / "models" / f"{model.id}.personal.json")
    new = table(seed=1).assign(a=lambda rows: 1e5 - rows.a)
    assert log_loss(new.y, personal.predict(new)) < log_loss(new.y, model.predict(new)) - 0.1
    before, after = ([c.message for c in t["s3"] if c.direction == "sent"] for t in (plain, seen))
    assert after[len(before) :] == [Here()]


@pytest.mark.parametrize("rule", [None, *RULES], ids=repr)
def test_a_rule_withstands_a_fifth_of_the_silos(rule, monkeypatch):
    tables, new = dealt(table(rows=1000), 5), table(seed=1)
    tables["s0"] = tables["s0"].assign(y=1 - tables["s0"].y)
    cheat(monkeypatch, ["s0"], lambda update: 10 * update)
    model = fit(BINARY, FedAvg(rounds=8, robust=rule, deadline=None), tables)
    best = roc_auc_score(new.y, new.a / 1e3 - 500 * new.b + (new.c == "q"))
    assert (roc_auc_score(new.y, model.predict(new)) > best - 0.02) == (rule is not None)


def test_each_rule_is_what_its_name_says(monkeypatch):
    updates = np.random.default_rng(0).normal(size=(8, 4)) * np.arange(1, 9)[:, None]
    monkeypatch.setattr(local, "outgoing", lambda site, _: updates[int(site.job.me[1])])
    tables = dealt(table(), 8)

    def change(rule):
        return fit(BINARY, FedSGD(rounds=1, robust=rule, deadline=None), tables).parameters

    np.testing.assert_allclose(change(Median()), np.median(updates, axis=0))
    np.testing.assert_allclose(change(TrimmedMean()), np.sort(updates, axis=0)[2:6].mean(axis=0))
    lengths = np.linalg.norm(updates, axis=1, keepdims=True)
    np.testing.assert_allclose(change(Clip(5)), (updates / np.maximum(1, lengths / 5)).mean(axis=0))
    point = np.zeros(4)
    for _ in range(6):  # all that eight silos allow
        point = np.average(updates, 0, 1 / np.maximum(1, np.linalg.norm(updates - point, axis=1)))
    np.testing.assert_allclose(change(GeometricMedian(iterations=20)), point, atol=1e-8)


@pytest.mark.parametrize(
    ("value", "settings"),
    [
        (np.nan, {}),
        (np.inf, {"bits": 8}),
        (1e9, {"robust": GeometricMedian()}),
        (np.nan, {"robust": Median()}),
    ],
)
def test_a_broken_update_is_left_out(value, settings, monkeypatch):
    cheat(monkeypatch, ["s1"], lambda update: update + value)
    model = fit(BINARY, FedAvg(rounds=3, **settings), dealt(table(), 4))
    assert model.history["silos"] == [3] * 3
    assert model.history["loss"][-1] < 0.62
    assert model.warnings[0].startswith("3 updates were left out")


@pytest.mark.parametrize("deadline", [600, None])
def test_too_few_sound_updates_are_an_error_and_stay_masked(deadline, monkeypatch):
    def unpacked(arrays):
        assert arrays[0].dtype != np.uint64, "a total of updates was opened"
        return real(arrays)

    real = core._unpacked
    monkeypatch.setattr(core, "_unpacked", unpacked)
    cheat(monkeypatch, ["s1"], lambda update: update * np.nan)
    with pytest.raises(DataError, match=r"Nothing was learned.* 2 updates were left out"):
        fit(BINARY, FedAvg(rounds=2, deadline=deadline), dealt(table()))


def test_a_spoiled_total_costs_only_its_round(monkeypatch):
    def spoiled(site, *given):
        words, tally = honest(site, *given)
        site.state.calls = vars(site.state).get("calls", 0) + 1
        return words + np.uint64(2**60 * ((site.job.me, site.state.calls) == ("s0", 2))), tally

    honest = rules._part
    monkeypatch.setattr(rules, "_part", spoiled)
    model = fit(BINARY, FedAvg(rounds=3), dealt(table()))
    assert model.history["silos"] == [3, 0, 3]
    assert np.abs(model.parameters).max() < 3


def test_no_update_is_shown_that_rests_on_a_few_rows():
    tables = dealt(table()) | {"s3": table(rows=9, seed=1)}
    model = fit(BINARY, FedSGD(rounds=2, robust=Median()), tables)
    assert model.history["silos"] == [3, 3]
    assert "each silo's own updates" in model.learned()["coordinator"]


def test_updates_are_shown_only_by_consent_and_as_signed(monkeypatch):
    tables = dealt(table())
    with pytest.raises(PolicyError, match="'updates'"):
        fit(BINARY, FedAvg(robust=Median()), tables, policy=Policy(disclosures=("dropouts",)))
    combine = rules.combine
    asks_anyway = FedAvg(robust=Median())
    monkeypatch.setattr(
        rules, "combine", lambda silos, _, *rest: combine(silos, asks_anyway, *rest)
    )
    with pytest.raises(PolicyError, match="this job does not allow"):
        fit(BINARY, FedAvg(), tables)


@pytest.mark.parametrize("bits", [2, 5, 8, 24])
@pytest.mark.parametrize("silos", [2, 3, 16, 127])
def test_lanes_add_without_bias_or_overflow(bits, silos):
    random = np.random.default_rng(bits)
    values = np.tile([1, -1, 0.3, 0, -0.01], 1001) * random.uniform(0.5, 2, (silos, 1))
    lanes = Lanes(bits, silos, np.abs(values).max(axis=1).sum())
    total = np.sum([lanes.pack(row, random) for row in values], axis=0)
    errors = (lanes.unpack(total, 5005) - values.sum(axis=0)).reshape(-1, 5)
    assert np.abs(errors).max() <= lanes.reach * 2.0 ** (3 - bits)
    assert np.abs(errors.mean(axis=0)).max() < 0.1 * lanes.reach * 2.0 ** (2 - bits)


def test_fewer_bits_are_fewer_bytes_on_the_wire():
    def sent(bits):
        seen = Transcripts()
        spec = NeuralNetwork("binary", hidden=(64, 32))
        model = fit(spec, FedAvg(rounds=4, epochs=1, bits=bits), dealt(table()), observe=seen)
        return model.history, max(part.words.nbytes for part in seen.received("coordinator", Part))

    (whole, large), (rounded, small) = sent(None), sent(6)
    assert small < large / 7
    assert rounded["bytes"][-1] < 0.7 * whole["bytes"][-1]
    assert rounded["loss"][-1] == pytest.approx(whole["loss"][-1], abs=0.02)


def test_a_fraction_never_goes_below_the_policies_minimum():
    tables = dealt(table(), 8)
    for fraction, silos in (0.5, 4), (0.01, 3):
        model = fit(BINARY, FedAvg(rounds=2, fraction=fraction), tables)
        assert model.history["silos"] == [silos] * 2
        assert "Some rounds lacked a silo" in model.learned()["coordinator"]


def test_a_new_attempt_goes_on_from_the_last_round(tmp_path, monkeypatch):
    def combine(silos, strategy, among, asked):
        numbers.append(asked.number)
        if numbers == [0, 1, 2]:
            raise DataError("cut off")
        return real(silos, strategy, among, asked)

    tables, strategy = dealt(table()), FedAvg(rounds=4, robust=Clip())
    whole, numbers, real = fit(BINARY, strategy, tables), [], rules.combine
    monkeypatch.setattr(rules, "combine", combine)
    with pytest.raises(DataError, match="cut off"):
        fit(BINARY, strategy, tables, home=tmp_path)
    resumed = fit(BINARY, strategy, tables, home=tmp_path)
    assert numbers == [0, 1, 2, 2, 3]
    np.testing.assert_array_equal(resumed.parameters, whole.parameters)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: task_for(BoostedTrees("binary"), Horizontal(), FedAvg()), "by averaging"),
        (lambda: task_for(LinearSVM(), Vertical(id="id")), "by averaging"),
        (lambda: task_for(BINARY, Horizontal(), FedAvg), "is a class"),
        (lambda: task_for(BINARY, Horizontal(), Median()), "goes inside"),
        (lambda: task_for(LinearModel("binary", lasso=1), Horizontal(), FedAvg()), "lasso"),
        (lambda: task_for(BINARY, Horizontal(), FedAvg(fraction=0.5, deadline=None)), "fraction"),
        (lambda: FedAvg(epoch=2), "Did you mean 'epochs'"),
        (lambda: FedAvg(robust=Median(), bits=8), "whole update"),
        (lambda: fit(NeuralNetwork("binary", hidden=(1024,) * 2), None, dealt(table())), "up to"),
    ],
)
def test_what_cannot_be_done_is_refused(make, words):
    with pytest.raises(SpecError, match=words):
        make()


def test_real_processes_with_the_manuals_own_model(tmp_path, monkeypatch):
    code = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[-1]
    (tmp_path / "curves.py").write_text(code)
    (info := tmp_path / "curves-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: curves\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[unpooled.models]\ncurves = curves:Curves\nunread = curves:Curves\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    frame = table()
    frame["y"] = 1 * (np.abs(frame.a - 5e4) > 700)
    home, data = tmp_path / "home", Horizontal(label="y", holdout=0.2)
    with Federation.local(dealt(frame), home, {"plug_ins": ["curves"]}) as federation:
        spec = PlugInModel("curves", objective="binary", settings={"degree": 2})
        model = federation.fit(spec, data, strategy=Ditto(rounds=5, bits=8))
        assert model.metrics["auc"] > 0.98
        assert federation.evaluate(model, alone=None).metrics == model.metrics
        encrypted = Horizontal(label="y", aggregation="paillier")
        assert federation.fit(spec, encrypted, strategy=FedSGD(rounds=2)).history["silos"] == [3, 3]
        with pytest.raises(PolicyError, match="does not allow the plug-in 'unread'"):
            federation.fit(PlugInModel("unread", objective="binary"), data)
        with pytest.raises(SpecError, match="do not suit 'curves'"):
            federation.fit(PlugInModel("curves", objective="binary", settings={"degre": 2}), data)
    (path,) = (home / "s1").rglob("*.personal.json")
    assert roc_auc_score(frame.y, load(path).predict(frame)) > 0.98
    assert len(verify([home])) == 5
