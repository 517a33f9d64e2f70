"""Boosted trees, forests and single trees over rows held apart. The steps are in docs/trees.md.

The driver runs the one-machine grower on rows that reach out to the silos.
"""

import time
from collections.abc import Callable

import numpy as np

from horizontal import fitted, tree_rows
from horizontal.columns import quantiles, schema
from horizontal.core import Algorithm, Silos
from horizontal.tree_rows import SiloRows
from unpooled.errors import DataError, SpecError
from unpooled.job import Job
from unpooled.learning import forest
from unpooled.learning.binning import Binning, Columns, for_float32
from unpooled.learning.boosting import Grown, boost
from unpooled.learning.packing import draw
from unpooled.models.schema import Schema
from unpooled.models.trees import HorizontalTrees, monotone_signs
from unpooled.specs.trees import BoostedTrees
from unpooled.tasks.horizontal import FitTrees
from unpooled.threads import in_background

ALGORITHM = Algorithm(schema.STEPS, quantiles.STEPS, tree_rows.STEPS, fitted.STEPS)
CHECKPOINT_SECONDS = 3.0
MAX_ROWS = 2**28  # leaves a packed gradient a few bits
MAX_LEVEL_CELLS = 2**27  # in the histograms of a tree's widest level, at 8 bytes each


@ALGORITHM.driver
def fit(silos: Silos, task: FitTrees) -> HorizontalTrees:
    job, asked, objective = silos.job, task.spec, task.spec.objective
    _check(task)
    # numba takes a while to load its first kernel. The silos have other work meanwhile.
    in_background(lambda: draw(np.zeros(1, np.uint64), np.uint64(0)))
    # 1. Agree on the columns and their bins.
    agreed = schema.agree_schema(silos, objective)
    variables = agreed.schema.variables
    if not variables:
        raise DataError("No column is left to learn from. Exclude fewer.")
    withheld = fitted.withheld(silos, objective)
    if withheld and isinstance(asked, BoostedTrees) and asked.early_stopping_rounds:
        raise DataError(f"early_stopping_rounds needs rows to watch. {withheld}")
    signs = monotone_signs(agreed.schema, asked.monotone_constraints)
    job.progress("binning", 0, 1)
    binnings = _binnings(silos, agreed.schema, asked.max_bin)
    columns = Columns.of(binnings, signs)
    _check_size(agreed.rows, columns, asked.max_depth, silos.min_rows)

    # 2 to 6. Grow the trees, or the rest of them.
    spec = asked if isinstance(asked, BoostedTrees) else forest.as_boosting(asked, len(variables))
    rows = SiloRows(silos, agreed, binnings, columns, spec, boosting=spec is asked)
    if spec is not asked and objective != "regression":  # or a pure leaf's margin is infinite
        spec = spec.model_copy(update={"reg_lambda": rows.hessian_per_row})
    if earlier := job.restore("trees", Grown):
        rows.replay(earlier.trees)
    start, trees, history = boost(
        rows,
        spec,
        silos.min_rows,
        lambda done: job.progress("training", done, spec.n_estimators),
        earlier,
        _keeper(job),
    )
    # 7. Score the holdout, and leave a copy at each silo.
    model = HorizontalTrees(
        **agreed.facts(silos),
        id=job.id,
        withheld=withheld,
        spec=asked,
        history=history,
        objective=objective,
        columns=agreed.schema,
        binnings=binnings,
        offset=task.data.offset,
        start=start,
        trees=trees
        if isinstance(asked, BoostedTrees)
        else forest.averaged(objective, start, trees),
    )
    return fitted.finish(silos, model)


def _check(task: FitTrees) -> None:
    spec, data = task.spec, task.data
    if isinstance(spec, BoostedTrees):
        if spec.early_stopping_rounds and data.holdout is None:
            raise SpecError("early_stopping_rounds needs rows to watch: give the data a holdout.")
    elif data.offset and spec.objective == "binary":
        raise SpecError("A binary forest or single tree takes no offset. Use BoostedTrees.")


def _check_size(rows: int, columns: Columns, max_depth: int, min_rows: int) -> None:
    if rows > MAX_ROWS:
        raise DataError(f"Trees train on up to {MAX_ROWS:,} rows. Use a sample.")
    if columns.cells * min(2 ** (max_depth - 1), rows // min_rows) > MAX_LEVEL_CELLS:
        raise SpecError(
            f"Trees of depth {max_depth} over {columns.cells:,} bins would need over a gigabyte of "
            "histograms. Lower max_depth or max_bin, or exclude columns."
        )


def _binnings(silos: Silos, columns: Schema, max_bin: int) -> list[Binning]:
    numeric = [variable.name for variable in columns.variables if variable.levels is None]
    edges = iter(quantiles.bin_edges(silos, numeric, max_bin) if numeric else ())
    return [
        Binning(edges=for_float32(next(edges)))
        if variable.levels is None
        else Binning(edges=np.empty(0), levels=len(variable.levels))
        for variable in columns.variables
    ]


def _keeper(job: Job) -> Callable[[Grown], None]:
    """Only the driver keeps a checkpoint, so no two parties can disagree on where to go on."""
    due = time.monotonic() + CHECKPOINT_SECONDS

    def keep(grown: Grown) -> None:
        nonlocal due
        if (began := time.monotonic()) >= due:
            job.checkpoint("trees", grown)
            due = began + CHECKPOINT_SECONDS * max(1, 10 * (time.monotonic() - began))

    return keep
