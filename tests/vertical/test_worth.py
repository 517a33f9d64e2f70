from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joined_tables import THREE, TWO, Pooled, fit, only_result, people, score, spread
from support import Transcripts, run_task

from unpooled.errors import DataError, SpecError
from unpooled.learning.local import Labels
from unpooled.specs.data import Vertical
from unpooled.specs.summaries import Bins
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.vertical import Correlate, WeighEvidence
from unpooled.wire.codec import encode
from vertical import private_sums
from vertical.banding import merge_small
from vertical.holdout_report import holdout_report

SPEC = BoostedTrees("binary", n_estimators=4, max_depth=3, max_bin=16, learning_rate=0.5)
DATA = Vertical(id="id", label="y")


def test_the_report_of_a_model(tmp_path):
    frame = people(rows=1500)
    sources = spread(frame, TWO, tmp_path)
    model = fit(SPEC, sources, tmp_path, {"holdout": 0.4})
    pooled = Pooled(SPEC, frame[14:], TWO, tmp_path, {"holdout": 0.4})
    scores = score(sources, tmp_path)[0].dropna()
    held = pooled.holdout.set_index("id").assign(score=scores).sort_values("score")

    bands = model.calibration()
    band = np.repeat(bands.index, bands.rows)
    np.testing.assert_allclose(bands.predicted, held.score.groupby(band).mean())
    np.testing.assert_allclose(bands.observed, (held.y == "yes").groupby(band).mean())
    assert 8 <= len(bands) <= 10
    quality = model.quality()
    lift = bands.observed.iloc[-1] / (held.y == "yes").mean()
    assert quality.together["lift"] == pytest.approx(lift)
    assert (quality.change[["auc", "ks", "lift"]] > 0.1).all()
    assert model.calibration(alone=True).rows.sum() == len(held)

    gains = np.zeros(2)
    for tree in pooled.fitted.model.trees:
        np.add.at(gains, 1 * (tree.splits.columns >= 2), tree.gains)
    np.testing.assert_allclose(model.importance()[["bank", "bureau"]], gains / gains.sum())

    assert model.stability(scores.drop(held.index)).psi.sum() == 0
    drift = model.stability(held.score)
    then, now = (
        pd.cut(part, drift.index).value_counts(normalize=True, sort=False)
        for part in (scores.drop(held.index), held.score)
    )
    assert model.psi == pytest.approx(((now - then) * np.log(now / then)).sum())
    assert drift.psi.sum() == pytest.approx(model.psi)
    assert model.stability(scores / 2).psi.sum() > 1


@pytest.mark.parametrize("objective", ["binary", "multiclass", "regression", "poisson"])
@pytest.mark.parametrize("different", [1, 3, 1000])
def test_no_band_rests_on_few_rows_and_no_edge_on_one(objective, different):
    random, rows = np.random.default_rng(different), 160
    means = random.dirichlet([1, 1, 1], different)[random.integers(different, size=rows)].T
    means = means if objective == "multiclass" else means[:1]
    weight = 1.0 * (random.random(rows) < 0.8)
    labels = Labels(random.integers(2, size=rows) * 1.0, weight, None, None, 3, 100)
    held = means[:, 100:]
    report = holdout_report(
        objective, labels, 12, together=held, alone=held, importance={}, training=means[:, :100]
    )
    assert min(band.rows for band in report.bands) >= 12
    assert sum(band.rows for band in report.bands) == weight[100:].sum()
    assert report.population.rows == report.population.count(means.max(axis=0)[:100]).tolist()
    assert min(report.population.rows) >= 12
    assert not np.isin(report.population.edges, means).any()


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 25), st.integers(0, 25), st.booleans()), min_size=1))
def test_merged_bins_are_large_enough_and_ranges_stay_whole(bins):
    counts, ordered = np.array(bins)[:, :2], np.array(bins)[:, 2] == 1
    groups = merge_small(counts, ordered, 10)
    totals = pd.DataFrame(counts).groupby(groups).sum()
    assert list(totals.index) == list(range(len(totals)))
    assert totals.min(axis=None) >= 10 or (len(totals) == 1 and counts.sum(axis=0).min() < 10)
    assert np.count_nonzero(np.diff(groups[ordered])) == max(len(set(groups[ordered])) - 1, 0)
    assert counts.min() < 10 or len(totals) == len(bins)


def test_a_small_class_is_refused_without_its_name(tmp_path):
    frame = people("multiclass")
    frame.loc[100:108, "y"] = "leprosy"
    with pytest.raises(DataError, match=r"fewer than 10.*Merge it") as caught:
        fit(BoostedTrees("multiclass"), spread(frame, TWO, tmp_path), tmp_path)
    assert "leprosy" not in str(caught.value)


def test_a_misspelt_label_is_suggested_to_the_analyst_alone(tmp_path):
    frame, seen = people().rename(columns={"y": "defaulted"}), Transcripts()
    sources = spread(frame, {**THREE, "bank": ["defaulted", "age"]}, tmp_path)
    with pytest.raises(SpecError, match=r"'defualted'. Did you mean 'defaulted'\?$"):
        fit(SPEC, sources, tmp_path, {"label": "defualted"}, observe=seen)
    assert b"defaulted" not in b"".join(b"".join(encode(c.message)) for c in seen["bank"])


def members(name, values):
    """The rows that a bin's name describes."""
    inside = values.isna() & ("(missing" in name)
    if name.startswith("["):
        low, high = map(float, name[1 : name.index(")")].split(","))
        return inside | values.between(low, high, "left")
    return inside | values.isin(name.split(", "))


def test_evidence_is_that_of_the_joined_table_and_hides_small_groups(tmp_path):
    frame, seen = people(rows=1200), Transcripts()
    frame.loc[100:111, ["job", "y"]] = "judge", "yes"
    frame.loc[200:202, "job"] = "smuggler"  # long, or random bytes might spell it
    frame.loc[300:302, "late"] = np.nan
    task = WeighEvidence(data=DATA, spec=Bins())
    found = only_result(run_task(task, spread(frame, THREE, tmp_path), tmp_path, observe=seen))
    joined, bins = frame[21:].replace({"job": {"smuggler": None}}), found.bins()
    positive = joined.y == "yes"
    for (silo, column, name), row in bins.iterrows():
        inside = members(name, joined[column])
        assert column in THREE[silo]
        assert (row.rows, row.positives) == (inside.sum(), positive[inside].sum())
        assert min(row.positives, row.rows - row.positives) >= 10
        assert row.woe == pytest.approx(np.log(inside[~positive].mean() / inside[positive].mean()))
    assert (bins.rows.groupby("column").sum() == len(joined)).all()
    assert 8 <= len(bins.loc["bureau", "debt"]) <= 11
    values = found.information_value().droplevel("silo")
    assert values["region"] < 0.05 < 0.3 < values[["age", "debt", "job", "late"]].min()
    received = b"".join(b"".join(encode(message)) for message in seen.received("bank"))
    assert b"judge" in received
    assert b'"judge"' not in received
    assert b"smuggler" not in received


def test_evidence_reports_its_blocks_of_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(private_sums, "_BLOCK_ROWS", 100)
    task, told = WeighEvidence(data=DATA, spec=Bins()), []

    def start(role, job, task):
        return role(replace(job, progress=lambda *facts: told.append(facts)), task)

    run_task(task, spread(people(), TWO, tmp_path), tmp_path, start=start)
    assert told[-3:] == [("weighing evidence", done, 3) for done in (1, 2, 3)]


def correlations(frame, layout, home, data=DATA):
    return only_result(run_task(Correlate(data=data), spread(frame, layout, home), home))


def test_correlations_are_pearsons(tmp_path):
    frame = people(rows=600).assign(constant=1, once=lambda f: 1 * (f.index == 99))
    frame["income"] = 1e9 - 3e4 * frame.age + 1e5 * frame.late
    layout = {"bureau": ["debt", "job", "income", "once"], "bank": ["y", "age", "constant"]}
    table = correlations(frame, layout | {"telco": ["late"]}, tmp_path).table()
    names = list(table.index.get_level_values("column"))
    assert names == ["age", "debt", "income", "late"]
    joined = frame[21:][names]
    expected = joined.fillna(joined.mean()).corr().to_numpy().copy()
    expected[0, 0] = expected[1:3, 1:3] = expected[3, 3] = np.nan
    np.testing.assert_allclose(table, expected, atol=1e-4)


def test_columns_that_vary_in_their_last_bit_alone_have_their_correlation(tmp_path):
    frame = people(rows=600)
    odd, most = 1.0 * (frame.index % 2), 1.0 * ((frame.index % 2 == 1) | (frame.index % 10 == 0))
    frame = frame.assign(one=2.0**52 + odd, other=2.0**52 + most)
    table = correlations(frame, {"bank": ["y", "one"], "bureau": ["other"]}, tmp_path).table()
    assert table.iloc[0, 1] == pytest.approx(np.corrcoef(odd[14:], most[14:])[0, 1], abs=1e-4)


def test_two_columns_that_differ_in_one_row_do_not_give_away_that_row(tmp_path):
    frame = people()
    frame["probe"] = frame.age + 100 * (frame.index == 50)
    found = correlations(frame, {**TWO, "bank": ["y", "age", "probe"]}, tmp_path)
    with pytest.warns(UserWarning, match="few rows at bank"):
        table = found.table()
    assert table["bank", "age"].equals(table["bank", "probe"])


def test_correlations_need_numbers_and_no_weights(tmp_path):
    with pytest.raises(DataError, match="no column of numbers"):
        correlations(people(), {**TWO, "bureau": ["job"]}, tmp_path)
    with pytest.raises(SpecError, match="exclude="):
        correlations(people(), TWO, tmp_path, Vertical(id="id", label="y", weight="age"))
