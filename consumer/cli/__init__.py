"""`adlever`: one module for each command."""

import click

from consumer.terminal import Commands

cli = Commands(
    name="adlever",
    help="Decide which ad to show, learning from impressions and clicks in Kafka.",
    epilog="Settings come from flags or ADLEVER_* variables: `adlever worker --help` lists them.",
    package=__name__,
    summaries={
        "init": "Create the Kafka topics.",
        "worker": "Run the service: count events and answer requests.",
        "ads": "Add, pause, resume, retire and merge ads.",
        "campaigns": "List, configure, repair, export and apply campaigns, and undo changes.",
        "select": "Ask a worker which ad to show.",
        "stats": "Show a campaign's counts, rates and chances, now or over time.",
        "report": "Write a page on a campaign for a manager.",
        "doctor": "Check the settings, Kafka, Redis and the workers.",
        "store": "Go on after counting has stopped, or count again.",
    },
)
click.version_option(package_name="adlever")(cli)


def main() -> None:
    cli(prog_name="adlever")
