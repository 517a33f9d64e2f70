"""What `unpooled-silo doctor` checks beyond what all parties do: the policy and the datasets."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from horizontal import plug_ins
from silo.datasets import locate
from unpooled import cluster
from unpooled.party import doctor
from unpooled.party.config import SiloConfig
from unpooled.party.doctor import Enrolled, Faults, Finding
from unpooled.party.folder import Party
from unpooled.specs.base import suggestion
from unpooled.tables import read


def examine(folder: Path) -> Iterator[Finding]:
    return doctor.examine(folder, "silo", SiloConfig, _own_checks)


def _own_checks(silo: Party[SiloConfig]) -> Iterator[Finding]:
    yield from doctor.membership(silo, partial(_as_enrolled, silo))
    yield from doctor.guarded("policy", _policy(silo))
    if silo.config.cluster:
        yield from doctor.guarded("cluster", _cluster(silo.config.cluster))
    if not silo.config.datasets:
        yield Finding("datasets", "warning", "There is none. Add one under [datasets].")
    for name in silo.config.datasets:
        yield from doctor.guarded(f"dataset {name}", _dataset(silo, name))


def _as_enrolled(silo: Party[SiloConfig], enrolled: Enrolled) -> Iterator[Finding]:
    if silo.name in enrolled and enrolled[silo.name].connected:
        yield Finding("agent", "ok", "It runs, and is connected.")
    else:
        yield Finding("agent", "warning", "It is not connected. Start it with `run`.")
    policy = silo.config.policy
    lists = (("analysts", policy.analysts, "analyst"), ("partners", policy.partners, "silo"))
    for setting, names, role in lists:
        for name in names:
            if name in enrolled and enrolled[name].role != role:
                message = (
                    f"`{setting}` lists {name}, which is no {role}. Move it to the other list."
                )
                yield Finding("policy", "failure", message)


def _policy(silo: Party[SiloConfig]) -> Iterator[Finding]:
    policy, pins = silo.config.policy, silo.config.pins
    faults: Faults = []
    for name in sorted({*policy.analysts, *policy.partners} - {silo.name, *pins}):
        hint = suggestion(name, pins) or " Add its line to [pins]."
        faults.append(("failure", f"It lists {name}, which is not pinned.{hint}"))
    if not (policy.analysts and policy.algorithms):
        fate = "waits for `approve`" if policy.otherwise == "ask" else "is refused"
        faults.append(("warning", f"`analysts` or `algorithms` is empty, so every job {fate}."))
    for name in policy.plug_ins:
        plug_ins.load(name)
    yield from doctor.or_ok("policy", faults, "Every party that it lists is pinned.")


def _cluster(address: str) -> Iterator[Finding]:
    with cluster.using(address):
        yield Finding("cluster", "ok", f"It answers, and its workers number {cluster.workers()}.")


def _dataset(silo: Party[SiloConfig], name: str) -> Iterator[Finding]:
    # A query's rows stay in the silo's folder here too.
    with tempfile.TemporaryDirectory(prefix="doctor-", dir=silo.folder) as scratch:
        source = locate(silo.folder, name, silo.config.datasets[name], Path(scratch))
        too_large = silo.config.cluster and source.path.is_dir()  # perhaps, for this process
        table = read(source, only=() if too_large else None)
        missing = [column for column in source.columns or () if not table.find(column)]
        names = read(source.path, only=()).names if missing else []
    faults: Faults = [
        ("failure", f"It has no column {column!r}.{suggestion(column, names)} Mend `columns`.")
        for column in missing
    ]
    if table.rows < silo.config.policy.min_rows:
        faults.append(("warning", f"Its {table.rows} rows are fewer than `min_rows`."))
    shape = f"Jobs see {table.rows:,} rows of {len(table.names):,} columns."
    yield from doctor.or_ok(f"dataset {name}", faults, shape)
