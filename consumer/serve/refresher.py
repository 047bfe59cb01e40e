"""Keeps the campaigns' snapshots in step with Redis, on a thread of its own.

Edits, and requests that wait, are attended to at once. New counts follow within moments, unless
that would take more than a fair share of the processor.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from heapq import heappop, heappush
from itertools import islice
from queue import Empty, SimpleQueue

import structlog

from consumer.errors import HaltError, UnavailableError
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.records import Record, is_same
from consumer.serve.cache import Cache, Entry
from consumer.store import Store
from consumer.store.reviews import Holds
from consumer.views.reader import Reader
from consumer.views.sums import Sums

log = structlog.get_logger()

_TEND_PERIOD_S = 0.25
_RETRY_S = 0.2
_CPU_SHARE, _BUSY_CPU_SHARE = 0.5, 0.12
"""For new counts."""
_LEFT_FOR_OTHERS_S = 0.1
"""After a campaign, as much of that share as it took is left to the others, up to this."""
_BURST_S = 0.5
_PERIOD_S, _UNUSED_PERIOD_S = 0.02, 1.0
"""A campaign that keeps changing is read this often, by whether it was lately asked for."""
_LATELY_S = 15.0
_RECHECK_S = 5.0
"""One in use is read this often even unannounced, since nothing announces an emptied Redis."""
_RECHECKS_A_HALF_LIFE = 20
_REFIT_S = 1.0
"""And this soon if its last counts were only added to an earlier fit."""
_CAMPAIGNS_A_ROUND, _ADS_A_ROUND = 50, 5000
"""Rounds are short, so that nothing urgent waits for long."""

Loaded = Callable[[], None]
"""Called on the refresher's thread, when it has read a campaign or has failed to."""


class Refresher:
    """Any thread may read `entries`, set `busy`, and call `load`, `counted` and `edited`."""

    def __init__(
        self, store: Store, recorder: Recorder, holds: Callable[[], Mapping[str, Holds]]
    ) -> None:
        self._cache = Cache()
        self.entries = self._cache.entries
        self.busy = False
        """Whether the thread that answers has much to do."""
        self._store, self._recorder = store, recorder
        self._reader = Reader(store, lift=False)
        self._latest_holds = holds
        self._holds: Mapping[str, Holds] = {}
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._awaited: dict[str, list[Loaded]] = {}
        self._edited: set[str] = set()
        self._missed_news = False
        self._stale_s: dict[str, float] = {}
        """Since when each snapshot that is out of date has been so."""
        self._due: list[tuple[float, str]] = []
        """A heap of when to read those. It may name one twice, or one that is no longer stale."""
        self._unloaded: set[str] = set()
        """Campaigns to read before anyone asks, so that they can be served if Redis goes down."""
        self._rested_s = self._retry_s = self._tend_s = -math.inf

    def load(self, name: str, loaded: Loaded) -> None:
        """Read the campaign, as it is at some moment after this call."""
        self._inbox.put(lambda: self._awaited.setdefault(name, []).append(loaded))

    def counted(self, names: Collection[str]) -> None:
        self._inbox.put(lambda: self._mark_stale(names))

    def edited(self, names: Collection[str] | None) -> None:
        """None means that any campaign may have been edited, or counted."""
        self._inbox.put(lambda: self._mark_edited(names))

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.step(self._idle_s())
            except Exception:
                self._retry_s = time.monotonic() + _RETRY_S
                if self._recorder.seldom("refresh"):
                    log.exception("a refresh failed")

    def step(self, timeout_s: float = 0) -> None:
        """Wait this long for news, and then do one round of work."""
        self._take_news(timeout_s)
        if time.monotonic() >= self._tend_s:
            self._tend()
        awaited = {
            name: self._awaited.pop(name) for name in [*islice(self._awaited, _CAMPAIGNS_A_ROUND)]
        }
        try:
            try:
                if time.monotonic() >= self._retry_s:
                    self._do_what_is_urgent(awaited)
            finally:
                for loaded in (each for own in awaited.values() for each in own):
                    loaded()
            if time.monotonic() >= max(self._retry_s, self._rested_s):
                self._do_what_can_wait()
        except (UnavailableError, HaltError) as error:
            self._recorder.missed(error)
            self._retry_s = time.monotonic() + _RETRY_S

    def _idle_s(self) -> float:
        if self._awaited:
            return 0
        next_s = -math.inf if self._unloaded else self._due[0][0] if self._due else math.inf
        next_s = -math.inf if self._edited or self._missed_news else max(next_s, self._rested_s)
        return max(0, min(max(next_s, self._retry_s), self._tend_s) - time.monotonic())

    def _take_news(self, timeout_s: float) -> None:
        try:
            self._inbox.get(timeout=timeout_s)()
        except Empty:
            return
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()

    def _do_what_is_urgent(self, awaited: Collection[str]) -> None:
        self._apply_holds()
        if self._missed_news:
            records = self._records()
            edited = (
                n
                for n, e in self.entries.items()
                if not is_same(records.get(n, Record()), e.record)
            )
            self._mark_edited([*edited, *records.keys() - self.entries.keys()])
            self._mark_stale(self.entries)
            self._missed_news = False
        if names := [*awaited, *islice(self._edited, _CAMPAIGNS_A_ROUND)]:
            self._refresh(self._records(names))

    def _do_what_can_wait(self) -> None:
        started_s, now_s = time.thread_time(), time.monotonic()
        due: dict[str, Entry] = {}
        ads = 0
        while (
            self._due
            and self._due[0][0] <= now_s
            and len(due) < _CAMPAIGNS_A_ROUND
            and ads < _ADS_A_ROUND
        ):
            if (name := heappop(self._due)[1]) in self._stale_s and (
                entry := self.entries.get(name)
            ):
                due[name], ads = entry, ads + entry.size
        known = {name: entry.record for name, entry in due.items() if now_s < entry.recheck_s}
        records = self._records([*due.keys() - known]) | self._to_load_ahead()
        if known or records:
            self._refresh(records, known)
            cost_s = (time.thread_time() - started_s) / self._cpu_share
            self._rested_s = max(self._rested_s, now_s - _BURST_S) + cost_s

    def _to_load_ahead(self) -> dict[str, Record]:
        names = [*islice(self._unloaded, 5)]
        records = self._records(names) if self._cache.is_roomy else {}
        self._unloaded.difference_update(names)
        return {name: record for name, record in records.items() if record.campaign.ads}

    def _records(self, names: list[str] | None = None) -> dict[str, Record]:
        """One that cannot be understood is left out, and is served as it last was."""
        records = self._store.catalog.readable_records(names)
        if (odd := set(names or ()) - records.keys()) and self._recorder.seldom("record"):
            log.error("cannot read a campaign; upgrade this worker", campaign=min(odd))
        self._edited -= odd
        return records

    def _refresh(self, records: dict[str, Record], known: dict[str, Record] | None = None) -> None:
        """`records` were just read, and the `known` ones earlier."""
        started_s, both = time.monotonic(), records | (known or {})
        self._edited -= records.keys()
        try:
            sums = self._reader.sums(both)
        except Exception:
            # An edit must take effect even while a shard is out of reach.
            for name in records.keys() & self.entries.keys():
                last = self.entries[name].snapshot.counts.sums
                self._put(name, records[name], last)
            self._mark_stale(both)
            raise
        for name, record in both.items():
            if (entry := self._put(name, record, sums[name])) is None:
                continue
            entry.read_s = started_s
            self._stale_s.pop(name, None)
            if name in records:
                half_life_s = record.campaign.rules.half_life_ms / 1000 or math.inf
                entry.recheck_s = started_s + min(_RECHECK_S, half_life_s / _RECHECKS_A_HALF_LIFE)
            counts = entry.snapshot.counts
            if counts.fit and counts.fit.is_behind(counts.sums):
                entry.recheck_s = min(entry.recheck_s, started_s + _REFIT_S)
        self._recorder.reached("redis")

    def _put(self, name: str, record: Record, sums: Sums) -> Entry | None:
        """A fault in one campaign's snapshot must not hold up the others'."""
        try:
            return self._cache.put(name, record, sums, self._holds.get(name, {}))
        except Exception:
            if self._recorder.seldom("snapshot"):
                log.exception("cannot refresh a campaign", campaign=name)
            if entry := self.entries.get(name):
                entry.read_s, entry.recheck_s = time.monotonic() + _RETRY_S, -math.inf
            return None

    def _apply_holds(self) -> None:
        before, self._holds = self._holds, self._latest_holds()
        for name in () if before is self._holds else {*before, *self._holds} & self.entries.keys():
            if before.get(name) != self._holds.get(name):
                counts = self.entries[name].snapshot.counts
                self._put(name, counts.record, counts.sums)

    def _mark_edited(self, names: Collection[str] | None) -> None:
        self._reader.recheck_layout()
        self._missed_news |= names is None
        for name in names or ():
            (self._edited if name in self.entries else self._unloaded).add(name)

    def _mark_stale(self, names: Iterable[str]) -> None:
        now_s = time.monotonic()
        for name in names:
            if name not in self._stale_s and (entry := self.entries.get(name)):
                self._stale_s[name] = now_s
                heappush(self._due, (self._due_s(entry, now_s), name))

    def _due_s(self, entry: Entry, now_s: float) -> float:
        period_s = _PERIOD_S if now_s < entry.used_s + _LATELY_S else _UNUSED_PERIOD_S
        cost_s = entry.spent_s / self._cpu_share
        return entry.read_s + max(period_s, cost_s + min(cost_s, _LEFT_FOR_OTHERS_S))

    @property
    def _cpu_share(self) -> float:
        return _BUSY_CPU_SHARE if self.busy else _CPU_SHARE

    def _tend(self) -> None:
        """Trim the cache, and plan anew, by which campaigns are in use."""
        now_s, entries = time.monotonic(), self.entries
        self._tend_s = now_s + _TEND_PERIOD_S
        self._cache.trim()
        used = {name: each for name, each in entries.items() if now_s < each.used_s + _LATELY_S}
        self._mark_stale(name for name, entry in used.items() if now_s >= entry.recheck_s)
        self._stale_s = {name: at_s for name, at_s in self._stale_s.items() if name in entries}
        self._due = sorted((self._due_s(entries[name], now_s), name) for name in self._stale_s)
        ages_s = (used[name].used_s - self._stale_s[name] for name in used.keys() & self._stale_s)
        self._recorder.set(catalogue.COUNTS_AGE, max([0, *ages_s]))
