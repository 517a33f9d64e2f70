"""benchmarks/differing, shrunk: it still runs, and its attacks work where they should."""

from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
from support import DATA, needs_data


@pytest.fixture
def run(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2])

    def run(name, **smaller):
        for setting, value in smaller.items():
            monkeypatch.setattr(f"benchmarks.differing.{name}.{setting}", value)
        import_module("benchmarks.differing.__main__").run(name, DATA, 1, tmp_path)
        return pd.read_csv(tmp_path / f"{name}.csv")

    return run


def test_a_row_is_recovered_from_a_bare_update_but_not_from_a_masked_one(run):
    rows = run("updates", VICTIMS=1, JOBS=5, ROWS=40)
    recovered = rows[rows.attack == "row recovered"].set_index("view").success
    assert (recovered["bare update"], recovered["masked update"]) == ("True", "False")


def test_membership_shows_without_noise(run):
    rows = run("membership", EPSILONS=(1,), OUTSIDERS=200, COLUMNS=60, ROUNDS=2)
    assert rows.advantage.iloc[-1] > 0.2


@needs_data
@pytest.mark.parametrize(
    ("name", "smaller", "count"),
    [
        ("rounds", {"ROWS": 300, "SILOS": 3, "LIMITS": (2,), "TARGETS": (0.5,)}, 8),
        ("personal", {"ROWS": 400, "SILOS": 4, "RIDGES": (1, 0.1), "ATTACKS": {"bad": 10}}, 24),
        (
            "poison",
            {
                "ROWS": 500,
                "SILOS": 5,
                "ROUNDS": 3,
                "ATTACKS": {"clean": None, "backdoor": {"flip": "y"}},
            },
            11,
        ),
    ],
)
def test_an_experiment_fills_its_table_and_draws(run, tmp_path, name, smaller, count):
    assert len(run(name, **smaller)) == count
    assert (tmp_path / f"{name}.png").exists()
