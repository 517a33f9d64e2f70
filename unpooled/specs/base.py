"""What all specs share: names, and mistakes told in plain words."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AliasChoices, ConfigDict, Field, ValidationError

from unpooled.arrays import Record
from unpooled.errors import SpecError

Objective = Literal["binary", "multiclass", "regression", "poisson"]
_NAME = r"^[A-Za-z0-9][A-Za-z0-9_-]{0,62}$"  # safe in a certificate and as a folder's name
Name = Annotated[str, Field(pattern=_NAME)]
Share = Annotated[float, Field(gt=0, le=1)]


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing where no known word is close."""
    by_folded = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def check_names(what: str, names: Iterable[object]) -> None:
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(_NAME, name):
            shown = repr(name[:70]) if isinstance(name, str) else f"A {type(name).__name__}"
            raise SpecError(f"{shown} is no {what} name. Use up to 63 of A-Z, a-z, 0-9, _ and -.")


class Spec(Record):
    """A record that people type, so mistakes raise a SpecError in plain words."""

    model_config = ConfigDict(allow_inf_nan=False)
    _positional: ClassVar[str] = ""

    def __init__(self, *first: Any, **fields: Any) -> None:
        name = type(self).__name__
        if len(first) > bool(self._positional) or (first and self._positional in fields):
            raise SpecError(f"{name}: give all values but the first by name, and each once.")
        try:
            super().__init__(**dict(zip([self._positional], first, strict=False)), **fields)
        except ValidationError as error:
            problems = dict.fromkeys(self._describe(problem) for problem in error.errors())
            raise SpecError(f"{name}: {' '.join(problems)}") from None

    @classmethod
    def _describe(cls, problem: Any) -> str:
        key = str(problem["loc"][0]) if problem["loc"] else ""
        if problem["type"] == "extra_forbidden":
            aliases = {
                str(alias): field
                for field, info in cls.model_fields.items()
                for alias in getattr(info.validation_alias, "choices", [field])
            }
            if key in aliases:
                return f"{key!r} is another name for {aliases[key]!r}: give it once."
            return f"{key!r} is no known setting.{suggestion(key, aliases)}"
        if key == "holdout":
            return "'holdout' is a share such as 0.2, or a date column and the first day held out."
        message = problem["msg"].removeprefix("Value error, ").rstrip(".")
        return f"{key!r}: {message}." if key else f"{message}."


def also(*names: str, **rules: Any) -> Any:
    """A field under XGBoost's and LightGBM's names for it. The first is ours."""
    return Field(validation_alias=AliasChoices(*names), **rules)
