"""What the three command-line programs share."""

import atexit
import gc
import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from unpooled.errors import Error, SpecError, StorageError
from unpooled.party import memory, monitoring
from unpooled.party.config import ServerConfig
from unpooled.party.folder import Party
from unpooled.text import printable
from unpooled.threads import in_background

log = logging.getLogger(__name__)

Folder = Annotated[Path, typer.Argument(help="The party's folder.")]
Token = Annotated[
    str,
    typer.Option(
        prompt="Token, or the file that holds it",
        hide_input=True,
        help="From the coordinator's operator: the token, or a file that holds it.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Tethered = Annotated[
    bool, typer.Option(help="Stop when standard input closes, as it does if the parent dies.")
]
_LINGER_SECONDS = 2
_finishing: set[object] = set()


def examples(*lines: str) -> str:
    """The end of a command's help."""
    return "\n\n".join(["Examples:", *lines])


def program(summary: str, *lines: str) -> typer.Typer:
    # Rich tracebacks can print local variables, which may hold keys or cells.
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help=summary, epilog=examples(*lines) if lines else None)(lambda: None)
    return app


def run(app: typer.Typer) -> None:
    """A failure is one line, and an exit code."""
    gc.set_threshold(20_000)  # Importing numba or pandas would set off hundreds of collections.
    atexit.register(gc.freeze)  # and so would leaving
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {printable(str(message))}\n"
    try:
        app()
    except Exception as error:
        if os.environ.get("UNPOOLED_TRACEBACK"):
            raise
        if isinstance(error, OSError):
            error = StorageError(f"{error}. Check the path, its permissions and the disk.")
        elif not isinstance(error, Error):
            error = Error(f"Unexpected {error!r}. For a traceback, set UNPOOLED_TRACEBACK=1.")
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(error.exit_code)


@contextmanager
def serving(party: Party[ServerConfig], tethered: bool) -> Iterator[None]:
    """Be the folder's only server until told to stop."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, _exit)
    if tethered:
        in_background(lambda: os.read(sys.stdin.fileno(), 1)).add_done_callback(_exit)
    try:
        lock = FileLock(party.folder / "running.lock").acquire(timeout=0)
    except Timeout:
        raise SpecError(f"Another process serves {party.folder}. Stop that one first.") from None
    memory.reuse_freed()
    monitoring.log_to(sys.stderr, party.name)
    if party.config.metrics_port:
        monitoring.serve_metrics(party.config.metrics_port)
    with lock:
        try:
            yield
        except Error as error:
            log.critical("%s", error, extra={"detail": error.detail})
            raise typer.Exit(error.exit_code) from None


@contextmanager
def finishing() -> Iterator[None]:
    """Brief tidying that a stop waits for."""
    _finishing.add(token := object())
    try:
        yield
    finally:
        _finishing.remove(token)


def _exit(*_: object) -> None:
    """Whatever is stored is already on disk, and a kernel in mid-run cannot be interrupted."""
    deadline = time.monotonic() + _LINGER_SECONDS
    while _finishing and time.monotonic() < deadline:
        time.sleep(0.005)
    os._exit(0)
