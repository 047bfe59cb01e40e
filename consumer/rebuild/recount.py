"""Counts the log up to a goal, as a worker would, but alone and with no dead letters."""

import math
import time
from collections.abc import Callable, Container, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from consumer import limits
from consumer.errors import KafkaUnavailableError, RedisUnavailableError
from consumer.ingest import pacing
from consumer.ingest.audit import Survey, room_bytes
from consumer.ingest.reader import READING_AHEAD, Reader
from consumer.ingest.receipt import Receipt
from consumer.ingest.writer import FullError, Writer
from consumer.kafka.source import Run, source_type
from consumer.partitions import Partition
from consumer.rebuild.earlier import Earlier
from consumer.rebuild.gate import Gate
from consumer.rebuild.goal import Goal
from consumer.records import UNDOABLE_RESETS
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.arbiter import Arbiter
from consumer.store.count_call import constants
from consumer.store.events import Events
from consumer.store.folding import fold
from consumer.store.ledger import Ledger
from consumer.store.shard import Positions, Shard

_EVENTS_A_CALL = 1000
_POLL_S = 0.05
_REPORT_PERIOD_S = 1.0
_PATIENCE_S = 60


class Recount:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        shards: list[Shard],
        goal: Goal,
        earlier: Earlier | None,
    ) -> None:
        self.refused = 0
        self._settings, self._store, self._shards = settings, store, shards
        self._goal, self._earlier = goal, earlier
        self._first_stamps_s: dict[Partition, int] = {}
        self._room_bytes = room_bytes(map(Shard.memory, shards))
        self._in_flight = False
        self._arbiter = Arbiter(shards) if settings.conversions_topics else None

    def run(self, stamped_by_broker: Callable[[], bool]) -> Iterator[str]:
        """Say now and then how far it is."""
        with (
            closing(Writer(self._store, self._shards, self._constants())) as writer,
            closing(source_type(self._settings)(self._settings, alone=True)) as source,
        ):
            pressure = pacing.Pressure(writer, self._settings)
            survey = Survey(
                self._goal.watermark_s, time.time(), self._goal.ranges, [], [], self._room_bytes
            )
            ends = {at: offsets.end for at, offsets in survey.ranges.items()}
            barriers = self._earlier.barriers(self._settings) if self._earlier else []
            gate = Gate(source, ends, barriers)
            watch = _Still(survey, stamped_by_broker)
            reader = Reader(self._settings, gate, watch, pressure, self._store.features())
            reader.seek({at: each for at, each in writer.reload().items() if at in survey.ranges})
            total = least = self._unread(reader)
            due_s, moved_s, looking = -math.inf, time.monotonic(), False
            while unread := self._unread(reader):
                if self._step(reader, writer, gate, pressure) or unread < least:
                    least, moved_s = unread, time.monotonic()
                elif time.monotonic() > moved_s + _PATIENCE_S:
                    raise KafkaUnavailableError(f"Kafka sent no record for {_PATIENCE_S} s")
                if time.monotonic() >= due_s or reader.looking_ahead != looking:
                    looking = reader.looking_ahead
                    self.fold()
                    counted = f"counted {(total - unread) * 10 // total * 10}% of {total:,} records"
                    yield READING_AHEAD if reader.looking_ahead else counted
                    due_s = time.monotonic() + _REPORT_PERIOD_S
            self._count(reader, writer, [], everywhere=True)
            self._settle(writer)
        self.fold()

    def incomplete_until_s(self, topics: Container[str]) -> int:
        """Every event that retention removed from these, and its partner, is dated before this."""
        now_s = int(time.time())
        ranges = self._goal.ranges
        shortened = (at for at in ranges if at.topic in topics and ranges[at].start)
        ends_s = [min(self._first_stamps_s.get(at, now_s), now_s) for at in shortened]
        return max(ends_s) + self._settings.window_s + 1 if ends_s else 0

    def _step(self, reader: Reader, writer: Writer, gate: Gate, pressure: pacing.Pressure) -> bool:
        """Poll once, and return whether that gave any record."""
        runs = reader.poll(0 if writer.sweeping else _POLL_S, writer.batch_size(_EVENTS_A_CALL))
        for run in runs:
            stamp_ms = run.stamps_ms[0] if run.stamped_by_broker else max(run.stamps_ms)
            self._first_stamps_s.setdefault(run.partition, stamp_ms // 1000)
        if reader.looking_ahead:
            if reader.look_ahead(runs):
                gate.open = False
                reader.seek(_positions(reader))
        elif reader.should_look_ahead(runs, _positions(reader)):
            gate.open = True
            reader.seek(_positions(reader))
            reader.start_looking_ahead()
        else:
            if not runs:
                reader.follow_survey(gate.reached())
            self._count(reader, writer, runs, everywhere=not runs)
            self._pace(reader, gate, pressure)
        return bool(runs)

    def _count(self, reader: Reader, writer: Writer, runs: list[Run], *, everywhere: bool) -> None:
        batch = reader.prepare(runs)
        self.refused += len(batch.letters)
        if self._earlier:
            self._earlier.set_aside(batch)
        if everywhere:
            batch.positions |= _positions(reader)
        writer.stage(batch, sweep=True)
        self._settle(writer)
        writer.send()
        self._in_flight = True

    def _settle(self, writer: Writer) -> None:
        def refuse(events: Events, *_: str) -> None:
            self.refused += len(events)

        receipt = Receipt()
        try:
            if self._in_flight:
                writer.settle(receipt, refuse)
        except FullError:
            receipt.over_maxmemory = True
        self._in_flight = False
        if receipt.over_maxmemory:
            raise RedisUnavailableError(
                "the rebuild changed nothing, because Redis has no room for a second copy of the "
                "store; raise its maxmemory"
            )

    def _pace(self, reader: Reader, gate: Gate, pressure: pacing.Pressure) -> None:
        if pressure.needs_pacing(self._room_bytes):
            # Nobody waits for a partition that is itself waiting at the gate.
            ranges = {
                at: each._replace(readable_end=gate.limit(at))
                for at, each in self._goal.ranges.items()
            }
            positions = _positions(reader)
            reader.pause_only(
                pacing.ahead(positions, ranges, self._settings, False, *pressure.crowds)
            )
        else:
            reader.pause_only(set())

    def fold(self) -> None:
        if self._arbiter:
            self._arbiter.settle()
        for shard in self._shards:
            fold(Ledger(shard), self._store.catalog)

    def _unread(self, reader: Reader) -> int:
        ends = self._goal.ranges
        return sum(
            max(0, ends[at].end - each.position.offset) for at, each in reader.cursors.items()
        )

    def _constants(self) -> dict[str, Any]:
        """Nothing is announced, and tallies that are set aside take no room from the others."""
        usual = constants(self._settings)
        if not (self._earlier and self._earlier.has_any):
            return usual | {"channel": ""}
        room = {
            each: (UNDOABLE_RESETS + 3) * usual["limits"][each] for each in ("tallies", "campaigns")
        }
        room["pages"] = limits.OPEN_PAGES + limits.CLOSED_PAGES
        return usual | {"channel": "", "limits": usual["limits"] | room}


@dataclass
class _Still:
    """A watch on a log that does not grow."""

    latest: Survey
    ask: Callable[[], bool]

    @cached_property
    def stamped_by_broker(self) -> bool:
        """It is asked only once a record claims so, as the embedded broker cannot answer."""
        return self.ask()


def _positions(reader: Reader) -> Positions:
    return {at: cursor.position for at, cursor in reader.cursors.items()}
