"""Ways to trouble a deployment: rigged servers, silos played by hand, and a network that fails."""

import os
import secrets
import socket
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest
from deployment import ANALYST, deployed, found_in, free_port, until

from silo.seat import RemoteSeat
from unpooled.analyst.jobs import submit
from unpooled.files import write_private
from unpooled.party.folder import COORDINATOR
from unpooled.tasks.base import ListDatasets
from unpooled.threads import in_background
from unpooled.wire import federation_pb2 as pb


@contextmanager
def rigged(home, silos, **settings):
    """A deployment whose servers obey `cue`. See tricks/sitecustomize.py."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("tricks")), prepend=os.pathsep)
        with deployed(home, silos, **settings) as site:
            yield site


@contextmanager
def cue(site, word, *parties):
    for party in parties:
        (site.folder(party) / "holding").unlink(missing_ok=True)
        write_private(site.folder(party) / "tricks", word.encode())
    try:
        yield
    finally:
        for party in parties:
            write_private(site.folder(party) / "tricks", b"")


def await_hold(site, silo):
    """Until a silo that is cued to "hold" is in the middle of a job."""
    until((site.folder(silo) / "holding").exists)


def start(federation, task=None, silos=("bank", "bureau")):
    """A job's handle. By default, the few messages that rigged silos send each other."""
    return submit(federation._analyst, federation._connection, task or ListDatasets(), silos)


def leftovers(site):
    """Working data at any server, and results that belong to no finished attempt."""
    folders = [site.folder(name) for name in (COORDINATOR, *site.named("silo"))]
    found = [path for folder in folders for path in folder.glob("jobs/*")]
    found += [path for folder in folders for path in folder.glob("models/.*")]
    states = {entry["job"]: entry["state"] for entry in site.audit(COORDINATOR, "ended")}
    for results in site.folder(COORDINATOR).glob("results/*"):
        attempts = found_in(results, "*")
        found += attempts[1:] if states.get(results.name) == "finished" else attempts
    return found


class Puppets:
    """Enrolled silos that run no agent: the test holds their connections to the coordinator."""

    def __init__(self, site, *names):
        self._cleanup = ExitStack()
        self.connections, self._notices = {}, {}
        for name in names:
            site.join("silo", name)
        for name in (ANALYST, *names):
            self.connections[name] = self._cleanup.enter_context(site.party(name).connect())
        for name in names:
            self._notices[name] = self.connections[name].stream("Attend", pb.JobIds())
            next(self._notices[name])

    @contextmanager
    def seats(self, *names):
        """A new job's id, its attempt's, and each silo's seat in it."""
        job, analyst = secrets.token_hex(16), self.connections[ANALYST]
        analyst.call("Submit", pb.Submission(job=job, requests=dict.fromkeys(names, b"sealed")))
        with ExitStack() as cleanup:
            cleanup.callback(analyst.call, "Cancel", pb.JobId(job=job))
            seats = {}
            for name in names:
                offer = next(n.offer for n in self._notices[name] if n.offer.job == job)
                seat = RemoteSeat(self.connections[name], offer.attempt, name)
                seats[name] = cleanup.enter_context(closing(seat))
            yield job, offer.attempt, seats

    def close(self):
        self._cleanup.close()


class Proxy:
    """Stands between the coordinator and all who dial it. Give its `settings` to the former."""

    def __init__(self):
        self._server, self._behind = socket.create_server(("127.0.0.1", 0)), free_port()
        self.settings = {
            "coordinator": f"127.0.0.1:{self._server.getsockname()[1]}",
            "listen": f"127.0.0.1:{self._behind}",
        }
        self._links = set()
        in_background(self._accept)

    def cut(self, choose=list):
        """Break the connections that `choose` picks from a list of all."""
        for link in choose(list(self._links)):
            _shut(*link)

    def close(self):
        _shut(self._server)
        self._server.close()
        self.cut()

    def _accept(self):
        while True:
            near, _ = self._server.accept()
            in_background(lambda near=near: self._carry(near))

    def _carry(self, near):
        with near, socket.create_connection(("127.0.0.1", self._behind)) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._links.add((near, far))
            back = in_background(lambda: _pump(far, near))
            _pump(near, far)
            back.result()
            self._links.remove((near, far))


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _shut(source, sink)


def _shut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
