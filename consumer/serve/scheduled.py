"""Puts an ad's start or end in force at its time, by this worker's clock alone."""

import time
from collections.abc import Callable

from consumer.serve.draft import Rng
from consumer.serve.snapshot import Snapshot
from consumer.wire.selections import Request, Selection


class Scheduled:
    """Stands in for a snapshot whose ads will change. It is for the thread that answers.

    It does not wait for the refresher, which may be busy, or waiting for Redis. `advance`
    returns a snapshot of the same counts for the present time.
    """

    def __init__(self, snapshot: Snapshot, advance: Callable[[Snapshot], Snapshot]) -> None:
        self._snapshot, self._advance = snapshot, advance
        self._until_s = snapshot.counts.index.availability.until_s

    def select_one(self, request: Request, rng: Rng) -> Selection | None:
        """None also once the time has come, so that the request queues for `current`."""
        return self._snapshot.select_one(request, rng) if time.time() < self._until_s else None

    def current(self) -> Snapshot:
        if time.time() >= self._until_s:
            self._snapshot = self._advance(self._snapshot)
            self._until_s = self._snapshot.counts.index.availability.until_s
        return self._snapshot
