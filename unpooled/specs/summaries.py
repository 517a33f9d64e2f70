"""The settings of jobs that describe a table, and fit no predictor."""

from typing import Annotated, Literal

from pydantic import Field

from unpooled.specs.base import Spec, also


class Statistics(Spec):
    """What `describe` reports beyond counts, means and variances."""

    quantiles: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        default=(0.05, 0.25, 0.5, 0.75, 0.95), max_length=99
    )
    bins: int = Field(default=10, ge=2, le=100)  # about as many in each histogram
    cross: tuple[tuple[str, str], ...] = Field(default=(), max_length=100)  # pairs of columns


class Clustering(Spec):
    """What `cluster` groups, and into how many."""

    clusters: int = Field(ge=2, le=100)
    of: Literal["rows", "silos"] = "rows"
    local: int | None = Field(default=None, ge=1, le=100)  # of rows at each silo; or `clusters`
    seed: int = also("seed", "random_state", default=0, ge=0, lt=2**32)


class Bins(Spec):
    max_bin: int = Field(default=10, ge=2, le=100)  # for a column of numbers
