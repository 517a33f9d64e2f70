"""Which sections a report has, in the order in which a reader wants them."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd

from unpooled.errors import SpecError
from unpooled.models.saved import HorizontalResult, Saved, fit_id
from unpooled.party.audit.words import settings
from unpooled.report import findings, quality
from unpooled.report.parts import Absent, Part, Report, Section, Table, listed
from unpooled.specs.base import Spec
from unpooled.tasks.vertical import VerticalResult

_MOST_NAMED = 10
_TITLES = {  # of the results that are not named by their spec
    "description": "Statistics",
    "evidence": "Weight of evidence",
    "trees": "Released trees",
    "linear_piece": "One silo's piece of a model",
    "released_linear": "Released linear model",
    "one_vs_rest": "A linear model for each class",
}


def _learned(result: Any) -> Iterator[Part]:
    receipt = result.receipt
    if told := result.learned() if hasattr(result, "learned") else receipt and receipt.learned:
        yield Table(pd.Series(told, name="What it learned").rename_axis("Party").to_frame())


def _heads(result: Saved) -> Iterator[Part]:
    if result.receipt is None:
        yield Absent("This is a silo's copy or a simulation's result, which has no logs' heads.")
        return
    yield f"Job {result.receipt.job}. Each party signed that its log stood so when it finished."
    heads = [(head.party, head.entry, head.digest) for head in result.receipt.heads]
    yield Table(pd.DataFrame(heads, columns=["party", "entry", "sha256"]).set_index("party"))


def _settings(result: Saved) -> Iterator[Part]:
    given = {name: spec.model_dump(mode="json") for name, spec in result if isinstance(spec, Spec)}
    shown = (
        f"{name}: {value}"
        for name, value in settings(given).items()
        if value not in ("none", "not set")
    )
    if line := "; ".join(shown):
        yield line


# Each with whether it is brief. Of several results, the last that can fill a section does.
_FINDINGS: list[tuple[str, Callable[[Any], Iterator[Part]], bool]] = [
    ("Quality", quality.metrics, True),
    ("ROC and calibration", quality.curves, False),
    ("Learning curve", quality.learning, False),
    ("Importance", findings.importance, True),
    ("Coefficients", findings.coefficients, True),
    ("Clusters", findings.clusters, True),
    ("Columns", findings.columns, True),
    ("Histograms", findings.histograms, True),
    ("Correlations", findings.correlations, False),
    ("Silo by silo", quality.by_silo, True),
    ("Fairness", quality.fairness, True),
]
# Every result adds to these.
_RECORDS: list[tuple[str, Callable[[Any], Iterator[Part]], bool]] = [
    ("What each party learned", _learned, True),
    ("Audit heads", _heads, False),
    ("Settings", _settings, False),
]


def outline(results: Sequence[Saved]) -> Report:
    """Of the first result, with what later jobs on it found, such as an evaluation or a release."""
    if not all(isinstance(result, Saved) for result in results):
        raise SpecError("A report takes results that can be saved: models, evaluations and such.")
    if len(set(map(fit_id, results)) - {None}) > 1:
        raise SpecError(
            "These results are of different models. Give one model, with its own evaluation, "
            "release or pieces."
        )
    sections = []
    for title, fill, brief in _FINDINGS:
        if filled := [parts for result in results[::-1] if (parts := list(fill(result)))]:
            shown = max(filled, key=lambda parts: any(type(p) is not Absent for p in parts))
            sections.append(Section(title, shown, brief))
    for title, fill, brief in _RECORDS:
        parts = []
        for result in results:
            if own := list(fill(result)):
                parts += [f"{_title(result)}:"] * (len(results) > 1) + own
        sections += [Section(title, parts, brief)] * bool(parts)
    answers = [answer for result in results if (answer := quality.answer(result))]
    cautions = dict.fromkeys(text for each in results for text in getattr(each, "warnings", []))
    first = results[0]
    return Report(_title(first), _facts(first), "".join(answers[-1:]), list(cautions), sections)


def _title(result: Any) -> str:
    kind, named = getattr(result, "kind", ""), type(getattr(result, "spec", result)).__name__
    name = _TITLES.get(kind) or re.sub("(?<=[a-z])[A-Z][a-z]", lambda m: f" {m[0].lower()}", named)
    label = getattr(getattr(result, "data", None), "label", None)
    name = name.replace("SVM", " SVM") + (
        f", personal to {result.silo}" if kind == "personal" else ""
    )
    return f"{name} for {label}" if label and kind not in ("description", "clusters") else name


def _facts(result: Any) -> str:
    if isinstance(result, VerticalResult):
        facts = [f"{result.overlap}", f"{result.training_rows:,} of them trained the model."]
    elif isinstance(result, HorizontalResult):
        rows = f"{'About ' * bool(result.privacy)}{result.rows:,} rows" if result.rows else "Rows"
        named = f": {listed(result.silos)}" * (len(result.silos) <= _MOST_NAMED)
        facts = [f"{rows} at {len(result.silos)} silos{named}."]
        facts += [result.privacy.promise] if result.privacy else []
    else:
        facts = []
    if isinstance(rounds := getattr(result, "rounds", None), int):
        facts.append(f"Rounds: {rounds:,}.")
    if isinstance(classes := getattr(result, "classes", None), list) and len(classes) == 2:
        facts.append(f"The positive class is “{classes[1]}”.")
    return " ".join(facts)
