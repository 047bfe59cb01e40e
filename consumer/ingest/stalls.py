"""Notices records that wait and wait, although every server answers."""

import time
from collections.abc import Collection, Mapping

from consumer.ingest.audit import Survey
from consumer.partitions import Partition, named
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.pauses import Pauses

CAUSES = ("redis_full", "no_reader", "open_transaction")

_LONGEST_STEP_S = 4.0
"""A longer time between two surveys means that a server was down, which is told apart."""
_FULL_S = 10
_TRANSACTION_S = 10, 60
"""A window, within these bounds. The upper is when Kafka aborts a transaction by default."""


class _Standstill:
    """For how long an offset of each partition has stayed the same."""

    def __init__(self) -> None:
        self._still: dict[Partition, tuple[int, float]] = {}

    def update(self, offsets: Mapping[Partition, int], elapsed_s: float) -> None:
        last = self._still
        self._still = {
            at: (offset, last[at][1] + elapsed_s if at in last and last[at][0] == offset else 0)
            for at, offset in offsets.items()
        }

    def longer_than(self, limit_s: float) -> set[Partition]:
        return {at for at, (_, still_s) in self._still.items() if still_s > limit_s}


class Stalls:
    """Outlives the sessions, since starting a new one may not help. `alarms` is by cause."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.patience_s = 2 * settings.kafka_session_timeout_ms / 1000 + 10
        """By then the group has had ample time to replace a reader that died."""
        self.alarms: dict[str, str] = {}
        self.paused: Collection[Partition] = ()
        """Set by the session: its partitions that wait for a reason that it knows."""
        self.full = False
        """Set by the session: whether Redis refuses its batches."""
        self.last_error: str | None = None
        """Why the last session ended, until counting goes on."""
        self._group = settings.namespace
        self._transaction_s = sorted([settings.window_s, *_TRANSACTION_S])[1]
        self._pauses = Pauses(store.server, settings.namespace)
        self._positions, self._transactions = _Standstill(), _Standstill()
        self._updated_s = time.monotonic()

    def update(self, survey: Survey) -> None:
        """Raises UnavailableError."""
        now_s = time.monotonic()
        elapsed_s, self._updated_s = min(now_s - self._updated_s, _LONGEST_STEP_S), now_s
        readable, hidden = survey.readable, survey.hidden
        self._positions.update({at: survey.lowest[at].offset for at in readable}, elapsed_s)
        self._transactions.update({at: survey.ranges[at].readable_end for at in hidden}, elapsed_s)
        if still := self._positions.longer_than(0):
            self._pauses.declare(still.intersection(self.paused))
        else:
            self.last_error = None
        found = self._redis_full(readable), self._no_reader(), self._open_transaction(hidden)
        self.alarms = {cause: text for cause, text in zip(CAUSES, found, strict=True) if text}

    def _redis_full(self, readable: Mapping[Partition, int]) -> str | None:
        if not (self.full and readable and self._positions.longer_than(_FULL_S) == readable.keys()):
            return None
        return (
            "Redis is full, and no id can be forgotten until more records are read; nothing is "
            "lost, but counting waits until you raise maxmemory"
        )

    def _no_reader(self) -> str | None:
        still = self._positions.longer_than(self.patience_s)
        if not (still and (unread := still - self._pauses.declared_within(self.patience_s))):
            return None
        if self.last_error:
            return f"nobody reads {named(unread)}; this worker's last error: {self.last_error}"
        return (
            f"nobody reads {named(unread)}; if rejoining does not help, look for a consumer in "
            f"the group {self._group} that is not an adlever worker"
        )

    def _open_transaction(self, hidden: Mapping[Partition, int]) -> str | None:
        stuck = self._transactions.longer_than(self._transaction_s)
        return open_transaction({at: hidden[at] for at in stuck}) if stuck else None


def open_transaction(hidden: Mapping[Partition, int]) -> str:
    return (
        f"an open transaction hides {sum(hidden.values()):,} records of {named(hidden)}, and the "
        "join cannot expire; nothing is lost, but its producer has to commit or abort it"
    )
