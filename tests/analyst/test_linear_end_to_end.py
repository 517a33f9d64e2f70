"""A scorecard, a release and a transfer over real processes, from Python and the command line."""

import numpy as np
import pandas as pd
import pytest
from joined_tables import TWO, people, spread
from linear_support import distance, dummies, pooled
from typer.testing import CliRunner

import unpooled
from unpooled import Federation, LinearModel, Scorecard, Vertical
from unpooled.analyst.commands.main import app
from unpooled.errors import SpecError


def test_fit_score_release_and_transfer(tmp_path, monkeypatch):
    frame = people("regression", 600)
    frame["y"] = 1 * (frame.y + np.random.default_rng(1).logistic(size=600) > 0.3)
    sources, data = spread(frame, TWO, tmp_path), Vertical(id="id", label="y")
    common = frame[14:].set_index("id")
    (tmp_path / "job.toml").write_text(
        'connect = "run/analyst"\n[vertical]\nid = "id"\nlabel = "y"\nholdout = 0.2\n'
        "[scorecard]\nmax_bin = 4\n"
    )
    monkeypatch.chdir(tmp_path)

    def command(line):
        result = CliRunner().invoke(app, line, catch_exceptions=False, env={"COLUMNS": "200"})
        assert result.exit_code == 0, result.output
        return result.output

    with Federation.local(sources, home="run") as federation:
        model = federation.fit(LinearModel("binary"), data)
        assert model.summary().note.str.contains("no standard errors").all()
        whole = federation.release(model)
        truth = pooled("binary", common.y, dummies(common.drop(columns="y")))
        assert distance(whole.summary(), truth) < 0.05
        scores = federation.predict(model, "train")
        assert scores.isna().sum() == 7
        np.testing.assert_allclose(scores[common.index], whole.predict(common))
        np.testing.assert_allclose(
            whole.to_sklearn().predict_proba(common)[:, 1], scores[common.index]
        )
        chosen = federation.predict(model, "train", ids=["p0100", "nobody"])
        np.testing.assert_allclose(chosen, [scores["p0100"], np.nan])
        with pytest.raises(SpecError, match="has no points"):
            federation.points(model, "train")
        with pytest.raises(SpecError, match="silo without labels: bureau"):
            federation.transfer(Scorecard(), data, to="bank")

        assert "bank alone" in command("fit job.toml")
        command("points job.toml train --out points.csv --partner-reasons")
        command("release job.toml --out card.json")
        assert "bank alone" not in command("transfer job.toml --to bureau --out transferred.json")

    found = pd.read_csv("points.csv", index_col="id")
    assert (
        found.points[common.index].tolist()
        == unpooled.load("card.json").points(common).points.tolist()
    )
    assert "bureau: debt" in set(found.reason_1)
    assert "base points" in command("show card.json")
    assert "job[nurse]" in command(f"show run/bureau/models/{model.id}.json")

    (kept,) = (tmp_path / "run" / "bureau" / "models").glob("*.released.json")
    assert sorted(unpooled.load(kept).names) == sorted(TWO["bureau"])
    command(f"points {kept} bureau-train.csv --out alone.csv")
    command(f"predict {kept} bureau-train.csv --out chances.csv")
    assert pd.read_csv("alone.csv").points.corr(pd.read_csv("chances.csv").score) < -0.9
