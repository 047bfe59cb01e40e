"""Reads campaigns and swaps in their new snapshots, for the refresher's thread.

A large campaign has a lane of its own, so that it holds up no other. Its edits are in force before
the lane has read it again.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import structlog

from consumer.errors import HaltError, UnavailableError
from consumer.metrics.recorder import Recorder
from consumer.records import Record
from consumer.serve.cache import LARGE, Cache, Entry
from consumer.serve.lane import Job, Lane, Outcome, Waiter
from consumer.serve.timetable import Timetable
from consumer.store import Store
from consumer.store.reviews import Holds
from consumer.views.goal_notes import lack_of_evidence
from consumer.views.reader import Reader
from consumer.views.sums import Sums

log = structlog.get_logger()

Records = Mapping[str, Record]
Awaited = dict[str, list[Waiter]]


class Builder:
    """Other threads give `post` what the refresher's thread is to call."""

    def __init__(
        self,
        store: Store,
        recorder: Recorder,
        cache: Cache,
        timetable: Timetable,
        post: Callable[[Callable[[], None]], None],
    ) -> None:
        self.reader = Reader(store, lift=False)
        self._store, self._recorder, self._post = store, recorder, post
        self._cache, self._entries, self._timetable = cache, cache.entries, timetable
        self._lanes: dict[str, Lane] = {}
        self._holds: Mapping[str, Holds] = {}

    def has(self, name: str) -> bool:
        """Whether the campaign is in memory, or on its way there."""
        return name in self._entries or name in self._lanes

    @property
    def busy_lanes(self) -> int:
        return sum(lane.busy for lane in self._lanes.values())

    def refresh(self, read: Records, known: Records, awaited: Awaited) -> None:
        """The records were just `read`, or are `known`. A lane takes its own out of `awaited`."""
        started_s, small = time.monotonic(), {}
        for name, record in {**known, **read}.items():
            if self._needs_lane(name, record):
                self._hand_over(name, record, awaited.pop(name, []), is_read=name in read)
            else:
                small[name] = record
        for name, sums in self._sums(small).items():
            if len(sums.names) > LARGE:
                self._hand_over(name, small[name], awaited.pop(name, []), is_read=name in read)
                continue
            with self._containing(name):
                self._remake(name, small[name], sums)
                self._timetable.mark_read(name, started_s, with_record=name in read)
                self._note_made(self._entries[name])

    def apply_holds(self, holds: Mapping[str, Holds]) -> None:
        before, self._holds = self._holds, holds
        for name in () if before is holds else {*before, *holds} & self._entries.keys():
            self._put_in_force(name, (entry := self._entries[name]).record)
            if entry.snapshot.counts.is_provisional:
                self._timetable.mark_stale([name])

    def trim(self) -> None:
        self._cache.trim()
        self._lanes = {n: own for n, own in self._lanes.items() if own.busy or n in self._entries}

    def _sums(self, records: Records) -> dict[str, Sums]:
        if not records:
            return {}
        try:
            sums = self.reader.sums(records)
        except Exception:
            # An edit must take effect even while a shard is out of reach.
            for name, record in records.items():
                self._put_in_force(name, record)
            self._timetable.mark_stale(records)
            raise
        self._recorder.reached("redis")
        return sums

    def _remake(self, name: str, record: Record, sums: Sums) -> None:
        started_s = time.thread_time()
        last = entry.snapshot if (entry := self._entries.get(name)) else None
        made = self._cache.made(name, record, sums, self._holds.get(name, {}), last)
        if made is not last:
            self._cache.put(made).spent_s = time.thread_time() - started_s

    def _put_in_force(self, name: str, record: Record) -> None:
        if entry := self._entries.get(name):
            with self._containing(name):
                edited = self._cache.provisional(entry.snapshot, record, self._holds.get(name, {}))
                if edited is not entry.snapshot:
                    self._cache.put(edited)

    def _note_made(self, entry: Entry) -> None:
        self._timetable.mark_made(entry)
        name, campaign = entry.snapshot.name, entry.record.campaign
        is_unfed = entry.snapshot.counts.goal == "clicks" != campaign.rules.goal
        if not is_unfed:
            entry.is_warned = False
        elif not entry.is_warned and (lack := lack_of_evidence(self._store, name, campaign)):
            entry.is_warned = True
            log.warning(lack)

    def _needs_lane(self, name: str, record: Record) -> bool:
        """One with features may be large until it has been read, and a reset empties any.

        Drops a lane that is of no more use, and with it the outcomes that are to come.
        """
        entry, lane = self._entries.get(name), self._lanes.pop(name, None)
        if entry is None:
            may_be_large = bool(record.campaign.rules.features)
        elif record.reset_ms > entry.record.reset_ms:
            may_be_large, lane = False, None
        else:
            may_be_large = entry.is_large
        needed = may_be_large or len(record.campaign.ads) > LARGE or bool(lane and lane.busy)
        if needed and lane:
            self._lanes[name] = lane
        return needed

    def _hand_over(
        self, name: str, record: Record, awaited: list[Waiter], *, is_read: bool
    ) -> None:
        if name not in self._lanes:
            self._lanes[name] = Lane(name, self._store, self._cache, self._hear_of)
        self._timetable.mark_handed_over(name, with_record=is_read)
        self._put_in_force(name, record)
        self._lanes[name].ask(Job(record, self._holds.get(name, {}), awaited))

    def _hear_of(self, lane: Lane, outcome: Outcome) -> None:
        self._post(lambda: self._take_over(lane, outcome))

    def _take_over(self, lane: Lane, outcome: Outcome) -> None:
        """Serve what a lane has made, under any edit that has come meanwhile."""
        name, (job, made, spent_s) = lane.name, outcome
        with self._containing(name):
            if isinstance(made, Exception):
                if entry := self._entries.get(name):
                    entry.spent_s = spent_s
                raise made
            if self._lanes.get(name) is lane:
                is_first = name not in self._entries
                made = self._cache.provisional(made, lane.record, self._holds.get(name, {}))
                (entry := self._cache.put(made)).spent_s = spent_s
                if is_first or made.counts.is_provisional:
                    self._timetable.mark_stale([name])
                self._recorder.reached("redis")
                self._note_made(entry)
        for waiter in job.awaited + (lane.take_unfresh() if name in self._entries else []):
            waiter.loaded()
        lane.go_on()

    @contextmanager
    def _containing(self, name: str) -> Iterator[None]:
        """A fault in one campaign must not hold up the others."""
        try:
            yield
        except Exception as error:
            if isinstance(error, UnavailableError | HaltError):
                self._recorder.missed(error)
            elif self._recorder.seldom("snapshot"):
                log.exception("cannot refresh a campaign", campaign=name)
            self._timetable.mark_failed(name)
