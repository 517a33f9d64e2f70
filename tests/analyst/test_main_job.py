"""Vertical trees as an analyst runs them: real processes, TLS and keys."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from deployment import entries_of, until
from sklearn.metrics import roc_auc_score
from xgboost import XGBClassifier

from unpooled import BoostedTrees, Error, Federation, Vertical, VerticalModel
from unpooled.errors import DataError, OverlapError, PolicyError, SpecError
from unpooled.party.audit.verify import verify

SETTINGS = {"n_estimators": 8, "max_depth": 3, "max_bin": 8, "learning_rate": 0.5}
SPEC = BoostedTrees("binary", **SETTINGS)
DATA = Vertical(id="customer", label="defaulted", disclosure="open")


def people(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["income", "arrears", "searches"])
    frame["region"] = rng.choice(["north", "south", "west"], rows)
    risk = frame.income - 2 * frame.arrears + (frame.region == "west") + rng.logistic(size=rows)
    frame.loc[rng.random(rows) < 0.1, "arrears"] = np.nan
    return frame.assign(
        customer=[f"{seed}{row:05d}" for row in range(rows)],
        defaulted=np.where(risk > 0, "yes", "no"),
    )


TRAIN, NEW = people(1500, 0), people(600, 1)
BANK, BUREAU = ["customer", "defaulted", "income"], ["region", "arrears", "searches", "customer"]


def tables():
    bureau = TRAIN[BUREAU].sample(frac=0.9, random_state=0)
    return {
        "bank": {"train": TRAIN[BANK], "new": NEW[["income", "customer"]]}
        | dict.fromkeys(["twice", "padded", "nameless"], TRAIN[BANK]),
        "bureau": {
            "train": bureau,
            "new": NEW[BUREAU][:99:-1],
            "twice": pd.concat([bureau, bureau[:3]]),
            "padded": bureau.assign(customer="00" + bureau.customer),
            "nameless": bureau.drop(columns="customer"),
        },
    }


@pytest.fixture(scope="module")
def federation():
    with Federation.local(tables()) as federation:
        yield federation


@pytest.fixture(scope="module")
def model(federation):
    return federation.fit(SPEC, DATA)


def test_scores_come_by_id_and_match_pooled_xgboost(federation, model):
    assert federation.align(DATA).matched == model.overlap.matched == 1350
    scores = federation.predict(model, "new")
    assert list(scores.index) == list(NEW.customer)
    assert list(scores.isna()) == [True] * 100 + [False] * 500

    def features(frame):
        return frame[["income", "arrears", "searches", "region"]].astype({"region": "category"})

    joined = TRAIN.loc[tables()["bureau"]["train"].index]
    pooled = XGBClassifier(**SETTINGS, enable_categorical=True)
    pooled.fit(features(joined), joined.defaulted == "yes")
    truth = NEW.defaulted[100:] == "yes"
    best = roc_auc_score(truth, pooled.predict_proba(features(NEW[100:]))[:, 1])
    assert roc_auc_score(truth, scores[100:]) > best - 0.015


def test_each_party_stores_only_its_own_piece(federation, model):
    home = federation.folder.parent
    bank, bureau = ((home / s / "models" / f"{model.id}.json").read_text() for s in model.silos)
    assert ("income" in bank, "arrears" in bank) == (True, False)
    assert ("income" in bureau, "arrears" in bureau) == (False, True)
    for path in (home / "coordinator").rglob("*"):
        if path.is_file():
            for secret in (b"income", b"arrears", b"defaulted", b"customer", b"north"):
                assert secret not in path.read_bytes(), (path, secret)


def test_the_audit_logs_tell_the_job_and_verify(federation, model):
    entries = entries_of(federation.folder.parent / "bureau", job=model.id)
    by_event = {entry["event"]: entry for entry in entries}
    assert by_event["requested"]["analyst"] == "analyst"
    assert by_event["requested"]["task"]["spec"]["n_estimators"] == 8
    assert "open_trees" in by_event["accepted"]["disclosures"]
    assert len(by_event["read"]["sha256"]) == 64
    sent = {row["kind"] for row in by_event["finished"]["traffic"] if row["direction"] == "sent"}
    assert sent == {entry["kind"] for entry in entries if entry["event"] == "sending"} != set()
    assert len(verify([federation.folder.parent])) == 4


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"dataset": "twice"}, DataError, "^bureau: .*duplicate id in 6"),
        ({"dataset": "nameless"}, DataError, "^bureau: .*no column 'customer'"),
        ({"dataset": "padded"}, OverlapError, "^bank: .*Likely cause: .*length"),
        ({"dataset": "trian"}, SpecError, "no dataset 'trian'. Did you mean 'train'"),
        ({"label": "paid"}, SpecError, "No silo has the label"),
        ({"silos": ["bank", "buro"]}, SpecError, "Did you mean 'bureau'"),
    ],
)
def test_bad_input_ends_the_job_with_one_error_and_the_silos_go_on(
    federation, change, kind, message
):
    with pytest.raises(kind, match=message):
        federation.fit(SPEC, Vertical(**{**DATA.model_dump(), **change}))
    assert federation.align(DATA).matched == 1350


def test_the_lines_of_a_repeated_id_stay_at_their_silo(federation):
    with pytest.raises(DataError) as raised:
        federation.align(Vertical("twice", id="customer"))
    lines = (federation.folder.parent / "bureau" / "log.txt").read_text().splitlines()
    detail = [entry["detail"] for entry in map(json.loads, lines) if entry.get("detail")][-1]
    assert "1351" in detail.replace(",", "")
    assert "1351" not in str(raised.value).replace(",", "")


def test_every_silo_is_told_that_no_id_matches(federation):
    with pytest.raises(OverlapError):
        federation.align(Vertical("padded", id="customer"))
    job = federation.jobs()[0].id
    for silo in ("bank", "bureau"):
        (ended,) = until(partial(entries_of, federation.folder.parent / silo, "ended", job))
        assert "no id in common" in ended["note"]


def test_open_trees_need_consent():
    with (
        Federation.local(tables(), policy={"disclosures": ["metrics"]}) as federation,
        pytest.raises(PolicyError, match="`disclosures` does not list 'open_trees'"),
    ):
        federation.fit(SPEC, DATA)


def unpooled(*arguments, cwd):
    command = [sys.executable, "-m", "unpooled", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_the_command_line_fits_then_scores_after_a_restart(tmp_path):
    new = NEW.assign(customer=["=1+1", *NEW.customer[1:]])
    for name, frame in {"bank": TRAIN[BANK], "bank-new": new[BANK]}.items():
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    for name, frame in {"bureau": TRAIN[BUREAU], "bureau-new": new[BUREAU][:-1]}.items():
        frame.to_parquet(tmp_path / f"{name}.parquet")
    (tmp_path / "job.toml").write_text("""
        [silos]
        bank = { train = "bank.csv", new = "bank-new.csv" }
        bureau = { train = "bureau.parquet", new = "bureau-new.parquet" }
        [vertical]
        id = "customer"
        label = "defaulted"
        holdout = 0.2
        disclosure = "open"
        [boosted_trees]
        objective = "binary"
        num_boost_round = 4
        max_depth = 2
    """)
    fitted = unpooled("fit", str(tmp_path / "job.toml"), cwd="/")
    assert "1,500 rows in common" in fitted.stdout, fitted.stderr
    model = VerticalModel.load(tmp_path / "job.model.json")
    assert model.metrics["auc"] > model.metrics_alone["auc"] + 0.1

    scored = unpooled("predict", "job.toml", "new", "--out", "scores.csv", cwd=tmp_path)
    assert "1 are unmatched" in scored.stdout, scored.stderr
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert scores.customer[0] == "'=1+1"
    assert roc_auc_score(new.defaulted[:-1] == "yes", scores.score[:-1]) > 0.8

    assert unpooled("audit", "verify", "job.run", cwd=tmp_path).returncode == 0
    log = tmp_path / "job.run" / "bureau" / "audit.jsonl"
    log.write_text(log.read_text().replace("defaulted", "harmless", 1))
    caught = unpooled("audit", "verify", "job.run", cwd=tmp_path)
    assert caught.returncode == 1
    assert "first bad entry" in caught.stderr


def test_a_fit_is_submitted_by_one_process_and_fetched_by_others(federation, tmp_path):
    (tmp_path / "job.toml").write_text(f"""
        connect = '{federation.folder}'
        vertical = {{ id = "customer", label = "defaulted", disclosure = "open" }}
        boosted_trees = {{ objective = "binary", n_estimators = 2, max_depth = 1 }}
    """)
    job = unpooled("submit", "job.toml", cwd=tmp_path).stdout.strip()
    assert federation.job(job).status().kind == "fit_open_trees"
    fetched = unpooled("fetch", federation.folder, job, "--out", "m.json", "--json", cwd=tmp_path)
    assert json.loads(fetched.stdout)["rounds"] == 2
    assert federation.fetch(job).history == VerticalModel.load(tmp_path / "m.json").history
    federation.align(DATA)
    with pytest.raises(SpecError, match="fits no model"):
        federation.fetch(federation.jobs()[0].id)


def test_a_mistake_in_a_job_file_is_one_line(tmp_path):
    (tmp_path / "job.toml").write_text('connect = "x"\n[vertical]\nid = "a"\nlable = "b"\n')
    result = unpooled("fit", "job.toml", cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert "Did you mean 'label'" in result.stderr


def test_a_model_of_another_federation_is_named(federation, model):
    with pytest.raises(Error, match="no piece of model"):
        federation.predict(model.model_copy(update={"id": "f" * 32}), "new")


def test_the_demo_shows_that_together_beats_alone(tmp_path):
    result = unpooled("demo", "--home", "run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    (saved,) = (tmp_path / "run" / "analyst" / "models").iterdir()
    model = VerticalModel.load(saved)
    assert model.metrics["auc"] > 0.97 > 0.9 > model.metrics_alone["auc"]
    for shown in (f"{model.metrics['auc']:.4f}", "clinic alone", "What it learned"):
        assert shown in result.stdout


def test_first_mistakes_with_a_vertical_model_say_what_to_do(federation, model):
    for mistake, advice in [
        (lambda: model.predict(NEW), "federation.predict"),
        (model.to_lightgbm, "federation.release"),
        (lambda: federation.predict(model, NEW), "give its name"),
        (lambda: federation.fit(BoostedTrees, DATA), "is a class"),
        (lambda: Vertical(id="customer", holdout=20), "a share such as 0.2"),
    ]:
        with pytest.raises(SpecError, match=advice):
            mistake()
    assert Vertical(id="customer", exclude="region").exclude == ("region",)
    assert model.id in str(model)
    assert len(repr(model)) < 300
