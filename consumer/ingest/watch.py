"""Surveys Kafka and the store in the background, so that a slow broker never stalls counting."""

import threading
import time
from functools import cached_property

import structlog

from consumer.errors import UnavailableError
from consumer.ingest import audit, stalls
from consumer.ingest.audit import Survey
from consumer.ingest.stalls import Stalls
from consumer.kafka.topics import Topics
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.partitions import Partition, named
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.shard import Shard

log = structlog.get_logger()

ALARM_CAUSES = (*audit.CAUSES, *stalls.CAUSES)
_PERIOD_S = 2.0


class RebuiltError(Exception):
    """The store has a new generation of shards, so counting must go on from their positions."""


class Watch:
    """`latest` is the last survey, and `failure` what went wrong with a later one."""

    def __init__(
        self, settings: Settings, store: Store, topics: Topics, stalls: Stalls, recorder: Recorder
    ) -> None:
        self.stalls = stalls
        self._settings = settings
        self._store = store
        self._topics = topics
        self._recorder = recorder
        self.layout = audit.claim_layout(store, settings)
        self._known: set[Partition] = set()
        self._alarms: dict[str, str] = {}
        self._lags: dict[Partition, tuple[int, float]] = {}
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self.failure: Exception | None = None
        self.latest = self.survey()
        threading.Thread(target=self._keep_watching, name="watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def check_layout(self) -> None:
        """Raises RebuiltError, or HaltError if the store is no longer one for these settings."""
        if audit.claim_layout(self._store, self._settings) != self.layout:
            raise RebuiltError("the store was rebuilt; reading on from its positions")

    @cached_property
    def stamped_by_broker(self) -> bool:
        """Whether the broker stamps every topic. One topic's clock says nothing of another's."""
        with self._lock:
            return self._topics.stamped_by_broker()

    def survey(self) -> Survey:
        """Look now, and put positions where they have to be. Raises HaltError."""
        with self._lock:
            self.check_layout()
            shards = self._store.shards(self.layout)
            survey = audit.survey(self._store, shards, self._topics)
            self._record_lag(survey)
            if survey.halts:
                self._recorder.reached("kafka", "redis")
                raise survey.halts[0]
            self._place_new_partitions(shards, survey)
            self._skip_past_retention(shards, survey)
            self.stalls.update(survey)
            self._record_alarms(lost=any(shard.state().lost_s for shard in shards))
            self._recorder.reached("kafka", "redis")
            self.latest, self.latest_at_s = survey, time.monotonic()
            return survey

    def _keep_watching(self) -> None:
        while not self._closed.wait(_PERIOD_S):
            try:
                self.survey()
                self.failure = None
            except UnavailableError as error:
                self.failure = error
                if not self._closed.is_set():
                    self._recorder.missed(error)
            except Exception as error:
                self.failure = error
                return

    def _place_new_partitions(self, shards: list[Shard], survey: Survey) -> None:
        for shard, stored in zip(shards, survey.positions, strict=True):
            if new := audit.first_positions(survey.ranges, stored):
                lost = not self._known.isdisjoint(new) or self._topics.read_before(list(new))
                shard.place({}, new, lost_s=int(time.time()) if lost else 0)
        self._known.update(survey.ranges)

    def _skip_past_retention(self, shards: list[Shard], survey: Survey) -> None:
        for shard, stored in zip(shards, survey.positions, strict=True):
            if moves := audit.past_retention(stored, survey.ranges):
                count = shard.place(stored, moves, skipping=True)
                if count and shard is shards[0]:
                    self._recorder.add(catalogue.SKIPPED, count)
                    log.warning(audit.skipped(count), partitions=named(moves))

    def _record_lag(self, survey: Survey) -> None:
        stored = survey.lowest
        for partition, lag in survey.lag.items():
            watermark_s = stored[partition].watermark_s if partition in stored else 0
            lag_s = max(0, survey.taken_s - watermark_s) if lag and watermark_s else 0
            if self._lags.get(partition) != (lag, lag_s):
                self._lags[partition] = lag, lag_s
                labels = partition.topic, str(partition.number)
                self._recorder.set(catalogue.LAG, lag, *labels)
                self._recorder.set(catalogue.LAG_SECONDS, lag_s, *labels)

    def _record_alarms(self, *, lost: bool) -> None:
        alarms = self.stalls.alarms | ({"store_lost": audit.STORE_LOST} if lost else {})
        for cause in alarms.keys() - self._alarms.keys():
            log.error(alarms[cause], cause=cause)
        self._alarms = alarms
        for cause in ALARM_CAUSES:
            self._recorder.set(catalogue.ALARM, cause in alarms, cause)
