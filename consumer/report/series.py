"""What each ad was shown and earned in each hour, or in each day where hours are not kept."""

from dataclasses import dataclass, replace

import numpy as np

from consumer.campaigns import Goal
from consumer.ledger import orders
from consumer.ledger.history import History
from consumer.ledger.names import ad_and_group
from consumer.ledger.periods import Resolution, within
from consumer.ledger.rows import Integers, firsts_of
from consumer.policies import FloatArray
from consumer.views.ad_index import AdIndex
from consumer.views.spans import Span, by_period, rows_by_ad
from consumer.views.sums import excluded

HOUR_S, DAY_S = 3600, 86_400
WEEK_S = 7 * DAY_S


@dataclass(frozen=True)
class Series:
    """Only dated periods with impressions, oldest first. Counts are by [ad, period]."""

    starts_s: Integers
    ends_s: Integers
    impressions: FloatArray
    earnings: FloatArray
    """In the goal's unit."""
    lump: float
    """Earnings vary as if they came in lumps of this size: 1, unless they are money."""
    own_lumps: FloatArray | None = None
    """The same by ad, where they are money. An ad that has earned nothing has the campaign's."""

    def lump_of(self, ad: int) -> float:
        return self.lump if self.own_lumps is None else float(self.own_lumps[ad])

    @property
    def length_s(self) -> int:
        return int(self.ends_s[-1] - self.starts_s[0]) if len(self.starts_s) else 0

    def by_day(self) -> "Series":
        firsts = firsts_of(self.starts_s // DAY_S)
        sums = (np.add.reduceat(each, firsts, axis=1) for each in (self.impressions, self.earnings))
        starts_s = np.maximum(self.starts_s[firsts] // DAY_S * DAY_S, self.starts_s[0])
        ends_s = -(-np.maximum.reduceat(self.ends_s, firsts) // DAY_S) * DAY_S
        ends_s, (shown, earned) = np.minimum(ends_s, self.ends_s[-1]), sums
        return replace(self, starts_s=starts_s, ends_s=ends_s, impressions=shown, earnings=earned)


def series_of(history: History, index: AdIndex, span: Span, goal: Goal) -> Series:
    """`index` has the repairs, and must know every name of the history."""
    span = Span(span.since_s or 0, span.until_s)
    rows, periods = by_period(rows_by_ad(history, index, span, Resolution.HOUR), span)
    starts_s = np.array([each.since_s for each in periods], np.int64)
    impressions, clicks = np.zeros((2, len(index.ads), len(periods)))
    for place, period in enumerate(periods):
        own = rows.where(period.rows)
        impressions[own.tally, place], clicks[own.tally, place] = own.sums
    ends_s = np.array([each.until_s for each in periods], np.int64)
    series = Series(starts_s, ends_s, impressions, clicks, 1.0)
    return _in_goal(series, history, index, span, goal) if goal != "clicks" and periods else series


def _in_goal(series: Series, history: History, index: AdIndex, span: Span, goal: Goal) -> Series:
    """`series` has clicks for its earnings."""
    starts_s, clicks, rows = series.starts_s, series.earnings, history.orders.as_rows()
    left_out = excluded(history.names, rows, index.record.exclusions)
    sold = history.orders.where(within(rows, *span) & ~left_out)
    ads = index.rows_of([ad_and_group(name)[0] for name in history.names])[sold.tally]
    places = ads, np.maximum(starts_s.searchsorted(sold.start_s, "right") - 1, 0)
    if goal == "conversions":
        np.add.at(earnings := np.zeros(clicks.shape), places, sold.conversions)
        return replace(series, earnings=earnings)
    prices, value = index.prices, sold.value / orders.UNITS
    np.add.at(earnings := clicks * prices[:, None], places, value)
    squares, earned = prices**2 * clicks.sum(axis=1), earnings.sum(axis=1)
    np.add.at(squares, ads, value**2 / np.maximum(sold.conversions, 1))
    lump = float(squares.sum() / earned.sum()) if squares.any() else 1.0
    own_lumps = np.divide(squares, earned, out=np.full(len(earned), lump), where=squares > 0)
    return replace(series, earnings=earnings, lump=lump, own_lumps=own_lumps)
