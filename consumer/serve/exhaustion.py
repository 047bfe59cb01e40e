"""Notes in a campaign's record which ads are at a maximum, on a thread of its own.

Serving does not need the note. It is there to start a new stretch, so that lift never compares
traffic from before and after.
"""

import threading
from functools import partial

import structlog
from msgspec.structs import replace

from consumer.errors import HaltError, UnavailableError
from consumer.metrics.recorder import Recorder
from consumer.records import Record, is_same
from consumer.store import Store
from consumer.views.counts import Counts

log = structlog.get_logger()

_PERIOD_S = 0.25


def is_unnoted(counts: Counts) -> bool:
    record = counts.record
    differs = record.exhausted != counts.index.availability.exhausted
    return differs and bool(record.campaign.rules.holdout) and not counts.is_provisional


class Exhaustion:
    """The refresher's thread keeps `unnoted`: the latest counts of each campaign that is so."""

    def __init__(self, store: Store, recorder: Recorder, unnoted: dict[str, Counts]) -> None:
        self._store, self._recorder, self._unnoted = store, recorder, unnoted

    def step(self) -> None:
        """Raises UnavailableError and HaltError. What it could not note waits for the next."""
        for name, counts in self._unnoted.copy().items():
            if is_same(self._store.catalog.record(name), counts.record):
                self._store.catalog.change(name, partial(_noted, counts))
            # The record is newer either way, and a refresh follows that looks again.
            if self._unnoted.get(name) is counts:
                self._unnoted.pop(name, None)

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_PERIOD_S):
            try:
                self.step()
            except (UnavailableError, HaltError) as error:
                if self._recorder.seldom("exhausted"):
                    log.warning("cannot record that an ad is at its maximum", error=str(error))
            except Exception:
                if self._recorder.seldom("exhausted"):
                    log.exception("noting an ad's maximum failed")


def _noted(counts: Counts, stored: Record) -> Record:
    """Counts that were read under an older record may be older than another worker's."""
    if not is_same(stored, counts.record):
        return stored
    return replace(stored, exhausted=counts.index.availability.exhausted)
