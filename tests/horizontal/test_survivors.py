"""Rounds that go on without a silo, with every party a thread."""

import threading
from contextlib import suppress
from typing import ClassVar

import horizontal_support
import numpy as np
import pandas as pd
import pytest
from support import Transcripts

from horizontal import roles
from horizontal.columns import schema
from horizontal.core import Algorithm, SiloLostError, Site
from horizontal.sums import double_masking
from horizontal.sums.double_masking import Survivors, Unmasking
from horizontal.sums.secure_sum import Masks, Part
from horizontal.worker import Here, Turnout, serve_round
from unpooled import FedSGD, Horizontal, LinearModel
from unpooled.analyst.fitting import task_for
from unpooled.arrays import Floats, Record
from unpooled.errors import PolicyError, ProtocolError, SpecError, StoppedError
from unpooled.job import Job
from unpooled.party import going_on
from unpooled.policy import Policy
from unpooled.tables import write_parquet
from unpooled.tasks.horizontal import HorizontalTask
from unpooled.wire import relay
from unpooled.wire.memory import run_parties

STEPS = Algorithm(schema.STEPS)
CONSENT = Policy(disclosures=("dropouts",))
ALL = tuple(f"s{number}" for number in range(6))
WOKEN = threading.Event()


class Rounds(HorizontalTask):
    algorithm: ClassVar[str] = "horizontal_support:on_trial"
    seconds: float | None = 600
    share: float = 0

    @property
    def deadline(self):
        return self.seconds

    @property
    def quorum(self):
        return self.share


class Named(Record):
    name: str


def part_of(silo, number):
    random = np.random.default_rng([int(silo[1:]), number])
    return random.integers(-(2**30), 2**30, 7) / 1024, int(random.integers(-1000, 1000))


def total_of(silos, number):
    floats, integers = zip(*(part_of(silo, number) for silo in silos), strict=True)
    return np.sum(floats, axis=0), sum(integers)


@STEPS.step
def update(site: Site, number: int) -> tuple[Floats, int]:
    return part_of(site.job.me, number)


@STEPS.step
def sleepy(site: Site) -> int:
    if site.job.me == "s1":
        WOKEN.wait()
    return 1


@STEPS.step
def least(site: Site) -> int:
    return site.least


@STEPS.step
def withholding(site: Site, silos: tuple[str, ...]) -> int:
    site.withholds = site.job.me in silos
    return 1


@STEPS.revealing_step(None)
def name(site: Site) -> Named:
    return Named(name=site.job.me)


@pytest.fixture
def run(tmp_path):
    """Runs a driver. `dies` gives, by silo, the kind and number of the message that it dies at."""

    def run(driver, misses=None, dies=None, absent=(), rows=None, policy=CONSENT, **task):
        horizontal_support.on_trial = algorithm = Algorithm(STEPS)
        algorithm.driver(lambda silos, task: [driver(silos)])
        task, seats = Rounds(**{"data": Horizontal()} | task), {}
        run.seen, run.noted = Transcripts(), []

        def observe(party, crossing):
            run.seen(party, crossing)
            kind, number = (dies or {}).get(party, ((), 0))
            if sum(isinstance(each.message, kind) for each in run.seen[party]) > number:
                seats[party].relay.drop(party)

        def play(links):
            me, seats[links.me] = links.me, links.transport
            (home := tmp_path / me).mkdir(exist_ok=True)
            count = (rows or {}).get(me, 20)
            frame = pd.DataFrame({"x": np.arange(count), "c": (["u", "v"] * count)[:count]})
            write_parquet(frame, home / "train.parquet")
            job = Job(
                id="0" * 32,
                silos=ALL,
                links=links,
                policy=policy,
                source=lambda _: home / "train.parquet",
                datasets={},
                unseal=bytes,
                progress=lambda *_: None,
                models=home / "models",
                working=home / "job",
                record=lambda event, **facts: run.noted.append((me, facts["silos"])),
            )
            if me == "coordinator":
                return roles.coordinator(job, task)[0]
            try:
                return roles.silo(job, task, lambda number: me in (misses or {}).get(number, ()))
            except StoppedError:
                return None

        parties = [party for party in (*ALL, "coordinator") if party not in absent]
        return run_parties(dict.fromkeys(parties, play), observe)["coordinator"]

    return run


def rounds(count):
    return lambda silos: [silos.sum_of_survivors(update, ALL, number) for number in range(count)]


def assert_totals(results, expected):
    assert [alive for _, alive in results] == expected
    for number, (total, alive) in enumerate(results):
        np.testing.assert_equal(total, total_of(alive, number) if alive else None)


def without(*silos):
    return tuple(silo for silo in ALL if silo not in silos)


def test_totals_are_exact_for_random_losses(run):
    lost = np.random.default_rng(0).random((30, len(ALL))) < 0.35
    misses = {number: tuple(np.array(ALL)[row]) for number, row in enumerate(lost)}
    expected = [without(*gone) if len(gone) <= 3 else () for gone in misses.values()]
    assert {(), ALL} < set(expected)
    assert_totals(run(rounds(30), misses), expected)


@pytest.mark.parametrize(
    ("kind", "second"),
    [(Turnout, without("s2")), (Part, without("s2")), (Survivors, ()), (Unmasking, ())],
)
def test_a_silo_may_die_at_any_message(run, kind, second):
    assert_totals(run(rounds(3), dies={"s2": (kind, 1)}), [ALL, second, without("s2")])
    assert ("coordinator", ["s2"]) in run.noted


def test_nothing_is_unmasked_below_the_minimum(run):
    assert run(rounds(1), {0: ALL[2:]}) == [(None, ())]
    assert len(run.seen.received("coordinator", Part)) == 2
    assert not run.seen.received("coordinator", Unmasking)


def test_a_silo_with_too_few_rows_does_not_count(run):
    results = run(rounds(2), {0: ALL[3:], 1: ALL[4:]}, rows={"s0": 4})
    assert_totals(results, [(), ALL[:4]])


def test_a_silo_that_withholds_does_not_count(run):
    def driver(silos):
        return [silos.sum_of_survivors(withholding, ALL, ALL[:count])[0] for count in (3, 4)]

    assert run(driver) == [6, None]
    assert len(run.seen.received("coordinator", Unmasking)) == 6


def test_a_further_sum_opens_over_all_survivors_or_none(run):
    def driver(silos):
        return [*rounds(1)(silos), *(silos.sum_again(update, ALL, number) for number in (1, 2, 3))]

    assert_totals(run(driver, dies={"s2": (Part, 2)}), [ALL, ALL, (), ()])
    assert len(run.seen.received("coordinator", Unmasking)) == 12


def test_a_quorum_raises_the_least_number(run):
    def driver(silos):
        return [silos.sum_of_survivors(least, among)[0] for among in (ALL, ALL, ALL[:4])]

    assert run(driver, {0: ALL[:2], 1: ALL[:1]}, share=0.8) == [None, 5 * 5, 4 * 4]


def test_a_late_silo_keeps_its_masks_and_comes_back(run):
    def driver(silos):
        WOKEN.clear()
        _, first = silos.sum_of_survivors(sleepy, ALL[:4])
        busy = set(ALL) - set(silos.present)
        WOKEN.set()
        silos.deadline = 600
        return first, busy, silos.sum_of_survivors(sleepy, ALL)

    assert run(driver, seconds=1e-6) == (("s0", "s2", "s3"), {"s1"}, (6, ALL))
    sent = [type(each.message) for each in run.seen["s1"] if each.direction == "sent"]
    assert (sent.count(Part), sent.count(Unmasking)) == (2, 1)
    assert ("s0", ["s1"]) in run.noted


def test_a_silo_that_wakes_after_the_end_finds_all_its_messages(run, monkeypatch):
    drive = roles.coordinator
    monkeypatch.setattr(roles, "coordinator", lambda *given: (drive(*given), WOKEN.set())[0])
    WOKEN.clear()
    assert run(lambda silos: silos.sum_of_survivors(sleepy, ALL[:4])[0], seconds=1e-6) == 3
    assert run.seen.received("s1")[-1].step is None


def test_every_round_has_fresh_masks(run):
    misses = {1: ["s0"], 2: ["s0"]}
    run(lambda silos: [silos.sum_of_survivors(update, ALL, 0) for _ in range(4)], misses)
    words = np.concatenate([part.words for part in run.seen.received("coordinator", Part)])
    assert len(np.unique(words)) == len(words)
    given = run.seen.received("coordinator", Unmasking)
    keys = [bytes(key) for each in given for key in (*each.pair_keys, *each.tokens) if key.any()]
    assert len(set(keys)) == len(keys) == 2 * 6 * 5 + 2 * 5 * 5


def test_the_keys_given_for_a_late_silo_do_not_open_its_part(run):
    def driver(silos):
        WOKEN.clear()
        silos.sum_of_survivors(sleepy, ALL[:4])
        WOKEN.set()

    run(driver, seconds=1e-6)

    def sent(silo, kind):
        return next(each.message for each in run.seen[silo] if isinstance(each.message, kind))

    keys = [(bytes(sent(peer, Unmasking).pair_keys[0]), peer > "s1") for peer in ("s0", "s2", "s3")]
    assert (sent("s1", Part).words != Masks(keys).hide([np.array(1)]).words).all()


@pytest.mark.parametrize(
    "told",
    [
        Survivors(silos=ALL[:2]),
        Survivors(silos=("s0", "s0", "s1")),
        Survivors(silos=("s0", "s1", "stranger")),
        Survivors(silos=ALL[:3], small=("s2",)),
        Survivors(silos=ALL, small=("s0",)),
    ],
)
def test_a_silo_checks_the_survivors_itself(run, monkeypatch, told):
    unmask = double_masking.Round.unmask
    monkeypatch.setattr(
        double_masking.Round,
        "unmask",
        lambda self, true, *rest: unmask(self, told if self._job.me == "s0" else true, *rest),
    )
    with pytest.raises(ProtocolError, match="fewer than 3 of the round's silos"):
        run(rounds(1))


def test_a_silo_opens_no_further_sum_over_fewer(run, monkeypatch):
    unmask, fewer = double_masking.Round.unmask, Survivors(silos=ALL[:5])
    monkeypatch.setattr(
        double_masking.Round,
        "unmask",
        lambda self, told, *rest: unmask(self, fewer if self._job.me == "s0" else told, *rest),
    )
    with pytest.raises(ProtocolError, match="fewer than 6 of the round's silos"):
        run(lambda silos: silos.sum_again(least, ALL))


def test_a_silos_own_key_opens_only_if_all_survivors_agree(run, monkeypatch):
    own, unmask = {}, double_masking.Round.unmask

    def keys_match(told):
        def spy(self, survivors, *rest):
            own[self._job.me] = self._own
            return unmask(self, told if self._job.me == "s1" else survivors, *rest)

        monkeypatch.setattr(double_masking.Round, "unmask", spy)
        monkeypatch.setattr(double_masking, "open_survivors", lambda *given: [np.array(given[2])])
        given, _ = run(lambda silos: silos.sum_of_survivors(least, ALL))
        lock = double_masking._lock(b"".join(given[silo].tokens[0].tobytes() for silo in ALL))
        return (given["s0"].own_key ^ lock).tobytes() == own["s0"]

    assert keys_match(Survivors(silos=ALL))
    assert not keys_match(Survivors(silos=ALL, small=("s5",)))


def test_a_silo_refuses_old_keys(run):
    def driver(silos):
        silos.sum_of_survivors(update, ALL, 0)
        silos._number = 0
        silos.sum_of_survivors(update, ALL, 0)

    with pytest.raises(ProtocolError, match="old keys"):
        run(driver)


def test_other_calls_cover_those_who_are_left(run):
    def driver(silos):
        rounds(1)(silos)
        return silos.present, silos.sum(update, 5), tuple(silos.gather(name))

    present, total, gathered = run(driver, dies={"s0": (Part, 0)})
    assert present == gathered == without("s0")
    np.testing.assert_equal(total, total_of(present, 5))


def test_the_closing_sums_keep_one_roster_in_all_attempts(run):
    def driver(silos):
        silos.sum_of_survivors(update, ALL[2:], 0)
        with suppress(SiloLostError):
            return [silos.sum(least) for _ in range(2)]

    assert run(driver, dies={"s0": (Here, 0)}) == [25, 25]
    assert run(driver) == [25, 25]
    assert run(driver, dies={"s1": (Part, 1)}) is None
    assert run(driver, absent=["s1"]) is None
    assert len(run.seen.received("coordinator", Part)) == 4  # the round's


def test_the_closing_sums_wait_for_no_late_silo(run):
    def driver(silos):
        silos.sum_of_survivors(update, ALL, 0)
        silos.roll_call()
        silos._patience = 1e-6
        with pytest.raises(SiloLostError):
            silos.sum(sleepy)
        WOKEN.set()

    WOKEN.clear()
    run(driver)
    assert len(run.seen.received("coordinator", Unmasking)) == 6


@pytest.mark.parametrize("step", ["_count", "_sums"])
def test_a_fit_that_loses_a_silo_in_the_holdout_has_no_metrics(step, monkeypatch):
    def lose_s0(worker, driver, call, sits_out):
        lost = worker.site.job.me == "s0" and call.step == f"horizontal.scores.{step}"
        serve_round(worker, driver, call, lost)

    monkeypatch.setattr("horizontal.worker.serve_round", lose_s0)
    table = pd.DataFrame({"x": np.arange(100) % 7, "y": np.arange(100) % 2})
    task = task_for(LinearModel("binary"), Horizontal(label="y", holdout=0.3), FedSGD(rounds=1))
    model = horizontal_support.run(task, dict.fromkeys(ALL[:4], table), policy=CONSENT)
    assert not model.metrics
    assert "A silo was lost or late" in model.withheld


def test_the_scheduler_is_told_of_a_silo_that_never_reads(run, monkeypatch):
    def begin(working, terms):
        told.append(terms.stuck)
        if "s1" in terms.stuck:
            WOKEN.set()

    def driver(silos):
        silos.sum_of_survivors(sleepy, ALL[:4])
        silos._patience = 1e-6

    told = []
    monkeypatch.setattr(going_on, "begin", begin)
    monkeypatch.setattr(relay, "PIPE_CHUNKS", 1)
    WOKEN.clear()
    run(driver, seconds=1e-6)
    assert "s1" in told[-1]


def test_a_cancelled_job_blames_no_silo(run):
    def driver(silos):
        rounds(1)(silos)
        silos.job.links.transport.relay.stop("It was cancelled.")
        silos.sum_of_survivors(update, ALL[:3], 1)

    with pytest.raises(StoppedError, match="cancelled"):
        run(driver)
    assert not run.noted


def test_the_attempt_ends_once_too_few_are_left(run):
    with pytest.raises(StoppedError, match="Fewer than 3 silos are left"):
        run(rounds(2), dies=dict.fromkeys(ALL[2:], (Part, 0)))


def test_a_later_attempt_replays_the_set_up(run):
    def driver(silos):
        return schema.agree_schema(silos, None), rounds(1)(silos)

    first, _ = run(driver)
    again, results = run(driver, absent=["s0"])
    assert again == first
    assert again.rows == 120
    assert_totals(results, [without("s0")])
    assert len(run.seen.received("coordinator", Part)) == 5


def test_changing_rosters_need_consent_and_masks(run):
    with pytest.raises(PolicyError, match="'dropouts'"):
        run(rounds(1), policy=Policy())
    with pytest.raises(SpecError, match='need aggregation="masks"'):
        run(rounds(1), data=Horizontal(aggregation="paillier"))


def test_a_job_with_no_deadline_calls_every_silo(run):
    assert_totals(run(rounds(1), seconds=None, policy=Policy()), [ALL])
    with pytest.raises(SpecError, match="needs every silo"):
        run(lambda silos: silos.sum_of_survivors(least, ALL[1:]), seconds=None)
