"""Reads a large campaign and builds its snapshots on its own thread, as that can take seconds."""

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

MAX_LOADERS = 8
_SLOW_FIRST_FIT = 25_000
"""With more tallies, requests are answered from the totals until the first fit is done."""
_RUNNING = threading.BoundedSemaphore(MAX_LOADERS)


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
    built: Snapshot | Exception
    spent_s: float
    """The CPU time that the job took."""


class BackgroundLoader:
    """Does one job at a time. Call it from the refresher's thread. It calls `done` from its own."""

    def __init__(
        self,
        name: str,
        store: Store,
        cache: Cache,
        done: Callable[["BackgroundLoader", Outcome], None],
    ) -> None:
        self.name = name
        self._reader, self._cache, self._done = Reader(store, lift=False), cache, done
        self._last = entry.snapshot if (entry := cache.entries.get(name)) else None
        """The next fit starts from this one's."""
        self._next: Job | None = None
        self.busy = False
        self.record = Record()
        """The record of the latest job, which may be newer than the running job's."""

    def submit(self, job: Job) -> None:
        """Queue a job. It replaces any that has not begun, and takes over that one's waiters."""
        earlier = self._next.awaited if self._next else []
        self._next, self.record = job._replace(awaited=earlier + job.awaited), job.record
        if not self.busy:
            self.start_next()

    def take_waiters_for_any_snapshot(self) -> list[Waiter]:
        """Remove and return the next job's waiters that did not ask for `fresh` counts."""
        if (job := self._next) is None:
            return []
        self._next = job._replace(awaited=[each for each in job.awaited if each.fresh])
        return [each for each in job.awaited if not each.fresh]

    def start_next(self) -> None:
        """Start the queued job, if there is one. Call it after each outcome."""
        job, self._next = self._next, None
        self.busy = job is not None
        if job:
            try:
                threading.Thread(target=self._run, args=(job,), name="loader", daemon=True).start()
            except RuntimeError as error:
                self._done(self, Outcome(job, error, 0))

    def _run(self, job: Job) -> None:
        built: Snapshot | Exception
        with _RUNNING:
            try:
                built = self._last = self._make(job)
            except Exception as error:
                built = error
        self._done(self, Outcome(job, built, time.thread_time()))

    def _make(self, job: Job) -> Snapshot:
        self._reader.recheck_layout()
        sums = self._reader.sums({self.name: job.record})[self.name]
        if self._last is None and len(sums.names) > _SLOW_FIRST_FIT:
            return self._cache.unfitted(self.name, job.record, sums, job.holds)
        return self._cache.build(self.name, job.record, sums, job.holds, self._last)
