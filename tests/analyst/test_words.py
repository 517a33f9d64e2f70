"""An operator is never asked about a task or a disclosure that has no plain words."""

from pathlib import Path
from typing import get_args

from unpooled import BoostedTrees, Horizontal, Vertical, tasks
from unpooled.policy import Disclosure
from unpooled.tasks.learned import DISCLOSURES, WORDS, learned


def test_every_name_has_words_and_a_line_in_the_manual():
    assert set(WORDS) == {"list_datasets", *tasks.ALGORITHMS}
    assert set(DISCLOSURES) == set(get_args(Disclosure))
    manual = (Path(__file__).parents[2] / "docs" / "silo.md").read_text()
    assert [
        name for name in (*tasks.ALGORITHMS, *DISCLOSURES) if f"| `{name}` |" not in manual
    ] == []


def test_the_words_follow_the_spec():
    spec, data = BoostedTrees("binary"), Vertical(id="id", label="y", disclosure="open")
    assert (
        "most rows' bins" in learned(tasks.FitOpenTrees(spec=spec, data=data))["the label holder"]
    )
    masks = learned(tasks.FitTrees(spec=spec, data=Horizontal(label="y")))
    paillier = learned(tasks.FitTrees(spec=spec, data=Horizontal(aggregation="paillier")))
    assert masks["coordinator"] == paillier["the first silo"] != paillier["coordinator"]
    release = tasks.ReleaseLinear(model="0" * 32, to="bureau")
    assert "whole model" in learned(release)["bureau"]
