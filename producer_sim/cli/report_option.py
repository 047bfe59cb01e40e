"""`--report FILE`, for every command that can write one."""

import click

from consumer.report.option import REPORT_FILE, writable_report

report_option = click.option(
    "--report",
    "report_path",
    type=REPORT_FILE,
    callback=writable_report,
    help="Write the result to this file too, as a self-contained HTML page.",
)
