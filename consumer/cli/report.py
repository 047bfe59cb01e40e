from pathlib import Path

import click

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.cli.edits import NAME, TIME_HELP, existing_record, parse_span
from consumer.cli.options import settings_options
from consumer.report.campaign import render
from consumer.report.findings import read_findings
from consumer.report.option import REPORT_FILE, writable_report
from consumer.report.page import write_page
from consumer.settings import Settings
from consumer.store import Store
from consumer.terminal import note


@click.command()
@click.argument("campaign", type=NAME, default=DEFAULT_CAMPAIGN)
@click.option("--since", metavar="TIME", help=f"{TIME_HELP}.  [default: the beginning]")
@click.option(
    "--output",
    type=REPORT_FILE,
    required=True,
    callback=writable_report,
    help="Where to write the HTML page.",
)
@settings_options
def report(settings: Settings, campaign: str, since: str | None, output: Path) -> None:
    """Write a page for a manager: which ad leads, what was gained, and whether to stop.

    It is one HTML file that loads nothing, so it can be sent by mail.
    """
    span, store = parse_span(since, None), Store(settings)
    findings = read_findings(store, campaign, existing_record(store, campaign), span)
    write_page(render(campaign, findings), output)
    note(f"wrote {output}")
