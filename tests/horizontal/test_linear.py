"""Linear models against statsmodels and scikit-learn on the pooled rows."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from horizontal_support import run, spread
from sklearn.linear_model import ElasticNet, LogisticRegression
from support import DATA, Transcripts, needs_data

import unpooled
from horizontal.sums.fixed_point import decode
from horizontal.sums.secure_sum import Masks, Part
from unpooled import Horizontal, LinearModel
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.policy import Policy
from unpooled.tasks.horizontal import FitLinear

FAMILIES = {"binary": sm.families.Binomial(), "poisson": sm.families.Poisson()}
OBJECTIVES = ["binary", "multiclass", "regression", "poisson"]


def fit(tables, spec, policy=None, **data):
    task = FitLinear(spec=spec, data=Horizontal(**{"label": "y", **data}))
    return run(task, tables, policy=policy)


def pooled(objective, y, x, weight=None, offset=None):
    x = x.astype(float).assign(intercept=1.0)
    if objective == "multiclass":
        return sm.MNLogit(y, x).fit(method="newton", tol=1e-12, maxiter=200, disp=False)
    if objective == "regression":
        return sm.WLS(
            y - (0 if offset is None else offset), x, 1 if weight is None else weight
        ).fit()
    model = sm.GLM(y, x, FAMILIES[objective], offset=offset, freq_weights=weight)
    return model.fit(model.fit(tol=1e-13).params, tol=1e-13)


def assert_same(model, truth, terms=None):
    summary = model.summary()
    for ours, theirs in (("coef", "params"), ("std_err", "bse"), ("p_value", "pvalues")):
        expected = getattr(truth, theirs)
        found = summary[ours].unstack(0) if expected.ndim == 2 else summary[ours]
        if terms is None:
            assert sorted(found.dropna().index) == sorted(expected.index)
        rows = terms or expected.index
        np.testing.assert_allclose(found.loc[rows], expected.loc[rows], rtol=1e-6, atol=1e-9)
    assert model.converged


def people(objective, rows=1500, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 2)), columns=["a", "b"])
    frame["colour"] = random.choice(["blue", "green", "red"], rows)
    margin = 0.6 * frame.a - 0.4 * frame.b + 0.5 * (frame.colour == "red")
    noisy = margin + random.logistic(size=rows)
    labels = {
        "binary": 1 * (noisy > 0),
        "multiclass": np.digitize(noisy, [-1, 1]) * 5,
        "regression": noisy,
        "poisson": random.poisson(np.exp(margin)),
    }
    return frame.assign(y=labels[objective])


def dummies(frame, reference="blue"):
    colours = {
        f"colour[{c}]": frame.colour == c for c in ("blue", "green", "red") if c != reference
    }
    return frame[["a", "b"]].assign(**colours)


def hospitals():
    tables = {path.stem: pd.read_csv(path, dtype=str) for path in sorted(DATA.glob("heart/*"))}
    return {name: table.assign(num=1 * (table.num != "0")) for name, table in tables.items()}


@needs_data
def test_heart_equals_statsmodels_both_ways():
    gaps, spec = ["slope", "ca", "thal"], LinearModel("binary", missing="drop")
    rows = pd.concat(hospitals().values()).drop(columns=gaps).replace("?", None).dropna()
    masks, paillier = (
        fit(hospitals(), spec, label="num", exclude=gaps, aggregation=aggregation)
        for aggregation in ("masks", "paillier")
    )
    assert_same(masks, pooled("binary", rows.num, rows.drop(columns="num")))
    assert (masks.rows, masks.dropped_rows) == (740, 180)
    pd.testing.assert_frame_equal(masks.summary(), paillier.summary(), check_exact=True)


@needs_data
def test_singapore_auto_equals_statsmodels():
    frame = pd.read_csv(DATA / "singapore_auto.csv.gz")
    x = frame[["Female", "PC", "NCD", "AgeCat", "VAgeCat"]]
    tables = spread(x.join(frame[["Clm_Count", "LNWEIGHT"]]))
    model = fit(tables, LinearModel("poisson"), label="Clm_Count", offset="LNWEIGHT")
    assert_same(model, pooled("poisson", frame.Clm_Count, x, offset=frame.LNWEIGHT))


@needs_data
def test_dermatology_equals_statsmodels():
    names = ["erythema", "scaling", "itching", "age"]
    frame = pd.read_csv(DATA / "dermatology.csv", na_values="?")[[*names, "class"]]
    by_class = frame.sort_values("class")  # so each silo lacks classes
    tables = {"a": by_class[:120], "b": by_class[120:250], "c": by_class[250:]}
    model = fit(tables, LinearModel("multiclass", missing="drop"), label="class")
    assert_same(model, pooled("multiclass", frame.dropna()["class"], frame.dropna()[names]))


@needs_data
def test_whole_tables_have_their_gaps_collinearity_and_separation_named():
    with pytest.raises(PolicyError, match="Totals by 'ca'"):  # Cleveland has nearly all of it
        fit(hospitals(), LinearModel("binary"), label="num")
    heart = fit(hospitals(), LinearModel("binary"), Policy(disclosures=["site_terms"]), label="num")
    assert any(note.startswith("ca is missing in 611 rows") for note in heart.notes)
    assert heart.left_out == {
        "oldpeak[missing]": "collinear with exang[missing] in all but under 10 rows",
        "trestbps[missing]": "collinear with exang[missing] in all but under 10 rows",
        "thalach[missing]": "collinear with exang[missing]",
    }
    summary = heart.summary()
    assert summary.std_err[summary.note == ""].notna().all()

    tables = spread(pd.read_csv(DATA / "singapore_auto.csv.gz"))
    cars = fit(tables, LinearModel("poisson"), label="Clm_Count", offset="LNWEIGHT")
    assert cars.left_out["AutoAge2"] == "collinear with AutoAge, AutoAge0, AutoAge1"
    assert cars.summary().p_value["NCD"] < 1e-6

    tables = spread(pd.read_csv(DATA / "dermatology.csv"))
    skin = fit(tables, LinearModel("multiclass"), label="class")
    assert skin.warnings[0].startswith("Separation")
    assert skin.notes == ["age is missing in under 10 rows: they get its mean."]


@pytest.mark.parametrize("objective", ["binary", "regression", "poisson"])
def test_weights_offsets_references_and_intervals(objective):
    random = np.random.default_rng(1)
    frame = people(objective).assign(w=random.integers(1, 900, 1500), o=random.normal(size=1500))
    spec = LinearModel(objective, reference={"Colour": "RED"})
    model = fit(spread(frame), spec, weight="w", offset="o")
    truth = pooled(objective, frame.y, dummies(frame, "red"), frame.w, frame.o)
    assert_same(model, truth)
    summary = model.summary(0.9).loc[truth.params.index]
    np.testing.assert_allclose(summary[["ci_low", "ci_high"]], truth.conf_int(0.1), rtol=1e-6)
    if objective != "regression":
        ratio = summary["odds_ratio" if objective == "binary" else "rate_ratio"]
        np.testing.assert_allclose(ratio, np.exp(truth.params))
        np.testing.assert_allclose(model.predict(frame), truth.fittedvalues, rtol=1e-8)


def test_gaps_get_the_mean_and_a_term():
    frame = people("binary")
    frame.loc[:99, "a"] = np.nan
    model = fit({"x": frame[:200], "y": frame[200:900], "z": frame[900:]}, LinearModel("binary"))
    x = dummies(frame).fillna(frame.a.mean()).assign(**{"a[missing]": frame.a.isna()})
    assert_same(model, pooled("binary", frame.y, x))
    unseen, missing = (model.predict(frame[:5].assign(colour=word)) for word in ("pink", None))
    pd.testing.assert_series_equal(unseen, missing)


def test_two_terms_for_gaps_never_single_out_a_row():
    frame = people("regression")
    frame.loc[:99, "a"] = frame.loc[:100, "b"] = np.nan
    frame.loc[100, "y"] = 1000
    model = fit(spread(frame), LinearModel("regression"))
    assert list(model.left_out) == ["b[missing]"]
    assert abs(model.predict(frame)[100]) < 100


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_unscaled_columns_reach_the_pooled_fit(objective):
    frame = people(objective)
    wild = frame.assign(a=1e18 + frame.a * 1e13, b=frame.b * 1e-15)
    ours = fit(spread(wild), LinearModel(objective)).summary()
    truth = pooled(objective, frame.y, dummies(frame))
    for term, unit in (("a", 1e13), ("b", 1e-15)):
        found = ours[ours.index.get_level_values("term") == term]
        np.testing.assert_allclose(found.coef * unit, truth.params.loc[term], rtol=1e-6)
        np.testing.assert_allclose(found.std_err * unit, truth.bse.loc[term], rtol=1e-6)


@pytest.mark.parametrize(("objective", "unit"), [("poisson", 1e7), ("regression", 1e14)])
def test_huge_labels(objective, unit):
    frame = people(objective).assign(y=lambda frame: frame.y * unit)
    model = fit(spread(frame), LinearModel(objective))
    assert_same(model, pooled(objective, frame.y, dummies(frame)))


@pytest.mark.parametrize("objective", ["binary", "poisson"])
def test_faulty_columns_are_named_and_the_rest_is_fitted(objective):
    frame = people(objective)
    marked = (frame.index < 200) & (frame.y == 0)
    faulty = frame.assign(
        flat=0.1, lone=1.0 * (frame.index == 7), sum=frame.a - 3 * frame.b + 1, tell=marked
    )
    model = fit(spread(faulty.assign(void=np.nan)), LinearModel(objective))
    assert set(model.left_out) == {"flat", "lone", "sum", "void"}
    assert model.left_out["sum"] == "collinear with a, b"
    assert "no finite estimate for tell." in model.warnings[-1]
    truth = pooled(objective, frame.y[~marked], dummies(frame)[~marked])
    assert_same(model, truth, list(truth.params.index))
    assert (model.predict(faulty.assign(void=1))[marked] < 1e-9).all()


def test_a_fit_that_does_not_converge_says_so():
    model = fit(spread(people("binary")), LinearModel("binary", max_iter=2))
    assert "did not converge" in model.warnings[0]
    assert model.summary().std_err.isna().all()


def test_an_exposure_given_as_offset_is_refused():
    frame = people("poisson").assign(days=np.arange(1500) % 700)
    with pytest.raises(DataError, match="logarithm of the exposure"):
        fit(spread(frame), LinearModel("poisson"), offset="days")


@pytest.mark.parametrize(("ridge", "lasso"), [(0.1, 0), (0, 0.03), (0.05, 0.03)])
@pytest.mark.parametrize("objective", ["binary", "regression"])
def test_penalties_equal_scikit_learn(objective, ridge, lasso):
    frame = people(objective, 600).drop(columns="colour")
    noise = np.random.default_rng(2).normal(size=(600, 6)) + frame[["a"]].to_numpy()
    frame = frame.join(pd.DataFrame(100 * noise).add_prefix("n"))
    x = frame.drop(columns="y")
    total, ratio = ridge + lasso, lasso / (ridge + lasso)
    truth = ElasticNet(total, l1_ratio=ratio, tol=1e-12, max_iter=10_000)
    if objective == "binary":
        truth = LogisticRegression(
            C=1 / (600 * total), l1_ratio=ratio, solver="saga", tol=1e-11, max_iter=10_000
        )
    expected = truth.fit((x - x.mean()) / x.std(ddof=0), frame.y).coef_.ravel()
    model = fit(spread(frame), LinearModel(objective, ridge=ridge, lasso=lasso))
    ours = model.summary().coef[x.columns] * x.std(ddof=0)
    np.testing.assert_allclose(ours, expected, atol=1e-7)
    assert ((ours == 0) == (expected == 0)).all()
    assert (ours == 0).any() == bool(lasso)


def test_site_terms_need_consent():
    frame, spec = people("binary"), LinearModel("binary", site_terms=True, reference={"site": "y"})
    tables = {"x": frame[:500], "y": frame[500:900], "z": frame[900:]}
    with pytest.raises(PolicyError, match="site_terms"):
        fit(tables, spec)
    model = fit(tables, spec, Policy(disclosures=["site_terms"]))
    x = dummies(frame).assign(**{"site[x]": frame.index < 500, "site[z]": frame.index >= 900})
    assert_same(model, truth := pooled("binary", frame.y, x))
    np.testing.assert_allclose(model.predict(tables["z"], site="z"), truth.fittedvalues[900:])


def test_a_count_in_a_few_rows_alone_is_refused():
    frame = people("poisson").assign(y=lambda frame: 1 * (frame.index < 9))
    with pytest.raises(DataError, match="zero in all but under 10 rows"):
        fit(spread(frame), LinearModel("poisson"))


def test_a_label_too_small_for_standard_errors_is_refused():
    frame = people("regression").assign(y=lambda frame: frame.y * 1e-22)
    with pytest.raises(DataError, match="varies too little"):
        fit(spread(frame), LinearModel("regression"))


def test_wrong_references_are_refused():
    for reference, message in (({"colour": "gren"}, "'green'"), ({"a": 1}, "no category")):
        with pytest.raises(SpecError, match=message):
            fit(spread(people("binary")), LinearModel("binary", reference=reference))


def test_held_out_rows_do_not_train():
    frame = people("binary").assign(day=pd.date_range("2020-01-01", periods=1500))
    model = fit(spread(frame), LinearModel("binary"), holdout=("day", "2023-01-01"))
    assert (model.rows, model.held_rows) == (1096, 404)
    assert_same(model, pooled("binary", frame.y[:1096], dummies(frame)[:1096]))


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_saved_and_exported_models_predict_the_same(objective, tmp_path):
    frame = people(objective).assign(o=0.3)
    roles = {"exclude": ["o"]} if objective == "multiclass" else {"offset": "o"}
    roles |= {"positive": 0} if objective == "binary" else {}
    model = fit(spread(frame), LinearModel(objective), **roles)
    expected = model.predict(frame)
    model.save(tmp_path / "model.json")
    frame.rename(columns=str.upper).iloc[:, ::-1].to_csv(tmp_path / "new.csv", index=False)
    loaded = unpooled.load(tmp_path / "model.json")
    np.testing.assert_allclose(loaded.predict(tmp_path / "new.csv"), expected, rtol=1e-12)
    pd.testing.assert_frame_equal(loaded.summary(), model.summary())

    pipeline = pickle.loads(pickle.dumps(model.to_sklearn()))
    if model.classes:
        assert pipeline.classes_.tolist() == sorted(set(frame.y))
        found = pipeline.predict_proba(frame)
        np.testing.assert_allclose(found[:, 0] if objective == "binary" else found, expected)
        assert pipeline.score(frame, frame.y) > 0.45
    else:
        np.testing.assert_allclose(pipeline.predict(frame), expected)
        np.testing.assert_allclose(pipeline.predict(frame.drop(columns="y").to_numpy()), expected)


def test_a_damaged_model_is_refused(tmp_path):
    fit(spread(people("binary")), LinearModel("binary")).save(path := tmp_path / "model.json")
    text = path.read_text()
    for damaged in (text[:-9], text.replace('"format": 1', '"format": 2')):
        path.write_text(damaged)
        with pytest.raises(SpecError, match="later version"):
            unpooled.load(path)


def test_ten_silos_of_60_000_rows():
    frame = people("poisson", 600_000).assign(a=lambda frame: frame.a * 1e9)
    model = fit({f"s{n}": frame[n::10] for n in range(10)}, LinearModel("poisson"))
    x = dummies(frame).astype(float).assign(intercept=1.0)
    mean = np.exp(x @ model.summary().coef[x.columns])
    assert model.rows == 600_000
    assert (np.abs((frame.y - mean) @ x) < 1e-9 * (frame.y @ x.abs())).all()  # the score is zero


def test_1000_columns():
    random = np.random.default_rng(3)
    x = pd.DataFrame(random.normal(size=(1500, 1000))).add_prefix("x")
    y = x.x0 + random.normal(size=1500)
    model = fit(spread(x.join(y.rename("y"))), LinearModel("regression"))
    expected = np.linalg.lstsq(np.c_[x, np.ones(1500)], y)[0][:-1]
    np.testing.assert_allclose(model.summary().coef[x.columns], expected, atol=1e-9)


def test_a_silo_may_have_no_training_or_no_held_out_rows():
    frame = people("regression").assign(day=pd.date_range("2020-01-01", periods=1500))
    tables = {f"s{start}": frame[start : start + 300] for start in range(0, 1500, 300)}
    model = fit(tables, LinearModel("regression"), holdout=("day", "2023-01-01"))
    assert_same(model, pooled("regression", frame.y[:1096], dummies(frame)[:1096]))


def test_a_label_alone_gives_its_mean():
    frame = people("binary")[["y"]]
    model = fit(spread(frame), LinearModel("binary"))
    assert model.predict(frame).to_numpy() == pytest.approx(frame.y.mean())


@pytest.mark.parametrize("protected", [True, False])
def test_no_silos_own_sum_reaches_the_coordinator(protected, monkeypatch):
    if not protected:
        monkeypatch.setattr(Masks, "_mask", lambda self, plain, to, limbs: np.copyto(to, plain))
    tables, seen = spread(people("binary")), Transcripts()
    run(FitLinear(spec=LinearModel("binary"), data=Horizontal(label="y")), tables, observe=seen)
    parts = seen.received("coordinator", Part)
    read = np.concatenate(
        [a.ravel() for p in parts for a in decode(p.layout, p.words)], dtype=float
    )
    for table in tables.values():
        for own in (len(table), table.y.sum(), table.a.sum(), (table.colour == "red").sum()):
            assert np.isclose(read, own, rtol=1e-9).any() != protected
    kinds = {type(message).__name__ for message in seen.received("coordinator")}
    assert kinds == {"Minimums", "ColumnTags", "ColumnNames", "Part"}
