"""Loads and renders the Jinja templates of generated Python source."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_template(template: str, package: str = "qtlc.targets", **values: object) -> str:
    """Render the file `template` from the `templates/` directory of `package` with `values`."""
    return _get_environment(package).get_template(template).render(**values).rstrip() + "\n"


@cache
def read_template(template: str) -> str:
    """Return the unrendered text of the file `template` in `qtlc/targets/templates/`."""
    return PackageLoader("qtlc.targets").get_source(_get_environment("qtlc.targets"), template)[0]


@cache
def _get_environment(package: str) -> Environment:
    return Environment(loader=PackageLoader(package), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
