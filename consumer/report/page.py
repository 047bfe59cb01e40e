"""Fills a page's template. It has no script and loads nothing, so it can be sent by mail."""

from pathlib import Path

from consumer.errors import InputError
from consumer.report import charts
from consumer.report.content import number

_PACKAGE = "consumer.report"


def fill(template: str, package: str = _PACKAGE, **values: object) -> str:
    """A template of another package may use those of this one."""
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(each) for each in (package, _PACKAGE)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = number
    templates.globals.update(SIDE=charts.SIDE, LEADERS=charts.LEADERS)
    return templates.get_template(template).render(values)


def write_page(page: str, path: Path) -> None:
    try:
        path.write_text(page, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write the report to {path}: {error.strerror}") from None
