"""A campaign's orders as evidence for its goal, and what stands in for a goal that has none."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Goal
from consumer.ledger import delays
from consumer.ledger.orders import UNITS, Orders
from consumer.ledger.rows import Integers
from consumer.policies.beta import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.sales import Sales, Sold, weighed_sales
from consumer.policies.timeline import Timeline
from consumer.views.ad_index import AdIndex
from consumer.views.past import period_of
from consumer.views.sums import Sums


class Clicks(NamedTuple):
    """A campaign's clicks as columns, placed in the time model's periods."""

    starts_s: Integers
    tally: Indices
    place: Indices
    """In a flattened array by [ad, period]."""
    clicks: NDArray[np.floating]
    faded: NDArray[np.floating]
    """What a half-life has left of them."""
    since_s: int = 0
    """Those of earlier impressions are left out, as they could earn no orders."""

    @classmethod
    def undated(cls, index: AdIndex, sums: Sums) -> "Clicks":
        tally, clicks = np.arange(len(index.rows)), sums.counts[1]
        return cls(np.zeros(1, np.int64), tally, index.rows, clicks, clicks)


class SalesFit(NamedTuple):
    goal: Goal
    orders: Orders
    """Those that it was fitted to."""
    sales: Sales
    by_tally: FloatArray
    """A line of the sales' `due` and a line of their `orders`."""

    def is_behind(self, sums: Sums) -> bool:
        return int(sums.orders.conversions.sum()) != int(self.orders.conversions.sum())

    def for_rows(self, rows: Indices) -> "SalesFit":
        """Take the ads in another order. -1 is a new one."""
        columns = self.sales.with_ad_never_seen()
        return self._replace(sales=Sales._make(each[rows] for each in columns))


def can_sell(sums: Sums) -> bool:
    return sums.orders_read_until_s is not None or bool(sums.orders.length)


def pursued(index: AdIndex, sums: Sums) -> Goal:
    """Return the campaign's goal, or the nearest one that there is evidence of."""
    goal = index.campaign.rules.goal
    if goal == "clicks" or (goal == "value" and (index.prices.any() or sums.orders.value.any())):
        return goal
    return "conversions" if can_sell(sums) else "clicks"


def sales_fitted(index: AdIndex, sums: Sums, clicks: Clicks, until_s: float) -> SalesFit | None:
    """None where orders play no part. Clicks are read up to `until_s`."""
    if (goal := pursued(index, sums)) == "clicks" or not can_sell(sums):
        return None
    orders = sums.orders
    orders = orders.where(
        (orders.start_s >= clicks.since_s) & ((orders.value > 0) | (goal != "value"))
    )
    shape = len(index.ads), len(clicks.starts_s)
    place = index.rows[orders.tally] * shape[1] + period_of(clicks.starts_s, orders.start_s)
    sold = Sold(place, orders.size, orders.conversions.astype(float), orders.value / UNITS)
    clicked, faded = (
        np.bincount(clicks.place, line, shape[0] * shape[1]).astype(float).reshape(shape)
        for line in (clicks.clicks, clicks.faded)
    )
    until_s = min(until_s, sums.orders_read_until_s or until_s)
    timeline = Timeline(
        clicks.starts_s,
        clicked,
        sold.by_period(sold.orders, shape),
        sums.order_delays,
        delays.kept_since_s(until_s),
        until_s,
        sums.order_window_s,
    )
    # An order fades as the clicks of its period have.
    left = faded.sum(axis=0) / np.maximum(clicked.sum(axis=0), 1)
    sales, weights = weighed_sales(timeline, sold, left, by_size=goal == "value")
    due = clicks.clicks * weights.impressions.take(clicks.place)
    by_tally = [
        np.bincount(clicks.tally, due, len(index.rows)),
        np.bincount(orders.tally, sold.orders * weights.clicks.take(place), len(index.rows)),
    ]
    return SalesFit(goal, sums.orders, sales, np.array(by_tally, float))
