"""What each kind of party reads from its config.toml."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import charset_normalizer
from pydantic import AfterValidator, Field, field_validator, model_validator

from unpooled.cluster import is_protected
from unpooled.errors import SpecError
from unpooled.party.identity import Pin, is_pin
from unpooled.policy import Policy
from unpooled.specs.base import Name, Spec, suggestion
from unpooled.specs.privacy import Budget
from unpooled.tasks import ALGORITHMS

CONFIG_NAME = "config.toml"
S = TypeVar("S", bound=Spec)
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # as editors save it, on Windows too
_SLIPS = [  # the first whose marks are on a line that TOML refuses
    ("“”‘’„", "Use straight quotes."),
    ("\\", "Write / in a path, or put it in 'single quotes'."),
    ("=", 'Give each key once, text in "quotes", and numbers and flags like 0.5 and true.'),
]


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


def _check_cluster(address: str) -> str:
    if not is_protected(address):
        raise ValueError(
            "write it as tls://host:port. It sees the silo's data, so tcp:// is for loopback only"
        )
    return address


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
            if not is_pin(str(pin)):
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
    cluster: Annotated[str, AfterValidator(_check_cluster)] | None = None  # a Dask scheduler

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
    database: DatabaseUrl | None = Field(default=None, repr=False)  # or else SQLite in the folder
    grace_seconds: float = Field(default=20, gt=0)  # a job waits for an absent silo, then pauses
    stall_seconds: float = Field(default=6 * 3600, gt=0)  # a job may go with nothing sent


def read_toml(path: Path, kind: type[S]) -> S:
    try:
        found = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=1)
        return kind(**tomllib.loads(text := str(found.best())))
    except OSError as error:
        raise SpecError(f"{path} cannot be read: {error.strerror}. Check the path.") from None
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"line (\d+)", str(error))
        typed = text.split("\n")[int(line[1]) - 1 if line else -1]
        advice = next((words for marks, words in _SLIPS if set(marks) & set(typed)), "")
        raise SpecError(f"{path}: {error}. {advice}".strip()) from None
    except (ValueError, SpecError) as error:
        raise SpecError(f"{path}: {_bare(error, kind)}") from None


def _bare(error: Exception, kind: type[Spec]) -> str:
    """With a table's name in place of a class's, which whoever writes the file never sees."""
    tables = {name.title().replace("_", ""): f"[{name}]" for name in kind.model_fields}
    text = str(error).removeprefix(f"{kind.__name__}: ")
    return re.sub(r"^(\w+?)(Table)?(?=: )", lambda name: tables.get(name[1], name[0]), text)
