"""Horizontal jobs over DataFrames, with every party a thread."""

import tempfile
from pathlib import Path
from typing import ClassVar

import numpy as np
from support import run_task

from unpooled import Horizontal
from unpooled.tables import write_parquet
from unpooled.tasks.horizontal import HorizontalTask


def spread(frame, silos=3, seed=0):
    """The rows, shuffled and cut at random places."""
    random = np.random.default_rng(seed)
    cuts = np.sort(random.choice(np.arange(1, len(frame)), silos - 1, replace=False))
    parts = np.split(random.permutation(len(frame)), cuts)
    return {f"s{number}": frame.iloc[rows] for number, rows in enumerate(parts)}


def run(task, tables, home=None, **options):
    """The driver's result. `tables` holds a DataFrame or a path for each silo."""
    # After one party fails, the others may still be writing.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        sources = {}
        for silo, table in tables.items():
            path = table if isinstance(table, Path) else Path(scratch) / f"{silo}.parquet"
            if path is not table:
                write_parquet(table, path)
            sources[silo] = {"train": path}
        results = run_task(task, sources, home or Path(scratch), **options)
    (result,) = [result for result in results.values() if result is not None]
    return result


class Trial(HorizontalTask):
    algorithm: ClassVar[str] = "horizontal_support:on_trial"


on_trial = None


def drive(algorithm, driver, tables, data=None, **options):
    """Run a function of the Silos, with an algorithm's steps."""
    global on_trial
    on_trial = type(algorithm)(algorithm)
    on_trial.driver(lambda silos, task: [driver(silos)])
    return run(Trial(data=data or Horizontal()), tables, **options)[0]
