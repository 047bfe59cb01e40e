"""What a simulated policy knows of its orders, weighed as a worker weighs a campaign's."""

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Rules
from consumer.ledger.orders import UNITS, size_of
from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.delays import DELAY_BUCKETS, bucket_of
from consumer.policies.fading import remaining
from consumer.policies.sales import Sales, Sold, weighed_sales
from consumer.policies.timeline import Timeline, period_starts_s
from consumer.policies.worth import Earnings
from producer_sim.evaluate.till import Till

_FITS = 120
"""In a run. Clicks that come after a fit are pending until the next."""


class OrderBook:
    """Arrays are by [run, ad]. `rounds` is how long a run is, and `pace` is rounds a second."""

    def __init__(self, till: Till, rules: Rules, rounds: int, pace: float) -> None:
        self._till, self._rules, self._pace = till, rules, pace
        self._step = rounds / _FITS
        self._starts = [0]
        self._clicks = np.zeros((*till.prices.shape, _FITS + 2))
        """By step. The last that has started is still open."""
        self._sales: Sales | None = None

    def earnings(self, played: int) -> Earnings:
        goal, prices = self._rules.goal, self._till.prices
        if not self._till.sells:
            return Earnings(goal, prices, None)
        if played >= self._starts[-1] + self._step:
            self._starts.append(played)
            self._sales = None
        sales = self._sales = self._sales or self._fitted()
        pending = sales.pending + self._clicks[..., len(self._starts) - 1]
        return Earnings(goal, prices, sales._replace(pending=pending))

    def add(self, clicks: NDArray[np.int64]) -> None:
        self._clicks[..., len(self._starts) - 1] += clicks

    def replace(self, runs: Indices, ads: Indices) -> None:
        self._clicks[runs, ads] = 0
        for each in self._sales or ():
            each[runs, ads] = 0

    def _fitted(self) -> Sales:
        (runs, ads, _), closed = self._clicks.shape, max(1, len(self._starts) - 1)
        steps_s, now_s = np.array(self._starts[:closed]) / self._pace, self._starts[-1] / self._pace
        within = period_starts_s(0, now_s).searchsorted(steps_s, "right")
        starts_s = steps_s[firsts := np.unique(within, return_index=True)[1]]
        clicks = np.add.reduceat(self._clicks[..., :closed], firsts, axis=-1)

        place, shown_at, lag, value = self._till.arrived(self._starts[-1])
        period = starts_s.searchsorted(shown_at / self._pace, "right") - 1
        sold = Sold(place * len(firsts) + period, sizes_of(value), np.ones(len(value)), value)
        buckets = place // ads * DELAY_BUCKETS + bucket_of(lag / self._pace)
        delays = (
            np.bincount(buckets, minlength=runs * DELAY_BUCKETS).reshape(runs, -1).astype(float)
        )
        orders = sold.by_period(sold.orders, clicks.shape)
        ages_s = now_s - (starts_s + np.append(starts_s[1:], now_s)) / 2
        left = remaining(ages_s, self._rules.half_life_ms / 1000 or np.inf)
        return weighed_sales(Timeline(starts_s, clicks, orders, delays, 0, now_s), sold, left)[0]


def sizes_of(value: FloatArray) -> NDArray[np.int64]:
    return size_of(np.ceil(value * UNITS).astype(np.int64))
