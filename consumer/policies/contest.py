"""Each policy, defined once: what it makes of counts. `Allocator` adds a campaign's rules.

Ads lie along the last axis, and the simulator's runs along those before. `eligible` indexes the
flattened counts, and each of its rows is a contest of its own.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.campaigns import Policy
from consumer.policies import adaptive
from consumer.policies.beta import FloatArray, Shapes
from consumer.policies.chances import chance_of_best
from consumer.policies.worth import PerClick

Indices = NDArray[np.intp]

_FLAT = np.ones(()), np.ones(())


class Draws(NamedTuple):
    """The ad with the largest draw from its Beta wins."""

    alpha: FloatArray
    beta: FloatArray

    def chances(self, eligible: Indices) -> FloatArray:
        return chance_of_best(self.alpha.take(eligible), self.beta.take(eligible))

    def winners(self, rng: np.random.Generator) -> Indices:
        winners: Indices = rng.beta(self.alpha, self.beta).argmax(axis=-1)
        return winners


class Scores(NamedTuple):
    """The ad with the highest score wins, and the first of equals."""

    scores: FloatArray

    def chances(self, eligible: Indices) -> FloatArray:
        winners = self.scores.take(eligible).argmax(axis=-1, keepdims=True)
        return np.where(np.arange(eligible.shape[-1]) == winners, 1.0, 0.0)

    def winners(self, rng: np.random.Generator) -> Indices:
        winners: Indices = self.scores.argmax(axis=-1)
        return winners


class Lots(NamedTuple):
    """Every ad is as likely to win."""

    shape: tuple[int, ...]

    def chances(self, eligible: Indices) -> FloatArray:
        return np.full(eligible.shape, 1 / eligible.shape[-1])

    def winners(self, rng: np.random.Generator) -> Indices:
        return rng.integers(self.shape[-1], size=self.shape[:-1])


Contest = Draws | Scores | Lots


def contest(
    policy: Policy,
    impressions: FloatArray,
    clicks: FloatArray,
    given: Shapes | None = None,
    timing: adaptive.Timing | None = None,
    per_click: PerClick | None = None,
) -> Contest:
    """`given` holds the user's priors, and NaN for the ads that have none.

    With `per_click`, the contest is for what the clicks are worth.
    """
    if policy == "uniform":
        return Lots(impressions.shape)
    if policy == "ucb":
        return Scores(_upper_bounds(impressions, clicks, per_click))
    if policy == "thompson":
        belief = posterior(policy, impressions, clicks, given)
        return Draws(*per_click.on_trial(belief) if per_click else belief)
    prior = preferring(given, adaptive.learned_prior(impressions, clicks))
    belief = _updated(prior, impressions, clicks)
    draws = adaptive.sharpened(impressions, clicks, prior, belief, timing)
    return Draws(*per_click.sharpened(draws) if per_click else draws)


def posterior(
    policy: Policy, impressions: FloatArray, clicks: FloatArray, given: Shapes | None = None
) -> Shapes:
    """Return what is believed of each ad: its prior plus its counts, never sharpened."""
    own = adaptive.learned_prior(impressions, clicks) if policy == "adaptive" else _FLAT
    return _updated(preferring(given, own), impressions, clicks)


def _updated(prior: Shapes, impressions: FloatArray, clicks: FloatArray) -> Shapes:
    return prior[0] + clicks, prior[1] + (impressions - clicks)


def preferring(given: Shapes | None, otherwise: Shapes) -> Shapes:
    if given is None:
        return otherwise
    missing = np.isnan(given[0])
    return np.where(missing, otherwise[0], given[0]), np.where(missing, otherwise[1], given[1])


def _upper_bounds(
    impressions: FloatArray, clicks: FloatArray, per_click: PerClick | None
) -> FloatArray:
    log_rounds = np.log(impressions.sum(axis=-1, keepdims=True) + 1)
    shown = np.maximum(impressions, 1e-300)
    bounds = clicks / shown + np.sqrt(1.5 * log_rounds / shown)
    if per_click:
        bounds *= per_click.upper_bounds(log_rounds)
    return np.where(impressions > 0, bounds, np.inf)
