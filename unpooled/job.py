"""All that a role may touch while it runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from unpooled.arrays import Record
from unpooled.errors import DataError
from unpooled.files import write_private
from unpooled.policy import Policy
from unpooled.source import Source
from unpooled.wire.codec import M, decode, encode
from unpooled.wire.link import Links


@dataclass(frozen=True)
class Job:
    """A role is a function of a Job and a Task. The Record it may return goes to the analyst.

    After any party restarts, every role runs again from its top, on fresh links and the same data.
    """

    id: str
    silos: tuple[str, ...]  # in the same order at every party
    links: Links
    policy: Policy
    source: Callable[[str], Source]  # a dataset, by name; the audit log gets its digest
    datasets: Mapping[str, str]  # their names and descriptions
    progress: Callable[[str, int, int], None]  # stage, done, total; the coordinator sees these
    unseal: Callable[[bytes], bytes]  # opens what `identity.seal` sealed to this party's pin
    models: Path
    working: Path  # outlasts restarts, and is deleted when the job ends
    charge: Callable[[float], None] = lambda share: None  # of a private job's cost, in all
    record: Callable[..., object] = lambda event, **facts: None  # in the audit log

    @property
    def me(self) -> str:
        return self.links.me

    @property
    def partners(self) -> list[str]:
        return [silo for silo in self.silos if silo != self.me]

    def save_piece(self, piece: Record) -> None:
        """Keep this party's piece of the model, under this job's id."""
        write_private(self.models / f"{self.id}.json", piece.model_dump_json().encode())

    def save_release(self, model: str, whole: Record) -> None:
        """Keep the whole of a released model, beside this party's piece of it."""
        write_private(self.models / f"{model}.released.json", whole.model_dump_json().encode())

    def checkpoint(self, name: str, state: Record) -> None:
        """Keep state for a later attempt. Never a pad, a mask or a key: those must be fresh."""
        write_private(self.working / f"{name}.checkpoint", b"".join(encode(state)))

    def restore(self, name: str, kind: type[M]) -> M | None:
        """What an earlier attempt kept. Parties may be cut off at different checkpoints."""
        path = self.working / f"{name}.checkpoint"
        return decode(iter([path.read_bytes()]), kind, "Its disk")[0] if path.exists() else None

    def load_piece(self, model: str, kind: type[M]) -> M:
        try:
            return kind.model_validate_json((self.models / f"{model}.json").read_bytes())
        except FileNotFoundError:
            raise DataError(
                f"It holds no piece of model {model}. Use the federation that trained it: "
                "a local one keeps its pieces only where `home` is given."
            ) from None
        except ValidationError as error:
            raise DataError(
                f"Its piece of model {model} is damaged or from a later version. "
                "Restore it from a backup, or upgrade.",
                detail=str(error),
            ) from None


class Datasets(Record):
    descriptions: dict[str, str]


def list_datasets(job: Job, _: object) -> Datasets:
    return Datasets(descriptions=dict(job.datasets))
