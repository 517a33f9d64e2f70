"""A job in a TOML file: where its federation is, and what to train."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

import typer
from pydantic import BeforeValidator, Field, model_validator

from unpooled.analyst.federation import Federation
from unpooled.errors import SpecError
from unpooled.party.config import read_toml
from unpooled.simulation import Fault, Simulation
from unpooled.simulation.splits import Split, split
from unpooled.specs import strategies
from unpooled.specs.base import Name, Spec, suggestion
from unpooled.specs.data import Horizontal, Vertical
from unpooled.specs.linear import LinearModel, Scorecard
from unpooled.specs.privacy import Privacy
from unpooled.specs.strategies import Strategy
from unpooled.specs.summaries import Clustering, Statistics
from unpooled.specs.trees import BoostedTrees, DecisionTree, RandomForest
from unpooled.tasks.horizontal import Alone

if TYPE_CHECKING:
    import pandas as pd

JobPath = Annotated[Path, typer.Argument(metavar="JOB.toml", help="The job file.")]
ModelPath = Annotated[
    Path | None, typer.Option(help="The model's file. By default, JOB.model.json.")
]
Kind = Literal[
    "boosted_trees",
    "random_forest",
    "decision_tree",
    "linear_model",
    "scorecard",
    "linear_svm",
    "neural_network",
]
_STRATEGIES = [each.model_fields["kind"].default for each in get_args(get_args(Strategy)[0])]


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
    alone: Alone | Literal[False] = "xgboost"
    by_silo: bool = False


class PersonaliseTable(Spec):
    max_rounds: int = 100


class SimulationTable(Split):
    table: Place | None = None  # to split; or else the job file's [silos] are simulated
    faults: tuple[Fault, ...] = ()


def _named(table: object) -> object:
    if isinstance(table, dict) and (kind := table.get("kind")) not in _STRATEGIES:
        hint = suggestion(str(kind), _STRATEGIES)
        raise SpecError(f"[strategy] needs a `kind`: one of {', '.join(_STRATEGIES)}.{hint}")
    return table


class JobFile(Spec):
    connect: Place | None = None  # an analyst's folder
    silos: dict[str, Place | dict[str, Place]] = {}
    home: Place | None = None
    policy: dict[str, Any] = {}
    simulation: SimulationTable | None = None
    vertical: Vertical | None = None
    horizontal: Horizontal | None = None
    boosted_trees: BoostedTrees | None = None
    random_forest: RandomForest | None = None
    decision_tree: DecisionTree | None = None
    linear_model: LinearModel | None = None
    scorecard: Scorecard | None = None
    linear_svm: strategies.LinearSVM | None = None
    neural_network: strategies.NeuralNetwork | None = None
    plug_in_model: strategies.PlugInModel | None = None
    strategy: Annotated[Strategy | None, BeforeValidator(_named)] = None
    privacy: Privacy | None = None
    personalise: PersonaliseTable | None = None
    clustering: Clustering | None = None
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
        sources = self.connect, self.silos, self.simulation and self.simulation.table
        if sum(map(bool, sources)) != 1:
            raise ValueError("give one of `connect`, [silos], or a `table` in [simulation]")
        if self.connect and (self.home or self.policy or self.simulation):
            raise ValueError("`home`, [policy] and [simulation] do not go with `connect`")
        return self

    @property
    def data(self) -> Any:
        """Like `spec`, it is of any kind: the federation checks that it suits the job."""
        return self.one_of("vertical", "horizontal")

    @property
    def spec(self) -> Any:
        return self.one_of(*get_args(Kind), "plug_in_model")

    @property
    def options(self) -> dict[str, Any]:
        """Of a fit."""
        return {"strategy": self.strategy, "privacy": self.privacy}

    def one_of(self, *tables: str) -> Spec:
        given: list[Spec] = [getattr(self, table) for table in tables if getattr(self, table)]
        if len(given) != 1:
            names = " or ".join(f"[{table}]" for table in tables)
            raise SpecError(f"{self._path} needs {'exactly one of ' * (len(tables) > 1)}{names}.")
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
        if asked := self.simulation:
            settings = asked.model_dump(exclude={"table", "faults"})
            tables = split(_frame(place(asked.table)), **settings) if asked.table else silos
            return Simulation(tables, asked.faults, policy=self.policy, seed=asked.seed)
        home = place(self.home) if self.home else self._path.with_suffix(".run")
        return Federation.local(silos, home, self.policy)


def _frame(path: Path) -> "pd.DataFrame":
    """With numbers read as a silo would read them, and other cells as they are."""
    import pandas as pd  # slow to import

    from unpooled.tables import read

    def cells(column: Any) -> Any:
        typed = column.quantities
        return typed.values if typed and typed.kind == "number" else column.content.to_pylist()

    return pd.DataFrame({name: cells(column) for name, column in read(path).columns.items()})


@contextmanager
def opened(path: Path, private: bool = False) -> Iterator[tuple[JobFile, Federation]]:
    """A private job's file must never run a job that is not, so a command says if it is able."""
    file = JobFile.read(path)
    if file.privacy and not private:
        raise SpecError("This command cannot honour [privacy]. Give it a job file without one.")
    with file.federation() as federation:
        yield file, federation
