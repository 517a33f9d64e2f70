"""The exports, and the commands that a compliance officer types."""

import csv
import hashlib
import json
from html.parser import HTMLParser

import pytest
from audit_logs import TASK, Logs, flow
from typer.testing import CliRunner

from unpooled import Vertical
from unpooled.analyst.commands.audit import audit
from unpooled.errors import AuditError, SpecError
from unpooled.party.audit.export import export
from unpooled.party.audit.log import AuditLog
from unpooled.party.audit.verify import verify
from unpooled.tasks.vertical import Align
from unpooled.text import spreadsheet_text

HOSTILE = '=1+1</td><script>alert("x")</script><img src=x>{{ 7 * 7 }}{0}\x1b[2J\u202e\ud800\r\n@A1'
SHOWN = HOSTILE.partition("\x1b")[0] + r"\u001b[2J\u202e\ud800\r\n@A1"


@pytest.fixture
def logs(tmp_path):
    logs = Logs(tmp_path / "home")
    logs.run("one")
    logs.configure("bank", min_rows=25)
    logs.submit("other")
    bank, bureau = logs["bank"], logs["bureau"]
    bank.record("awaiting", "other", reasons=["Its policy does not allow 'scores'."])
    bank.record("approved", "other", operator="ann", reason="Ticket 12.")
    logs.accept("bank", "other")
    bank.record("sending", "other", to="bureau", kind="Tags")
    bank.record("interrupted", "other", reason="A link fell.", traffic=[flow("sent", "bureau")])
    logs.accept("bank", "other", attempt="2")
    bank.record("sending", "other", to="bureau", kind="Tags")
    bureau.record("rejected", "other", operator="bob", reason="Not agreed.")
    logs["coordinator"].record("refused", caller="mallory", call="Submit", reason="It is revoked.")
    logs["coordinator"].record("novel", colour="red")
    return logs


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), set(), ""
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links |= {value for name, value in attributes if name in ("href", "src")}
        self.text += " " * (tag in ("td", "th"))

    def handle_data(self, data):
        self.text += data


def page(logs, *folders, job=None):
    export(folders or [logs.home], logs.home / "out.html", job)
    return Page(logs.home / "out.html")


def rows(logs, job=None):
    export([logs.home], logs.home / "out.csv", job)
    with (logs.home / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_table_has_one_row_for_each_entry(logs):
    lines = [
        line for name in sorted(logs) for line in logs[name].path.read_bytes().splitlines(True)
    ]
    for row, line in zip(rows(logs), lines, strict=True):
        entry = json.loads(line)
        assert row["sha256"] == hashlib.sha256(line).hexdigest()
        for column in ("party", "entry", "time", "event", "job", "attempt"):
            assert row[column] == str(entry.pop(column, None) or "")
        assert json.loads(row["details"]).keys() == entry.keys() - {
            "format",
            "previous",
            "signature",
        }
    assert (logs.home / "out.csv").stat().st_mode & 0o777 == 0o600


def test_the_statement_tells_each_job_and_then_the_rest(logs):
    text, at = page(logs).text, 0
    for part in [
        "Job one",
        "analyst asked bank, bureau to train open trees on the dataset train to predict default",
        "received the result; bank finished; bureau finished; coordinator closed it as finished.",
        "Accepted, as its policy allowed, and agreed to disclose the model's quality",
        f"Read its dataset train, whose SHA-256 digest is {'ab' * 32}.",
        "Bytes bureau bank Tags 2 1,500 The request",
        "Job other",
        "bank has logged no end; bureau rejected it",
        "Its operator ann approved: Ticket 12.",
        "bank bureau Tags 2 1,500 bank bureau Tags begun, with no totals logged",
        "Before After policy.min_rows 10 25 Refusals",
        "Its operator bob rejected the job: Not agreed.",
        "Refused mallory: It is revoked.",
        "Logged “novel” with colour: red.",
        logs.keys["bank"].pin,
        logs["bank"].head().digest,
    ]:
        at = text.index(part, at)


def test_one_partys_statement_shows_what_it_received_and_what_is_left_open(logs):
    text = page(logs, logs.home / "bank").text
    assert "bureau bank Tags as bank received it 2 1,500" in text
    assert "bureau, whose log was not given" in text
    logs["bank"].path.with_suffix(".head").unlink()
    assert "The log of bank came without its head file" in page(logs, logs["bank"].path).text


def test_the_statement_says_who_rejected_what_was_spent_and_what_a_job_reveals(logs):
    bank, task = logs["bank"], Align(data=Vertical(id="id")).model_dump(mode="json")
    logs["bureau"].record("refused", "other", analyst="analyst", reason="It was rejected.")
    logs["bureau"].record("ended", "other", state="failed")
    bank.record("requested", "third", analyst="analyst", silos=["bank"], task=task)
    for spent in (1, 1.5):
        bank.record("charged", "third", dataset="train", epsilon=1, spent=spent, delta=1e-6)
    jobs, _, rest = page(logs).text.rpartition("Privacy spent")
    assert "bureau rejected it" in jobs
    assert "each partner Which of its rows are used." in jobs.partition("Job third")[2]
    assert "have cost ε = 1.5," in rest
    assert "have cost ε = 1," not in rest


def test_verification_tells_its_progress_through_a_long_log(logs):
    logs["bank"]._extend([{"event": "started", "job": None}] * 2000)
    told = []
    verify([logs.home], lambda *step: told.append(step))
    (_, first, _), (stage, second, total) = told
    assert "bank" in stage
    assert 0 < first < second < total == logs["bank"].path.stat().st_size // 1000


def test_one_job_is_exported_alone(logs):
    assert {row["job"] for row in rows(logs, "ot")} == {"other"}
    text = page(logs, job="one").text
    assert "Job one" in text
    assert "Job other" not in text
    assert "mallory" not in text
    for start in ("o", "absent"):
        with pytest.raises(SpecError, match="have an id that begins"):
            rows(logs, start)


def test_hostile_text_stays_text(logs):
    logs.run(HOSTILE, TASK | {"data": {"dataset": HOSTILE, "label": HOSTILE, HOSTILE: HOSTILE}})
    logs["bank"].record(HOSTILE, HOSTILE, attempt=HOSTILE, traffic=HOSTILE, task=HOSTILE)
    logs["bank"].record("refused", caller=HOSTILE, reason=HOSTILE)
    logs["bank"].record("configured", policy={HOSTILE: [HOSTILE]})
    logs["coordinator"].record("connected", silo=HOSTILE)
    AuditLog(logs.home / "audit.jsonl", HOSTILE, logs.keys["bank"]).record("started")
    statement = page(logs)
    assert not statement.tags & {"script", "img"}
    assert all(link.startswith("#") for link in statement.links)
    assert f"Refused {SHOWN}: {SHOWN}" in statement.text
    assert statement.text.isprintable()
    cells = [cell for row in rows(logs) for cell in row.values()]
    assert f"'{SHOWN}" in cells
    assert all(cell.isprintable() and not cell.startswith("=") for cell in cells)


def test_formulas_become_text_and_other_text_is_kept():
    assert all(spreadsheet_text(f"{start}1") == f"'{start}1" for start in "=+-@\t\r")
    assert [spreadsheet_text(text) for text in ("", "a=1", "007")] == ["", "a=1", "007"]


def test_nothing_is_exported_from_a_damaged_log_or_to_an_unknown_format(logs):
    with pytest.raises(SpecError, match="must end in"):
        export([logs.home], logs["bank"].path)
    (verified,) = verify([logs.home / "bank"])
    logs["bank"].path.write_bytes(logs["bank"].path.read_bytes().replace(b"ann", b"eve"))
    with pytest.raises(AuditError, match="changed after it was verified"):
        list(verified.entries(verified.jobs["other"]))
    with pytest.raises(AuditError, match="first bad entry"):
        page(logs)
    assert not (logs.home / "out.html").exists()


def test_the_commands(logs):
    def run(*arguments):
        return CliRunner().invoke(audit, list(map(str, arguments)))

    assert "no fault was found" in run("verify", logs.home).output
    assert "Saved" in run("export", logs.home, "--out", logs.home / "a.csv", "--job", "one").output
    report = json.loads(run("verify", logs.home / "bureau", "--json").output)
    assert report["verified"]
    assert report["logs"][0]["digest"] == logs["bureau"].head().digest
    logs["bank"].path.write_bytes(b"")
    failed = run("verify", logs.home, "--json")
    assert (failed.exit_code, json.loads(failed.output)["verified"]) == (1, False)
    assert isinstance(run("verify", logs.home).exception, AuditError)
