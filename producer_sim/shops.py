"""What clicks are worth in a simulated world: prices, and orders that come later."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from consumer.policies import FloatArray

Offers = Callable[[np.random.Generator, FloatArray], FloatArray]
"""Takes ads' click rates, and returns three lines: price, orders for each click and mean order."""


@dataclass(frozen=True)
class Shop:
    offers: Offers
    spread: float = 1.0
    """The standard deviation of the log of an ad's orders' values."""
    lags: Callable[[np.random.Generator, int], FloatArray] | None = None
    """Returns this many delays from an impression to its order, in rounds."""
    freak_share: float = 0.0
    """The share of orders that are reported 1,000 times too large."""
    collapse_rounds: int | None = None
    """So often, the ad that earns most falls to 0.3 of its orders."""


def offers_near(
    order_rate: float, mean_order: float, *, price: float = 0.0, bait: float = 0.0
) -> Offers:
    """Ads differ by about 50% in orders for each click, and by 40% in mean order and in price.

    With `bait`, orders for each click fall as this power of the click rate, over that of 2%.
    """

    def offers(rng: np.random.Generator, rates: FloatArray) -> FloatArray:
        prices, orders, means = (rng.lognormal(0, each, rates.shape) for each in (0.4, 0.5, 0.4))
        orders *= order_rate * (rates / 0.02) ** -bait
        return np.array([price * prices, orders, mean_order * means])

    return offers


def fixed_offers(
    prices: ArrayLike = 0.0, order_rates: ArrayLike = 0.0, mean_orders: ArrayLike = 1.0
) -> Offers:
    lines = prices, order_rates, mean_orders
    return lambda rng, rates: np.array([np.broadcast_to(e, rates.shape) for e in lines], float)
