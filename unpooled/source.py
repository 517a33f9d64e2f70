"""A dataset as a silo hands it to a role."""

import functools
import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from unpooled.errors import DataError


@dataclass(frozen=True)
class Source(os.PathLike[str]):
    """A file or folder, of which `unpooled.tables.read` shows only these columns (all, if None)."""

    path: Path
    columns: tuple[str, ...] | None
    digest: str | None = None  # as the audit log has it

    def __fspath__(self) -> str:
        return str(self.path)


def version_of(path: os.PathLike[str]) -> object:
    """Changes whenever a file does. Take it before reading, so a change meanwhile shows later."""
    try:
        if Path(path).is_dir():
            return [(file, version_of(file)) for file in files_of(Path(path))]
        now = Path(path).stat()
    except OSError:
        return None  # reading says why
    return now.st_dev, now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns


def files_of(folder: Path) -> list[Path]:
    """A folder's partitions, in order. Names that begin with . or _ are their writers' notes."""
    files = []
    for path in sorted(folder.iterdir()):
        if not path.name.startswith((".", "_")):
            files += files_of(path) if path.is_dir() else [path]
    return files


def digest_of(source: os.PathLike[str]) -> str:
    """A file's SHA-256. A folder's is that of what `sha256sum` prints for its partitions.

    A file is hashed again only once it has changed.
    """
    try:
        if not (path := Path(source)).is_dir():
            return _digest(path, version_of(path))
        lines = (f"{digest_of(file)}  {file.relative_to(path)}\n" for file in files_of(path))
        return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
    except OSError as error:
        raise DataError(
            f"{Path(source).name} cannot be read: {error.strerror}. "
            "Its operator should check [datasets] in its config.",
            detail=str(error),
        ) from None


@contextmanager
def unchanged(source: os.PathLike[str]) -> Iterator[str]:
    """Around a reading of the bytes that the audit log names. It gives their digest.

    A file that is written again meanwhile is refused even if it ends up the same, since the
    reader may have seen half of it.
    """
    changed = DataError(f"{Path(source).name} changed while it was read. Submit the job again.")
    version, digest = version_of(source), digest_of(source)
    if getattr(source, "digest", None) not in (None, digest):
        raise changed
    yield digest
    if version_of(source) != version:
        raise changed


@functools.lru_cache(maxsize=1 << 16)
def _digest(path: Path, version: object) -> str:
    if path.exists() and not path.is_file():
        raise OSError(0, "It is a pipe or a device")
    # A second change within one tick of the file system's clock would leave the version as it is.
    changed = path.stat().st_ctime
    tick = 2 if changed.is_integer() else 0.01
    time.sleep(min(max(changed + tick - time.time(), 0), tick))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
