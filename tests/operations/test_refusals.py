"""Whatever a caller sends, the coordinator checks it, logs what it refuses, and keeps serving."""

import datetime
import secrets
import time
from contextlib import closing, contextmanager, suppress

import grpc
import pytest
from deployment import ANALYST, deployed, until
from faults import Puppets
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from unpooled.errors import PolicyError, ProtocolError, StoppedError, UnreachableError
from unpooled.party import certificates
from unpooled.party.certificates import AUTHORITY_KEY_NAME, AUTHORITY_NAME, Credential, Subject
from unpooled.party.folder import COORDINATOR
from unpooled.wire import federation_pb2 as pb
from unpooled.wire import rpc
from unpooled.wire.codec import CHUNK_BYTES
from unpooled.wire.states import State

SILO_CALLS = ["Attend", "Join", "Send", "Receive", "Tell", "Finish", "Stop"]
ANALYST_CALLS = ["Submit", "ListJobs", "Watch", "Cancel", "Resume", "Fetch"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with deployed(tmp_path_factory.mktemp("refusals"), {}) as site:
        yield site
        site.verify()


@pytest.fixture(scope="module")
def puppets(site):
    with closing(Puppets(site, "a", "b", "c")) as puppets:
        yield puppets


@pytest.fixture(autouse=True)
def _keeps_serving(site, puppets):
    yield
    with puppets.seats("a", "b") as (_, _, seats):
        seats["a"].put("b", "main", b"still here")
        assert seats["b"].get("a", "main") == b"still here"
    assert not [line for line in site.log(COORDINATOR) if line.get("level") == "ERROR"]


@contextmanager
def logged(site, caller, words):
    """The block leads to a refusal in the coordinator's audit log."""
    before = len(site.audit(COORDINATOR, "refused"))
    yield
    until(
        lambda: [
            entry
            for entry in site.audit(COORDINATOR, "refused")[before:]
            if entry["caller"] == caller and words in entry["reason"]
        ],
        seconds=30,
    )


@contextmanager
def refused(site, caller, error, words):
    with logged(site, caller, words), pytest.raises(error, match=words):
        yield


@contextmanager
def raw(site, credential):
    """A function that makes any call with any bytes, and returns its status."""

    def call(method, *requests, version=rpc.VERSION, timeout=30):
        stub = channel.stream_stream(f"/{rpc.SERVICE.full_name}/{method}")
        replies = stub(iter(requests), timeout, [(rpc.VERSION_KEY, version)])
        with suppress(grpc.RpcError):
            if next(replies, None) is not None and method in ("Attend", "Watch"):
                replies.cancel()
                return grpc.StatusCode.OK
            list(replies)
        return replies.code()

    authority = (site.folder(COORDINATOR) / AUTHORITY_NAME).read_bytes()
    tls = grpc.ssl_channel_credentials(authority, *(credential.pem() if credential else ()))
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.secure_channel(site.address, tls, options) as channel:
        yield call


def newcomer(site, role):
    """Each caller's refusals are logged at a limited rate, so busy tests bring their own."""
    site.join(role, name := f"n{secrets.token_hex(4)}")
    return name, site.party(name).credential()


def reissued(site, name, authority=None, lifetime=certificates.LIFETIME):
    authority = authority or Credential.load(site.folder(COORDINATOR) / AUTHORITY_KEY_NAME)
    subject, key = Subject.of(site.party(name).credential().certificate), certificates.new_key()
    return Credential(key, certificates.issue(authority, subject, key.public_key(), lifetime))


@pytest.mark.parametrize("certificate", ["none", "foreign", "expired"])
def test_a_bad_certificate_gets_no_further_than_the_handshake(site, certificate):
    credential = {
        "none": None,
        "foreign": reissued(site, ANALYST, authority=certificates.new_authority()),
        "expired": reissued(site, ANALYST, lifetime=datetime.timedelta(minutes=-1)),
    }[certificate]
    with logged(site, "unknown", "Handshake failed"), raw(site, credential) as call:
        assert call("ListMembers", b"") == grpc.StatusCode.UNAVAILABLE


def test_a_connection_does_not_outlast_its_certificate(site):
    credential = reissued(site, ANALYST, lifetime=datetime.timedelta(seconds=8))
    with logged(site, ANALYST, "has expired"), raw(site, credential) as call:
        assert call("ListMembers", b"") == grpc.StatusCode.OK
        until(lambda: call("ListMembers", b"") == grpc.StatusCode.PERMISSION_DENIED)


def test_a_revoked_silo_is_dropped_from_its_job_and_refused(site):
    with closing(Puppets(site, "d", "e")) as puppets, puppets.seats("d", "e") as (_, _, seats):
        site.run(COORDINATOR, "revoke", "d")
        with pytest.raises(StoppedError):
            seats["e"].get("d", "main")
        with refused(site, "d", PolicyError, "is revoked"):
            puppets.connections["d"].call("ListMembers", pb.Empty())


def test_a_token_serves_once(site):
    token = site.invite("silo", "once")
    site.run("once", "join", "--token", token)
    site.roles["thief"] = "silo"
    with logged(site, "once", "token has been used"):
        assert site.run("thief", "join", "--token", token, check=False).code
    del site.roles["thief"]


@pytest.mark.parametrize(("role", "calls"), [("silo", ANALYST_CALLS), (ANALYST, SILO_CALLS)])
def test_each_role_has_its_own_calls(site, role, calls):
    name, credential = newcomer(site, role)
    with raw(site, credential) as call:
        for method in [*calls, "Enrol"]:
            with logged(site, name, f"may not {method}"):
                assert call(method, b"") == grpc.StatusCode.PERMISSION_DENIED


def test_another_version_is_told_both(site):
    with logged(site, "a", f"runs Unpooled 0.0.1, and the coordinator {rpc.VERSION}"):  # noqa: SIM117
        with raw(site, site.party("a").credential()) as call:
            assert call("Attend", b"", version="0.0.1") == grpc.StatusCode.PERMISSION_DENIED


def test_an_analyst_reaches_only_its_own_jobs(site, puppets):
    name, _ = newcomer(site, ANALYST)
    with puppets.seats("a") as (job, _, seats), site.party(name).connect() as other:
        for method, request in [
            ("Cancel", pb.JobId(job=job)),
            ("Resume", pb.JobId(job=job)),
            ("ListJobs", pb.JobIds(jobs=[job])),
        ]:
            with refused(site, name, PolicyError, "has no job"):
                other.call(method, request)
        for method, request in [("Watch", pb.JobId(job=job)), ("Fetch", pb.Outcome(job=job))]:
            with refused(site, name, PolicyError, "has no job"):
                list(other.stream(method, request))
        with refused(site, name, ProtocolError, "submitted before"):
            other.call("Submit", pb.Submission(job=job, requests={"a": b""}))
        assert not other.call("ListJobs", pb.JobIds()).jobs
        assert [e["analyst"] for e in site.audit(COORDINATOR, "submitted", job)] == [ANALYST]
        seats["a"].finish(b"outcome")


def test_a_silo_reaches_only_its_own_jobs(site, puppets):
    with puppets.seats("a", "b") as (_, attempt, seats):
        outsider, pipe = puppets.connections["c"], pb.Pipe(attempt=attempt, peer="b", lane="main")
        for attack in [
            lambda: outsider.call("Send", iter([pb.Chunk(pipe=pipe, data=b"false")])),
            lambda: list(outsider.stream("Receive", pipe)),
            lambda: outsider.call("Join", pb.Greeting(attempt=attempt)),
            lambda: outsider.call("Tell", iter([pb.Progress(attempt=attempt)])),
            lambda: outsider.call("Finish", iter([pb.Chunk(pipe=pipe)])),
            lambda: outsider.call("Stop", pb.Ending(attempt=attempt, state=State.FAILED)),
        ]:
            with refused(site, "c", PolicyError, "c has no part"):
                attack()
        with refused(site, "a", PolicyError, "'c' has no part"):
            seats["a"].get("c", "main")
        seats["a"].put("b", "main", b"true")
        assert seats["b"].get("a", "main") == b"true"
    with pytest.raises(StoppedError, match="has ended"):
        puppets.connections["a"].call("Send", iter([pb.Chunk(pipe=pipe, data=b"late")]))


def test_a_result_is_stored_whole_and_once_and_the_end_stays(site, puppets):
    silo, analyst = puppets.connections["a"], puppets.connections[ANALYST]
    with puppets.seats("a", "b") as (job, attempt, seats):
        seats["a"].finish(b"first")
        again = pb.Chunk(pipe=pb.Pipe(attempt=attempt), data=b"other", total=5)
        with refused(site, "a", ProtocolError, "already"):
            silo.call("Finish", iter([again]))
        with refused(site, "a", PolicyError, "may only fail, pause or interrupt"):
            seats["a"].stop(State.FINISHED, {})
        seats["b"].finish(b"second")
        with suppress(StoppedError):
            seats["b"].stop(State.FAILED, {})
    assert analyst.call("ListJobs", pb.JobIds(jobs=[job])).jobs[0].state == "finished"
    assert [c.data for c in analyst.stream("Fetch", pb.Outcome(job=job, party="a"))] == [b"first"]
    with pytest.raises(StoppedError, match="no result"):
        list(analyst.stream("Fetch", pb.Outcome(job=job, party="../../../identity.key")))
    for total, error, words in [(6, StoppedError, "cut short"), (4, ProtocolError, "larger")]:
        with puppets.seats("a") as (job, attempt, _), pytest.raises(error, match=words):
            silo.call(
                "Finish", iter([pb.Chunk(pipe={"attempt": attempt}, data=b"12345", total=total)])
            )
        assert not (site.folder(COORDINATOR) / "results" / job).exists()


def test_oversized_messages_are_refused(site, puppets):
    silo = puppets.connections["b"]
    with puppets.seats("a", "b") as (_, attempt, _):
        pipe = pb.Pipe(attempt=attempt, peer="a")
        for method, request, words in [
            ("Send", iter([pb.Chunk(pipe=pipe, data=bytes(2 * CHUNK_BYTES))]), "chunk is too"),
            ("Send", iter([pb.Chunk(pipe=pipe, data=bytes(5 * CHUNK_BYTES))]), "over 4 MiB"),
            ("Join", pb.Greeting(attempt=attempt, signed=bytes(5000)), "greeting is too large"),
            ("Stop", pb.Ending(attempt=attempt, reasons={"a": bytes(20_000)}), "reasons are too"),
            ("Finish", iter([pb.Chunk(pipe=pipe, total=2**40)]), "4 GiB at most"),
        ]:
            with logged(site, "b", words), pytest.raises((ProtocolError, PolicyError)):
                silo.call(method, request)


def test_a_flood_of_refusals_does_not_flood_the_log(site):
    name, credential = newcomer(site, "silo")
    started = time.monotonic()
    with raw(site, credential) as call:
        assert {call("Join", b"\xff") for _ in range(100)} == {grpc.StatusCode.INVALID_ARGUMENT}
    entries = [e for e in site.audit(COORDINATOR, "refused") if e["caller"] == name]
    assert {entry["reason"] for entry in entries} == {"The request is malformed."}
    assert 30 <= len(entries) <= 30 * (1 + (time.monotonic() - started) // 60)


def messages(descriptor, words):
    """Well-formed messages with hostile contents."""
    text = st.sampled_from(words) | st.text(max_size=300)
    scalars = {9: text, 12: st.binary(max_size=200), 4: st.integers(0, 2**64 - 1)}  # by wire type

    def values(field):
        if field.message_type and field.message_type.GetOptions().map_entry:
            return st.dictionaries(text, scalars[12], max_size=3)
        one = messages(field.message_type, words) if field.message_type else scalars[field.type]
        return st.lists(one, max_size=3) if field.is_repeated else one

    fields = {field.name: values(field) for field in descriptor.fields}
    return st.builds(getattr(pb, descriptor.name), **fields)


@pytest.mark.parametrize("method", list(rpc.SERVICE.methods), ids=lambda method: method.name)
def test_no_message_gets_past_a_calls_checks(site, puppets, method):
    """Each is answered or refused: none raises in the server, or leaves it waiting for no one."""
    expected = {grpc.StatusCode.OK, *rpc.STATUS.values()} - {rpc.STATUS[rpc.StorageError]}
    caller = ANALYST if method.name in ANALYST_CALLS else "c" if method.name != "Attend" else "f"
    if caller == "f":  # A second attendance would end the puppet's own.
        site.join("silo", caller)
    with (
        puppets.seats("c") as (job, attempt, _),
        raw(site, site.party(caller).credential()) as call,
    ):
        words = [job, attempt, "", "a", "c", COORDINATOR, "../x", "\0", *map(str, State)]
        formed = messages(method.input_type, words).map(lambda one: one.SerializeToString())

        @settings(
            max_examples=40,
            deadline=None,
            derandomize=True,
            database=None,
            suppress_health_check=list(HealthCheck),
        )
        @given(st.lists(formed | st.binary(max_size=60), max_size=3))
        def check(requests):
            assert call(method.name, *requests) in expected

        check()


def test_a_closed_connection_gives_our_error(site):
    (connection := site.party(ANALYST).connect()).close()
    with pytest.raises(UnreachableError, match="was closed"):
        connection.call("ListMembers", pb.Empty())
