"""Publishes events no faster than the worker counts them.

That keeps a replay from holding up live events, which share the topics, and from losing records
on the embedded broker, which keeps only about 5 MB a partition.
"""

import math
import time
from collections.abc import Mapping, Sequence

import numpy as np

from consumer.durations import format_ms
from consumer.errors import UnavailableError
from consumer.kafka.topics import Topics
from consumer.partitions import Partition
from consumer.settings import Settings
from consumer.store import Store
from consumer.terminal import note
from producer_sim.publisher.faults import FaultyLine
from producer_sim.publisher.sender import Sender
from producer_sim.replay.plan import Plan

_RECORDS_A_SEND = 500
_RECORD_OVERHEAD_BYTES = 16
_STAGE_BYTES = 1_500_000
"""The worker counts one stage while the next is published, so at most two are unread."""
_STAGE_S = 1.0
_NAP_S = 0.1
_QUIET_WAIT_S = 5.0


class Feed:
    """Raises UnavailableError if Kafka refuses a record, or the worker stops counting."""

    def __init__(self, settings: Settings, store: Store, plan: Plan) -> None:
        """Wait until all that the topics hold is counted, as a killed replay may have left some."""
        self._settings, self._store = settings, store
        self._patience_ms, self._stop = plan.patience_ms, plan.stop
        with Topics(settings) as topics:
            ends = {partition: offsets.end for partition, offsets in topics.offset_ranges().items()}
        self._await_worker(ends)
        self.starts = ends
        """Where each partition ended before this published anything."""
        self._sender = Sender(settings, ends, plan.patience_ms)
        rng = np.random.default_rng()
        self._impressions = FaultyLine(settings.impressions_topic, plan.faults, rng)
        self._clicks = FaultyLine(settings.clicks_topic, plan.faults, rng)
        self._conversions = FaultyLine(settings.conversions_topic or "", plan.faults, rng)
        self._lines = self._impressions, self._clicks, self._conversions
        self._begin_stage({})

    def publish(
        self,
        impressions: Sequence[bytes],
        clicks: Sequence[bytes],
        click_delay_s: np.ndarray | float = 0.0,
    ) -> None:
        click_delay_s = click_delay_s + self._clicks.click_delays_s(len(clicks))
        self._send(self._impressions.topic, self._impressions.put(impressions))
        self._send(self._clicks.topic, self._clicks.put(clicks, click_delay_s))
        self._send_due()

    def publish_conversions(self, conversions: Sequence[bytes]) -> None:
        """The settings must have a topic for them."""
        self._send(self._conversions.topic, self._conversions.put(conversions))

    def nap(self, until_s: float) -> None:
        """Sleep briefly, to `until_s` on the monotonic clock at most, and send what fell due."""
        time.sleep(min(max(until_s - time.monotonic(), 0), _NAP_S))
        self._send_due()

    def wait_until_counted(self) -> None:
        """Return once the counts hold all that was published, but for what is being held back."""
        self._await_worker(self._sender.flush())
        self._begin_stage({})

    def finish(self) -> None:
        """Send what is held back, each when it is due, and wait until all is counted."""
        while (due_s := min(line.next_due_s for line in self._lines)) < math.inf:
            self.nap(due_s)
        self.wait_until_counted()

    def _send_due(self) -> None:
        by_s = math.inf if self._stop.is_set() else time.monotonic()
        for line in self._lines:
            self._send(line.topic, line.take_due(by_s))

    def _send(self, topic: str, records: Sequence[bytes]) -> None:
        for start in range(0, len(records), _RECORDS_A_SEND):
            some = records[start : start + _RECORDS_A_SEND]
            self._sender.send(topic, some)
            self._stage_bytes += sum(map(len, some)) + _RECORD_OVERHEAD_BYTES * len(some)
            if self._stage_bytes > _STAGE_BYTES or time.monotonic() > self._stage_ends_s:
                ends = self._sender.flush()
                self._await_worker(self._last_stage)
                self._begin_stage(ends)

    def _begin_stage(self, last_stage: Mapping[Partition, int]) -> None:
        self._last_stage = last_stage
        self._stage_bytes = 0
        self._stage_ends_s = time.monotonic() + _STAGE_S

    def _await_worker(self, ends: Mapping[Partition, int]) -> None:
        least, noted = math.inf, False
        started_s = moved_s = time.monotonic()
        while unread := self._unread(ends):
            now_s = time.monotonic()
            if unread < least:
                least, moved_s = unread, now_s
            elif now_s - moved_s > self._patience_ms / 1000:
                raise self._stall()
            if now_s - started_s > _QUIET_WAIT_S and not noted:
                note("Waiting for a worker to count what the topics hold")
                noted = True
            time.sleep(min(0.0005 + (now_s - started_s) / 10, _NAP_S))

    def _stall(self) -> UnavailableError:
        from consumer.doctor import examine

        failures = (each.message for each in examine(self._settings) if each.status == "failed")
        cause = next(failures, "see the worker's log, or allow it more --patience")
        return UnavailableError(f"nothing was counted for {format_ms(self._patience_ms)}: {cause}")

    def _unread(self, ends: Mapping[Partition, int]) -> int:
        """A partition that no worker has taken up yet is unread even when it is empty."""
        positions = self._store.positions()
        return sum(
            max(0, end - positions[partition].offset) if partition in positions else end + 1
            for partition, end in ends.items()
        )
