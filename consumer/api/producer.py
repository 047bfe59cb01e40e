"""Writes requests' records to Kafka from a thread, and tells each request how that went.

The thread sends all that has queued, waits for its acknowledgements, and starts again. After any
failure it throws the Kafka client away, with whatever that still holds. Requests are then refused
at once, until a new client has connected.
"""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import structlog
from kafka import KafkaProducer
from kafka.errors import KafkaError, KafkaTimeoutError, TopicAuthorizationFailedError
from kafka.partitioner import StickyPartitioner

from consumer.api import limits
from consumer.api.events import Records
from consumer.api.responses import ApiError
from consumer.errors import AdleverError, KafkaUnavailableError
from consumer.kafka.access import missing_rights
from consumer.kafka.connection import explained, kafka_python_options
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.settings import Settings

log = structlog.get_logger()

_RETRY_S = 0.5
_LONG_BOOTSTRAP = {"bootstrap_timeout_ms": 60_000}
"""Used after a failure to connect, so that fewer clients are thrown away. Each runs the garbage
collector over all the snapshots, which holds up selections."""
_OPTIONS = {
    "acks": "all",
    "enable_idempotence": True,
    "allow_auto_create_topics": False,
    "max_block_ms": 1000 * limits.ACKNOWLEDGEMENT_S,
    "metrics_enabled": False,
    "batch_size": 256 * 1024,
    # `flush` ends the wait, so a round's records go out together.
    "linger_ms": 100,
    # Event Hubs wants a timeout above 20 s, and hangs up on a request of 1 MiB.
    "request_timeout_ms": 30_000,
    "max_request_size": 1_000_000,
}


class _Job(NamedTuple):
    records: Sequence[Records]
    outcome: asyncio.Future[str | None]
    """Gets what went wrong, or None once every record is acknowledged."""

    @property
    def size(self) -> int:
        return sum(len(each.values) for each in self.records)


class Producer:
    """For the event loop's thread. It connects on first use, so selections need no Kafka."""

    def __init__(self, settings: Settings, recorder: Recorder, topics: Sequence[str]) -> None:
        self._settings, self._recorder, self._topics = settings, recorder, topics
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job] = SimpleQueue()
        self._unacknowledged = 0
        self._client: Any = None
        self._unreachable = False
        self._failure: str | None = None
        """Why there is no client. Only the producing thread writes these three."""
        threading.Thread(target=self._run, name="producer", daemon=True).start()

    async def send(self, records: Sequence[Records]) -> None:
        """Return once Kafka has every record. Raises ApiError, after which it may have some."""
        job = _Job(records, self._loop.create_future())
        if not job.size:
            return
        if failure := self._failure:
            raise ApiError("unavailable", failure)
        if self._unacknowledged + job.size > limits.UNACKNOWLEDGED_EVENTS:
            limit = f"{limits.UNACKNOWLEDGED_EVENTS:,}"
            raise ApiError("shed", f"the limit of {limit} events that wait for Kafka is reached")
        self._unacknowledged += job.size
        self._jobs.put(job)
        try:
            async with asyncio.timeout(limits.ACKNOWLEDGEMENT_S):
                failure = await job.outcome
        except TimeoutError:
            failure = self._timeout_message()
        if failure:
            raise ApiError("unavailable", failure)

    def _settle(self, jobs: list[_Job], failure: str | None) -> None:
        for job in jobs:
            self._unacknowledged -= job.size
            if not job.outcome.done():
                job.outcome.set_result(failure)

    def _run(self) -> None:
        while True:
            jobs = self._take()
            try:
                with explained(self._settings):
                    self._connect()
                    self._write(jobs)
            except Exception as error:
                self._fail(jobs, error)
            else:
                self._recorder.reached("kafka")
                self._report(jobs, None)

    def _take(self) -> list[_Job]:
        """Take all queued jobs. Wait for the first, unless the client has to reconnect."""
        jobs = [] if self._failure else [self._jobs.get()]
        with suppress(Empty):
            while True:
                jobs.append(self._jobs.get_nowait())
        return jobs

    def _connect(self) -> None:
        if self._client is not None:
            return
        options = kafka_python_options(self._settings) | _OPTIONS
        options |= _LONG_BOOTSTRAP if self._unreachable else {}
        self._unreachable = True
        self._client = KafkaProducer(**options, partitioner=StickyPartitioner())
        self._unreachable = False
        for topic in self._topics:
            try:
                self._client.partitions_for(topic)
            except TopicAuthorizationFailedError:
                raise missing_rights(f"Write on topic {topic}") from None
            except KafkaTimeoutError:
                raise KafkaUnavailableError(
                    f"Kafka at {self._settings.kafka} does not answer, or has no topic {topic}"
                ) from None
        self._failure = None

    def _write(self, jobs: list[_Job]) -> None:
        """Write even the jobs whose request has timed out. If it is sent again, they count once."""
        if not jobs:
            return
        batches = [records for job in jobs for records in job.records]
        sent = [
            (each.topic, self._client.send(each.topic, value))
            for each in batches
            for value in each.values
        ]
        deadline_s = time.monotonic() + limits.ACKNOWLEDGEMENT_S
        with suppress(KafkaError):  # Only the futures tell what became of the records.
            self._client.flush(limits.ACKNOWLEDGEMENT_S)
        for topic, future in sent:
            try:
                future.get(max(deadline_s - time.monotonic(), 0))
            except TopicAuthorizationFailedError:
                raise missing_rights(f"Write on topic {topic}") from None
            except KafkaTimeoutError:
                raise KafkaUnavailableError(self._timeout_message()) from None
        for each in batches:
            self._recorder.add(catalogue.API_EVENTS, len(each.values), each.kind)

    def _fail(self, jobs: list[_Job], error: Exception) -> None:
        if not isinstance(error, AdleverError):
            if self._recorder.seldom("producer"):
                log.exception("the Kafka client failed")
            error = KafkaUnavailableError("the Kafka client failed; see the worker's log")
        self._failure = str(error)
        self._recorder.missed(KafkaUnavailableError(self._failure))
        self._report(jobs + self._take(), self._failure)
        client, self._client = self._client, None
        if client is not None:
            _discard(client)
        time.sleep(_RETRY_S)

    def _report(self, jobs: list[_Job], failure: str | None) -> None:
        with suppress(RuntimeError):  # The loop has closed, and the process is ending.
            self._loop.call_soon_threadsafe(self._settle, jobs, failure)

    def _timeout_message(self) -> str:
        within = f"within {limits.ACKNOWLEDGEMENT_S} s"
        return f"Kafka at {self._settings.kafka} did not acknowledge the events {within}"


def _discard(client: Any) -> None:
    # `close` starts with a flush, whose timeout would leave the client's thread running.
    client.flush = lambda _timeout: None
    client.close(timeout=0)
