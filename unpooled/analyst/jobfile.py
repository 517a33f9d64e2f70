"""A job in a TOML file: where its federation is, and what to train."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import typer
from pydantic import BeforeValidator, Field, model_validator

from unpooled import specs
from unpooled.analyst.federation import Federation
from unpooled.errors import SpecError
from unpooled.party.config import read_toml
from unpooled.specs import Horizontal, Name, Spec, Statistics, Vertical

JobPath = Annotated[Path, typer.Argument(metavar="JOB.toml", help="The job file.")]
ModelPath = Annotated[
    Path | None, typer.Option(help="The model's file. By default, JOB.model.json.")
]
MODELS = ("boosted_trees", "random_forest", "decision_tree", "linear_model", "scorecard")


def model_path(job: Path, given: Path | None) -> Path:
    return given or job.with_suffix(".model.json")


def _slashes(text: object) -> object:
    """Either slash divides folders, so that a job file works wherever it was written."""
    if not isinstance(text, str):
        return text
    if any(char < " " for char in text):
        raise SpecError(f"In {text!r}, a backslash became a control character. Write / instead.")
    return text.replace("\\", "/")


Place = Annotated[Path, BeforeValidator(_slashes)]


class EvaluationTable(Spec):
    dataset: Name | None = None  # by default, the holdout of [horizontal]
    alone: Literal["xgboost", "lightgbm", False] = "xgboost"
    by_silo: bool = False


class JobFile(Spec):
    connect: Place | None = None  # an analyst's folder
    silos: dict[str, Place | dict[str, Place]] = {}
    home: Place | None = None
    policy: dict[str, Any] = {}
    vertical: Vertical | None = None
    horizontal: Horizontal | None = None
    boosted_trees: specs.BoostedTrees | None = None
    random_forest: specs.RandomForest | None = None
    decision_tree: specs.DecisionTree | None = None
    linear_model: specs.LinearModel | None = None
    scorecard: specs.Scorecard | None = None
    statistics: Statistics = Field(default_factory=Statistics)
    evaluation: EvaluationTable | None = None
    arguments: dict[str, Any] = {}  # for a plug-in
    _path: Path

    @classmethod
    def read(cls, path: Path) -> Self:
        file = read_toml(path, cls)
        file._path = path
        return file

    @model_validator(mode="after")
    def _names_one_federation(self) -> Self:
        if (self.silos or self.home or self.policy) if self.connect else not self.silos:
            raise ValueError(
                "give either `connect`, or [silos] with an optional `home` and [policy]"
            )
        return self

    @property
    def data(self) -> Any:
        """Like `spec`, it is of any kind: the federation checks that it suits the job."""
        return self._one_of("vertical", "horizontal")

    @property
    def spec(self) -> Any:
        return self._one_of(*MODELS)

    def _one_of(self, *tables: str) -> Spec:
        given: list[Spec] = [getattr(self, table) for table in tables if getattr(self, table)]
        if len(given) != 1:
            names = " or ".join(f"[{table}]" for table in tables)
            raise SpecError(f"{self._path} needs exactly one of {names}.")
        return given[0]

    def federation(self) -> Federation:
        """Paths count from the job file, wherever the command is run."""

        def place(relative: Path) -> Path:
            return self._path.parent / relative.expanduser()

        if self.connect:
            return Federation.connect(place(self.connect))
        silos: dict[str, Path | dict[str, Path]] = {
            silo: {name: place(file) for name, file in files.items()}
            if isinstance(files, dict)
            else place(files)
            for silo, files in self.silos.items()
        }
        home = place(self.home) if self.home else self._path.with_suffix(".run")
        return Federation.local(silos, home, self.policy)


@contextmanager
def opened(path: Path) -> Iterator[tuple[JobFile, Federation]]:
    file = JobFile.read(path)
    with file.federation() as federation:
        yield file, federation
