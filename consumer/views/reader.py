"""Reads campaigns from the ledger. Reading one again costs only what has changed."""

import math
import time
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from consumer.errors import RedisUnavailableError
from consumer.ledger.history import History, combined
from consumer.ledger.orders import Orders
from consumer.ledger.periods import widened
from consumer.ledger.rows import Rows, concatenate
from consumer.records import Exclusion, Record, is_same
from consumer.store import Gap, Store
from consumer.store.books import TALLIES_A_BOOK, TallySet
from consumer.store.format_1 import Format1Ledger, undated_weights
from consumer.store.ledger import ChangedError, Ledger
from consumer.views.counts import Counts
from consumer.views.kept import Kept, Reducer, reduce_lacking
from consumer.views.past import Dated, Past
from consumer.views.sales import Sales, orders_since_s, selling_since_s
from consumer.views.sums import NO_SUMS, Lens, Sums

_T = TypeVar("_T")
_Part = tuple[int, Sums]
"""Sums, and the place of their first name among the campaign's."""

_LAYOUT_AGE_S = 5.0
_ATTEMPTS = 10
_KEPT_TALLIES, _KEPT_ROWS = 2_000_000, 8_000_000
_WATERMARK_AGE_S = 0.5
_WATERMARK_SLACK_S = 10
"""A watermark trails the newest counted record by a few seconds, even when nothing waits."""

_Sets = list[tuple[Ledger, TallySet]]


class Reader:
    """For one thread. Any method may raise UnavailableError and HaltError.

    Without `lift`, its sums leave out the holdout's sides and `selling`, which are costly to read.
    They have a past where the policy needs one, and with `past` under any policy.
    """

    def __init__(self, store: Store, *, lift: bool = True, past: bool = False) -> None:
        self._store = store
        self._lift, self._past = lift, past
        self._ledgers: list[Ledger] = []
        self._layout_until_s, self._window_s = 0.0, math.inf
        self._kept_sums: Kept[Sums] = Kept(lambda each: len(each.names), _KEPT_TALLIES)
        self._kept_selling: Kept[Sums] = Kept(lambda each: len(each.names), _KEPT_TALLIES)
        self._kept_rows: Kept[Dated] = Kept(lambda each: len(each.tally), _KEPT_ROWS)
        self._last_counts: dict[str, Counts] = {}
        self._sales, self._conversions_on, self._order_window_s = Sales(), False, math.inf
        self._gap = Gap()
        self._watermarks_s: dict[str, tuple[int, float]] = {}
        """By kind of event: the last that was read, and when to read it again."""

    def counts(self, name: str) -> Counts:
        return self.counts_of([name])[name]

    def counts_of(self, names: Iterable[str]) -> dict[str, Counts]:
        """Sorted by name."""
        return self.counts_under(self._store.catalog.records(list(names)))

    def counts_under(
        self, records: Mapping[str, Record], with_past: Container[str] | None = None
    ) -> dict[str, Counts]:
        """The records need not be the stored ones, so this can preview a repair.

        Campaigns that are not in `with_past`, if it is given, get no past, so only totals hold.
        """
        self._last_counts = self._counts(records, with_past)
        return self._last_counts.copy()

    def again(self, names: Sequence[str]) -> dict[str, Counts]:
        """Read some of the last call's campaigns, under the same records and with their past."""
        found = self._counts({n: self._last_counts[n].record for n in names}) if names else {}
        self._last_counts |= found
        return found

    def sums(
        self, records: Mapping[str, Record], with_past: Container[str] | None = None
    ) -> dict[str, Sums]:
        wanted = records if with_past is None else with_past
        timed = {n for n, record in records.items() if n in wanted and self._needs_past(record)}

        def add_up(found: dict[Ledger, dict[str, list[TallySet]]]) -> dict[str, Sums]:
            return {
                name: self._add_up(
                    name,
                    record,
                    [(ledger, each) for ledger, sets in found.items() for each in sets[name]],
                    with_past=name in timed,
                )
                for name, record in records.items()
            }

        return self._with_sets(records, add_up, bool(timed))

    def history(self, name: str, record: Record) -> History:
        """Every row since the campaign's last reset, with no other repair applied."""
        history = self._with_sets(
            {name: record},
            lambda found: combined(ledger.history(sets[name]) for ledger, sets in found.items()),
        )
        return history.settled(record.cuts_s)

    def recheck_layout(self) -> None:
        """Have the next read look for a rebuild."""
        self._layout_until_s = 0

    def _counts(
        self, records: Mapping[str, Record], with_past: Container[str] | None = None
    ) -> dict[str, Counts]:
        sums, holds = self.sums(records, with_past), self._store.reviews.holds(list(records))
        found = {}
        for name, record in records.items():
            last = self._last_counts.get(name)
            record = last.record if last and is_same(record, last.record) else record
            index, fit = (last.index, last.latest_fit) if last else (None, None)
            found[name] = Counts(record, sums[name], time.time(), index, holds.get(name), fit)
        return found

    def _with_sets(
        self,
        records: Mapping[str, Record],
        use: Callable[[dict[Ledger, dict[str, list[TallySet]]]], _T],
        with_delays: bool = False,
    ) -> _T:
        resets_ms = {name: record.reset_ms for name, record in records.items()}
        for _ in range(_ATTEMPTS):
            with suppress(ChangedError):
                found = {
                    ledger: ledger.read(resets_ms, with_delays=with_delays)
                    for ledger in self._current_ledgers()
                }
                if all(ledger.exists for ledger in found) or not self._were_replaced(found):
                    return use(found)
        raise RedisUnavailableError(
            "the ledger keeps changing while it is read, or Redis has lost part of it; "
            "`adlever store rebuild --dry-run` finds lost parts"
        )

    def _were_replaced(self, ledgers: Iterable[Ledger]) -> bool:
        self.recheck_layout()
        return list(ledgers) != self._current_ledgers()

    def _current_ledgers(self) -> list[Ledger]:
        if time.monotonic() >= self._layout_until_s:
            layout = self._store.layout()
            shards = self._store.shards(layout) if layout else []
            self._conversions_on = bool(layout and layout.conversions_topic)
            self._gap = self._store.conversions_gap() if self._conversions_on else Gap()
            self._window_s = layout.window_ms / 1000 if layout else math.inf
            self._order_window_s = (layout.conversion_window_ms / 1000 if layout else 0) or math.inf
            if shards != [ledger.shard for ledger in self._ledgers]:
                self._ledgers = [(Ledger if s.generation else Format1Ledger)(s) for s in shards]
            settled = shards and shards[0].generation
            self._layout_until_s = time.monotonic() + (_LAYOUT_AGE_S if settled else 0)
        return self._ledgers

    def _needs_past(self, record: Record) -> bool:
        return self._past or record.campaign.rules.weighs_time

    def _add_up(self, name: str, record: Record, sets: _Sets, *, with_past: bool) -> Sums:
        now_s, lens = time.time(), Lens.of(record, lift=self._lift)
        if not (names := list(chain.from_iterable(each.names for _, each in sets))):
            return replace(NO_SUMS, orders_read_until_s=now_s) if self._conversions_on else NO_SUMS
        if lens.half_life_s and isinstance(sets[0][0], Format1Ledger):
            lens = lens._replace(undated_weights=undated_weights(each for _, each in sets))
        sold = self._sales.added_to(Sums(names, NO_SUMS.counts), name, record, sets)
        add_up = partial(lens.add_up, now_s=now_s)
        reducers = [self._kept_sums.reducer(name, lens, add_up)] if lens.needs_periods else []
        past = None
        if with_past:
            past = self._read_past(name, lens, sets, sold.orders, now_s, reducers)
        if lens.needs_periods:
            reduce_lacking(sets, reducers)
            parts = _recent(sets, add_up) + self._kept_sums.parts(name, sets)
            sums = _joined(sold, parts, lens, now_s)
        else:
            sums = replace(sold, counts=_totals(sets), as_of_s=now_s)
        if self._conversions_on:
            until_s = self._read_until_s("conversion", now_s)
            sums = replace(sums, orders_read_until_s=until_s, order_window_s=self._order_window_s)
        if self._lift and sold.orders.length:
            sums = self._with_selling(name, lens, sets, sums)
        if past:
            return replace(sums, past=past, set_sizes=tuple(len(each.names) for _, each in sets))
        return sums

    def _with_selling(self, name: str, lens: Lens, sets: _Sets, sums: Sums) -> Sums:
        # Undated counts are from before there were conversions.
        undated_s = (each.closed_ms // 1000 + 1 for _, each in sets if each.undated)
        gap, now_s = self._gap._replace(end_s=max([self._gap.end_s, *undated_s])), sums.as_of_s
        if not (since_s := selling_since_s(sums.orders, gap, self._window_s, now_s)):
            return sums
        lens = lens._replace(exclusions=(*lens.exclusions, Exclusion(None, since_s)), half_life_s=0)
        add_up = partial(lens.add_up, now_s=now_s)
        parts = _recent(sets, add_up) + self._kept_selling.folded(name, lens, sets, add_up)
        sold = replace(sums, orders=sums.orders.where(sums.orders.start_s >= since_s))
        selling = _joined(sold, parts, lens, now_s)
        if np.array_equal(selling.counts, sums.counts):
            return sums
        return replace(sums, selling=selling, selling_since_s=since_s)

    def _read_past(
        self, name: str, lens: Lens, sets: _Sets, sold: Orders, now_s: float, others: list[Reducer]
    ) -> Past:
        """The segments that it fetches go to the `others` too."""

        def merged(names: list[bytes], rows: Rows) -> Dated:
            return lens.dated(names, rows, now_s, until_s)

        since_s = orders_since_s(sold, self._gap, self._window_s, now_s)
        lens, until_s = lens._replace(orders_since_s=since_s), self._read_until_s("click", now_s)
        reduce_lacking(sets, [self._kept_rows.reducer(name, lens, merged), *others])
        parts = _recent(sets, partial(lens.dated, now_s=now_s)) + self._kept_rows.parts(name, sets)
        delays = [each.recent_delays for _, each in sets]
        delays += [book.delays for _, each in sets for book in each.books]
        return Past(parts, delays, until_s, self._window_s, since_s)

    def _read_until_s(self, kind: Literal["click", "conversion"], now_s: float) -> float:
        watermark_s, due_s = self._watermarks_s.get(kind, (0, 0.0))
        if time.monotonic() >= due_s:
            watermark_s = self._store.watermark_s(kind)
            self._watermarks_s[kind] = watermark_s, time.monotonic() + _WATERMARK_AGE_S
        if not 0 < watermark_s < now_s - _WATERMARK_SLACK_S:
            return now_s
        read_s = watermark_s + _WATERMARK_SLACK_S
        # A period of the ledger is read whole or not at all.
        return (widened(read_s, read_s, int(now_s))[0] or read_s) - 1


def _recent(sets: _Sets, reduce: Callable[[list[bytes], Rows], _T]) -> list[tuple[int, _T]]:
    """What the journal holds of each set, with the place of the set's first name."""
    firsts = accumulate((len(each.names) for _, each in sets), initial=0)
    reduced = (reduce(each.names, each.dated(each.recent)) for _, each in sets)
    return list(zip(firsts, reduced, strict=False))


def _totals(sets: _Sets) -> NDArray[np.float64]:
    """With no periods to tell apart, the heads of the books and the journal have it all."""
    parts = []
    for _, each in sets:
        size = len(each.names)
        own = each.recent.by_tally(size) if each.recent.size else np.zeros((2, size))
        for number, book in enumerate(each.books):
            first = number * TALLIES_A_BOOK
            own[:, first : first + book.by_tally.shape[1]] += book.by_tally
        parts.append(own)
    return np.concatenate(parts, axis=1)


def _joined(sold: Sums, parts: list[_Part], lens: Lens, now_s: float) -> Sums:
    """`sold` has only the names and the orders."""
    counts, weights = np.zeros((2, 2, len(sold.names)))
    for first, part in parts:
        own = slice(first, first + len(part.names))
        counts[:, own] += part.counts
        if lens.half_life_s:
            weights[:, own] += lens.faded(part, now_s)
    sides = (p.by_stretch._replace(tally=p.by_stretch.tally + first) for first, p in parts)
    faded = weights if lens.half_life_s else None
    return replace(sold, counts=counts, weights=faded, as_of_s=now_s, by_stretch=concatenate(sides))
