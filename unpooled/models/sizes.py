"""What silos report for an estimate, and the estimate."""

from typing import NamedTuple

from pydantic import ByteSize

from unpooled.arrays import Record


class Size(NamedTuple):
    """Of one silo's table, or in horizontal work the sum over all silos."""

    rows: int = 0
    columns: int = 0
    bins: int = 0
    terms: int = 0  # of a linear model
    labelled: int = 0
    classes: int = 0  # counted only for the multi-class objective
    categories: int = 0  # among the columns


class Speeds(NamedTuple):
    cores: float  # that the silo gets while all silos are busy
    counting: float  # CPU seconds for a fixed piece of plain work
    multiplying: float  # and for one of Paillier's, if the job has any
    round_trip: float  # to another silo, through the coordinator
    bytes_per_second: float


class Sizes(Record):
    tables: list[Size]
    speeds: list[Speeds]
    reading: float  # seconds


class Estimate(Record):
    seconds: float
    bytes: float  # that the coordinator relays
    cpu_seconds: float  # of all parties together
    limited_by: str
    assumptions: list[str]

    def __str__(self) -> str:
        count, unit = self.seconds, "seconds"
        for larger in ("minutes", "hours"):
            if count >= 120:
                count, unit = count / 60, larger
        traffic = ByteSize(float(f"{self.bytes:.2g}")).human_readable(decimal=True, separator=" ")
        return (
            f"About {float(f'{count:.2g}'):g} {unit}, most of it for {self.limited_by}, and "
            f"{traffic.replace('.0 ', ' ')} of traffic. {' '.join(self.assumptions)}"
        )
