"""What each side of the holdout earned of a goal other than clicks."""

import numpy as np

from consumer.ledger.orders import UNITS
from consumer.ledger.rows import Integers, Rows
from consumer.policies.holdout import Takings
from consumer.views.counts import Counts
from consumer.views.sums import stretch_numbers


class Takers:
    """`shares` has the holdout's share that each tally was selected under, in thousandths.

    A click's price and its orders come together, so they vary more than independent rewards do: by
    1 plus the orders for each click, at most. They count as that much larger and that much fewer.
    """

    def __init__(self, counts: Counts, shares: Integers) -> None:
        orders, self._ads = counts.sums.orders, counts.index.rows
        numbers = np.zeros(orders.length, np.int64)
        for share in np.unique(shares[shares > 0]).tolist():
            own = shares[orders.tally] == share
            numbers[own] = stretch_numbers(counts.record.stretches, share, orders.start_s[own])
        # From here on, `start_s` holds the stretch's number.
        self._orders = orders._replace(start_s=numbers, resolution=0 * numbers).summed()
        self._in_value = counts.goal == "value"
        self._prices = counts.index.prices * self._in_value
        self._clumping = 1 + counts.conversions / np.maximum(counts.clicks, 1)

    def takings(self, stretch: int, side: Rows) -> Takings:
        """`side` has one side's rows of the stretch with this number."""
        orders = self._orders.where(
            slice(*self._orders.start_s.searchsorted([stretch, stretch + 1]))
        )
        orders = orders.where(np.isin(orders.tally, side.tally))
        each = (
            orders.value / UNITS / orders.conversions if self._in_value else np.ones(orders.length)
        )
        ads = self._ads[np.append(side.tally, orders.tally)]
        sizes = np.append(self._prices[ads[: side.size]], each) * self._clumping[ads]
        times = np.append(side.clicks, orders.conversions) / self._clumping[ads]
        # Sizes within 1% are joined, which keeps the sum and saves work.
        paid = sizes * times > 0
        _, alike = np.unique(np.round(np.log(sizes[paid]) * 100), return_inverse=True)
        totals, joined = (np.bincount(alike, line[paid]) for line in (sizes * times, times))
        return Takings(int(side.impressions.sum()), totals / joined, joined.astype(float))
