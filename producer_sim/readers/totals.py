"""Rows of ad, impressions and clicks. Rows of the same ad, such as one for each day, add up."""

from collections import Counter

import numpy as np

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.errors import InputError
from producer_sim.readers import catalogue, cells
from producer_sim.readers.catalogue import Pair
from producer_sim.readers.columns import Naming, Role, describe
from producer_sim.readers.contents import Totals
from producer_sim.readers.options import ReadOptions
from producer_sim.readers.table import Row, Table
from producer_sim.readers.whole_numbers import (
    MOST,
    AmbiguousError,
    decimal_mark_of,
    whole_number,
)


def read_totals(table: Table, options: ReadOptions) -> Totals:
    sums = _Sums(table, options)
    doubtful: list[Row] = []
    for row in table.rows_above_footnotes():
        if sums.may_be_a_total(row):
            doubtful.append(row)
        else:
            sums.add(row)
    for row in sums.without_totals(doubtful):
        sums.add(row)
    return sums.result()


def _is_labelled(row: Row, ad: str) -> bool:
    return cells.says_total(row[1][0]) or cells.says_total(ad)


class _Sums:
    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._table = table
        self._columns = columns = Naming.of(options).settle(
            table, needed=["ad", "impressions", "click"], optional=["campaign"]
        )
        self._decimal_mark = options.decimal_mark or decimal_mark_of(
            table, columns["impressions"], columns["click"]
        )
        # Some reports leave a cell empty for no clicks. One that also writes 0 has a hole.
        clicks = table.sampled(columns["click"])
        self._blank_is_zero = 0 not in map(cells.number, clicks) and not cells.all_blank(clicks)
        self._pairs: dict[Pair, Pair] = {}
        self._impressions: Counter[Pair] = Counter()
        self._clicks: Counter[Pair] = Counter()
        self._first_rows: dict[Pair, Row] = {}
        self._last_number = 0
        self._run: tuple[str, int] = ("", 0)
        """The ad of the last row added, and its impressions since another ad's row."""
        self._subtotals: set[int] = set()

    def may_be_a_total(self, row: Row) -> bool:
        ad = self._cell(row, "ad")
        if not self._has_ad_and_count(row):
            return True
        # A spreadsheet's Subtotal command writes "Sale Total" below the rows of "Sale".
        if ad.endswith(" Total") and self._run == (ad[:-6], self._count(row, "impressions")):
            self._subtotals.add(row[0])
            return True
        return _is_labelled(row, ad) or cells.says_all(ad) or cells.says_average(ad)

    def add(self, row: Row) -> None:
        pair = self._pair(row)
        impressions = self._count(row, "impressions")
        self._run = pair[1], impressions + (self._run[1] if self._run[0] == pair[1] else 0)
        self._impressions[pair] += impressions
        self._clicks[pair] += self._count(row, "click")
        self._last_number = row[0]

    def without_totals(self, doubtful: list[Row]) -> list[Row]:
        """Keep ads and campaigns that are only called "Total": their counts are no sums."""
        sums: Counter[str] = Counter()
        for (campaign, _), impressions in self._impressions.items():
            sums[campaign] += impressions
        everything, by_label = sums.total(), Counter[str]()
        for row in filter(self._has_ad_and_count, doubtful):
            if not cells.says_average(self._cell(row, "ad")):
                by_label[self._cell(row, "ad")] += self._count(row, "impressions")
        kept, left_out, in_footer = [], [], False
        for row in doubtful:
            others = sums.get(cells.name(self._cell(row, "campaign")), everything)
            is_subtotal = 0 < everything == by_label[self._cell(row, "ad")]
            if in_footer or is_subtotal or self._is_total(row, others):
                left_out.append(row[0])
                in_footer = row[0] > self._last_number
            else:
                kept.append(row)
        if left_out:
            self._table.notes.append(self._table.left_out(left_out))
        return kept

    def result(self) -> Totals:
        if not self._impressions.total():
            raise InputError(f"{self._table.name} has no impressions")
        for pair, row in self._first_rows.items():
            self._check(pair, row)
        names = catalogue.by_campaign(self._table, list(self._first_rows))
        pairs = [(campaign, ad) for campaign, ads in names.items() for ad in ads]
        counts = np.array([[self._impressions[p], self._clicks[p]] for p in pairs], np.int64)
        campaigns = catalogue.with_counts(names, *counts.T)
        what = f"totals: {catalogue.summary(campaigns)}; {describe(self._table, self._columns)}"
        return Totals(self._table.describe(what), campaigns)

    def _cell(self, row: Row, role: Role) -> str:
        return row[1][self._columns[role]] if role in self._columns else DEFAULT_CAMPAIGN

    def _has_ad_and_count(self, row: Row) -> bool:
        ad, impressions = self._cell(row, "ad"), self._cell(row, "impressions")
        return not cells.is_blank(ad) and not cells.is_blank(impressions)

    def _is_total(self, row: Row, others: int) -> bool:
        ad, is_last = self._cell(row, "ad"), row[0] > self._last_number > 0
        if row[0] in self._subtotals:
            return True
        if cells.says_average(ad):
            return is_last
        if self._has_ad_and_count(row):
            count = self._count(row, "impressions")
            # "Total: Account" also counts ads that the report does not list.
            return count == others or (count > others > 0 and is_last and _is_labelled(row, ad))
        if not cells.is_blank(ad):
            return cells.says_total(ad)
        count_cell = self._cell(row, "impressions")
        is_sum = not cells.is_blank(count_cell) and 0 < others == self._count(row, "impressions")
        return is_sum or cells.is_labelled_total(row[1])

    def _pair(self, row: Row) -> Pair:
        written = self._cell(row, "campaign"), self._cell(row, "ad")
        if written not in self._pairs:
            pair = catalogue.named_pair(self._table, self._columns, lambda: row, written)
            self._pairs[written] = pair
            self._first_rows.setdefault(pair, row)
            catalogue.check_size(self._table, len(self._first_rows))
        return self._pairs[written]

    def _count(self, row: Row, role: Role) -> int:
        column = self._columns[role]
        cell = row[1][column]
        if cell.isdecimal() and len(cell) < 13:
            return int(cell)
        if role == "click" and self._blank_is_zero and cells.is_blank(cell):
            return 0
        try:
            count = whole_number(cell, self._decimal_mark)
        except AmbiguousError:
            raise self._table.fault(row, column, cells.EITHER_MARK) from None
        if count is None:
            problem = f"is not a whole count; mend it, or name another --{role}-column"
            raise self._table.fault(row, column, problem)
        return count

    def _check(self, pair: Pair, row: Row) -> None:
        impressions, clicks = self._impressions[pair], self._clicks[pair]
        if clicks > impressions or impressions > MOST:
            limit = "an impression earns one click at most" if clicks > impressions else "too many"
            raise self._table.fault(
                row,
                self._columns["ad"],
                f"has {clicks:,} clicks on {impressions:,} impressions: {limit}; "
                "check --click-column and --impressions-column",
            )
