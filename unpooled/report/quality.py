"""The sections on how good a model is. They rest on bands of rows, never on one row's score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from unpooled.models.averaged import AveragedModel
from unpooled.models.evaluation import Evaluation, Fitted, SiloQuality
from unpooled.models.quality import Quality, Tested
from unpooled.report.parts import Absent, Chart, Part, Table, spell
from unpooled.tasks.vertical import VerticalFit, VerticalResult

_METRICS = {  # each one's name in a sentence, whether more is better, and what it is
    "auc": ("AUC", True, "how often a positive row outscores a negative one"),
    "ks": ("KS", True, "the widest gap between the two classes' scores"),
    "accuracy": ("accuracy", True, "how often the likeliest class is right"),
    "lift": ("lift", True, "the top band's outcome, over that of all rows"),
    "log_loss": ("log loss", False, "the surprise at what came true"),
    "brier": ("Brier score", False, "the probabilities' mean squared error"),
    "deviance": ("deviance", False, "the counts' mean Poisson deviance"),
    "rmse": ("RMSE", False, "the root of the mean squared error"),
    "mae": ("MAE", False, "the mean size of an error"),
}
_BASE_RATES = (
    "Alone wins here. A common cause is that the silos' base rates differ: a silo's own model "
    "knows its rate, and the joint one cannot tell where a row is from. To have both, personalise "
    "boosted trees ([personalise] in a job file), give a linear model site_terms, or use Ditto."
)


def _qualities(result: object) -> dict[str, Quality]:
    """By the model's name in a report, which says who is alone."""
    found = result.qualities() if isinstance(result, Tested) else {}
    who = result.overlap.label_holder if isinstance(result, VerticalResult) else "each silo"
    return {f"{who} alone" if how == "alone" else how: q for how, q in found.items() if q.metrics}


def answer(result: object) -> str | None:
    """Was it worth working together? In one sentence."""
    found = _qualities(result)
    if (together := found.pop("together", None)) is None:
        return None
    metric, joint = next(iter(together.metrics.items()))
    name, more_is_better, _ = _METRICS[metric]
    measured = f"on {together.rows:,} held-out rows, the {name} is {spell(joint)}"
    others = {
        how: spell(own.metrics[metric]) for how, own in found.items() if metric in own.metrics
    }
    personal = f" Personal models reach {others.pop('personal')}." if "personal" in others else ""
    for alone, single in others.items():
        verdict = "better" if (joint > found[alone].metrics[metric]) == more_is_better else "worse"
        verdict = "the same" if spell(joint) == single else verdict
        return f"Together scores {verdict}: {measured}, against {single} for {alone}.{personal}"
    return f"Together, {measured}.{personal}"


def metrics(result: object) -> Iterator[Part]:
    if isinstance(result, SiloQuality):
        yield Table(pd.DataFrame(result.metrics).rename_axis("metric"))
    if not isinstance(result, Tested):
        return
    if not (found := _qualities(result)):
        yield Absent(result.why_untested())
        return
    table = result.quality()
    compared = "alone" in table
    table = table.rename(columns={"alone": next(iter(found))})
    table["better"] = ["higher" if _METRICS[metric][1] else "lower" for metric in table.index]
    table["meaning"] = [_METRICS[metric][2] for metric in table.index]
    yield Table(table, extras=["meaning"])
    if isinstance(result, Evaluation) and result.library:
        trained = "a linear model" if result.library == "linear" else result.library
        yield f"Alone, each silo trained {trained} on its own rows, and scored its own."
        if not result.personal and _loses_alone(result):
            yield _BASE_RATES
    if isinstance(result, Fitted) and result.privacy:
        yield "These figures carry noise, and so do the bands, of which the smallest are left out."
    elif compared:
        yield "A small change, or one on few rows, may be chance."
    elif isinstance(result, VerticalResult):
        yield "The label holder has no columns in this model, so nothing is compared with it."
    else:
        yield Absent("To compare with what each silo gets alone, evaluate the model.")
    if isinstance(result, VerticalResult) and result.psi is not None:
        yield f"Population stability index, held-out against training scores: {result.psi:.3f}."


def _loses_alone(result: Evaluation) -> bool:
    metric, joint = next(iter(result.metrics.items()))
    gain = joint - result.metrics_alone.get(metric, joint)
    return gain < 0 if _METRICS[metric][1] else gain > 0


def curves(result: Any) -> Iterator[Part]:
    if not (found := _qualities(result)):
        if isinstance(result, VerticalResult | Fitted):
            yield Absent("Both need held-out rows.")
        return
    bands = {name: each.calibration() for name, each in found.items()}
    if (count := len(bands["together"])) < 2:
        yield Absent("Both need two or more bands of held-out rows, and this result has fewer.")
        return
    objective = result.objective if isinstance(result, Evaluation) else result.spec.objective
    if objective == "binary" and 0 < bands["together"].observed.mean() < 1:
        caption = (
            f"Drawn through {count} bands of rows, since no row's score is shown. "
            "The AUC is measured more finely"
            + (", and with the rows' weights." if result.data.weight else ".")
        )
        lines = {name: _roc(each) for name, each in bands.items()}
        yield Chart("ROC", caption, "False positive rate", "True positive rate", lines, True)
    else:
        yield Absent("A ROC curve needs a label of two classes, with both among the held-out rows.")
    what = "probability of the likeliest class" if objective == "multiclass" else "prediction"
    yield Chart(
        "Calibration",
        f"Each point is a band of rows with a like {what}. On the diagonal, it came true.",
        "Predicted",
        "Observed",
        {name: (each.predicted, each.observed) for name, each in bands.items()},
        diagonal=True,
    )
    yield "The joint model's bands, from the lowest predictions to the highest:"
    yield Table(bands["together"], bar="observed")


def _roc(bands: pd.DataFrame) -> tuple[Any, Any]:
    """From the highest scores down."""
    positive = bands.rows * bands.observed
    counts = np.pad(np.array([bands.rows - positive, positive])[:, ::-1], ((0, 0), (1, 0)))
    false, true = counts.cumsum(axis=1) / counts.sum(axis=1, keepdims=True)
    return false, true


def learning(result: Any) -> Iterator[Part]:
    if not isinstance(result, VerticalResult | Fitted):
        return
    history: dict[str, list[float]] = getattr(result, "history", {})
    if isinstance(result, AveragedModel):
        yield from _rounds(history)
    elif lines := {name: (1 + np.arange(len(ys)), ys) for name, ys in history.items() if ys}:
        caption = "Once the holdout's loss stops falling, further rounds fit noise."
        yield Chart("Loss by round", caption * ("holdout" in lines), "Round", "Loss", lines)
    elif isinstance(result, Fitted) and result.privacy:
        yield Absent("A private fit spends none of its budget on losses.")
    elif isinstance(result, VerticalFit):
        yield Absent("Sealed trees keep every training score secret, so no party knows the loss.")
    elif isinstance(result, VerticalResult):
        yield Absent("A linear fit across columns opens no loss to any party.")
    else:
        yield Absent("This model is not built up round by round, so it has no such curve.")


def _rounds(history: dict[str, list[float]]) -> Iterator[Part]:
    rounds = 1 + np.arange(len(history["silos"]))
    if np.isfinite(losses := history.get("loss", [])).any():
        caption = "Of the shared model, on the training rows of that round's silos."
        yield Chart("Loss by round", caption, "Round", "Loss", {"train": (rounds, losses)})
    else:
        yield Absent("No loss was opened in this fit.")
    sent = np.cumsum(history["bytes"]) / 1e6
    caption = f"{spell(float(sent[-1]))} MB passed the party that sums, in all."
    yield Chart("Traffic", caption, "Round", "Megabytes so far", {"traffic": (rounds, sent)})
    if len(set(history["silos"])) > 1:
        lines = {"silos": (rounds, history["silos"])}
        yield Chart("Silos by round", "Those whose updates counted.", "Round", "Silos", lines)


def fairness(result: object) -> Iterator[Part]:
    if isinstance(result, Evaluation):
        if any(result.spreads.values()):
            yield "Over the silos, each counting once. The spread is the standard deviation."
            yield Table(result.fairness())
        yield from map(Absent, result.notes)


def by_silo(result: object) -> Iterator[Part]:
    if isinstance(result, VerticalResult):
        counts = {name: getattr(result, name, None) for name in ("columns", "terms", "splits")}
        table = pd.DataFrame({"rows": result.overlap.rows} | {n: c for n, c in counts.items() if c})
        if shares := result.importance_shares:
            table["share of importance"] = pd.Series(shares)
        else:
            table = table.rename(columns={"splits": "nodes, decoys included"})
        yield Table(table.rename_axis("silo"), bar="share of importance" if shares else None)
    elif isinstance(result, Evaluation) and result.silo_qualities:
        found, first = result.by_silo(), next(iter(result.metrics))
        yield f"Each silo's {_METRICS[first][0]}, on its own held-out rows."
        table = found[found.index.isin([first], level="metric")].droplevel("metric")
        if "alone" in table:
            table.insert(3, "change", table["together"] - table["alone"])
        yield Table(table, bar="change" if "alone" in table else None)
    elif isinstance(result, Evaluation | Fitted):
        yield Absent("A silo's own figures need its consent: evaluate the model with by_silo.")
