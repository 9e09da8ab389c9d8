"""Renders every HTML page. Templates lie beside the modules that use them, and escape every value."""

from functools import cache
from typing import TYPE_CHECKING

from sublet.adapters.display.text import counted, duration, number

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> str:
    """`template` is a path inside the package, such as `history/page/page.html`."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> "Environment":
    # A simulation that writes no report need not wait for this import.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("sublet", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters.update(counted=counted, duration=duration, number=number)
    return environment
