"""Keeps the campaigns' snapshots in step with Redis, on a thread of its own.

Edits, and requests that wait, are attended to at once. New counts follow within moments, unless
that would take more than a fair share of the processor.
"""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from itertools import islice
from queue import Empty, SimpleQueue

import structlog

from consumer.errors import HaltError, UnavailableError
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.records import Record, is_same
from consumer.serve.background_loader import MAX_LOADERS, Loaded, Waiter
from consumer.serve.builder import Awaited, Builder
from consumer.serve.cache import Cache
from consumer.serve.refresh_schedule import RETRY_S, RefreshSchedule
from consumer.store import Store
from consumer.store.reviews import Holds

log = structlog.get_logger()

_UPKEEP_PERIOD_S = 0.25
_BURST_S = 0.5
"""After a rest, the refresher may run ahead of its CPU share by this much of the schedule."""
_CAMPAIGNS_A_ROUND, _ADS_A_ROUND = 50, 5000
"""Rounds are short, so that nothing urgent waits for long."""


class Refresher:
    """Any thread may read `entries`, and call `load`, `counted`, `edited` and `set_busy`."""

    def __init__(
        self, store: Store, recorder: Recorder, holds: Callable[[], Mapping[str, Holds]]
    ) -> None:
        self._cache = Cache()
        self.entries, self.unsaved_exhaustion = self._cache.entries, self._cache.unsaved_exhaustion
        self._store, self._recorder, self._holds = store, recorder, holds
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._schedule = RefreshSchedule(self.entries)
        self._builder = Builder(store, recorder, self._cache, self._schedule, self._inbox.put)
        self._awaited: Awaited = {}
        self._edited: set[str] = set()
        self._missed_notifications = False
        self._to_preload: set[str] = set()
        """Campaigns to read before anyone asks, so that they can be served if Redis goes down."""
        self._throttled_until_s = self._retry_s = self._upkeep_s = -math.inf

    def load(self, name: str, loaded: Loaded, *, fresh: bool = True) -> None:
        """Read the campaign, then call `loaded`. If `fresh`, the read begins after this call."""
        self._inbox.put(lambda: self._awaited.setdefault(name, []).append(Waiter(loaded, fresh)))

    def counted(self, names: Collection[str]) -> None:
        self._inbox.put(lambda: self._schedule.mark_stale(names))

    def edited(self, names: Collection[str] | None) -> None:
        """None means that any campaign may have been edited, or counted."""
        self._inbox.put(lambda: self._mark_edited(names))

    def set_busy(self, busy: bool) -> None:
        """Say whether the thread that answers has much to do."""
        self._schedule.busy = busy

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self.step(self._idle_s())
            except Exception:
                self._retry_s = time.monotonic() + RETRY_S
                if self._recorder.seldom("refresh"):
                    log.exception("a refresh failed")

    def step(self, timeout_s: float = 0) -> None:
        """Wait up to this long for a call from another thread, and then do one round of work."""
        self._drain_inbox(timeout_s)
        if time.monotonic() >= self._upkeep_s:
            self._upkeep()
        awaited = {
            name: self._awaited.pop(name) for name in [*islice(self._awaited, _CAMPAIGNS_A_ROUND)]
        }
        try:
            try:
                if time.monotonic() >= self._retry_s:
                    self._do_what_is_urgent(awaited)
            finally:
                for waiter in (each for own in awaited.values() for each in own):
                    waiter.loaded()
            if time.monotonic() >= max(self._retry_s, self._throttled_until_s):
                self._do_what_can_wait()
        except (UnavailableError, HaltError) as error:
            self._recorder.missed(error)
            self._retry_s = time.monotonic() + RETRY_S

    def _idle_s(self) -> float:
        """How long until there is work, unless another thread brings some."""
        if self._awaited:
            return 0
        if self._edited or self._missed_notifications:
            work_s = -math.inf
        elif self._preload_room():
            work_s = self._throttled_until_s
        else:
            work_s = max(self._schedule.next_s, self._throttled_until_s)
        return max(0, min(max(work_s, self._retry_s), self._upkeep_s) - time.monotonic())

    def _drain_inbox(self, timeout_s: float) -> None:
        try:
            self._inbox.get(timeout=timeout_s)()
        except Empty:
            return
        for _ in range(self._inbox.qsize()):
            self._inbox.get()()

    def _do_what_is_urgent(self, awaited: Awaited) -> None:
        self._builder.apply_holds(self._holds())
        if self._missed_notifications:
            self._catch_up()
        if names := [*awaited, *islice(self._edited, _CAMPAIGNS_A_ROUND)]:
            self._builder.refresh(self._records(names), {}, awaited)

    def _catch_up(self) -> None:
        """After missed notifications: find the edits by comparing records, and read all counts."""
        records = self._records()
        edited = [
            name
            for name, entry in self.entries.items()
            if not is_same(records.get(name, Record()), entry.record)
        ]
        self._mark_edited([*edited, *records.keys() - self.entries.keys()])
        self._schedule.mark_stale(self.entries)
        self._missed_notifications = False

    def _do_what_can_wait(self) -> None:
        started_s, now_s = time.thread_time(), time.monotonic()
        due = self._schedule.take_due(now_s, _CAMPAIGNS_A_ROUND, _ADS_A_ROUND)
        known = {name: entry.record for name, entry in due.items() if now_s < entry.recheck_s}
        records = self._records([*due.keys() - known]) | self._records_to_preload()
        if known or records:
            self._builder.refresh(records, known, {})
            cost_s = (time.thread_time() - started_s) / self._schedule.cpu_share
            self._throttled_until_s = max(self._throttled_until_s, now_s - _BURST_S) + cost_s

    def _preload_room(self) -> int:
        """How many campaigns to preload now. Half of the loaders are kept for requested ones."""
        return max(0, MAX_LOADERS // 2 - self._builder.busy_loaders) if self._to_preload else 0

    def _records_to_preload(self) -> dict[str, Record]:
        names = [*islice(self._to_preload, self._preload_room())]
        absent = [name for name in names if not self._builder.has(name)]
        records = self._records(absent) if self._cache.is_under_half_full else {}
        self._to_preload.difference_update(names)
        return {name: record for name, record in records.items() if record.campaign.ads}

    def _records(self, names: list[str] | None = None) -> dict[str, Record]:
        """Read records. One that cannot be decoded is left out, and its last snapshot stays."""
        records = self._store.catalog.readable_records(names)
        if (odd := set(names or ()) - records.keys()) and self._recorder.seldom("record"):
            log.error("cannot read a campaign; upgrade this worker", campaign=min(odd))
        self._edited.difference_update(names or ())
        return records

    def _mark_edited(self, names: Collection[str] | None) -> None:
        self._builder.reader.recheck_layout()
        self._missed_notifications |= names is None
        for name in names or ():
            (self._edited if self._builder.has(name) else self._to_preload).add(name)

    def _upkeep(self) -> None:
        self._upkeep_s = time.monotonic() + _UPKEEP_PERIOD_S
        self._builder.trim()
        self._recorder.set(catalogue.COUNTS_AGE, self._schedule.replan())
