"""The set-up's answers, in a job whose rounds go on without a silo.

Later attempts replay them: the same exact sums over fewer silos would give the missing ones'
statistics away.
"""

import io
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unpooled.arrays import Octets, Record
from unpooled.wire.codec import M, decode, encode

_TOTAL = ""  # in place of a silo's name


class Entry(Record):
    step: str | None
    answers: dict[str, Octets]  # by silo

    @classmethod
    def of_sum(cls, step: str | None, totals: list[NDArray[Any]]) -> Self:
        np.savez(file := io.BytesIO(), *totals)
        return cls(step=step, answers={_TOTAL: np.frombuffer(file.getvalue(), np.uint8)})

    @classmethod
    def of_records(cls, step: str | None, records: Mapping[str, Record]) -> Self:
        raw = {silo: b"".join(encode(record)) for silo, record in records.items()}
        return cls(step=step, answers={silo: np.frombuffer(raw[silo], np.uint8) for silo in raw})

    def totals(self) -> list[NDArray[Any]]:
        return list(np.load(io.BytesIO(self.answers[_TOTAL].tobytes())).values())

    def records(self, kind: type[M]) -> dict[str, M]:
        stored = self.answers.items()
        return {silo: decode(iter([raw.tobytes()]), kind, silo)[0] for silo, raw in stored}


class Journal(Record):
    min_rows: int
    min_silos: int
    entries: list[Entry]
