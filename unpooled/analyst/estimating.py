"""From a fit and what its silos report to an estimate of its time and traffic."""

import math
from typing import cast

from unpooled.analyst import costs
from unpooled.errors import SpecError
from unpooled.sizes import Estimate, Size, Sizes
from unpooled.specs import Vertical
from unpooled.tasks import AnyTask, FitLinear, FitTrees, FitVerticalLinear, PrivateTask, SizeUp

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
    held = fit.data.holdout if isinstance(fit.data.holdout, float) else 0
    if isinstance(fit, costs.VerticalFit):
        tables = sorted(found.tables, key=lambda table: -table.labelled)
        common = rows or min(table.rows for table in tables)
        whence = "" if rows else ": all of the smallest table's, roughly"
        assumed.append(f"It assumes {common:,} rows in common{whence}.")
        parts = costs.vertical(fit, tables, common * (1 - held), _outputs(fit, tables[0].classes))
        usable, links = math.inf, 1.5 * (silos - 1) ** 0.5  # bytes go both ways at once
    else:
        total = Size(*(round(count / silos) for count in found.tables[0]))
        table = _told(fit, columns) if columns else total
        table = table._replace(rows=math.ceil((rows or found.tables[0].rows) * (1 - held)))
        assumed.append(f"It assumes about {table.rows:,} rows of {table.columns:,} columns.")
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
    if isinstance(fit, FitVerticalLinear) and not fit.by_cross_products:
        assumed.append(
            f"It assumes {costs.DESCENT_STEPS} steps. Where silos' columns repeat each other, "
            f"a fit may take up to {fit.spec.max_iter}."
        )
    if isinstance(fit, FitLinear) and fit.spec.objective != "regression":
        assumed.append(
            f"It assumes {costs.NEWTON_STEPS} steps. Where a level has rows of one class only, "
            "a fit takes about 30."
        )
    if found.reading >= 1:
        assumed.append(
            f"Reading the tables adds {found.reading:.0f} seconds, unless they are kept."
        )
    return Estimate(
        seconds=math.hypot(*times.values()),  # they overlap in part
        bytes=cost.bytes,
        cpu_seconds=cpu,
        limited_by=max(times, key=times.__getitem__),
        assumptions=assumed,
    )


def _told(fit: Fit, columns: int) -> Size:
    """Columns of numbers, but for those whose levels a private job names."""
    levels = dict(fit.privacy.levels) if isinstance(fit, PrivateTask) else {}
    classes = len(levels.pop(fit.data.label or "", ()))
    terms = columns + sum(len(each) - 1 for each in levels.values())
    return Size(0, columns, columns * (1 + getattr(fit.spec, "max_bin", 2)), terms, 1, classes)


def _outputs(fit: Fit, classes: int) -> int:
    return max(classes, 3) if fit.spec.objective == "multiclass" else 1
