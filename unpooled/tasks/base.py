"""What every task has, and the two tasks that suit either layout of tables."""

from typing import Annotated, ClassVar, Literal

from pydantic import Discriminator, Field, Tag

from unpooled.arrays import Record
from unpooled.policy import Disclosure
from unpooled.specs.data import Horizontal, Vertical
from unpooled.wire.states import JOB_ID

JobId = Annotated[str, Field(pattern=JOB_ID)]


class Task(Record):
    """`role` and `driver` name the functions that the silos and the coordinator run for it."""

    role: ClassVar[str]
    driver: ClassVar[str | None] = None

    @property
    def disclosures(self) -> set[Disclosure]:
        """What every silo's policy must allow."""
        return set() if self.deadline is None else {"dropouts"}

    @property
    def deadline(self) -> float | None:
        """Seconds after which a round goes on without late silos. None always waits for all."""
        return None


class ListDatasets(Task):
    kind: Literal["list_datasets"] = "list_datasets"
    role = "unpooled.job:list_datasets"


class SizeUp(Task):
    kind: Literal["size_up"] = "size_up"
    role = "horizontal.sizing:size_up"
    data: Annotated[
        Annotated[Vertical, Tag("True")] | Annotated[Horizontal, Tag("False")],
        Discriminator(lambda data: str("id" in getattr(data, "__dict__", data))),
    ]
    reads: bool  # or else it only times the machines and links
    max_bin: int = Field(ge=2, le=256)
    classes: bool  # whether to count them
    encrypts: bool
