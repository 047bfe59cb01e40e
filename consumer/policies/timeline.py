"""What a campaign's past says of its ads today."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.delays import DELAY_BUCKETS, arrived_shares

__all__ = ["DELAY_BUCKETS", "Timeline", "Weights", "arrived", "period_starts_s", "weigh"]

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_YEAR = 364 * _DAY
# Each length of period, and the age up to which it is used. A length divides the next.
_LADDER_S = (
    (5, 20),
    (20, _MINUTE),
    (_MINUTE, 5 * _MINUTE),
    (5 * _MINUTE, 20 * _MINUTE),
    (20 * _MINUTE, 2 * _HOUR),
    (_HOUR, _DAY),
    (4 * _HOUR, 6 * _DAY),
    (_DAY, 16 * _DAY),
    (4 * _DAY, 40 * _DAY),
    (28 * _DAY, 140 * _DAY),
    (_YEAR, 2 * _YEAR),
)


class Timeline(NamedTuple):
    """A campaign's counts by period, oldest first. Leading axes are the simulator's runs."""

    starts_s: NDArray[np.int64] | FloatArray
    """A period ends where the next starts, and the last at `now_s`."""
    impressions: FloatArray
    """By [..., ad, period], as are the clicks. A click is in its impression's period."""
    clicks: FloatArray
    delays: FloatArray
    """By [..., bucket]: the clicks seen so far, of impressions since `delays_since_s`."""
    delays_since_s: float
    now_s: float
    """Clicks have been read up to this time. Periods that start later count as pending."""


class Weights(NamedTuple):
    impressions: FloatArray
    """By [..., ad, period], as are the clicks: multipliers of the timeline's counts.

    The weighted sums are each ad's evidence, on the scale of today's rate.
    """
    clicks: FloatArray
    fresh: FloatArray
    """By [..., ad]: the multiplier of impressions that come after this fit."""
    arrived: FloatArray
    """By [..., period]: the share of its rewards that should have come."""
    changed_s: FloatArray
    """By [..., ad]: when its rate changed, if that is sure enough to tell the user; or NaN."""


def period_starts_s(first_s: float, now_s: float) -> NDArray[np.int64]:
    """Return the starts of the periods that cover these times. As time passes they only merge."""
    first, end = int(min(first_s, now_s)), int(now_s) + 1
    parts = []
    for (length, kept), (longer, _) in zip(_LADDER_S, [*_LADDER_S[1:], _LADDER_S[-1]], strict=True):
        since = (int(now_s) - kept) // longer * longer
        parts.append(np.arange(max(since, first // length * length), end, length))
        if since <= first:
            break
        end = since
    else:
        parts.append(np.array([first // _YEAR * _YEAR]))
    return np.concatenate(parts[::-1]).astype(np.int64)


def arrived(timeline: Timeline) -> FloatArray:
    """Return the share of each period's rewards that should have come, by [..., period]."""
    return arrived_shares(
        np.append(timeline.now_s - timeline.starts_s, 0.0),
        timeline.impressions.sum(axis=-2),
        timeline.clicks.sum(axis=-2),
        timeline.delays,
        timeline.now_s - timeline.delays_since_s,
    )


def weigh(timeline: Timeline) -> Weights:
    shares = arrived(timeline)
    ones = np.ones(timeline.clicks.shape)
    weights = ones * shares[..., None, :]
    return Weights(weights, ones, weights[..., -1], shares, np.full(ones.shape[:-1], np.nan))
