"""Set up a virtual environment in .venv, then run the demo or the tests in it.

usage: python3 run.py demo [--home FOLDER]
       python3 run.py test [PYTEST OPTIONS]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin") / "python"
COMMANDS = {  # what to install, what to run, and where
    "demo": (".", ["-m", "unpooled", "demo"], None),
    "test": (
        ".[dev]",
        ["-m", "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile"],
        ROOT,
    ),
}


def install(command: str, requirement: str) -> None:
    done, wanted = ENVIRONMENT / f"{command}.installed", (ROOT / "pyproject.toml").read_bytes()
    if done.exists() and done.read_bytes() == wanted:
        return
    print(f"Installing into {ENVIRONMENT}. This happens once.", file=sys.stderr)
    if not ENVIRONMENT.exists():
        venv.create(ENVIRONMENT, with_pip=True)
    pip = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", requirement]
    if subprocess.call(pip, cwd=ROOT):
        sys.exit("Error: the install failed. See pip's message above, then run this again.")
    done.write_bytes(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this file runs before pip can check)
        sys.exit("Error: Unpooled needs Python 3.11 or later.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    requirement, arguments, folder = COMMANDS[sys.argv[1]]
    try:
        install(sys.argv[1], requirement)
        return subprocess.call([PYTHON, "-P", *arguments, *sys.argv[2:]], cwd=folder)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
