"""Helpers shared by the tests."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from unpooled.simulation.threads import run_task  # noqa: F401 (the tests take it from here)
from unpooled.wire.memory import run_parties

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are absent")


class Transcripts(defaultdict):
    """By party, every Crossing in order. Pass one as `observe`."""

    def __init__(self):
        super().__init__(list)

    def __call__(self, party, crossing):
        self[party].append(crossing._replace(message=crossing.message.model_copy(deep=True)))

    def received(self, party, kind=object):
        return [
            crossing.message
            for crossing in self[party]
            if crossing.direction == "received" and isinstance(crossing.message, kind)
        ]


def run_pair(first, second, observe=lambda *_: None):
    """Run two functions of a Link, as parties "a" and "b"."""
    roles = {"a": lambda links: first(links.to("b")), "b": lambda links: second(links.to("a"))}
    return tuple(run_parties(roles, observe).values())


def unpack_bits(words, count):
    """Undoes `bits.pack`."""
    return np.unpackbits(words.view(np.uint8), -1, count, "little").view(np.bool_)
