"""How late rewards come, from a campaign's own delays, and so how many are still on their way.

Counts are by [run, ad, period], and delays by [run, bucket].
"""

import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.policies.beta import FloatArray

DELAY_BUCKETS = limits.DELAY_BUCKETS
"""Bucket 0 is under 1 s, and bucket k is from 2**(k-1) to 2**k seconds."""

# Each bucket is cut into equal parts, over which its delays can be spread unevenly.
_PARTS = 4
_LOWS_S = np.exp2(np.arange(DELAY_BUCKETS) - 1.0)[:, None]
_PART_WIDTHS_S = _LOWS_S / _PARTS
_PART_LOWS_S = _LOWS_S + _PART_WIDTHS_S * np.arange(_PARTS)
_PART_MIDDLES = 1 + (np.arange(_PARTS) + 0.5) / _PARTS
_STEEPEST_POWER = 8

# A bucket needs no guess once this share of the rewards that belong in it have had time to come.
_MEASURED = 0.25
# The guess continues the growth of the two buckets before, which is 2 at most, times this.
_SLOWING = 0.5
# It weighs as much as seeing this share of the bucket, or this many rewards if that is less.
_GUESS_SHARE, _GUESS_CLICKS = 0.05, 2
# However long the delays seem, the oldest period is taken to have this share of its rewards.
_LEAST_ARRIVED = 0.5
_PRIOR_CLICKS = 5

# Long delays are stale if dropping them improves the chi-squared of recent periods by this many
# times its mean that is left. No period counts as measured better than by `_WELL_MEASURED` clicks.
_STALE = 12
_WELL_MEASURED = 400
# Periods are recent up to this many times the age of the oldest that still waits for rewards.
_RECENT = 3
_TINY = 1e-12


def bucket_of(delays_s: FloatArray) -> NDArray[np.intp]:
    return np.clip(np.frexp(delays_s)[1], 0, DELAY_BUCKETS - 1).astype(np.intp)


def arrived_shares(
    ages_s: FloatArray,
    impressions: FloatArray,
    clicks: FloatArray,
    delays: FloatArray,
    watched_s: float,
    window_s: float,
) -> FloatArray:
    """Return the share of each period's rewards that should have come, by [run, period].

    `ages_s` has the age of each period's start, and then of the last one's end. `delays` are of
    the impressions of the last `watched_s` seconds. None is expected to be longer than `window_s`.
    """
    shown, clicked = impressions.sum(axis=1), clicks.sum(axis=1)
    if not delays[:, 1:].any():
        return np.broadcast_to(_instant(ages_s), shown.shape).copy()
    due = _due(ages_s)
    watched = np.clip((watched_s - ages_s[1:]) / np.maximum(-np.diff(ages_s), _TINY), 0, 1)
    watched_due = due if watched_s >= ages_s[0] else _due(np.minimum(ages_s, watched_s))
    possible = window_s > _PART_LOWS_S

    # Young impressions cannot have long delays yet, so each bucket's count is scaled up by the
    # share of rewards that could be in it. That takes the periods' final rewards: first a guess
    # from their impressions, and then the rewards so far plus those still expected.
    spread = _spread(np.ones((1, DELAY_BUCKETS)), possible)
    rough = _distribution(delays, _seen(shown * watched, watched_due, spread), possible)
    spread = _spread(rough / _LOWS_S.T, possible)
    rewards = clicked + _still_to_come(impressions, clicks, _arrived(rough, spread, due))
    shares = _distribution(delays, _seen(rewards * watched, watched_due, spread), possible)
    arrived = _arrived(shares, spread, due)
    arrived /= np.clip(arrived[:, :1] / _LEAST_ARRIVED, _TINY, 1)
    return _without_stale_tail(arrived, shares, impressions, clicks, ages_s[:-1])


def _instant(ages_s: FloatArray) -> FloatArray:
    """Return the share of each period that is not in the future."""
    passed = np.clip(ages_s[:-1] / np.maximum(-np.diff(ages_s), _TINY), 0, 1)
    return np.where(ages_s[:-1] == 0, 1, passed)


def _due(ages_s: FloatArray) -> FloatArray:
    """Return, by [period, bucket and part], the share of such rewards that have had time to come.

    Impressions are spread evenly over a period, and delays over a part. Bucket 0 is instant.
    """
    edges_s = np.append(ages_s[:-1], min(ages_s[-1], ages_s[-2] - 1e-3))
    past_s = np.maximum(edges_s[:, None, None] - _PART_LOWS_S, 0)
    inside_s = np.minimum(past_s, _PART_WIDTHS_S)
    integral = inside_s * inside_s / (2 * _PART_WIDTHS_S) + (past_s - inside_s)
    lengths_s = np.maximum(-np.diff(edges_s), _TINY)
    due: FloatArray = np.clip((integral[:-1] - integral[1:]) / lengths_s[:, None, None], 0, 1)
    due[:, 0] = _instant(ages_s)[:, None]
    return due.reshape(len(due), -1)


def _spread(densities: FloatArray, possible: NDArray[np.bool_]) -> FloatArray:
    """Return each part's share of its bucket, by [run, bucket, part].

    Where the density rises or falls on both sides of a bucket, it does so inside, as a power law.
    """
    slopes = np.diff(np.log2(densities + _TINY * _TINY), prepend=np.nan, append=np.nan)
    left, right = slopes[:, :-1], slopes[:, 1:]
    powers = np.divide(2 * left * right, left + right, 0 * densities, where=left * right > 0)
    weights = _PART_MIDDLES ** np.clip(powers, -_STEEPEST_POWER, 1)[..., None] * (possible + _TINY)
    return np.asarray(weights / _total(weights))


def _seen(rewards: FloatArray, due: FloatArray, spread: FloatArray) -> FloatArray:
    """Return the share of each bucket's rewards that have had time to come."""
    by_part = (rewards @ due + _TINY) / (_total(rewards) + _TINY)
    return np.asarray(np.vecdot(by_part.reshape(len(rewards), -1, _PARTS), spread))


def _distribution(delays: FloatArray, seen: FloatArray, possible: NDArray[np.bool_]) -> FloatArray:
    """Return the share of all rewards that each bucket will hold in the end."""
    counts = delays / np.maximum(seen, _MEASURED)
    unmeasured = np.maximum(1 - seen / _MEASURED, 0)
    for bucket in np.flatnonzero(unmeasured[:, 2:].any(axis=0) & possible[2:, 0]) + 2:
        earlier, last = counts[:, bucket - 2], counts[:, bucket - 1]
        guess = last * _SLOWING * np.minimum(last / (earlier + _TINY), 2) * possible[bucket].mean()
        weight = unmeasured[:, bucket] / (1 / _GUESS_SHARE + guess / _GUESS_CLICKS)
        counts[:, bucket] = (delays[:, bucket] + weight * guess) / (seen[:, bucket] + weight)
        if max(counts[:, bucket].max(), delays[:, bucket:].max()) < 1e-3:
            break
    counts[:, 0] += _TINY
    return np.asarray(counts / _total(counts))


def _arrived(shares: FloatArray, spread: FloatArray, due: FloatArray) -> FloatArray:
    return np.asarray(np.clip((shares[..., None] * spread).reshape(len(shares), -1) @ due.T, 0, 1))


def _still_to_come(impressions: FloatArray, clicks: FloatArray, arrived: FloatArray) -> FloatArray:
    exposure, clicked = np.vecdot(impressions, arrived[:, None]), clicks.sum(axis=2)
    pooled = (_total(clicked) + 0.5) / (_total(exposure) + 1)
    rates = (clicked + _PRIOR_CLICKS) / (exposure + _PRIOR_CLICKS / pooled)
    return np.asarray((1 - arrived) * (rates[:, None] @ impressions)[:, 0])


def _without_stale_tail(
    arrived: FloatArray,
    shares: FloatArray,
    impressions: FloatArray,
    clicks: FloatArray,
    ages_s: FloatArray,
) -> FloatArray:
    """Drop the longest delays, if young periods have already earned what those would bring.

    That happens once an outage is over, or a batch is in. The latest period with clicks and those
    after it are not asked, as the next outage may have begun.
    """
    clicked = clicks.sum(axis=1)
    waiting_s = np.where(arrived < 0.95, ages_s, 0).max(axis=1, keepdims=True)
    asked = (ages_s <= _RECENT * waiting_s) & (clicked.cumsum(axis=1) < _total(clicked))
    (periods,) = np.nonzero(asked.any(axis=0))
    impressions, clicks = (
        each[..., periods] * asked[:, None, periods] for each in (impressions, clicks)
    )
    # By [run, cut, period], where the first cut drops nothing.
    kept = shares.cumsum(axis=1)[:, ::-1]
    kept = np.where(kept > 0.01, kept, 1)
    cuts = np.minimum(arrived[:, None, periods] / kept[..., None], 1)
    rates = clicks.sum(axis=2)[:, None] / (cuts @ impressions.mT + _TINY)
    expected, seen = cuts * (rates @ impressions), clicks.sum(axis=1, keepdims=True)
    variances = (expected + seen) / 2 + seen * seen / _WELL_MEASURED + 1
    misfit = ((seen - expected) ** 2 / variances).sum(axis=2)
    least, informative = misfit.min(axis=1), np.count_nonzero(seen[:, 0], axis=1)
    stale = misfit[:, 0] - least > _STALE * np.maximum(least / np.maximum(informative - 2, 1), 1)
    cut = kept[np.arange(len(kept)), misfit.argmin(axis=1) * stale]
    return np.asarray(np.minimum(arrived / cut[:, None], 1))


def _total(values: FloatArray) -> FloatArray:
    total: FloatArray = values.sum(axis=-1, keepdims=True)
    return total
