"""What each kind of party reads from its config.toml."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, Field, field_validator, model_validator

from unpooled.errors import SpecError
from unpooled.party.identity import Pin
from unpooled.policy import Policy
from unpooled.privacy import Budget
from unpooled.specs import Name, Spec, suggestion
from unpooled.tasks import ALGORITHMS

CONFIG_NAME = "config.toml"
S = TypeVar("S", bound=Spec)


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def _check_address(address: str) -> str:
    host, _, port = address.rpartition(":")
    plain = host.isascii() and host.strip("[]").translate(dict.fromkeys(b".:-")).isalnum()
    if not (plain and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError("write it as host:port, such as unpooled.example.org:7443")
    return address


def _check_dialled(address: str) -> str:
    if host_of(address) in ("0.0.0.0", "::"):
        raise ValueError("nobody can dial that: give the machine's name or IP address")
    return address


def _check_url(url: str) -> str:
    # Part of the password would be taken for the host, and show in errors.
    if url.count("@") > 1:
        raise ValueError("write an @ in a user name or password as %40")
    return url


Address = Annotated[str, AfterValidator(_check_address)]
DatabaseUrl = Annotated[str, AfterValidator(_check_url)]


class Config(Spec):
    format: Literal[1] = 1
    name: Name
    coordinator: Annotated[Address, AfterValidator(_check_dialled)]
    pins: dict[Name, Pin] = {}

    @field_validator("pins", mode="before")
    @classmethod
    def _names_a_bad_pin(cls, pins: Any) -> Any:
        for name, pin in pins.items() if isinstance(pins, dict) else ():
            if not re.fullmatch("[0-9a-f]{64}", str(pin)):
                raise ValueError(f"{name} needs 64 hexadecimal digits, as its owner's `join` shows")
        return pins


class ServerConfig(Config):
    metrics_port: int | None = Field(default=None, ge=1, lt=2**16)  # on loopback


class Dataset(Spec):
    path: Path | None = None  # counts from the silo's folder
    url: DatabaseUrl | None = Field(default=None, repr=False, exclude=True)  # may hold a password
    query: str | None = None
    columns: tuple[str, ...] | Literal["all"]
    description: str = ""
    budget: Budget | None = None  # with one, only private jobs may read it

    @model_validator(mode="before")
    @classmethod
    def _lists_columns(cls, fields: Any) -> Any:
        columns = fields.get("columns") if isinstance(fields, dict) else "all"
        if columns != "all" and not (columns and isinstance(columns, list | tuple)):
            raise ValueError('list the columns that jobs may see, or write columns = "all"')
        return fields

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.url) != bool(self.query) or bool(self.path) == bool(self.url):
            raise ValueError("give either `path`, or `url` and `query`")
        return self


class SiloConfig(ServerConfig):
    datasets: dict[Name, Dataset] = {}
    policy: Policy = Policy()

    @field_validator("datasets", mode="before")
    @classmethod
    def _names_a_bad_dataset(cls, datasets: Any) -> Any:
        for name, fields in datasets.items() if isinstance(datasets, dict) else ():
            if isinstance(fields, dict):
                try:
                    Dataset(**fields)
                except SpecError as error:
                    raise SpecError(f"[datasets.{name}]: {_bare(error, Dataset)}") from None
        return datasets

    @model_validator(mode="after")
    def _knows_its_algorithms(self) -> Self:
        for name in set(self.policy.algorithms) - set(ALGORITHMS):
            hint = suggestion(name, ALGORITHMS)
            raise ValueError(f"{name!r} is no algorithm.{hint} They are: {', '.join(ALGORITHMS)}")
        return self


class CoordinatorConfig(ServerConfig):
    listen: Address | None = None  # by default, the address that the others dial
    database: DatabaseUrl | None = Field(
        default=None, repr=False
    )  # by default, SQLite in the folder
    grace_seconds: float = Field(default=20, gt=0)  # a job waits for an absent silo, then pauses
    stall_seconds: float = Field(default=6 * 3600, gt=0)  # a job may go with nothing sent


def read_toml(path: Path, kind: type[S]) -> S:
    try:
        return kind(**tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SpecError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except (ValueError, SpecError) as error:
        raise SpecError(f"{path}: {_bare(error, kind)}") from None


def _bare(error: Exception, kind: type[Spec]) -> str:
    """Without the name of a class, which whoever writes the file never sees."""
    return str(error).removeprefix(f"{kind.__name__}: ")
