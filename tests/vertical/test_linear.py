from functools import partial

import numpy as np
import pandas as pd
import pytest
from joined_tables import MODEL, THREE, TWO, people
from linear_support import FAMILIES, Joint, distance, dummies, pooled
from paillier_reference import shared_key
from sklearn import linear_model, metrics
from support import DATA, needs_data

import unpooled
from unpooled import LinearModel, Scorecard, Vertical
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.learning.local import Labels
from unpooled.policy import Policy
from unpooled.tables import held_out, read
from unpooled.tasks.vertical import FitVerticalLinear
from vertical import private_sums
from vertical.linear import blind_scores, fit, products, residuals
from vertical.linear import own as owning

COLUMNS = ["age", "region", "debt", "job", "late"]


@pytest.fixture(autouse=True)
def known_key(monkeypatch):
    monkeypatch.setattr(private_sums, "PrivateKey", shared_key)


@pytest.fixture
def repeatable(monkeypatch):
    """Residuals in the clear and sums without noise, so that every run takes the same steps."""

    def shares(team, objective, layout, scores, rows):
        return residuals.shares_alone(team, objective, layout, team.total("scores", scores), rows)

    monkeypatch.setattr(residuals, "shares", shares)
    monkeypatch.setattr(products, "_blurred", lambda share, _: share)


def noisy(objective, rows=600):
    """Classes that overlap, so that every coefficient is finite."""
    frame = people("regression" if objective == "binary" else objective, rows)
    if objective == "binary":
        frame["y"] = 1 * (frame.y + np.random.default_rng(1).logistic(size=rows) > 0.3)
    return frame


def with_ids(frame):
    return frame.assign(id=[f"p{number:05}" for number in range(len(frame))])


def credit_default():
    frame = pd.read_csv(DATA / "credit_default.csv.gz").drop(columns="ID")
    return frame.rename(columns={"default payment next month": "y"})


def adult():
    frame = pd.read_csv(DATA / "adult.csv.gz", skipinitialspace=True)
    frame = frame.drop(columns=["education", "workclass", "native-country", "occupation"])
    return frame.assign(y=1 * (frame.pop("income") == ">50K"))


def singapore_auto():
    frame = pd.read_csv(DATA / "singapore_auto.csv.gz").rename(columns={"Clm_Count": "y"})
    return frame[["Female", "PC", "NCD", "AgeCat", "VAgeCat", "LNWEIGHT", "y"]]


@needs_data
@pytest.mark.parametrize(
    ("table", "own", "objective"),
    [
        (credit_default, 5, "binary"),
        (credit_default, 5, "regression"),
        (adult, 4, "binary"),
        (adult, 4, "regression"),
        (singapore_auto, 2, "poisson"),
        (singapore_auto, 2, "regression"),
    ],
)
def test_real_tables_give_the_pooled_fit(tmp_path, table, own, objective):
    frame = table()
    columns = [name for name in frame if name not in ("y", "LNWEIGHT")]
    offset = ["LNWEIGHT"] if objective == "poisson" else []
    layout = {"bank": ["y", *offset, *columns[:own]], "bureau": columns[own:]}
    data = {"offset": "LNWEIGHT"} if offset else {}
    joint = Joint(LinearModel(objective), with_ids(frame), layout, tmp_path, data)
    truth = pooled(objective, frame.y, dummies(frame[columns]), offset=frame[offset].sum(axis=1))
    assert joint.report.converged
    assert not joint.report.warnings
    assert distance(joint.release().summary(), truth) < (
        0.01 if objective == "regression" else 0.05
    )


@pytest.mark.parametrize("layout", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("objective", ["binary", "poisson", "regression"])
def test_gaps_categories_and_scales_need_no_setup(tmp_path, objective, layout):
    frame = noisy(objective)
    joint = Joint(LinearModel(objective), frame, layout, tmp_path)
    model, truth = joint.release(), pooled(objective, frame.y, dummies(frame[COLUMNS]))
    summary = model.summary().loc[truth.index]
    assert distance(summary, truth) < 0.01
    if objective == "regression":
        np.testing.assert_allclose(summary.std_err, truth.std_err, rtol=1e-4)
    else:
        assert "std_err" not in summary
        assert summary.notna().all(axis=None)
        assert summary.note.str.contains("no standard errors").all()
    np.testing.assert_allclose(joint.scores()[0], model.predict(frame), rtol=1e-9, atol=1e-12)

    own = unpooled.load(joint.piece("bureau")).summary()
    assert {name.partition("[")[0] for name in own.index} == set(layout["bureau"])
    assert own.coef.equals(summary.coef[own.index].rename_axis("term"))
    assert "debt" not in joint.piece("bank").read_text()


@pytest.mark.parametrize("objective", ["binary", "poisson", "regression"])
def test_weights_and_offsets(tmp_path, objective):
    frame, random = noisy(objective), np.random.default_rng(2)
    frame["w"], frame["shift"] = random.integers(0, 9, len(frame)), random.normal(size=len(frame))
    frame["y"] *= {"poisson": 300, "regression": 1e7}.get(objective, 1)
    frame["debt"] = frame.debt.fillna(5e6)
    layout = THREE | {"bank": ["y", "age", "w", "shift"]}
    joint = Joint(
        LinearModel(objective), frame, layout, tmp_path, {"weight": "w", "offset": "shift"}
    )
    options = {"var_weights": frame.w / frame.w.mean(), "offset": frame["shift"]}
    truth = pooled(objective, frame.y, dummies(frame[COLUMNS]), **options)
    truth["std_err"] *= np.sqrt(300 if objective == "poisson" else 1)  # as the counts are spread
    assert joint.report.converged
    assert distance(joint.release().summary(), truth) < 0.01


@pytest.mark.parametrize("objective", ["binary", "poisson", "regression"])
def test_ridge_is_scikit_learns_on_standardised_terms(tmp_path, objective):
    frame = noisy(objective).assign(twice=lambda frame: 2 * frame.late)
    layout = TWO | {"bureau": [*TWO["bureau"], "twice"]}
    model = Joint(LinearModel(objective, ridge=0.1), frame, layout, tmp_path).release()
    terms = dummies(frame[[*COLUMNS, "twice"]]).astype(float)
    theirs = {
        "binary": linear_model.LogisticRegression(C=10 / len(frame), tol=1e-9),
        "poisson": linear_model.PoissonRegressor(alpha=0.1, tol=1e-9),
        "regression": linear_model.Ridge(alpha=0.1 * len(frame)),
    }[objective].fit(terms / terms.std(ddof=0), frame.y)
    ours = model.summary().coef[terms.columns] * terms.std(ddof=0)
    np.testing.assert_allclose(ours, theirs.coef_.ravel(), atol=1e-3)


def test_several_classes_are_each_fitted_against_the_rest(tmp_path):
    frame = noisy("regression")
    drawn = frame.y + np.random.default_rng(1).logistic(size=len(frame))
    frame["y"] = np.array(["low", "mid", "high"])[np.digitize(drawn, [-0.5, 1])]
    joint = Joint(LinearModel("multiclass"), frame, TWO, tmp_path)
    model, terms = joint.release(), dummies(frame[COLUMNS])
    for name in ("high", "low", "mid"):
        truth = pooled("binary", frame.y == name, terms)
        assert distance(model.summary().loc[name], truth) < 0.01
    model.save(tmp_path / "model.json")
    predicted = unpooled.load(tmp_path / "model.json").predict(frame)
    np.testing.assert_allclose(joint.scores(), predicted, rtol=1e-9)
    np.testing.assert_allclose(model.to_sklearn().predict_proba(frame), predicted, rtol=1e-9)


@pytest.mark.parametrize(
    ("objective", "weighted"),
    [
        ("binary", False),
        ("binary", True),
        ("regression", True),
        ("poisson", False),
        ("poisson", True),
    ],
)
def test_holdout_metrics_are_those_of_the_released_model(
    tmp_path, monkeypatch, objective, weighted
):
    monkeypatch.setattr(blind_scores, "_BLOCK_ROWS", 250)
    frame = noisy(objective, 900)
    frame["w"] = np.random.default_rng(2).uniform(0.1, 5, len(frame)) if weighted else 1.0
    frame["y"] = 1e9 + 50 * frame.y if objective == "regression" else frame.y
    frame["y"] *= 300 if (objective, weighted) == ("poisson", True) else 1
    layout = THREE | {"bank": ["y", "age", "w"]} if weighted else TWO | {"bank": ["y", "age"]}
    data = {"holdout": 0.5} | ({"weight": "w"} if weighted else {})
    joint = Joint(LinearModel(objective), frame, layout, tmp_path, data)
    held = held_out(read(frame, text=["id"]), joint.data, 0)
    report, together = joint.report, joint.release().predict(frame)
    line = pooled(objective, frame.y[~held], frame[["age"]][~held], var_weights=frame.w[~held]).coef
    alone = FAMILIES[objective].fitted(line.intercept + line.age * frame.age)
    measures = {
        "binary": {
            "auc": metrics.roc_auc_score,
            "log_loss": metrics.log_loss,
            "brier": metrics.brier_score_loss,
            "accuracy": lambda y, p, **options: metrics.accuracy_score(y, p > 0.5, **options),
        },
        "poisson": {"deviance": metrics.mean_poisson_deviance},
    }.get(objective, {})
    if objective != "binary":
        measures |= {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
    for found, predicted in ((report.metrics, together), (report.metrics_alone, alone)):
        for name, measure in measures.items():
            truth = measure(frame.y[held], predicted[held], sample_weight=frame.w[held])
            assert found[name] == pytest.approx(truth, rel=0.008 if name == "auc" else 0.001), name
    assert list(report.metrics) == list(report.metrics_alone)

    table = report.calibration()
    ranked = frame.assign(predicted=together, observed=frame.y)[held].sort_values("predicted")
    band = np.repeat(table.index, table.rows)
    for name in ("predicted", "observed"):
        truth = (ranked[name] * ranked.w).groupby(band).sum() / ranked.w.groupby(band).sum()
        assert np.median(np.abs(table[name] - truth)) < 0.002 * frame.y.std()
    assert len(table) >= 9
    counts = report.population.count(together[~held].to_numpy())
    assert np.abs(counts - report.population.rows).max() <= 3
    assert report.psi == pytest.approx(report.stability(together[held]).psi.sum(), abs=0.01)
    assert max(report.importance_shares, key=report.importance_shares.get) == "bureau"


@pytest.mark.parametrize("column", ["age", "y"])
def test_an_absurd_held_out_value_gives_true_metrics_or_a_refusal(tmp_path, column):
    frame, data = noisy("regression", 200), Vertical(id="id", label="y", holdout=0.3)
    held = held_out(read(frame, text=["id"]), data, 0)
    frame.loc[held.argmax(), column] = 999_999_999
    fit = partial(Joint, LinearModel("regression"), frame, TWO, tmp_path, {"holdout": 0.3})
    if column == "y":
        with pytest.raises(DataError, match="held-out row's label outweighs"):
            fit()
        return
    joint = fit()
    truth = metrics.root_mean_squared_error(frame.y[held], joint.release().predict(frame[held]))
    assert joint.report.metrics["rmse"] == pytest.approx(truth, rel=1e-3)


def test_a_holdout_of_several_classes_is_scoring_under_each_silos_policy(tmp_path):
    frame = noisy("regression")
    frame["y"] = np.digitize(frame.y + np.random.default_rng(1).logistic(size=600), [-0.5, 1])
    fit = partial(Joint, LinearModel("multiclass"), frame, TWO, tmp_path, {"holdout": 0.3})
    with pytest.raises(PolicyError, match="add `scores`"):
        fit()
    with pytest.raises(PolicyError, match="max_rows_scored"):
        fit(policy=Policy(disclosures=["scores"], max_rows_scored=100))
    joint = fit(policy=Policy(disclosures=["scores"]))
    held = frame[held_out(read(frame, text=["id"]), joint.data, 0)]
    truth = metrics.log_loss(held.y, joint.release().predict(held))
    assert joint.report.metrics["log_loss"] == pytest.approx(truth)


def test_counts_may_be_rarer_than_one_in_a_thousand_rows(tmp_path):
    frame = noisy("poisson", 14_000)
    frame["y"] = 1 * frame.index.isin(
        frame.sample(12, weights=1 + frame.late, random_state=0).index
    )
    layout = {"bank": ["y", "age"], "bureau": ["late"]}
    joint = Joint(LinearModel("poisson"), frame, layout, tmp_path)
    truth = pooled("poisson", frame.y, frame[["age", "late"]])
    assert not joint.report.warnings
    assert distance(joint.release().summary(), truth) < 0.05


def test_a_weight_that_no_table_can_hold_is_refused():
    weight = np.r_[np.full(20, 1e4), np.ones(99_980)]
    y = np.arange(len(weight)) % 2.0
    labels = Labels(y, weight, 0 * y, keys=None, training=len(y), classes=2)
    with pytest.raises(DataError, match="over 2,000 times the mean"):
        owning.outcomes_of("binary", labels, 10)
    (counts,), *_ = owning.outcomes_of("poisson", labels, 10)
    assert (counts.weight * counts.y).max() <= fit.MAX_RESIDUAL / 2


def test_a_reference_level_is_honoured_at_a_partner(tmp_path):
    spec = LinearModel("regression", reference={"JOB": "Nurse"})
    terms = Joint(spec, noisy("regression"), TWO, tmp_path).release().terms.names
    assert "job[baker]" in terms
    assert "job[nurse]" not in terms


def test_a_fit_that_is_cut_short_says_so(tmp_path):
    joint = Joint(LinearModel("binary", max_iter=2), noisy("binary"), TWO, tmp_path)
    assert not joint.report.converged
    assert "did not converge in 2 steps" in joint.report.warnings[0]
    assert not joint.release().converged


@pytest.mark.usefixtures("repeatable")
def test_a_fit_that_is_cut_short_keeps_what_its_probes_found(tmp_path):
    frame, layout = twins("binary", 1e-4, 3)
    joint = Joint(LinearModel("binary", max_iter=10), frame, layout, tmp_path)
    assert "did not converge in 10 steps" in joint.report.warnings[0]
    truth = pooled("binary", frame.y, frame.drop(columns=["id", "y"]))
    assert distance(joint.release().summary(), truth) < 0.25


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("outcomes", [0, 1])
def test_separation_is_found_where_the_label_is_rare(tmp_path, outcomes):
    random = np.random.default_rng(0)
    values = random.normal(size=(7, 2000)) + 0.6 * random.normal(size=2000)
    y = 1 * (values.sum(axis=0) / 4 + random.logistic(size=2000) > 4.5)
    y[:100] = np.arange(100) < outcomes
    frame = pd.DataFrame(values.T, columns=[*"abcdefg"]).assign(y=y, flag=np.arange(2000) < 100)
    layout = {"bank": [*"yabcd"], "bureau": ["flag", *"efg"]}
    joint = Joint(LinearModel("binary"), with_ids(frame), layout, tmp_path)
    assert any("Separation" in text for text in joint.report.warnings) == (not outcomes)


def test_a_column_in_which_only_the_last_bit_varies_gets_its_slope(tmp_path):
    frame = noisy("regression", 200)
    frame["flag"] = 1.0 * (frame.late > frame.late.median())
    layout = {"bank": ["y", "age"], "bureau": ["flag"]}
    joint = Joint(
        LinearModel("regression"), frame.assign(flag=frame.flag + 2**52), layout, tmp_path
    )
    truth = pooled("regression", frame.y, frame[["age", "flag"]])
    assert joint.release().summary().coef.flag == pytest.approx(truth.coef.flag, rel=1e-3)


def test_separation_is_named_only_at_its_silo(tmp_path):
    frame = noisy("binary")
    frame.loc[frame.job == "pilot", "y"] = 0
    joint = Joint(LinearModel("binary"), frame, TWO, tmp_path)
    (warning,) = joint.report.warnings
    assert "Separation: some of bureau's terms" in warning
    assert unpooled.load(joint.piece("bureau")).summary().note["job[pilot]"] == "separation"
    rest = frame[frame.job != "pilot"].assign(debt=frame.debt.fillna(frame.debt.mean()))
    terms = dummies(frame[COLUMNS]).drop(columns="job[pilot]").loc[rest.index]
    summary = joint.release().summary().drop("job[pilot]")
    assert distance(summary, pooled("binary", rest.y, terms)) < 0.05


def test_complete_separation_across_silos_does_not_pass_for_a_fit(tmp_path):
    frame = noisy("binary").assign(y=lambda frame: 1 * (frame.age + 10 * frame.late > 50))
    report = Joint(LinearModel("binary"), frame, TWO, tmp_path).report
    assert not report.converged
    assert report.steps < 30
    assert any("did not converge" in warning for warning in report.warnings)


@pytest.mark.parametrize("objective", ["binary", "regression"])
def test_a_column_that_two_silos_have_does_no_harm_to_the_scores(tmp_path, objective):
    frame = noisy(objective).assign(months=lambda frame: 12 * frame.age)
    joint = Joint(LinearModel(objective), frame, TWO | {"bureau": ["months", "late"]}, tmp_path)
    coef = joint.release().summary().coef
    truth = pooled(objective, frame.y, dummies(frame[["age", "region", "late"]]))
    assert abs(coef.age + 12 * coef.months - truth.coef.age) < 0.05 * truth.std_err.age
    assert any("collinear" in text for text in joint.report.warnings) == (objective == "regression")


def test_columns_that_nearly_repeat_across_silos_give_the_pooled_fit(tmp_path):
    frame = noisy("binary")
    frame["guess"] = frame.age + np.random.default_rng(3).normal(0, frame.age.std() / 10, 600)
    joint = Joint(LinearModel("binary"), frame, TWO | {"bureau": ["guess", "late"]}, tmp_path)
    truth = pooled("binary", frame.y, dummies(frame[["age", "region", "guess", "late"]]))
    assert distance(joint.release().summary(), truth) < 0.1


def twins(objective, gap, seed):
    """Two columns that correlate by 1 − gap."""
    random, rows = np.random.default_rng(seed), 2000
    frame = pd.DataFrame(random.normal(size=(rows, 4)), columns=["age", "debt", "late", "guess"])
    frame["guess"] = frame.age + np.sqrt(2 * gap) * frame.guess
    mean = FAMILIES[objective].fitted((frame.age + frame.debt - frame.late) / 3 - 0.5)
    y = random.binomial(1, mean) if objective == "binary" else random.poisson(mean)
    return with_ids(frame.assign(y=y)), {"bank": ["y", "age", "debt"], "bureau": ["guess", "late"]}


@pytest.mark.usefixtures("repeatable")
def test_a_fit_does_not_converge_before_it_has_split_an_effect(tmp_path):
    frame, layout = twins("binary", 1e-4, 3)
    joint = Joint(LinearModel("binary"), frame, layout, tmp_path)
    truth = pooled("binary", frame.y, frame.drop(columns=["id", "y"]))
    assert joint.report.converged
    assert distance(joint.release().summary(), truth) < 0.25


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize(("objective", "seed"), [("binary", 4), ("poisson", 2)])
def test_a_fit_that_cannot_split_an_effect_says_so(tmp_path, objective, seed):
    frame, layout = twins(objective, 2e-6, seed)
    joint = Joint(LinearModel(objective), frame, layout, tmp_path)
    (warning,) = joint.report.warnings
    assert "did not converge: columns at different silos" in warning
    assert not joint.report.converged
    assert joint.report.steps < 20
    truth = pooled(objective, frame.y, frame[["age", "debt", "late"]])
    coef = joint.release().summary().coef
    assert abs(coef.age + coef.guess - truth.coef.age) < 0.1 * truth.std_err.age


@pytest.mark.parametrize("every", [2, 3, 5, 7])
def test_least_squares_finds_a_shared_column_whichever_way_the_rounding_falls(tmp_path, every):
    frame = noisy("regression", 200)
    frame["flag"] = frame["copy"] = 1 * (frame.index % every == 0)
    layout = {"bank": ["y", "age", "flag"], "bureau": ["copy", "late"]}
    joint = Joint(LinearModel("regression"), frame, layout, tmp_path)
    assert "collinear" in joint.report.warnings[0]
    summary = joint.release().summary()
    truth = pooled("regression", frame.y, frame[["age", "flag", "late"]])
    assert summary.coef[["flag", "copy"]].sum() == pytest.approx(truth.coef.flag, abs=1e-4)
    assert summary.std_err["late"] == pytest.approx(truth.std_err["late"], rel=1e-3)
    assert summary.std_err["flag"] > 100


def test_a_partner_with_no_usable_column_adds_nothing(tmp_path):
    frame = noisy("binary").assign(same=1)
    joint = Joint(
        LinearModel("binary"), frame, {"bank": ["y", "age"], "bureau": ["same"]}, tmp_path
    )
    summary = joint.release().summary()
    assert "constant" in summary.note["same"]
    assert distance(summary.drop("same"), pooled("binary", frame.y, frame[["age"]])) < 0.01


@pytest.mark.usefixtures("repeatable")
def test_a_second_attempt_starts_from_the_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "_CHECKPOINT_SECONDS", 0)
    frame = noisy("binary")
    first, second = (Joint(LinearModel("binary"), frame, TWO, tmp_path) for _ in range(2))
    assert second.report.steps <= 4 < first.report.steps
    (tmp_path / "bureau" / "jobs" / MODEL / "linear.checkpoint").unlink()
    summary = Joint(LinearModel("binary"), frame, TWO, tmp_path).release().summary()
    assert distance(summary, pooled("binary", frame.y, dummies(frame[COLUMNS]))) < 0.01


@pytest.mark.parametrize(
    ("spec", "data", "cause"),
    [
        (LinearModel("binary", lasso=0.1), {}, "lasso="),
        (LinearModel("binary", site_terms=True), {}, "site_terms="),
        (LinearModel("binary", missing="drop"), {}, "in which rows a silo has gaps"),
        (Scorecard(), {"offset": "age"}, "no line for an offset"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(spec, data, cause):
    with pytest.raises(SpecError, match=cause):
        FitVerticalLinear(spec=spec, data=Vertical(id="id", label="y", **data))


@pytest.mark.parametrize(
    ("settings", "change", "data", "error", "cause"),
    [
        ({"reference": {"late": 0}}, {}, {}, SpecError, "no category of the model"),
        ({"reference": {"job": "nurce"}}, {}, {}, SpecError, "no common level"),
        ({}, {"y": 1e6}, {}, DataError, "labels outweigh all the others"),
        ({}, {"w": 1e4}, {"weight": "w"}, DataError, "weights rest on a few rows"),
    ],
)
def test_bad_input_is_refused(tmp_path, settings, change, data, error, cause):
    frame = noisy("regression", 200).assign(w=1.0)
    for name, value in change.items():
        frame.loc[0, name] = value
    with pytest.raises(error, match=cause):
        Joint(
            LinearModel("regression", **settings),
            frame,
            TWO | {"bank": ["y", "age", "w"]},
            tmp_path,
            data,
        )


@pytest.mark.parametrize(("column", "cell"), [("flag", np.nan), ("ward", "rare"), ("flag", 1e6)])
def test_no_single_row_stands_apart_in_a_sum_of_bare_labels(column, cell, monkeypatch, tmp_path):
    random, designs, whiten = np.random.default_rng(0), [], owning.whiten
    frame = people(rows=600)[["id"]].assign(
        y=random.integers(2, size=600),
        flag=1.0 * random.integers(2, size=600),
        ward=random.choice(["east", "west"], 600),
    )
    frame.loc[0, column] = cell
    monkeypatch.setattr(owning, "whiten", lambda *given: designs.append(d := whiten(*given)) or d)
    Joint(LinearModel("binary"), frame, {"bank": ["y"], "shop": [column]}, tmp_path)
    (values,) = np.vstack([design.columns for design in designs])
    assert np.unique(values.round(9), return_counts=True)[1].min() >= 10


@needs_data
def test_transfer_on_500_common_rows_is_as_good_as_training_in_the_clear(tmp_path):
    frame = with_ids(credit_default()).sample(frac=1, random_state=0)
    common, others = frame[:500], frame[500:]
    own, columns = list(frame.columns[:5]), list(frame.columns[5:-2])
    layout = {"bank": ["y", *own], "shop": columns}
    Joint(LinearModel("binary"), common, layout, tmp_path, columns_of="shop").release(to="shop")
    model = unpooled.load(tmp_path / "shop" / "models" / f"{MODEL}.released.json")
    clear = pooled("binary", common.y, common[columns]).coef
    ours = metrics.roc_auc_score(others.y, model.predict(others[columns]))
    assert ours > metrics.roc_auc_score(others.y, others[columns] @ clear[columns]) - 0.02
    assert ours > 0.65
    assert not list((tmp_path / "bank" / "models").glob("*released*"))
