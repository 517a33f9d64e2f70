"""What a silo runs to score with a linear model or a scorecard."""

from collections.abc import Callable

import numpy as np

from unpooled import kept
from unpooled.arrays import Floats, Ints, Record
from unpooled.errors import SpecError
from unpooled.job import Job
from unpooled.learning.losses import means, one_vs_rest
from unpooled.models.pieces import LinearPiece
from unpooled.models.scorecard import main_reasons
from unpooled.tables import IdKey, Table
from unpooled.tasks.vertical import Points, Score, ScoreLinear, ScorePoints, Scores
from unpooled.wire.codec import malformed
from vertical import scored_rows
from vertical.linear.team import Team


class MainReasons(Record):
    """The columns of a partner in which each row lost most."""

    names: list[str]
    columns: Ints  # (reasons, rows): places among the names, or −1
    lost: Ints


def score(job: Job, task: ScoreLinear) -> Scores | None:
    piece = kept.piece(job, task.model, LinearPiece)

    def of_rows(team: Team, table: Table) -> Floats:
        margins = team.total("scores", piece.margins(table))
        return means(piece.objective, one_vs_rest(piece.objective, margins))

    return _score(job, task, piece, max(1, len(piece.parts)), of_rows)


def points(job: Job, task: ScorePoints) -> Points | None:
    piece = kept.piece(job, task.model, LinearPiece)
    if (card := piece.card) is None:
        raise SpecError("That model has no points. Fit a Scorecard.")
    names = card.names

    def of_rows(team: Team, table: Table) -> Floats:
        own, lost = card.assess(table)
        total = team.total("points", own.astype(np.float64))
        columns, lost = main_reasons(np.arange(len(lost))[:, None], lost, task.spec.reasons)
        if task.spec.partner_reasons and not team.leads:
            told = np.unique(columns[columns >= 0])
            places = np.where(columns >= 0, told.searchsorted(columns), -1)
            team.leader.send(
                MainReasons(names=[names[at] for at in told], columns=places, lost=lost)
            )
        for link in team.partners if task.spec.partner_reasons and team.leads else ():
            theirs = link.recv(MainReasons, columns=lost.shape, lost=lost.shape)
            if (theirs.columns >= len(theirs.names)).any():
                raise malformed(link.peer, MainReasons, "a column is out of range")
            places = np.where(theirs.columns >= 0, theirs.columns + len(names), -1)
            both = np.vstack([columns, places]), np.vstack([lost, theirs.lost])
            columns, lost = main_reasons(*both, task.spec.reasons)
            names.extend(f"{link.peer}: {name}" for name in theirs.names)
        return np.vstack([total, columns])

    scores = _score(job, task, piece, 1 + task.spec.reasons, of_rows)
    if scores is None:
        return None
    # The analyst gets the names of those columns only that are some row's reason.
    used = np.isin(np.arange(len(names)), scores.values[:, 1:])
    return Points(**dict(scores), names=[n if u else "" for n, u in zip(names, used, strict=True)])


def _score(
    job: Job,
    task: Score,
    piece: LinearPiece,
    outputs: int,
    of_rows: Callable[[Team, Table], Floats],
) -> Scores | None:
    team, key = Team(job.links, piece.silos), IdKey.of(piece.data)
    if team.leads:
        return scored_rows.label_holder(
            job,
            task,
            piece.silos[1:],
            key,
            piece.columns,
            offset=piece.data.offset,
            outputs=outputs,
            means=lambda _, table, __: of_rows(team, table),
        )

    def serve(_: object, table: Table) -> None:
        of_rows(team, table)

    scored_rows.links_to(job, piece.silos)
    scored_rows.partner(job, task, piece.silos[0], key, piece.columns, serve)
    return None
