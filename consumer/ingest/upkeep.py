"""Keeps the store small, in the background: folds the journal, and deletes what is not needed."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

import structlog

from consumer import limits
from consumer.errors import AdleverError, UnavailableError
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder
from consumer.store import Store, resets, spares
from consumer.store.arbiter import Arbiter
from consumer.store.folding import fold
from consumer.store.ledger import ChangedError, Ledger
from consumer.store.shard import Shard, ShardState

log = structlog.get_logger()

_PERIOD_S = 0.5
_TIDY_PERIOD_S = 10.0
_FOLD_ENTRIES, _FOLD_LINES = 500, 10_000
"""Every reader goes through the journal, so it is folded at either size."""
_MOST_LINES = 1_000_000
"""Below this, folding takes no more than its share of a core."""
_CPU_SHARE = 0.05
_PATIENCE_S = 60.0
"""A job that has only failed for this long raises the alarm. A race or a failover is shorter."""
_CAUSE = "upkeep_failing"
_ALARM = _CAUSE + ": {} keeps failing, so Redis grows; read `upkeep failed` in the worker's log"


class Upkeep:
    """It works only while `on_duty`, which is for one worker at a time. Two would waste effort."""

    def __init__(
        self, store: Store, shards: list[Shard], recorder: Recorder, *, conversions: bool = False
    ) -> None:
        self.on_duty = False
        self._store = store
        self._ledgers = list(map(Ledger, shards))
        self._arbiter = Arbiter(shards, store.channels.counted.decode()) if conversions else None
        self._recorder = recorder
        self._rested_s = self._tidy_due_s = -math.inf
        self._failing_since_s: dict[str, float] = {}
        """By job."""
        self._closed = threading.Event()
        threading.Thread(target=self._run, name="upkeep", daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        while not self._closed.wait(_PERIOD_S):
            if self.on_duty and (states := self._states()):
                if self._arbiter:
                    self._attempt("comparing orders", partial(self._arbiter.settle, _PERIOD_S))
                self._fold(states)
                if time.monotonic() >= self._tidy_due_s:
                    self._tidy_due_s = time.monotonic() + _TIDY_PERIOD_S
                    self._attempt("deleting old counts", self._tidy)
            else:
                self._failing_since_s.clear()
            self._record_alarm(list(filter(self._is_stuck, self._failing_since_s)))
        self._record_alarm([])

    def _record_alarm(self, stuck_jobs: list[str]) -> None:
        self._recorder.alarm = _ALARM.format(", ".join(stuck_jobs)) if stuck_jobs else None
        self._recorder.set(catalogue.ALARM, bool(stuck_jobs), _CAUSE)

    def _states(self) -> list[ShardState]:
        """Empty if a shard cannot be read. Counting then meets the same trouble, and reports it."""
        try:
            return [ledger.shard.state() for ledger in self._ledgers]
        except UnavailableError:
            return []

    def _fold(self, states: list[ShardState]) -> None:
        started_s, rested, worked = time.thread_time(), time.monotonic() >= self._rested_s, False
        for number, (ledger, state) in enumerate(zip(self._ledgers, states, strict=True)):
            job = f"folding shard {number}"
            urgent = state.journal_lines > _MOST_LINES and job not in self._failing_since_s
            if not _is_due(state):
                self._failing_since_s.pop(job, None)
            elif rested or urgent:
                self._attempt(job, partial(fold, ledger, self._store.catalog))
                worked = True
        if worked:
            self._rested_s = time.monotonic() + (time.thread_time() - started_s) / _CPU_SHARE

    def _tidy(self) -> None:
        resets.purge(self._store, crowded=any(_is_crowded(each.shard) for each in self._ledgers))
        spares.drop_expired(self._store)
        if not self._arbiter:
            self._forget_conversions()

    def _forget_conversions(self) -> None:
        """The layout is read last, as another worker may just have turned them on."""
        for shard in (each.shard for each in self._ledgers):
            layout = self._store.layout() if shard.state().conversion_entries else None
            if layout and not layout.conversions_topic:
                shard.forget_conversions()

    def _attempt(self, job: str, work: Callable[[], None]) -> None:
        try:
            work()
            self._failing_since_s.pop(job, None)
        except Exception as error:
            self._failing_since_s.setdefault(job, time.monotonic())
            is_bug = not isinstance(error, AdleverError | ChangedError)
            if (is_bug or self._is_stuck(job)) and self._recorder.seldom(_CAUSE):
                log.error("upkeep failed", cause=_CAUSE, job=job, error=str(error), exc_info=is_bug)

    def _is_stuck(self, job: str) -> bool:
        return time.monotonic() > self._failing_since_s[job] + _PATIENCE_S


def _is_crowded(shard: Shard) -> bool:
    closed_pages = shard.state().closed_pages
    return shard.closed_tallies() > limits.CLOSED_TALLIES or closed_pages > limits.CLOSED_PAGES


def _is_due(state: ShardState) -> bool:
    if state.is_pinned:
        return False
    entries = state.journal_end - state.journal_start
    return entries > _FOLD_ENTRIES or state.journal_lines > _FOLD_LINES
