"""The counting loop. While Redis runs one batch, the next is polled and decoded."""

import math
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from functools import partial

import structlog

from consumer.errors import KafkaUnavailableError, RegistryUnavailableError, UnavailableError
from consumer.ingest import pacing
from consumer.ingest.audit import Survey
from consumer.ingest.batches import Batch
from consumer.ingest.membership import Membership
from consumer.ingest.outcomes import record_decoding, record_receipt
from consumer.ingest.reader import Reader
from consumer.ingest.receipt import Receipt
from consumer.ingest.refusals import Refusals
from consumer.ingest.upkeep import Upkeep
from consumer.ingest.watch import Watch
from consumer.ingest.writer import FullError, MovedError, Writer
from consumer.kafka.dead_letters import DeadLetters
from consumer.kafka.source import Run, Source
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.partitions import Partition, named
from consumer.settings import Settings
from consumer.store.features import Features
from consumer.store.shard import Positions

log = structlog.get_logger()

_IDLE_POLL_S = 1.0
_PACED_POLL_S = 0.05
_PACE_PERIOD_S_A_PARTITION = 20e-6
"""Pacing looks at every partition, so with many it is done less often than once a batch."""
_SWEEP_PERIOD_S = 0.25
_FULL_RETRY_S = 0.25
_REGISTRY_RETRY_S = 1.0
_REGISTRY_DOWN_FOR_S = 4.0
"""The Schema Registry counts as down for this long after it last failed."""
_STALE_SURVEY_S = 8.0


class Session:
    """One membership of the consumer group. Raises when a connection fails or a halt is due."""

    def __init__(
        self,
        settings: Settings,
        source: Source,
        writer: Writer,
        watch: Watch,
        upkeep: Upkeep,
        features: Features,
        dead_letters: DeadLetters,
        recorder: Recorder,
    ) -> None:
        self._settings = settings
        self._source = source
        self._writer = writer
        self._watch = watch
        self._upkeep = upkeep
        self._refusals = Refusals(dead_letters, recorder)
        self._recorder = recorder
        self._pressure = pacing.Pressure(writer, settings)
        self._reader = Reader(settings, source, watch, self._pressure, features)
        self._all_positions: Positions = {}
        """Where every partition stood when last read, other workers' too."""
        self._in_flight: Batch | None = None
        self._survey: Survey | None = None
        self._positions_due = False
        """Whether cursors have moved without a record, so that the next batch must store all."""
        self._offsets_due = False
        self._committed: dict[Partition, int] = {}
        self._call_size = pacing.CallSize()
        self._registry_trouble: str | None = None
        self._sweep_due_s = self._pace_due_s = self._registry_down_until_s = -math.inf

    def run(self, stop: threading.Event) -> None:
        """Return when `stop` is set, or when it is time to join the group anew."""
        stalls = self._watch.stalls
        membership = Membership(stalls.patience_s, time.monotonic())
        while not stop.is_set():
            unread = "no_reader" in stalls.alarms
            if cause := membership.reason_to_rejoin(
                time.monotonic(), joined=self._source.joined, unread=unread
            ):
                log.warning("rejoining the consumer group", cause=cause)
                break
            self._report()
            try:
                self._step()
            except MovedError:
                log.info("positions moved in Redis; reading on from there")
                membership.overtaken(time.monotonic())
                self._resume()
            except RegistryUnavailableError as error:
                self._wait_for_registry(error, stop)
        self._finish()

    def _step(self) -> None:
        if (failure := self._watch.failure) and not isinstance(failure, UnavailableError):
            raise failure
        runs = self._poll()
        if (assignment := self._source.new_assignment()) is not None:
            self._reassigned(assignment)
        elif self._reader.looking_ahead:
            if self._reader.look_ahead(runs):
                self._resume()
        elif self._reader.should_look_ahead(runs, self._all_positions):
            self._finish()
            self._resume()
            self._reader.start_looking_ahead()
        else:
            self._count(runs)

    def _count(self, runs: list[Run]) -> None:
        batch = self._reader.prepare(runs)
        self._follow_survey(batch)
        settling = self._in_flight
        try:
            self._commit(batch)
        except FullError:
            self._make_room(settling)
        if time.monotonic() >= self._pace_due_s:
            self._pace()

    def _poll(self) -> list[Run]:
        size = self._writer.batch_size(self._call_size.events)
        runs = self._reader.poll(self._poll_timeout_s(), size)
        self._call_size.polled(size, sum(len(run.values) for run in runs))
        return runs

    def _poll_timeout_s(self) -> float:
        if self._in_flight or self._writer.sweeping:
            return 0
        return _PACED_POLL_S if self._reader.paused or self._pressure.full else _IDLE_POLL_S

    def _commit(self, batch: Batch | None) -> None:
        """Finish the batch in flight, and start `batch`. This order keeps the counts exact.

        1. Kafka acknowledges a batch's dead letters.
        2. One script stores its counts and its positions, if those are still where it began.
        3. Metrics and Kafka's committed offsets follow. Nothing depends on them.
        """
        if batch:
            self._refusals.invalid(batch)  # Step 1 for this batch.
        staged = batch if batch and self._stage(batch) else None
        earlier, self._in_flight, receipt = self._in_flight, None, Receipt()
        try:
            if earlier:  # Step 2 ends for the batch before.
                self._writer.settle(receipt, partial(self._refusals.over_limit, earlier))
            if staged:  # Step 2 begins for this one.
                self._writer.send()
                self._in_flight = staged
        finally:
            if earlier:  # Step 3 for the batch before.
                record_receipt(self._recorder, receipt)
            if receipt.over_maxmemory:
                self._note_full()
        if earlier:
            record_decoding(self._recorder, earlier)
        if self._offsets_due:
            self._commit_offsets()

    def _stage(self, batch: Batch) -> bool:
        """Pack the batch and a step of the sweep. Returns False if there is nothing to send."""
        sweep, full = time.monotonic() >= self._sweep_due_s, self._pressure.full
        if not (batch.positions or self._writer.sweeping or (sweep and full)):
            return False
        self._writer.stage(batch, sweep=sweep, urgent=full)
        if sweep:
            self._sweep_due_s = time.monotonic() + _SWEEP_PERIOD_S
        return True

    def _note_full(self) -> None:
        if not self._pressure.full:
            log.error("Redis is full; counting waits for room, and nothing is lost")
        self._pressure.refused()

    def _make_room(self, refused: Batch | None) -> None:
        """Rewind to before a batch that a full Redis refused, and sweep for a moment.

        The watermarks still move up to the refused records, or no id could expire.
        """
        self._resume()
        if refused:
            for run in refused.runs:
                cursor = self._reader.cursors[run.partition]
                # A run's first stamp dates the position only if no unread record is before it.
                if cursor.position.offset >= refused.beginnings[run.partition]:
                    cursor.advance_watermark_to(run, int(time.time()))
        self._sweep_due_s = 0
        retry_s = time.monotonic() + _FULL_RETRY_S
        while time.monotonic() < retry_s:
            empty = self._reader.prepare([])
            self._follow_survey(empty)
            self._commit(empty)
            self._commit(None)
            if not self._writer.sweeping:
                time.sleep(max(0, retry_s - time.monotonic()))

    def _wait_for_registry(self, error: RegistryUnavailableError, stop: threading.Event) -> None:
        """Stay in the group, and read the same records again in a moment."""
        self._registry_trouble = str(error)
        self._registry_down_until_s = time.monotonic() + _REGISTRY_DOWN_FOR_S
        self._recorder.missed(error)
        self._report()
        self._finish()
        self._resume()
        stop.wait(_REGISTRY_RETRY_S)

    def _follow_survey(self, batch: Batch) -> None:
        """Advance idle partitions. That write also reveals a Redis that went back in time."""
        if (survey := self._watch.latest) is not self._survey:
            self._survey, self._all_positions, self._positions_due = survey, survey.lowest, True
            self._offsets_due = True
            self._reader.follow_survey(self._source.reached())
        if self._positions_due:
            self._positions_due = False
            batch.positions |= self._own_positions()

    def _pace(self) -> None:
        ahead: set[Partition] = set()
        if (pressure := self._pressure).needs_pacing(self._watch.latest.room_bytes):
            if self._reader.paused and not self._in_flight:
                self._all_positions = self._writer.stored()
            own, ranges = self._own_positions(), self._watch.latest.ranges
            ahead = pacing.ahead(
                self._all_positions | own, ranges, self._settings, pressure.full, *pressure.crowds
            ).intersection(own)
            self._pace_due_s = time.monotonic() + len(ranges) * _PACE_PERIOD_S_A_PARTITION
        self._reader.pause_only(ahead)

    def _own_positions(self) -> Positions:
        return {at: cursor.position for at, cursor in self._reader.cursors.items()}

    def _reassigned(self, assignment: Collection[Partition]) -> None:
        self._finish()
        self._resume(assignment)
        self._upkeep.on_duty = min(self._watch.latest.ranges) in assignment
        self._recorder.set(catalogue.PARTITIONS, len(assignment))
        if self._source.joined:
            self._recorder.add(catalogue.REBALANCES, 1)
            log.info("partitions assigned", count=len(assignment), partitions=named(assignment))

    def _resume(self, assignment: Collection[Partition] | None = None) -> None:
        """Forget what was read, and read on from the stored positions."""
        partitions = set(self._reader.cursors if assignment is None else assignment)
        self._all_positions = self._writer.reload()
        self._watch.check_layout()
        if not self._all_positions.keys() >= partitions:
            self._watch.survey()
            self._all_positions = self._writer.reload()
        if missing := partitions - self._all_positions.keys():
            raise KafkaUnavailableError(f"Kafka does not describe partition {min(missing)} yet")
        self._reader.seek({at: self._all_positions[at] for at in partitions})
        self._survey, self._positions_due = self._watch.latest, True
        self._pace()

    def _finish(self) -> None:
        """Settle what is in flight. If it was refused, whoever reads on will send it again."""
        self._offsets_due = True
        with suppress(MovedError, FullError):
            self._commit(None)

    def _commit_offsets(self) -> None:
        self._offsets_due = False
        counted = self._writer.counted()
        offsets = {partition: counted[partition].offset for partition in self._reader.cursors}
        if offsets and offsets != self._committed:
            self._source.commit(offsets)
            self._committed = offsets

    def _report(self) -> None:
        """Say whether this worker is ready, and which of its partitions wait for a good reason."""
        if self._registry_trouble and time.monotonic() > self._registry_down_until_s:
            self._registry_trouble = None
            self._recorder.reached("registry")
        reader, stalls = self._reader, self._watch.stalls
        stalls.full = self._pressure.full
        held_up = stalls.full or reader.busy or self._registry_trouble
        stalls.paused = reader.cursors if held_up else reader.paused
        self._recorder.beat(self._trouble())

    def _trouble(self) -> str | None:
        if failure := self._watch.failure:
            return str(failure)
        if alarms := self._watch.stalls.alarms:
            return "; ".join(alarms.values())
        if self._pressure.full:
            return "Redis is full"
        if time.monotonic() - self._watch.latest_at_s > _STALE_SURVEY_S:
            return "Kafka or Redis is slow to answer"
        return self._registry_trouble if self._source.joined else "joining the Kafka consumer group"
