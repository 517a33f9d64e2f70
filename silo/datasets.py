"""From a dataset's name to a file that a role may read, with its digest in the audit log."""

import os
from dataclasses import replace
from pathlib import Path

from unpooled.errors import DataError, PolicyError, SpecError, StorageError
from unpooled.party.config import CONFIG_NAME, Dataset, SiloConfig
from unpooled.party.folder import Party
from unpooled.party.working import is_unchanged
from unpooled.source import Source, digest_of
from unpooled.specs.base import suggestion


def open_dataset(silo: Party[SiloConfig], working: Path, name: str, paid_for: bool) -> Source:
    """A private job has `paid_for` its own dataset."""
    datasets = silo.config.datasets
    if name not in datasets:
        raise SpecError(
            f"It has no dataset {name!r}.{suggestion(name, datasets)} "
            f"Name another, or have it added to [datasets] in its {CONFIG_NAME}."
        )
    if datasets[name].budget and not paid_for:
        raise PolicyError(
            f"Its dataset {name!r} has a privacy budget, so only private jobs may read it. "
            "Fit or describe Horizontal data with privacy=Privacy(epsilon=...)."
        )
    for other, dataset in datasets.items():
        if other != name and dataset.budget and _overlap(silo.folder, datasets[name], dataset):
            raise PolicyError(
                f"Its dataset {name!r} reads the rows of {other!r}, and so would get around that "
                f"one's privacy budget. Its operator should keep one of them in {CONFIG_NAME}."
            )
    source = locate(silo.folder, name, datasets[name], working)
    digest = digest_of(source)
    silo.audit.record("read", working.name, dataset=name, sha256=digest)
    if not is_unchanged(working / f"{name}.dataset", f"{digest} {source.columns}"):
        raise DataError(
            f"Dataset {name!r} has changed since the job began, so the job cannot go on. "
            "Submit a new one."
        )
    return replace(source, digest=digest)


def _overlap(folder: Path, one: Dataset, other: Dataset) -> bool:
    if one.path is None or other.path is None:
        return (one.url, one.query) == (other.url, other.query)
    a, b = ((folder / path.expanduser()).resolve() for path in (one.path, other.path))
    return a.is_relative_to(b) or b.is_relative_to(a)


def locate(folder: Path, name: str, dataset: Dataset, scratch: Path) -> Source:
    """A query's rows are written to `scratch`."""
    columns = None if dataset.columns == "all" else dataset.columns
    if dataset.path is None:
        from silo.queries import export  # slow to import, and files need none of it
        from unpooled.party.databases import parse_url

        path = scratch / f"{name}.parquet"
        try:
            export(parse_url(str(dataset.url), folder), str(dataset.query), columns, path)
        except (DataError, StorageError) as error:
            raise type(error)(f"Dataset {name!r}: {error}", detail=error.detail) from None
        return Source(path, columns)
    path = folder / dataset.path.expanduser()
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))  # a file or a folder
    except OSError as error:
        raise DataError(
            f"The file of dataset {name!r} cannot be read: {error.strerror}. "
            f"Its operator should check [datasets] in {CONFIG_NAME}.",
            detail=str(path),
        ) from None
    return Source(path, columns)
