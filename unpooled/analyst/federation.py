"""The analyst's door to a federation."""

import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast, overload

from pydantic import ValidationError

from unpooled import chosen_ids
from unpooled.analyst import estimating, evaluating, local
from unpooled.analyst.fitting import AnySpec, Model, model_of, task_for
from unpooled.analyst.jobs import JobHandle, JobStatus, attend, pinned_silos, status_of, submit
from unpooled.analyst.models import VerticalModel
from unpooled.analyst.private import privately
from unpooled.analyst.vertical_models import InPieces, VerticalLinear
from unpooled.arrays import Record
from unpooled.errors import SpecError
from unpooled.job import Datasets
from unpooled.models.averaged import AveragedModel
from unpooled.models.clusters import Clusters
from unpooled.models.description import Description
from unpooled.models.evaluation import Evaluation
from unpooled.models.linear import HorizontalLinear, Linear
from unpooled.models.pieces import Released, Whole
from unpooled.models.saved import fit_id
from unpooled.models.scorecard import points_frame
from unpooled.models.screening import Correlations, Evidence
from unpooled.models.sizes import Estimate, Sizes
from unpooled.models.trees import HorizontalTrees, TreeModel, Trees
from unpooled.party.config import Config
from unpooled.party.enrolment import renew_if_due
from unpooled.party.folder import open_party
from unpooled.party.identity import seal
from unpooled.specs.base import check_names
from unpooled.specs.data import Horizontal, Vertical
from unpooled.specs.linear import LinearModel, LinearSpec, Reasons, Scorecard
from unpooled.specs.privacy import Budget, Privacy
from unpooled.specs.strategies import AveragedSpec, Strategy
from unpooled.specs.summaries import Bins, Clustering, Statistics
from unpooled.specs.trees import BoostedTrees, TreeSpec
from unpooled.tasks import AnyTask
from unpooled.tasks.base import ListDatasets
from unpooled.tasks.horizontal import Alone, Cluster, Describe, PlugInResult, RunPlugIn
from unpooled.tasks.vertical import (
    Align,
    Correlate,
    FitVerticalLinear,
    Overlap,
    Points,
    ReleaseLinear,
    ReleaseTrees,
    ScoreLinear,
    ScoreOpenTrees,
    ScorePoints,
    Scores,
    ScoreSealedTrees,
    WeighEvidence,
)
from unpooled.wire import federation_pb2 as pb
from unpooled.wire.codec import M
from unpooled.wire.rpc import Connection

if TYPE_CHECKING:
    import pandas as pd


class SiloStatus(Record):
    name: str
    connected: bool
    pinned: bool  # under the fingerprint with which it enrolled


class Federation:
    """Made by `local` or `connect`. Use it in a `with` block, or call `close`."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._analyst = open_party(folder, Config)
        renew_if_due(self._analyst)
        self._connection = cleanup.enter_context(self._analyst.connect())
        self._close = weakref.finalize(self, cleanup.close)
        self.folder = folder

    @classmethod
    def connect(cls, folder: str | os.PathLike[str]) -> Self:
        """Join a running federation as the analyst whose folder this is."""
        federation = cls(Path(folder).expanduser(), ExitStack())
        federation.silos()
        return federation

    @classmethod
    def local(
        cls,
        silos: "local.Silos",
        home: str | os.PathLike[str] | None = None,
        policy: Mapping[str, Any] | None = None,
        budgets: Mapping[str, Budget] | None = None,
    ) -> Self:
        """Start a coordinator and one process for each silo on this machine, with mutual TLS.

        Each silo gets a file or a DataFrame, which becomes its dataset "train", or several by
        name. Keys, audit logs and model pieces stay in `home`; without one they go at the close.
        `budgets` are by dataset, at every silo that has it.
        """
        cleanup = ExitStack()
        try:
            root = cleanup.enter_context(
                local.provisioned(silos, home, policy or {}, budgets or {})
            )
            federation = cls(root / local.ANALYST, cleanup)
            cleanup.enter_context(local.running(root, list(silos), federation._connection))
        except BaseException:
            cleanup.close()
            raise
        return federation

    def silos(self) -> list[SiloStatus]:
        """Every enrolled silo."""
        members, pins = (
            self._open().call("ListMembers", pb.Empty()).members,
            self._analyst.config.pins,
        )
        return [
            SiloStatus(name=m.name, connected=m.connected, pinned=pins.get(m.name) == m.pin)
            for m in members
            if m.role == "silo"
        ]

    def datasets(self, silo: str) -> dict[str, str]:
        """A silo's datasets, with their descriptions."""
        return self._run(ListDatasets(), [silo], Datasets).descriptions

    def jobs(self) -> list[JobStatus]:
        """This analyst's latest jobs, the newest first."""
        statuses = self._open().call("ListJobs", pb.JobIds()).jobs
        return [status_of(self._analyst, status) for status in statuses]

    def job(self, job_id: str) -> JobHandle:
        """A job submitted earlier, perhaps by another process."""
        job = JobHandle(self._analyst, self._open(), job_id)
        job.status()
        return job

    def align(self, data: Vertical) -> Overlap:
        """Count the rows that all silos have, by private set intersection."""
        _expect(data, Vertical)
        return self._run(Align(data=data), data.silos, Overlap)

    def evidence(self, data: Vertical, *, max_bin: int = 10) -> Evidence:
        """Every column's weight of evidence and information value, for a label of two classes."""
        _expect(data, Vertical)
        task = WeighEvidence(data=data, spec=Bins(max_bin=max_bin))
        return self._run(task, data.silos, Evidence)

    def correlations(self, data: Vertical) -> "pd.DataFrame":
        """Pearson's r of each partner's columns of numbers with the label holder's."""
        _expect(data, Vertical)
        return self._run(Correlate(data=data), data.silos, Correlations).table()

    def describe(
        self, data: Horizontal, *, privacy: Privacy | None = None, **settings: Any
    ) -> Description:
        """Statistics over all silos' rows. The settings are `quantiles`, `bins` and `cross`."""
        _expect(data, Horizontal)
        task = privately(Describe(spec=Statistics(**settings), data=data), privacy)
        return self._run(task, data.silos, Description)

    def cluster(self, data: Horizontal, clusters: int, **settings: Any) -> Clusters:
        """Cluster the rows, or with `of="silos"` the silos. Also takes `local` and `seed`."""
        _expect(data, Horizontal)
        task = Cluster(spec=Clustering(clusters=clusters, **settings), data=data)
        return self._run(task, data.silos, Clusters)

    def personalise(self, model: HorizontalTrees, max_rounds: int = 100) -> None:
        """Each silo continues boosting on its own rows, and keeps the result. See `evaluate`."""
        self._run(evaluating.personalising(self.folder, model, max_rounds), model.silos, Record)

    def run(self, plug_in: str, data: Horizontal, /, **arguments: Any) -> Any:
        """Run an algorithm that is installed at every party, and that every policy allows."""
        _expect(data, Horizontal)
        check_names("plug-in", [plug_in])
        try:
            task = RunPlugIn(name=plug_in, data=data, arguments=arguments)
        except ValidationError:
            raise SpecError(
                "A plug-in takes plain values only: numbers, text, and lists and dicts of them."
            ) from None
        return self._run(task, data.silos, PlugInResult).value

    @overload
    def fit(self, spec: BoostedTrees, data: Vertical) -> VerticalModel: ...
    @overload
    def fit(self, spec: LinearModel, data: Horizontal) -> HorizontalLinear: ...  # type: ignore[overload-overlap]
    @overload
    def fit(
        self, spec: TreeSpec, data: Horizontal, *, privacy: Privacy | None = None
    ) -> HorizontalTrees: ...
    @overload
    def fit(self, spec: LinearSpec, data: Vertical) -> VerticalLinear: ...
    @overload
    def fit(
        self,
        spec: AveragedSpec,
        data: Horizontal,
        *,
        strategy: Strategy | None = None,
        privacy: Privacy | None = None,
    ) -> AveragedModel: ...
    def fit(
        self,
        spec: AnySpec,
        data: Vertical | Horizontal,
        *,
        strategy: Strategy | None = None,
        privacy: Privacy | None = None,
    ) -> Model:
        """Train. A horizontal model is whole; of a vertical one, each silo keeps its own piece."""
        job = self.submit(spec, data, strategy=strategy, privacy=privacy)
        return model_of(attend(job), self.folder)

    def submit(
        self,
        spec: AnySpec,
        data: Vertical | Horizontal,
        *,
        strategy: Strategy | None = None,
        privacy: Privacy | None = None,
    ) -> JobHandle:
        """Start a fit, and return at once. It runs on whether or not this process does."""
        task = privately(task_for(spec, data, strategy), privacy)
        return self._submit(task, data.silos)

    def estimate(
        self,
        spec: AnySpec,
        data: Vertical | Horizontal,
        *,
        strategy: Strategy | None = None,
        privacy: Privacy | None = None,
        rows: int | None = None,
        columns: int | None = None,
    ) -> Estimate:
        """A fit's time and traffic, from a short job. With `columns`, it reads no table."""
        self._open()
        task = privately(task_for(spec, data, strategy), privacy)
        found = self._run(estimating.sizing(task, rows, columns), data.silos, Sizes)
        return estimating.estimate(task, found, rows, columns)

    def fetch(self, job: JobHandle | str) -> Model:
        """Wait for a submitted fit, and give its model. An interrupt leaves it running."""
        handle = self.job(job) if isinstance(job, str) else job
        handle.wait()
        return model_of(handle, self.folder)

    def evaluate(
        self,
        model: Trees | Linear,
        data: Horizontal | str | None = None,
        *,
        alone: Alone | None = "xgboost",
        by_silo: bool = False,
    ) -> Evaluation:
        """Test a horizontal model on a dataset or a holdout, by default that of its own fit.

        Each silo also trains `alone` on its own rows. Metrics are pooled, unless `by_silo`.
        """
        silos = tuple(self._pinned())
        task = evaluating.plan(self.folder, silos, model, data, alone, by_silo)
        found = self._run(task, task.data.silos, Evaluation)
        return found.model_copy(update={"origin": fit_id(model)})

    @overload
    def release(self, model: VerticalLinear, to: str | None = None) -> Whole: ...
    @overload
    def release(self, model: VerticalModel, to: str | None = None) -> TreeModel: ...
    def release(self, model: InPieces, to: str | None = None) -> Whole | TreeModel:
        """Join the pieces, if every silo consents. `to`, or else the label holder, keeps a copy."""
        if not isinstance(model, InPieces):
            raise SpecError("Only a vertical model is in pieces. Any other is whole already.")
        check_names("silo", [to := to or model.overlap.label_holder])
        if isinstance(model, VerticalModel):
            task = ReleaseTrees(model=model.id, disclosure=model.data.disclosure, to=to)
            return self._run(task, model.silos, TreeModel).model_copy(update={"origin": model.id})
        released = self._run(ReleaseLinear(model=model.id, to=to), model.silos, Released)
        return released.model.model_copy(update={"receipt": released.receipt, "origin": model.id})

    def transfer(
        self, spec: LinearSpec, data: Vertical, *, to: str
    ) -> tuple[Whole, VerticalLinear]:
        """Fit on the columns of a silo without labels, and release the model to it.

        Gives that model, and the report of its fit.
        """
        _expect(data, Vertical)
        if not isinstance(spec, LinearModel | Scorecard):
            raise SpecError("A transfer takes a LinearModel or a Scorecard.")
        check_names("silo", [to])
        task = FitVerticalLinear(spec=spec, data=data, columns_of=to)
        job = attend(self._submit(task, data.silos))
        fitted = cast(VerticalLinear, model_of(job, self.folder))
        return self.release(fitted, to), fitted

    def predict(
        self, model: InPieces, dataset: str, ids: Iterable[Any] | None = None
    ) -> "pd.Series[float] | pd.DataFrame":
        """Score a dataset, or chosen ids of it. By id, and NaN where a silo lacks the id."""
        if not isinstance(model, InPieces):
            raise SpecError(
                "Only a vertical model is scored by its federation. "
                "A horizontal or released one needs none: call model.predict(table)."
            )
        trees = ScoreOpenTrees if model.data.disclosure == "open" else ScoreSealedTrees
        task = ScoreLinear if isinstance(model, VerticalLinear) else trees
        return model.label_scores(self._score(model, task, dataset, ids, Scores))

    def points(
        self,
        model: VerticalLinear,
        dataset: str,
        ids: Iterable[Any] | None = None,
        *,
        reasons: int = 3,
        partner_reasons: bool = False,
    ) -> "pd.DataFrame":
        """A scorecard's points by id, with the columns in which each row lost most."""
        _expect(model, VerticalLinear)
        task = partial(ScorePoints, spec=Reasons(reasons=reasons, partner_reasons=partner_reasons))
        found = self._score(model, task, dataset, ids, Points)
        return points_frame(found.values, found.names, model.index_of(found))

    def _score(
        self,
        model: InPieces,
        task: Callable[..., AnyTask],
        dataset: str,
        ids: Iterable[Any] | None,
        kind: type[M],
    ) -> M:
        try:
            check_names("dataset", [dataset])
        except SpecError:
            raise SpecError(
                "A vertical model scores a dataset that its silos hold: give its name, "
                'such as "new", and not a file or a table.'
            ) from None
        if absent := sorted(set(model.silos) - set(self._pinned())):
            raise SpecError(
                f"The model was trained with {' and '.join(absent)}, which this federation lacks. "
                "Use the federation that trained it."
            )
        asked = [] if ids is None else chosen_ids.as_rows(ids, model.data.id_columns)
        pin = self._analyst.pin(model.overlap.label_holder)
        sealed = seal(pin, chosen_ids.pack(asked)) if asked else None
        scores = self._run(task(model=model.id, dataset=dataset, ids=sealed), model.silos, kind)
        return scores.model_copy(update={"ids": chosen_ids.as_index(asked)}) if asked else scores

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self) -> Connection:
        if not self._close.alive:
            raise SpecError("This federation is closed. Use it inside its `with` block.")
        return self._connection

    def _run(self, task: AnyTask, silos: Sequence[str] | None, kind: type[M]) -> M:
        return attend(self._submit(task, silos)).record(kind)

    def _submit(self, task: AnyTask, silos: Sequence[str] | None) -> JobHandle:
        """With `_pinned`, all that a Simulation does otherwise."""
        return submit(self._analyst, self._open(), task, silos)

    def _pinned(self) -> list[str]:
        return pinned_silos(self._analyst)


def _expect(value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise SpecError(f"Expected a {kind.__name__} here, not a {type(value).__name__}.")
