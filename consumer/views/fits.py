"""The time model, fitted to a campaign's past. Counts that come after a fit are simply added."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.ledger import delays
from consumer.policies.adaptive import Timing
from consumer.policies.beta import FloatArray
from consumer.policies.contest import Indices
from consumer.policies.fading import remaining
from consumer.policies.timeline import Timeline, Weights, period_starts_s, weigh
from consumer.views.ad_index import AdIndex
from consumer.views.appeal import Appeal, appeal_of
from consumer.views.dropped import dropped_from, standardising
from consumer.views.earnings import Clicks, SalesFit, sales_fitted
from consumer.views.past import Past, period_of
from consumer.views.sums import Sums

_LIFE_S, _LIFE_IN_COSTS = 1.0, 20
"""A fit lasts a second, or so long that fitting takes a twentieth of the time."""
_NEWS_CLICKS, _QUIET_LIFE_S = 3, 60.0
"""It lasts longer until this many more clicks have come, or should have."""
_MOST_GROWTH = 0.05
_LAG_S = 5.0
"""While clicks are read this much late, new impressions say nothing."""
_VISITORS_LIFE_S, _VISITORS_MOST_GROWTH = 300.0, 1.1


class Visitors(NamedTuple):
    """What the fit allows for who saw each ad. It costs more than the rest, and lasts longer."""

    impressions: float
    at_s: float
    appeal: Appeal | None = None
    standard: FloatArray | None = None
    """By tally: multipliers of the impressions and the clicks up to `dropped_s`."""
    dropped_s: int = 0
    """When a feature that is no longer listed last had a value."""

    def serves(self, impressions: float, now_s: float) -> bool:
        has_grown = impressions > _VISITORS_MOST_GROWTH * self.impressions
        return not has_grown and now_s < self.at_s + _VISITORS_LIFE_S

    def widened(self, spread: Callable[[FloatArray], FloatArray]) -> "Visitors":
        return self._replace(
            appeal=self.appeal and self.appeal._replace(by_tally=spread(self.appeal.by_tally)),
            standard=None if self.standard is None else spread(self.standard),
        )


class Fit(NamedTuple):
    ads: AdIndex
    set_sizes: tuple[int, ...]
    counts: FloatArray
    """Those that it was fitted to: a line of impressions and a line of clicks, by tally."""
    evidence: FloatArray
    visitors: Visitors
    fresh: FloatArray
    """By ad, as are the next three: what a new impression weighs."""
    pending: FloatArray
    """The share of its rewards that has yet to come."""
    changed_s: FloatArray
    """When its rate was seen to change, or NaN."""
    timing: Timing
    unanswered: int
    """The impressions since clicks stopped, if they have."""
    sales: SalesFit | None
    at_s: float
    until_s: float

    def carried_to(self, index: AdIndex, sums: Sums) -> "Fit | None":
        """Make room for new tallies. None if anything else has changed."""
        if index is self.ads:
            return self
        if index.record is not self.ads.record or index.ads != self.ads.ads:
            return None
        if (places := _places(self.ads.names, self.set_sizes, sums)) is None:
            return None

        def spread(values: FloatArray, new: float = 0) -> FloatArray:
            wider = np.full((*values.shape[:-1], len(sums.names)), float(new))
            wider[..., places] = values
            return wider

        return self._replace(
            ads=index,
            set_sizes=sums.set_sizes,
            counts=spread(self.counts),
            evidence=spread(self.evidence),
            sales=self.sales and self.sales._replace(by_tally=spread(self.sales.by_tally)),
            visitors=self.visitors.widened(lambda multipliers: spread(multipliers, 1)),
        )

    def for_ads(self, index: AdIndex) -> "Fit":
        """Take the same tallies under another record. An ad that is new gets neutral figures."""
        rows = self.ads.rows_of(index.ads)

        def moved(values: NDArray[Any], new: object = False) -> NDArray[Any]:
            return np.append(values, np.array(new, values.dtype))[rows]

        return self._replace(
            ads=index,
            fresh=moved(self.fresh, 1),
            pending=moved(self.pending),
            changed_s=moved(self.changed_s, np.nan),
            timing=Timing._make(map(moved, self.timing)),
            sales=self.sales and self.sales.for_rows(rows),
        )

    def is_behind(self, sums: Sums) -> bool:
        """Whether enough has been counted since for a new fit to differ."""
        if self.sales and self.sales.is_behind(sums):
            return True
        shown, clicked = self.counts.sum(axis=1).tolist()
        more_shown, more_clicked = (sums.counts - self.counts).sum(axis=1).tolist()
        return bool(max(more_clicked, more_shown * (clicked + 1) / (shown + 1)) >= _NEWS_CLICKS)

    def serves(self, sums: Sums, now_s: float) -> bool:
        """Whether it is still close to what a new fit of the same tallies would be."""
        gains = sums.counts - self.counts
        if gains.min() < 0 or gains[0].sum() > _MOST_GROWTH * self.counts[0].sum():
            return False
        if self.unanswered and gains[1].any():
            return False  # Clicks are back, or were only read a moment after their impressions.
        until_s = self.until_s if self.is_behind(sums) else self.at_s + _QUIET_LIFE_S
        return self.at_s <= now_s < until_s

    def brought_up_to(self, sums: Sums, now_s: float) -> FloatArray:
        """Return the evidence, with what has been counted since."""
        half_life_s = self.ads.campaign.rules.half_life_ms / 1000
        left = remaining(now_s - self.at_s, half_life_s) if half_life_s else 1
        gains = sums.counts - self.counts
        gains[0] *= self.fresh[self.ads.rows]
        return np.asarray(self.evidence * left + gains)


def fitted(index: AdIndex, sums: Sums, past: Past, now_s: float, last: Fit | None) -> Fit:
    """`last` must have been carried to `index`."""
    started_s, until_s, rules = time.thread_time(), int(past.read_until_s), index.campaign.rules
    rows = _Rows(index, past, now_s)
    visitors = _visitors(index, rows, now_s, last.visitors if last else None)
    weights = rows.weighed(visitors)
    by_period = np.array([weights.impressions.take(rows.place), weights.clicks.take(rows.place)])
    evidence = rows.by_tally(rows.standardised(rows.faded, visitors) * by_period)
    read, unread = (rows.by_period(rows.faded[0] * each) for each in (rows.read, ~rows.read))
    waiting = read * (1 - weights.arrived) + unread
    # `adaptive` waits for no reward from before an ad changed. A period whose clicks have
    # stopped has no weight either, but is waited for.
    is_forgetful = rules.policy == "adaptive"
    used = np.where(is_forgetful & (weights.arrived > 0), weights.clicks > 0, 1)
    return Fit(
        index,
        sums.set_sizes,
        sums.counts,
        evidence,
        visitors,
        weights.fresh * (now_s < until_s + _LAG_S),
        (used * waiting).sum(axis=1) / np.maximum((used * (read + unread)).sum(axis=1), 1e-300),
        weights.changed_s,
        Timing((read + unread).sum(axis=1), waiting.sum(axis=1), weights.suspects),
        round(rows.by_period(rows.counts[0] * rows.read)[:, weights.silent].sum()),
        sales_fitted(index, sums, rows.clicks, until_s),
        now_s,
        now_s + max(_LIFE_S, _LIFE_IN_COSTS * (time.thread_time() - started_s)),
    )


def _visitors(index: AdIndex, rows: "_Rows", now_s: float, last: Visitors | None) -> Visitors:
    """Return `last` while it serves. Visitors and time are fitted in turn, each given the other."""
    impressions = float(rows.counts[0].sum())
    if last and last.serves(impressions, now_s):
        return last
    visitors, dropped = Visitors(impressions, now_s), dropped_from(index)
    if not (dropped or index.campaign.rules.features):
        return visitors
    exposure = rows.weighed(last or visitors).exposure.take(rows.period)
    counts = rows.counts * rows.read * [exposure, exposure > 0]
    if dropped:
        until_s = int(rows.times_s.max(where=dropped.tallies[rows.tally], initial=0))
        before = rows.by_tally(counts * (rows.times_s <= until_s))
        standard = standardising(index, dropped, before)
        visitors = visitors._replace(standard=standard, dropped_s=until_s)
    if index.campaign.rules.features:
        by_tally = rows.by_tally(rows.standardised(counts, visitors))
        visitors = visitors._replace(
            appeal=appeal_of(index, by_tally, last.appeal if last else None)
        )
    return visitors


class _Rows:
    """A campaign's past as columns, placed in the model's periods."""

    def __init__(self, index: AdIndex, past: Past, now_s: float) -> None:
        parts, until_s = [part for _, part in past.parts], int(past.read_until_s)
        self._index, self._past = index, past
        self.times_s = np.concatenate([part.start_s for part in parts])
        self.tally = np.concatenate([part.tally.astype(np.intp) + at for at, part in past.parts])
        self.counts = self.faded = np.concatenate([part.counts for part in parts], axis=1)
        if half_life_s := index.campaign.rules.half_life_ms / 1000:
            self.faded = np.concatenate([p.faded(now_s, half_life_s) for p in parts], axis=1)
        self.read = self.times_s <= until_s
        """Whether the row's clicks have been read from Kafka."""
        self._starts_s = period_starts_s(int(self.times_s.min(initial=until_s)), until_s)
        self._shape = len(index.ads), len(self._starts_s)
        self.period = period_of(self._starts_s, self.times_s)
        self.place = index.rows[self.tally] * len(self._starts_s) + self.period
        """In a flattened array by [ad, period]."""

    @property
    def clicks(self) -> Clicks:
        since_s = self._past.orders_since_s
        clicks, faded = (each[1] * (self.times_s >= since_s) for each in (self.counts, self.faded))
        return Clicks(self._starts_s, self.tally, self.place, clicks, faded, since_s)

    def weighed(self, visitors: Visitors) -> Weights:
        past, until_s = self._past, int(self._past.read_until_s)
        shown, clicked = self.standardised(self.counts, visitors)
        if visitors.appeal:
            shown = shown * visitors.appeal.by_tally.take(self.tally)
        timeline = Timeline(
            self._starts_s,
            self.by_period(shown),
            self.by_period(clicked),
            past.clicks_by_delay(self._index.record.exclusions),
            delays.kept_since_s(until_s),
            until_s,
            past.window_s,
        )
        return weigh(timeline)

    def standardised(
        self, counts: NDArray[np.floating], visitors: Visitors
    ) -> NDArray[np.floating]:
        """Leave out the rows that are not read, and allow for features that were dropped."""
        if visitors.standard is None:
            return counts * self.read
        multipliers = visitors.standard.take(self.tally, axis=1)
        return counts * self.read * np.where(self.times_s <= visitors.dropped_s, multipliers, 1)

    def by_period(self, line: NDArray[np.floating]) -> FloatArray:
        sums = np.bincount(self.place, line, math.prod(self._shape))
        return sums.astype(float, copy=False).reshape(self._shape)

    def by_tally(self, lines: NDArray[np.floating]) -> FloatArray:
        tallies = len(self._index.rows)
        return np.array([np.bincount(self.tally, line, tallies) for line in lines], float)


def _places(names: list[bytes], set_sizes: tuple[int, ...], sums: Sums) -> Indices | None:
    """Return where each of these earlier names is now. None unless their sets have only grown."""
    if len(set_sizes) != len(sums.set_sizes):
        return None
    places, old, new = [], 0, 0
    for size, new_size in zip(set_sizes, sums.set_sizes, strict=True):
        if size > new_size or names[old : old + size] != sums.names[new : new + size]:
            return None
        places.append(np.arange(new, new + size))
        old, new = old + size, new + new_size
    return np.concatenate(places)
