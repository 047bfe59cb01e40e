"""What the clicks of simulated runs earn. Arrays are by [run, ad], and times are in rounds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Goal
from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.shops import Shop

_FREAK, _COLLAPSED = 1000, 0.3


class Purchases(NamedTuple):
    """An entry for each order."""

    place: Indices
    """Its ad's, in the flattened counts."""
    shown_at: FloatArray
    lag: FloatArray
    value: FloatArray
    """As it is reported."""

    def where(self, chosen: NDArray[np.bool_]) -> "Purchases":
        return Purchases._make(column[chosen] for column in self)


class Till:
    """The ads' offers depend on `market_rng` alone, so every policy meets the same ones."""

    def __init__(
        self,
        shop: Shop,
        goal: Goal,
        rates: FloatArray,
        market_rng: np.random.Generator,
        rng: np.random.Generator,
    ) -> None:
        self._shop, self._goal, self._market_rng, self._rng = shop, goal, market_rng, rng
        self._offers = shop.offers(market_rng, rates)
        self.prices, self._order_rates, self._mean_orders = self._offers
        self.sells = bool(self._order_rates.any())
        self._batches = [Purchases(np.zeros(0, np.intp), *np.zeros((3, 0)))]

    @property
    def per_click(self) -> FloatArray:
        """What a click truly earns of the goal, on average."""
        if self._goal == "value":
            return np.asarray(self.prices + self._order_rates * self._mean_orders)
        return self._order_rates if self._goal == "conversions" else np.ones(self.prices.shape)

    def replace(self, runs: Indices, ads: Indices, rates: FloatArray) -> None:
        """Give new ads offers of their own, and forget the orders of those that they replace."""
        self._offers[:, runs, ads] = self._shop.offers(self._market_rng, rates)[:, runs, ads]
        purchases = self._all()
        self._batches = [purchases.where(~np.isin(purchases.place, runs * rates.shape[1] + ads))]

    def sell(self, clicks: NDArray[np.int64], rates: FloatArray, start: int, stop: int) -> None:
        """Draw the orders that follow a batch's clicks."""
        shop, rng = self._shop, self._rng
        place = np.arange(clicks.size).repeat(rng.poisson(clicks * self._order_rates).ravel())
        value = rng.lognormal(-(shop.spread**2) / 2, shop.spread, len(place))
        value *= np.where(rng.random(len(place)) < shop.freak_share, _FREAK, 1)
        lag = shop.lags(rng, len(place)) if shop.lags else np.zeros(len(place))
        shown_at = rng.uniform(start, stop, len(place))
        self._batches.append(Purchases(place, shown_at, lag, value * self._mean_orders.take(place)))
        if (every := shop.collapse_rounds) and stop // every > start // every:
            worth = rates * self._order_rates * self._mean_orders
            self._order_rates[np.arange(len(rates)), worth.argmax(axis=1)] *= _COLLAPSED

    def arrived(self, by_round: int) -> Purchases:
        purchases = self._all()
        return purchases.where(purchases.shown_at + purchases.lag <= by_round)

    def _all(self) -> Purchases:
        self._batches = [Purchases._make(map(np.concatenate, zip(*self._batches, strict=True)))]
        return self._batches[0]
