"""Fills the page's template. It has no script and loads nothing, so it can be sent by mail."""

from pathlib import Path

from consumer.errors import InputError
from producer_sim.report import charts
from producer_sim.report.content import Report


def write_report(report: Report, path: Path) -> None:
    try:
        path.write_text(render(report), encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write the report to {path}: {error.strerror}") from None


def render(report: Report) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("producer_sim.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = _number
    templates.globals.update(SIDE=charts.SIDE, LEADERS=charts.LEADERS)
    has_ads = len(report.ads) and report.checkpoints
    return templates.get_template("page.html").render(
        report=report,
        clicks=charts.clicks_chart(report.curves) if report.curves else None,
        ads=charts.ads_chart(report.ads, report.checkpoints) if has_ads else None,
        preferred_clicks=report.preferences and charts.clicks_chart(report.preferences.curves),
    )


def _number(value: float, unit: str = "count") -> str:
    """Keep whole numbers whole, and three significant digits of the rest."""
    if unit == "rate":
        return f"{_number(100 * value)}%"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
