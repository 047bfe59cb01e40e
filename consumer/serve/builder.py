"""Reads campaigns and swaps in their new snapshots, for the refresher's thread.

A large campaign is read by a `BackgroundLoader`, so that it holds up no other. Meanwhile its edits
are applied over its last counts.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import structlog

from consumer.errors import HaltError, UnavailableError
from consumer.metrics.recorder import Recorder
from consumer.records import Record
from consumer.serve.background_loader import BackgroundLoader, Job, Outcome, Waiter
from consumer.serve.cache import LARGE, Cache, Entry
from consumer.serve.refresh_schedule import RefreshSchedule
from consumer.store import Store
from consumer.store.reviews import Holds
from consumer.views.goal_notes import lack_of_evidence
from consumer.views.reader import Reader
from consumer.views.sums import Sums

log = structlog.get_logger()

Records = Mapping[str, Record]
Awaited = dict[str, list[Waiter]]


class Builder:
    """`post` takes a function from any thread, and has the refresher's thread call it."""

    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        cache: Cache,
        schedule: RefreshSchedule,
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        self.reader = Reader(store, lift=False)
        self._store, self._recorder, self._post = store, recorder, post
        self._cache, self._entries, self._schedule = cache, cache.entries, schedule
        self._loaders: dict[str, BackgroundLoader] = {}
        self._holds: Mapping[str, Holds] = {}

    def has(self, name: str) -> bool:
        """Whether the campaign is in memory, or on its way there."""
        return name in self._entries or name in self._loaders

    @property
    def busy_loaders(self) -> int:
        return sum(loader.busy for loader in self._loaders.values())

    def refresh(self, read: Records, known: Records, awaited: Awaited) -> None:
        """Read the counts of these campaigns, and rebuild their snapshots.

        `read` has records fresh from Redis, and `known` has cached ones. The waiters of a campaign
        that goes to a background loader are taken out of `awaited`, and called when it is done.
        """
        started_s, small = time.monotonic(), {}
        for name, record in {**known, **read}.items():
            if self._needs_loader(name, record):
                self._load_in_background(name, record, awaited.pop(name, []), is_read=name in read)
            else:
                small[name] = record
        for name, sums in self._sums(small).items():
            if len(sums.names) > LARGE:
                self._load_in_background(
                    name, small[name], awaited.pop(name, []), is_read=name in read
                )
                continue
            with self._isolating_faults(name):
                self._rebuild(name, small[name], sums)
                self._schedule.mark_read(name, started_s, with_record=name in read)
                self._after_build(self._entries[name])

    def apply_holds(self, holds: Mapping[str, Holds]) -> None:
        before, self._holds = self._holds, holds
        for name in () if before is holds else {*before, *holds} & self._entries.keys():
            self._apply_edit(name, (entry := self._entries[name]).record)
            if entry.snapshot.counts.is_provisional:
                self._schedule.mark_stale([name])

    def trim(self) -> None:
        self._cache.trim()
        self._loaders = {
            n: own for n, own in self._loaders.items() if own.busy or n in self._entries
        }

    def _sums(self, records: Records) -> dict[str, Sums]:
        if not records:
            return {}
        try:
            sums = self.reader.sums(records)
        except Exception:
            # An edit must take effect even while a shard is out of reach.
            for name, record in records.items():
                self._apply_edit(name, record)
            self._schedule.mark_stale(records)
            raise
        self._recorder.reached("redis")
        return sums

    def _rebuild(self, name: str, record: Record, sums: Sums) -> None:
        started_s = time.thread_time()
        last = entry.snapshot if (entry := self._entries.get(name)) else None
        built = self._cache.build(name, record, sums, self._holds.get(name, {}), last)
        if built is not last:
            self._cache.put(built).spent_s = time.thread_time() - started_s

    def _apply_edit(self, name: str, record: Record) -> None:
        if entry := self._entries.get(name):
            with self._isolating_faults(name):
                edited = self._cache.provisional(entry.snapshot, record, self._holds.get(name, {}))
                if edited is not entry.snapshot:
                    self._cache.put(edited)

    def _after_build(self, entry: Entry) -> None:
        self._schedule.mark_built(entry)
        name, campaign = entry.snapshot.name, entry.record.campaign
        lacks_evidence = entry.snapshot.counts.goal == "clicks" != campaign.rules.goal
        if not lacks_evidence:
            entry.is_warned = False
        elif not entry.is_warned and (lack := lack_of_evidence(self._store, name, campaign)):
            entry.is_warned = True
            log.warning(lack)

    def _needs_loader(self, name: str, record: Record) -> bool:
        """Whether to read the campaign in the background. If not, its loader is dropped.

        A campaign with features is taken for large until it has been read. A reset empties a
        campaign, so it drops the loader too, whose running job has the old counts.
        """
        entry, loader = self._entries.get(name), self._loaders.pop(name, None)
        if entry is None:
            may_be_large = bool(record.campaign.rules.features)
        elif record.reset_ms > entry.record.reset_ms:
            may_be_large, loader = False, None
        else:
            may_be_large = entry.is_large
        needed = may_be_large or len(record.campaign.ads) > LARGE or bool(loader and loader.busy)
        if needed and loader:
            self._loaders[name] = loader
        return needed

    def _load_in_background(
        self, name: str, record: Record, awaited: list[Waiter], *, is_read: bool
    ) -> None:
        if name not in self._loaders:
            self._loaders[name] = BackgroundLoader(
                name, self._store, self._cache, self._post_outcome
            )
        self._schedule.mark_handed_over(name, with_record=is_read)
        self._apply_edit(name, record)
        self._loaders[name].submit(Job(record, self._holds.get(name, {}), awaited))

    def _post_outcome(self, loader: BackgroundLoader, outcome: Outcome) -> None:
        self._post(lambda: self._install(loader, outcome))

    def _install(self, loader: BackgroundLoader, outcome: Outcome) -> None:
        """Serve the snapshot that a loader has built, with any edit that has come meanwhile."""
        name, (job, built, spent_s) = loader.name, outcome
        with self._isolating_faults(name):
            if isinstance(built, Exception):
                if entry := self._entries.get(name):
                    entry.spent_s = spent_s
                raise built
            if self._loaders.get(name) is loader:
                is_first = name not in self._entries
                built = self._cache.provisional(built, loader.record, self._holds.get(name, {}))
                (entry := self._cache.put(built)).spent_s = spent_s
                if is_first or built.counts.is_provisional:
                    self._schedule.mark_stale([name])
                self._recorder.reached("redis")
                self._after_build(entry)
        satisfied = loader.take_waiters_for_any_snapshot() if name in self._entries else []
        for waiter in job.awaited + satisfied:
            waiter.loaded()
        loader.start_next()

    @contextmanager
    def _isolating_faults(self, name: str) -> Iterator[None]:
        """A fault in one campaign must not hold up the others."""
        try:
            yield
        except Exception as error:
            if isinstance(error, UnavailableError | HaltError):
                self._recorder.missed(error)
            elif self._recorder.seldom("snapshot"):
                log.exception("cannot refresh a campaign", campaign=name)
            self._schedule.mark_failed(name)
