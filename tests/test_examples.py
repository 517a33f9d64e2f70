"""Each example runs as it stands, and what it says of its results holds."""

import csv
import os
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from deployment import command, free_port
from warm import ROOT, forked_servers

import unpooled

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives an example's variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name):
        monkeypatch.setattr(sys, "argv", [name])
        exec(compile((EXAMPLES / name).read_text(), name, "exec"), found := {})
        return found

    with forked_servers():
        yield run


def test_every_example_is_listed_and_tested():
    for path in (*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.sh")):
        assert f"({path.name})" in (EXAMPLES / "README.md").read_text()
        assert f'"{path.name}"' in Path(__file__).read_text()


def test_the_bureau_improves_trees_and_scorecard(run):
    found = run("credit.py")
    for model in (found["trees"], found["card"]):
        assert model.quality().change["auc"] > 0.08
    bank, bureau = found["silos"].values()
    pooled = bank.merge(bureau).set_index("customer")
    points = found["points"].loc[pooled.index]
    np.testing.assert_array_equal(points.points, found["whole"].points(pooled).points)
    assert "bureau: credit_used" in set(points.reason_1)
    assert "credit_used" in Path("credit.html").read_text()


def test_three_parties_find_more_of_a_rare_label(run):
    found = run("laundering.py")
    assert 0.015 < found["silos"]["bank"].flagged.mean() < 0.025
    model = found["model"]
    assert (model.data.disclosure, len(model.silos)) == ("sealed", 3)
    assert model.quality().change["auc"] > 0.1
    assert model.quality().together["lift"] > max(5, model.quality().alone["lift"])


def test_hospitals_get_the_pooled_table_and_better_personal_models(run):
    found = run("hospitals.py")
    pooled = pd.concat(found["silos"].values(), ignore_index=True)
    terms = pooled[["age", "pressure", "cholesterol"]].assign(
        **{
            "intercept": 1,
            "cholesterol": pooled.cholesterol.fillna(pooled.cholesterol.mean()),
            "cholesterol[missing]": pooled.cholesterol.isna(),
            "sex[m]": pooled.sex == "m",
            "smoker[yes]": pooled.smoker == "yes",
        }
    )
    truth = sm.Logit(pooled.ill, terms.astype(float)).fit(disp=False)
    ours = found["regression"].summary().loc[list(terms), ["coef", "std_err"]]
    np.testing.assert_allclose(ours, np.c_[truth.params, truth.bse], atol=1e-6)
    trees, ditto = (found[name].quality().loc["log_loss"] for name in ("boosting", "ditto"))
    assert trees.personal < trees.together
    assert ditto.personal < min(ditto.alone, ditto.together)


def test_private_results_are_useful_until_the_budget_ends(run, capsys):
    found = run("privacy.py")
    pooled = pd.concat(found["silos"].values())
    assert found["statistics"].summary()["mean"]["age"] == pytest.approx(pooled.age.mean(), abs=2)
    assert found["model"].metrics["auc"] > 0.7
    assert found["model"].privacy.epsilon == 1
    refusals = [line for line in capsys.readouterr().out.splitlines() if "is refused" in line]
    assert ["budget" in line for line in refusals] == [True, True]


def test_a_transferred_model_scores_people_whom_the_bank_did_not_bring(run):
    found = run("transfer.py")
    assert set(found["model"].summary().index) == {"intercept", "credit_used", "late_payments"}
    assert not set(found["checked"].customer) & set(found["known"].customer)
    assert found["auc"] > 0.7


def test_the_plug_in_gives_the_pooled_survival_curve(run, tmp_path, monkeypatch):
    project = tomllib.loads((EXAMPLES / "life_table/pyproject.toml").read_text())["project"]
    ((group, entries),) = project["entry-points"].items()
    (installed := tmp_path / "life_table-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: life_table\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\nlife_table = {entries['life_table']}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES / "life_table")

    found = run("survival.py")
    pooled, curve = pd.concat(found["silos"].values()), found["curve"]
    truth = sm.SurvfuncRight(np.ceil(pooled.days / 91) * 91, pooled.died)
    latest = np.searchsorted(truth.surv_times, curve["day"], side="right") - 1
    np.testing.assert_allclose(curve["survival"], truth.surv_prob[latest])
    last = curve["day"][-1]
    assert (pooled.days > last - 91).sum() >= 10 > (pooled.days > last).sum()


def test_a_deployment_by_hand_waits_for_the_bureaus_approval(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PORT", str(free_port()))
    subprocess.run(["bash", EXAMPLES / "deployment.sh", tmp_path / "site"], check=True)
    monkeypatch.chdir(tmp_path / "site")
    assert unpooled.load("model.json").quality().change["auc"] > 0.08
    assert "Covered by our agreement" in Path("statement.html").read_text()
    command("analyst", "audit", "export", ".", "--out", "entries.csv")
    entries = csv.DictReader(Path("entries.csv").read_text("utf-8-sig").splitlines())
    assert [entry["party"] for entry in entries if entry["event"] == "approved"] == ["bureau"]


def test_the_made_up_files_never_replace_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (own := Path("bureau.csv")).write_text("mine")
    with pytest.raises(SystemExit, match=r"bureau\.csv exists"):
        runpy.run_path(EXAMPLES / "tables.py", run_name="__main__")
    assert own.read_text() == "mine"
    own.unlink()
    written = runpy.run_path(EXAMPLES / "tables.py", run_name="__main__")["files"]
    assert {path.name for path in tmp_path.iterdir()} == set(written)
