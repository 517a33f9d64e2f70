"""A real Dask cluster of processes on loopback, against the same jobs without one."""

import multiprocessing
import os
import signal
import sys
from pkgutil import resolve_name

import dask
import joined_tables
import numpy as np
import pandas as pd
import pytest
from deployment import deployed, free_port, until
from distributed import Client, LocalCluster, Security
from distributed.utils import get_mp_context
from horizontal_support import drive, run, spread
from mixed_tables import mixed
from paillier_reference import shared_key
from scipy.stats import zscore
from sklearn.linear_model import LinearRegression

from horizontal import partitions
from horizontal.core import Algorithm, Site
from unpooled import BoostedTrees, Horizontal, LinearModel, cluster
from unpooled.crypto.encrypted_columns import reach
from unpooled.crypto.paillier import Slots
from unpooled.crypto.spread import SpreadColumns, SpreadEncryptor
from unpooled.errors import DataError, SpecError, StoppedError, StorageError
from unpooled.party.config import SiloConfig
from unpooled.source import digest_of
from unpooled.specs.summaries import Statistics
from unpooled.tasks.horizontal import Describe, FitLinear, FitTrees
from unpooled.wire.memory import run_parties
from vertical import private_sums
from vertical.linear import products
from vertical.linear.team import Team

ON_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # its health check, on any port
    "threads_per_worker": 1,
}
GROWN = {"start", "trees", "binnings", "history", "columns", "rows", "held_rows", "dropped_rows"}


@pytest.fixture(scope="module", autouse=True)
def _quick_workers():
    """They are forked from a process that has done the imports."""
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context()  # which sets a list of its own, once
        imports = "distributed pandas pyarrow.dataset horizontal.linear horizontal.trees"
        multiprocessing.set_forkserver_preload(imports.split())
        yield


@pytest.fixture(scope="module")
def operator():
    """A client that looks at the cluster from outside."""
    with (
        LocalCluster(n_workers=2, **ON_LOOPBACK) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def address(operator):
    operator.wait_for_workers(2)
    return operator.scheduler.address


@pytest.fixture
def residents(monkeypatch):
    """The workers that were given something, so that no test passes without the cluster."""
    seen, made = set(), cluster.Resident.__init__
    monkeypatch.setattr(
        cluster.Resident, "__init__", lambda *given: seen.add(given[1]) or made(*given)
    )
    return seen


def as_folder(folder, *frames):
    folder.mkdir()
    for number, frame in enumerate(frames):
        frame.to_parquet(folder / f"part-{number}.parquet")
    return folder


def halved(frame, tmp_path, by):
    """Three silos, of which two have folders: rows where `by` holds are in files of their own."""
    tables = {f"s{number}": frame[number::3] for number in range(3)}
    for silo in ("s0", "s1"):
        own = tables[silo]
        tables[silo] = as_folder(tmp_path / silo, own[by(own)], own[~by(own)], own[:0])
    return tables


def awkward(objective):
    """Columns that either half of the rows, by `age`, would type otherwise than the whole."""
    frame = mixed(objective, 900, extras=True)
    old, turn = frame.age > 0, np.arange(900) // 3
    return frame.assign(
        day=np.where(old, "01/02/2024", "25/03/2024"),  # alone, the first is ambiguous
        grade=np.where(old, np.where(turn % 9, "good", "7"), np.where(turn % 9, "", "7")),
        land=np.where(old, "NA", np.where(turn % 2, "EU", "AS")),  # alone, NA is missing
        old=old * 1.0,  # constant in each half
        late=np.where(old, np.nan, turn % 7),
        serial=np.where(old, turn, 0),  # alone, the first looks like an id
        code=np.where(old, "1", np.where(turn % 5, "2", "3+")),  # no numbers, but declared
        w=frame.w * (turn % 11 > 0),
    )


def both_ways(task, tables, address):
    with cluster.using(address):
        ours = run(task, tables)
    return ours, run(task, tables)


@pytest.mark.parametrize("task", [FitTrees, FitLinear, Describe])
def test_every_step_of_the_main_algorithms_can_go_to_a_cluster(task):
    assert not partitions.unmarked(resolve_name(task.algorithm))


def test_trees_are_the_same_to_the_last_bit(address, residents, tmp_path):
    tables = halved(awkward("binary"), tmp_path, lambda rows: rows.age > 0)
    data = Horizontal(label="y", weight="w", holdout=0.25, categorical=["code"])
    spec = BoostedTrees("binary", n_estimators=2, max_depth=3, subsample=0.7)
    ours, alone = both_ways(FitTrees(spec=spec, data=data), tables, address)
    assert residents == {0, 1}
    assert ours.model_dump_json(include=GROWN) == alone.model_dump_json(include=GROWN)
    assert ours.metrics == pytest.approx(alone.metrics, rel=1e-12)
    kinds = {each.name: each.levels or each.kind for each in ours.columns.variables}
    assert (kinds["day"], kinds["land"]) == ("date", ["as", "eu", "na"])


def test_linear_models_and_statistics_differ_by_rounding_alone(address, residents, tmp_path):
    tables = halved(awkward("poisson"), tmp_path, lambda rows: rows.age > 0)
    data = Horizontal(label="y", weight="w", offset="o", categorical=["code"])
    ours, alone = both_ways(FitLinear(spec=LinearModel("poisson"), data=data), tables, address)
    pd.testing.assert_frame_equal(ours.summary(), alone.summary(), rtol=1e-8)
    task = Describe(spec=Statistics(cross=[("land", "visits")]), data=data)
    ours, alone = both_ways(task, tables, address)
    assert residents == {0, 1}
    pd.testing.assert_frame_equal(ours.summary(), alone.summary(), rtol=1e-10)
    np.testing.assert_allclose(ours.pearson, alone.pearson, atol=1e-10)
    np.testing.assert_array_equal(ours.crosses[0].counts, alone.crosses[0].counts)


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (lambda frame: np.arange(900), "looks like an id"),
        (lambda frame: np.where(frame.age > 1, "secret", "7"), "looks like numbers"),
        (lambda frame: np.where(frame.age > 1, np.inf, 0.5), "an infinite value"),
        (lambda frame: np.where(frame.age > 1, 2**60, 1), "only some files"),
    ],
)
def test_bad_columns_are_refused_there_too(column, cause, address, tmp_path):
    frame = mixed("binary", 900)
    tables = halved(frame.assign(odd=column(frame)), tmp_path, lambda rows: rows.age > 1)
    tables["s2"] = tables["s0"]
    with cluster.using(address), pytest.raises(DataError, match=cause) as caught:
        run(Describe(spec=Statistics(), data=Horizontal()), tables)
    assert "secret" not in str(caught.value)


def test_a_table_larger_than_any_workers_memory(tmp_path):
    random, limit, files = np.random.default_rng(0), 900_000_000, 48
    frame = pd.DataFrame(random.integers(9, size=(100_000, 24)) + 0.5).add_prefix("x")
    frame["y"] = frame.x0 - 2 * frame.x1 + random.normal(size=len(frame))
    assert files * frame.memory_usage().sum() > limit
    folder = as_folder(tmp_path / "parts", frame)
    for number in range(1, files):
        (folder / f"part-{number}.parquet").hardlink_to(folder / "part-0.parquet")
    task = FitLinear(spec=LinearModel("regression"), data=Horizontal(label="y"))
    with (
        LocalCluster(n_workers=6, memory_limit=limit, **ON_LOOPBACK) as small,
        cluster.using(small.scheduler_address),
    ):
        model = run(task, {"s0": folder, "s1": frame[:500], "s2": frame[500:]})
    truth = LinearRegression().fit(frame.drop(columns="y"), frame.y)
    assert model.rows == (files + 1) * len(frame)
    np.testing.assert_allclose(
        model.summary().coef[truth.feature_names_in_], truth.coef_, atol=1e-9
    )


def test_an_unmarked_step_runs_once_on_the_whole_table(address, residents, tmp_path):
    tables, steps = halved(mixed("binary", 90), tmp_path, lambda rows: rows.age > 0), Algorithm()

    @steps.step
    def once(site: Site) -> tuple[int, int]:
        return 1, site.table.rows

    with cluster.using(address):
        assert drive(steps, lambda silos: silos.sum(once), tables) == (3, 90)
    assert not residents


def test_a_worker_must_see_the_files_that_the_silo_logged(address, tmp_path, monkeypatch):
    tables = halved(mixed("binary", 90), tmp_path, lambda rows: rows.age > 0)
    monkeypatch.setattr(partitions, "digest_of", lambda p: digest_of(p) if p.is_dir() else "other")
    with cluster.using(address), pytest.raises(DataError, match="the same files"):
        run(Describe(spec=Statistics(), data=Horizontal()), tables)


def test_open_trees_are_the_same(address, residents, tmp_path, monkeypatch):
    monkeypatch.setattr(private_sums, "PrivateKey", shared_key)
    monkeypatch.setattr(private_sums, "_BLOCK_ROWS", 64)  # five blocks, the last one short
    sources = joined_tables.spread(joined_tables.people(), joined_tables.TWO, tmp_path)
    spec = BoostedTrees("binary", n_estimators=3, max_depth=3, max_bin=8)
    alone = joined_tables.fit(spec, sources, tmp_path / "alone")
    with cluster.using(address):
        ours = joined_tables.fit(spec, sources, tmp_path / "ours")
    assert residents == {0, 1}
    assert ours.splits["bureau"]
    assert ours.splits == alone.splits
    assert ours.history["train"] == pytest.approx(alone.history["train"], rel=1e-12)


def test_sums_over_columns_are_exact(address, residents):
    key, slots, random = shared_key(2048), Slots(2048, 128), np.random.default_rng(0)
    columns, words = random.integers(-500, 500, (40, 30)), random.integers(1000, size=(30, 1))
    with cluster.using(address):
        sums = SpreadColumns(key.public, columns)
        sums.add(0, SpreadEncryptor(key.public, 30).encrypt(slots.pack(words.astype(np.uint64))))
        totals = slots.unpack(key.decrypt(sums.take_totals()))
    assert residents == {0, 1}
    np.testing.assert_array_equal(totals[:, :1], (columns + reach(30)) @ words)


@pytest.mark.parametrize(("rough", "error"), [(False, 3e-6), (True, 1e-3)])
def test_cross_products_are_numpys(address, residents, monkeypatch, rough, error):
    monkeypatch.setattr(products, "_ROUGH_ROWS", 1)
    monkeypatch.setattr(products, "_LOOSE_ROWS", 100)
    numbers = np.random.default_rng(0).exponential(size=(23, 1000))
    own = dict(zip("ab", np.split(zscore(numbers, axis=1), [3]), strict=True))

    def play(links):
        team, sizes = Team(links, list(own)), products.Sizes([3, 20], 2048, 2048)
        return products.cross_products(team, sizes, own[links.me], lambda *_: None, rough=rough)

    with cluster.using(address):
        found = run_parties(dict.fromkeys(own, play))["a"]
    assert residents == {0, 1}
    np.testing.assert_allclose(found[:3, 3:], np.corrcoef(numbers)[:3, 3:], atol=error)


def test_workers_share_no_randomness_and_may_get_no_plaintext(address):
    key = shared_key(2048)
    with cluster.using(address):
        encryptor = SpreadEncryptor(key.public, 1)
        made = [encryptor.encrypt(np.zeros((count, 32), np.uint64)) for count in (1, 2, 2)]
    assert not any(key.decrypt(each).any() for each in made)
    assert len({row.tobytes() for each in made for row in each.digits}) == 5


def test_nothing_stays_on_the_workers_after_a_job(address, operator):
    def rooms():
        return sum(operator.run(lambda: len(cluster._rooms)).values())

    until(lambda: not rooms())
    with cluster.using(address):
        kept = cluster.settle([set, set])
        assert rooms() == len(kept)
        with pytest.raises(RuntimeError, match="KeyError"):  # of which only the type would leave
            kept[0].run(set.pop)
    until(lambda: not rooms())


def test_a_job_outlives_a_killed_worker(address, operator, tmp_path):
    def watch(victim, dask_worker):
        work, splits, cluster.replays = cluster._work, [], 0

        def watched(pickled, tenant):
            cluster.replays += b"_replay" in pickled
            splits.append(b"_split" in pickled)
            if sum(splits) == 7 and dask_worker.address == victim:
                os.kill(os.getpid(), signal.SIGKILL)
            return work(pickled, tenant)

        cluster._work = watched

    frame = mixed("binary", 600)
    folder = as_folder(tmp_path / "parts", frame[:100], frame[100:300])
    spec, data = BoostedTrees("binary", n_estimators=8, max_depth=2), Horizontal(label="y")
    two = {"s0": folder, "s1": frame[300:]}
    with deployed(tmp_path / "site", two, {"min_silos": 2}) as site, site.analyst() as federation:
        site.kill("coordinator")
        site.start("coordinator", prelude="import horizontal.trees as t; t.CHECKPOINT_SECONDS = 0")
        until(lambda: len(site.connected()) == 2)
        site.configure("s0", cluster=address)
        assert "workers number 2" in site.run("s0", "doctor").text
        victim, survivor = operator.nthreads()
        operator.run(watch, victim)
        model = federation.fit(spec, data)
        assert operator.run(lambda: cluster.replays, workers=[survivor]) == {survivor: 1}
        assert "lost a worker" in site.audit("s0", "interrupted")[0]["reason"]
        assert site.audit("s0", "configured")[-1]["cluster"] == address
        assert {read["sha256"] for read in site.audit("s0", "read")} == {digest_of(folder)}
    alone = run(FitTrees(spec=spec, data=data), spread(frame))
    assert model.model_dump_json(include=GROWN) == alone.model_dump_json(include=GROWN)


def test_a_frozen_worker_is_given_up_and_left_out(address, operator, monkeypatch):
    def let_time_pass(dask_scheduler):
        """For this one alone: under a shorter limit, a busy worker would pass for frozen too."""
        dask_scheduler.workers[frozen].last_seen -= cluster.FROZEN_SECONDS

    frozen, victim = min(operator.run(os.getpid).items())
    monkeypatch.setattr(cluster, "_WATCH_SECONDS", 0.1)
    try:
        with cluster.using(address, "a frozen job"):
            resident = cluster.Resident(0, set)
            os.kill(victim, signal.SIGSTOP)
            operator.run_on_scheduler(let_time_pass)
            with pytest.raises(StoppedError, match="lost a worker"):
                resident.run(len)
        with cluster.using(address):
            assert cluster.workers() == 1
            assert cluster.Resident(0, set).run(len) == 0
    finally:
        os.kill(victim, signal.SIGCONT)
    until(lambda: not any(operator.run(lambda: len(cluster._rooms)).values()))


def test_a_job_that_keeps_losing_workers_pauses(address, operator):
    for error in (StoppedError, StoppedError, StorageError):
        with cluster.using(address, "a job"):
            (resident,) = cluster.settle([set])
            operator.run(lambda: cluster._rooms.clear())  # as after a restart at the same address
            with pytest.raises(error, match="lost a worker"):
                resident.run(len)


def test_a_missing_cluster_or_library_is_an_error(monkeypatch):
    monkeypatch.setattr(cluster, "ANSWER_SECONDS", 0.2)
    nobody = f"tcp://127.0.0.1:{free_port()}"
    with cluster.using(nobody), pytest.raises(StorageError, match="does not answer"):
        cluster.workers()
    with (
        LocalCluster(n_workers=0, **ON_LOOPBACK) as empty,
        cluster.using(empty.scheduler_address),
        pytest.raises(StorageError, match="no workers"),
    ):
        cluster.workers()
    monkeypatch.setitem(sys.modules, "distributed", None)
    with cluster.using(nobody), pytest.raises(StorageError, match=r"unpooled\[dask\]"):
        cluster.workers()


def test_tls_takes_the_silos_certificate_from_dasks_config():
    keys = Security.temporary()
    own = {
        "ca-file": keys.tls_ca_file,
        "client.cert": keys.tls_client_cert,
        "client.key": keys.tls_client_key,
    }
    options = {"security": keys, "protocol": "tls://", "processes": False, **ON_LOOPBACK}
    with LocalCluster(n_workers=1, **options) as secured:
        with cluster.using(secured.scheduler_address), pytest.raises(StorageError, match="certif"):
            cluster.workers()
        with (
            dask.config.set({f"distributed.comm.tls.{name}": pem for name, pem in own.items()}),
            cluster.using(secured.scheduler_address),
        ):
            assert cluster.Resident(0, lambda: set("abc")).run(len) == 3


def test_only_tls_or_loopback_gets_the_data(address, monkeypatch):
    def config(text):
        return SiloConfig(name="bank", coordinator="127.0.0.1:1", cluster=text)

    for safe in ("tls://dask.example.org:8786", "tcp://localhost:1", "tcp://[::1]:8786"):
        assert config(safe).cluster == safe
    for unsafe in (
        *("tcp://192.0.2.1:8786", "tcp://127.0.0.1.example.org:1", "127.0.0.1:8786"),
        *("ws://localhost:1", "tls://dask", "tcp://192.0.2.1:1@localhost:1", ""),
    ):
        with pytest.raises(SpecError, match="tls://host:port"):
            config(unsafe)
    monkeypatch.setattr(cluster, "is_protected", lambda worker: False)
    with cluster.using(address), pytest.raises(SpecError, match="without TLS"):
        cluster.workers()
