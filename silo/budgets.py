"""What private jobs have cost each dataset, and whether its budget covers one more."""

import math
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import NonNegativeFloat, ValidationError

from horizontal.private.accounting import epsilon_of, rho_of
from unpooled.arrays import Record
from unpooled.errors import PolicyError, StorageError
from unpooled.files import write_private
from unpooled.party.config import SiloConfig
from unpooled.party.folder import Party
from unpooled.specs.privacy import Budget
from unpooled.tasks.horizontal import PrivateTask


class Ledger(Record):
    format: Literal[1] = 1
    paid: dict[str, NonNegativeFloat] = {}  # ρ, by job


class Balance(Record):
    dataset: str
    budget: float | None
    delta: float
    spent: float
    next_job: float | None  # the largest ε that one more job may have
    jobs: int

    def __str__(self) -> str:
        spent = f"{self.dataset}: ε = {self.spent:g} spent, at δ = {self.delta:g}"
        if self.budget is None:
            return f"{spent}. It has no budget, so jobs without privacy may read it too."
        return f"{spent}, of {self.budget:g}. One more job may have ε = {self.next_job:g}."


def check(silo: Party[SiloConfig], job: str, task: PrivateTask) -> Ledger:
    """Refuse a job whose whole cost the budget does not cover."""
    name, privacy = task.data.dataset, task.privacy
    ledger, dataset = _read(silo, name), silo.config.datasets.get(name)
    if dataset is None or (budget := dataset.budget) is None:
        return ledger
    if budget.noise == "full" and privacy.noise != "full":
        raise PolicyError(f'The budget of its dataset {name!r} needs Privacy(noise="full").')
    others = math.fsum(rho for other, rho in ledger.paid.items() if other != job)
    left = rho_of(budget.epsilon, budget.delta) - others
    if rho_of(privacy.epsilon, privacy.delta) > left:
        most = _rounded_down(epsilon_of(max(left, 0), privacy.delta))
        raise PolicyError(
            f"The privacy budget of its dataset {name!r} does not cover ε = {privacy.epsilon:g}: "
            + (f"ask for {most:g} or less." if most else "it is spent. Use another dataset.")
        )
    return ledger


def charge(silo: Party[SiloConfig], job: str, task: PrivateTask, share: float) -> None:
    """Raise what the job has paid to this share of its cost. On disk before it returns."""
    name, privacy = task.data.dataset, task.privacy
    path, rho = _path(silo, name), share * rho_of(privacy.epsilon, privacy.delta)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        paid = check(silo, job, task).paid
        if rho <= paid.get(job, 0):
            return
        paid = paid | {job: rho}
        epsilon, total = (epsilon_of(r, privacy.delta) for r in (rho, math.fsum(paid.values())))
        facts = {"epsilon": round(epsilon, 4), "spent": round(total, 4), "delta": privacy.delta}
        silo.audit.record("charged", job, dataset=name, rho=rho, **facts)
        write_private(path, Ledger(paid=paid).model_dump_json().encode())


def balance(silo: Party[SiloConfig], name: str) -> Balance:
    budget, paid = silo.config.datasets[name].budget, _read(silo, name).paid
    delta, spent = (budget or Budget(1)).delta, math.fsum(paid.values())
    left = max(0, rho_of(budget.epsilon, delta) - spent) if budget else None
    return Balance(
        dataset=name,
        budget=budget.epsilon if budget else None,
        delta=delta,
        spent=round(epsilon_of(spent, delta), 4),
        next_job=None if left is None else _rounded_down(epsilon_of(left, delta)),
        jobs=len(paid),
    )


def _rounded_down(epsilon: float) -> float:
    return math.floor(100 * epsilon + 1e-9) / 100


def _read(silo: Party[SiloConfig], name: str) -> Ledger:
    path = _path(silo, name)
    try:
        return Ledger.model_validate_json(path.read_bytes()) if path.exists() else Ledger()
    except ValidationError as error:
        raise StorageError(
            f"The privacy ledger of its dataset {name!r} is damaged or from a later version. "
            "Its operator must restore it, or upgrade.",
            detail=f"{path}: {error}",
        ) from None


def _path(silo: Party[SiloConfig], name: str) -> Path:
    return silo.folder / "budgets" / f"{name}.json"
