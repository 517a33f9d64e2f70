"""From a fit and what its silos report to an estimate of its time and traffic."""

import math
from typing import cast

from unpooled.analyst import costs
from unpooled.errors import DataError, SpecError
from unpooled.models.sizes import Estimate, Size, Sizes
from unpooled.specs.data import Vertical
from unpooled.specs.privacy import Levels
from unpooled.tasks import AnyTask
from unpooled.tasks.base import SizeUp
from unpooled.tasks.horizontal import FitLinear, FitTrees, PrivateTask
from unpooled.tasks.vertical import FitVerticalLinear

Fit = costs.VerticalFit | costs.HorizontalFit
_SPREAD = 0.75  # of the cores that a probe gets, the share that a fit keeps busy


def sizing(task: AnyTask, rows: int | None, columns: int | None) -> SizeUp:
    fit = cast(Fit, task)
    if any(
        count is not None and not (isinstance(count, int) and 0 < count < 2**40)
        for count in (rows, columns)
    ):
        raise SpecError("rows= and columns= each take a positive whole number.")
    across = isinstance(fit.data, Vertical)
    if columns and (across or not rows):
        raise SpecError("columns= is for Horizontal data, together with rows=.")
    if isinstance(fit, PrivateTask) and not columns:
        raise SpecError(
            "Counting would not be private, so this estimate reads no table. "
            "Give rough numbers over all silos, as rows= and columns=."
        )
    return SizeUp(
        data=fit.data,
        reads=not columns,
        max_bin=getattr(fit.spec, "max_bin", 2),
        classes=fit.spec.objective == "multiclass",
        encrypts=across or getattr(fit.data, "aggregation", None) == "paillier",
    )


def estimate(task: AnyTask, found: Sizes, rows: int | None, columns: int | None) -> Estimate:
    fit, silos, assumed = cast(Fit, task), len(found.speeds), []
    total = Size(*map(sum, zip(*found.tables, strict=True)))
    if not columns and not (total.labelled and total.columns):
        raise DataError("The silos lack the label, or any column. Check label= and exclude=.")
    held = fit.data.holdout if isinstance(fit.data.holdout, float) else 0
    overlaps = isinstance(fit, costs.VerticalFit)  # a horizontal round does one thing at a time
    if isinstance(fit, costs.VerticalFit):
        tables = sorted(found.tables, key=lambda table: -table.labelled)
        common = rows or min(table.rows for table in tables)
        whence = "" if rows else ": all of the smallest table's, roughly"
        assumed.append(f"It assumes {common:,} rows in common{whence}.")
        parts = costs.vertical(fit, tables, common * (1 - held), _outputs(fit, tables[0].classes))
        usable, links = math.inf, 1.5 * (silos - 1) ** 0.5  # bytes go both ways at once
    else:
        mean = Size(*(math.ceil(count / silos) for count in total))
        table = _told(fit, columns) if columns else mean
        table = table._replace(rows=math.ceil((rows or total.rows) * (1 - held)))
        assumed.append(f"It assumes about {table.rows:,} rows of {table.columns:,} columns.")
        tables = [table]
        parts = costs.horizontal(fit, table, _outputs(fit, table.classes), silos)
        # Only exact fits spread one silo's rows over its cores.
        usable = 1 + table.rows / silos / 100_000 * (type(fit) in (FitTrees, FitLinear))
        links = silos
    cost = costs.Cost(*map(sum, zip(*parts, strict=True)))
    cores, counting, multiplying, round_trip, rate = zip(*found.speeds, strict=True)
    cpu = cost.plain * max(counting) / costs.COUNTING
    cpu += cost.paillier * max(multiplying) / costs.MULTIPLYING
    times = {
        "computing": cpu / (_SPREAD * silos * min(sum(cores) / silos, usable)),
        "moving bytes": cost.bytes / links / min(rate),
        "round trips": cost.trips * max(round_trip),
    }
    if getattr(fit.spec, "early_stopping_rounds", None):
        assumed.append("Early stopping may end it sooner.")
    if isinstance(fit, FitVerticalLinear | FitLinear) and fit.spec.objective != "regression":
        steps = costs.steps_of(fit, tables)
        assumed.append(
            f"It assumes {steps} steps. If columns repeat each other, or a level has one class "
            f"only, there may be up to {fit.spec.max_iter}."
        )
    if found.reading >= 1:
        assumed.append(
            f"Reading the tables adds {found.reading:.0f} seconds, unless they are kept."
        )
    return Estimate(
        seconds=math.hypot(*times.values()) if overlaps else sum(times.values()),
        bytes=cost.bytes,
        cpu_seconds=cpu,
        limited_by=max(times, key=times.__getitem__),
        assumptions=assumed,
    )


def _told(fit: Fit, columns: int) -> Size:
    """Columns of numbers, but for those whose levels a private job names."""
    levels: dict[str, Levels] = fit.privacy.levels if isinstance(fit, PrivateTask) else {}
    counts = {name: len(each) for name, each in levels.items()}
    classes = counts.pop(fit.data.label or "", 0)
    terms = columns + sum(counts.values()) - len(counts)
    return Size(0, columns, columns * (1 + getattr(fit.spec, "max_bin", 2)), terms, 1, classes)


def _outputs(fit: Fit, classes: int) -> int:
    return max(classes, 3) if fit.spec.objective == "multiclass" else 1
