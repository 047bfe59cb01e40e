"""A campaign's rows in the periods of the time model, and its clicks' delays."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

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
        counts = np.array(rows.sums, np.float32)
        weights = None if fading is None else (counts * fading).astype(np.float32)
        starts_s = _starts_s(rows).astype(np.uint32)
        return cls(rows.tally.astype(np.uint32), starts_s, counts, weights, now_s)

    @classmethod
    def merged(
        cls,
        rows: Rows,
        fading: NDArray[np.float64] | None,
        now_s: float,
        until_s: float,
        cut_s: int = 0,
    ) -> "Dated":
        """Keep one row for each tally and period of a fit up to `until_s`, or of any later one.

        Rows from before `cut_s` are kept apart from the others.
        """
        periods, lengths = rows.runs()
        times_s, tallies = _starts_s(periods), int(rows.tally.max()) + 1
        starts_s = period_starts_s(int(times_s.min()), int(until_s))
        starts_s = np.union1d(starts_s, np.append(times_s[times_s > until_s], cut_s or starts_s[0]))
        keys = (period_of(starts_s, times_s) * tallies).repeat(lengths) + rows.tally
        used = np.flatnonzero(np.bincount(keys))

        def summed(lines: Iterable[NDArray[Any]]) -> NDArray[np.float32]:
            return np.array([np.bincount(keys, line)[used] for line in lines], np.float32)

        return cls(
            (used % tallies).astype(np.uint32),
            np.maximum(starts_s, 0)[used // tallies].astype(np.uint32),
            summed(rows.sums),
            None if fading is None else summed(map(np.multiply, rows.sums, fading)),
            now_s,
        )

    def faded(self, now_s: float, half_life_s: float) -> NDArray[np.floating]:
        weights = self.counts if self.weights is None else self.weights
        return weights * remaining(now_s - self.as_of_s, half_life_s)


class Past(NamedTuple):
    parts: Sequence[tuple[int, Dated]]
    """Each with the place of its first tally among the campaign's."""
    delays: Sequence[Rows]
    read_until_s: float
    """Clicks that came later may still be waiting in Kafka."""
    window_s: float = math.inf
    orders_since_s: int = 0
    """Earlier clicks could earn no orders, as conversions were off. No row spans this time."""

    def clicks_by_delay(self, exclusions: Sequence[Exclusion]) -> NDArray[np.float64]:
        """A day with an exclusion is left out while there are others, as bots click oddly."""
        rows = delays.pooled(concatenate(self.delays), self.read_until_s)
        tainted, day_s = np.zeros(rows.size, bool), int(LENGTHS_S[Resolution.DAY])
        for each in exclusions:
            tainted |= within(rows, each.since_s and each.since_s - day_s + 1, each.until_s)
        kept = rows if tainted.all() else rows.where(~tainted)
        return np.bincount(kept.tally, kept.clicks, delays.BUCKETS).astype(float)


def period_of(starts_s: Integers, times_s: NDArray[np.integer]) -> Integers:
    return np.maximum(starts_s.searchsorted(times_s, "right") - 1, 0)


def _starts_s(rows: Rows) -> Integers:
    ages_s = _UNDATED_AGE_S * (rows.resolution == Resolution.UNDATED)
    return np.asarray(np.maximum(rows.start_s - ages_s, 0))
