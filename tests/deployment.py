"""A federation set up as operators would, through the real programs, on loopback.

    with deployed(tmp_path, {"bank": frame, "bureau": other}) as site:
        with site.analyst() as federation: ...
        site.kill("bank")
        site.start("bank")

Servers are processes of their own. The short commands run in this one, which saves their imports.
"""

import glob
import json
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, get_args

import pandas as pd
import tomli_w
from typer.testing import CliRunner

from coordinator import cli as coordinator_cli
from silo import cli as silo_cli
from unpooled import Federation
from unpooled.analyst.commands import main as analyst_cli
from unpooled.errors import Error, UnreachableError
from unpooled.files import write_private
from unpooled.party.certificates import AUTHORITY_KEY_NAME, TLS_NAME, Credential, Subject, issue
from unpooled.party.config import Config, CoordinatorConfig, SiloConfig
from unpooled.party.folder import COORDINATOR, IDENTITY_NAME, open_party
from unpooled.party.identity import Identity
from unpooled.policy import Disclosure
from unpooled.tasks import ALGORITHMS
from unpooled.wire.federation_pb2 import Empty

ANALYST = "analyst"
APPS = {COORDINATOR: coordinator_cli.app, "silo": silo_cli.app, ANALYST: analyst_cli.app}
CONFIGS = {COORDINATOR: CoordinatorConfig, "silo": SiloConfig, ANALYST: Config}


class Output(NamedTuple):
    code: int
    text: str  # standard output
    error: str

    @property
    def json(self):
        return json.loads(self.text)


def command(program, *arguments, check=True, stdin=None):
    """Run a short command of "coordinator", "silo" or "analyst"."""
    result = CliRunner().invoke(APPS[program], list(map(str, arguments)), input=stdin)
    if not isinstance(result.exception, Error | SystemExit | None):
        raise result.exception
    error = str(result.exception) if isinstance(result.exception, Error) else result.stderr
    assert not (check and result.exit_code), result.stdout + error
    return Output(result.exit_code, result.stdout, error)


def until(condition, seconds=120):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still false after {seconds} s: {condition}"
        time.sleep(0.03)
    return value


def free_port():
    """Left in TIME_WAIT: a server can bind it, but for a minute no one else is handed it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        with socket.create_connection(address := probe.getsockname()):
            probe.accept()[0].close()
        return address[1]


def found_in(folder, pattern):
    """As `Path.glob`, which before Python 3.13 raises if a folder is removed meanwhile."""
    names = glob.glob(pattern, root_dir=folder, recursive=True, include_hidden=True)  # noqa: PTH207
    return [folder / name for name in names]


def entries_of(folder, event=None, job=None):
    """Of a party's audit log, less a line that is being written."""
    lines = (folder / "audit.jsonl").read_text().split("\n")[:-1]
    return [
        entry
        for entry in map(json.loads, lines)
        if event in (None, entry["event"]) and job in (None, entry["job"])
    ]


class Deployment:
    def __init__(self, home, **settings):
        """Found a federation. The settings go into the coordinator's config."""
        self.home, self.address = Path(home), f"127.0.0.1:{free_port()}"
        self.roles, self.processes = {COORDINATOR: COORDINATOR}, {}
        self.run(COORDINATOR, "init", self.address)
        self.configure(COORDINATOR, **settings)

    def folder(self, name):
        return self.home / name

    def run(self, name, verb, *arguments, **options):
        """A command of this party's program, on its folder."""
        return command(self.roles[name], verb, self.folder(name), *arguments, **options)

    def invite(self, role, name, *options):
        self.roles[name] = role
        return self.run(COORDINATOR, "invite", role, name, *options).text.strip()

    def join(self, role, name):
        self.run(name, "join", "--token", self.invite(role, name))

    def pin(self, name):
        return Identity.load(self.folder(name) / IDENTITY_NAME).pin

    def config(self, name):
        return tomllib.loads((self.folder(name) / "config.toml").read_text())

    def configure(self, name, **changes):
        """Tables such as `policy` and `pins` are merged one level deep. None removes a key."""

        def merged(old, new):
            return {key: value for key, value in {**old, **new}.items() if value is not None}

        config = self.config(name)
        for key, value in changes.items():
            if isinstance(value, dict):
                changes[key] = merged(config.get(key, {}), value)
        text = tomli_w.dumps(merged(config, changes))
        write_private(self.folder(name) / "config.toml", text.encode())

    def add_dataset(self, silo, name, table, columns="all"):
        """A DataFrame is saved as NAME.csv in the silo's folder."""
        path = table
        if isinstance(table, pd.DataFrame):
            table.to_csv(path := self.folder(silo) / f"{name}.csv", index=False)
        self.configure(silo, datasets={name: {"path": str(path), "columns": columns}})

    def named(self, role):
        return [name for name, its_role in self.roles.items() if its_role == role]

    def pin_all(self):
        members = [*self.named("silo"), *self.named(ANALYST)]
        for name in members:
            others = self.named("silo") if self.roles[name] == ANALYST else members
            self.configure(name, pins={other: self.pin(other) for other in others if other != name})

    def allow_all(self, **policy):
        for silo in self.named("silo"):
            consent = {
                "analysts": self.named(ANALYST),
                "partners": [other for other in self.named("silo") if other != silo],
                "algorithms": ALGORITHMS,
                "disclosures": get_args(Disclosure),
            }
            self.configure(silo, policy={**consent, **policy})

    def start(self, *names, wait=True, prelude=""):
        """Run servers, and wait until each listens or is connected.

        `prelude` is code that runs in them first, to shorten a wait of months, say.
        """
        marks = {name: len(self.log(name)) for name in names}
        for name in names:
            code = f"{prelude}\nimport {self.roles[name]}.__main__"
            program = ["-c", code] if prelude else ["-m", self.roles[name]]
            arguments = [*program, "run", self.folder(name), "--tethered"]
            with (self.home / f"{name}.log").open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    [sys.executable, "-P", *arguments],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                )
        for name in names if wait else ():
            self.await_log(name, "listening" if name == COORDINATOR else "connected", marks[name])

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.communicate()

    def close(self):
        for name in list(self.processes):
            self.kill(name)

    def log(self, name):
        """A server's log over all its runs. A line that is not JSON comes as {"message": line}."""
        path = self.home / f"{name}.log"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [json.loads(line) if line.startswith("{") else {"message": line} for line in lines]

    def await_log(self, name, words, after=0):
        def found():
            ended = self.processes[name].poll() is not None
            lines = [line for line in self.log(name)[after:] if words in line["message"]]
            assert lines or not ended, self.log(name)[-5:]
            return lines

        return until(found)[0]

    def audit(self, name, event=None, job=None):
        return entries_of(self.folder(name), event, job)

    def verify(self):
        """Check every party's audit log, and all against each other."""
        folders = [self.folder(name) for name in self.roles]
        return command(ANALYST, "audit", "verify", *filter(Path.exists, folders))

    def party(self, name):
        """With `connect`, for calls in this party's name."""
        return open_party(self.folder(name), CONFIGS[self.roles[name]])

    def analyst(self, name=ANALYST):
        return Federation.connect(self.folder(name))

    @contextmanager
    def restoring(self, *names):
        """Whatever is done meanwhile to the files of these parties' configs and keys is undone."""
        files = ("config.toml", "tls.pem", "ca.crt", IDENTITY_NAME)
        paths = [self.folder(name) / file for name in names for file in files]
        saved = {path: path.read_bytes() for path in paths}
        try:
            yield self
        finally:
            for path, content in saved.items():
                write_private(path, content)

    def connected(self):
        """The silos that the coordinator sees now."""
        with suppress(UnreachableError), self.party(ANALYST).connect() as connection:
            return {m.name for m in connection.call("ListMembers", Empty()).members if m.connected}
        return set()


def reissue(site, name, lifetime):
    """Give a party a certificate that ends sooner, as if time had passed."""
    authority = Credential.load(site.folder(COORDINATOR) / AUTHORITY_KEY_NAME)
    old = site.party(name).credential()
    certificate = issue(authority, Subject.of(old.certificate), old.key.public_key(), lifetime)
    (new := Credential(old.key, certificate)).save(site.folder(name) / TLS_NAME)
    return new


@contextmanager
def deployed(home, silos, policy=None, **settings):
    """A running federation with one analyst, whose silos allow everything unless `policy` differs.

    Each silo gets a DataFrame or a path, which becomes its dataset "train", or several by name.
    """
    site = Deployment(home, **settings)
    try:
        site.start(COORDINATOR)
        site.join(ANALYST, ANALYST)
        for silo, tables in silos.items():
            site.join("silo", silo)
            for name, table in (tables if isinstance(tables, dict) else {"train": tables}).items():
                site.add_dataset(silo, name, table)
        site.pin_all()
        site.allow_all(**policy or {})
        site.start(*silos)
        yield site
    finally:
        site.close()
