"""Rows of ad, impressions and clicks. Rows of the same ad, such as one for each day, add up."""

import re
import unicodedata

from consumer.campaigns import DEFAULT_CAMPAIGN
from producer_sim.readers import cells
from producer_sim.readers.ads import Catalogue, check_guess
from producer_sim.readers.columns import Columns, Role, key, settle
from producer_sim.readers.contents import Totals
from producer_sim.readers.sums import Line, without_sums
from producer_sim.readers.table import Row, Table

_GROUPED = re.compile(
    r"([1-9]\d{0,2}([,. '\N{RIGHT SINGLE QUOTATION MARK}])(?:\d{2,3}\2)*\d{3})(?:(?!\2)[.,]0+)?"
)
_AVERAGE = ("average", "avg", "mean")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]000")
"""As counts are whole, only one such as 1.000 depends on the decimal mark."""


def read_totals(table: Table) -> Totals:
    columns = settle(table, needed=["ad", "impressions", "click"], optional=["campaign"])
    rows = _with_figures(table, columns)
    ad, keep = columns["ad"], table.options.keep_sums
    names = [row[ad] for _, row in rows]
    # Averages need not be whole, so what is plainly no ad goes before any count is read.
    closing = [row for row in rows[1:][-2:] if names.count(row[1][ad]) == 1]
    averages = [row for row in closing if not keep and key(row[1][ad]) in _AVERAGE]
    labelled = {n for n, row in rows if cells.is_blank(row[ad]) and cells.is_labelled_total(row)}
    lines = _lines(table, columns, [r for r in rows if r[0] not in labelled and r not in averages])
    lines = lines if keep else without_sums(table, columns, lines)
    table.left_out({row[0] for row in rows} - {line.row[0] for line in lines}, "of totals")
    lost = sorted(set(map(str.strip, names)) - {line.ad for line in lines} - cells.BLANKS)
    if doubtful := [x for x in lost if not cells.says_total(x)] or [x for x in lost if " " in x]:
        table.notes.append(f"if {cells.quoted(doubtful[0])} is an ad, give --keep-sums")
    check_guess(table, columns, [line.row[1] for line in lines])
    catalogue = Catalogue(table, columns)
    for line in lines:
        catalogue.add(*line)
    campaigns = catalogue.campaigns()
    return Totals(catalogue.describe("totals"), campaigns)


def _with_figures(table: Table, columns: Columns) -> list[Row]:
    """Leave out footnotes, and days on which an ad was not shown."""
    every = list(table.filled_rows())
    counts = columns["impressions"], columns["click"]
    rows = [row for row in every if not cells.all_blank(row[1][i] for i in counts)]
    number, last = every[-1]
    follows_ad = rows and rows[-1][0] == number - 1 and not cells.is_labelled_total(rows[-1][1])
    if follows_ad and last[counts[0]] == cells.ABSENT:
        raise table.fault(every[-1], counts[0], "is not a whole count; was the file cut off?")
    table.left_out({row[0] for row in every} - {row[0] for row in rows}, "without figures")
    return rows


def _lines(table: Table, columns: Columns, rows: list[Row]) -> list[Line]:
    shown = [row[columns["impressions"]].strip() for _, row in rows]
    clicked = [row[columns["click"]].strip() for _, row in rows]
    mark = table.options.decimal_mark or _decimal_mark(shown, clicked)
    # Some reports leave a cell empty for no clicks. One that also writes 0 has a hole.
    written = [cells.number(c) for c, n in zip(clicked, shown, strict=True) if cells.number(n) != 0]
    blank_is_zero = 0 not in written and not cells.all_blank(clicked)

    def count(row: Row, role: Role) -> int:
        text = unicodedata.normalize("NFKC", row[1][columns[role]]).strip()
        if mark is None and _EITHER.fullmatch(text):
            raise table.fault(row, columns[role], cells.EITHER_MARK)
        if (grouped := _GROUPED.fullmatch(text)) and grouped[2] != mark:
            text = re.sub(r"\D", "", grouped[1])
        value = cells.number(text)
        if value is None or not 0 <= value <= 10**13 or not value.is_integer():
            problem = f"is not a whole count; mend it, or name another {table.flag(role)}"
            raise table.fault(row, columns[role], problem)
        return int(value)

    lines = []
    for row, click in zip(rows, clicked, strict=True):
        impressions, ad = count(row, "impressions"), row[1][columns["ad"]].strip()
        is_zero = cells.is_blank(click) and (blank_is_zero or not impressions)
        campaign = row[1][columns["campaign"]] if "campaign" in columns else DEFAULT_CAMPAIGN
        clicks = 0 if is_zero else count(row, "click")
        lines.append(Line(row, campaign, "" if cells.is_blank(ad) else ad, impressions, clicks))
    return lines


def _decimal_mark(shown: list[str], clicked: list[str]) -> str | None:
    """Learn whether the mark in 1.000 is a decimal one from how the other counts are written."""
    texts = shown + clicked if any(map(_EITHER.fullmatch, shown)) else clicked
    mark = min((text[-4] for text in texts if _EITHER.fullmatch(text)), default=None)
    plain = [text for text in texts if text[:1].isdigit() and not _EITHER.fullmatch(text)]
    if mark is None or any(mark in text and not _GROUPED.fullmatch(text) for text in plain):
        return mark
    # Whatever wrote 5 as 5.000 would have written every count with its three noughts.
    return "." if mark == "," else "," if plain else None
