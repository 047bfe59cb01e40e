"""The rates that counts support, by a hierarchical Beta-binomial model.

A campaign's ads vary round its mean rate. How widely is itself uncertain, and is learned from all
the campaigns. So an ad with few impressions is taken to be like the others, unless a logger
avoided it, and differences that chance explains are not played as real.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.policies import FloatArray
from consumer.policies.beta import Shapes, log_beta_function
from consumer.policies.contest import Indices

# The spreads considered: rates differ by 141% of their mean, down to 0.4%.
_SPREADS = 2.0 ** (np.arange(1, -17, -1) / 2)
# The typical campaign's spread has a half-normal prior of this scale, or else is next to none.
_USUAL_SPREAD, _CHANCE_ALL_ALIKE = 0.5, 0.1
# The slopes considered, all as likely beforehand. 0 is for a logger whose preference meant nothing.
_SLOPES = np.array([0, 0.05, 0.1, 0.17, 0.25, 0.35, 0.47, 0.62, 0.8, 1.0])
_WELL_MEASURED_HITS, _PLAIN_SPREAD = 20, 0.25
# The part of `_relaxed` that is left among very many campaigns.
_LEAST_RELAXATION = 0.25
# The standard deviation of the model's own error in log(spread).
_SPREAD_ERROR = 0.2
_FIT_STEPS = 6
_TINY = 1e-12


class Posterior:
    """Counts are by ad, campaign after campaign. `sizes` has each campaign's number of ads.

    `disfavour` is by ad: how far a logger had turned from it before the counts began. The
    log-odds expected of the ad fall by that times a slope, which is learned as the spread is.
    """

    def __init__(
        self,
        trials: FloatArray,
        hits: FloatArray,
        sizes: NDArray[np.integer],
        disfavour: FloatArray | float = 0.0,
    ) -> None:
        self._hits, self._misses = hits, np.maximum(trials - hits, 0)
        self._edges = np.append(0, np.cumsum(sizes))
        self._owner = np.repeat(np.arange(len(sizes)), sizes)
        self._relaxation = _LEAST_RELAXATION + (1 - _LEAST_RELAXATION) / len(sizes)
        slopes = _SLOPES if np.any(disfavour) else _SLOPES[:1]
        self._odds_ratios = np.exp(-slopes[:, None] * np.broadcast_to(disfavour, hits.shape))
        """By [slope, ad]."""
        prior = self._prior_of_means()
        fits = [self._fit(ratios, prior) for ratios in self._odds_ratios]
        self._alpha, self._beta, log_likelihood = np.transpose(fits, (1, 0, 3, 2))
        """By [slope, campaign, spread]. The Beta is that of the campaign's mean rate."""
        peak = log_likelihood.max(axis=-1, keepdims=True)
        self._likelihood = np.exp(log_likelihood - peak)
        self._own_spread = _chances_of_own_spreads()
        support = (np.log(self._likelihood @ self._own_spread.T) + peak).sum(axis=1)
        self._typical = _prior_of_spreads() * np.exp(support - support.max())
        """The weight of each [slope, typical spread]."""

    def draw(self, rng: np.random.Generator, count: int, campaign: int | None = None) -> FloatArray:
        """Return rates by [draw, ad], for one campaign or for all."""
        campaigns = np.arange(len(self._edges) - 1) if campaign is None else np.array([campaign])
        ads = slice(self._edges[campaigns[0]], self._edges[campaigns[-1] + 1])
        picked = _pick(np.tile(self._typical.ravel(), (count, 1)), rng)
        slope, typical = np.unravel_index(picked, self._typical.shape)
        at = slope[:, None], campaigns
        spread = _pick(self._own_spread[typical, None] * self._likelihood[at], rng)
        means = rng.beta(self._alpha[*at, spread], self._beta[*at, spread])
        owner = self._owner[ads] - campaigns[0]
        mean = _with_odds_times(means[:, owner], self._odds_ratios[slope, ads])
        hits, misses = self._hits[ads], self._misses[ads]
        spreads = _relaxed(_SPREADS[spread][:, owner], (hits + misses) * mean, self._relaxation)
        alpha, beta = _around(mean, spreads * self._model_error(rng, count))
        return rng.beta(alpha + hits, beta + misses)

    def _model_error(self, rng: np.random.Generator, count: int) -> FloatArray | float:
        """Return a factor of all the spreads in each [draw, 1].

        Many campaigns pin the spread down more finely than the model is true. Its error is the
        same for them all, so it does not average out as their own errors do.
        """
        if (campaigns := len(self._edges) - 1) == 1:
            return 1.0
        return rng.lognormal(0, _SPREAD_ERROR * (1 - 1 / campaigns), (count, 1))

    def _totals(self, by_ad: FloatArray) -> FloatArray:
        return np.add.reduceat(by_ad, self._edges[:-1], axis=-1)

    def _prior_of_means(self) -> Shapes:
        """Half a hit at the campaigns' usual rate, and less for a campaign far above that."""
        hits, trials = self._totals(self._hits), self._totals(self._hits + self._misses)
        own = hits / np.maximum(trials, 1)
        usual = np.average(own, weights=np.minimum(trials, 100) + _TINY)
        least = 0.5 / (trials.sum() + 1)
        usual = np.clip(usual, least, 1 - least)
        weight = 0.5 / np.maximum(usual * (1 - usual), own / 10)
        return usual * weight, (1 - usual) * weight

    def _fit(self, odds_ratios: FloatArray, prior: Shapes) -> tuple[FloatArray, ...]:
        """Fit each campaign's mean by quasi-likelihood, and integrate it out by Laplace's rule.

        Return the mean's alpha and beta, and the log-likelihood, each by [spread, campaign].
        """
        spreads = _SPREADS[:, None]
        weight = np.ones(spreads.shape)
        for _ in range(_FIT_STEPS):
            alpha = prior[0] + self._totals(self._hits * weight)
            beta = prior[1] + self._totals(self._misses * odds_ratios * weight)
            mean = _with_odds_times((alpha / (alpha + beta))[:, self._owner], odds_ratios)
            a, b = _around(mean, spreads)
            weight = (a + b) / (a + b + self._hits + self._misses)
        fit = log_beta_function(a + self._hits, b + self._misses) - log_beta_function(a, b)
        return alpha, beta, self._totals(fit) + np.log(1 / alpha + 1 / beta) / 2


def _with_odds_times(rate: FloatArray, ratio: FloatArray) -> FloatArray:
    return np.asarray(rate * ratio / (1 - rate + rate * ratio)).clip(_TINY, 1 - _TINY)


def _around(mean: FloatArray, spread: FloatArray) -> Shapes:
    """Return the Beta with this mean whose log-odds have about this standard deviation."""
    return 1 / (spread**2 * (1 - mean)), 1 / (spread**2 * mean)


def _relaxed(spread: FloatArray, expected_hits: FloatArray, strength: float) -> FloatArray:
    """Let a well-measured ad speak more for itself, where ads plainly differ.

    The full pull to the mean understates an ad that stands far out. It is nearly right in a sum
    over many campaigns, so they have a lower `strength`.
    """
    measured = expected_hits / (expected_hits + _WELL_MEASURED_HITS)
    plain = np.minimum(spread / _PLAIN_SPREAD, 2) ** 2
    return np.asarray(spread * np.sqrt(1 + strength * plain * measured))


def _prior_of_spreads() -> FloatArray:
    chances: FloatArray = _SPREADS * np.exp(-((_SPREADS / _USUAL_SPREAD) ** 2) / 2)
    chances *= (1 - _CHANCE_ALL_ALIKE) / chances.sum()
    chances[-1] += _CHANCE_ALL_ALIKE
    return chances


def _chances_of_own_spreads() -> FloatArray:
    """By [typical spread, a campaign's own]. Most are near the typical, and a few far from it."""
    steps = np.arange(len(_SPREADS))
    apart = np.abs(steps[:, None] - steps)
    nearness = np.exp(-2.5 * apart) + 0.05 * np.exp(-apart)
    return np.asarray(nearness / nearness.sum(axis=1, keepdims=True))


def _pick(weights: FloatArray, rng: np.random.Generator) -> Indices:
    """Draw an index along the last axis, in proportion to the weights."""
    below = weights.cumsum(axis=-1)
    picked: Indices = (below < rng.random((*below.shape[:-1], 1)) * below[..., -1:]).sum(axis=-1)
    return picked
