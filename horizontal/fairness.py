"""How a model's quality varies from silo to silo. See docs/evaluation.md."""

from collections import defaultdict
from secrets import SystemRandom

import numpy as np

from horizontal.core import Algorithm, Silos, Site
from unpooled.arrays import Flags, Floats
from unpooled.errors import DataError
from unpooled.learning.quality import metrics_of
from unpooled.models.evaluation import SiloQuality, Spread
from unpooled.models.quality import Trained

STEPS = Algorithm()
# The mean and the spread are two more equations in the silos' own values, beside the pooled metric.
MORE_SILOS = 2
_HIGH_IS_GOOD = {"auc", "accuracy"}
# Those two are fractions with a silo's own denominator, which an exact sum could be parted into.
_BLUR = 0.001
Spreads = dict[Trained, dict[str, Spread]]


def over_silos(
    silos: Silos, models: list[Trained], metrics: list[str], by_silo: bool
) -> tuple[Spreads, dict[str, SiloQuality]]:
    """The silos have predicted with these models. Their own figures leave only if `by_silo`."""
    silos.broadcast(_keep_own, models)
    pairs = [(how, metric) for how in models for metric in metrics]
    spreads: Spreads = defaultdict(dict)
    if by_silo:
        own = silos.gather(_own_quality, silos.min_rows)
        for how, metric in pairs:
            each = {silo: found.metrics.get(how, {}) for silo, found in own.items()}
            if values := {silo: found[metric] for silo, found in each.items() if metric in found}:
                spreads[how][metric] = _with_worst(values, metric in _HIGH_IS_GOOD)
        return dict(spreads), own
    if len(silos.job.silos) < (least := silos.min_silos + MORE_SILOS):
        return {}, {}
    counts = silos.sum(_counted, pairs, silos.min_rows)
    if shown := [pair for pair, count in zip(pairs, counts, strict=True) if count >= least]:
        counts = counts[counts >= least].astype(np.int64)
        means, squares = silos.sum(_moments, shown, silos.min_rows) / counts
        deviations = np.sqrt(np.maximum(squares - means**2, 0))
        for (how, metric), count, mean, sd in zip(shown, counts, means, deviations, strict=True):
            mean = min(1, mean) if metric in _HIGH_IS_GOOD else mean
            reach = sd * np.sqrt(count - 1)  # no value lies further off (Samuelson's inequality)
            bound = max(0, mean - reach) if metric in _HIGH_IS_GOOD else mean + reach
            spreads[how][metric] = Spread(silos=count, mean=mean, spread=sd, at_worst=bound)
    return dict(spreads), {}


def _with_worst(by_silo: dict[str, float], high_is_good: bool) -> Spread:
    worst = (min if high_is_good else max)(by_silo, key=by_silo.__getitem__)
    values = np.array(list(by_silo.values()))
    return Spread(
        silos=len(values),
        mean=values.mean(),
        spread=values.std(),
        worst=by_silo[worst],
        worst_silo=worst,
    )


@STEPS.step
def _keep_own(site: Site, models: list[Trained]) -> None:
    """Its operator sees every figure, whatever the others may."""
    predicted = site.state.predicted if site.held.rows else {}
    metrics = {
        how: metrics_of(each.objective, each.error_sums(), each.sums_by_score())
        for how, each in predicted.items()
        if how in models or each is not predicted["together"]
    }
    site.state.own = SiloQuality(rows=site.held.rows, metrics=metrics)
    site.state.own.save(site.job.models / f"{site.job.id}.evaluation.json")


@STEPS.step
def _counted(site: Site, pairs: list[tuple[Trained, str]], min_rows: int) -> Flags:
    """It has no AUC if its rows hold one class only."""
    own = _summable(site, min_rows)
    return np.array([metric in own.get(how, {}) for how, metric in pairs])


@STEPS.step
def _moments(site: Site, pairs: list[tuple[Trained, str]], min_rows: int) -> Floats:
    own = _summable(site, min_rows)
    values = np.array([own.get(how, {}).get(metric, np.nan) for how, metric in pairs])
    blur = [SystemRandom().uniform(-_BLUR, _BLUR) * (name in _HIGH_IS_GOOD) for _, name in pairs]
    values = np.nan_to_num(values + blur)
    return np.array([values, values**2])


@STEPS.revealing_step("silo_metrics")
def _own_quality(site: Site, min_rows: int) -> SiloQuality:
    # Withholding would not do: the pooled metrics less the other silos' would tell them.
    if 0 < site.held.rows < site.min_rows(min_rows):
        raise DataError("It has too few test rows for metrics of its own. Leave out by_silo=.")
    own: SiloQuality = site.state.own
    return own


def _summable(site: Site, min_rows: int) -> dict[Trained, dict[str, float]]:
    hidden = len(site.job.silos) >= site.job.policy.min_silos + MORE_SILOS
    return site.state.own.metrics if hidden and site.held.rows >= site.min_rows(min_rows) else {}
