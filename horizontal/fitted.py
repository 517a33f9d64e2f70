"""How every fit ends: the model is scored on the holdout, and each silo keeps a copy."""

from typing import TypeVar

import numpy as np

from horizontal import plug_ins, scores
from horizontal.core import Algorithm, SiloLostError, Silos, Site
from horizontal.partitions import additive, each, whole_silo
from unpooled.arrays import Floats, Record
from unpooled.models.averaged import AveragedModel, Parametric
from unpooled.models.linear import HorizontalLinear, Linear
from unpooled.models.trees import HorizontalTrees, Trees
from unpooled.specs.base import Objective
from unpooled.tables import Table

STEPS = Algorithm(scores.STEPS)
M = TypeVar("M", HorizontalTrees, HorizontalLinear, AveragedModel)
_FIELDS = {"horizontal_trees": "trees", "horizontal_linear": "linear", "averaged": "averaged"}


class Piece(Record):
    """Three fields and no union, since arrays on the wire can be read only once."""

    trees: HorizontalTrees | None = None
    linear: HorizontalLinear | None = None
    averaged: AveragedModel | None = None

    @property
    def model(self) -> HorizontalTrees | HorizontalLinear | AveragedModel | None:
        return self.trees or self.linear or self.averaged


def withheld(silos: Silos, objective: Objective) -> str | None:
    """Why the holdout gets no metrics, if so. Then no sum covers it."""
    try:
        if silos.data.holdout is None or not (reason := scores.shortfall(silos, objective)):
            return None
    except SiloLostError as error:
        reason = str(error)
    silos.broadcast(_forget_holdout)
    return f"The holdout has no metrics. {reason}"


def finish(silos: Silos, model: M) -> M:
    piece = Piece.model_validate({_FIELDS[model.kind]: model})
    scored = silos.data.holdout is not None and not model.withheld
    silos.broadcast(_keep, piece, scored)
    if not scored:
        return model
    try:
        quality = scores.quality(silos, model.objective, len(model.classes))
    except SiloLostError as error:
        return model.model_copy(update={"withheld": f"The holdout has no metrics. {error}"})
    return model.model_copy(update={"on_holdout": quality})


def margins(site: Site, model: Trees | Linear | Parametric, table: Table) -> Floats:
    if isinstance(model, Parametric):
        plug_ins.check_model(site.job.policy, model.spec)
    if isinstance(model, Linear) and site.job.me in model.sites:
        return model.margins(table, site.job.me)
    return model.margins(table)


@STEPS.step
@additive
def _forget_holdout(site: Site) -> None:
    site.held = site.held.take(np.empty(0, np.int64))


@STEPS.step
@whole_silo
def _keep(site: Site, piece: Piece, scored: bool) -> None:
    site.job.save_piece(piece)
    if scored and (model := piece.model):
        each(site, lambda at: scores.predict(at, model.objective, margins(at, model, at.held)))
