"""Saves in a campaign's record which ads have reached a maximum, on a thread of its own.

Serving goes by the counts, and does not need this. Lift does: the change to the record starts a new
stretch, so that traffic from before and after the ad dropped out is never compared.
"""

import threading
from functools import partial

from msgspec.structs import replace

from consumer.metrics.recorder import Recorder
from consumer.records import Record, is_same
from consumer.serve.periodic import repeat
from consumer.store import Store
from consumer.views.counts import Counts

_PERIOD_S = 0.25


def has_unsaved_exhaustion(counts: Counts) -> bool:
    """Only a campaign with a holdout has lift, so no other needs its record kept up to date."""
    record = counts.record
    differs = record.exhausted != counts.index.availability.exhausted
    return differs and bool(record.campaign.rules.holdout) and not counts.is_provisional


class ExhaustionWriter:
    """`unsaved` has the latest counts of each campaign to write. The refresher adds to it."""

    def __init__(self, store: Store, recorder: Recorder, unsaved: dict[str, Counts]) -> None:
        self._store, self._recorder, self._unsaved = store, recorder, unsaved

    def step(self) -> None:
        """Raises UnavailableError and HaltError. The next step retries what was not saved."""
        for name, counts in self._unsaved.copy().items():
            if is_same(self._store.catalog.record(name), counts.record):
                self._store.catalog.change(name, partial(_with_exhausted, counts))
            # We or someone else changed the record. The refresh that follows checks it again.
            if self._unsaved.get(name) is counts:
                self._unsaved.pop(name, None)

    def run(self, stop: threading.Event) -> None:
        repeat(self.step, _PERIOD_S, stop, self._recorder, "record that an ad is at its maximum")


def _with_exhausted(counts: Counts, stored: Record) -> Record:
    """Leave a record that has changed meanwhile: it may come from a worker with newer counts."""
    if not is_same(stored, counts.record):
        return stored
    return replace(stored, exhausted=counts.index.availability.exhausted)
