"""`adaptive` with the goal `value`, in the worlds of docs/goals.md. Nothing here is timed."""

from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from benchmarks.bench import Bench
from benchmarks.sheet import Figures, Sheet
from consumer.campaigns import Rules
from consumer.policies import FloatArray, chance_of_best
from consumer.terminal import note
from producer_sim.evaluate.play import play_world
from producer_sim.evaluate.scenario import Scenario
from producer_sim.evaluate.till import Purchases, Till
from producer_sim.shop_worlds import SHOP_WORLDS
from producer_sim.shops import offers_near
from producer_sim.worlds import DAY, Market, World, near

# The baseline knows nothing of prices, so it would be no fair rival where there are any.
_WORLDS = {name: world for name, world in SHOP_WORLDS.items() if name != "shop-priced"}


def other_worlds() -> dict[str, World]:
    """Of these, only "120 days" played a part in fitting the constants."""
    world = SHOP_WORLDS["shop"]
    shop = world.shop
    assert shop
    return {
        "no delay": replace(world, shop=replace(shop, lags=None)),
        "120 days": replace(world, rounds=120 * DAY, delay=4 * world.delay),
        "3 ads": replace(world, ads=3),
        "one price": replace(world, shop=replace(shop, spread=0)),
        "freak orders": replace(world, shop=replace(shop, freak_share=0.005)),
        "collapse": replace(world, shop=replace(shop, collapse_rounds=10 * DAY)),
        "many orders": replace(
            world, rates=near(0.002), shop=replace(shop, offers=offers_near(2, 5))
        ),
    }


def worlds(bench: Bench, sheet: Sheet) -> None:
    """Regret in value, over that of Thompson sampling on conversions times the mean order."""
    for name, world in (_WORLDS | other_worlds()).items():
        note(f"playing {name}")
        runs = bench.size(2000 // max(world.ads, 20), quick=2)
        sheet.add(name, compared(world, world.rounds // bench.size(1, quick=20), runs, seed=0))
    ratios = [sheet.medians(name)["ratio"] for name in _WORLDS]
    sheet.figure("shop", "ratio", "<=", 0.5)
    sheet.target("geometric mean", geometric_mean(ratios), "<=", 0.5)
    sheet.notes.append("Each world is played as `evaluate` plays it, with seed 0.")


def compared(world: World, rounds: int, runs: int, seed: int) -> Figures:
    scenario = Scenario(Rules(goal="value"), pace=world.pace)
    plan = {"rounds": rounds, "runs": runs, "delay": world.delay, "seed": seed}
    outcome = play_world("adaptive", world, scenario, None, "value", **plan)
    ours, theirs = outcome.regret, baseline_regret(world, **plan)
    assert outcome.earned is not None
    best = (outcome.earned + ours).mean()
    ratio = ours.mean() / theirs.mean()
    return {
        "ratio": float(ratio),
        "standard error": float((ours - ratio * theirs).std() / theirs.mean() / np.sqrt(runs)),
        "% lost by baseline": float(100 * theirs.mean() / best),
        "% lost by adaptive": float(100 * ours.mean() / best),
        "p95 ratio": float(np.quantile(ours, 0.95) / np.quantile(theirs, 0.95)),
    }


def baseline_regret(world: World, *, rounds: int, runs: int, delay: int, seed: int) -> FloatArray:
    """It meets the same ads as `play_world` does, and learns of each order in the next batch."""
    assert world.shop
    market_rng, rng, shop_rng = np.random.default_rng(seed).spawn(3)
    market = Market(world, runs, market_rng)
    till = Till(world.shop, "value", market.rates, shop_rng, rng)
    impressions, regret = np.zeros((runs, world.ads)), np.zeros(runs)
    for start in range(0, rounds, delay):
        for replaced in market.advance(start):
            till.replace(*replaced, market.rates)
            impressions[replaced] = 0
        stop, worth = min(rounds, start + delay), market.rates * till.per_click
        shown = rng.multinomial(stop - start, baseline_chances(impressions, till.arrived(start)))
        regret += np.vecdot(shown, worth.max(axis=1, keepdims=True) - worth)
        impressions += shown
        till.sell(rng.binomial(shown, market.rates), market.rates, start, stop)
    return regret


def baseline_chances(impressions: FloatArray, seen: Purchases) -> FloatArray:
    """Each ad draws from Beta(1 + orders, 1 + misses), and multiplies by its mean order.

    An ad with no order yet takes the campaign's mean. At such low rates, a multiple of a Beta is
    the Beta whose second shape is divided by as much.
    """
    orders, value = (
        np.bincount(seen.place, line, impressions.size).reshape(impressions.shape)
        for line in (None, seen.value)
    )
    usual = (value.sum(1, keepdims=True) + 1e-9) / (orders.sum(1, keepdims=True) + 1e-9)
    means = np.where(orders > 0, value / np.maximum(orders, 1), usual)
    misses = np.maximum(impressions - orders, 0)
    return chance_of_best(1.0 + orders, (1 + misses) * means.max(axis=1, keepdims=True) / means)
