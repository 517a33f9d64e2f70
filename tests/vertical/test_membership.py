import numpy as np
import pyarrow as pa
import pytest
from support import Transcripts, run_pair

from vertical.matching import membership
from vertical.matching.intersection import Tags

KEY = bytes(16)
THEIRS = [f"id{number}" for number in range(70_000)]


def find(own, theirs, **options):
    own, theirs = (pa.array(ids, pa.large_string()) for ids in (own, theirs))
    return run_pair(
        lambda link: membership.find(link, own, KEY, len(theirs)),
        lambda link: membership.answer(link, theirs, KEY, len(own)),
        **options,
    )[0].tolist()


@pytest.mark.parametrize(
    ("own", "positions"), [([], []), (["id0"], [0]), (["id69999", "id", "id7"], [69_999, -1, 7])]
)
def test_positions_in_the_partners_list(own, positions):
    assert find(own, THEIRS) == positions


def test_tags_are_uniform_and_differ_for_each_id_asked_and_each_job():
    seen = Transcripts()
    for _ in range(2):
        find(["id1", "id2"], THEIRS[:5000], observe=seen)
    tags = np.vstack([message.tags for message in seen.received("a", Tags)])
    assert len(np.unique(tags, axis=0)) == 20_000
    assert np.abs(np.unpackbits(tags, axis=1).mean(axis=0) - 0.5).max() < 0.025


def test_tags_are_not_linear_in_the_hashes_of_the_ids(monkeypatch):
    """If they were, 129 tags of ids that the label holder guessed would give it all others."""
    codes = np.zeros((4, 16), np.uint8)
    codes[:, 0] = range(4)
    monkeypatch.setattr(membership, "_codes", lambda ids, key: codes[: len(ids)])
    seen = Transcripts()
    find(["a"], list("abcd"), observe=seen)
    assert np.bitwise_xor.reduce(seen.received("a", Tags)[0].tags).any()
