"""Results that are kept as JSON files."""

import datetime
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import TypeAdapter, ValidationError

from unpooled.errors import SpecError
from unpooled.files import write_private
from unpooled.party.receipt import Receipted
from unpooled.specs.data import Horizontal
from unpooled.specs.privacy import Privacy
from unpooled.tasks import learned


class Saved(Receipted):
    """Each subclass has a `kind` of its own, by which `unpooled.load` knows it."""

    format: Literal[1] = 1
    origin: str | None = None  # on the analyst's release or evaluation: the id of the model's fit

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Without the trees, histories and tables, which would fill a screen."""
        return ((name, value) for name, value in self if isinstance(value, str | int | float))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_private(Path(path).expanduser(), self.model_dump_json(indent=1).encode())

    def report(self, path: str | os.PathLike[str], *later: "Saved") -> None:
        """Write one self-contained HTML page. `later` may add its evaluation, or its release."""
        from unpooled.report import charts, outline, pages  # slow to import

        check_report_name(path := Path(path).expanduser())
        page = pages.render(
            "report/report.html.j2",
            report=outline.outline([self, *later]),
            image=charts.image,
            made=datetime.date.today(),
        )
        write_private(path, "".join(page).encode())

    def _repr_html_(self) -> str:
        from unpooled.report import outline, pages

        return "".join(pages.render("report/notebook.html.j2", report=outline.outline([self])))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        saved: Self = read_saved(path, cls)
        return saved


class HorizontalResult(Saved):
    """What every horizontal job reports."""

    task: ClassVar[str]  # the kind of job that gives it

    data: Horizontal
    silos: tuple[str, ...]
    rows: int  # that it rests on
    held_rows: int
    dropped_rows: int  # with no weight, or with gaps
    min_rows: int  # the strictest of the silos' policies
    privacy: Privacy | None = None  # with the bounds that the job found

    @property
    def driver(self) -> str:
        """The party that saw the totals."""
        return "coordinator" if self.data.aggregation == "masks" else self.silos[0]

    def learned(self) -> dict[str, str]:
        """What the job showed each party, in plain words."""
        lead = self.silos[0] if self.data.aggregation == "paillier" else None
        others = ", ".join(silo for silo in self.silos if silo != lead)
        kind = f"{self.task}_privately" if self.privacy else self.task
        parties = learned.horizontal(kind, lead, others)
        if self.privacy:
            parties["everyone"] = self.privacy.promise
        if len(self.silos) == 2:
            parties[others] += " With two silos, each can work out the other's part of any result."
        return parties | {"analyst": "This result."}


def fit_id(result: Any) -> str | None:
    """Of the model that a result is, or is about, where that is known."""
    own = None if getattr(result, "kind", None) == "evaluation" else getattr(result, "id", None)
    return getattr(result, "origin", None) or own


def personal_path(models: Path, model_id: str) -> Path:
    """In a silo's folder of models, its own version of a global one."""
    return models / f"{model_id}.personal.json"


def check_report_name(path: Path) -> Path:
    """So that a report never takes the place of a model or a table."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise SpecError(f"A report's name must end in .html, unlike {path}.")
    return path


def read_saved(path: str | os.PathLike[str], kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_json(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise SpecError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (ValidationError, SpecError):
        raise SpecError(
            f"{path} is not a saved model, is damaged, or is from a later version. Check the path."
        ) from None
