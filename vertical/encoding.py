"""How a silo turns its own table into bins. Names, levels and edges never leave it."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unpooled.arrays import Octets, Record
from unpooled.errors import SpecError
from unpooled.learning.binning import Binning, Columns, learn_binning
from unpooled.models.schema import Kind, Variable
from unpooled.specs.trees import BoostedTrees
from unpooled.tables import Feature, Table


class Encoding(Record):
    feature: Feature
    binning: Binning
    kind: Kind

    @property
    def variable(self) -> Variable:
        return Variable(name=self.feature.name, kind=self.kind, levels=self.feature.levels)


class Binned(NamedTuple):
    encodings: list[Encoding]
    columns: Columns
    bins: Octets  # (rows, columns): the training rows, then the holdout

    def basis(self, min_rows: int) -> str:
        """What trees are grown on. A policy that changes between attempts can change the bins."""
        bins = "".join(encoding.model_dump_json() for encoding in self.encodings)
        return hashlib.sha256(f"{min_rows} {bins}".encode()).hexdigest()


def bin_table(table: Table, features: list[Feature], training: int, spec: BoostedTrees) -> Binned:
    """All rows, in the bins of the first `training` rows."""
    signs = {table.find(name): sign for name, sign in spec.monotone_constraints.items()}
    training_rows, encodings = table.take(np.arange(training)), []
    for feature in features:
        levels = None if feature.levels is None else len(feature.levels)
        if levels is not None and signs.get(feature.name):
            raise SpecError(
                f"monotone_constraints= names {feature.name!r}, whose categories have no order. "
                "Give it as numbers, or drop the constraint."
            )
        binning = learn_binning(training_rows.values(feature), spec.max_bin, levels)
        encodings.append(Encoding(feature=feature, binning=binning, kind=kind_of(table, feature)))
    columns = Columns.of(
        [encoding.binning for encoding in encodings],
        [signs.get(feature.name, 0) for feature in features],
    )
    return Binned(encodings, columns, encode(table, encodings))


def kind_of(table: Table, feature: Feature) -> Kind:
    if feature.levels is not None:
        return "category"
    typed = table.column(feature.name).quantities
    return "date" if typed and typed.kind == "date" else "number"


def encode(table: Table, encodings: list[Encoding]) -> Octets:
    by_column = np.empty((len(encodings), table.rows), np.uint8)
    for bins, encoding in zip(by_column, encodings, strict=True):
        bins[:] = encoding.binning.apply(table.values(encoding.feature))
    return by_column.T.copy()


def scrambled(features: list[Feature], source: os.PathLike[str]) -> list[Feature]:
    """The columns, and each one's levels, in an order that tells nothing of their names.

    The order settles ties and column sampling, so it is keyed by the whole file and not drawn
    afresh: the same tables and seed then give the same model.
    """
    with Path(source).open("rb") as file:
        key = hashlib.file_digest(file, lambda: hashlib.sha256(b"column order")).digest()

    def place(*names: str) -> bytes:
        return hashlib.blake2b(repr(names).encode(), key=key).digest()

    def with_levels_scrambled(feature: Feature) -> Feature:
        levels = feature.levels and sorted(feature.levels, key=lambda x: place(feature.name, x))
        return Feature(name=feature.name, levels=levels)

    return sorted(map(with_levels_scrambled, features), key=lambda feature: place(feature.name))
