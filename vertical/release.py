"""With every silo's consent, the pieces of a vertical model join into an ordinary one.

The silo named `to` joins them, keeps the model, and gives it to the analyst.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import TypeVar

import numpy as np

from unpooled.arrays import Floats, Record
from unpooled.errors import SpecError
from unpooled.job import Job
from unpooled.learning.tree import Splits, Tree
from unpooled.models.pieces import LinearPiece, Released, Whole, check_distinct, join
from unpooled.models.schema import Schema
from unpooled.models.trees import TreeModel
from unpooled.tasks.vertical import ReleaseLinear, ReleaseTrees
from unpooled.wire.codec import M, malformed
from vertical.encoding import Encoding
from vertical.open.pieces import Forest, PartnerSplits, Piece
from vertical.scored_rows import links_to
from vertical.sealed.pieces import Meaning, SealedPiece

S = TypeVar("S", bound=Record)


class PieceWanted(Record):
    """From the silo that joins the pieces, once it has found its own."""


def release(job: Job, task: ReleaseTrees) -> TreeModel | None:
    if task.disclosure == "open":
        return _release(job, task, job.load_piece(task.model, Piece), _join_open)
    return _release(job, task, job.load_piece(task.model, SealedPiece), _join_sealed)


def release_linear(job: Job, task: ReleaseLinear) -> Released | None:
    piece = job.load_piece(task.model, LinearPiece)
    if task.to not in piece.silos:
        raise SpecError(f"A model is released to one of its silos: {' or '.join(piece.silos)}.")
    links_to(job, piece.silos)
    model = _release(job, task, piece, _join_linear)
    return None if model is None else Released(model=model)


def _release(
    job: Job,
    task: ReleaseTrees | ReleaseLinear,
    piece: M,
    joined: Callable[[Job, Mapping[str, M]], S],
) -> S | None:
    if job.me != task.to:
        (link,) = links_to(job, [task.to])
        link.recv(PieceWanted)
        link.send(piece)
        return None
    links = links_to(job, job.partners)
    for link in links:
        link.send(PieceWanted())
    model = joined(job, {job.me: piece} | {link.peer: link.recv(type(piece)) for link in links})
    job.save_release(task.model, model)
    return model


def _join_linear(job: Job, pieces: Mapping[str, LinearPiece]) -> Whole:
    own = pieces[job.me]
    for silo, piece in pieces.items():
        outline = piece.id, piece.silo, len(piece.parts), piece.card is None
        if outline != (own.id, silo, len(own.parts), own.card is None):
            raise malformed(silo, LinearPiece, "it is of another model")
    return join([pieces[silo] for silo in own.silos])


def _join_open(job: Job, pieces: Mapping[str, Piece]) -> TreeModel:
    own = pieces[job.me].part
    leader = own.label_holder if isinstance(own, PartnerSplits) else job.me
    links_to(job, [leader])
    forest = pieces[leader].part
    assert isinstance(forest, Forest)
    links_to(job, forest.partners)
    in_order = [pieces[silo] for silo in (leader, *forest.partners)]
    theirs = [piece.part.trees for piece in in_order if isinstance(piece.part, PartnerSplits)]
    encodings, trees = [piece.encodings for piece in in_order], []
    for tree, *others in zip(forest.trees, *theirs, strict=True):
        splits = _joined([tree.own.splits, *others], encodings)
        trees.append(Tree(**dict(tree.own) | {"splits": splits, "gains": None}))
    return _model(forest, encodings, trees, one_vs_rest=False)


def _join_sealed(job: Job, pieces: Mapping[str, SealedPiece]) -> TreeModel:
    links_to(job, pieces[job.me].silos)
    in_order = [pieces[silo] for silo in pieces[job.me].silos]
    meaning, encodings, trees = in_order[0].meaning, [piece.encodings for piece in in_order], []
    assert meaning is not None
    for parts in zip(*(piece.trees for piece in in_order), strict=True):
        values = (parts[0].leaves + parts[1].leaves).astype(np.int32) * meaning.step
        trees.append(_pruned(_joined([part.splits for part in parts], encodings), values))
    return _model(meaning, encodings, trees, one_vs_rest=meaning.objective == "multiclass")


def _pruned(splits: Splits, values: Floats) -> Tree:
    """Below a split that was not live, a full tree's leaves are all the same."""
    leaves, nodes = {}, [(0, values)]
    for node, below in nodes:
        if (below == below[0]).all():
            leaves[node] = below[0]
        else:
            nodes += enumerate(np.split(below, 2), 2 * node + 1)
    live = np.isin(splits.nodes, [node for node, _ in nodes if node not in leaves])
    return Tree(
        splits=splits.only(live), leaves=np.array([*leaves]), values=np.array([*leaves.values()])
    )


def _joined(parts: list[Splits], encodings: list[list[Encoding]]) -> Splits:
    """One tree's splits at all silos, with the columns numbered through."""
    firsts = accumulate(map(len, encodings), initial=0)
    pairs = zip(parts, firsts, strict=False)
    return Splits.join([p.model_copy(update={"columns": p.columns + first}) for p, first in pairs])


def _model(
    lead: Forest | Meaning, by_silo: list[list[Encoding]], trees: list[Tree], one_vs_rest: bool
) -> TreeModel:
    encodings = [encoding for of_silo in by_silo for encoding in of_silo]
    columns = Schema(variables=[encoding.variable for encoding in encodings], classes=lead.classes)
    check_distinct(columns.names)
    return TreeModel(
        objective=lead.objective,
        columns=columns,
        binnings=[encoding.binning for encoding in encodings],
        offset=lead.offset,
        start=lead.start,
        trees=trees,
        one_vs_rest=one_vs_rest,
    )
