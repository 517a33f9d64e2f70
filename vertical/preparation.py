"""From each silo's file to aligned rows, which every kind of model starts from, and to bins."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from pydantic import Field

from unpooled import kept
from unpooled.arrays import Ints, Record
from unpooled.errors import DataError, PolicyError
from unpooled.job import Job
from unpooled.learning.local import Labels
from unpooled.specs.base import Objective
from unpooled.specs.data import Vertical
from unpooled.specs.trees import BoostedTrees
from unpooled.tables import (
    Feature,
    IdKey,
    Table,
    Target,
    feature_names,
    held_out,
    id_keys,
    learn_features,
    read_target,
)
from unpooled.tables.target import label_of
from unpooled.tasks.vertical import Overlap
from unpooled.wire.link import Link
from vertical.encoding import Binned, bin_table, scrambled
from vertical.matching import alignment
from vertical.matching.introductions import check_names, find_label_holder


class Holdout(Record):
    rows: int = Field(ge=0)  # the last in the agreed order


class LeadingRows(NamedTuple):
    table: Table  # the training rows, then the holdout
    features: list[Feature]
    labels: Labels
    classes: list[str]
    overlap: Overlap


class FollowingRows(NamedTuple):
    link: Link
    table: Table
    features: list[Feature]  # in an order that tells nothing of their names
    training: int


class Leading(NamedTuple):
    own: Binned
    labels: Labels
    classes: list[str]
    overlap: Overlap


class Following(NamedTuple):
    link: Link
    own: Binned
    training: int


def common_rows(
    job: Job, data: Vertical, objective: Objective | None, seed: int, monotone: Iterable[str] = ()
) -> LeadingRows | FollowingRows:
    """With no objective, the label is neither needed nor read."""
    if data.key_bits < job.policy.min_key_bits:
        raise PolicyError(
            f"Its policy needs keys of {job.policy.min_key_bits} bits or more: raise key_bits=."
        )
    if objective:
        label_of(data, objective)
    source = job.source(data.dataset)
    table = kept.table(source, text=data.id_columns)
    leader = find_label_holder(job, table, data)
    check_names(job, leader, table, data, monotone)
    if leader == job.me:
        return _lead(job, table, data, objective, seed)
    return _follow(job, job.links.to(leader), table, source, data)


def prepare(job: Job, data: Vertical, spec: BoostedTrees) -> Leading | Following:
    """The common rows in bins. The table is freed on the way out."""
    me = common_rows(job, data, spec.objective, spec.seed, spec.monotone_constraints)
    if isinstance(me, FollowingRows):
        return Following(me.link, bin_table(me.table, me.features, me.training, spec), me.training)
    own = bin_table(me.table, me.features, me.labels.training, spec)
    return Leading(own, me.labels, me.classes, me.overlap)


def overlap_of(job: Job, table: Table, aligned: alignment.Alignment) -> Overlap:
    sizes = {job.me: table.rows, **aligned.sizes}
    rows = {silo: sizes[silo] for silo in job.silos}
    return Overlap(label_holder=job.me, matched=len(aligned.rows), rows=rows)


def _lead(
    job: Job, whole: Table, data: Vertical, objective: Objective | None, seed: int
) -> LeadingRows:
    links, key = [job.links.to(peer) for peer in job.partners], IdKey.of(data)
    min_rows, held = job.policy.min_rows, 0

    def holdout_last(rows: Ints) -> Ints:
        nonlocal held
        flags = held_out(whole.take(rows), data, seed)
        held = int(flags.sum())
        return np.concatenate([rows[~flags], rows[flags]])

    job.progress("aligning", 0, 1)
    aligned = alignment.label_holder(links, whole.ids(key), holdout_last, min_rows=min_rows)
    job.progress("aligning", 1, 1)
    table, training = whole.take(aligned.rows), len(aligned.rows) - held
    if data.holdout is not None and not (held and training):
        raise DataError(
            f"holdout= picks {'all' if held else 'none'} of the rows in common. "
            "Choose another share or date."
        )
    for link in links:
        link.send(Holdout(rows=held))

    blank = Target(np.zeros(table.rows), np.ones(table.rows), np.zeros(table.rows), [])
    y, weight, offset, classes = read_target(table, data, objective) if objective else blank
    if classes:
        sizes = np.bincount(y.astype(np.int64))
        if sizes.min() < min_rows:
            raise DataError(
                f"A class of the label {data.label!r} has fewer than {min_rows:,} of the rows in "
                "common, the least that this silo allows. Merge it with another class, remove its "
                "rows, or use larger tables.",
                detail=f"The smallest is {classes[sizes.argmin()]!r}.",
            )
        if len(np.unique(y[:training][weight[:training] > 0])) == 1:
            raise DataError("The rows left to train on have only one class. Hold out other rows.")
    labels = Labels(y, weight, offset, id_keys(table, key), len(classes), training)
    features = _features(job, table, data, training)
    return LeadingRows(table, features, labels, classes, overlap_of(job, whole, aligned))


def _follow(
    job: Job, link: Link, whole: Table, source: os.PathLike[str], data: Vertical
) -> FollowingRows:
    if not feature_names(whole, data):
        raise DataError("The table has no column to learn from. Leave this silo out with silos=.")
    ids = whole.ids(IdKey.of(data))
    table = whole.take(alignment.partner(link, ids, min_rows=job.policy.min_rows))
    training = table.rows - link.recv(Holdout).rows
    if training < job.policy.min_rows:
        raise DataError(
            f"Fewer than {job.policy.min_rows:,} rows are left to train on, the least that this "
            "silo allows. Hold out fewer rows, or use larger tables."
        )
    features = scrambled(_features(job, table, data, training), source)
    return FollowingRows(link, table, features, training)


def _features(job: Job, table: Table, data: Vertical, training: int) -> list[Feature]:
    names, rows = feature_names(table, data), table.take(np.arange(training))
    return learn_features(rows, names, data.categorical, job.policy.min_rows)
