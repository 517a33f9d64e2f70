"""What a silo allows. Whatever it does not list waits for its operator, or is refused."""

from typing import Literal

from pydantic import Field

from unpooled.specs.base import Name, Spec

Disclosure = Literal[  # learned.py says what each gives away
    "open_trees",
    "metrics",
    "scores",
    "weight_of_evidence",
    "correlations",
    "reasons",
    "release",
    "new_roster",
    "dropouts",
    "updates",
    "site_terms",
    "silo_metrics",
    "centroids",
    "outside_models",
]


class Policy(Spec):
    analysts: tuple[Name, ...] = ()
    partners: tuple[Name, ...] = ()
    algorithms: tuple[str, ...] = ()
    disclosures: tuple[Disclosure, ...] = ()
    otherwise: Literal["ask", "refuse"] = "ask"  # the operator, about a job beyond the above
    plug_ins: tuple[Name, ...] = ()  # installed horizontal algorithms, by entry point
    min_rows: int = Field(default=10, ge=1)  # behind any published statistic, category or leaf
    max_rows_scored: int = Field(default=10_000_000, ge=0)  # in one job
    min_silos: int = Field(default=3, ge=2)  # in any sum
    min_key_bits: int = Field(default=2048, ge=2048)
