"""What `stats --by` shows. A year of 1,000 ads is 365,000 lines, so this works on whole columns."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np

from consumer.ledger.orders import format_value
from consumer.ledger.periods import Resolution
from consumer.ledger.rows import Integers, Rows
from consumer.terminal import plain
from consumer.times import format_end, format_s
from consumer.views.sold import Sold, Totals, total, with_sales
from consumer.views.spans import Period

_GAP = "  "
_NO_RATE = -1


class _AdCounts(Sold, gc=False):
    ad: str
    impressions: int
    clicks: int


def periods_as_json(
    rows: Rows, periods: list[Period], ads: list[str], sales: Totals | None
) -> list[dict[str, Any]]:
    names = np.array(ads, object)

    def as_json(period: Period) -> dict[str, Any]:
        own = rows.where(period.rows)
        columns = (column.tolist() for column in (names[own.tally], *own.sums))
        lines = list(map(_AdCounts, *columns))
        if sales:
            lines = with_sales(lines, (sales[0][period.rows], sales[1][period.rows]))
        return (
            {"period": period.resolution.name.lower()}
            | {"since": format_end(period.since_s), "until": format_s(period.until_s)}
            | {"impressions": int(own.impressions.sum()), "clicks": int(own.clicks.sum())}
            | (total(lines) if sales else {})
            | {"ads": lines}
        )

    return list(map(as_json, periods))


def print_periods(rows: Rows, periods: list[Period], ads: list[str], sales: Totals | None) -> None:
    """A line for each period and ad that has counts."""
    since_header, since = _padded("since", [format_end(each.since_s) or "-" for each in periods])
    kind_header, kinds = _padded("period", list(map(_kind, periods)))
    ad_header, names = _padded("ad", list(map(plain, ads)))
    basis_points = np.rint(rows.clicks * 1e4 / np.maximum(rows.impressions, 1)).astype(np.int64)
    figures: list[tuple[str, Integers, Callable[[int], str]]] = [
        ("impressions", rows.impressions, "{:,}".format),
        ("clicks", rows.clicks, "{:,}".format),
        ("rate", np.where(rows.impressions > 0, basis_points, _NO_RATE), _rate),
    ]
    if sales:
        figures += [("conversions", sales[0], "{:,}".format), ("value", sales[1], format_value)]
    columns = [*(_numbers(*each) for each in figures[:-1]), _numbers(*figures[-1], end="\n")]
    headers = (header for header, _ in columns)
    click.secho("".join([since_header, kind_header, ad_header, *headers]).rstrip(), bold=True)
    for period, start in zip(periods, since + kinds, strict=True):
        own = period.rows
        cells = np.empty((own.stop - own.start, 2 + len(columns)), object)
        cells[:, 0], cells[:, 1] = start, names[rows.tally[own]]
        for number, (_, column) in enumerate(columns, 2):
            cells[:, number] = column[own]
        sys.stdout.write("".join(cells.ravel().tolist()))


def _kind(period: Period) -> str:
    name = period.resolution.name.lower()
    return "52 weeks" if period.resolution == Resolution.YEAR else name


def _rate(basis_points: int) -> str:
    return "-" if basis_points == _NO_RATE else f"{basis_points / 100:.2f}%"


def _padded(header: str, texts: Sequence[str]) -> tuple[str, np.ndarray]:
    from rich.cells import cell_len

    width = max(map(cell_len, [header, *texts]))
    first, *cells = (text + " " * (width - cell_len(text)) + _GAP for text in [header, *texts])
    return first, np.array(cells, object)


def _numbers(
    header: str, values: Integers, spell: Callable[[int], str], end: str = _GAP
) -> tuple[str, np.ndarray]:
    """Each distinct value is formatted once."""
    distinct, places = np.unique(values, return_inverse=True)
    texts = [header, *map(spell, distinct.tolist())]
    width = max(map(len, texts))
    first, *cells = (text.rjust(width) + end for text in texts)
    return first, np.array(cells, object)[places]
