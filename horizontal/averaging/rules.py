"""One round: how the silos' updates become one change of the model.

Clipping follows Andrew et al. (arXiv 1905.03871), the geometric median Pillutla et al. (arXiv
1912.13445), the median and trimmed mean Yin et al. (arXiv 1803.01498), and the weights of QFedAvg
Li et al. (arXiv 1905.10497).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from horizontal.averaging import local
from horizontal.averaging.local import MAX_CHANGE, MAX_LOSS, Trained
from horizontal.averaging.preparation import task_of
from horizontal.averaging.quantising import Lanes
from horizontal.core import Algorithm, Silos, Site
from unpooled.arrays import Floats, Record, Words
from unpooled.errors import PolicyError, ProtocolError
from unpooled.specs.strategies import Clip, GeometricMedian, Median, QFedAvg, Strategy, TrimmedMean

STEPS = Algorithm()
_MAX_FAVOUR = 1000.0  # in q-FFL, of a silo's weight
_UNIT = 2.0**-35  # with it, 127 of the largest weighted updates fit in a word
_LEAST_NORM = 1e-6


class Round(Record):
    """What the silos are told. It is all that the driver carries from round to round."""

    number: int
    parameters: Floats
    norm: float = 1.0  # to which updates are clipped, or below which distances count alike
    loss: float = 1.0  # the last round's


class Outcome(NamedTuple):
    change: Floats | None  # None where the round is lost
    loss: float = np.nan
    silos: int = 0  # whose updates went in
    refused: int = 0  # updates that were not finite, or out of range
    norm: float | None = None  # for the next round
    answered: Sequence[str] = ()


class Tally(NamedTuple):
    """Summed beside the weighted update."""

    mass: float = 0.0  # what the weighted updates' sum is divided by
    loss: float = 0.0  # times the share
    share: float = 0.0
    silos: float = 0.0
    refused: float = 0.0
    unclipped: float = 0.0
    reach: float = 0.0


class Shown(Record):
    update: Floats  # empty if it has none
    loss: float | None  # None if it has too few rows


def combine(silos: Silos, strategy: Strategy, among: Sequence[str], asked: Round) -> Outcome:
    rule, size = strategy.robust, len(asked.parameters)
    if isinstance(rule, Median | TrimmedMean):
        return _trimmed_mean(silos, among, asked, rule.trim)
    if strategy.deadline is None:  # No silo can then say that it does not count, so count first.
        sound, refused = silos.sum(_train, asked)
        if sound < silos.min_silos:
            return Outcome(None, refused=refused)
    change, tally, among = _mean(silos, strategy, size, _contribute, among, asked)
    refused, norm = round(np.clip(tally.refused, 0, len(silos.job.silos))), asked.norm
    if change is None:
        return Outcome(None, refused=refused)
    answered = among
    if isinstance(rule, Clip):
        change = _clipped(change, rule.norm or norm)  # holds even against a silo that does not clip
        norm *= np.exp(0.5 - np.clip(tally.unclipped / tally.silos, 0, 1))
    if isinstance(rule, GeometricMedian):
        for _ in range(min(rule.iterations, _most_sums(len(among), silos.min_silos)) - 1):
            move, _, among = _mean(silos, strategy, size, _reweigh, among, change, norm)
            if move is None:
                break
            change = change + move
        norm = float(np.linalg.norm(change))
    norm = float(np.clip(norm, _LEAST_NORM, MAX_CHANGE))
    return Outcome(change, tally.loss / tally.share, round(tally.silos), refused, norm, answered)


def _mean(
    silos: Silos,
    strategy: Strategy,
    size: int,
    step: Callable[..., tuple[Words, Floats]],
    among: Sequence[str],
    *arguments: Any,
) -> tuple[Floats | None, Tally, Sequence[str]]:
    """The weighted mean of the survivors' vectors, or None if it is not to be used."""
    add = silos.sum_again if step is _reweigh else silos.sum_of_survivors
    total, among = add(step, among, *arguments)
    lanes = None
    if total and strategy.bits:
        lanes = Lanes(strategy.bits, len(among), abs(Tally(*total[1]).reach))
        total, among = silos.sum_again(_quantise, among, lanes.silos, lanes.reach)
    if not total:
        return None, Tally(refused=silos.withholding), among
    words, tally = total[0], Tally(*total[1])
    summed = lanes.unpack(words, size) if lanes else words.view(np.int64) * _UNIT
    if min(tally.mass, tally.share) <= 0 or not silos.min_silos <= tally.silos <= len(among):
        return None, tally, among
    if not (np.abs(summed).max() <= 2 * MAX_CHANGE * tally.mass and tally.loss >= 0):
        return None, tally._replace(refused=tally.refused + 1), among
    return summed / tally.mass, tally, among


def _trimmed_mean(silos: Silos, among: Sequence[str], asked: Round, trim: float) -> Outcome:
    shown = silos.gather_survivors(_show, among, asked)
    sound = [
        (each.update, each.loss)
        for each in shown.values()
        if each.update.shape == asked.parameters.shape
        and np.abs(each.update).max() <= MAX_CHANGE
        and each.loss is not None
        and 0 <= each.loss <= MAX_LOSS
    ]
    count = len(sound)
    refused = sum(each.loss is not None for each in shown.values()) - count
    if count < silos.min_silos:
        return Outcome(None, refused=refused)
    cut = min(int(np.ceil(trim * count - 1e-9)), (count - 1) // 2)
    middle = np.sort([update for update, _ in sound], axis=0)[cut : count - cut]
    loss = float(np.mean([loss for _, loss in sound]))
    return Outcome(middle.mean(axis=0), loss, count, refused, answered=list(shown))


def _most_sums(silos: int, least: int) -> int:
    """Each sum of the same updates is one more equation in them. These leave as many unknowns
    as one sum over the fewest silos does.
    """
    return max(1, silos - least + 1)


def _clipped(update: Floats, norm: float) -> Floats:
    return update * (norm / max(norm, float(np.linalg.norm(update))))


@STEPS.step
def _train(site: Site, asked: Round) -> tuple[bool, bool]:
    site.state.trained = trained = local.train(site, asked.number, asked.parameters)
    site.state.sums, site.withholds = 0, trained is None and site.table.rows > 0
    return trained is not None and not site.small, site.withholds


@STEPS.step
def _contribute(site: Site, asked: Round) -> tuple[Words, Floats]:
    strategy = task_of(site).strategy
    if strategy.deadline is not None:
        _train(site, asked)
    trained: Trained | None = site.state.trained
    if trained is None or isinstance(strategy.robust, GeometricMedian):
        return _reweigh(site, np.zeros_like(asked.parameters), asked.norm)
    update, loss, length = trained
    if isinstance(strategy.robust, Clip):  # one vote each, since a silo can claim any rows
        norm = strategy.robust.norm or asked.norm
        unclipped = not strategy.robust.norm and np.linalg.norm(update) <= norm
        return _part(site, _clipped(update, norm), 1.0, float(unclipped))
    weight = mass = site.state.local.share
    if isinstance(strategy, QFedAvg):
        loss = max(loss, _LEAST_NORM)
        weight *= min(min(loss / max(asked.loss, _LEAST_NORM), 1e6) ** strategy.q, _MAX_FAVOUR)
        mass = weight * (1 + strategy.q * (update @ update) / (length * loss))
    return _part(site, weight * update, mass)


@STEPS.step
def _reweigh(site: Site, estimate: Floats, smoothing: float) -> tuple[Words, Floats]:
    """A step of Weiszfeld's: each update counts by the inverse of its distance."""
    local.check(site, estimate)
    site.state.sums += 1
    if site.state.sums > _most_sums(len(site.roster), site.job.policy.min_silos):
        raise PolicyError("It was asked for more sums of one update than leave it hidden.")
    trained: Trained | None = site.state.trained
    if trained is None:
        return _part(site, np.zeros_like(estimate), 0.0)
    away = trained.update - estimate
    weight = 1 / max(_LEAST_NORM, smoothing, float(np.linalg.norm(away)))
    return _part(site, weight * away, weight)


def _part(site: Site, vector: Floats, mass: float, unclipped: float = 0.0) -> tuple[Words, Floats]:
    share, trained = site.state.local.share, site.state.trained
    tally = Tally(refused=float(share > 0))
    if trained is not None:
        tally = Tally(mass, share * trained.loss, share, 1, 0, unclipped)
    if not task_of(site).strategy.bits:
        return np.rint(vector / _UNIT).astype(np.int64).view(np.uint64), np.array(tally)
    site.state.unsent = vector, tally  # until the range is known, so that nothing is cut off
    return np.zeros(0, np.uint64), np.array(Tally(reach=np.abs(vector).max()))


@STEPS.step
def _quantise(site: Site, silos: int, reach: float) -> tuple[Words, Floats]:
    if (unsent := vars(site.state).pop("unsent", None)) is None:
        raise ProtocolError("It was asked for an update that it has not made, or has sent.")
    lanes = Lanes(task_of(site).strategy.bits or 0, silos, reach)
    return lanes.pack(unsent[0], np.random.default_rng()), np.array(unsent[1])


@STEPS.revealing_step("updates")
def _show(site: Site, asked: Round) -> Shown:
    if not task_of(site).strategy.shows_updates:
        raise PolicyError("It was asked to show its update, which this job does not allow.")
    if site.table.rows < site.job.policy.min_rows:  # their update would spell them out
        return Shown(update=np.zeros(0), loss=None)
    if trained := local.train(site, asked.number, asked.parameters):
        return Shown(update=trained.update, loss=trained.loss)
    return Shown(update=np.zeros(0), loss=np.nan)
