import datetime
import json
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from joined_tables import MODEL, THREE, TWO, fit, people, score, spread
from support import Transcripts

from unpooled import chosen_ids, kept
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.policy import Policy
from unpooled.source import Source
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.vertical import ScoreOpenTrees
from unpooled.wire.codec import decode, encode
from vertical import roles
from vertical.open.routing import MaskedTurns

SPEC = BoostedTrees("binary", n_estimators=3, max_depth=3, max_bin=8)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("chosen")
    sources = spread(people(), THREE, home)
    fit(SPEC, sources, home)
    return sources, home


@pytest.mark.parametrize(
    "asked",
    [
        ["p0100"],
        ["p0200", "nobody", "p0001", "p0200", "p0008", "p0030"],
        [f"p{number:04}" for number in range(40, 0, -1)],
        ["p0001"],  # a partner lacks it
        ["p0008"],  # the label holder lacks it
    ],
)
def test_chosen_ids_score_as_in_the_whole_table(asked, trained):
    expected = score(*trained).reindex(asked)
    np.testing.assert_array_equal(score(*trained, ids=[(id_,) for id_ in asked]), expected)


def test_no_chosen_id_reaches_a_partner(trained):
    seen = Transcripts()
    score(*trained, ids=[("p0100",), ("p0001",)], observe=seen)
    received = b"".join(b"".join(encode(message)) for message in seen.received("bureau"))
    assert received
    assert b"p0100" not in received
    assert b"p0001" not in received


def test_the_wire_carries_the_sealed_ids_and_a_log_only_their_digest():
    task = ScoreOpenTrees(model=MODEL, dataset="new", ids=os.urandom(300))
    assert decode(iter([b"".join(encode(task))]), ScoreOpenTrees, "analyst")[0] == task
    assert len(task.model_dump(mode="json")["ids"]) == 44
    assert len(json.loads(task.model_dump_json())["ids"]) == 44
    assert len(chosen_ids.pack([("1",)])) == len(chosen_ids.pack([("x" * 100,)]))


@pytest.mark.parametrize("strict", THREE)
def test_each_silo_enforces_its_own_cap_before_it_routes(strict, trained, monkeypatch):
    role, seen = roles.score_open_trees, Transcripts()

    def capped(job, task):
        return role(
            replace(job, policy=Policy(max_rows_scored=2)) if job.me == strict else job, task
        )

    monkeypatch.setattr(roles, "score_open_trees", capped)
    asked = [("p0100",), ("nobody",), ("p0101",), ("p0102",)]
    assert score(*trained, ids=asked[:3])[0].count() == 2
    for ids in (asked, None):
        with pytest.raises(PolicyError, match=r"score 2 rows.*max_rows_scored"):
            score(*trained, ids=ids, observe=seen)
    assert not any(isinstance(crossing.message, MaskedTurns) for crossing in seen[strict])


def test_ids_of_several_columns_keep_their_rules_and_the_label_holders_spelling(tmp_path):
    frame = people().assign(name=[f"Al-{n % 30}" for n in range(300)], no=np.arange(300) // 30)
    sloppy = frame.assign(
        name=frame.name.str.upper().str.replace("-", " "), no="00" + frame.no.map(str)
    )
    sources = {silo: {"train": tmp_path / f"{silo}.csv"} for silo in TWO}
    for silo, table in zip(TWO, (frame, sloppy[1:]), strict=True):
        table[["name", "no", *TWO[silo]]].to_csv(sources[silo]["train"], index=False)
    data = {"id": ["name", "no"], "normalise": ["case", "punctuation", "zeros"]}
    result = fit(SPEC, sources, tmp_path, data)
    assert (result.overlap.matched, result.columns) == (299, {"bank": 2, "bureau": 3})
    whole = score(sources, tmp_path)[0]
    assert list(whole.index) == list(zip(frame.name, frame.no.map(str), strict=True))
    chosen = score(sources, tmp_path, ids=[("al.1", "02"), ("Al-0", "0")])[0]
    np.testing.assert_array_equal(chosen, [whole.iloc[61], np.nan])
    with pytest.raises(SpecError, match="do not fit"):
        score(sources, tmp_path, ids=[("Al-1",)])


def test_what_the_analyst_may_pass_as_ids():
    day, rows = datetime.datetime(2024, 1, 31), [("7", "2024-01-31")]
    assert chosen_ids.as_rows([(7.0, day)], "ab") == rows
    assert chosen_ids.as_rows(pd.DataFrame({"b": [day], "c": [1], "a": [7]}), "ab") == rows
    assert chosen_ids.as_rows(pd.MultiIndex.from_tuples(rows), "ab") == rows
    assert chosen_ids.as_rows(np.array([2**60]), "a") == [(str(2**60),)]
    for wrong in ("p1", 7, [], [None], [np.nan], [("a", "b")], range(10_001), pd.DataFrame()):
        with pytest.raises(SpecError):
            chosen_ids.as_rows(wrong, "a")


@pytest.fixture
def reads(monkeypatch):
    sources, read = [], kept.read
    monkeypatch.setattr(kept, "read", lambda s, **how: sources.append(s) or read(s, **how))
    kept.clear()
    return sources


def test_a_table_is_read_again_only_once_it_has_changed(trained, reads, tmp_path):
    sources, home = spread(people(), THREE, tmp_path), trained[1]
    before = score(sources, home)
    assert score(sources, home).equals(before)
    assert len(reads) == 3
    path = sources["bureau"]["train"]
    stamp = path.stat()
    path.write_text(path.read_text().replace("p0100", "q0100"))
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert score(sources, home).loc["p0100"].isna().all()
    assert list(map(os.fspath, reads[3:])) == [str(path)]


def test_a_column_that_the_silo_has_since_hidden_is_not_served_from_memory(trained):
    sources, home = trained
    path = sources["bureau"]["train"]
    score({**sources, "bureau": {"train": Source(path, None)}}, home)
    with pytest.raises(DataError, match="'job'"):
        score({**sources, "bureau": {"train": Source(path, ("id", "debt"))}}, home)
