"""Fills the HTML templates in resources/pages. Every value is escaped."""

import jinja2

from . import paths
from .colours import DARK, LIGHT


def render_page(name: str, **values: object) -> bytes:
    loader = jinja2.FileSystemLoader(paths.resource("pages"))
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template(name).render(light=LIGHT, dark=DARK, **values).encode()
