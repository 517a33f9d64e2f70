"""Writing a log, and every way that one log can be damaged."""

import json
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unpooled.errors import AuditError
from unpooled.party.audit.log import LOG_NAME, AuditLog, HeadFile
from unpooled.party.audit.verify import verify
from unpooled.party.identity import Identity

ENTRIES = 6
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


class Written:
    """A log, and its head file as it stood after each entry."""

    def __init__(self, folder):
        self.folder, self.path, self.head = folder, folder / LOG_NAME, folder / "audit.head"
        self.log = AuditLog(self.path, "bank", Identity.load_or_create(folder / "key"))
        self.heads, self.head_files = {}, {}
        for number in range(2, ENTRIES + 1):
            self.heads[number] = self.log.record("noted", "job", text=f"é {number}")
            self.head_files[number] = self.head.read_bytes()
        self.content = self.path.read_bytes()
        self.lines = self.content.splitlines(keepends=True)

    def fault(self, content, path=None):
        self.path.write_bytes(content)
        with pytest.raises(AuditError) as caught:
            verify([path or self.folder])
        return str(caught.value)

    def line_at(self, offset):
        return self.content.count(b"\n", 0, offset) + 1

    def events(self):
        return [json.loads(line)["event"] for line in self.path.read_bytes().splitlines()]


@pytest.fixture
def written(tmp_path):
    return Written(tmp_path)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return Written(tmp_path_factory.mktemp("bank"))


def test_an_intact_log_verifies_and_is_private(written):
    (log,) = verify([written.folder])
    assert (log.party, len(log.digests), log.head_file) == ("bank", ENTRIES, ENTRIES)
    assert written.log.head() == written.heads[ENTRIES]
    assert written.log.head().digest == log.digests[-1]
    assert {file.stat().st_mode & 0o777 for file in (written.path, written.head)} == {0o600}


@quick
@given(st.data())
def test_any_changed_added_or_removed_byte_is_caught_at_its_line(shared, data):
    content = shared.content
    at = data.draw(st.integers(0, len(content) - 1))
    other = st.integers(0, 255).filter(lambda byte: byte != content[at]).map(lambda b: bytes([b]))
    new = data.draw(st.just(b"") | other | other.map(lambda byte: byte + content[at : at + 1]))
    fault = shared.fault(content[:at] + new + content[at + 1 :])
    assert f"line {shared.line_at(at)} is the first bad entry" in fault or (
        shared.line_at(at) == 1 and "audit.head" in fault
    )


def test_a_flip_of_case_in_any_byte_of_the_last_entry_is_caught_without_the_head_file(written):
    written.head.unlink()
    for at in range(len(written.content) - len(written.lines[-1]), len(written.content)):
        content = bytearray(written.content)
        content[at] ^= 0x20
        assert f"line {ENTRIES} is the first" in written.fault(content, written.path)


@quick
@given(st.lists(st.integers(0, ENTRIES - 1), max_size=ENTRIES + 2), st.integers(0, ENTRIES))
def test_any_removed_repeated_or_swapped_line_is_caught_at_its_line(shared, picks, kept):
    order, right = [*range(kept), *picks], list(range(ENTRIES))
    if order != right:
        first = next(n for n in range(ENTRIES + 1) if order[n : n + 1] != right[n : n + 1])
        fault = shared.fault(b"".join(shared.lines[n] for n in order))
        assert f"line {first + 1} is the first bad entry" in fault


@quick
@given(st.data())
def test_any_cut_is_caught_and_stops_the_party(shared, data):
    ends = [len(b"".join(shared.lines[:n])) for n in range(ENTRIES)]
    at = data.draw(st.sampled_from(ends) | st.integers(0, len(shared.content) - 1))
    assert f"line {shared.line_at(at)} is the first bad entry" in shared.fault(shared.content[:at])
    with pytest.raises(AuditError, match="was cut or changed"):
        shared.log.record("noted")
    assert shared.path.read_bytes() == shared.content[:at]


def test_a_repair_cannot_drop_an_entry_that_lost_only_its_newline(written):
    written.path.write_bytes(written.content[:-1])
    with pytest.raises(AuditError, match=f"should end in entry {ENTRIES}"):
        written.log.record("noted")
    assert written.path.read_bytes() == written.content[:-1]


def test_any_change_to_the_head_file_is_caught(written):
    for at in range(0, len(written.head_files[ENTRIES]), 3):
        content = bytearray(written.head_files[ENTRIES])
        content[at] ^= 1
        written.head.write_bytes(content)
        assert "audit.head was changed" in written.fault(written.content)
        with pytest.raises(AuditError, match="head file that is damaged"):
            written.log.record("noted")


def test_a_countersigned_head_cannot_stand_in_for_the_head_file(written):
    old = written.heads[3]
    written.head.write_bytes(HeadFile(old.entry, old.digest, old.signature).encode())
    assert "audit.head was changed" in written.fault(b"".join(written.lines[:3]))


def test_a_deleted_log_is_caught_and_not_begun_again(written):
    written.path.unlink()
    with pytest.raises(AuditError, match=f"deleted after entry {ENTRIES}"):
        written.log.record("noted")
    assert not written.path.exists()
    with pytest.raises(AuditError, match="the log was deleted"):
        verify([written.folder])


def test_a_folder_needs_its_head_file_and_a_lone_log_gets_a_caveat(written):
    written.head.unlink()
    assert "audit.head is missing" in written.fault(written.content)
    with pytest.raises(AuditError, match="lost its head file"):
        written.log.record("noted")
    (log,) = verify([written.path])
    assert log.head_file is None
    assert f"entries after {ENTRIES} may have been cut off" in log.caveats[0]
    assert "no whole entry" in written.fault(b"", written.path)


def test_a_party_does_not_build_on_a_line_that_it_did_not_sign(written):
    forged = written.lines[-1].replace(b'"entry": 6', b'"entry": 7')
    written.path.write_bytes(written.content + forged)
    with pytest.raises(AuditError, match="cut or changed"):
        written.log.record("noted")


@pytest.mark.parametrize("junk", [b"junk", b'{"format": 1, "entry": 3, ', b"[" * 100_000 + b"\n"])
def test_added_junk_is_caught(written, junk):
    assert f"line {ENTRIES + 1} is the first" in written.fault(written.content + junk)


@pytest.mark.parametrize("kept", [1, 30, 200, -2, -1, None])
@pytest.mark.parametrize("head", [2, ENTRIES - 1])
def test_a_crash_at_any_point_of_a_write_loses_no_earlier_entry(written, kept, head):
    earlier = b"".join(written.lines[:-1])
    written.path.write_bytes(earlier + written.lines[-1][:kept])
    written.head.write_bytes(written.head_files[head])
    (log,) = verify([written.folder])
    assert any("unfinished" in caveat for caveat in log.caveats) == (kept is not None)
    written.log.record("started")
    assert written.path.read_bytes().startswith(earlier)
    assert written.events()[-2:] == ["noted" if kept is None else "repaired", "started"]
    assert verify([written.folder])[0].head_file == ENTRIES + 1


def test_zeros_after_a_power_cut_are_repaired_however_many(written):
    written.path.write_bytes(written.content + bytes(50_000))
    assert len(verify([written.folder])[0].digests) == ENTRIES
    written.log.record("started", long="x" * 50_000)
    written.log.record("started")
    assert len(verify([written.folder])[0].digests) == ENTRIES + 3


@contextmanager
def files_up_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def try_to_record(log, size):
    with files_up_to(size), pytest.raises(AuditError, match="cannot be written"):
        log.record("noted", text="x" * 500)


@pytest.mark.parametrize("room", [0, 1, 150, 700])
def test_a_full_disk_loses_nothing_and_the_log_goes_on(written, room):
    for _ in range(3):
        try_to_record(written.log, len(written.content) + room)
        assert len(verify([written.folder])[0].digests) >= ENTRIES
    written.log.record("started")
    assert written.path.read_bytes().startswith(written.content)
    assert written.events().count("noted") == ENTRIES - 1
    assert verify([written.folder])[0].head_file == len(written.events())


@pytest.mark.parametrize("room", [0, 100, 330, 600])
def test_a_disk_that_is_full_from_the_start_does_not_stop_the_log_for_good(tmp_path, room):
    log = AuditLog(tmp_path / LOG_NAME, "bank", Identity.load_or_create(tmp_path / "key"))
    try_to_record(log, room)
    assert log.record("started").entry == verify([tmp_path])[0].head_file


WRITER = """
import sys
from pathlib import Path
from unpooled.party.audit.log import AuditLog
from unpooled.party.identity import Identity
log = AuditLog(Path(sys.argv[1], "audit.jsonl"), "bank", Identity.load(Path(sys.argv[1], "key")))
for count in range(int(sys.argv[3])):
    log.record("noted", sys.argv[2], count=count, text="x" * 20_000)
    print(count, flush=True)
"""


def start_writer(folder, name, entries):
    command = [sys.executable, "-c", WRITER, folder, name, str(entries)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def test_threads_and_processes_share_a_new_log(tmp_path):
    log = AuditLog(tmp_path / LOG_NAME, "bank", Identity.load_or_create(tmp_path / "key"))
    processes = [start_writer(tmp_path, name, 40) for name in "ab"]
    processes[0].stdout.readline()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: [log.record("noted", name, count=n) for n in range(40)], "cdef"))
    for process in processes:
        process.communicate()
    (verified,) = verify([tmp_path])
    for name in "abcdef":
        assert [entry["count"] for entry in verified.entries(verified.jobs[name])] == [*range(40)]


def test_a_killed_writer_loses_no_entry_that_it_had_recorded(written):
    for name, wait in zip("ab", (3, 17), strict=True):
        with start_writer(written.folder, name, 10_000) as process:
            for _ in range(wait):
                process.stdout.readline()
            process.kill()
            recorded = wait + len(process.stdout.readlines())
        assert len(verify([written.folder])[0].jobs[name]) >= recorded
    assert written.log.record("started").entry == verify([written.folder])[0].head_file


def test_logs_that_grow_and_are_repaired_while_they_are_read_raise_no_alarm(tmp_path):
    one, other = Written(tmp_path / "a"), AuditLog(tmp_path / "b" / LOG_NAME, "lab", key(tmp_path))

    def work():
        for _ in range(30):
            head = one.log.countersign(None, [other.countersign(None, [one.log.head()])])
            with one.path.open("ab") as file:
                file.write(b'{"format": 1, "entry": %d, "time": "' % (head.entry + 1))

    with ThreadPoolExecutor(1) as pool:
        for _ in range(5):
            working = pool.submit(work)
            while not working.done():
                verify([tmp_path])
            working.result()
    assert len(verify([tmp_path])[0].events["repaired"]) == 5 * 30 - 1


def key(home):
    return Identity.load_or_create(home / "b" / "key")
