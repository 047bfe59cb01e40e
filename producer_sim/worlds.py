"""Simulated campaigns whose true click rates are known."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.shops import Shop

Rates = Callable[[np.random.Generator, tuple[int, int]], FloatArray]
"""Returns a click rate for each [run, ad]."""
Change = Callable[[np.random.Generator, FloatArray, int, int], FloatArray]
"""Takes the rates by [run, ad] from one round to a later one."""
Lags = Callable[[np.random.Generator, int], FloatArray]
"""Returns this many delays from an impression to its click, in rounds."""

HOUR = 2000
DAY = 24 * HOUR
"""In rounds, for the worlds that have a clock."""


@dataclass(frozen=True)
class World:
    summary: str
    ads: int
    rates: Rates
    rounds: int
    """How long a run is, unless the user says."""
    delay: int = 100
    """How many rounds pass between updates of the counts, unless the user says."""
    replacement_rounds: float | None = None
    """The mean time until a random ad is replaced by a new one."""
    click_lag_rounds: float | None = None
    """The mean time by which a click is learned later than its impression."""
    half_life_rounds: float | None = None
    """The median time in which an ad's rate halves. Each ad has its own."""
    change: Change | None = None
    level: Callable[[int], float] | None = None
    """By round: a factor of all ads' rates."""
    lags: Lags | None = None
    stall: range = range(0)
    """Rounds in which no click is learned. They all are afterwards."""
    pace: float | None = None
    """Rounds a second, unless the user says."""
    shop: Shop | None = None

    @property
    def has_late_clicks(self) -> bool:
        return bool(self.click_lag_rounds or self.lags or self.stall)


def fixed(rates: ArrayLike) -> Rates:
    return lambda rng, shape: np.broadcast_to(rates, shape).astype(float)


def near(median: float) -> Rates:
    return lambda rng, shape: np.minimum(1, median * rng.lognormal(0, 0.35, shape))


def beta(shape: float) -> Rates:
    return lambda rng, size: rng.beta(shape, shape, size)


def leader_falls(every: int, to: float) -> Change:
    def change(rng: np.random.Generator, rates: FloatArray, start: int, stop: int) -> FloatArray:
        for _ in range(stop // every - start // every):
            rates[np.arange(len(rates)), rates.argmax(axis=1)] *= to
        return rates

    return change


def _daily_and_weekly(at_round: int) -> float:
    turns = 2 * math.pi * at_round / DAY
    return math.exp(0.5 * math.sin(turns) + 0.4 * math.sin(turns / 7))


def _up_to_three_days(rng: np.random.Generator, count: int) -> FloatArray:
    """The density falls evenly to nothing, so the mean is one day."""
    return rng.triangular(0, 0, 3 * DAY, count)


MONTH = World("10 ads near 2% for 30 days", 10, near(0.02), 30 * DAY, delay=HOUR, pace=HOUR / 3600)

# The column means of Ads_CTR_Optimisation.csv, from the course "Machine Learning A-Z".
_COURSE = (0.1703, 0.1295, 0.0728, 0.1196, 0.2695, 0.0126, 0.1112, 0.2091, 0.0952, 0.0489)

WORLDS = {
    "course": World("10 ads from 1% to 27%", 10, fixed(_COURSE), 10_000),
    "typical": World("10 ads near 2%", 10, near(0.02), 100_000),
    "sparse": World("80 ads near 0.4%", 80, near(0.004), 200_000),
    "sparse-long": World("80 ads near 0.4%", 80, near(0.004), 5_000_000, delay=1000),
    "close": World(
        "nine ads at 48% and one at 50%", 10, fixed([0.48] * 9 + [0.5]), 1_000_000, delay=1000
    ),
    "churn": World(
        "20 ads near 1%; one is replaced every 5,000 rounds, and clicks lag by 1,000, on average",
        20,
        near(0.01),
        500_000,
        delay=1000,
        replacement_rounds=5000,
        click_lag_rounds=1000,
    ),
    "decay": World(
        "10 ads that start near 2%, each halving at its own pace, in about 100,000 rounds",
        10,
        near(0.02),
        200_000,
        half_life_rounds=100_000,
    ),
    "chapelle-li": World(
        "10 ads with rates from Beta(4, 4); one is replaced every 1,000 rounds on average",
        10,
        beta(4),
        1_000_000,
        replacement_rounds=1000,
    ),
    "pair": World("2 ads near 5%", 2, near(0.05), 20_000),
    "crowd": World("500 ads near 2%", 500, near(0.02), 500_000, delay=1000),
    "outlier": World("49 ads at 1% and one at 5%", 50, fixed([0.01] * 49 + [0.05]), 100_000),
    "anything": World("10 ads with rates anywhere from 0 to 100%", 10, beta(1), 10_000),
    "collapse": replace(
        MONTH,
        summary=f"{MONTH.summary}; every 10 days the best falls to 0.4 of its rate",
        change=leader_falls(10 * DAY, to=0.4),
    ),
    "late": replace(
        MONTH,
        summary=f"{MONTH.summary}; one is replaced every 2 days, and clicks lag by up to 3 days",
        replacement_rounds=2 * DAY,
        lags=_up_to_three_days,
    ),
    "swing": replace(
        MONTH,
        summary=f"{MONTH.summary}; one is replaced every 2 days, and all swing daily and weekly",
        replacement_rounds=2 * DAY,
        level=_daily_and_weekly,
    ),
}


class Market:
    """Many runs of a world as time passes. Arrays are [run, ad].

    What happens depends on `rng` alone, so every policy meets the same ads at the same times.
    """

    def __init__(self, world: World, runs: int, rng: np.random.Generator) -> None:
        self._world, self._rng = world, rng
        self._own_rates = world.rates(rng, (runs, world.ads))
        self._half_lives = world.half_life_rounds and (
            world.half_life_rounds * rng.lognormal(0, 0.5, self._own_rates.shape)
        )
        self._next_replacements = self._waits(runs)
        self._next_replacement = self._next_replacements.min()
        self._round = 0
        self._set_rates()

    def advance(self, to_round: int) -> list[tuple[Indices, Indices]]:
        """Move time on. Return the runs and ads that were replaced, with no run twice in a pair."""
        world, start, self._round = self._world, self._round, to_round
        if self._half_lives is not None:
            self._own_rates *= np.exp2((start - to_round) / self._half_lives)
        if world.change:
            self._own_rates = world.change(self._rng, self._own_rates, start, to_round)
        replaced = []
        while self._next_replacement <= to_round:
            (runs,) = np.nonzero(self._next_replacements <= to_round)
            ads = self._rng.integers(world.ads, size=len(runs))
            self._own_rates[runs, ads] = world.rates(self._rng, (len(runs), 1))[:, 0]
            replaced.append((runs, ads))
            self._next_replacements[runs] += self._waits(len(runs))
            self._next_replacement = self._next_replacements.min()
        if replaced or world.half_life_rounds or world.change or world.level:
            self._set_rates()
        return replaced

    def _set_rates(self) -> None:
        level = self._world.level(self._round) if self._world.level else 1.0
        self.rates: FloatArray = np.minimum(self._own_rates * level, 1)
        self.best: FloatArray = self.rates.max(axis=1)

    def _waits(self, runs: int) -> FloatArray:
        mean = self._world.replacement_rounds
        return self._rng.exponential(mean, runs) if mean else np.full(runs, np.inf)
