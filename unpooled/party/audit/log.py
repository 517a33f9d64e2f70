"""Writing a party's audit log: one JSON entry a line, each signed and chained to the last."""

import datetime
import hashlib
import json
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock, Timeout

from unpooled.arrays import Record
from unpooled.errors import AuditError
from unpooled.files import sync_folder, write_private
from unpooled.party.identity import Identity, is_signed

LOG_NAME = "audit.jsonl"
FORMAT = 1
Entry = dict[str, Any]
_SIGNATURE_FIELD = b', "signature": "'
# What reading JSON of an unexpected shape may raise.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_LOCK_SECONDS = 30
_HEAD_FILE_BYTES = 320  # within one disk sector, which a crash leaves old or new but never torn
_FRAGMENT_BYTES = 1000


class Head(Record):
    """A party's signed word on how its log stood. In others' logs, it exposes a later cut."""

    party: str
    entry: int
    digest: str
    signature: str = ""

    def statement(self) -> tuple[list[str], bytes]:
        return ["audit head", self.party, str(self.entry)], self.digest.encode()

    def is_signed_by(self, pin: str) -> bool:
        return _is_signed(pin, *self.statement(), self.signature)


class HeadFile(NamedTuple):
    """How far the log beside it is known to reach. It exposes a cut that nobody witnessed."""

    entry: int
    digest: str
    signature: str = ""

    @staticmethod
    def beside(log: Path) -> Path:
        return log.with_suffix(".head")

    @classmethod
    def decode(cls, content: bytes) -> "HeadFile | None":
        try:
            fields = json.loads(content)
            head = cls(int(fields["entry"]), str(fields["digest"]), str(fields["signature"]))
        except MALFORMED:
            return None
        return head if head.encode() == content else None

    def encode(self) -> bytes:
        return json.dumps(self._asdict()).encode().ljust(_HEAD_FILE_BYTES - 1) + b"\n"

    def statement(self) -> tuple[list[str], bytes]:
        # Unlike a Head's, or an old one out of a partner's log could stand in for the file.
        return ["audit head file", str(self.entry)], self.digest.encode()

    def is_signed_by(self, pin: str) -> bool:
        return _is_signed(pin, *self.statement(), self.signature)


def digest(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()


def is_signed_line(pin: str, line: bytes) -> bool:
    signed, _, ending = line.rpartition(_SIGNATURE_FIELD)
    signature = ending[:-3].decode(errors="replace")
    return ending.endswith(b'"}\n') and _is_signed(pin, ["audit entry"], signed, signature)


def _is_signed(pin: str, purpose: list[str], content: bytes, signature: str) -> bool:
    try:
        raw = bytes.fromhex(signature)
    except ValueError:
        return False
    return raw.hex() == signature and is_signed(pin, purpose, content, raw)


def ending(file: BinaryIO) -> tuple[int, bytes, bytes]:
    """Where the whole lines end, the last of them, and what follows it."""
    size, window = file.seek(0, os.SEEK_END), 4096
    while True:
        start = file.seek(max(size - window, 0))
        content = file.read(size - start)
        end = content.rfind(b"\n") + 1
        begin = content.rfind(b"\n", 0, max(end - 1, 0)) + 1
        if begin or not start:
            return start + end, content[begin:end], content[end:]
        window *= 4


class AuditLog:
    """Threads and processes may share one: an analyst often runs several commands at once."""

    def __init__(self, path: Path, party: str, identity: Identity) -> None:
        self.path, self._party, self._identity = path, party, identity
        self._head_file = HeadFile.beside(path)
        self._threads = threading.Lock()
        self._processes = FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS)

    def record(self, event: str, job: str | None = None, **facts: object) -> Head:
        """On disk before it returns, so that nothing is done which the log does not show."""
        return self._extend([{"event": event, "job": job, **facts}])

    def head(self) -> Head:
        return self._extend([])

    def countersign(self, job: str | None, heads: Iterable[Head]) -> Head:
        return self.record("countersigned", job, heads=[head.model_dump() for head in heads])

    def _extend(self, entries: list[Entry]) -> Head:
        try:
            with self._threads, self._processes:
                known = self._known()
                with self.path.open("r+b") as file:
                    head = self._resume(file, known)
                    for entry in entries:
                        head = self._append(file, head, entry)
                    file.flush()
                    os.fsync(file.fileno())
                # In place and unsynced: that takes no space, and a crash only leaves it behind.
                with self._head_file.open("r+b") as file:
                    file.write(self._signed_head_file(head.entry, head.digest))
        except (OSError, Timeout) as error:
            raise AuditError(
                f"Its audit log cannot be written ({error.strerror or 'it is locked'}), so it does "
                "no work. Check the disk and the folder's permissions."
            ) from error
        return head.model_copy(update={"signature": self._identity.sign(*head.statement()).hex()})

    def _known(self) -> HeadFile:
        """The head file. For a new log it is made first, so that no log is ever without one."""
        if not self._head_file.exists():
            if self.path.exists():
                raise _refusal(f"has lost its head file, {self._head_file.name}")
            write_private(self._head_file, self._signed_head_file(0, ""))
            sync_folder(self.path.parent)
        known = HeadFile.decode(self._head_file.read_bytes())
        if known is None or not known.is_signed_by(self._identity.pin):
            raise _refusal("has a head file that is damaged, or signed by another key")
        if not known.entry:
            self.path.touch(mode=0o600)
            sync_folder(self.path.parent)
        elif not self.path.exists():
            raise _refusal(f"was deleted after entry {known.entry}")
        return known

    def _resume(self, file: BinaryIO, known: HeadFile) -> Head:
        """The last whole entry, with the file placed after it."""
        end, last, torn = ending(file)
        head = Head(party=self._party, entry=known.entry, digest=digest(last) if last else "")
        if head.digest != known.digest:  # Only a crash between the two writes excuses that.
            signed = is_signed_line(self._identity.pin, last)
            head = head.model_copy(update={"entry": json.loads(last)["entry"] if signed else 0})
            if head.entry <= known.entry:
                raise _refusal(f"was cut or changed: it should end in entry {known.entry}")
        file.seek(end)
        if torn:  # A crash or a full disk cut a write short; what it announced never happened.
            file.truncate()
        if not last:
            opened = {"event": "opened", "job": None, "key": self._identity.pin}
            head = self._append(file, head, opened)
        if torn:
            fragment = torn[:_FRAGMENT_BYTES].decode(errors="replace")
            repaired = {"event": "repaired", "job": None, "bytes": len(torn), "fragment": fragment}
            head = self._append(file, head, repaired)
        return head

    def _signed_head_file(self, entry: int, digest: str) -> bytes:
        signature = self._identity.sign(*HeadFile(entry, digest).statement())
        return HeadFile(entry, digest, signature.hex()).encode()

    def _append(self, file: BinaryIO, head: Head, facts: Entry) -> Head:
        entry = {
            "format": FORMAT,
            "entry": head.entry + 1,
            "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
            "party": self._party,
            **facts,
            "previous": head.digest,
        }
        signed = json.dumps(entry).encode().removesuffix(b"}")
        signature = self._identity.sign(["audit entry"], signed).hex().encode()
        line = signed + _SIGNATURE_FIELD + signature + b'"}\n'
        file.write(line)
        return Head(party=self._party, entry=head.entry + 1, digest=digest(line))


def _refusal(cause: str) -> AuditError:
    return AuditError(
        f"Its audit log {cause}, so it does no work. Its operator should run "
        "`unpooled audit verify` on its folder, and restore the log and its head file."
    )
