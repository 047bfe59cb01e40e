"""Worlds that could have given a log: each is one draw of what every ad earns, and when."""

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.contest import Indices
from producer_sim.evaluate.evidence import Evidence
from producer_sim.evaluate.log_changes import (
    PERIODS,
    Reading,
    by_period,
    disfavour,
    presence,
    readings,
)
from producer_sim.evaluate.log_weights import weights_of
from producer_sim.evaluate.posterior import Posterior

# A reading's chance falls by e for this much more cost. It is slow to fall, as both are rough.
_COST_SCALE = 8.0
# Takes reciprocals of order sizes to where a Beta is as good as a Gamma.
_SMALL = 1e-6
# The mean order of an ad with next to none is at most this many times the largest seen.
_MOST_ABOVE = 3
# A larger variance of log(order) comes from tiny orders, and is no sign of unseen large ones.
_MOST_LOG_VARIANCE = 2.0
# A guess at the orders' relative variance, and how many orders it counts for.
_GUESSED_VARIANCE, _GUESSED_ORDERS = 1.0, 2


class LogWorlds:
    """`batch_starts` has, for each row, the turn at which its batch began."""

    def __init__(self, evidence: Evidence, batch_starts: Indices, count: int, seed: int) -> None:
        rng, self._evidence, self.count = np.random.default_rng([seed, 2]), evidence, count
        turns = evidence.impressions[evidence.campaign]
        self._period = period = batch_starts * PERIODS // turns
        weights, unreached, self.targeted = weights_of(evidence, period)
        shown, clicks = (by_period(evidence, period, weights * e) for e in (1, evidence.clicked))
        self.sample_sizes: FloatArray = shown.sum(axis=1)
        """By pair: its effective number of impressions."""
        self.disfavour = disfavour(evidence) * ~self.targeted[evidence.owner]
        """By pair. Where the logger chose by the visitor, a first propensity says little."""
        self._readings = readings(evidence, shown, clicks)
        self._rates = [self._drawn(reading, shown, clicks, rng) for reading in self._readings]
        extra_cost = (self._readings[-1].cost - self._readings[0].cost) / _COST_SCALE
        self._by_last = (rng.logistic(size=(count, len(extra_cost))) > extra_cost)[
            :, evidence.owner
        ]
        # A logger keeps an ad from the visitors who like it less, by anything up to its whole rate.
        self._reach = 1 - unreached * rng.random((count, 1))
        self._start, self._stop = presence(evidence, evidence.turn * PERIODS // turns)
        self.orders = Orders(evidence, weights, count, rng)

    @property
    def part_time(self) -> int:
        """How many ads came or went during the log."""
        turns = self._evidence.impressions[self._evidence.owner]
        return int(np.count_nonzero(self._stop - self._start < turns))

    def click_rates(self, pairs: Indices, rows: Indices) -> FloatArray:
        """Return them by [world, campaign, ad]. `rows` has one of each campaign's batch."""
        return self._rates_at(pairs, self._period[rows, None])

    def mean_click_rates(self) -> FloatArray:
        """Return them by [world, pair], over the whole log."""
        pairs = np.arange(len(self._start))
        return np.asarray(sum(self._rates_at(pairs, p) for p in range(PERIODS)) / PERIODS)

    def _rates_at(self, pairs: Indices, period: Indices | int) -> FloatArray:
        at = pairs, period
        by_reading = [
            rates[:, reading.stretch[at]] * reading.level[at]
            for reading, rates in zip(self._readings, self._rates, strict=True)
        ]
        rates = np.where(self._by_last[:, pairs], by_reading[-1], by_reading[0])
        return np.asarray(np.minimum(rates * self._reach[:, pairs], 1))

    def present(self, pairs: Indices, rows: Indices) -> NDArray[np.bool_]:
        """Return by [campaign, ad] whether it could be shown. The ad of the row itself could."""
        turn = self._evidence.turn[rows, None]
        return np.asarray((self._start[pairs] <= turn) & (turn < self._stop[pairs]))

    def _drawn(
        self, reading: Reading, shown: FloatArray, clicks: FloatArray, rng: np.random.Generator
    ) -> FloatArray:
        stretch = reading.stretch.ravel()
        trials, hits = (np.bincount(stretch, e.ravel()) for e in (shown * reading.level, clicks))
        sizes = np.diff(reading.stretch[self._evidence.first_pairs, 0], append=len(hits))
        by_stretch = self.disfavour.repeat(np.ptp(reading.stretch, axis=1) + 1)
        posterior = Posterior(trials.astype(float), hits.astype(float), sizes, by_stretch)
        return posterior.draw(rng, self.count)


class Orders:
    """What a click leads to in each world. Arrays are by [world, pair]."""

    def __init__(
        self, evidence: Evidence, weights: FloatArray, count: int, rng: np.random.Generator
    ) -> None:
        shape, pair = (count, len(evidence.names)), evidence.pair
        self._rate, self._mean, self._sizes = np.zeros(shape), np.zeros(shape), np.ones(1)
        if evidence.value is not None and (ordered := evidence.value > 0).any():
            clicks, orders = (np.bincount(pair, weights * e) for e in (evidence.clicked, ordered))
            posterior = Posterior(clicks.astype(float), orders.astype(float), evidence.ad_counts)
            self._rate = posterior.draw(rng, count)
            self._draw_means(evidence, pair[ordered], evidence.value[ordered], rng)
        self.per_click = np.ones(shape) if evidence.goal == "clicks" else self._rate
        """Of the goal."""
        if evidence.goal == "value":
            self.per_click = self._rate * self._mean + evidence.prices

    def draw(
        self, world: Indices, pair: Indices, clicks: NDArray[np.int64], rng: np.random.Generator
    ) -> tuple[Indices, FloatArray]:
        """Return for each order which entry of the arguments it belongs to, and its value."""
        entry = np.repeat(np.arange(len(pair)), rng.binomial(clicks, self._rate[world, pair]))
        return entry, self._mean[world, pair][entry] * rng.choice(self._sizes, len(entry))

    def _draw_means(
        self,
        evidence: Evidence,
        pair: NDArray[np.int32],
        value: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        """Model order values as Gamma, so that 1 / their mean can be drawn as a rate is."""
        orders, sums = (
            np.bincount(pair, e, len(evidence.names)).astype(float) for e in (None, value)
        )
        self._sizes = value * orders[pair] / sums[pair]
        shape = 1 / _relative_variance(self._sizes, len(value) - len(np.unique(pair)))
        unit = value.mean() * _SMALL
        posterior = Posterior(shape * sums / unit, shape * orders, evidence.ad_counts)
        rates = np.maximum(posterior.draw(rng, len(self._mean)), 1e-300)
        means = np.minimum(unit / rates, _MOST_ABOVE * (sums[pair] / orders[pair]).max())
        # The mean of 1 / rate exceeds 1 / the mean rate, most of all for an ad with few orders.
        # So centre each ad's draws on the latter, scaled to give the log's own total value.
        centres = 1 / rates.mean(axis=0)
        centres *= value.sum() / (centres @ orders)
        self._mean = means * centres / means.mean(axis=0)


def _relative_variance(sizes: FloatArray, freedom: int) -> float:
    """Return the variance of `sizes`, which are orders as multiples of their ads' means.

    A sample often lacks the rare large orders, so return at least that of a fitted log-normal.
    """
    seen = np.square(sizes - 1).sum()
    log_variance = np.log(sizes).var() * len(sizes) / max(freedom, 1)
    log_normal = np.expm1(min(log_variance, _MOST_LOG_VARIANCE)) * freedom
    guessed = _GUESSED_ORDERS * _GUESSED_VARIANCE
    return float((max(seen, log_normal) + guessed) / (freedom + _GUESSED_ORDERS))
