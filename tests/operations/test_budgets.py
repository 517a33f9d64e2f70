import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from deployment import command

from silo import budgets
from silo.datasets import open_dataset
from unpooled import Budget, Ditto, Federation, Horizontal, LinearModel, Privacy, Vertical
from unpooled.analyst import local
from unpooled.errors import DataError, PolicyError, SpecError, StorageError
from unpooled.party.config import SiloConfig
from unpooled.party.folder import open_party
from unpooled.specs.summaries import Statistics
from unpooled.tasks.horizontal import DescribePrivately

ROWS = pd.DataFrame({"id": range(4000), "x": np.arange(4000) % 7, "sex": ["f", "m"] * 2000})
SILOS, DATA = {"a": ROWS, "b": ROWS}, Horizontal(exclude="id")


def balance(home):
    (found,) = command("silo", "budget", home / "a", "--json").json
    return found


def test_a_budget_is_spent_over_restarts_and_shuts_out_other_jobs(tmp_path):
    settings = SILOS, tmp_path, {"min_silos": 2}, {"train": Budget(3)}
    known = {"levels": {"sex": ["f", "m"]}, "bounds": {"x": (0, 6)}}
    with Federation.local(*settings) as federation:
        with pytest.raises(PolicyError, match="only private jobs"):
            federation.fit(LinearModel("regression"), Horizontal(label="x", exclude="id"))
        with pytest.raises(PolicyError, match="only private jobs"):
            federation.align(Vertical(id="id", label="x"))
        with pytest.raises(DataError, match="no column 'sx'"):
            federation.describe(DATA, privacy=Privacy(2, levels={"sx": ["f"]}))
        assert balance(tmp_path)["spent"] == 0
        with pytest.raises(DataError, match="'sex'] hold"):
            federation.describe(DATA, privacy=Privacy(2, bounds=known["bounds"]))
        assert 0 < balance(tmp_path)["spent"] < 1
        found = federation.describe(DATA, privacy=Privacy(2, **known))
        assert found.summary().loc["x", "mean"] == pytest.approx(3, abs=0.3)

    left = balance(tmp_path)["next_job"]
    assert 1.8 < left < 2.1
    with Federation.local(*settings) as federation:
        with pytest.raises(PolicyError, match=f"ask for {left} or less"):
            federation.describe(DATA, privacy=Privacy(2.1, **known))
        federation.describe(DATA, privacy=Privacy(left, **known))
        with pytest.raises(PolicyError, match="does not cover"):
            federation.describe(DATA, privacy=Privacy(0.3, **known))
    assert 2.98 < balance(tmp_path)["spent"] <= 3
    assert "of 3." in command("silo", "budget", tmp_path / "a").text
    log = map(json.loads, (tmp_path / "a" / "audit.jsonl").read_text().splitlines())
    *_, last = (entry for entry in log if entry["event"] == "charged")
    assert (last["epsilon"], last["spent"]) == (left, balance(tmp_path)["spent"])
    command("analyst", "audit", "verify", tmp_path / "a", tmp_path / "b")


def test_a_personal_model_of_rows_under_a_budget_is_not_scored():
    rows = ROWS.eval("y = 1 * (x > 3)")[:600]
    silos = {name: {"train": rows, "test": rows, "open": rows} for name in "ab"}
    privacy, found = Privacy(30, bounds={"x": (0, 6)}), {}
    with Federation.local(silos, None, {"min_silos": 2}, {"train": Budget(30)}) as federation:
        for name in ("train", "open"):
            data = Horizontal(name, label="y", exclude=["id", "sex"])
            strategy = Ditto(rounds=2, strength=0.01)
            model = federation.fit(LinearModel("binary"), data, strategy=strategy, privacy=privacy)
            found[name] = federation.evaluate(model, "test", alone=None).personal
    assert found["train"] is None
    assert found["open"] is not None


def test_another_name_for_the_same_file_gets_around_no_budget(tmp_path):
    with local.provisioned({"a": ROWS}, tmp_path, {}, {"train": Budget(2)}):
        silo = open_party(tmp_path / "a", SiloConfig)
    train = silo.config.datasets["train"]
    (link := tmp_path / "link").symlink_to(silo.folder / train.path)
    datasets = {"train": train, "all": train.model_copy(update={"path": link, "budget": None})}
    silo = replace(silo, config=silo.config.model_copy(update={"datasets": datasets}))
    with pytest.raises(PolicyError, match="reads the rows of 'train'"):
        open_dataset(silo, tmp_path / ("f" * 32), "all", paid_for=True)


def task(epsilon, **settings):
    return DescribePrivately(spec=Statistics(), data=DATA, privacy=Privacy(epsilon, **settings))


def test_jobs_side_by_side_never_pass_the_budget(tmp_path):
    with local.provisioned({"a": ROWS}, tmp_path, {}, {"train": Budget(2, noise="full")}):
        silo = open_party(tmp_path / "a", SiloConfig)

    def pay(job):
        with suppress(PolicyError):
            for share in (0.1, 1, 1):
                budgets.charge(silo, f"{job:032x}", task(1, noise="full"), share)
            return True

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(pay, range(6))).count(True) == 3  # ρ is 0.088 in all, and 0.024 each
    assert budgets.balance(silo, "train").spent <= 2
    with pytest.raises(PolicyError, match='noise="full"'):
        budgets.check(silo, "f" * 32, task(0.1))
    (tmp_path / "a" / "budgets" / "train.json").write_text('{"format": 2}')
    with pytest.raises(StorageError, match="later version"):
        budgets.check(silo, "f" * 32, task(0.1, noise="full"))


def test_a_budget_for_no_dataset_is_refused():
    with pytest.raises(SpecError, match="'trian'"):
        Federation.local(SILOS, budgets={"trian": Budget(1)})
