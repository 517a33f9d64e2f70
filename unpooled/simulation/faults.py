"""What goes wrong at chosen silos. No deployed party imports this."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
from pydantic import Field

from unpooled.arrays import Floats
from unpooled.simulation.splits import column
from unpooled.specs.base import Share, Spec
from unpooled.specs.data import Columns

if TYPE_CHECKING:
    import pandas as pd

_PATCHING = threading.Lock()


class Fault(Spec):
    """`flip` and `backdoor` change a `share` of the rows of these silos' dataset "train"."""

    _positional = "silos"

    silos: Columns
    dropout: float = Field(default=0.0, ge=0, le=1)  # the chance of missing each round
    scale: float = 1.0  # multiplies each update
    flip: str | None = None  # the label
    backdoor: dict[str, str | int | float | bool] = {}  # cells by column: a trigger and a label
    share: Share = 1.0

    def poisoned(
        self, table: "pd.DataFrame", everyone: "list[pd.DataFrame]", random: np.random.Generator
    ) -> "pd.DataFrame":
        """Flipping reverses the order of the values that the label has in `everyone`."""
        import pandas as pd  # slow to import

        chosen = random.permutation(len(table)) < round(self.share * len(table))
        table = table.copy()
        if self.flip:
            labels = pd.concat([column(each, self.flip) for each in everyone]).dropna()
            values = np.sort(np.asarray(labels.unique()))
            flipped = dict(zip(values, values[::-1], strict=True))
            cells = table[self.flip].astype(object)
            table[self.flip] = cells.mask(chosen, cells.map(flipped)).infer_objects()
        for name, value in self.backdoor.items():
            table[name] = column(table, name).astype(object).mask(chosen, value).infer_objects()
        return table


@contextmanager
def scaling(job: str, faults: Mapping[str, Fault]) -> Iterator[set[str]]:
    """Meanwhile, these silos scale their updates in this job, before any rule meets them.

    Gives the silos that had an update to scale.
    """
    scales = {(job, silo): fault.scale for silo, fault in faults.items() if fault.scale != 1}
    updating: set[str] = set()

    def outgoing(site: Any, update: Floats) -> Floats:
        updating.add(site.job.me)
        return update * scales.get((site.job.id, site.job.me), 1.0)

    with ExitStack() as stack:
        if scales:
            stack.enter_context(_PATCHING)
            stack.enter_context(mock.patch("horizontal.averaging.local.outgoing", outgoing))
        yield updating
