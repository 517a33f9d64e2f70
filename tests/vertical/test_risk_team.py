"""A risk team's day, over real processes."""

import numpy as np
import pandas as pd
import pytest
from joined_tables import TWO, people
from typer.testing import CliRunner

from unpooled import BoostedTrees, Error, Federation, Vertical
from unpooled.analyst.commands.main import app

JOB = """
connect = "run/analyst"
[vertical]
id = ["id", "branch"]
label = "y"
normalise = ["case"]
"""


def test_fit_then_score_chosen_ids_after_a_restart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = people(rows=500).assign(id=lambda f: "Secret-" + f.id, branch=7)
    silos = {silo: frame[["id", "branch", *columns]] for silo, columns in TWO.items()}
    silos["bureau"] = silos["bureau"][1:].assign(id=frame.id.str.lower())
    data = Vertical(
        id=["id", "branch"], label="y", normalise=["case"], holdout=0.3, disclosure="open"
    )
    with Federation.local(silos, "run") as federation:
        model = federation.fit(BoostedTrees("binary", n_estimators=3, max_depth=2), data)
        whole = federation.predict(model, "train")
    assert whole.index.equals(pd.MultiIndex.from_frame(frame[["id", "branch"]].astype(str)))
    assert whole.index.names == ["id", "branch"]
    model.save("job.model.json")
    (tmp_path / "job.toml").write_text(JOB)
    (tmp_path / "ids.csv").write_text("branch,id\n7,SECRET-p0005\n8,Secret-p0005\n")

    def run(command):
        result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
        return result.output

    with Federation.local(silos, "run", {"max_rows_scored": 5}) as federation:
        asked = [("secret-p0009", 7), ("Secret-p0000", 7), ("Secret-nobody", 7)]
        chosen = federation.predict(model, "train", ids=asked)
        with pytest.raises(Error, match="max_rows_scored"):
            federation.predict(model, "train")
        assert "1 are unmatched" in run("predict job.toml train --ids ids.csv --out scores.csv")
        assert "(missing)" in run("evidence job.toml")
        assert "bureau: debt" in run("correlations job.toml")
    assert list(chosen.index) == [(id_, "7") for id_, _ in asked]
    np.testing.assert_array_equal(chosen, [whole.iloc[9], np.nan, np.nan])
    np.testing.assert_allclose(pd.read_csv("scores.csv").score, [whole.iloc[5], np.nan])
    assert "share of importance" in run("show job.model.json")
    logs = list(tmp_path.glob("run/*/audit.jsonl"))
    assert len(logs) == 4
    assert not any("secret-" in log.read_text().lower() for log in logs)
