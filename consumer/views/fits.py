"""The time model, fitted to a campaign's past. Counts that come after a fit are simply added."""

import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.ledger import delays
from consumer.policies.adaptive import Timing
from consumer.policies.beta import FloatArray
from consumer.policies.fading import remaining
from consumer.policies.timeline import Timeline, period_starts_s, weigh
from consumer.records import Record
from consumer.views.past import Past, period_of
from consumer.views.sums import Sums

_LIFE_S, _LIFE_IN_COSTS = 1.0, 20
"""A fit lasts a second, or so long that fitting takes a twentieth of the time."""
_NEWS_CLICKS, _QUIET_LIFE_S = 3, 60.0
"""It lasts longer until this many more clicks have come, or should have."""
_MOST_GROWTH = 0.05
_LAG_S = 5.0
"""While clicks are read this much late, new impressions say nothing."""


class Fit(NamedTuple):
    record: Record
    sums: Sums
    """Those that it was fitted to, without their past."""
    evidence: FloatArray
    """A line of impressions and a line of clicks, by tally."""
    fresh: FloatArray
    """By tally, what a new impression weighs."""
    pending: FloatArray
    """By ad, the share of its rewards that has yet to come."""
    changed_s: FloatArray
    """By ad, when its rate was seen to change, or NaN."""
    timing: Timing
    """By ad."""
    at_s: float
    until_s: float

    def is_behind(self, sums: Sums) -> bool:
        """Whether enough has been counted since for a new fit to differ."""
        shown, clicked = self.sums.counts.sum(axis=1).tolist()
        more_shown, more_clicked = (sums.counts - self.sums.counts).sum(axis=1).tolist()
        return bool(max(more_clicked, more_shown * (clicked + 1) / (shown + 1)) >= _NEWS_CLICKS)

    def serves(self, sums: Sums, now_s: float) -> bool:
        """Whether it is still close to what a new fit of the same tallies would be."""
        gains = sums.counts - self.sums.counts
        if gains.min() < 0 or gains[0].sum() > _MOST_GROWTH * self.sums.counts[0].sum():
            return False
        until_s = self.until_s if self.is_behind(sums) else self.at_s + _QUIET_LIFE_S
        return self.at_s <= now_s < until_s

    def brought_up_to(self, sums: Sums, now_s: float) -> FloatArray:
        """Return the evidence, with what has been counted since."""
        half_life_s = self.record.campaign.rules.half_life_ms / 1000
        left = remaining(now_s - self.at_s, half_life_s) if half_life_s else 1
        gains = sums.counts - self.sums.counts
        gains[0] *= self.fresh
        return np.asarray(self.evidence * left + gains)


def fitted(
    record: Record, sums: Sums, past: Past, ad_of: NDArray[np.intp], ads: int, now_s: float
) -> Fit:
    """`ad_of` gives each tally's ad."""
    started_s, until_s = time.thread_time(), int(past.read_until_s)
    parts = [part for _, part in past.parts]
    tally = np.concatenate([part.tally.astype(np.intp) + first for first, part in past.parts])
    times_s = np.concatenate([part.start_s for part in parts])
    counts = np.concatenate([part.counts for part in parts], axis=1)
    starts_s = period_starts_s(int(times_s.min(initial=until_s)), until_s)
    cell, unread = ad_of[tally] * len(starts_s) + period_of(starts_s, times_s), times_s > until_s

    lines = [np.bincount(cell, line * ~unread, ads * len(starts_s)) for line in counts]
    shown, clicked = np.array(lines, float).reshape(2, ads, -1)
    by_delay = past.clicks_by_delay(record.exclusions)
    weights = weigh(
        Timeline(starts_s, shown, clicked, by_delay, delays.kept_since_s(until_s), until_s)
    )

    if half_life_s := record.campaign.rules.half_life_ms / 1000:
        faded = [p.weights * remaining(now_s - p.as_of_s, half_life_s) for p in parts]  # type: ignore[operator]
        counts = np.concatenate(faded, axis=1)
    evidence = [
        np.bincount(tally, line * ~unread * by_cell.take(cell), len(ad_of))
        for line, by_cell in zip(counts, (weights.impressions, weights.clicks), strict=True)
    ]
    # `adaptive` waits for no reward of a period that it has forgotten.
    used = counts[0] * (weights.clicks.take(cell) if _forgets(record) else 1)
    arrived = ~unread * weights.arrived.take(cell % len(starts_s))
    to_come, in_all = (
        np.bincount(ad_of[tally], each, ads) for each in (used * (1 - arrived), used)
    )
    shown_by_ad, waiting = (
        np.bincount(ad_of[tally], each, ads) for each in (counts[0], counts[0] * (1 - arrived))
    )
    return Fit(
        record,
        Sums(sums.names, sums.counts),
        np.array(evidence),
        weights.fresh[ad_of] * (now_s < until_s + _LAG_S),
        to_come / np.maximum(in_all, 1e-300),
        weights.changed_s,
        Timing(shown_by_ad.astype(float), waiting.astype(float), weights.suspects),
        now_s,
        now_s + max(_LIFE_S, _LIFE_IN_COSTS * (time.thread_time() - started_s)),
    )


def _forgets(record: Record) -> bool:
    return record.campaign.rules.policy == "adaptive"
