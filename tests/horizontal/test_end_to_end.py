"""Real processes, from Python and the command line, with the manual's own plug-in."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from unpooled import Federation, Horizontal, LinearModel, load
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.party.audit.verify import verify

MANUAL = Path(__file__).parents[2] / "docs" / "plug-ins.md"
JOB = """
[silos]
a = "a.csv"
b = "b.csv"
c = "c.csv"
[policy]
plug_ins = ["share_over"]
[horizontal]
label = "ill"
[linear_model]
objective = "binary"
[statistics]
cross = [["ill", "pressure"]]
[arguments]
column = "pressure"
threshold = 140
"""


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """The pooled rows. Each silo's file is in tmp_path, where the plug-in is installed too."""
    code = re.search(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    assert len(code.splitlines()) < 30
    (tmp_path / "share_over.py").write_text(code)
    (info := tmp_path / "share_over-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: share_over\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[unpooled.horizontal]\nshare_over = share_over:algorithm\nunread = share_over:algorithm\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"pressure": random.normal(130, 15, 900).round(1)})
    frame["ill"] = 1 * (frame.pressure + random.logistic(0, 15, 900) > 135)
    for place, silo in enumerate("abc"):
        frame[place::3].to_csv(tmp_path / f"{silo}.csv", index=False)
    return frame


def test_from_python(frame, tmp_path):
    silos = {silo: {"train": tmp_path / f"{silo}.csv", "odd": frame} for silo in "abc"}
    silos["b"]["odd"] = frame.assign(pressure="high")
    truth = sm.Logit(frame.ill, sm.add_constant(frame.pressure)).fit(disp=False)
    policy = {"plug_ins": ["share_over", "absent"]}
    with Federation.local(silos, tmp_path / "home", policy) as federation:
        for aggregation in ("masks", "paillier"):
            data = Horizontal(label="ill", aggregation=aggregation)
            summary = federation.fit(LinearModel("binary"), data).summary()
            np.testing.assert_allclose(summary[["coef", "std_err"]], np.c_[truth.params, truth.bse])
            share = federation.run("share_over", data, column="pressure", threshold=140)
            assert share == (frame.pressure > 140).mean()
        data = Horizontal(label="ill")
        with pytest.warns(UserWarning, match="did not converge"):
            federation.fit(LinearModel("binary", max_iter=1), data)
        with pytest.raises(DataError, match=r"^b: Column 'pressure' holds text here"):
            federation.describe(Horizontal("odd"))
        with pytest.raises(PolicyError, match="does not allow the plug-in 'unread'"):
            federation.run("unread", data)
        with pytest.raises(SpecError, match="no plug-ins named 'absent'"):
            federation.run("absent", data)
        with pytest.raises(SpecError, match="no plug-in name"):
            federation.run("os:getcwd", data)
        with pytest.raises(SpecError, match="Did you mean 'threshold'"):
            federation.run("share_over", data, column="pressure", treshold=140)
    assert len(verify([tmp_path / "home"])) == 5


def test_from_the_command_line(frame, tmp_path):
    def unpooled(*arguments):
        command = [sys.executable, "-m", "unpooled", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (tmp_path / "job.toml").write_text(JOB)
    fitted = unpooled("fit", "job.toml")
    assert all(words in fitted for words in ("900 rows", "odds_ratio", "What it learned"))
    assert f"{frame.pressure.mean():.4g}" in unpooled("describe", "job.toml")
    assert json.loads(unpooled("run", "job.toml", "share_over")) == (frame.pressure > 140).mean()
    unpooled("predict", "job.model.json", "a.csv", "--out", "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert scores.row.tolist() == list(range(1, 301))
    np.testing.assert_allclose(scores.score, load(tmp_path / "job.model.json").predict(frame[::3]))
