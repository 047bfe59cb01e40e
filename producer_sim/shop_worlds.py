"""Simulated campaigns that earn money. Order values are log-normal, and come days late."""

from dataclasses import replace

import numpy as np

from consumer.policies import FloatArray
from producer_sim.shops import Shop, fixed_offers, offers_near
from producer_sim.worlds import DAY, MONTH, World, fixed


def _up_to_a_week(rng: np.random.Generator, count: int) -> FloatArray:
    """Half come within 2 days."""
    return rng.triangular(0, 0, 7 * DAY, count)


_SHOP = Shop(offers_near(0.04, 50), lags=_up_to_a_week)


def _world(summary: str, shop: Shop = _SHOP) -> World:
    return replace(MONTH, summary=summary, shop=shop)


SHOP_WORLDS = {
    "shop": _world("10 ads near 2% for 30 days; 4% of clicks order about 50, up to 7 days later"),
    "shop-rare": _world(
        "shop, but 1% of clicks order", replace(_SHOP, offers=offers_near(0.01, 200))
    ),
    "shop-bait": _world(
        "shop, but the ads that are clicked more sell less for each click",
        replace(_SHOP, offers=offers_near(0.04, 50, bait=1.0)),
    ),
    "shop-tail": _world("shop, but values vary far more", replace(_SHOP, spread=1.5)),
    "shop-churn": replace(
        _world("shop, but an ad is replaced every 2 days"), replacement_rounds=2 * DAY
    ),
    "shop-crowd": replace(_world("shop, with 50 ads"), ads=50),
    "shop-gem": replace(
        _world(
            "shop, but one ad has half the others' clicks and orders 26 times as large",
            replace(_SHOP, offers=fixed_offers(0, 0.04, [50] * 9 + [1300])),
        ),
        rates=fixed([0.02] * 9 + [0.01]),
    ),
    "shop-priced": _world(
        "shop, but a click also earns a price of about 1",
        replace(_SHOP, offers=offers_near(0.04, 50, price=1)),
    ),
}
