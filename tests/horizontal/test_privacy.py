import datetime
import itertools
import math
import threading
import zlib
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from horizontal_support import run, spread
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import norm
from sklearn.metrics import log_loss, roc_auc_score
from support import Transcripts

from horizontal.private import clipping, noise
from horizontal.private.accounting import epsilon_of, rho_of
from horizontal.private.clipping import UNIT
from unpooled import (
    BoostedTrees,
    Ditto,
    FedAvg,
    FedSGD,
    Horizontal,
    LinearModel,
    LinearSVM,
    Median,
    NeuralNetwork,
    Privacy,
    RandomForest,
    Vertical,
    load,
)
from unpooled.analyst.fitting import task_for
from unpooled.analyst.private import privately
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.policy import Policy
from unpooled.simulation import Fault, Simulation
from unpooled.specs.summaries import Statistics
from unpooled.tasks.horizontal import Describe

LEVELS = {"kind": ["a", "b", "c"]}
BOUNDS = {"x": (-4, 4), "year": (1990, 2030), "amount": (-5, 15), "visits": (0, 10)}
POLICY = Policy(disclosures=("dropouts",))
LATER = ("day", datetime.date(2024, 10, 1))
LABELS = {"binary": "y", "multiclass": "kind", "regression": "amount", "poisson": "visits"}


def people(rows, seed=0):
    random = np.random.default_rng(seed)
    x, kind = random.normal(size=rows), random.integers(3, size=rows)
    return pd.DataFrame(
        {
            "x": x + (kind == 2),
            "year": random.integers(2000, 2020, rows),
            "kind": np.array(LEVELS["kind"])[kind],
            "day": np.datetime64("2024-01-01") + random.integers(365, size=rows),
            "amount": 5 + 2 * x + random.normal(size=rows),
            "visits": random.poisson(np.exp(0.5 * x)),
            "y": 1 * (2 * x + (kind == 1) + random.logistic(size=rows) > 0),
        }
    )


def private(spec, strategy=None, epsilon=5, holdout=LATER, aggregation="masks", **settings):
    data = Horizontal(holdout=holdout, exclude="day", aggregation=aggregation)
    privacy = Privacy(epsilon, **{"levels": LEVELS, **settings})
    if isinstance(spec, Statistics):
        return privately(Describe(spec=spec, data=data), privacy)
    data = data.model_copy(update={"label": LABELS[spec.objective]})
    return privately(task_for(spec, data, strategy), privacy)


class Tap:
    """Notes each silo's sums and noise scales. It can answer with another run's noisy sums."""

    def __init__(self, monkeypatch):
        self._here, release, self._add = threading.local(), noise.release, noise._add_noise

        def noting(site, *arguments, rows="training", **options):
            self._here.key = site.job.me, rows
            return release(site, *arguments, rows=rows, **options)

        monkeypatch.setattr(noise, "release", noting)
        monkeypatch.setattr(noise, "_add_noise", self._add_noise)

    def run(self, task, tables, answers=None, **options):
        self.sums, self.scales, self.noisy = (defaultdict(list) for _ in range(3))
        self._answers = answers
        return run(task, tables, policy=POLICY, **options)

    def _add_noise(self, total, scale):
        key = self._here.key
        noisy = (
            self._answers[key][len(self.sums[key])] if self._answers else self._add(total, scale)
        )
        for kept, value in ((self.sums, total), (self.scales, scale), (self.noisy, noisy)):
            kept[key].append(value)
        return noisy


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    """Noise of the right scale that is the same in every run. `monkeypatch.undo` ends that."""

    def add(total, scale):
        random = np.random.default_rng(zlib.crc32(total.tobytes()))
        return total + random.normal(0, scale, total.shape).astype(np.int64)

    monkeypatch.setattr(noise, "_add_noise", add)


@pytest.fixture
def tap(monkeypatch, seeded):
    return Tap(monkeypatch)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.01, 1e-12), (0.5, 1e-6), (3, 1e-5), (50, 0.01)])
def test_rho_lies_between_a_textbook_bound_and_the_exact_gaussian_curve(epsilon, delta):
    rho = rho_of(epsilon, delta)
    mu = math.sqrt(2 * rho)  # Balle and Wang, arXiv 1805.06530, Theorem 8
    exact = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert delta / 100 < exact <= delta
    assert epsilon < rho + 2 * math.sqrt(rho * math.log(1 / delta))  # Bun and Steinke's
    assert epsilon_of(rho, delta) == pytest.approx(epsilon)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(arrays(np.float64, st.tuples(st.integers(1, 9), st.integers(1, 6))), st.integers(1, 50))
def test_any_row_moves_a_clipped_sum_by_at_most_one_unit(vectors, tables):
    cells, factor = np.arange(vectors.shape[1]) % 2, clipping.factor(vectors)
    rest = clipping.factor(vectors[:, 1:])
    moved = clipping.products(factor, factor) - clipping.products(rest, rest)
    assert np.square(moved).sum() <= UNIT**2
    moved = clipping.by_cell(vectors, cells, 2, tables)
    moved -= clipping.by_cell(vectors[:, 1:], cells[1:], 2, tables)
    assert tables * np.square(moved).sum() <= UNIT**2


EXTREME_ROWS = [
    "1e29,-1e29,unheard of,2024-01-01,-1e29,1e29,1",
    "inf,many,,never,1e6,-5,0",
    "-50,2029,c,2024-12-31,1e9,1e9,1",  # held out
    '1e9,"2,010",a,2024-01-01,5 kg,1,1',
]
JOBS = {
    "statistics": (Statistics(cross=[("kind", "x")]), None),
    "trees": (BoostedTrees("binary", n_estimators=4), None),
    "counts' trees": (BoostedTrees("poisson", n_estimators=3), None),
    "classes' trees": (BoostedTrees("multiclass", n_estimators=3), None),
    "regression": (LinearModel("regression"), FedSGD(rounds=3)),
    "svm": (LinearSVM(), FedAvg(rounds=3)),
    "ditto": (LinearModel("poisson"), Ditto(rounds=2)),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_row_moves_each_sum_by_one_unit_and_nothing_else_at_all(job, tap, tmp_path):
    """With the noisy sums pinned, all that the driver receives must be the same."""
    task, tables, seen = private(*JOBS[job]), spread(people(3000)), Transcripts()
    plain = tables["s0"].to_csv(index=False)
    (path := tmp_path / "s0.csv").write_text(plain)
    result = tap.run(task, tables | {"s0": path}, observe=seen)
    sums, answers = tap.sums, tap.noisy

    received = [type(message).__name__ for message in seen.received("coordinator")]
    released = sum(map(len, sums.values()))
    if task.deadline is None:  # Besides the noisy sums, there is only the headers' digest.
        assert sorted(received) == ["Minimums"] * 3 + ["Names"] * 3 + ["Part"] * (3 + released)
    longest = 0
    for number, row in enumerate(EXTREME_ROWS):
        (path := tmp_path / f"{number}.csv").write_text(plain.replace("\n", f"\n{row}\n", 1))
        again = tap.run(task, tables | {"s0": path}, answers)
        assert again.model_dump_json(exclude={"history"}) == result.model_dump_json(
            exclude={"history"}
        )
        moves = {
            key: [int(np.square(a - b).sum()) for a, b in zip(sums[key], found, strict=True)]
            for key, found in tap.sums.items()
        }
        assert sum(map(any, moves.values())) <= 1  # one silo's training rows, or its held ones
        longest = max(longest, *itertools.chain(*moves.values()))
    assert 0.99 * UNIT**2 < longest <= UNIT**2


def test_one_word_among_numbers_changes_no_other_rows_level(tap, tmp_path):
    levels, sums = {"children": ["none", 1, "2+", "nan"]}, []
    task = privately(Describe(spec=Statistics(), data=Horizontal()), Privacy(50, levels=levels))
    for number, more in enumerate(["", "2+\n"]):
        (path := tmp_path / f"{number}.csv").write_text("children\n" + "none\n1\n" * 50 + more)
        found = tap.run(task, dict.fromkeys(["s0", "s1", "s2"], path))
        assert found.histogram("children")["none"] == pytest.approx(150, abs=3)
        sums.append(tap.sums["s0", "training"][0])
    assert np.square(sums[1] - sums[0]).sum() <= UNIT**2


@pytest.mark.parametrize("job", ["trees", "classes' trees", "ditto"])
def test_a_silo_with_no_training_row_does_not_show_by_failing(job):
    tables = spread(people(3000))
    tables["s3"] = people(1).assign(day=np.datetime64("2024-12-31"))
    assert run(private(*JOBS[job]), tables, policy=POLICY).rows == pytest.approx(2250, abs=250)


def test_a_whole_silo_moves_each_sum_by_one_unit(tap):
    spec, tables = NeuralNetwork("binary", hidden=(4,)), spread(people(600))
    task = private(spec, FedAvg(rounds=3), 20, holdout=None, unit="silo", clip=0.01, bounds=BOUNDS)
    model = tap.run(task, tables)
    sums, flipped = tap.sums["s0", "training"], tables["s0"].eval("y = 1 - y")
    again = tap.run(task, tables | {"s0": flipped}, tap.noisy)
    moves = np.square(np.subtract(sums, tap.sums["s0", "training"])).sum(axis=(1, 2))
    assert len(moves) == 3
    assert 0.5 * UNIT**2 < moves.max() <= UNIT**2
    assert (again.parameters == model.parameters).all()
    assert model.rows == 0


def test_with_the_silo_as_unit_the_default_clip_learns_or_the_job_is_refused():
    frame = people(1200)
    tables = {f"s{number}": frame[number::12] for number in range(12)}
    settings = {"holdout": None, "unit": "silo", "bounds": BOUNDS}
    strategy = FedAvg(rounds=20, epochs=1, deadline=None)
    model = run(private(LinearModel("binary"), strategy, 4, **settings), tables)
    assert log_loss(frame.y, model.predict(frame)) < 0.6
    with pytest.raises(SpecError, match="would drown"):
        run(private(LinearModel("binary"), strategy, 1, **settings), tables)


@pytest.mark.parametrize(
    ("kind", "deadline", "sharers"), [("split", None, 5), ("split", 60, 3), ("full", 60, 1)]
)
def test_the_fewest_silos_less_one_add_all_the_noise_that_epsilon_needs(
    kind, deadline, sharers, tap
):
    task = private(
        LinearModel("binary"), FedSGD(rounds=4, deadline=deadline), noise=kind, bounds=BOUNDS
    )
    tap.run(task, spread(people(3000), 6))
    first, *rounds = tap.scales["s0", "training"]
    everyone = 5 if kind == "split" else 1
    spent = sum(
        UNIT**2 / (2 * n * s**2) for n, s in [(everyone, first), *((sharers, s) for s in rounds)]
    )
    assert 0.9999 < spent / rho_of(5, 1e-6) <= 1


def test_the_totals_carry_noise_of_that_scale(monkeypatch):
    monkeypatch.undo()
    levels = {f"c{number}": list(range(255)) for number in range(4)}
    task = privately(Describe(spec=Statistics(), data=Horizontal()), Privacy(1, levels=levels))
    found = run(task, spread(pd.DataFrame(dict.fromkeys(levels, [0] * 30))))
    # Four tables take 85% of ρ, three silos add the noise of two, and half is cut off at zero.
    expected = math.sqrt(4 / (2 * 0.85 * rho_of(1, 1e-6)) * 3 / 2 / 2)
    empty = np.array([column.histogram[1:] for column in found.columns])
    assert np.sqrt(np.square(empty).mean()) == pytest.approx(expected, rel=0.2)  # 5.7 deviations


def test_no_noisy_sum_is_made_before_it_is_paid_for(tap):
    def refuse(share):
        raise PolicyError("It is spent.")

    def start(role, job, task):
        return role(replace(job, charge=refuse), task)

    with pytest.raises(PolicyError, match="spent"):
        tap.run(private(Statistics()), spread(people(300)), start=start)
    assert not tap.sums


def test_another_attempt_gets_the_same_answers_and_no_new_ones(tap, tmp_path):
    tables = spread(people(3000))
    task = private(BoostedTrees("binary", n_estimators=3), holdout=0.3)
    first, second = (tap.run(task, tables, home=tmp_path) for _ in range(2))
    assert first.model_dump_json() == second.model_dump_json()
    assert not tap.sums
    task = private(LinearModel("binary"), FedSGD(rounds=3))
    tap.run(task, tables, home=tmp_path / "averaged")
    next(tmp_path.glob("averaged/coordinator/jobs/*/rounds.checkpoint")).unlink()
    with pytest.raises(PolicyError, match="more sums than its ε pays for"):
        tap.run(task, tables, home=tmp_path / "averaged")
    assert not tap.sums


def test_a_round_that_was_cut_short_is_not_asked_for_again(monkeypatch, tmp_path):
    tables, task = (
        spread(people(3000)),
        private(LinearModel("binary"), FedSGD(rounds=4, deadline=None)),
    )
    with monkeypatch.context() as patch:
        patch.setattr("horizontal.private.averaging._rate", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(task, tables, tmp_path)
    assert run(task, tables, tmp_path).history["silos"] == [0, 3, 3, 3]


def test_statistics_are_near_those_of_pandas():
    frame = people(9000)
    frame.loc[::3, "amount"] = np.nan
    dates = {"day": (datetime.date(2024, 1, 1), datetime.date(2025, 1, 1))}
    task = Describe(spec=Statistics(cross=[("kind", "y")]), data=Horizontal())
    privacy = Privacy(50, levels=LEVELS | {"y": [0, 1]}, bounds=dates)
    found = run(privately(task, privacy), spread(frame))
    numbers = frame[["amount", "x", "year"]]
    summary, truth = found.summary().loc[numbers.columns], numbers.describe().T
    for name in ("mean", "std", "25%", "50%"):
        assert ((summary[name] - truth[name]).abs() < 0.2 * truth["std"]).all()
    assert abs(summary["count"] - truth["count"]).max() < 30
    assert found.summary().loc["day", "std"] == pytest.approx(365 / 12**0.5, rel=0.05)
    assert found.correlations().loc["x", "visits"] == pytest.approx(
        frame.x.corr(frame.visits), abs=0.05
    )
    crossed = found.crosstab("kind", "y").to_numpy(int)[:3, :2]
    assert abs(crossed - pd.crosstab(frame.kind, frame.y).to_numpy()).max() < 30
    assert 1950 < found.privacy.bounds["year"][0] <= 2000


def test_a_thin_tail_counts_in_the_mean_or_is_reported_as_clipped():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.uniform(0, 100, (30_000, 16))).add_prefix("c")
    frame.iloc[:130, 0] = frame.iloc[-130:, 1] = 10_000
    task = Describe(spec=Statistics(), data=Horizontal())
    summary = run(privately(task, Privacy(1, bounds={"c1": (0, 100)})), spread(frame)).summary()
    assert summary.high["c0"] >= 10_000
    assert summary.clipped["c1"] == pytest.approx(130, abs=60)
    errors = (summary["mean"] - frame.mean()).drop("c1") / summary.mean_noise.drop("c1")
    assert 0.4 < np.sqrt(np.square(errors).mean()) < 2
    assert abs(errors["c0"]) < 4


@pytest.mark.parametrize("bounds", [{}, BOUNDS])
def test_numbers_that_do_not_read_are_not_taken_for_gaps(bounds):
    frame = people(3000).eval("amount = 150 * amount")
    frame["amount"] = frame.amount.map("{:,.0f}".format)
    with pytest.raises(DataError, match=r"\['amount'\] hold cells like 1,234"):
        run(private(Statistics(), epsilon=20, bounds=bounds), spread(frame))


@pytest.mark.parametrize("spec", [BoostedTrees("binary", n_estimators=40), LinearModel("binary")])
def test_a_model_learns_and_its_noisy_metrics_are_true(spec, tmp_path):
    frame, strategy = people(9000), FedSGD(rounds=30) if isinstance(spec, LinearModel) else None
    model = run(private(spec, strategy, epsilon=20), spread(frame), policy=POLICY)
    model.save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    later = frame[frame.day >= "2024-10-01"]
    auc = roc_auc_score(later.y, model.predict(later))
    assert auc > 0.82
    assert model.metrics["auc"] == pytest.approx(auc, abs=0.03)
    assert "ε = 20" in model.learned()["everyone"]


def test_ditto_goes_on_without_silos_and_leaves_personal_models():
    frame = people(6000)
    silos = {f"s{number}": frame[number::6] for number in range(6)}
    silos["s0"] = silos["s0"].eval("y = 1 - y")
    with Simulation(silos, [Fault(["s1"], dropout=0.5)]) as simulation:
        data, privacy = Horizontal(label="y", exclude="day"), Privacy(20, levels=LEVELS)
        strategy = Ditto(rounds=15, strength=0.01)
        model = simulation.fit(LinearModel("binary"), data, strategy=strategy, privacy=privacy)
        own = simulation.personal(model)["s0"]
    assert set(model.history["silos"]) == {5, 6}
    assert roc_auc_score(frame.y, model.predict(frame)) > 0.8
    assert roc_auc_score(1 - frame.y, own.predict(frame)) > 0.8


def test_it_runs_under_paillier():
    task = private(Statistics(bins=2), bounds=BOUNDS, holdout=None, aggregation="paillier")
    assert run(task, spread(people(3000))).rows == pytest.approx(3000, abs=200)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"levels": {}}, r"\['kind'\] hold text"),
        ({"levels": {"kind": ["q", "r"]}}, r"\['kind'\] hold next to nothing"),
        ({"levels": LEVELS | {"y": ["no", 1]}}, "the label 'y' is missing"),
        ({"levels": {"knid": ["a"]}}, "Did you mean 'kind'"),
        ({"unit": "silo", "holdout": None}, "'year'] have neither bounds nor levels"),
    ],
)
def test_what_must_be_public_is_named(settings, words):
    with pytest.raises(DataError, match=words):
        run(private(LinearModel("binary"), epsilon=20, **settings), spread(people(3000)))


def test_names_that_not_all_silos_have_stay_at_home():
    tables, seen = spread(people(300)), Transcripts()
    tables["s1"] = tables["s1"].rename(columns={"x": "Ada Lovelace"})
    with pytest.raises(DataError, match="differ in columns"):
        run(private(Statistics()), tables, observe=seen)
    assert "Ada" not in repr(seen.received("coordinator"))


@pytest.mark.parametrize(
    ("spec", "strategy", "data", "words"),
    [
        (BoostedTrees("binary", early_stopping_rounds=5), None, {}, "early_stopping_rounds"),
        (BoostedTrees("binary"), None, {"weight": "w"}, "weight"),
        (RandomForest("binary"), None, {}, "no private fit"),
        (LinearModel("binary", site_terms=True), None, {}, "site_terms"),
        (LinearModel("binary"), FedAvg(robust=Median()), {}, "robust"),
        (NeuralNetwork("binary"), FedAvg(), {}, 'unit="silo"'),
        (LinearModel("binary"), None, {"id": "id"}, "Horizontal data only"),
    ],
)
def test_what_cannot_be_private_is_refused(spec, strategy, data, words):
    data = (Vertical if "id" in data else Horizontal)(label="y", **data)
    with pytest.raises(SpecError, match=words):
        privately(task_for(spec, data, strategy), Privacy(1))
