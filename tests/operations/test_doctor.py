import datetime
import shutil
import socket
import sqlite3
import threading
import time
from contextlib import closing, suppress
from types import SimpleNamespace

import pandas as pd
import pytest
from deployment import Deployment, command, deployed, free_port, reissue

from unpooled.party import doctor
from unpooled.wire import rpc

PARTIES = ("coordinator", "bank", "analyst")
TABLE = pd.DataFrame({"id": range(20), "income": 5.5, "salary": 1})


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("site"), {"bank": TABLE}) as site:
        # Later the servers log now and then, and a copy made just then would be torn.
        site.at_start = shutil.copytree(site.home, tmp_path_factory.mktemp("start") / "site")
        yield site


@pytest.fixture
def site(running, tmp_path):
    """Copies of the folders, to be broken while the servers go on."""
    copy = Deployment.__new__(Deployment)
    vars(copy).update(vars(running), home=shutil.copytree(running.at_start, tmp_path / "copy"))
    return copy


def faults(site, name, level="failure"):
    result = site.run(name, "doctor", "--json", check=False)
    found = result.json["findings"]
    assert result.json["healthy"] == (result.code == 0)
    assert result.code == any(finding["level"] == "failure" for finding in found)
    said = {}
    for finding in found:
        if finding["level"] == level:
            said[finding["check"]] = said.get(finding["check"], "") + finding["message"]
    return said


def test_a_healthy_federation_passes_and_is_not_disturbed(running):
    def files():
        paths = [path for name in PARTIES for path in running.folder(name).rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    def passed(name):
        findings = running.run(name, "doctor", "--json").json["findings"]
        assert {finding["level"] for finding in findings} == {"ok"}
        return {finding["check"] for finding in findings} - {"config", "keys", "certificate"}

    before, log = files(), running.log("bank")
    member = {"coordinator", "clock", "pins", "audit"}
    assert passed("bank") == member | {"agent", "policy", "dataset train"}
    assert passed("analyst") == member | {"silos"}
    assert passed("coordinator") == {"authority", "server", "database", "members", "audit"}
    assert (files(), running.log("bank")) == (before, log)
    assert f'bank = "{running.pin("bank")}"' in running.run("bank", "doctor").text


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"policy": {"analyst": []}}, "Did you mean 'analysts'"),
        ({"policy": {"algorithms": ["fit_liner"]}}, "Did you mean 'fit_linear'"),
        ({"policy": {"disclosures": ["score"]}}, "'scores'"),
        ({"policy": {"min_key_bits": 1024}}, "min_key_bits"),
        ({"pins": {"bureau": "abc"}}, "bureau needs 64 hexadecimal digits"),
        ({"datasets": {"new": {"path": "x.csv"}}}, "[datasets.new]: list the columns"),
        ({"datasets": {"new": {"query": "q", "columns": "all"}}}, "`url` and `query`"),
        ({"datasets": {"new": {"url": "a://u:p@ss@h", "query": "q", "columns": "all"}}}, "%40"),
    ],
)
def test_a_mistake_in_the_config_is_named(site, changes, words):
    site.configure("bank", **changes)
    assert words in faults(site, "bank")["config"]


def test_a_broken_missing_or_other_program_s_folder(site):
    assert "`unpooled-silo`" in command("analyst", "doctor", site.folder("bank"), check=False).text
    assert "cannot be read" in command("silo", "doctor", site.home / "none", check=False).text
    (site.folder("bank") / "config.toml").write_text("\n[policy\n")
    assert "line 2" in faults(site, "bank")["config"]
    (site.folder("analyst") / "ca.crt").write_text("lost")
    assert "Restore" in faults(site, "analyst")["config"]


def test_keys_that_others_can_read(site):
    (site.folder("coordinator") / "authority.pem").chmod(0o644)
    assert faults(site, "coordinator").keys() == {"keys"}
    site.folder("bank").chmod(0o777)
    (key := site.folder("bank") / "identity.key").chmod(0o640)
    assert f"chmod 600 {key}" in faults(site, "bank")["keys"]
    assert "chmod 700" in faults(site, "bank")["keys"]


def test_a_certificate_near_or_past_its_end(site):
    old = reissue(site, "analyst", datetime.timedelta(days=3))
    assert "expires on" in faults(site, "analyst", "warning")["certificate"]
    assert site.party("analyst").credential().certificate == old.certificate
    reissue(site, "bank", datetime.timedelta(seconds=-1))
    assert "expired on" in faults(site, "bank")["certificate"]


def test_a_name_mismatch_shows_both_names(site):
    site.configure("bank", coordinator=site.address.replace("127.0.0.1", "localhost"))
    said = faults(site, "bank")["coordinator"]
    assert "dials 'localhost'" in said
    assert "names '127.0.0.1'" in said


def test_a_closed_port_another_service_and_another_federation(site, tmp_path):
    for name, check in (("analyst", "coordinator"), ("coordinator", "server")):
        site.configure(name, coordinator=f"127.0.0.1:{free_port()}")
        assert "refuses the connection" in faults(site, name)[check]

    with socket.create_server(("127.0.0.1", 0)) as web:

        def answer():
            with suppress(OSError):
                while True:
                    with web.accept()[0] as caller:
                        caller.recv(65536)
                        caller.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

        threading.Thread(target=answer, daemon=True).start()
        site.configure("analyst", coordinator=f"127.0.0.1:{web.getsockname()[1]}")
        assert "does not speak TLS" in faults(site, "analyst")["coordinator"]
        web.shutdown(socket.SHUT_RDWR)

    other = Deployment(tmp_path / "other")
    other.configure("coordinator", coordinator=site.address)
    assert "not from this federation" in faults(other, "coordinator")["server"]


def test_another_version_and_a_wrong_clock(site, monkeypatch):
    for seconds, level in ((120, "warning"), (-900, "failure")):
        monkeypatch.setattr(doctor, "time", SimpleNamespace(time=lambda s=seconds: time.time() + s))
        assert "Run NTP" in faults(site, "analyst", level)["clock"]
    installed = rpc.VERSION
    monkeypatch.setattr(rpc, "VERSION", "0.0.1")
    assert f"0.0.1, and the coordinator {installed}" in faults(site, "bank")["coordinator"]


def test_a_revoked_member(running):
    running.join("analyst", "former")
    running.run("coordinator", "revoke", "former")
    assert "revoked" in faults(running, "former")["coordinator"]


def test_pins_against_what_is_enrolled_and_the_policy(site):
    site.configure(
        "bank",
        pins={"analyst": "0" * 64, "ghost": "1" * 64},
        policy={"analysts": ["analist"], "partners": ["analyst"]},
    )
    failures = faults(site, "bank")
    assert "analyst is enrolled under another key" in failures["pins"]
    assert site.pin("analyst") not in failures["pins"]
    assert "analist, which is not pinned. Did you mean 'analyst'" in failures["policy"]
    assert "analyst, which is no silo" in failures["policy"]
    assert "ghost has not joined" in faults(site, "bank", "warning")["pins"]


def test_a_new_silo_is_told_what_is_left_to_do(running):
    running.join("silo", "new")
    assert faults(running, "new", "warning").keys() == {"agent", "pins", "policy", "datasets"}
    assert not faults(running, "new")


def test_each_dataset_is_tried(site):
    with closing(sqlite3.connect(site.folder("bank") / "crm.db")) as database:
        TABLE.to_sql("people", database, index=False)
    (site.folder("bank") / "ragged.csv").write_text("a,b\n1,2\n1,2\n3,4,5\n")
    query = {"url": "sqlite:///crm.db", "query": "select * from people", "columns": ["id"]}
    datasets = {
        "typo": {"path": "train.csv", "columns": ["id", "incom"]},
        "gone": {"path": "gone.csv", "columns": "all"},
        "ragged": {"path": "ragged.csv", "columns": "all"},
        "good": query,
        "bad": {**query, "query": "select * from peple"},
        "short": {**query, "columns": ["id", "age"]},
    }
    site.configure("bank", datasets=datasets)
    failures = {check.split()[1]: said for check, said in faults(site, "bank").items()}
    assert failures.keys() == datasets.keys() - {"good"}
    assert "'incom'. Did you mean 'income'" in failures["typo"]
    assert "gone.csv" in failures["gone"]
    assert "3,4,5" in failures["ragged"]
    assert "no such table: peple" in failures["bad"]
    assert "no column 'age'" in failures["short"]
    assert not list(site.folder("bank").glob("doctor-*"))


def test_a_cut_audit_log(site):
    log = site.folder("bank") / "audit.jsonl"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    assert faults(site, "bank").keys() == {"audit"}


def test_a_database_that_is_old_newer_or_away(site):
    store = site.folder("coordinator") / "store.sqlite"
    backup = store.read_bytes()
    site.run("coordinator", "revoke", "bank")
    assert not faults(site, "coordinator")
    store.write_bytes(backup)
    assert "bank is revoked in the audit log, but active" in faults(site, "coordinator")["members"]
    with closing(sqlite3.connect(store)) as database, database:
        database.execute("update alembic_version set version_num = '999'")
    assert "later version" in faults(site, "coordinator")["database"]
    url = f"postgresql+psycopg://me:hunter2@127.0.0.1:{free_port()}/jobs"
    site.configure("coordinator", database=url)
    said = faults(site, "coordinator")["database"]
    assert "Connection refused" in said
    assert "hunter2" not in said
