"""One schema by name, and bin edges that do not depend on who holds which rows."""

import numpy as np
import pandas as pd
import pytest
from horizontal_support import drive, spread
from support import Transcripts

from horizontal import Algorithm
from horizontal.columns import counting, levels, quantiles, schema
from horizontal.columns.column_names import ColumnTags
from horizontal.core import Call
from unpooled import Horizontal
from unpooled.errors import DataError, Error, PolicyError, SpecError, StoppedError
from unpooled.learning.binning import learn_binning
from unpooled.policy import Policy
from unpooled.wire.codec import encode

STEPS = Algorithm(schema.STEPS, quantiles.STEPS)


def clinics():
    frame = pd.DataFrame(
        {"age": np.arange(60) % 7 + 0.5, "ward": ["East", "West"] * 30, "y": ["No", "Yes"] * 30}
    )
    return {name: frame.copy() for name in "abc"}


def agree(tables, objective="binary", observe=lambda *_: None, **settings):
    data = Horizontal(**{"label": "y", **settings})
    return drive(
        STEPS, lambda silos: schema.agree_schema(silos, objective), tables, data, observe=observe
    )


@pytest.mark.parametrize("aggregation", ["masks", "paillier"])
def test_silos_that_differ_agree_by_name(aggregation):
    tables = clinics()
    tables["a"] = tables["a"].assign(y="No", ward=" east")[["y", "ward", "age"]]
    tables["b"] = tables["b"].astype({"age": str}).rename(columns=str.upper)
    for table, rows in ((tables["a"], 3), (tables["c"], 7)):
        table.loc[: rows - 1, "ward"] = "Süd"  # common only when pooled
    tables["c"].loc[50:58, "ward"] = "Secret"
    agreed = agree(tables, aggregation=aggregation)
    assert [tuple(dict(each).values()) for each in agreed.schema.variables] == [
        ("age", "number", None),
        ("ward", "category", ["east", "süd", "west"]),
    ]
    assert agreed.schema.classes == ["No", "Yes"]
    assert (agreed.rows, agreed.present) == (180, {"age": 180, "ward": 180})
    assert agreed.level_rows == {"ward": [108, 10, 53]}


def test_many_levels_keep_the_commonest_however_they_are_spread():
    words = np.repeat([f"w{number:03}" for number in range(400)], 10 + (np.arange(400) >= 300))
    frame = pd.DataFrame({"word": words, "y": 1.0})
    tables = spread(frame, 3, seed=1)
    (variable,) = agree(tables, "regression", categorical=["word"]).schema.variables
    assert variable.levels == [f"w{number:03}" for number in (*range(155), *range(300, 400))]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="age"), "'age' is missing at c"),
        (lambda table: table.assign(extra=1), "'extra' is missing at a, b"),
        (lambda table: table.drop(columns="y"), "no column 'y'"),
        (lambda table: table.assign(age="old"), "holds text here, and numbers at other"),
        (lambda table: table.assign(age="2024-01-31"), "holds dates here, and numbers at other"),
        (lambda table: table.assign(age=1e31), "'age' has a value beyond"),
        (lambda table: table.assign(age=np.inf), "'age' has an infinite value"),
        (lambda table: table.assign(y=None), "a missing label"),
        (lambda table: table.assign(y="Maybe"), "3 or more classes"),
        (lambda table: table.assign(y=["Maybe"] + ["No"] * 59), "too rare"),
    ],
)
def test_tables_that_do_not_fit_are_refused(change, message):
    tables = clinics()
    tables["c"] = change(tables["c"])
    with pytest.raises(DataError, match=message):
        agree(tables)


def test_settings_that_do_not_fit_are_refused():
    with pytest.raises(SpecError, match=r"exclude= names 'wart'.*Did you mean 'ward'"):
        agree(clinics(), exclude=["wart"])
    with pytest.raises(DataError, match="only one class"):
        agree({name: table.assign(y="No") for name, table in clinics().items()})
    weighted = {name: table.assign(w=int(name != "c")) for name, table in clinics().items()}
    with pytest.raises(DataError, match="Only 2 silos have 5 or more rows"):
        agree(weighted, weight="w")
    assert agree(clinics(), positive="no").schema.classes == ["Yes", "No"]


def totals_of(tables, data, complete=False, **options):
    """The steps that were summed, and the schema or the refusal."""
    seen = Transcripts()
    try:
        outcome = drive(
            STEPS,
            lambda silos: schema.agree_schema(silos, "binary", complete),
            tables,
            data,
            observe=seen,
            **options,
        )
    except (DataError, PolicyError) as error:
        outcome = error
    return {str(call.step).split(".")[-1] for call in seen.received("b", Call)}, outcome


@pytest.mark.parametrize(
    ("cells", "aggregation"),
    [
        ([None, None, "own"], "masks"),
        ([None, "own", "patchy"], "masks"),
        ([None, "own", "own", "own"], "masks"),  # its gaps are just one silo's rows
        (["North", "South", "south"], "masks"),
        ([1, 2, 3], "paillier"),
    ],
)
def test_a_column_that_sets_silos_apart_needs_consent(cells, aggregation):
    table, data = clinics()["a"], Horizontal(label="y", aggregation=aggregation)
    columns = {"own": table.age, "patchy": table.age[5:]}
    tables = {s: table.assign(x=columns.get(c, c)) for s, c in zip("abcd", cells, strict=False)}
    steps, refusal = totals_of(tables, data)
    assert "Totals by 'x' would be those of fewer than 3 silos" in str(refusal)
    assert not steps & {"_adopt", "_count"}
    steps, agreed = totals_of(tables, data, policy=Policy(disclosures=["site_terms"]))
    assert "x" in agreed.schema.names
    assert steps >= {"_adopt", "_count"}


def test_columns_that_set_no_silo_apart_pass():
    table = clinics()["a"].assign(same=0.1, word="x", void=None, few=None, lacking=None)
    tables = {silo: table.assign(lacking=table.age[5:]) for silo in "bcd"}
    tables["a"] = table.assign(word=" X", few=table.age[:4])
    assert agree(tables).present["lacking"] == 165


def test_rows_at_too_few_silos_are_not_counted():
    tables = clinics()
    tables["a"] = tables["a"].assign(age=None)
    steps, refusal = totals_of(tables, Horizontal(label="y"), complete=True)
    assert "Only 2 silos have 5 or more rows" in str(refusal)
    assert "_count_rows" not in steps


def test_dropping_all_of_a_silos_rows_is_a_new_roster(tmp_path):
    tables, data = clinics(), Horizontal(label="y")
    tables["d"] = tables["a"].assign(age=lambda t: t.age[:30], ward=lambda t: t.ward[30:])
    assert totals_of(tables, data, home=tmp_path)[1].rows == 240
    assert "new_roster" in str(totals_of(tables, data, True, home=tmp_path)[1])
    consent = Policy(disclosures=["new_roster"])
    assert totals_of(tables, data, True, home=tmp_path, policy=consent)[1].rows == 180


def test_none_is_a_level_even_at_a_silo_that_has_no_other():
    tables = {s: t.assign(harm=["none", "mild"] * 30) for s, t in clinics().items()}
    tables["a"] = tables["a"].assign(harm="None")
    _, agreed = totals_of(tables, Horizontal(label="y"), complete=True)
    assert (agreed.rows, agreed.level_rows["harm"]) == (180, [60, 120])


@pytest.mark.parametrize("protected", [True, False])
@pytest.mark.parametrize(("aggregation", "driver"), [("masks", "coordinator"), ("paillier", "a")])
def test_the_driver_learns_no_rare_level(aggregation, driver, protected, monkeypatch):
    tables, seen, spelt = clinics(), Transcripts(), []
    tables["c"].loc[:8, "ward"] = "leprosy"
    common_levels = levels.common_levels

    def spy(silos, *names):
        silos.min_rows = silos.min_rows if protected else 1
        spelt.extend(found := common_levels(silos, *names))
        return found

    monkeypatch.setattr(levels, "common_levels", spy)
    agree(tables, aggregation=aggregation, observe=seen)
    assert ("leprosy" in spelt[0]) != protected
    received = seen.received(driver)
    assert b"leprosy" not in b"".join(part for message in received for part in encode(message))
    assert "TagKey" not in {type(message).__name__ for message in received}
    assert "TagKey" in {type(message).__name__ for message in seen.received("c")}


def test_long_classes_are_spelt_whole():
    words = ["é" * 8 + "x" * 30, "é" * 8]
    tables = {silo: table.assign(y=words * 30) for silo, table in clinics().items()}
    assert agree(tables, exclude=["ward"]).schema.classes == words[::-1]


def test_levels_that_draw_one_tag_stop_the_job(monkeypatch):
    def alike(site, words):
        return 1 + np.array([word.endswith("west") for word in words]) / 2

    monkeypatch.setattr(levels, "tags", alike)
    with pytest.raises(StoppedError, match="same random tag"):
        drive(STEPS, lambda silos: levels.common_levels(silos, ["ward"]), clinics())


def test_tags_are_new_in_every_job():
    def column_tags():
        agree(clinics(), observe=(seen := Transcripts()))
        return set(seen.received("coordinator", ColumnTags)[0].tags)

    assert not column_tags() & column_tags()


def awkward_columns(rows=6000):
    random = np.random.default_rng(0)
    normal = random.normal(size=rows)
    return pd.DataFrame(
        {
            "normal": normal,
            "tight": 1.7e9 + normal / 1000,
            "tiny": normal * 1e-25,
            "tails": random.standard_cauchy(rows) ** 3,
            "zeros": np.where(random.random(rows) < 0.9, -0.0, np.exp(normal)),
            "tenths": random.integers(-5, 6, rows) / 10,
            "gaps": np.where(normal > 0, np.nan, normal),
            "constant": 3.3,
            "empty": np.nan,
        }
    )


def edges_of(tables, max_bin=32, **options):
    names = list(next(iter(tables.values())))
    found = drive(STEPS, lambda s: quantiles.bin_edges(s, names, max_bin), tables, **options)
    return dict(zip(names, found, strict=True))


def test_edges_are_the_same_however_the_rows_are_spread():
    frame = awkward_columns()
    in_order = frame.sort_values("normal")
    one = edges_of(spread(frame, 5))
    other = edges_of({"a": in_order[:1], "b": in_order[1:4000], "c": in_order[4000:]})
    assert all(np.array_equal(one[name], other[name]) for name in frame)


def test_edges_are_close_to_pooled_ones_and_spare_the_extremes():
    frame, seen = awkward_columns(), Transcripts()
    for name, edges in edges_of(spread(frame), observe=seen).items():
        values = frame[name].dropna().to_numpy()
        ours, pooled = (
            np.bincount(each.searchsorted(values, "right"))
            for each in (edges, learn_binning(values, 32).edges)
        )
        assert abs(len(ours) - len(pooled)) <= 1, name
        assert (ours >= 10).all()
        assert (np.sort(ours)[-2:] <= 1.5 * np.sort(pooled)[-2:]).all(), name
    assert len(seen.received("s0", Call)) <= 30


def test_cells_hold_exactly_their_rows_however_many_ways_they_are_split():
    frame, random = awkward_columns(500), np.random.default_rng(1)

    def driver(silos):
        silos.broadcast(quantiles._sort, list(frame))
        return counting.survey(silos, frame.shape[1], lambda c: random.uniform(0.9, 9, len(c.rows)))

    for name, cells in zip(frame, drive(STEPS, driver, spread(frame)).by_column(9), strict=True):
        values = frame[name].dropna().to_numpy()[:, None]
        inside = (cells.low <= values) & (values <= cells.high)
        assert (inside.sum(axis=1) == 1).all(), name
        assert np.array_equal(inside.sum(axis=0), cells.rows), name
        assert (np.diff(cells.low) > 0).all(), name


def test_a_cell_of_no_column_counts_nothing():
    def driver(silos):
        silos.broadcast(quantiles._sort, ["x"])
        one = np.ones(1, np.int64)
        return silos.sum(counting._count, one, np.zeros(1, np.uint64), 64 * one, 4 * one)

    counts, beyond = drive(STEPS, driver, spread(pd.DataFrame({"x": np.arange(100.0)})))
    assert not np.r_[counts, beyond].any()


@pytest.mark.parametrize("step", ["cells", "letters"])
def test_a_silo_refuses_a_sum_that_would_fill_its_memory(step):
    def driver(silos):
        zero, forty = np.zeros(1, np.int64), np.full(1, 40)
        if step == "letters":
            return silos.sum(levels._letters, zero, 1 << forty)
        return silos.sum(counting._count, zero, zero.view(np.uint64), forty, forty)

    with pytest.raises(Error, match=r"too many ways|bytes of text"):
        drive(STEPS, driver, spread(pd.DataFrame({"x": np.arange(100.0)})))


def test_few_distinct_values_get_a_bin_each():
    frame = awkward_columns()[["tenths"]]
    bins = edges_of(spread(frame))["tenths"].searchsorted(np.arange(-5, 6) / 10, "right")
    assert bins.tolist() == list(range(11))


@pytest.mark.parametrize("min_rows", [1, 10])
def test_quantiles_are_within_twice_min_rows_ranks(min_rows):
    frame, shares = awkward_columns(999).drop(columns="empty"), [0.05, 0.33, 0.5, 0.9]
    found = drive(
        STEPS,
        lambda silos: quantiles.quantiles(silos, list(frame), shares),
        spread(frame),
        policy=Policy(min_rows=min_rows),
    )
    for name, ours in zip(frame, found, strict=True):
        values = frame[name].dropna().to_numpy()
        slack = 2 * (min_rows - 1) / (len(values) - 1)
        low, high = (np.quantile(values, np.add(shares, way * slack)) for way in (-1, 1))
        rounding = 1e-14 * np.abs(ours)
        assert ((low - rounding <= ours) & (ours <= high + rounding)).all(), name


def test_many_quantiles_do_not_list_the_rows():
    frame = pd.DataFrame({"x": np.random.default_rng(0).normal(size=101)})
    shares = np.arange(1, 100) / 100
    (found,) = drive(STEPS, lambda s: quantiles.quantiles(s, ["x"], shares), spread(frame))
    bends = np.flatnonzero(np.abs(np.diff(found, 2)) > 1e-9)
    assert len(bends) > 5
    assert np.diff(bends).min() >= 10
    assert (np.diff(found) >= 0).all()


def test_the_driver_cannot_tell_that_one_row_is_exactly_at_a_cells_bound():
    def totals(first):
        frame = pd.DataFrame({"x": [first, *np.linspace(65, 120, 29)]})

        def driver(silos):
            silos.broadcast(quantiles._sort, ["x"])
            cell = np.array([64.0]).view(np.uint64) + np.uint64(1 << 63)
            return silos.sum(counting._count, np.array([0]), cell, np.array([52]), np.array([4]))

        counts, beyond = drive(STEPS, driver, spread(frame))
        assert beyond[0] > 2**32
        return counts.tolist()

    assert totals(64.0) == totals(64.5)


@pytest.mark.parametrize("aggregation", ["masks", "paillier"])
def test_a_silo_that_subtracts_its_own_part_is_left_with_ten_rows(aggregation):
    def cut_to(rows):
        return clinics() | {name: clinics()[name][:rows] for name in "bc"}

    assert agree(cut_to(5), aggregation=aggregation).rows == 70
    with pytest.raises(DataError, match="Only 1 silos have 5 or more rows"):
        agree(cut_to(4), aggregation=aggregation)
    sparse = clinics()
    for name in "bc":
        sparse[name].loc[2:, "age"] = np.nan
    with pytest.raises(PolicyError, match="Totals by 'age'"):
        agree(sparse, aggregation=aggregation)
