"""Statistics against pandas on the pooled rows, and what they withhold."""

import numpy as np
import pandas as pd
import pytest
from horizontal_support import run, spread
from scipy.optimize import linprog

import unpooled
from horizontal.small_cells import withheld
from unpooled import Horizontal
from unpooled.errors import DataError, SpecError
from unpooled.specs.summaries import Statistics
from unpooled.tasks.horizontal import Describe


def describe(frame, aggregation="masks", **settings):
    task = Describe(spec=Statistics(**settings), data=Horizontal(aggregation=aggregation))
    return run(task, spread(frame))


def patients(rows=2000):
    random = np.random.default_rng(0)
    age = random.integers(20, 80, rows)
    return pd.DataFrame(
        {
            "age": age,
            "clock": 1.7e12 + age + random.normal(size=rows),
            "dose": np.where(age > 70, np.nan, np.exp(random.normal(size=rows)) * age),
            "sex": random.choice(["f", "m", None], rows, p=[0.5, 0.45, 0.05]),
            "smokes": 1 * (random.random(rows) < 0.3),
        }
    )


@pytest.mark.parametrize("aggregation", ["masks", "paillier"])
def test_statistics_equal_pandas(aggregation, tmp_path):
    frame = patients()
    describe(frame, aggregation, cross=[("sex", "Smokes")]).save(tmp_path / "saved.json")
    found = unpooled.load(tmp_path / "saved.json")
    summary, numbers = found.summary(), frame.drop(columns="sex")
    centred = numbers - numbers.iloc[1]
    assert summary["count"].tolist() == frame.count().tolist()
    np.testing.assert_allclose(summary.missing_rate, frame.isna().mean())
    np.testing.assert_allclose(summary["mean"].dropna(), numbers.mean(), rtol=1e-13)
    np.testing.assert_allclose(summary.variance.dropna(), centred.var(), rtol=1e-10)
    np.testing.assert_allclose(found.correlations(), centred.corr(), atol=1e-10)
    assert summary.loc["age", ["5%", "50%"]].tolist() == frame.age.quantile([0.05, 0.5]).tolist()
    assert found.histogram("sex").to_dict() == frame.sex.value_counts().to_dict()
    for name in numbers:
        histogram = found.histogram(name)
        expected = pd.cut(frame[name], histogram.index).value_counts(sort=False)
        assert histogram.tolist() == expected.tolist()
        assert len(histogram) >= 2
        assert histogram.min() >= 10
    expected = pd.crosstab(frame.smokes, frame.sex.fillna("z"))
    assert found.crosstab("smokes", "sex").to_numpy().tolist() == expected.to_numpy().tolist()


def test_what_rests_on_few_rows_is_withheld():
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "few": np.where(rows < 4, 5.5, np.nan),
            "lone": np.where(rows == 0, 123.0, 0.0),
            "pay": np.where(rows == 0, 987654.0, rows / 7),
            "same": 0.1,
            "ward": ["secret"] * 3 + ["east"] * 47 + ["west"] * 150,
            "x": rows < 100,
            "y": (rows < 98) | (rows > 150),
        }
    )
    found = describe(frame, quantiles=[0.9999], cross=[("x", "y")])
    summary = found.summary()
    assert summary.loc["few"].drop("kind").isna().all()
    assert summary.loc["lone", ["mean", "variance"]].isna().all()
    assert summary.loc["same", ["mean", "variance"]].tolist() == [pytest.approx(0.1), 0]
    assert summary.loc["pay", "99.99%"] < 30
    assert found.histogram("ward").to_dict() == {"west": 150, "(other)": 50}
    assert found.crosstab("x", "y").isna().all(axis=None)
    assert np.isnan(found.correlations().loc["x", "y"])
    assert not any(word in found.model_dump_json() for word in ("secret", "987654", "5.5,"))


def test_a_few_gaps_are_not_counted():
    frame = patients().assign(sex=lambda frame: frame.sex.fillna("x"))
    frame.loc[:2, ["age", "sex"]] = None
    found = describe(frame, cross=[("age", "smokes"), ("sex", "smokes")])
    for name in ("age", "sex"):
        assert found.summary().loc[name, ["count", "missing", "missing_rate"]].isna().all()
        hidden = found.histogram(name).isna().to_numpy()
        assert hidden.sum() == 1
        assert found.crosstab(name, "smokes")[np.r_[hidden, True]].isna().all(axis=None)
    assert found.histogram("sex").dropna().to_dict() == frame.sex.value_counts()[:2].to_dict()
    assert found.summary()["mean"]["age"] == pytest.approx(frame.age.mean(), rel=1e-13)


def test_two_flags_with_a_small_cell_have_no_correlation_though_no_table_is_asked_for():
    rows = np.arange(200)
    frame = pd.DataFrame(
        {
            "x": 1.0 * (rows < 100),
            "y": 1 + ((rows < 99) | (rows > 150)),
            "z": rows % 2,
            "n": rows / 3,
        }
    )
    expected = frame.corr()
    expected.loc["x", "y"] = expected.loc["y", "x"] = np.nan
    np.testing.assert_allclose(
        describe(frame).correlations().loc[[*frame], [*frame]], expected, atol=1e-12
    )


def pinned(counts, hidden):
    """The small cells whose count follows from the margins and the cells on show."""
    down, across = counts.shape
    sums = np.r_[np.kron(np.eye(down), np.ones(across)), np.kron(np.ones(down), np.eye(across))]
    bounds = [(0, None) if h else (c, c) for c, h in zip(counts.flat, hidden.flat, strict=True)]

    def least(aim):
        return linprog(aim, A_eq=sums, b_eq=sums @ counts.ravel(), bounds=bounds).fun

    aims = np.eye(counts.size)[counts.ravel() < 10]
    return sum(-least(-aim) - least(aim) < 0.5 for aim in aims)


def test_small_cells_do_not_follow_from_the_margins():
    random, exposed, shown = np.random.default_rng(0), 0, 0
    for _ in range(25):
        counts = random.choice([0, 0, 1, 4, 12, 30, 50, 80, 200], random.integers(2, 6, 2))
        counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
        if min(counts.shape) > 1:
            hidden = withheld(counts, 10)
            assert hidden[counts < 10].all()
            assert not pinned(counts, hidden)
            exposed += pinned(counts, counts < 10)
            shown += (~hidden).sum()
    assert exposed  # by withholding the small cells alone
    assert shown


def test_a_table_of_words_alone():
    found = describe(patients()[["sex"]])
    assert found.summary().kind.tolist() == ["category"]
    assert found.correlations().empty


def test_mistakes_are_explained():
    with pytest.raises(SpecError, match="Did you mean 'smokes'"):
        describe(patients(), cross=[("sex", "smoke")])
    with pytest.raises(DataError, match="silos have 5 or more rows"):
        describe(patients(9))
    with pytest.raises(DataError, match="'dose' varies by under 1e-30"):
        describe(patients().assign(dose=lambda frame: frame.dose * 1e-42))
    with pytest.raises(SpecError, match="Ask for that table first"):
        describe(patients()).crosstab("sex", "age")
