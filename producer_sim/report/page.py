"""The page about a run."""

from pathlib import Path

from consumer.report.page import fill, write_page
from producer_sim.report import charts
from producer_sim.report.content import Report


def write_report(report: Report, path: Path) -> None:
    write_page(render(report), path)


def render(report: Report) -> str:
    has_ads = len(report.ads) and report.checkpoints
    return fill(
        "run.html",
        "producer_sim.report",
        title=report.title,
        notes=report.notes,
        report=report,
        intervals_axis=report.intervals and charts.intervals_axis(report.intervals),
        clicks=charts.clicks_chart(report.curves) if report.curves else None,
        ads=charts.ads_chart(report.ads, report.checkpoints) if has_ads else None,
        preferred_clicks=report.preferences and charts.clicks_chart(report.preferences.curves),
    )
