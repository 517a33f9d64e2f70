"""What a silo runs to fit a linear model or a scorecard. Only the label holder returns a result.

Steps are numbered as in docs/protocols/vertical-linear.md.
"""

from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat

from unpooled.arrays import Floats, Record
from unpooled.errors import PolicyError, SpecError
from unpooled.job import Job
from unpooled.specs.base import Objective
from unpooled.tables.target import MAX_CLASSES
from unpooled.tasks.vertical import FitVerticalLinear, VerticalLinearFit
from unpooled.threads import one_blas_thread
from unpooled.wire.codec import malformed
from vertical.holdout_report import check_enough
from vertical.linear import fit
from vertical.linear.design import MAX_TERMS, padded
from vertical.linear.fit import Estimate, Family
from vertical.linear.own import Own, check_hidden, outcomes_of, piece_of, prepare
from vertical.linear.products import Sizes
from vertical.linear.report import Verdict, serve_worth, verdict_of, warnings_of, worth_of
from vertical.linear.residuals import Outcomes
from vertical.linear.team import Team
from vertical.preparation import FollowingRows, LeadingRows, common_rows
from vertical.scored_rows import check_cap

Width = Annotated[int, Field(ge=1, le=MAX_TERMS + 1)]


class Offer(Record):
    terms: int = Field(ge=0, le=MAX_TERMS)
    width: Width
    min_rows: int
    references: list[str]  # those of the job's that are categories here
    resumes: bool  # from a checkpoint


class Plan(Record):
    widths: list[Width]
    rates: list[Annotated[float, Field(ge=0, le=1)]] = Field(min_length=1, max_length=MAX_CLASSES)
    unit: FiniteFloat = Field(gt=0)
    resumes: bool  # some partner does


def run(job: Job, task: FitVerticalLinear) -> VerticalLinearFit | None:
    one_blas_thread()
    me = common_rows(job, task.data, task.spec.objective, task.spec.seed)
    held = me.table.rows - (me.labels.training if isinstance(me, LeadingRows) else me.training)
    if held and task.spec.objective == "multiclass":
        if "scores" not in job.policy.disclosures:
            raise PolicyError(
                "With several classes, the label holder sees each held-out row's score. "
                "Ask its operator to add `scores` to `disclosures`, or fit with no holdout."
            )
        check_cap(job, held)
    if isinstance(me, LeadingRows):
        return _lead(job, task, me)
    _follow(job, task, me)
    return None


def _follow(job: Job, task: FitVerticalLinear, me: FollowingRows) -> None:
    others = [silo for silo in job.silos if silo != me.link.peer]
    team = Team(job.links, [me.link.peer, *others])
    team.pair_up()
    own = prepare(job, task, me, np.ones(me.training))
    own = own._replace(design=(design := padded(own.design)))
    width = len(design.columns)
    me.link.send(  # 1.
        Offer(
            terms=len(design.terms.names),
            width=width,
            min_rows=job.policy.min_rows,
            references=own.references,
            resumes=fit.resumes(job),
        )
    )
    plan = me.link.recv(Plan)
    families = _families(own.spec.objective, plan)
    if len(plan.widths) != len(team.silos) or plan.widths[team.place] != width:
        raise malformed(me.link.peer, Plan, "its sizes are not this job's")
    if any(not family.variance for family in families):
        raise malformed(me.link.peer, Plan, "a class has no rows")
    estimates = _estimate(job, task, team, plan, own, [], [np.zeros(width)] * len(families))
    piece = piece_of(job, task, team, own, families, estimates, [], 0.0)

    me.link.send(verdict_of(design, estimates))  # 8.
    serve_worth(team, piece, me, families[0])
    job.save_piece(piece)


def _lead(job: Job, task: FitVerticalLinear, me: LeadingRows) -> VerticalLinearFit:
    if task.columns_of is not None and task.columns_of not in job.partners:
        raise SpecError(f"A transfer goes to a silo without labels: {' or '.join(job.partners)}.")
    team, labels = Team(job.links, [job.me, *job.partners]), me.labels
    team.pair_up()
    check_enough(labels, job.policy.min_rows)
    weight = labels.weight[: labels.training]
    own = prepare(job, task, me, weight / weight.mean())
    spec, design = own.spec, own.design

    offers = [link.recv(Offer) for link in team.partners]  # 1.
    min_rows = max(job.policy.min_rows, *(offer.min_rows for offer in offers))
    check_enough(labels, min_rows)
    known = {*own.references, *(name for offer in offers for name in offer.references)}
    for name in set(spec.reference) - known:
        raise SpecError(
            f"reference= names {name!r}, which is no category of the model. "
            "For number codes, add it to categorical=."
        )
    outcomes, rates, unit, centre = outcomes_of(spec.objective, labels, min_rows)
    check_hidden(
        outcomes, {link.peer: o.width for link, o in zip(team.partners, offers, strict=True)}
    )
    widths = [1 + len(design.columns), *(offer.width for offer in offers)]
    plan = Plan(widths=widths, rates=rates, unit=unit, resumes=any(o.resumes for o in offers))
    families = _families(spec.objective, plan)
    starts = [  # 2.
        fit.fit_alone(family, spec, design, rows, min_rows)
        for family, rows in zip(families, outcomes, strict=True)
    ]
    for link in team.partners:
        link.send(plan)

    estimates = _estimate(job, task, team, plan, own, outcomes, starts)
    verdicts = {job.me: verdict_of(design, estimates, first=1)}  # 8.
    verdicts |= {link.peer: link.recv(Verdict) for link in team.partners}
    in_range = not any(verdict.out_of_range for verdict in verdicts.values())
    estimates = [each._replace(converged=each.converged and in_range) for each in estimates]
    piece = piece_of(job, task, team, own, families, estimates, me.classes, centre)
    by_itself = [e._replace(point=start) for e, start in zip(estimates, starts, strict=True)]
    alone = piece_of(job, task, team, own, families, by_itself, me.classes, centre)
    worth = worth_of(team, piece, alone, me, families[0], verdicts, min_rows)
    job.save_piece(piece)
    terms = [len(design.terms.names), *(offer.terms for offer in offers)]
    return VerticalLinearFit(
        **dict(worth),
        overlap=me.overlap,
        training_rows=labels.training,
        holdout_rows=len(labels.y) - labels.training,
        classes=me.classes,
        terms=dict(zip(team.silos, terms, strict=True)),
        steps=sum(each.steps for each in estimates),
        converged=all(each.converged for each in estimates),
        has_std_errors=task.by_cross_products,
        warnings=warnings_of(spec, verdicts, estimates),
    )


def _families(objective: Objective, plan: Plan) -> list[Family]:
    objective = "binary" if objective == "multiclass" else objective
    return [Family(objective, rate, plan.unit) for rate in plan.rates]


def _estimate(
    job: Job,
    task: FitVerticalLinear,
    team: Team,
    plan: Plan,
    own: Own,
    outcomes: list[Outcomes],
    starts: list[Floats],
) -> list[Estimate]:
    sizes = Sizes(plan.widths, task.data.key_bits, job.policy.min_key_bits)
    if task.by_cross_products:
        y = outcomes[0].y if outcomes else None
        return [fit.least_squares(team, sizes, own.design, y, job.progress)]
    families, weighted = _families(own.spec.objective, plan), task.data.weight is not None
    return fit.by_descent(
        job,
        team,
        sizes,
        own.spec,
        own.design,
        families,
        weighted=weighted,
        resumed=plan.resumes,
        outcomes=outcomes,
        starts=starts,
    )
