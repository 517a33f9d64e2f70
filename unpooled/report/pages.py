"""Self-contained HTML pages. Whatever a template is given stays text."""

from collections.abc import Iterator

import jinja2

from unpooled.text import printable


def render(template: str, **values: object) -> Iterator[str]:
    """`template` counts from the package's folder."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unpooled", ""),
        autoescape=True,
        # What a macro returns is a subclass of str, and is markup already.
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["part"] = lambda part, kind: type(part).__name__ == kind
    return environment.get_template(template).generate(values)
