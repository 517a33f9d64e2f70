"""On a party's PYTHONPATH, this appends a line to $CROSSINGS for each message, for slow_link.py."""

import os

from unpooled.wire.link import Links

_file, _init = os.open(os.environ["CROSSINGS"], os.O_WRONLY | os.O_APPEND), Links.__init__


def _traced(links: Links, *args, **kwargs) -> None:
    _init(links, *args, **kwargs)
    observe = links.observe

    def note(crossing) -> None:
        os.write(
            _file, f"{links.me} {crossing.direction} {crossing.peer} {crossing.lane}\n".encode()
        )
        observe(crossing)

    links.observe = note


Links.__init__ = _traced
