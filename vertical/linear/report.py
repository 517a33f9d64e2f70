"""After a fit: what the label holder gathers for the analyst. It names no column."""

import numpy as np
from pydantic import Field, FiniteFloat

from unpooled.arrays import Floats, Record
from unpooled.learning.losses import means, one_vs_rest
from unpooled.learning.quality import metrics_of
from unpooled.models.pieces import LinearPiece
from unpooled.models.quality import Band, bands_of
from unpooled.models.worth import Worth
from unpooled.specs.base import Objective
from unpooled.specs.linear import LinearModel
from unpooled.tables import Table
from vertical.banding import tenths
from vertical.holdout_report import holdout_report, population_of
from vertical.linear import blind_scores
from vertical.linear.blind_scores import BANDS, HeldOut
from vertical.linear.design import Design
from vertical.linear.fit import Estimate, Family
from vertical.linear.team import Team
from vertical.preparation import FollowingRows, LeadingRows

_TENTHS = slice(BANDS // 10 - 1, None, BANDS // 10)  # of the bands' edges


class Verdict(Record):
    """Of a partner's part of the fit."""

    spread: FiniteFloat = Field(ge=0)  # of its scores over the training rows
    separated: bool
    out_of_range: bool
    blanked: bool


def verdict_of(design: Design, estimates: list[Estimate], first: int = 0) -> Verdict:
    return Verdict(
        spread=float(np.mean([np.linalg.norm(each.point[first:]) for each in estimates])),
        separated=any(each.separated.any() for each in estimates),
        out_of_range=any(each.out_of_range for each in estimates),
        blanked=design.blanked,
    )


def serve_worth(team: Team, piece: LinearPiece, me: FollowingRows, family: Family) -> None:
    """A partner's side of `worth_of`."""
    sample, scores = (each / family.score_unit for each in _margins(piece, me.table, me.training))
    if piece.objective == "multiclass":
        team.total("held-out scores", scores)
        return
    edges, blank = np.zeros(BANDS - 1), np.zeros(scores.shape[1])
    blind_scores.count(team, piece.objective, sample[0], edges[_TENTHS])
    if len(blank):
        blind_scores.held_out(team, piece.objective, scores[0], edges, blank, blank, 0)


def worth_of(
    team: Team,
    piece: LinearPiece,
    alone: LinearPiece,
    me: LeadingRows,
    family: Family,
    verdicts: dict[str, Verdict],
    min_rows: int,
) -> Worth:
    labels, training, objective = me.labels, me.labels.training, piece.objective
    importance = {silo: verdict.spread for silo, verdict in verdicts.items()}
    sample, scores = _margins(piece, me.table, training)
    own = together = means(
        objective, one_vs_rest(objective, _margins(alone, me.table, training)[1])
    )
    if objective == "multiclass":  # its probabilities are ratios, which no lookup gives
        together = means(objective, one_vs_rest(objective, team.total("held-out scores", scores)))
    worth = holdout_report(
        objective, labels, min_rows, together=together, alone=own, importance=importance
    )
    if not alone.columns:  # as in a transfer: an intercept is not what it could do alone
        worth = worth.model_copy(update={"metrics_alone": {}, "bands_alone": []})
    if objective == "multiclass":
        return worth

    # On shares, scores count from `origin`, and means and labels from `shift` in `unit`s.
    unit, shift = family.unit, float(sample.mean()) if objective == "regression" else 0.0
    origin = np.log(unit) if objective == "poisson" else shift
    sample, scores = ((each[0] - origin) / family.score_unit for each in (sample, scores))
    edges = blind_scores.edges_of(sample, [importance[silo] for silo in team.silos[1:]])
    counts = blind_scores.count(team, objective, sample, edges[_TENTHS])  # 9.
    assert counts is not None
    bounds = means(objective, origin + family.score_unit * edges)
    population = population_of(bounds[_TENTHS], counts, min_rows)
    if not len(scores):
        return worth.model_copy(update={"population": population})

    y, weight = (labels.y[training:] - shift) / unit, labels.weight[training:]
    weight = weight / weight.mean()
    sums = blind_scores.held_out(team, objective, scores, edges, y, weight, min_rows)  # 10.
    assert sums is not None
    metrics, bands = _assess(objective, sums, y, weight, unit, shift, min_rows)
    later = population.count(np.r_[-np.inf, bounds].repeat(sums.counts))
    psi = float(population.psi_terms(later).sum())
    return worth.model_copy(
        update={"population": population, "psi": psi, "metrics": metrics, "bands": bands}
    )


def _margins(piece: LinearPiece, table: Table, training: int) -> tuple[Floats, Floats]:
    """Of a sample of the training rows, and of the held-out rows."""
    sample = np.arange(min(training, blind_scores.SAMPLE_ROWS))
    margins = piece.margins(table.take(np.r_[sample, training : table.rows]))
    return margins[:, : len(sample)], margins[:, len(sample) :]


def _assess(
    objective: Objective,
    sums: HeldOut,
    y: Floats,
    weight: Floats,
    unit: float,
    shift: float,
    min_rows: int,
) -> tuple[dict[str, float], list[Band]]:
    """In the label's own units."""
    groups, errors = sums.groups.copy(), [sums.squares * unit**2, sums.sizes * unit]
    groups[2:] = groups[2:] * unit + groups[1] * shift
    if objective == "binary":
        errors.insert(0, sums.loss)
    elif objective == "poisson":
        errors.insert(0, 2 * unit * (sums.loss + weight @ (y * np.log(y + (y == 0)) - y)))
    metrics = metrics_of(objective, np.array([len(y), *errors]).clip(min=0), [groups])
    if "auc" in metrics:
        negative, positive = np.cumsum([groups[1] - groups[3], groups[3]], axis=1)
        gaps = positive / positive[-1] - negative / negative[-1]
        metrics = {"auc": metrics["auc"], "ks": float(np.abs(gaps).max())} | metrics
    tenth = tenths(np.rint(groups[0]).astype(np.int64), min_rows)
    bands = bands_of(objective, np.array([np.bincount(tenth, row) for row in groups], np.float64))
    return metrics if bands[-1].lift is None else metrics | {"lift": bands[-1].lift}, bands


def warnings_of(
    spec: LinearModel, verdicts: dict[str, Verdict], estimates: list[Estimate]
) -> list[str]:
    found = []
    for silo, verdict in verdicts.items():
        if verdict.out_of_range:
            found.append(
                f"The fit did not converge: the scores from {silo}'s columns ran out of range, as "
                "they do under separation, or where two silos have much the same column. "
                "Exclude such columns, or set ridge=."
            )
        if verdict.separated:
            found.append(
                f"Separation: some of {silo}'s terms predict their rows perfectly, and have no "
                "finite estimate. Its piece names them. Merge levels, or set ridge=."
            )
        if verdict.blanked:
            found.append(
                f"A few rows stand out in {silo}'s columns. They trained as ordinary rows there, "
                "or the fit would have given them away. So it may differ from the pooled fit. "
                "Its operator may look for wrong values, or take logarithms of long tails."
            )
    out_of_range = any(verdict.out_of_range for verdict in verdicts.values())
    if any(each.collinear and not each.converged for each in estimates):
        return [
            *found,
            "The fit did not converge: columns at different silos are the same or all but so, and "
            "it cannot split the effect between them. Exclude the duplicates, or set ridge=.",
        ]
    if not (out_of_range or all(each.converged for each in estimates)):
        found.append(
            f"The fit did not converge in {spec.max_iter} steps. Raise max_iter=, or set ridge=."
            if any(each.steps == spec.max_iter for each in estimates)
            else "The fit did not converge: the columns together separate the classes. Set ridge=."
        )
    if any(each.collinear for each in estimates):
        found.append(
            "Columns at different silos are collinear, so they share one effect and have huge "
            "standard errors. Exclude the duplicates."
        )
    return found
