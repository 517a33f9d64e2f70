"""A local federation's life: it starts real processes, and leaves none behind."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pandas as pd
import psutil
import pytest
from deployment import until

from unpooled import Error, Federation, Vertical

TABLE = pd.DataFrame({"id": [f"c{row}" for row in range(20)], "x": [0.5, 1.5] * 10})
SCRIPT = """
import time, pandas as pd, unpooled
table = pd.DataFrame({"id": ["a", "b"]})
with unpooled.Federation.local({"bank": table, "bureau": table}, home="run"):
    print("ready", flush=True)
    time.sleep(100)
"""


def alive(processes):
    def runs(process):
        with suppress(psutil.NoSuchProcess):  # It may be reaped between the two questions.
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(runs, processes))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_its_caller(tmp_path, how):
    (tmp_path / "vertical.py").write_text("raise SystemExit('a user file shadowed our package')")
    command = [sys.executable, "-c", SCRIPT]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True
    ) as caller:
        assert caller.stdout.readline() == b"ready\n"
        children = psutil.Process(caller.pid).children()
        assert sorted(child.cmdline()[-2] for child in children) == [
            str(tmp_path / "run" / name) for name in ("bank", "bureau", "coordinator")
        ]
        os.killpg(caller.pid, how)
    until(lambda: not alive(children))


def test_files_are_private_silos_listen_on_nothing_and_closing_tidies_up():
    before = set(psutil.Process().children())
    with Federation.local({"bank": TABLE, "bureau": TABLE}) as federation:
        home, children = federation.folder.parent, set(psutil.Process().children()) - before
        assert federation.align(Vertical(id="id")).matched == 20
        for child in children:
            listening = [c.laddr.ip for c in child.net_connections() if c.status == "LISTEN"]
            assert [ip.removeprefix("::ffff:") for ip in listening] == (
                ["127.0.0.1"] if "coordinator" in child.cmdline() else []
            )
        for path in [*home.glob("*/"), *home.glob("*/*.key"), *home.glob("*/*.pem")]:
            assert path.stat().st_mode & 0o077 == 0, path
        with pytest.raises(Error, match="already runs"):
            Federation.local({"bank": TABLE}, home)
    assert len(children) == 3
    assert not alive(children)
    assert not home.exists()
    with pytest.raises(Error, match="closed"):
        federation.align(Vertical(id="id"))


@pytest.mark.parametrize(
    ("silos", "policy", "message"),
    [
        ({}, {}, "1 to 100 silos"),
        ({"../bank": TABLE}, {}, "no silo name"),
        ({"Coordinator": TABLE}, {}, "neither"),
        ({"bank": TABLE, "Bank": TABLE}, {}, "letter case"),
        ({"bank": "absent.csv"}, {}, "bank: there is no file absent.csv"),
        ({"bank": [1, 2]}, {}, "bank: A table is a path or a pandas DataFrame"),
        ({"bank": TABLE}, {"min_silo": 2}, "Did you mean 'min_silos'"),
        ({"bank": TABLE}, {"min_key_bits": 1024}, "min_key_bits"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(silos, policy, message):
    with pytest.raises(Error, match=message):
        Federation.local(silos, policy=policy)


def test_a_deployed_folder_is_never_overwritten(tmp_path):
    (tmp_path / "bank").mkdir()
    (tmp_path / "bank" / "config.toml").write_text("precious")
    with pytest.raises(Error, match="not ours to change"):
        Federation.local({"bank": TABLE}, tmp_path)
    assert (tmp_path / "bank" / "config.toml").read_text() == "precious"
