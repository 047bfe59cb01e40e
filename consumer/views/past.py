"""A campaign's rows in the periods of the time model, and its clicks' delays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.ledger import delays
from consumer.ledger.periods import LENGTHS_S, Resolution, within
from consumer.ledger.rows import Integers, Rows, concatenate
from consumer.policies.fading import remaining
from consumer.policies.timeline import period_starts_s
from consumer.records import Exclusion

_UNDATED_AGE_S = 30 * 86_400
"""Undated counts are taken as one period this long before they were stored."""


class Dated(NamedTuple):
    """Rows in few bytes, as a worker keeps them for every campaign."""

    tally: NDArray[np.uint32]
    start_s: NDArray[np.uint32]
    counts: NDArray[np.float32]
    """A line of impressions and a line of clicks."""
    weights: NDArray[np.float32] | None
    """What a half-life has left of the counts at `as_of_s`."""
    as_of_s: float

    @classmethod
    def of(cls, rows: Rows, fading: NDArray[np.float64] | None, now_s: float) -> "Dated":
        age_s = _UNDATED_AGE_S * (rows.resolution == Resolution.UNDATED)
        start_s = np.maximum(rows.start_s - age_s, 0).astype(np.uint32)
        counts = np.array(rows.sums, np.float32)
        weights = None if fading is None else (counts * fading).astype(np.float32)
        return cls(rows.tally.astype(np.uint32), start_s, counts, weights, now_s)

    def faded(self, now_s: float, half_life_s: float) -> NDArray[np.floating]:
        weights = self.counts if self.weights is None else self.weights
        return weights * remaining(now_s - self.as_of_s, half_life_s)

    def merged(self, until_s: float) -> "Dated":
        """Return one row for each tally and period of a fit up to this time, or any later one."""
        if not len(self.tally):
            return self
        starts_s = period_starts_s(int(self.start_s.min()), int(until_s))
        starts_s = np.append(starts_s, np.unique(self.start_s[self.start_s > until_s]))
        period, tallies = period_of(starts_s, self.start_s), int(self.tally.max()) + 1
        keys = period * tallies + self.tally
        used, places = np.unique(keys, return_inverse=True)

        def summed(lines: NDArray[np.float32]) -> NDArray[np.float32]:
            return np.array([np.bincount(places, line) for line in lines], np.float32)

        return Dated(
            (used % tallies).astype(np.uint32),
            np.maximum(starts_s, 0)[used // tallies].astype(np.uint32),
            summed(self.counts),
            None if self.weights is None else summed(self.weights),
            self.as_of_s,
        )


class Past(NamedTuple):
    parts: Sequence[tuple[int, Dated]]
    """Each with the place of its first tally among the campaign's."""
    delays: Sequence[Rows]
    read_until_s: float
    """Clicks that came later may still be waiting in Kafka."""

    def clicks_by_delay(self, exclusions: Sequence[Exclusion]) -> NDArray[np.float64]:
        """A day with an exclusion is left out while there are others, as bots click oddly."""
        rows = delays.pooled(concatenate(self.delays), self.read_until_s)
        tainted, day_s = np.zeros(rows.size, bool), int(LENGTHS_S[Resolution.DAY])
        for each in exclusions:
            tainted |= within(rows, each.since_s and each.since_s - day_s + 1, each.until_s)
        kept = rows if tainted.all() else rows.where(~tainted)
        return np.bincount(kept.tally, kept.clicks, delays.BUCKETS).astype(float)


def period_of(starts_s: Integers, times_s: NDArray[np.uint32]) -> Integers:
    return np.maximum(starts_s.searchsorted(times_s, "right") - 1, 0)
