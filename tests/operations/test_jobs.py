"""What analysts and operators see of a federation whose store and data are in PostgreSQL."""

import datetime
import urllib.request
from contextlib import closing
from functools import partial

import grpc
import numpy as np
import pandas as pd
import psutil
import pytest
import sqlalchemy as sa
from deployment import Deployment, found_in, free_port, until
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from unpooled import Horizontal, LinearModel, Vertical
from unpooled.errors import StoppedError, StorageError
from unpooled.threads import in_background

SILOS, SERVERS = ("bank", "bureau"), ("coordinator", "bank", "bureau")
RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(RNG.normal(size=(120, 2)).round(3), columns=["x", "y"])
PEOPLE["id"] = [f"{number:05}" for number in range(120)]
PEOPLE.loc[::5, "x"] = np.nan
PARTS = {"bank": PEOPLE[:80], "bureau": PEOPLE[50:]}


@pytest.fixture(scope="module")
def site(tmp_path_factory, new_postgresql):
    """The coordinator and the bank use PostgreSQL, and the bureau SQLite."""
    url = new_postgresql()
    with closing(Deployment(tmp_path_factory.mktemp("site"), database=url)) as site:
        site.configure("coordinator", metrics_port=free_port())
        site.start("coordinator")
        site.join("analyst", "analyst")
        for silo, own in zip(SILOS, (url, f"sqlite:///{site.home}/crm.db"), strict=True):
            site.join("silo", silo)
            site.add_dataset(silo, "file", PARTS[silo])
            engine = sa.create_engine(own, poolclass=sa.NullPool)
            PARTS[silo].to_sql("people", engine, index=False)
            query = {"url": own, "query": "select * from people", "columns": "all"}
            site.configure(silo, datasets={"query": {**query, "description": "All of them"}})
        site.configure("bank", metrics_port=free_port())
        site.pin_all()
        site.allow_all(min_silos=2)
        site.start(*SILOS)
        yield site
        site.verify()


def metrics(site, name):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{site.config(name)['metrics_port']}/metrics") as page:
        families = text_string_to_metric_families(page.read().decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_silos_and_datasets_are_listed(site):
    site.join("silo", "absent")
    assert site.run("analyst", "silos", "--json").json == [
        {"name": "absent", "connected": False, "pinned": False},
        {"name": "bank", "connected": True, "pinned": True},
        {"name": "bureau", "connected": True, "pinned": True},
    ]
    listed = site.run("analyst", "datasets", "bank", "--json").json
    assert listed == {"file": "", "query": "All of them"}
    assert "All of them" in site.run("analyst", "datasets", "bank").text
    assert "Did you mean 'bank'" in site.run("analyst", "datasets", "bnk", check=False).error
    assert not (site.folder("coordinator") / "store.sqlite").exists()


def test_queries_train_the_model_that_files_do_and_leave_no_rows_behind(site):
    with site.analyst() as federation:
        assert federation.align(Vertical("query", id="id")).matched == 30
        file, query = (
            federation.fit(LinearModel("regression"), Horizontal(name, label="y", exclude=["id"]))
            for name in ("file", "query")
        )
    pd.testing.assert_frame_equal(query.summary(), file.summary(), rtol=1e-9)
    until(lambda: not found_in(site.home, "**/*.parquet"))


def test_a_query_that_fails_pauses_the_job_and_no_password_is_ever_shown(site):
    url = sa.make_url(site.config("coordinator")["database"])
    with site.restoring("bank"), site.analyst() as federation:
        dataset = site.config("bank")["datasets"]["query"]
        wrong = url.set(password="hunter2").render_as_string(hide_password=False)
        site.configure("bank", datasets={"query": {**dataset, "url": wrong}})
        with pytest.raises(StorageError, match=r"^bank: Dataset 'query': Its query fail") as raised:
            federation.align(Vertical("query", id="id"))
        shown = str(raised.value) + site.run("bank", "doctor", check=False).text
    assert "authentication failed" in site.await_log("bank", "paused")["detail"]
    job = site.run("analyst", "jobs", "--json").json[0]
    assert job["state"] == "paused"
    site.run("analyst", "resume", job["id"], "--json")
    assert site.run("analyst", "watch", job["id"], "--json").json["state"] == "finished"
    for path in (*site.home.glob("*.log"), *site.home.glob("*/audit.jsonl")):
        shown += path.read_text()
    assert url.password not in shown
    assert "hunter2" not in shown


def test_a_job_is_listed_watched_and_cancelled_by_its_own_analyst_alone(site):
    site.join("analyst", "other")
    with site.restoring("bank"), site.analyst() as federation:
        site.configure("bank", policy={"algorithms": []})
        outcome = in_background(partial(federation.align, Vertical("file", id="id")))
        job = until(lambda: site.run("bank", "pending", "--json").json)[0]["job"]
        until(lambda: site.run("analyst", "jobs", "--json").json[0]["state"] == "waiting")
        assert job in site.run("analyst", "jobs").text.splitlines()[0]
        assert metrics(site, "bank")["unpooled_jobs_waiting",] == 1
        assert site.await_log("bank", "awaiting approval")["job"] == job
        assert site.run("other", "jobs", "--json").json == []
        assert "has no job" in site.run("other", "cancel", job, check=False).error
        assert site.run("analyst", "cancel", job, "--json").json["state"] == "cancelled"
        with pytest.raises(StoppedError, match="analyst cancelled it"):
            outcome.result()
    watched = site.run("analyst", "watch", job, "--json", check=False)
    assert (watched.code, watched.json["state"]) == (1, "cancelled")
    assert "final" in site.run("analyst", "resume", job, check=False).error
    assert "32 hexadecimal" in site.run("analyst", "watch", job[:8], check=False).error
    until(lambda: not (site.folder("bank") / "jobs" / job).exists())
    assert metrics(site, "bank")["unpooled_jobs_waiting",] == 0


def test_metrics_count_and_listen_on_loopback_only(site):
    finished = ("unpooled_jobs_ended_total", "finished")
    before = metrics(site, "coordinator").get(finished, 0)
    site.run("analyst", "datasets", "bank")
    until(lambda: metrics(site, "coordinator").get(finished) == before + 1)
    until(lambda: metrics(site, "bank").get(finished))
    assert [metrics(site, name)["unpooled_connected",] for name in SERVERS[:2]] == [2, 1]

    def listening(name):
        sockets = psutil.Process(site.processes[name].pid).net_connections()
        return [tuple(s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN]

    assert listening("bureau") == []
    assert listening("bank") == [("127.0.0.1", site.config("bank")["metrics_port"])]
    assert ("127.0.0.1", site.config("coordinator")["metrics_port"]) in listening("coordinator")


def test_the_health_check_answers_a_probe_set_up_as_the_manual_says(site):
    folder = site.folder("coordinator")
    authority, both = (folder / "ca.crt").read_bytes(), (folder / "tls.pem").read_bytes()
    credentials = grpc.ssl_channel_credentials(authority, both, both)
    with grpc.secure_channel(site.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 60)
    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_servers_stop_cleanly_and_have_logged_only_json(site):
    for name in reversed(SERVERS):
        site.processes[name].terminate()
        assert site.processes[name].wait(60) == 0
        assert site.log(name)
        for line in site.log(name):
            assert line["party"] == name
            assert line["level"] in ("INFO", "WARNING", "ERROR")
            assert datetime.datetime.fromisoformat(line["time"]).tzinfo
