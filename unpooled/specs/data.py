"""Which table a job uses at each silo, and how the silos' tables fit together."""

import datetime
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from unpooled.specs.base import Name, Spec

IdRule = Literal["case", "punctuation", "zeros"]
Columns = Annotated[tuple[str, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
Holdout = Annotated[float, Field(gt=0, lt=1)] | tuple[str, datetime.date]


class Data(Spec):
    """Which table to use at each silo, and what its columns mean."""

    _positional = "dataset"

    dataset: Name = "train"
    label: str | None = None
    positive: str | int | float | bool | None = None  # by default, the class that sorts last
    weight: str | None = None
    offset: str | None = None
    exclude: Columns = ()
    categorical: Columns = ()
    holdout: Holdout | None = None  # a share, or a date column and the first day held out
    silos: tuple[Name, ...] | None = None  # by default, all of the federation's
    key_bits: Literal[2048, 3072, 4096] = 2048


class Vertical(Data):
    """Tables about the same people, matched on the `id` column, or on several."""

    id: str | Annotated[tuple[str, ...], Field(min_length=1, max_length=10)]
    normalise: tuple[IdRule, ...] = ()  # differences between ids that all silos ignore
    disclosure: Literal["sealed", "open"] = "sealed"  # of boosted trees

    if TYPE_CHECKING:

        def __init__(
            self, dataset: str = "train", *, id: str | Iterable[str], **settings: Any
        ) -> None: ...

    @property
    def id_columns(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id


class Horizontal(Data):
    """Tables with the same columns, about different people."""

    aggregation: Literal["masks", "paillier"] = "masks"  # with Paillier, the first silo leads

    if TYPE_CHECKING:

        def __init__(self, dataset: str = "train", **settings: Any) -> None: ...
