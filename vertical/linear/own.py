"""What a silo does by itself: before a fit with its columns and labels, and after it."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from unpooled.arrays import Floats, Record
from unpooled.errors import DataError
from unpooled.job import Job
from unpooled.learning.local import Labels
from unpooled.models.pieces import LinearPiece
from unpooled.models.schema import Schema, Variable
from unpooled.models.scorecard import Line
from unpooled.models.vertical_linear import Part
from unpooled.specs.base import Objective
from unpooled.specs.linear import LinearModel, Scorecard
from unpooled.tables.cells import fold
from unpooled.tasks.vertical import FitVerticalLinear
from vertical.linear import cards
from vertical.linear.design import MAX_TERMS, Design, rows_to_hide, safe_sums, whiten
from vertical.linear.fit import Estimate, Family
from vertical.linear.residuals import MAX_RESIDUAL, MAX_WEIGHT, Outcomes
from vertical.linear.team import Team
from vertical.linear.terms import choose_terms, variables_of
from vertical.preparation import FollowingRows, LeadingRows


class LeadingTerms(Record):
    count: int = Field(ge=0, le=MAX_TERMS)


class Own(NamedTuple):
    """A silo's columns, ready to fit."""

    spec: LinearModel
    variables: list[Variable]
    lines: list[Line]  # of a scorecard
    design: Design
    references: list[str]


def prepare(
    job: Job, task: FitVerticalLinear, me: LeadingRows | FollowingRows, weight: Floats
) -> Own:
    """0. Rows of no weight count for nothing, in the minimums too."""
    table, min_rows = me.table.take(np.arange(len(weight))), job.policy.min_rows
    variables = variables_of(table, me.features) if task.columns_of in (None, job.me) else []
    values = Schema(variables=variables, classes=[]).values(table)
    bare = False
    if isinstance(me, FollowingRows):
        leading = me.link.recv(LeadingTerms).count
        min_rows, bare = rows_to_hide(leading, len(weight), min_rows), not leading
    spec, lines, coded = task.spec, [], variables
    if isinstance(spec, Scorecard):
        lines = cards.blank_lines(variables, values[:, weight > 0], spec.max_bin, min_rows)
        coded, values = cards.as_categories(lines, values)
        spec = LinearModel("binary", ridge=spec.ridge, max_iter=spec.max_iter)
    counted = values if weight.all() else values[:, weight > 0]
    terms, left_out = choose_terms(coded, counted, spec.reference, min_rows)
    for peer in job.partners if isinstance(me, LeadingRows) else ():
        job.links.to(peer).send(LeadingTerms(count=min(len(terms.names), MAX_TERMS)))
    design = whiten(terms, values, weight, min_rows, bool(spec.ridge), bare)
    design = design._replace(left_out=left_out | design.left_out)
    categories = {fold(variable.name) for variable in variables if variable.levels is not None}
    references = [name for name in spec.reference if fold(name) in categories]
    return Own(spec, variables, lines, design, references)


def outcomes_of(
    objective: Objective, labels: Labels, min_rows: int
) -> tuple[list[Outcomes], list[float], float, float]:
    """Each output's rows in the units of the fit; the class rates; the unit; and the origin."""
    y, weight, offset = (values[: labels.training] for values in labels[:3])
    weight = weight / weight.mean()
    if weight.max() > MAX_WEIGHT and objective != "poisson":  # whose unit grows to fit
        raise DataError(
            f"A weight is over {MAX_WEIGHT:,} times the mean weight, which is more than a vertical "
            "linear fit can hold. Cap the largest weights."
        )
    if objective == "regression":
        centre, unit = float(np.mean(y - offset)), float(np.std(y - offset))
        if not unit:
            raise DataError("The label is the same in every row to train on: nothing to learn.")
        _check_held_out(labels.y - labels.offset - centre, labels)
        return [Outcomes((y - offset - centre) / unit, weight, 0 * y)], [0], unit, centre
    if objective == "poisson":
        if np.count_nonzero(weight * y) < min_rows:
            raise DataError(
                f"Fewer than {min_rows:,} of the rows to train on have a count above zero, and a "
                "fit would give them away. Use more rows."
            )
        _check_held_out(labels.y, labels)
        # Where counts are rare, the unit is a multiple of the mean, so that one count fits a table.
        mean = float(np.mean(weight * y))
        unit = mean * 16.0 ** np.ceil(
            np.log2(max(1, 2 * (weight * y).max() / mean / MAX_RESIDUAL)) / 4
        )
        return [Outcomes(y, weight / unit, offset)], [mean / unit], float(unit), 0
    if np.bincount(y[weight > 0].astype(np.int64), minlength=labels.classes).min() < min_rows:
        raise DataError(
            f"A class has fewer than {min_rows:,} of the rows to train on, and a fit would give "
            "them away. Merge it with another class, or hold out fewer rows."
        )
    positives = [1] if objective == "binary" else range(labels.classes)
    outcomes = [Outcomes(1.0 * (y == code), weight, offset) for code in positives]
    return outcomes, [float(np.mean(weight * rows.y)) for rows in outcomes], 1, 0


def _check_held_out(sizes: Floats, labels: Labels) -> None:
    """The squared error would be that one row's, and could overflow."""
    training, held = np.split(labels.weight * np.square(sizes), [labels.training])
    if held.max(initial=0) > training.sum():
        raise DataError(
            "A held-out row's label outweighs all that train, so the metrics would give that row "
            "away. Correct or remove the most extreme labels, or fit their logarithm."
        )


def check_hidden(outcomes: list[Outcomes], widths: dict[str, int]) -> None:
    """A partner learns Xᵀy, which with enough columns X gives every label."""
    for y, weight, _ in outcomes:
        counts = np.unique(y[weight > 0], return_counts=True)[1]
        rows = counts.sum()
        rare = max(1, min(rows - counts.max(), rows / 2))
        for silo in (s for s in widths if widths[s] > safe_sums(rare, rows)):
            raise DataError(
                f"{silo} has so many terms for so few rows, or for so rare an outcome, that a fit "
                "could give it each row's label. Exclude some of its columns, or use more rows."
            )


def piece_of(
    job: Job,
    task: FitVerticalLinear,
    team: Team,
    own: Own,
    families: list[Family],
    estimates: list[Estimate],
    classes: list[str],
    centre: float,
) -> LinearPiece:
    design, first, unit = own.design, int(team.leads), families[0].score_unit
    parts, card, covariance = [], None, estimates[0].covariance
    for output, estimate in enumerate(estimates):
        slopes = unit * design.unwhitening @ estimate.point[first:]
        intercept = centre + unit * estimate.point[0] if team.leads else 0.0
        if isinstance(task.spec, Scorecard):
            base = intercept if team.leads else None
            card = cards.card_of(task.spec, own.lines, design, slopes, base)
            break
        std_errors = np.full(1 + len(slopes), np.nan)
        if covariance is not None:
            block = covariance[first : len(estimate.point), first : len(estimate.point)]
            variances = (design.unwhitening @ block * design.unwhitening).sum(axis=1)
            std_errors[1:] = unit * np.sqrt(variances)
        sides = ["rest", classes[output]] if classes and len(estimates) > 1 else classes
        notes = ["A few rows that stood out trained as ordinary ones."]
        parts.append(
            Part(
                spec=own.spec.model_copy(update={"objective": families[0].objective}),
                columns=Schema(variables=own.variables, classes=sides),
                offset=task.data.offset if team.leads else None,
                sites=(),
                terms=design.terms,
                coefficients=np.r_[intercept - slopes @ design.centre, slopes][None],
                std_errors=std_errors[None],
                separated=np.r_[False, estimate.separated][None],
                left_out=design.left_out,
                notes=notes if design.blanked else [],
                converged=estimate.converged and not estimate.out_of_range,
                deviance=np.nan,
                residual_df=design.columns.shape[1] - len(slopes) - first,
            )
        )
    loading = np.r_[np.ones(first), -design.centre @ design.unwhitening]
    return LinearPiece(
        id=job.id,
        data=task.data,
        objective=task.spec.objective,
        silo=job.me,
        silos=team.silos,
        classes=classes,
        parts=parts,
        card=card,
        loading=None if covariance is None else loading,
        covariance=unit**2 * covariance if covariance is not None and team.leads else None,
    )
