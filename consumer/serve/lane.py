"""Reads a large campaign and makes its snapshots on a thread apart, as that can take seconds."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from consumer.policies.holds import Hold
from consumer.records import Record
from consumer.serve.cache import Cache
from consumer.serve.snapshot import Snapshot
from consumer.store import Store
from consumer.views.reader import Reader

Loaded = Callable[[], None]
"""Called on the refresher's thread, when a campaign has been read or could not be."""

AT_ONCE = 8
_SLOW_FIRST_FIT = 25_000
"""With more tallies, requests are answered from the totals until the first fit is done."""
_TURNS = threading.BoundedSemaphore(AT_ONCE)


class Waiter(NamedTuple):
    loaded: Loaded
    fresh: bool
    """Whether it needs a read that begins after it came. Otherwise any snapshot will do."""


class Job(NamedTuple):
    record: Record
    holds: Mapping[str, Hold]
    awaited: list[Waiter]


class Outcome(NamedTuple):
    job: Job
    made: Snapshot | Exception
    spent_s: float
    """Of processor time."""


class Lane:
    """Does one job at a time. Its methods are for the refresher's thread, and `done` is not."""

    def __init__(
        self, name: str, store: Store, cache: Cache, done: Callable[["Lane", Outcome], None]
    ) -> None:
        self.name = name
        self._reader, self._cache, self._done = Reader(store, lift=False), cache, done
        self._last = entry.snapshot if (entry := cache.entries.get(name)) else None
        """The next fit starts from this one's."""
        self._next: Job | None = None
        self.busy = False
        self.record = Record()
        """The latest that it was given."""

    def ask(self, job: Job) -> None:
        """It takes the place of a job that has not begun."""
        earlier = self._next.awaited if self._next else []
        self._next, self.record = job._replace(awaited=earlier + job.awaited), job.record
        if not self.busy:
            self.go_on()

    def take_unfresh(self) -> list[Waiter]:
        """Those of the next job that any snapshot will do for."""
        if (job := self._next) is None:
            return []
        self._next = job._replace(awaited=[each for each in job.awaited if each.fresh])
        return [each for each in job.awaited if not each.fresh]

    def go_on(self) -> None:
        """Call it after each outcome."""
        job, self._next = self._next, None
        self.busy = job is not None
        if job:
            try:
                threading.Thread(target=self._run, args=(job,), name="lane", daemon=True).start()
            except RuntimeError as error:
                self._done(self, Outcome(job, error, 0))

    def _run(self, job: Job) -> None:
        made: Snapshot | Exception
        with _TURNS:
            try:
                made = self._last = self._make(job)
            except Exception as error:
                made = error
        self._done(self, Outcome(job, made, time.thread_time()))

    def _make(self, job: Job) -> Snapshot:
        self._reader.recheck_layout()
        sums = self._reader.sums({self.name: job.record})[self.name]
        if self._last is None and len(sums.names) > _SLOW_FIRST_FIT:
            return self._cache.unfitted(self.name, job.record, sums, job.holds)
        return self._cache.made(self.name, job.record, sums, job.holds, self._last)
