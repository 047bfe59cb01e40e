"""Reads this worker's partitions: where it is in each, which of them wait, and what lies ahead."""

import time
from collections.abc import Collection, Mapping
from functools import partial
from typing import Protocol

import structlog

from consumer.ingest import pacing
from consumer.ingest.audit import Survey
from consumer.ingest.batches import Batch, Batcher
from consumer.ingest.cursor import Cursor
from consumer.ingest.lookahead import Lookahead, held_whole, undated_end
from consumer.ingest.time_index import TimeIndexBuilder
from consumer.kafka.source import Fetcher, Run
from consumer.partitions import Partition, named
from consumer.settings import Settings
from consumer.store.features import Features
from consumer.store.shard import Positions

log = structlog.get_logger()

READING_AHEAD = "reading a backlog once for its times, before counting it"
_SIGHTINGS_A_WINDOW = 16
_BUSY_FOR_S = 2.0
_QUEUED_S = 2
"""A record that has been in Kafka for longer than this when it is polled had to queue."""
_LOOKAHEAD_POLL = 0.25, 10_000
"""Seconds and records."""


class Surveyed(Protocol):
    """What a reader needs of the watch."""

    latest: Survey

    @property
    def stamped_by_broker(self) -> bool: ...


class Reader:
    def __init__(
        self,
        settings: Settings,
        source: Fetcher,
        watch: Surveyed,
        pressure: pacing.Pressure,
        features: Features | None = None,
    ) -> None:
        self.cursors: dict[Partition, Cursor] = {}
        self.paused: set[Partition] = set()
        self._settings = settings
        self._source = source
        self._watch = watch
        self._pressure = pressure
        self._batcher = Batcher(settings, features)
        self._lookahead: Lookahead | None = None
        self._busy_until_s = 0.0
        self._told_of_stragglers = False

    @property
    def looking_ahead(self) -> bool:
        return self._lookahead is not None

    @property
    def busy(self) -> bool:
        """Whether it is reading a backlog, so that a partition may have to wait for its turn.

        Heavy traffic that is kept up with does not count, nor a read-ahead that gets no records.
        Either would hide a partition that the client has stopped fetching.
        """
        return time.monotonic() < self._busy_until_s

    def seek(self, positions: Positions) -> None:
        """Read these partitions, and no others, from these positions."""
        self.cursors = {at: self.cursors.get(at) or Cursor(positions[at]) for at in positions}
        for at, cursor in self.cursors.items():
            cursor.rewind(positions[at])
        self.paused, self._lookahead = set(), None
        self._source.seek({at: position.offset for at, position in positions.items()})
        self.follow_survey({})

    def follow_survey(self, reached: Mapping[Partition, int]) -> None:
        """Move the cursors past transaction markers, and up to the latest survey where they can."""
        survey, stragglers = self._watch.latest, self._pressure.room_for_stragglers
        spacing_s = self._settings.window_s / _SIGHTINGS_A_WINDOW
        for at, cursor in self.cursors.items():
            if offsets := survey.ranges.get(at):
                cursor.add_sighting(offsets.end, survey.taken_s, survey.answered_s, spacing_s)
                cursor.move(reached.get(at, 0), stragglers=stragglers)
        if not (stragglers or self._told_of_stragglers):
            self._tell_of_stragglers()

    def poll(self, timeout_s: float, size: int) -> list[Run]:
        runs = self._source.poll(*(_LOOKAHEAD_POLL if self._lookahead else (timeout_s, size)))
        if self._any_queued(runs):
            self._busy_until_s = time.monotonic() + _BUSY_FOR_S
        if any(run.stamped_by_broker for run in runs) and not self._watch.stamped_by_broker:
            return [run._replace(stamped_by_broker=False) for run in runs]
        return runs

    def prepare(self, runs: list[Run]) -> Batch:
        """Moves the cursors past the runs."""
        stragglers = self._pressure.room_for_stragglers
        return self._batcher.prepare(runs, self.cursors, stragglers=stragglers)

    def pause_only(self, partitions: set[Partition]) -> None:
        if partitions != self.paused:
            self._source.pause(partitions - self.paused)
            self._source.resume(self.paused - partitions)
            self.paused = partitions

    def should_look_ahead(self, runs: list[Run], stored: Positions) -> bool:
        """Whether these runs begin a large backlog, and nothing says when it arrived."""
        if not self._undated_ends([run.partition for run in runs if not run.stamped_by_broker]):
            return False
        ranges = self._watch.latest.ranges.items()
        unread = (
            offsets.readable_end - stored[at].offset for at, offsets in ranges if at in stored
        )
        return not held_whole(sum(unread), self._watch.latest.room_bytes)

    def start_looking_ahead(self) -> None:
        """Call this right after `seek`. Until it is done, give each poll to `look_ahead`."""
        ends = self._undated_ends(self.cursors)
        builder = partial(TimeIndexBuilder, self._settings.window_s)
        self._lookahead = Lookahead(self.cursors, ends, self._batcher, builder)
        self.pause_only(self.cursors.keys() - ends)
        count = sum(end - self.cursors[at].position.offset for at, end in ends.items())
        log.info(READING_AHEAD, records=count)

    def look_ahead(self, runs: list[Run]) -> bool:
        """Return True when it is done. Then `seek` back."""
        assert self._lookahead
        self._lookahead.add(runs)
        self.pause_only(self.paused.union(self._lookahead.finish(self._source.reached())))
        return not self._lookahead.unfinished

    def _any_queued(self, runs: list[Run]) -> bool:
        now_s = int(time.time())
        return any(
            cursor.arrived_by_s(run.offsets[0], now_s) < now_s - _QUEUED_S
            for run in runs
            if (cursor := self.cursors.get(run.partition))
        )

    def _tell_of_stragglers(self) -> None:
        indexes = {at: cursor.index for at, cursor in self.cursors.items() if cursor.index}
        if found := [at for at, index in indexes.items() if index.has_stragglers]:
            self._told_of_stragglers = True
            log.warning(
                "the join has no room to wait for a few records that are over a window older than "
                "their neighbours; they count as having arrived late",
                partitions=named(found),
            )

    def _undated_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        ranges, window_s = self._watch.latest.ranges, self._settings.window_s
        ends = {at: undated_end(self.cursors[at], ranges.get(at), window_s) for at in partitions}
        return {at: end for at, end in ends.items() if end}
