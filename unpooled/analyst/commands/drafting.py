"""A first job file for one's own tables, with defaults that suit them."""

import itertools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tomli_w

from unpooled.errors import SpecError
from unpooled.files import write_private
from unpooled.specs.base import Objective, suggestion

if TYPE_CHECKING:
    from unpooled.tables import Table

_FEW_VALUES = 10
_ROWS_OF_ITS_OWN = 30  # held out at each silo, before its own metrics say anything
# Each sealed tree is a long exchange, so there are fewer and bolder ones than by default.
_VERTICAL_TREES = {"n_estimators": 30, "max_depth": 4, "learning_rate": 0.25}


def draft(
    files: list[Path],
    kind: str,
    objective: Objective | None,
    data: dict[str, Any],
    trees: int | None = None,
) -> dict[str, Any]:
    """`data` has the label and the holdout. Whether the job is vertical shows in the headers."""
    from unpooled.tables import read  # slow to import
    from unpooled.tables.cells import fold

    if len(files) < 2:
        raise SpecError(
            "Name two or more files: one for each silo. To cut one table into silos, give "
            "`unpooled fit` a job file with a `table` in [simulation]."
        )
    if trees and kind not in ("boosted_trees", "random_forest"):
        raise SpecError(f"--trees is for boosted_trees and random_forest, not a {kind}.")
    label, ids = data["label"], data.pop("id", [])
    tables = [read(file, only=[label]) for file in files]
    headers = [set(map(fold, table.names)) for table in tables]
    if not (labelled := [table for table in tables if table.find(label)]):
        names = [name for table in tables for name in table.names]
        raise SpecError(f"No file has a column {label!r}.{suggestion(label, names)}")
    spec: dict[str, Any] = {}
    if kind != "scorecard":
        spec["objective"] = objective or _objective(labelled, label)
    if trees:
        spec["n_estimators"] = trees
    job: dict[str, Any] = {"silos": dict(zip(_silo_names(files), files, strict=True))}
    if ids and any(header != headers[0] for header in headers):
        spec = _VERTICAL_TREES | spec if kind == "boosted_trees" else spec
        return job | {"vertical": {"id": ids} | data, kind: spec}
    if len(labelled) < len(tables):
        shared = ", ".join(sorted(set.intersection(*headers))[:5]) or "no column"
        raise SpecError(
            f"Only some files have {label!r}. If they are about the same people, name the column "
            f"that matches their rows with --id. They share {shared}."
        )
    data["exclude"] = [*data.get("exclude", []), *ids]
    by_silo = min(table.rows for table in tables) * data["holdout"] >= _ROWS_OF_ITS_OWN
    evaluation = {"alone": "linear" if "linear" in kind else "xgboost", "by_silo": by_silo}
    return job | {"horizontal": data, kind: spec, "evaluation": evaluation}


def write(job: dict[str, Any], folder: Path | None) -> Path:
    """In a new folder, so that no earlier model or edited job file is lost."""
    numbered = (Path(f"run-{number}") for number in itertools.count(1))
    path = (folder or next(free for free in numbered if not free.exists())) / "job.toml"
    if path.exists():
        raise SpecError(f"{path} exists. Run it with `unpooled fit`, or give another --out.")
    start = path.parent.resolve()
    silos = {silo: os.path.relpath(file.resolve(), start) for silo, file in job["silos"].items()}
    write_private(path, tomli_w.dumps(job | {"silos": silos}).encode())
    return path


def _objective(tables: "list[Table]", label: str) -> Objective:
    from unpooled.tables.cells import missing_levels

    values = {level for table in tables for level in table.levels(label)[0]}
    values -= missing_levels(values)
    if len(values) <= 2:
        return "binary"
    if any(table.column(label).quantities is None for table in tables):
        return "multiclass"
    if len(values) <= _FEW_VALUES:
        raise SpecError(
            f"{label!r} holds {len(values)} different numbers, which may be classes, counts or "
            "amounts. Give --objective multiclass, poisson or regression."
        )
    return "regression"


def _silo_names(files: list[Path]) -> list[str]:
    """After the files, or else their folders, or else numbered."""
    for words in ([f.name.split(".")[0] for f in files], [f.absolute().parent.name for f in files]):
        names = [re.sub("[^A-Za-z0-9_]+", "-", word).strip("-_")[:63] for word in words]
        if len({name.lower() for name in names} - {"", "analyst", "coordinator"}) == len(files):
            return names
    return [f"silo-{number + 1}" for number in range(len(files))]
