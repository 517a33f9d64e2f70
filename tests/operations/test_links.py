"""A coordinator that cheats can stop a job, but neither read it, change it, nor pose as anyone."""

import secrets
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from deployment import ANALYST, until
from faults import await_hold, cue, leftovers, rigged, start

from unpooled import BoostedTrees, Vertical
from unpooled.analyst.jobs import JobHandle
from unpooled.errors import PolicyError, ProtocolError
from unpooled.job import Datasets
from unpooled.party import folder
from unpooled.party.envelopes import Outcome, Request
from unpooled.party.folder import COORDINATOR
from unpooled.party.identity import Identity
from unpooled.party.working import MAX_ATTEMPTS, begin_attempt
from unpooled.tasks.base import ListDatasets
from unpooled.tasks.vertical import Align
from unpooled.wire import federation_pb2 as pb

SILOS = ("bank", "bureau")
_random = np.random.default_rng(0)
_ids, _debt = [f"customer-{row:05}" for row in range(200)], _random.normal(size=200)
TABLES = {
    "bank": pd.DataFrame(
        {
            "passport": _ids,
            "salary": _random.normal(size=200),
            "outcome_of_loan": np.where(_debt > 0, "written-off", "paid-back"),
        }
    ),
    "bureau": pd.DataFrame(
        {"passport": _ids, "arrears": _debt, "postcode": ["north-side", "south-side"] * 100}
    ),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with rigged(tmp_path_factory.mktemp("links"), TABLES) as site:
        yield site
        until(lambda: not leftovers(site))
        site.verify()


@pytest.fixture
def federation(site):
    with site.analyst() as federation:
        chat(federation)  # It also leaves the coordinator something to replay.
        yield federation
        chat(federation)


def chat(federation):
    (job := start(federation)).wait()
    heard = job.record(Datasets).descriptions["heard"]
    assert heard == str([{"bureau": str(turn)} for turn in range(3)])
    return job


def requests(site, job, signer=ANALYST, silos=SILOS, **tasks):
    party = site.party(signer)
    party.config.pins.update({silo: site.pin(silo) for silo in SILOS})
    head = party.audit.head()
    return {
        silo: party.seal(job, silo, Request(silos=silos, task=task, head=head))
        for silo, task in (dict.fromkeys(SILOS, ListDatasets()) | tasks).items()
    }


def hand_in(federation, job, sealed):
    federation._connection.call("Submit", pb.Submission(job=job, requests=sealed))
    return JobHandle(federation._analyst, federation._connection, job)


def logged(site, job, words):
    """Whether a silo's audit log tells why it went no further with the job."""
    entries = [entry for silo in SILOS for entry in site.audit(silo, job=job)]
    return any(e["event"] in ("refused", "failed") and words in e["reason"] for e in entries)


@pytest.mark.parametrize(
    ("trick", "error", "words"),
    [
        ("swap-key", PolicyError, "A Hello said to be from bureau does not fit"),
        ("old-key", PolicyError, "A Hello said to be from bureau does not fit"),
        ("interrupt-then-old-key", ProtocolError, "key of bureau was replayed"),
        *[
            (trick, ProtocolError, "from bureau was changed, dropped or replayed")
            for trick in ("change", "drop", "repeat", "other-job")
        ],
    ],
)
def test_tampering_with_keys_or_chunks_fails_the_job(site, federation, trick, error, words):
    with cue(site, trick, COORDINATOR), pytest.raises(error, match=f"^bank: .*{words}"):
        (job := start(federation)).wait()
    assert logged(site, job.id, words)
    assert job.status().state == "failed"


def test_a_chunk_sent_back_to_its_sender_fails_the_job(site, federation):
    with cue(site, "reflect", COORDINATOR), pytest.raises(ProtocolError, match="changed, dropped"):
        start(federation).wait()


@pytest.mark.parametrize("forgery", ["altered", "from another job", "by the coordinator"])
def test_a_request_that_the_analyst_did_not_sign_is_refused(site, federation, forgery):
    job = secrets.token_hex(16)
    sealed = requests(site, job)
    sealed["bank"] = {
        "altered": sealed["bank"][:-1] + bytes([sealed["bank"][-1] ^ 1]),
        "from another job": requests(site, secrets.token_hex(16))["bank"],
        "by the coordinator": requests(site, job, signer=COORDINATOR)["bank"],
    }[forgery]
    with pytest.raises(PolicyError, match="bank: A Request said to be from analyst does not fit"):
        hand_in(federation, job, sealed).wait()
    assert [entry["event"] for entry in site.audit("bank", job=job)] == ["refused"]


def test_the_coordinator_cannot_ask_in_its_own_name(site, federation):
    job = secrets.token_hex(16)
    with cue(site, "pose", COORDINATOR):
        hand_in(federation, job, requests(site, job, signer=COORDINATOR))
        until(lambda: logged(site, job, "gives one party two roles"))
    assert not site.audit("bank", "awaiting", job)


def test_silos_that_were_sent_different_specs_read_nothing(site, federation):
    job = secrets.token_hex(16)
    sealed = requests(site, job, bureau=Align(data=Vertical(id="passport")))
    with pytest.raises(ProtocolError, match="was sent a different spec"):
        hand_in(federation, job, sealed).wait()
    assert logged(site, job, "different spec")
    assert not [e for silo in SILOS for e in site.audit(silo, job=job) if e["event"] == "read"]


def test_an_ended_job_is_not_run_again_even_after_a_restart(site, federation):
    job = secrets.token_hex(16)
    sealed = requests(site, job)
    hand_in(federation, job, sealed).wait()
    with pytest.raises(ProtocolError, match="submitted before"):
        hand_in(federation, job, sealed)
    until(lambda: not leftovers(site))
    site.kill("bank")
    site.start("bank")
    with closing(sqlite3.connect(site.folder(COORDINATOR) / "store.sqlite")) as store, store:
        store.execute("update jobs set state = 'queued' where id = ?", [job])
        rows = [(job, silo, request) for silo, request in sealed.items()]
        store.executemany("insert into requests (job, party, sealed) values (?, ?, ?)", rows)
    until(lambda: all(site.audit(silo, "refused", job) for silo in SILOS))
    assert logged(site, job, "replayed")
    assert [len(site.audit(silo, "accepted", job)) for silo in SILOS] == [1, 1]


def test_a_result_cannot_be_changed_or_taken_from_another_job(site, federation):
    jobs = chat(federation), chat(federation)
    own, other = (next(site.folder(COORDINATOR).glob(f"results/{job.id}/*/bank")) for job in jobs)
    for forged in (own.read_bytes()[:-1], other.read_bytes()):
        own.write_bytes(forged)
        with pytest.raises(PolicyError, match="Outcome said to be from bank does not fit"):
            jobs[0].record(Datasets)


def test_results_of_different_attempts_are_not_put_together(site, federation):
    job, bureau = chat(federation), site.party("bureau")
    outcome = Outcome(attempt="0" * 32, result=np.empty(0, np.uint8), head=bureau.audit.head())
    path = next(site.folder(COORDINATOR).glob(f"results/{job.id}/*/bureau"))
    path.write_bytes(bureau.seal(job.id, ANALYST, outcome))
    with pytest.raises(ProtocolError, match="different attempts"):
        job.record(Datasets)


def test_a_silo_takes_each_attempt_once_under_one_spec_and_only_so_many(tmp_path):
    working = tmp_path / "jobs" / ("0" * 32)
    begin_attempt(working, "spec", f"{0:032}")
    for spec, attempt, words in [
        ("spec", f"{0:032}", "not new"),
        ("spec", "two words", "not new"),
        ("other", f"{1:032}", "spec differs"),
    ]:
        with pytest.raises(PolicyError, match=words):
            begin_attempt(working, spec, attempt)
    for attempt in range(1, MAX_ATTEMPTS):
        begin_attempt(working, "spec", f"{attempt:032}")
    with pytest.raises(PolicyError, match=f"started {MAX_ATTEMPTS} times"):
        begin_attempt(working, "spec", "f" * 32)


def test_a_forged_reason_is_not_believed_and_keeps_no_working_data(site, federation):
    with cue(site, "garble change", COORDINATOR):
        with pytest.raises(PolicyError, match="Reason said to be from bank does not fit"):
            (job := start(federation)).wait()
        assert federation.jobs()[0].id == job.id
        until(lambda: not leftovers(site))


def test_one_member_cannot_take_all_the_coordinators_threads(site, federation):
    with cue(site, "hold", "bureau"):
        job = start(federation)
        await_hold(site, "bureau")
        wanted = pb.JobId(job=job.id)
        watches = [federation._connection.stream("Watch", wanted) for _ in range(9)]
        with cue(site, "few-calls", COORDINATOR):
            with pytest.raises(ProtocolError, match="analyst has 8 calls open"):
                list(map(next, watches))
            with site.party("bank").connect() as connection:
                assert connection.call("ListMembers", pb.Empty()).members
            job.cancel()


def seen_by_the_coordinator(site, federation):
    """What shows in all that the coordinator receives during a fit and a scoring job."""
    path = site.folder(COORDINATOR) / "transcript"
    path.unlink(missing_ok=True)
    with cue(site, "record", COORDINATOR):
        data = Vertical(id="passport", label="outcome_of_loan", disclosure="open")
        model = federation.fit(BoostedTrees("binary", n_estimators=2, max_depth=2), data)
        scores = federation.predict(model, "train").to_numpy()
    transcript = path.read_bytes()
    assert len(transcript) > 100_000
    numbers = np.r_[TABLES["bank"].salary, TABLES["bureau"].arrears, scores]
    secret = {
        "ids": [text.encode() for text in _ids],
        "columns": [name.encode() for table in TABLES.values() for name in table],
        "values": [b"written-off", b"paid-back", b"north-side", b"south-side"]
        + [number.tobytes() for number in numbers]
        + [repr(float(number)).encode() for number in numbers],
        "messages": [entry["kind"].encode() for entry in sent_between(site, model.id)],
    }
    assert all(secret.values())
    # Short words would turn up in random bytes by chance.
    return {
        kind
        for kind, words in secret.items()
        if any(word in transcript for word in words if len(word) > 5)
    }


def sent_between(site, job):
    entries = [entry for silo in SILOS for entry in site.audit(silo, "sending", job)]
    return [entry for entry in entries if entry["to"] in SILOS]


def test_the_coordinator_sees_no_id_column_name_or_value(site, federation):
    assert seen_by_the_coordinator(site, federation) == set()


def test_without_link_encryption_it_would_read_the_silos_messages(site, federation):
    """Their kinds give them away. The protocols put no id, name or value on a link at all."""
    with cue(site, "plain-links", *SILOS):
        assert "messages" in seen_by_the_coordinator(site, federation)


def test_without_sealing_it_would_see_ids_column_names_and_values(site, federation):
    with cue(site, "unsealed", *SILOS), pytest.MonkeyPatch.context() as patch:
        patch.setattr(folder, "seal", lambda pin, content: content)
        patch.setattr(Identity, "unseal", lambda own, sealed: sealed)
        assert seen_by_the_coordinator(site, federation) == {"ids", "columns", "values"}
