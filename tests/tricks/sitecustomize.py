"""Makes a test's servers misbehave on cue. The cues are the words in the file FOLDER/tricks.

Python imports this at the start of any process that has this folder on its PYTHONPATH.
"""

import ctypes
import sys
import time
from pathlib import Path

KEPT = []


def cued(word):
    path = FOLDER / "tricks"
    return path.exists() and word in path.read_text().split()


def wrap(owner, name):
    """The decorated function takes the place of an attribute, and gets the old one first."""

    def install(new):
        old = getattr(owner, name)
        setattr(owner, name, lambda *given, **named: new(old, *given, **named))

    return install


def hold_while(word):
    while cued(word):
        (FOLDER / "holding").touch()
        time.sleep(0.02)


def rig_silo():
    from horizontal import worker as workers
    from silo.seat import RemoteSeat
    from unpooled import job as jobs
    from unpooled.party import folder, identity, memory
    from unpooled.wire import link as links

    @wrap(jobs, "list_datasets")
    def chat(_, job, task):
        """A job with links, which needs no table and no kernel."""
        if cued("gil"):
            ctypes.PyDLL(None).sleep(5)  # PyDLL keeps the GIL.
        if cued("hoard"):
            memory.MOST_HOARDED, cycle = 0, [bytearray(b"x" * (1 << 20)) for _ in range(400)]
            cycle.append(cycle)
            KEPT.append(bytearray(1 << 20))  # above them on the heap, which so cannot shrink
            hold_while("hoard")
        peers = [job.links.to(partner) for partner in job.partners]
        for turn in range(3):
            for link in peers:
                link.send(jobs.Datasets(descriptions={job.me: str(turn)}))
        heard = [link.recv(jobs.Datasets).descriptions for link in peers for _ in range(3)]
        return jobs.Datasets(descriptions={"heard": str(heard)}) if job.me == job.silos[0] else None

    @wrap(RemoteSeat, "put")
    def hold(put, *given):
        hold_while("hold")
        put(*given)

    @wrap(workers, "serve_round")
    def hold_round(serve, worker, driver, call, sits_out):
        if (call.round or 0) >= 2:
            hold_while("hold-round")
        serve(worker, driver, call, sits_out)

    class NoCipher:
        encrypt = decrypt = staticmethod(lambda nonce, content, associated: bytes(content))

    @wrap(links, "AESGCM")
    def cipher(real, key):
        return NoCipher if cued("plain-links") else real(key)

    @wrap(folder, "seal")
    def seal(protect, pin, content):
        return content if cued("unsealed") else protect(pin, content)

    @wrap(identity.Identity, "unseal")
    def unseal(open_seal, own, sealed):
        return sealed if cued("unsealed") else open_seal(own, sealed)


def rig_coordinator():
    from nacl.public import PrivateKey

    from coordinator import attempt, deadlines, scheduler, server, service, store
    from unpooled.errors import StorageError
    from unpooled.party.envelopes import Hello
    from unpooled.party.identity import SIGNATURE_BYTES
    from unpooled.wire.codec import decode, encode
    from unpooled.wire.states import State

    hellos, first_chunks = [], {}  # of bureau, by attempt
    most_calls = server.MAX_CALLS_EACH

    @wrap(server._Gate, "handler")
    def recording(handler_of, gate, method):
        handler = handler_of(gate, method)
        form = "stream_stream" if method.server_streaming else "stream_unary"

        def copied(requests):
            for request in requests:
                if cued("record"):
                    with (FOLDER / "transcript").open("ab", buffering=0) as transcript:
                        transcript.write(request)
                yield request

        answer = getattr(handler, form)
        return handler._replace(**{form: lambda raw, context: answer(copied(raw), context)})

    @wrap(store.Store, "_transaction")
    def fail(transaction, owner):
        if cued("no-database"):
            raise StorageError("The coordinator's database fails.")
        return transaction(owner)

    @wrap(deadlines, "pause_if_idle")
    def stall(pause_if_idle, *given):
        """Only on cue, so that a short limit pauses no job that is merely slow."""
        if cued("mind-stalls"):
            pause_if_idle(*given)

    @wrap(server._Gate, "_counted")
    def limit(counted, *given):
        server.MAX_CALLS_EACH = 8 if cued("few-calls") else most_calls
        return counted(*given)

    @wrap(scheduler.Scheduler, "status")
    def garble(status_of, *given):
        status = status_of(*given)
        if cued("garble") and status.party:
            status.reason = b"garbled"
        return status

    @wrap(scheduler.Scheduler, "_start")
    def pose(start, owner, job):
        start(owner, job._replace(analyst="coordinator") if cued("pose") else job)

    @wrap(service.Service, "join")
    def swap_keys(join, owner, caller, greeting):
        greetings = join(owner, caller, greeting)
        if caller.name != "bank":
            return greetings
        hellos.append(signed := greetings.signed["bureau"])
        attempts = owner.scheduler._attempts.items()
        job, now = next((job, one) for job, one in attempts if one.token == greeting.attempt)
        if cued("swap-key"):
            hello, _ = decode(iter([signed[SIGNATURE_BYTES:]]), Hello, "bureau")
            key = PrivateKey.generate().public_key.encode()
            content = b"".join(encode(hello.model_copy(update={"public_key": key})))
            signature = owner.members.party.identity.sign(["job", job, "bureau"], content)
            greetings.signed["bureau"] = signature + content
        if cued("old-key"):
            greetings.signed["bureau"] = hellos[-2]
        if cued("interrupt-then-old-key"):
            (FOLDER / "tricks").write_text("old-key")
            now.end(State.INTERRUPTED, "A pretext.")
        return greetings

    @wrap(attempt.LocalSeat, "put")
    def tamper(put, seat, peer, lane, chunk):
        # A reflected chunk must take the place of bank's own, or it may lie unread behind them.
        chunks = [] if seat.me == "bank" and cued("reflect") else [chunk]
        if seat.me == "bureau" and seat.attempt.token not in first_chunks:
            if cued("change"):
                chunks = [bytes([chunk[0] ^ 1]) + chunk[1:]]
            elif cued("drop"):
                chunks = []
            elif cued("repeat"):
                chunks = [chunk, chunk]
            elif cued("other-job"):
                chunks = [*first_chunks.values()][-1:]
            elif cued("reflect"):
                seat.attempt.relay.put(peer, seat.me, lane, chunk)
            first_chunks[seat.attempt.token] = chunk
        for one in chunks:
            put(seat, peer, lane, one)


if "run" in sys.orig_argv:
    *_, PROGRAM = sys.orig_argv[: (_place := sys.orig_argv.index("run"))]
    FOLDER = Path(sys.orig_argv[_place + 1])
    {"silo": rig_silo, "coordinator": rig_coordinator}[PROGRAM]()
