"""What a campaign's past says of its ads today.

An ad's clicks in a period are its impressions, times its rate, times the period's level, times the
share of rewards that has arrived. `weigh` fits that, and keeps no state between calls.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.changes import segment
from consumer.policies.cycles import calendar_of
from consumer.policies.delays import DELAY_BUCKETS, arrived_shares
from consumer.policies.forgetting import remembered
from consumer.policies.levels import onwards
from consumer.policies.suspects import find_suspects

__all__ = ["DELAY_BUCKETS", "Timeline", "Weights", "arrived", "period_starts_s", "weigh"]

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_YEAR = 364 * _DAY
# Each length of period, and the age up to which it is used. A length divides the next.
_LADDER_S = (
    (5, 15),
    (20, _MINUTE),
    (_MINUTE, 4 * _MINUTE),
    (4 * _MINUTE, 15 * _MINUTE),
    (20 * _MINUTE, _HOUR),
    (_HOUR, 20 * _HOUR),
    (3 * _HOUR, 3 * _DAY),
    (6 * _HOUR, 14 * _DAY),
    (_DAY, 20 * _DAY),
    (4 * _DAY, 40 * _DAY),
    (28 * _DAY, 140 * _DAY),
    (_YEAR, 2 * _YEAR),
)
# Clicks have stopped if none came where this many were due, at the rate of the latest clicks.
_SILENCE_CLICKS = 10
_RECENT_CLICKS = 100
_TINY = 1e-12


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
    suspects: NDArray[np.bool_]
    """By [..., ad]: its lead rests on the level, which only traffic to other ads can check."""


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
    """Return the share of each period's rewards that should have come, by [..., period].

    It is 0 since the last click of any ad, if that was too long ago for chance.
    """
    by_delay, heard = _arrivals(timeline)
    return by_delay * heard


def weigh(timeline: Timeline) -> Weights:
    """Allow for rewards still to come, for each period's level, and for ads that have changed."""
    shape = timeline.clicks.shape
    if not timeline.clicks.size:
        ones, nothing = np.ones(shape), np.full(shape[:-1], np.nan)
        fresh, shares = np.ones(shape[:-1]), np.ones((*shape[:-2], shape[-1]))
        return Weights(ones, ones, fresh, shares, nothing, np.zeros(shape[:-1], bool))
    by_delay, heard = _arrivals(timeline)
    by_delay, heard = by_delay.reshape(-1, 1, shape[-1]), heard.reshape(-1, 1, shape[-1])
    clicks, shares = timeline.clicks.reshape(-1, *shape[-2:]), by_delay * heard
    due = timeline.impressions.reshape(clicks.shape) * by_delay
    exposure = due if heard.all() else due * heard
    found = segment(exposure, clicks, calendar_of(timeline.starts_s.astype(float), timeline.now_s))
    scale = shares * _against_today(found.fit.levels, exposure.sum(axis=1), timeline)[:, None]
    ages_s = (timeline.now_s - timeline.starts_s).astype(float)
    kept = remembered(found, exposure, ages_s)
    latest = max(0, int(np.count_nonzero(ages_s >= 0)) - 1)
    return Weights(
        impressions=(kept * scale).reshape(shape),
        clicks=kept.reshape(shape),
        fresh=scale[..., latest].repeat(shape[-2]).reshape(shape[:-1]),
        arrived=shares.reshape(*shape[:-2], -1),
        changed_s=np.where(found.told, timeline.starts_s[found.told], np.nan).reshape(shape[:-1]),
        suspects=find_suspects(due, clicks, ages_s, found).reshape(shape[:-1]),
    )


def _arrivals(timeline: Timeline) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return the shares that the delays give, and mark the periods before any silence."""
    impressions, clicks = timeline.impressions.sum(axis=-2), timeline.clicks.sum(axis=-2)
    ages_s = np.append(timeline.now_s - timeline.starts_s, 0.0)
    watched_s = timeline.now_s - timeline.delays_since_s
    shares = arrived_shares(ages_s, impressions, clicks, timeline.delays, watched_s)
    due, later_clicks = impressions * shares, onwards(clicks)
    quiet = later_clicks == 0
    recent = ~quiet & (later_clicks - clicks < _RECENT_CLICKS)
    rate = (clicks * recent).sum(axis=-1) / ((due * recent).sum(axis=-1) + 1)
    silent = (due * quiet).sum(axis=-1) * rate > _SILENCE_CLICKS
    return shares, ~(quiet & silent[..., None])


def _against_today(levels: FloatArray, exposure: FloatArray, timeline: Timeline) -> FloatArray:
    """Divide by the mean level of the last 24 hours that had traffic."""
    ends_s = np.append(timeline.starts_s[1:], np.inf)
    last_s = np.where(exposure > 0, timeline.starts_s, timeline.starts_s[0]).max(axis=1)
    today = exposure * (ends_s > last_s[:, None] - _DAY) + _TINY
    relative: FloatArray = levels * (today.sum(axis=1) / (today * levels).sum(axis=1))[:, None]
    return relative
