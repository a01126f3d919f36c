"""HTML rendering with Jinja. Autoescaping is always on, because templates show users' text."""

import functools
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def render_template(template_name: str, package: str = "diptych", **context: Any) -> str:
    """Render a template from the `templates` directory of `package`.

    The template can extend "base.html", which has the blocks `title`, `style` and `body`.
    """
    return _get_environment(package).get_template(template_name).render(**context)


@functools.cache
def _get_environment(package: str) -> Environment:
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("diptych")])
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
