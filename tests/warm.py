"""Run the manual's code as it stands, without paying for each server's imports.

A local federation's servers are forked from one process that has imported them. They are still
the real programs, each in a process of its own. Commands run in the test's process.
"""

import multiprocessing
import os
import runpy
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from unpooled.analyst import local

ROOT = Path(__file__).resolve().parents[1]
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("pytest", "silo.cli", "coordinator.cli", "coordinator.server", "alembic.command"),
        *("vertical.roles", "vertical.sealed.roles", "vertical.linear.fit", "horizontal.roles"),
        *("horizontal.trees", "horizontal.private.trees", "horizontal.averaging.driver"),
        *("pandas", "sklearn.cluster", "sklearn.linear_model", "xgboost"),
    ]
)


class Server:
    """What a local federation asks of a Popen."""

    def __init__(self, program, folder):
        far, self.tether = FORKS.Pipe(duplex=False)
        self.process = FORKS.Process(target=_serve, args=(program, folder, far))
        self.process.start()
        self.kill, self.wait = self.process.kill, self.process.join

    def poll(self):
        return self.process.exitcode

    def communicate(self, timeout):
        self.tether.close()
        self.process.join(timeout)


def _serve(program, folder, tether):
    with (folder / "log.txt").open("ab") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    os.dup2(tether.fileno(), sys.stdin.fileno())
    sys.argv = [program, "run", str(folder), "--tethered"]
    runpy.run_module(program, run_name="__main__")


@contextmanager
def forked_servers():
    with mock.patch.object(local, "_start", Server):
        yield
