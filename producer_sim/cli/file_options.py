"""The flags that say how to read a file, for every command that reads one."""

import functools
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

import click

from consumer.campaigns import Rules
from consumer.cli.rule_options import parse_changes
from producer_sim.readers.options import Kind, ReadOptions

_COLUMNS = {
    "click": "The column of clicks: 0, 1 or a time in a log, a count in totals.",
    "impressions": "The column of impression counts, in totals.",
    "campaign": "The column that names the campaign; `none` for one campaign.",
    "id": "The column of impression ids; `none` to count every row.",
    "time": "The column of times; `none` for the file's order.",
    "propensity": "The column of the probability with which the ad was shown.",
    "position": "The column of the slot in which the ad was shown.",
    "value": "Log: the column of each order's value, empty or 0 where there was no order.",
}

_OPTIONS = [
    click.option("--kind", type=click.Choice(get_args(Kind)), help="What the file holds."),
    click.option(
        "--ad-column",
        metavar="NAME",
        multiple=True,
        help="The column that names the ad; repeat it for an ad of several. "
        "With no header, columns are called 1, 2, 3...",
    ),
    *(
        click.option(f"--{role}-column", metavar="NAME", help=text)
        for role, text in _COLUMNS.items()
    ),
    click.option("--click-value", metavar="CELL", help="Log: the cell that means a click."),
    click.option("--keep-sums", is_flag=True, help="Totals: keep a row that is the sum of others."),
    click.option("--time-format", metavar="FORMAT", help="Such as '%d/%m/%Y %H:%M'."),
    click.option("--encoding", metavar="NAME", help="Such as cp1251 or shift_jis."),
    click.option("--separator", metavar="CHARACTER", help="Between cells, such as ';' or tab."),
    click.option("--decimal-mark", type=click.Choice([".", ","]), help="Tells 1.000 from 1,000."),
    click.option(
        "--clicks",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A file of clicks, joined to the log by impression id.",
    ),
    click.option("--clicks-id-column", metavar="NAME", help="That file's column of ids."),
    click.option("--clicks-time-column", metavar="NAME", help="That file's column of times."),
]


def _features(context: click.Context, option: click.Parameter, text: str | None) -> tuple[str, ...]:
    return Rules(**parse_changes({"features": text})).features


features_option = click.option(
    "--features",
    metavar="NAME,...",
    callback=_features,
    help="Log: the columns that make each impression's context, such as device,country.",
)


def file_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags, and pass them to `command` as one argument, `read_options`."""

    @functools.wraps(command)
    def gather(*args: Any, **flags: Any) -> None:
        first, *more = flags["ad_column"] or [None]
        flags |= {"ad_column": first, "more_ad_columns": tuple(more)}
        # Features are a campaign's rule too, so each command has its own flag for them.
        names = [field.name for field in fields(ReadOptions) if field.name != "features"]
        chosen = {name: flags.pop(name) for name in names}
        command(*args, read_options=ReadOptions(**chosen), **flags)

    decorated: Callable[..., None] = gather
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
