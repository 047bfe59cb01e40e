"""How late rewards come, from a campaign's own delays, and so how many are still on their way."""

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.policies.beta import FloatArray

DELAY_BUCKETS = limits.DELAY_BUCKETS
"""Bucket 0 is under 1 s, and bucket k is from 2**(k-1) to 2**k seconds."""

_BUCKETS = np.arange(DELAY_BUCKETS)
_LOWS_S = np.exp2(_BUCKETS[1:] - 1.0)
"""Where each bucket but the first starts, which is also its width."""

# A bucket is measured once this share of the rewards that belong in it have had time to come. With
# many rewards the share is less: that which makes `_ENOUGH_CLICKS` of them all.
_MEASURED, _LEAST_MEASURED = 0.25, 0.02
_ENOUGH_CLICKS = 100
# Each later bucket is guessed to hold this much of the one before. The guess weighs as much as
# seeing `_GUESS_WEIGHT` of the bucket.
_TAIL = 0.7
_GUESS_WEIGHT = 0.05
_PRIOR_CLICKS = 5
_TINY = 1e-12


def bucket_of(delays_s: FloatArray) -> NDArray[np.intp]:
    return np.clip(np.frexp(delays_s)[1], 0, DELAY_BUCKETS - 1).astype(np.intp)


def arrived_shares(
    ages_s: FloatArray,
    impressions: FloatArray,
    clicks: FloatArray,
    delays: FloatArray,
    watched_s: float,
) -> FloatArray:
    """Return the share of each period's rewards that should have come.

    `ages_s` has the age of each period's start, and then of the last one's end. The counts are by
    [..., ad, period]. `delays` are of the impressions of the last `watched_s` seconds.
    """
    due, shown, clicked = _due(ages_s), impressions.sum(axis=-2), clicks.sum(axis=-2)
    if not delays[..., 1:].any():
        return np.broadcast_to(due[:, 0], shown.shape).copy()
    watched = np.clip((watched_s - ages_s[1:]) / np.maximum(-np.diff(ages_s), _TINY), 0, 1)
    watched_due = due if watched_s >= ages_s[0] else _due(np.minimum(ages_s, watched_s))
    # Young impressions cannot have long delays yet, so each bucket's count is scaled up by the
    # share of rewards that could be in it. That takes the periods' final rewards: first a guess
    # from their impressions, and then the rewards so far plus those still expected.
    arrived = _distribution(delays, shown * watched, watched_due) @ due.T
    exposure = np.vecdot(impressions, arrived[..., None, :])
    pooled = (_total(clicked) + 0.5) / (_total(exposure) + 1)
    rates = (clicks.sum(axis=-1) + _PRIOR_CLICKS) / (exposure + _PRIOR_CLICKS / pooled)
    rewards = clicked + (1 - arrived) * (rates[..., None, :] @ impressions)[..., 0, :]
    return np.clip(_distribution(delays, rewards * watched, watched_due) @ due.T, 0, 1)


def _due(ages_s: FloatArray) -> FloatArray:
    """Return, by [period, bucket], the share of such rewards that have had time to come.

    Impressions are spread evenly over a period, and delays over a bucket. The first is instant.
    """
    ages_s = np.append(ages_s[:-1], min(ages_s[-1], ages_s[-2] - 1e-3))
    past = np.maximum(ages_s, 0)[:, None]
    inside = np.clip(past - _LOWS_S, 0, _LOWS_S)
    late = inside * inside / (2 * _LOWS_S) + np.maximum(past - 2 * _LOWS_S, 0)
    integral = np.concatenate([past, late], axis=1)
    lengths_s = np.maximum(ages_s[:-1] - ages_s[1:], _TINY)
    due: FloatArray = np.clip((integral[:-1] - integral[1:]) / lengths_s[:, None], 0, 1)
    due[ages_s[:-1] == 0, 0] = 1
    return due


def _distribution(delays: FloatArray, rewards: FloatArray, due: FloatArray) -> FloatArray:
    """Return the share of all rewards that each bucket will hold in the end."""
    seen = (rewards @ due + _TINY) / (_total(rewards) + _TINY)
    measured = np.clip(_ENOUGH_CLICKS / (_total(delays) + 1), _LEAST_MEASURED, _MEASURED)
    last = np.maximum(_total(seen >= measured) - 1, 0)
    scaled = delays / np.maximum(seen, measured)
    guess = np.take_along_axis(scaled, last, -1) * (last > 0) * _TAIL ** (_BUCKETS - last)
    beyond = (delays + _GUESS_WEIGHT * guess) / (seen + _GUESS_WEIGHT)
    counts = np.where(last >= _BUCKETS, scaled, beyond)
    counts[..., 0] += _TINY
    shares: FloatArray = counts / _total(counts)
    return shares


def _total(values: np.ndarray) -> np.ndarray:
    total: np.ndarray = values.sum(axis=-1, keepdims=True)
    return total
