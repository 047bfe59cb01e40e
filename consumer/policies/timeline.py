"""What a campaign's past says of its ads today.

An ad's clicks in a period are its impressions, times its rate, times the period's level, times the
share of rewards that has arrived. `weigh` fits that, and keeps no state between calls.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.policies.beta import FloatArray
from consumer.policies.changes import segment
from consumer.policies.cycles import calendar_of
from consumer.policies.delays import DELAY_BUCKETS, arrived_shares
from consumer.policies.forgetting import remembered
from consumer.policies.levels import onwards
from consumer.policies.suspects import Mask, find_suspects

__all__ = ["DELAY_BUCKETS", "Timeline", "Weights", "period_starts_s", "weigh"]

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
# A younger period is no sign of that, as its clicks may be read a moment after its impressions.
_SILENCE_S = 3
# Once clicks are back, it was a stall if this many were due to ads other than the one shown most.
_OTHERS_CLICKS = 4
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
    window_s: float = math.inf
    """No click is credited later than this after its impression."""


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
    silent: Mask
    """By [..., period]: clicks have stopped, and it has had none."""
    exposure: FloatArray
    """By [..., period]: the share arrived times its level, before anything is forgotten."""
    changed_s: FloatArray
    """By [..., ad]: when its rate changed, if that is sure enough to tell the user; or NaN."""
    doubted: FloatArray
    """By [..., ad]: the share of a leader's rate that only traffic to other ads can confirm."""

    @property
    def suspects(self) -> Mask:
        """By [..., ad]: its lead rests on that share."""
        return self.doubted > 0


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


def weigh(timeline: Timeline) -> Weights:
    """Allow for rewards still to come, for each period's level, and for ads that have changed."""
    *runs, ads, periods = timeline.clicks.shape
    if not timeline.clicks.size:
        ones, by_ad = np.ones(timeline.clicks.shape), np.ones((*runs, ads))
        by_period = np.ones((*runs, periods))
        return Weights(
            ones, ones, by_ad, by_period, by_period == 0, by_period, by_ad * np.nan, by_ad * 0
        )
    by_run = timeline._replace(
        impressions=timeline.impressions.reshape(-1, ads, periods),
        clicks=timeline.clicks.reshape(-1, ads, periods),
        delays=timeline.delays.reshape(-1, DELAY_BUCKETS),
    )
    return Weights._make(each.reshape(*runs, *each.shape[1:]) for each in _weigh_runs(by_run))


def _weigh_runs(timeline: Timeline) -> Weights:
    starts_s, ages_s = timeline.starts_s.astype(float), _ages_s(timeline)
    by_delay = _by_delay(timeline)
    stopped, silent = _silence(timeline, by_delay)
    lost = _gaps(timeline, by_delay * ~(stopped | silent))
    heard = ~(stopped | silent | lost)
    due = timeline.impressions * (by_delay * ~(stopped | lost))[:, None]
    exposure, clicks = due * heard[:, None], timeline.clicks * heard[:, None]

    found = segment(exposure, clicks, calendar_of(starts_s, timeline.now_s))
    fallen, doubted = find_suspects(due, clicks, ages_s, found)
    checking = np.asarray(fallen.any(axis=1))
    kept = remembered(found, exposure, clicks, by_delay, ages_s, checking) * heard[:, None]
    scale = by_delay * heard * _against_today(found.fit.levels, exposure.sum(axis=1), starts_s)
    latest = max(0, int(np.count_nonzero(ages_s >= 0)) - 1)
    return Weights(
        impressions=kept * scale[:, None],
        clicks=kept,
        fresh=scale[:, latest, None].repeat(kept.shape[1], axis=1),
        arrived=by_delay * ~(stopped | silent),
        silent=silent,
        exposure=scale,
        changed_s=np.where(found.told, starts_s[_next_shown(timeline, found.told)], np.nan),
        doubted=doubted,
    )


def _next_shown(timeline: Timeline, periods: NDArray[np.intp]) -> NDArray[np.intp]:
    """Move each ad's period on to the first in which it was shown, as a change is seen then."""
    later = np.arange(len(timeline.starts_s)) >= periods[..., None]
    first: NDArray[np.intp] = (later & (timeline.impressions > 0)).argmax(axis=-1)
    return np.asarray(np.maximum(first, periods))


def _ages_s(timeline: Timeline) -> FloatArray:
    return (timeline.now_s - timeline.starts_s).astype(float)


def _by_delay(timeline: Timeline) -> FloatArray:
    ages_s, watched_s = np.append(_ages_s(timeline), 0.0), timeline.now_s - timeline.delays_since_s
    counts = timeline.impressions, timeline.clicks, timeline.delays
    return arrived_shares(ages_s, *counts, watched_s, timeline.window_s)


def _silence(timeline: Timeline, by_delay: FloatArray) -> tuple[Mask, Mask]:
    """If all clicks have stopped, mark the period in which they did, and then those after it.

    The first holds only part of its clicks, and so is left out, unless it holds most of all.
    """
    due, clicks = timeline.impressions.sum(axis=-2) * by_delay, timeline.clicks.sum(axis=-2)
    from_here = onwards(clicks)
    quiet, later = from_here == 0, from_here - clicks
    recent = ~quiet & (later < _RECENT_CLICKS)
    rate = np.vecdot(clicks, recent) / (np.vecdot(due, recent) + 1)
    overdue = quiet & (_ages_s(timeline) > _SILENCE_S)
    has_stopped = (np.vecdot(due, overdue) * rate > _SILENCE_CLICKS)[..., None]
    last = ~quiet & (later == 0) & (2 * clicks < from_here[..., :1])
    return last & has_stopped, quiet & has_stopped


def _gaps(timeline: Timeline, arrived: FloatArray) -> Mask:
    """Mark the periods of earlier stalls whose clicks never came, and those that they cut into.

    One ad's silence is no stall, as it may have collapsed.
    """
    clicks = timeline.clicks.sum(axis=1)
    answered = np.vecdot(timeline.impressions.sum(axis=1), arrived * (clicks > 0))
    pooled = clicks.sum(axis=1) / (answered + 1)
    by_ad = timeline.impressions * (arrived * pooled[:, None])[:, None]
    due = by_ad.sum(axis=1)
    empty = (clicks == 0) & (due > _SILENCE_CLICKS) & (_ages_s(timeline) > _SILENCE_S)
    empty &= (np.vecdot(due - by_ad.max(axis=1), empty) > _OTHERS_CLICKS)[:, None]
    beside = np.zeros_like(empty)
    beside[:, 1:] |= empty[:, :-1]
    beside[:, :-1] |= empty[:, 1:]
    return np.asarray(empty | (beside & (clicks < due)))


def _against_today(levels: FloatArray, exposure: FloatArray, starts_s: FloatArray) -> FloatArray:
    """Divide by the mean level of the last 24 hours that had traffic."""
    ends_s = np.append(starts_s[1:], np.inf)
    last_s = np.where(exposure > 0, starts_s, starts_s[0]).max(axis=1)
    today = exposure * (ends_s > last_s[:, None] - _DAY) + _TINY
    relative: FloatArray = levels * (today.sum(axis=1) / np.vecdot(today, levels))[:, None]
    return relative
