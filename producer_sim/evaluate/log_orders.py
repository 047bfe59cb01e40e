"""What the walkers through a log learn of its orders. An order comes at once, with its click."""

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.fading import remaining
from consumer.policies.sales import Sales
from consumer.policies.worth import Earnings
from producer_sim.evaluate.evidence import Evidence
from producer_sim.evaluate.log_past import Tally
from producer_sim.evaluate.order_book import sizes_of


class LogOrders:
    """Sums by [walker, pair]. Walkers from `runs` on are rehearsals, whose clicks are drawn."""

    def __init__(
        self, evidence: Evidence, walkers: int, runs: int, half_life_s: float, seed: int
    ) -> None:
        self._evidence, self._runs, self._half_life_s = evidence, runs, half_life_s or np.inf
        self._rng, self._pair = np.random.default_rng([seed, 1]), evidence.pair
        self._value = np.zeros(len(self._pair)) if evidence.value is None else evidence.value
        pairs, (clicked,) = len(evidence.names), evidence.clicked.nonzero()
        self._clicked_rows = clicked[self._pair[clicked].argsort(stable=True)]
        self._edges = self._pair[self._clicked_rows].searchsorted(np.arange(pairs + 1))
        self._sizes = np.unique(sizes_of(self._value[self._value > 0]))
        self._clicks = np.zeros((walkers, pairs))
        self._sold = np.zeros((2, walkers, pairs, len(self._sizes)))
        self._as_of_s = np.zeros(pairs)

    def earnings(self, pairs: Indices, now_s: FloatArray | float) -> Earnings:
        """Return them by [walker, *pairs]."""
        goal, prices = self._evidence.goal, self._evidence.prices[pairs]
        if self._evidence.value is None:
            return Earnings(goal, prices, None)
        left = remaining(now_s - self._as_of_s[pairs], self._half_life_s)
        clicks, (sized, value) = (
            self._clicks[:, pairs] * left,
            self._sold[:, :, pairs] * left[..., None],
        )
        sales = Sales(clicks, 0 * clicks, sized.sum(axis=-1), 0 * clicks, sized, value)
        return Earnings(goal, prices, sales)

    def learn(
        self, run: Indices, rows: Indices, clicked: NDArray[np.bool_], times_s: FloatArray | None
    ) -> NDArray[np.bool_]:
        """Add rows, each to one walker, and return which had an order. `times_s` is by log row."""
        pair, value = self._pair[rows], self._value[rows] * clicked
        drawn = clicked & (run >= self._runs)
        value[drawn] = self._some_value(pair[drawn])
        ordered = value > 0
        when_s = None if times_s is None else times_s[rows]
        self.add(run, pair, clicked, np.flatnonzero(ordered), value[ordered], when_s)
        return np.asarray(ordered)

    def add(
        self,
        run: Indices,
        pair: NDArray[np.integer],
        clicks: Tally,
        entry: Indices,
        value: FloatArray,
        times_s: FloatArray | None,
    ) -> None:
        """Add clicks, and orders of `value`. Each order belongs to an `entry` of the others."""
        left = np.ones(len(run)) if times_s is None else self._aged(pair, times_s)
        np.add.at(self._clicks, (run, pair), left * clicks)
        size = np.minimum(self._sizes.searchsorted(sizes_of(value)), len(self._sizes) - 1)
        for line, gain in zip(self._sold, (left[entry], left[entry] * value), strict=True):
            np.add.at(line, (run[entry], pair[entry], size), gain)

    def _some_value(self, pair: NDArray[np.integer]) -> FloatArray:
        """That of any of the pair's clicks in the log."""
        first, clicks = self._edges[pair], np.diff(self._edges)[pair]
        chosen = np.minimum(first + self._rng.integers(np.maximum(clicks, 1)), self._edges[-1] - 1)
        return np.asarray(self._value[self._clicked_rows[chosen]] * (clicks > 0))

    def _aged(self, pair: NDArray[np.integer], times_s: FloatArray) -> FloatArray:
        """Bring each pair's sums up to its latest row, and return what the rows weigh then."""
        own, before_s = np.unique(pair), self._as_of_s.copy()
        np.maximum.at(self._as_of_s, pair, times_s)
        left = remaining(self._as_of_s[own] - before_s[own], self._half_life_s)
        self._clicks[:, own] *= left
        self._sold[:, :, own] *= left[:, None]
        return remaining(self._as_of_s[pair] - times_s, self._half_life_s)
