"""A model on the silos' test rows, beside each silo's own and personal. See docs/evaluation.md."""

from dataclasses import replace

import numpy as np

from horizontal import fairness, fitted, scores
from horizontal.columns import schema
from horizontal.core import Algorithm, Silos, Site
from horizontal.fitted import Piece
from unpooled import kept
from unpooled.arrays import Flags
from unpooled.errors import DataError, PolicyError, SpecError
from unpooled.learning.alone import linear_alone, margins_alone
from unpooled.learning.binning import Binning, Columns
from unpooled.models.averaged import PersonalModel
from unpooled.models.evaluation import Evaluation
from unpooled.models.outside import Portable, unpack
from unpooled.models.quality import Trained
from unpooled.models.saved import personal_path, read_saved
from unpooled.models.schema import offsets
from unpooled.models.trees import TreeModel, monotone_signs
from unpooled.tables import held_out
from unpooled.tasks.base import JobId
from unpooled.tasks.horizontal import Baseline, Evaluate

ALGORITHM = Algorithm(scores.STEPS, fairness.STEPS)


@ALGORITHM.driver
def evaluate(silos: Silos, task: Evaluate) -> Evaluation:
    silos.job.progress("scoring", 0, 1)
    silos.broadcast(_load, task.model, task.outside)
    if reason := scores.shortfall(silos, task.objective):
        raise DataError(reason)
    silos.broadcast(_score)
    pooled: list[Trained] = ["together"]
    if task.baseline:
        silos.job.progress("training alone", 0, 1)
        silos.broadcast(_train_alone, task.baseline, task.seed)
        pooled.append("alone")
    spread, notes = list(pooled), []
    # Personal less together is a sum over only those silos at which the two differ.
    rows = [1, silos.enough_rows, silos.min_rows]
    personal, (differing, hiding, in_spread) = silos.sum(_score_personal, task.model, rows)
    least, free = silos.min_silos + fairness.MORE_SILOS, task.by_silo or not differing
    if personal and (free or hiding >= silos.min_silos):
        pooled.append("personal")
    if personal and (free or in_spread >= least):
        spread.append("personal")
    found = {how: scores.quality(silos, task.objective, task.classes, how) for how in pooled}
    together = found["together"]
    spreads, own = fairness.over_silos(silos, spread, list(together.metrics), task.by_silo)
    if personal and "personal" not in (spreads or pooled):
        notes.append("Personal models differ at too few silos, or test rows, for all figures.")
    if not spreads:
        notes.append(f"A spread needs {least} silos of {silos.min_rows:,} test rows or more.")
    if notes:
        notes.append("With by_silo=True, the silos consent to show their own metrics instead.")
    return Evaluation(
        id=silos.job.id,
        data=task.data,
        silos=silos.job.silos,
        rows=together.rows,
        held_rows=together.rows,
        dropped_rows=0,
        min_rows=silos.min_rows,
        objective=task.objective,
        together=together,
        alone=found.get("alone"),
        personal=found.get("personal"),
        library=task.baseline.library if task.baseline else None,
        spreads=spreads,
        silo_qualities=own,
        notes=notes,
    )


@ALGORITHM.step
def _load(site: Site, model_id: JobId | None, outside: bytes | None) -> None:
    model: Portable | None = None
    if outside is not None:
        site.require("outside_models")
        model = unpack(outside)
    elif model_id is not None:
        model = site.job.load_piece(model_id, Piece).model
    if model is None:
        raise SpecError("The job names no model. Submit it again.")
    site.state.model, site.state.schema = model, model.columns
    if site.data.holdout is None:
        site.held = site.table


@ALGORITHM.step
def _score(site: Site) -> None:
    model = site.state.model
    scores.predict(site, model.objective, fitted.margins(site, model, site.held))


@ALGORITHM.step
def _score_personal(site: Site, model_id: JobId | None, rows: list[int]) -> tuple[bool, Flags]:
    """Whether it has a personal model, and whether that changes so many rows' predictions."""
    path, predicted = personal_path(site.job.models, str(model_id)), site.state.predicted
    if not path.exists() or _is_under_budget(site):
        predicted["personal"] = predicted["together"]
        return False, np.zeros(len(rows), np.bool_)
    model = read_saved(path, TreeModel | PersonalModel)
    scores.predict(site, model.objective, fitted.margins(site, model, site.held), "personal")
    changed = (predicted["personal"].means != predicted["together"].means).any(axis=0).sum()
    return True, changed >= np.array(rows)


def _is_under_budget(site: Site) -> bool:
    """A private job's personal model has no noise, so scoring it is a use of the training rows."""
    try:
        if getattr(model := site.state.model, "privacy", None):
            site.job.source(model.data.dataset)
    except (PolicyError, SpecError):  # The dataset may have gone, and its budget with it.
        return True
    return False


@ALGORITHM.step
def _train_alone(site: Site, baseline: Baseline, seed: int) -> None:
    """The model never leaves the silo."""
    model, data, spec = site.state.model, baseline.data, baseline.spec
    columns, table = model.columns, site.table
    if not site.held.rows:
        site.state.predicted["alone"] = site.state.predicted["together"]  # both empty
        return
    if data.dataset != site.data.dataset:
        table = kept.table(site.job.source(data.dataset))
        table = table.take(np.flatnonzero(~held_out(table, data, seed)))
    y, weight, offset, _ = schema.read_target(replace(site, data=data), table, model.objective)
    if not weight.any():
        raise DataError("It has no training rows of its own to compare with. Use alone=None.")
    classes = len(columns.classes)
    if baseline.library == "linear":  # the row of NaN stands for the site, if that has terms
        own, test = (
            model.terms.standardised(columns.values(t, np.nan)) for t in (table, site.held)
        )
        margins = linear_alone(model.objective, (own, y, weight, offset), classes, test)
    else:
        binnings = [Binning(edges=np.empty(0), levels=v.level_count) for v in columns.variables]
        shapes = Columns.of(binnings, monotone_signs(columns, spec.monotone_constraints))
        training, test = (columns.values(table).T, y, weight, offset), columns.values(site.held).T
        margins = margins_alone(baseline.library, spec, shapes, training, classes, test)
    scores.predict(site, model.objective, margins + offsets(site.held, model.offset), "alone")
