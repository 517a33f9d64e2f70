"""Every kind of result in a browser, a terminal and a notebook, under hostile names."""

import csv
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, roc_curve
from typer.testing import CliRunner

import unpooled
from unpooled.analyst.commands import display
from unpooled.analyst.commands.main import app
from unpooled.errors import SpecError
from unpooled.party.audit.verify import verify
from unpooled.report.outline import outline
from unpooled.report.parts import Chart
from unpooled.simulation import Simulation

SCRIPT = "</td><script>document.title='run'</script><img src=x onerror=alert(1)>"
TERMINAL = "[bold]\x1b]0;owned\x07$\\frac{$ {{ 7 * 7 }}"
LABEL, FORMULA = "<b>ill</b>", "=1+1"
SIMULATED = f"""
[simulation]
table = "all.csv"
silos = 3
[horizontal]
label = "{LABEL}"
exclude = "id"
"""


def table(rows=900):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(rows, 2)).round(3), columns=[SCRIPT, TERMINAL])
    frame["ward"] = random.choice(["<i>north", FORMULA], rows)
    risk = frame[SCRIPT] + 2 * frame[TERMINAL] + random.logistic(size=rows)
    ids = [f"a;={row}" if row % 2 else f"@{row}" for row in range(rows)]
    return frame.assign(**{LABEL: np.where(risk > 0, "yes", "no"), "id": ids})


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert not re.search("[\x00-\x09\x0b-\x1f]", result.output)
    return result.output


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        assert not any(name.startswith("on") for name, _ in attributes)

    def handle_data(self, text):
        self.text += text


def inert(html):
    """The page's text."""
    page = Page(html)
    assert not page.tags & {"script", "i", "link", "iframe"}
    assert all(link.startswith(("#", "data:image/svg+xml;")) for link in page.links)
    assert "\x1b" not in html
    return page.text


@pytest.fixture(scope="module")
def vertical(tmp_path_factory):
    """The folder that `train` left for a bank's and a bureau's files."""
    folder, frame = tmp_path_factory.mktemp("vertical"), table()
    frame[["id", LABEL, SCRIPT]].to_csv(folder / "My bank.csv", index=False)
    frame[["id", TERMINAL, "ward"]].to_csv(folder / "bureau.csv", index=False, sep=";")
    files = folder / "My bank.csv", folder / "bureau.csv"
    options = "--id", "id", "--label", LABEL, "--kind", "linear_model", "--out", folder / "run"
    assert "Together scores better" in command("train", *files, *options)
    return folder / "run"


@pytest.fixture
def simulated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("all.csv", index=False)

    def run(name, tables):
        (tmp_path / "job.toml").write_text(SIMULATED + tables)
        printed = command(name, "job.toml", "--report", "report.html")
        return printed, inert((tmp_path / "report.html").read_text())

    return run


def test_a_report_names_the_heads_that_the_logs_have(vertical):
    model, text = unpooled.load(vertical / "job.model.json"), (vertical / "report.html").read_text()
    logs = {log.party: log for log in verify([vertical / "job.run"])}
    assert {head.party for head in model.receipt.heads} == {"My-bank", "bureau"}
    for head in model.receipt.heads:
        assert logs[head.party].digests[head.entry - 1] in text
    for words in (f"{model.metrics_alone['auc']:.4f} for My-bank alone", "opens no loss", LABEL):
        assert words in inert(text)
    assert "ward" not in text  # a partner's column
    with pytest.raises(SpecError, match=r"must end in \.html"):
        model.report(vertical / "job.model.json")


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_names_stay_text_and_charts_load(vertical, tmp_path):
    (piece,) = (vertical / "job.run" / "My-bank" / "models").iterdir()
    command("report", vertical / "job.model.json", piece, "--out", tmp_path / "report.html")
    (tmp_path / "frame.html").write_text("""<iframe src="report.html" width="700" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.body.textContent = JSON.stringify([page.title, page.scripts.length,
            [...page.images].map(image => image.naturalWidth > 0),
            root.scrollWidth <= root.clientWidth]) + page.body.innerText"></iframe>""")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync allow-file-access-from-files dump-dom"
    flags += " no-sandbox" * (os.geteuid() == 0)
    browser = ["chromium", f"--user-data-dir={tmp_path}", *(f"--{flag}" for flag in flags.split())]
    seen = subprocess.check_output([*browser, (tmp_path / "frame.html").as_uri()], text=True)
    assert f'["Linear model for {LABEL}",0,[true,true],true]' in Page(seen).text
    assert SCRIPT in Page(seen).text


def test_the_roc_runs_through_points_of_the_true_curve(simulated):
    simulated("fit", '[linear_model]\nobjective = "binary"\n[evaluation]\ndataset = "test"\n')
    model, evaluation = map(unpooled.load, ["job.model.json", "job.model.evaluation.json"])
    test = pd.concat(each["test"] for each in unpooled.simulation.split(table(), 3).values())
    truth = test[LABEL] == "yes", model.predict(test)
    parts = [part for section in outline([evaluation]).sections for part in section.parts]
    drawn = np.array(next(part for part in parts if isinstance(part, Chart)).lines["together"])
    exact = np.array(roc_curve(*truth, drop_intermediate=False)[:2])
    assert 5 <= drawn.shape[1] <= 11
    assert np.abs(drawn[:, :, None] - exact[:, None]).sum(axis=0).min(axis=1).max() < 1e-9
    assert np.trapezoid(drawn[1], drawn[0]) == pytest.approx(roc_auc_score(*truth), abs=0.02)


@pytest.mark.parametrize(
    ("name", "tables", "expected"),
    [
        (
            "fit",
            'holdout = 0.3\n[boosted_trees]\nobjective = "binary"\nn_estimators = 5\n'
            "[personalise]\nmax_rounds = 2\n[evaluation]\nby_silo = true\n",
            ["Personal models reach", "Loss by round", "share of the gain", "s02", SCRIPT],
        ),
        (
            "fit",
            '[neural_network]\nobjective = "binary"\n[strategy]\nkind = "fed_prox"\nrounds = 3\n',
            ["Traffic", "is not linear", "Fit with holdout=", "strategy.mu: 0.01"],
        ),
        ("describe", "", ["<i>north", "Pearson", SCRIPT, "\\u001b]0;owned"]),
        ("cluster", "[clustering]\nclusters = 2\n", ["centroids", f"ward[{FORMULA}]"]),
    ],
)
def test_each_kind_of_job_has_a_job_file_and_a_report(simulated, name, tables, expected):
    printed, text = simulated(name, tables)
    assert [words for words in expected if words not in text] == []
    assert "What each party learned" in printed


def test_where_base_rates_differ_the_report_points_to_a_remedy_that_works(tmp_path):
    frame, random = table(1800).drop(columns=["id", LABEL]), np.random.default_rng(1)
    frame["y"] = frame[SCRIPT] + 2 * (frame.index % 3 - 1) + random.logistic(size=1800) > 0
    data = unpooled.Horizontal(label="y", holdout=0.3)
    with Simulation({f"s{n}": frame[n::3] for n in range(3)}) as silos:
        model, other = (
            silos.fit(unpooled.BoostedTrees("binary", n_estimators=n), data) for n in (9, 1)
        )
        found = silos.evaluate(model)
        silos.personalise(model, 20)
        mended = silos.evaluate(model)
    assert found.quality().change["auc"] < -0.1
    assert mended.quality().personal["auc"] > found.metrics["auc"] + 0.1
    assert "base rates differ" in found._repr_html_()
    assert "base rates differ" not in mended._repr_html_()
    assert model.quality().equals(found.quality()[["together"]])
    assert list(model.calibration()) == ["rows", "predicted", "observed", "lift"]
    with pytest.raises(SpecError, match="no model trained alone"):
        model.calibration(alone=True)
    with pytest.raises(SpecError, match="different models"):
        other.report(tmp_path / "report.html", found)


def test_a_private_job_states_its_promise_and_its_file_runs_no_other(simulated):
    private = (
        f'[privacy]\nepsilon = 8\nlevels = {{ ward = ["<i>north"], "{LABEL}" = ["no", "yes"] }}\n'
    )
    printed, text = simulated(
        "fit", f'holdout = 0.3\n[linear_model]\nobjective = "binary"\n{private}'
    )
    assert "ε = 8 and δ = 1e-06" in text
    assert "carry noise" in printed
    for name in ("cluster", "evaluate"):
        with pytest.raises(SpecError, match=r"privacy|not private"):
            command(name, "job.toml")


def test_a_notebook_and_a_narrow_terminal_keep_names_whole(simulated, monkeypatch):
    long = "days_since_the_last_missed_payment_on_any_card"
    table().rename(columns={SCRIPT: long}).to_csv("all.csv", index=False)
    monkeypatch.setattr(display.console, "width", 80)
    printed, _ = simulated("fit", '[linear_model]\nobjective = "binary"\n')
    assert re.search(rf"^{long}( +\S+){{3}} *$", printed, re.MULTILINE)
    assert "[bold]\\u001b]0;owned" in printed
    assert f"ward[{FORMULA}]" in inert(unpooled.load("job.model.json")._repr_html_())


def test_no_cell_of_a_score_file_is_a_formula(vertical, tmp_path):
    command("predict", vertical / "job.toml", "train", "--out", tmp_path / "scores.csv")
    lines = (tmp_path / "scores.csv").read_text().splitlines()
    for separator in ",;":
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert len(cells) > 900
        assert not any(cell.startswith(("=", "@")) for cell in cells)
