"""Thompson sampling that wastes less: a learned prior, sharper draws, and a cure for lock-on.

Ads lie along the last axis, and an ad with no impressions changes nothing for the others.
The constants were fitted on simulated worlds; docs/regret.md has the results on other seeds.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray, Shapes

# Until a campaign shows otherwise, its ads' rates differ as if each were known from this many
# clicks, which is by about 45%. That guess weighs as much as `_GUESS_ADS` well-measured ads.
_PRIOR_CLICKS = 5
_GUESS_ADS = 6
# Ads that look alike so far may still hide a better one.
_STRONGEST_PRIOR = 2.2

# Draws narrow to this share of the posterior's variance. They are half-way there once the ad's
# impressions are the second share of its prior's weight.
_VARIANCE, _NARROWING = 0.02, 0.07
# At this share, it gets half the benefit of the doubt.
_TRIAL = 0.05
# Exploring pays over the traffic still to come: as much again as so far, and this many clicks.
_CLICKS_AHEAD = 2000
# Past this many clicks a rare mistake costs more than many retrials, so the doubt counts for more.
_LONG_CAMPAIGN_CLICKS = 15_000
# For the same reason, draws then keep up to this much more variance.
_LONG_VARIANCE = 0.05
# Above this click rate a few impressions part the ads, so a bad start sticks more easily. Draws
# keep this much more variance for each unit of rate beyond it.
_HIGH_RATE, _HIGH_VARIANCE = 0.5, 0.2


class Timing(NamedTuple):
    """What a timeline says of each ad, beyond its evidence."""

    shown: FloatArray
    """All its impressions, even those that its evidence has forgotten."""
    pending: FloatArray
    """Its impressions whose rewards are still to come."""
    suspects: NDArray[np.bool_]
    """As in the timeline's `Weights`."""


def learned_prior(impressions: FloatArray, clicks: FloatArray) -> Shapes:
    """Fit one Beta to the ads' rates by moments.

    Each ad's weight in the fit is capped, so the leader does not drown the rest.
    """
    pooled = (_total(clicks) + 0.5) / (_total(impressions) + 1)
    guessed_weight = _PRIOR_CLICKS / pooled - (_PRIOR_CLICKS - 2)
    inverse = 1 / (impressions + guessed_weight)
    influence = impressions * inverse
    shrunk_rates = clicks * inverse
    mean = (_total(shrunk_rates) + 0.5 / guessed_weight) / (_total(influence) + 1 / guessed_weight)

    # How much the rates vary beyond chance, as the reciprocal of a Beta's weight.
    excess = _total(
        (shrunk_rates - influence * mean) ** 2 / (mean * (1 - mean)) - influence * inverse
    )
    spread = (_GUESS_ADS / guessed_weight + excess) / (_GUESS_ADS + _total(influence * influence))
    weight = 1 / np.maximum(spread, 1 / (_STRONGEST_PRIOR * guessed_weight))
    return np.maximum(mean * weight, 0.5), np.maximum((1 - mean) * weight, 0.5)


def sharpened(
    impressions: FloatArray,
    clicks: FloatArray,
    prior: Shapes,
    posterior: Shapes,
    timing: Timing | None = None,
) -> Shapes:
    """Return the Betas to draw from.

    Narrow draws alone would never again show a good ad that had a bad start. So each ad also gets
    the benefit of the doubt, which grows without bound while the traffic goes to others.
    An untried ad gets neither, so that it cannot take all traffic while its feedback lags.
    Pending impressions will settle doubt without more traffic, so they count as if they had.
    """
    (alpha, beta), prior_weight = posterior, prior[0] + prior[1]
    shown, clicked = _total(impressions), _total(clicks)
    if timing is not None:
        shown, clicked = _total(timing.shown), clicked * _total(timing.shown) / (shown + 1)
        growth = 1 + timing.pending / (impressions + prior_weight)
        alpha, beta, impressions = alpha * growth, beta * growth, impressions + timing.pending
    ahead = shown + _CLICKS_AHEAD * prior_weight / prior[0]
    neglect = np.log1p(ahead / (alpha + beta))
    stakes = np.log1p(clicked / _LONG_CAMPAIGN_CLICKS)
    # Both are in log-odds, where the doubt is the posterior's standard deviation.
    doubt = np.sqrt(np.minimum(1 / alpha + 1 / beta, 4))
    benefit = doubt * (0.55 * np.sqrt(neglect) + 0.1 * stakes + doubt * (1 + 0.08 * neglect))

    tried = impressions / (impressions + _TRIAL * prior_weight)
    least = _VARIANCE + _LONG_VARIANCE * clicked / (clicked + _LONG_CAMPAIGN_CLICKS)
    least = least + _HIGH_VARIANCE * np.maximum(clicked / (shown + 1) - _HIGH_RATE, 0)
    variance = 1 - (1 - least) * impressions / (impressions + _NARROWING * prior_weight)
    return alpha * (1 + tried * benefit / 2) ** 2 / variance, beta / variance


def _total(values: FloatArray) -> FloatArray:
    """Sum over the ads. One campaign gets a scalar, whose arithmetic is much quicker."""
    total: FloatArray = values.sum(axis=-1, keepdims=True) if values.ndim > 1 else values.sum()
    return total
