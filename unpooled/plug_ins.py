"""Code that an operator has installed. Whatever is sent or saved only names it."""

from importlib.metadata import entry_points
from typing import Any

from unpooled.errors import SpecError


def installed(group: str, name: str) -> Any:
    found = entry_points(group=group, name=name)
    if len(found) != 1:
        raise SpecError(
            f"It has {len(found) or 'no'} plug-ins named {name!r}. Its operator should install "
            f"one package with that entry point in the group {group!r}."
        )
    return found[name].load()
