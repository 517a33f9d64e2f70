"""Each silo continues the global booster on its own rows. See docs/evaluation.md."""

from typing import cast

import numpy as np

from horizontal.columns import schema
from horizontal.core import Algorithm, Silos, Site
from horizontal.fitted import Piece
from unpooled.arrays import Floats, Record
from unpooled.errors import SpecError
from unpooled.learning.binning import Columns
from unpooled.learning.boosting import Boosted, boost
from unpooled.learning.local import Labels, LocalRows
from unpooled.learning.losses import loss_of
from unpooled.learning.tree import Tree
from unpooled.models.saved import personal_path
from unpooled.models.trees import TreeModel, Trees, bin_table, monotone_signs
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.horizontal import Personalise

ALGORITHM = Algorithm()
_VALIDATION, _PATIENCE = 0.3, 10


class _Continued(LocalRows):
    """Starts from the global model's margins, which stand in the place of the offset."""

    def start(self) -> Floats:
        self._margins = self._labels.offset.copy()
        return np.zeros(len(self._margins))


@ALGORITHM.driver
def personalise(silos: Silos, task: Personalise) -> Record:
    silos.job.progress("personalising", 0, 1)
    silos.broadcast(_continue)
    return Record()


@ALGORITHM.step
def _continue(site: Site) -> None:
    task = cast(Personalise, site.task)
    model = site.job.load_piece(task.model, Piece).trees
    if model is None or (model.data, model.spec.seed) != (site.data, task.seed):
        raise SpecError("The job's rows are not those that trained its model. Submit it again.")
    site.state.schema = model.columns
    extra = _extra_trees(site, model, task.spec)
    fields = {name: getattr(model, name) for name in Trees.model_fields}
    personal = TreeModel(**fields | {"trees": model.trees + extra})
    personal.save(personal_path(site.job.models, task.model))


def _extra_trees(site: Site, model: Trees, spec: BoostedTrees) -> list[Tree]:
    y, weight, *_ = schema.read_target(site, site.table, model.objective)
    order = np.random.default_rng(spec.seed).permutation(np.flatnonzero(weight))
    min_rows, training = site.job.policy.min_rows, len(order) - int(_VALIDATION * len(order))
    if len(order) - training < min_rows:
        return []
    table, y, weight = site.table.take(order), y[order], weight[order]
    bins, margins = bin_table(table, model.columns, model.binnings), model.margins(table)
    columns = Columns.of(model.binnings, monotone_signs(model.columns, spec.monotone_constraints))

    def grow(training: int, **settings: int | None) -> Boosted:
        labels = Labels(y, weight, margins, order.astype(np.uint64), len(model.classes), training)
        changed = spec.model_copy(update=settings)
        return boost(_Continued(bins, columns, labels, changed), changed, min_rows)

    before = loss_of(spec, len(model.classes)).of_rows(y[training:], margins[:, training:])
    after = grow(training, early_stopping_rounds=_PATIENCE).history["holdout"]
    rounds = int(np.argmin([np.average(before, weights=weight[training:]), *after]))
    return grow(len(y), n_estimators=rounds, early_stopping_rounds=None).trees if rounds else []
