"""What a newcomer meets first: a drafted job, job files as editors save them, progress, errors."""

import tomllib
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest

from unpooled import Federation, errors
from unpooled.analyst import progress
from unpooled.analyst.commands import drafting
from unpooled.analyst.commands import jobs as jobs_cli
from unpooled.analyst.commands.jobfile import JobFile
from unpooled.analyst.progress import Pace
from unpooled.errors import SpecError
from unpooled.party import program
from unpooled.wire.federation_pb2 import Status

JOB = "[silos]\nbank = 'daten\\bank.csv'\n[horizontal]\nlabel = \"Größe\"\n"
ROWS = pd.DataFrame({"id": range(200), "x": 1.5}).assign(
    two=lambda f: f.id % 2, five=lambda f: f.id % 5, word=list("abcd") * 50, cost=lambda f: f.id / 3
)


@pytest.fixture
def draft(tmp_path):
    def draft(frames, kind="boosted_trees", trees=None, **data):
        files = [tmp_path / f"site {number}" / "export.csv" for number in range(len(frames))]
        for file, frame in zip(files, frames, strict=True):
            file.parent.mkdir(exist_ok=True)
            frame.to_csv(file, index=False)
        return drafting.draft(files, kind, None, {"holdout": 0.2} | data, trees)

    return draft


@pytest.mark.parametrize(
    ("label", "objective"), [("TWO", "binary"), ("word", "multiclass"), ("cost", "regression")]
)
def test_the_label_tells_the_objective_and_the_headers_the_layout(draft, label, objective):
    alike = draft([ROWS] * 3, label=label, id=["id"])
    assert alike["boosted_trees"]["objective"] == objective
    assert alike["horizontal"]["exclude"] == ["id"]
    assert list(alike["silos"]) == ["site-0", "site-1", "site-2"]
    assert "vertical" in draft([ROWS, ROWS[["id", "x"]]], label=label, id=["id"])


@pytest.mark.parametrize(
    ("label", "advice"),
    [("five", "Give --objective"), ("tow", "Did you mean 'two'"), ("two", "--id. They share id")],
)
def test_what_cannot_be_guessed_is_asked(draft, label, advice):
    with pytest.raises(SpecError, match=advice):
        draft([ROWS, ROWS[["id"]]], label=label)


def test_fewer_trees_can_be_asked_for(draft):
    spec = draft([ROWS, ROWS[["id"]]], trees=3, label="two", id=["id"])["boosted_trees"]
    assert (spec["n_estimators"], spec["max_depth"]) == (3, 4)
    with pytest.raises(SpecError, match="--trees is for"):
        draft([ROWS] * 3, "linear_model", 3, label="two")


@pytest.mark.parametrize("silos", ["bank.csv", ["bank.csv", "shop.csv"], ROWS])
def test_silos_need_names(silos):
    with pytest.raises(SpecError, match="table by name"):
        Federation.local(silos)


def test_a_start_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_LOG_SECONDS", -1)
    Federation.local({"bank": ROWS}).close()
    assert "Starting: 0 of 2" in capsys.readouterr().err


def test_a_drafted_job_overwrites_nothing(draft, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = draft([ROWS] * 3, label="two")
    first, second = (drafting.write(job, None) for _ in range(2))
    assert (first.parent.name, second.parent.name) == ("run-1", "run-2")
    assert (second.parent / tomllib.loads(second.read_text())["silos"]["site-0"]).is_file()
    with pytest.raises(SpecError, match="exists"):
        drafting.write(job, first.parent)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_job_file_from_windows(tmp_path, encoding):
    (tmp_path / "job.toml").write_text(JOB, encoding, newline="\r\n")
    file = JobFile.read(tmp_path / "job.toml")
    assert (file.data.label, file.silos["bank"]) == ("Größe", Path("daten/bank.csv"))


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("'daten\\bank.csv'", '"C:\\data\\a.csv"', "line 2.*single quotes"),
        ("'daten\\bank.csv'", '"daten\\bank.csv"', "backslash became a control character"),
        ('"Größe"', "“y”", "straight quotes"),
        ('"Größe"', "y", 'text in "quotes"'),
        ("label", "Lable", r"\[horizontal\]: 'Lable' .* Did you mean 'label'"),
        ("[horizontal]", "[horizontl]", "Did you mean 'horizontal'"),
        ("[horizontal]", '[strategy]\nkind = "FedAvg"\n[horizontal]', "Did you mean 'fed_avg'"),
    ],
)
def test_a_slip_in_a_job_file_is_named(tmp_path, old, new, advice):
    (tmp_path / "job.toml").write_text(JOB.replace(old, new))
    with pytest.raises(SpecError, match=advice):
        JobFile.read(tmp_path / "job.toml")


def test_time_left_ignores_the_set_up_and_work_done_before_a_restart():
    def words(done, now, total=100):
        status = Status(progress={"stage": "training", "done": done, "total": total})
        return pace.words(status, now)

    pace = Pace()
    assert words(40, 0) == "Training: 40 of 100, 00:00 so far"
    assert "left" not in words(41, 500)
    assert words(43, 620).endswith("10:20 so far, about 57:00 left")
    assert words(43, 650).endswith("about 56:30 left")
    assert words(3, 700, total=0) == "Training: step 3, 00:00 so far"


def test_each_failure_is_one_line_with_its_documented_code(monkeypatch, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()
    monkeypatch.setattr("warnings.formatwarning", None)  # which `run` replaces
    kinds = [*errors.Error.__subclasses__(), errors.UnreachableError]
    for kind, code in ({k: k.exit_code for k in kinds} | {OSError: 8, KeyError: 1}).items():
        with pytest.raises(SystemExit) as ended:
            program.run(Mock(side_effect=kind("a\n\x1b[2Jb")))
        assert ended.value.code == code
        assert capsys.readouterr().err[:-1].isprintable()
        assert kind not in kinds or f"| {code} | `{kind.__name__}`" in manual


def test_a_job_that_does_not_run_shows_no_progress():
    paused = {"state": "paused", "stage": "", "done": 0, "total": 0, "pinned": False}
    assert jobs_cli._line(paused) == "state=paused  pinned=False"
