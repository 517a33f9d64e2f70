"""Vertical linear models over tables that are split by columns, and the pooled truth."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from joined_tables import MODEL, only_result, spread
from support import run_task

from unpooled import Vertical
from unpooled.tasks.vertical import FitVerticalLinear, ReleaseLinear, ScoreLinear

FAMILIES = {
    "binary": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "regression": sm.families.Gaussian(),
}


class Joint:
    """A fit by the real roles, in threads. The label holder is "bank"."""

    def __init__(self, spec, frame, layout, home, data=None, columns_of=None, **options):
        self.home, self.sources = home, spread(frame, layout, home, lacking=0)
        self.data = Vertical(id="id", label="y", **(data or {}))
        task = FitVerticalLinear(spec=spec, data=self.data, columns_of=columns_of)
        self.report = only_result(run_task(task, self.sources, home, **options))

    def run(self, task, **options):
        return run_task(task, self.sources, self.home, job_id="1" * 32, **options)

    def release(self, to="bank"):
        return self.run(ReleaseLinear(model=MODEL, to=to))[to].model

    def scores(self, **options):
        found = only_result(self.run(ScoreLinear(model=MODEL, dataset="train"), **options))
        return pd.DataFrame(found.values, found.ids).sort_index()

    def piece(self, silo):
        return self.home / silo / "models" / f"{MODEL}.json"


def pooled(objective, y, terms, **options):
    """statsmodels' coefficients and standard errors, by term."""
    terms = sm.add_constant(terms.astype(float)).rename(columns={"const": "intercept"})
    scale = np.sqrt(np.square(terms).mean())
    fitted = sm.GLM(y, terms / scale, FAMILIES[objective], **options).fit(tol=1e-12)
    return pd.DataFrame({"coef": fitted.params / scale, "std_err": fitted.bse / scale})


def dummies(frame):
    """A term for each level but the first, and a gap's mean with a term for the gap."""
    terms = {}
    for name, column in frame.items():
        if column.dtype.kind in "if":
            terms[name] = column.fillna(column.mean())
            if column.isna().any():
                terms[f"{name}[missing]"] = column.isna()
        else:
            levels = sorted(set(column.str.lower()))[1:]
            terms |= {f"{name}[{level}]": column.str.lower() == level for level in levels}
    return pd.DataFrame(terms)


def distance(summary, truth):
    """The largest difference between coefficients, in standard errors."""
    assert sorted(summary.index) == sorted(truth.index)
    return ((summary.coef - truth.coef) / truth.std_err).abs().max(skipna=False)
