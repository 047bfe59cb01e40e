"""Adds up a campaign's rows by tally, with its exclusions and its half-life."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.ledger import delays
from consumer.ledger.names import ad_and_group
from consumer.ledger.orders import NO_ORDERS, Orders
from consumer.ledger.periods import Resolution, ends_s, within
from consumer.ledger.rows import NO_ROWS, Integers, Rows, concatenate
from consumer.policies.fading import remaining
from consumer.records import Exclusion, Record, Stretch
from consumer.views.past import Dated, Past
from consumer.wire import ids


@dataclass(frozen=True)
class Sums:
    """Each array has a line of impressions and a line of clicks, with a column for each name."""

    names: list[bytes]
    counts: NDArray[np.float64]
    weights: NDArray[np.float64] | None = None
    """What a half-life has left of the counts at `as_of_s`."""
    as_of_s: float = 0
    by_stretch: Rows = NO_ROWS
    """The holdout's two sides. `start_s` holds a stretch's number from 1, or 0 if none is noted."""
    past: Past | None = None
    """The same counts by period, where they were asked for."""
    set_sizes: tuple[int, ...] = ()
    """The names are those of one set of tallies after another. A set grows only at its end."""
    orders: Orders = NO_ORDERS
    """Every credited conversion, after resets and exclusions. No half-life is applied."""
    order_delays: NDArray[np.float64] = field(default_factory=lambda: np.zeros(delays.BUCKETS))
    """Conversions by bucket of delay from their impression: see ledger/delays.py."""
    orders_read_until_s: float | None = None
    """Conversions that came later may still be waiting in Kafka. None if conversions are off."""
    order_window_s: float = np.inf
    """No conversion is credited later than this after its impression."""
    selling: "Sums | None" = None
    """Those of the impressions that could earn orders, where earlier ones could not."""
    selling_since_s: int = 0

    def same_counts(self, other: "Sums") -> bool:
        return (
            self.names == other.names
            and np.array_equal(self.counts, other.counts)
            and self.orders.equals(other.orders)
        )


NO_SUMS = Sums([], np.zeros((2, 0)))


class Lens(NamedTuple):
    """The parts of a record that decide what a row adds. Sums can be kept while it is the same."""

    exclusions: tuple[Exclusion, ...]
    half_life_s: float
    undated_weights: dict[str, tuple[float, float]]
    stretches: tuple[Stretch, ...] | None
    """None where lift is not wanted."""
    orders_since_s: int = 0
    """As in `Past`."""

    @classmethod
    def of(cls, record: Record, *, lift: bool) -> "Lens":
        rules = record.campaign.rules
        stretches = record.stretches if lift and (rules.holdout or record.stretches) else None
        return cls(record.exclusions, rules.half_life_ms / 1000, record.undated_weights, stretches)

    @property
    def needs_periods(self) -> bool:
        return bool(self.exclusions or self.half_life_s or self.stretches is not None)

    def add_up(self, names: list[bytes], rows: Rows, now_s: float) -> Sums:
        rows = self._included(names, rows)
        fading = self._fading(names, rows, now_s)
        return Sums(
            names,
            rows.by_tally(len(names)),
            None if fading is None else rows.by_tally(len(names), fading),
            now_s,
            NO_ROWS if self.stretches is None else _by_stretch(names, rows, self.stretches),
        )

    def dated(
        self, names: list[bytes], rows: Rows, now_s: float, merge_until_s: float | None = None
    ) -> Dated:
        rows = self._included(names, rows)
        fading = self._fading(names, rows, now_s)
        if merge_until_s is None or not rows.size:
            return Dated.of(rows, fading, now_s)
        return Dated.merged(rows, fading, now_s, merge_until_s, self.orders_since_s)

    def faded(self, sums: Sums, now_s: float) -> NDArray[np.float64]:
        if sums.weights is None or not self.half_life_s:
            return sums.counts
        return sums.weights * remaining(now_s - sums.as_of_s, self.half_life_s)

    def included_orders(self, names: list[bytes], orders: Orders) -> Orders:
        if not self.exclusions:
            return orders
        return orders.where(~excluded(names, orders.as_rows(), self.exclusions))

    def _included(self, names: list[bytes], rows: Rows) -> Rows:
        return rows.where(~excluded(names, rows, self.exclusions)) if self.exclusions else rows

    def _fading(self, names: list[bytes], rows: Rows, now_s: float) -> NDArray[np.float64] | None:
        """What is left of each row's impressions and clicks. It ages from its period's middle."""
        if not self.half_life_s:
            return None
        periods, lengths = rows.runs()
        ages_s = now_s - (periods.start_s + ends_s(periods)) / 2
        left = remaining(ages_s, self.half_life_s).repeat(lengths)
        if self.undated_weights and (rows.resolution == Resolution.UNDATED).any():
            ads = (ad_and_group(name)[0] for name in names)
            by_tally = np.array([self.undated_weights.get(ad, (1, 1)) for ad in ads])
            return np.asarray(left * by_tally[rows.tally].T)
        return np.broadcast_to(left, (2, rows.size))


def excluded(names: list[bytes], rows: Rows, exclusions: Sequence[Exclusion]) -> NDArray[np.bool_]:
    """Mark the rows that are left out."""
    marked = np.zeros(rows.size, bool)
    for each in exclusions:
        inside = within(rows, each.since_s, each.until_s)
        if each.ads is not None and inside.any():
            inside &= np.array([ad_and_group(name)[0] in each.ads for name in names])[rows.tally]
        marked |= inside
    return marked


def stretch_numbers(stretches: Sequence[Stretch], share: int, times_s: Integers) -> Integers:
    """A time is in the last stretch of its share that had begun, or else in the first."""
    numbers = [n for n, each in enumerate(stretches, 1) if each.holdout_per_mille == share]
    starts_s = [stretches[number - 1].since_s for number in numbers[1:]]
    return np.array(numbers or [0])[np.searchsorted(starts_s, times_s, "right")]


def _by_stretch(names: list[bytes], rows: Rows, stretches: Sequence[Stretch]) -> Rows:
    shares = np.array([ids.per_mille_of(ad_and_group(name)[1]) for name in names], int)
    parts, (periods, lengths) = [], rows.runs()
    for share in np.unique(shares[shares > 0]):
        numbers = stretch_numbers(stretches, share, periods.start_s)
        used, renumbered = np.unique(numbers, return_inverse=True)
        keys = (renumbered * len(names)).repeat(lengths) + rows.tally
        sums = np.array([np.bincount(keys, each) for each in rows.sums], np.int64)
        place, tally = np.divmod(np.arange(sums.shape[1]), len(names))
        stretch = used[place]
        parts.append(
            Rows(tally, stretch, np.zeros_like(tally), *sums).where(shares[tally] == share)
        )
    return concatenate(parts).summed()
