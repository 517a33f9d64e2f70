"""Jobs outlast crashes, cut links and full disks. benchmarks/chaos.py is the long form."""

import os
import signal
import threading
from contextlib import contextmanager

import psutil
import pytest
from arena import HORIZONTAL, LINKS, TABLES, VERTICAL
from arena import arena as open_arena
from deployment import until
from faults import await_hold, cue, leftovers, start

from unpooled import BoostedTrees, LinearModel
from unpooled.analyst import jobs
from unpooled.errors import (
    AuditError,
    DataError,
    PolicyError,
    StoppedError,
    StorageError,
    UnreachableError,
)
from unpooled.job import Datasets
from unpooled.party.folder import COORDINATOR
from unpooled.tasks.horizontal import FitLinear
from unpooled.threads import in_background
from unpooled.wire import federation_pb2 as pb

LINEAR = FitLinear(spec=LinearModel("binary"), data=HORIZONTAL)
needs_prlimit = pytest.mark.skipif(not psutil.LINUX, reason="it limits another process's files")


@pytest.fixture(scope="module")
def arena(tmp_path_factory):
    with open_arena(tmp_path_factory.mktemp("recovery"), trees=6, seed=0) as arena:
        yield arena


@pytest.fixture
def site(arena):
    yield arena.site
    until(lambda: not leftovers(arena.site))


@pytest.fixture
def federation(arena):
    return arena.federation


@pytest.mark.parametrize(
    ("job", "victim"),
    [
        ("vertical trees", "bank"),
        ("vertical trees", "bureau"),
        ("vertical trees", LINKS),
        ("horizontal linear", COORDINATOR),
        ("horizontal linear", "lender"),
        ("horizontal trees", LINKS),
    ],
)
def test_a_blow_at_a_random_moment_costs_the_model_nothing(arena, job, victim):
    arena.strike(job, victim)
    arena.check()


def test_a_job_does_not_go_on_with_changed_data(site, federation, arena):
    with cue(site, "hold", "lender"):
        job = start(federation, LINEAR, list(TABLES))
        await_hold(site, "lender")
        site.add_dataset("lender", "own", TABLES["lender"]["own"][1:])
        arena.proxy.cut()
        until(lambda: site.audit(COORDINATOR, "interrupted", job.id))
    with pytest.raises(DataError, match="lender: Dataset 'own' has changed"):
        job.wait()
    site.add_dataset("lender", "own", TABLES["lender"]["own"])
    with pytest.raises(StoppedError, match="failed, which is final"):
        job.resume()


def test_an_operator_stops_a_running_job_before_its_next_message(site, federation):
    with cue(site, "hold", "bank"):
        job = start(federation)
        await_hold(site, "bank")  # in the first of three messages
        site.run("bank", "reject", job.id, "--reason", "A mistake.")
    with pytest.raises(PolicyError, match=r"^bank: Its operator rejected the job\. A mistake"):
        job.wait()
    (failed,) = site.audit("bank", "failed", job.id)
    assert [(flow["direction"], flow["messages"]) for flow in failed["traffic"]] == [("sent", 1)]


def test_ctrl_c_in_fit_cancels_everywhere(site, federation):
    def interrupt():
        await_hold(site, "bureau")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    old = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may have it ignored.
    with cue(site, "hold", "bureau"), pytest.raises(KeyboardInterrupt):  # noqa: PT012
        in_background(interrupt)
        federation.fit(BoostedTrees("binary"), VERTICAL)
    signal.signal(signal.SIGINT, old)
    job = federation.jobs()[0]
    assert job.state == "cancelled"
    for party in (COORDINATOR, "bank", "bureau"):
        (ended,) = until(lambda party=party: site.audit(party, "ended", job.id))
        assert ended["state"] == "cancelled"


def test_a_silo_that_missed_the_end_tidies_up_and_the_end_stays(site, federation):
    with cue(site, "hold", "lender"):
        job = start(federation, silos=["bank", "lender"])
        await_hold(site, "lender")
        site.kill("lender")
    job.cancel()
    models = site.folder("lender") / "models"
    models.mkdir(exist_ok=True)
    files = [models / name for name in (f"{job.id}.json", ".draft-cut", "other.json")]
    for file in files:
        file.touch()
    site.start("lender")
    until(lambda: not leftovers(site))
    assert [file.exists() for file in files] == [False, False, True]
    assert len(site.audit("lender", "requested", job.id)) == 1
    assert job.status().state == "cancelled"


@pytest.mark.parametrize("arrives", [True, False])
def test_a_submission_that_is_cut_off_runs_once(site, federation, monkeypatch, arrives):
    call = federation._connection.call

    def cut_once(method, request):
        monkeypatch.undo()
        if arrives:
            call(method, request)
        raise UnreachableError("Cut off.")

    monkeypatch.setattr(federation._connection, "call", cut_once)
    (job := start(federation)).wait()
    assert len(site.audit(COORDINATOR, "submitted", job.id)) == 1


@contextmanager
def full_disk(site, party):
    """No file may grow past the audit log's size and a little, so the next entry is torn."""
    process, log = psutil.Process(site.processes[party].pid), site.folder(party) / "audit.jsonl"
    limits, stored = process.rlimit(psutil.RLIMIT_FSIZE), log.read_bytes()
    process.rlimit(psutil.RLIMIT_FSIZE, (len(stored) + 50, limits[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
    assert log.read_bytes().startswith(stored)


@needs_prlimit
def test_a_full_disk_at_a_silo_pauses_the_job(site, federation):
    with full_disk(site, "bureau"), pytest.raises(AuditError, match=r"bureau: .*disk.*paused"):
        (job := start(federation)).wait()
    job.resume()
    job.wait()
    assert job.record(Datasets)
    site.verify()


@needs_prlimit
def test_a_silo_whose_disk_was_full_when_a_job_ended_still_tidies_up(site, federation):
    with cue(site, "hold", "bureau"):
        job = start(federation)
        await_hold(site, "bureau")
        with full_disk(site, "bureau"):
            mark = len(site.log("bureau"))
            job.cancel()
            (site.folder("bureau") / "tricks").write_text("")
            site.await_log("bureau", "keeps trying", mark)
    assert until(lambda: site.audit("bureau", "ended", job.id))


@pytest.fixture(scope="class")
def _short_deadlines(arena):
    arena.site.configure(COORDINATOR, grace_seconds=2, stall_seconds=1.5)
    arena.site.kill(COORDINATOR)
    arena.site.start(COORDINATOR)
    yield
    arena.check()


@pytest.mark.usefixtures("_short_deadlines")
class TestWithShortDeadlines:
    @pytest.fixture(autouse=True)
    def _all_present(self, site):
        until(lambda: site.connected() == set(TABLES))

    def resumes(self, site, job):
        assert job.status().state == "paused"
        until(lambda: site.connected() == set(TABLES))
        job.resume()
        job.wait()
        assert job.record(Datasets)

    def test_a_silo_that_stays_away_is_named(self, site, federation):
        with cue(site, "hold", "bureau"):
            job = start(federation)
            await_hold(site, "bureau")
            site.kill("bureau")
        with pytest.raises(StoppedError, match=r"^bureau is not connected.* is paused"):
            job.wait()
        site.start("bureau")
        self.resumes(site, job)

    def test_a_frozen_silo_is_named(self, site, federation):
        with cue(site, "hold", "bureau"):
            job = start(federation)
            await_hold(site, "bureau")
            os.kill(site.processes["bureau"].pid, signal.SIGSTOP)
        with pytest.raises(StoppedError, match=r"^bureau is not connected.* is paused"):
            job.wait()
        os.kill(site.processes["bureau"].pid, signal.SIGCONT)
        self.resumes(site, job)

    def test_a_step_that_holds_the_gil_does_not_cut_a_silo_off(self, site, federation):
        """It lasts 5 seconds, and the test above shows that 3 of silence would be too long."""
        with cue(site, "gil", "bureau"):
            (job := start(federation)).wait()
        assert len(site.audit(COORDINATOR, "attempted", job.id)) == 1

    def test_a_job_in_which_nothing_moves_pauses(self, site, federation):
        with cue(site, "hold", "bureau"):
            job = start(federation)
            await_hold(site, "bureau")
            stalls = cue(site, "mind-stalls", COORDINATOR)
            with stalls, pytest.raises(StoppedError, match=r"bureau for 1\.5 s"):
                job.wait()
        self.resumes(site, job)

    @needs_prlimit
    def test_a_full_disk_at_the_coordinator_is_told_and_loses_nothing(self, site, federation):
        (earlier := start(federation)).wait()
        with cue(site, "hold", "bureau"):
            job = start(federation)
            await_hold(site, "bureau")
            with full_disk(site, COORDINATOR):
                mark = len(site.log(COORDINATOR))
                (site.folder("bureau") / "tricks").write_text("")
                with pytest.raises(StorageError, match=r"coordinator's disk.*`resume` job"):
                    job.wait()
                with pytest.raises(StorageError, match="coordinator's disk"):
                    start(federation)
        assert len(site.log(COORDINATOR)) - mark < 100  # It did not spin.
        job.resume()
        job.wait()
        assert job.record(Datasets) == earlier.record(Datasets)

    def test_a_database_that_is_down_a_while_leaves_no_job_hanging(self, site, federation):
        with cue(site, "hold", "bureau"):
            job = start(federation)
            await_hold(site, "bureau")
            statuses = federation._connection.stream("Watch", pb.JobId(job=job.id))
            next(statuses)
            with cue(site, "no-database", COORDINATOR):
                (site.folder("bureau") / "tricks").write_text("")
                with pytest.raises(StorageError, match="disk or database fails"):
                    list(statuses)
                until(lambda: site.audit("bureau", "interrupted", job.id))
        until(lambda: job.status().state == "paused")
        assert "The coordinator's database fails" in job.status().note
        self.resumes(site, job)

    def test_a_dead_coordinator_gives_one_clear_error(self, site, federation, monkeypatch):
        with cue(site, "hold", "bureau"), monkeypatch.context() as patch:
            job = start(federation)
            await_hold(site, "bureau")
            site.configure(COORDINATOR, grace_seconds=None, stall_seconds=None)
            site.kill(COORDINATOR)
            patch.setattr(jobs, "PATIENCE_SECONDS", 0.5)
            with pytest.raises(StoppedError, match=f"^The coordinator at .* cannot be.*{job.id}"):
                job.wait()
        site.start(COORDINATOR)
        job.wait()
        assert job.record(Datasets)
