"""Tells Redis which contexts are being requested, on a thread of its own."""

import threading
import time
from collections.abc import Mapping
from itertools import islice

from consumer.metrics.recorder import Recorder
from consumer.serve.cache import Entry
from consumer.serve.periodic import repeat
from consumer.serve.segmented import SegmentedSnapshot
from consumer.store import Store
from consumer.store.requested import Summary

_PERIOD_S = 2.0
_CAMPAIGNS_A_ROUND = 100


class ContextReporter:
    def __init__(self, store: Store, recorder: Recorder, entries: Mapping[str, Entry]) -> None:
        self._store, self._recorder, self._entries = store, recorder, entries
        self._unsent: dict[str, Summary] = {}
        """The campaign that has waited longest is first."""

    def step(self) -> None:
        """Raises UnavailableError and HaltError. The next step retries what was not sent."""
        now_s, unsent = time.time(), self._unsent
        for name, entry in dict(self._entries).items():
            if not isinstance(snapshot := entry.snapshot, SegmentedSnapshot):
                unsent.pop(name, None)
            elif snapshot.requested.unreported:
                summary = snapshot.requested.take_summary(now_s)
                unsent[name] = unsent[name].then(summary) if name in unsent else summary
        for name in [*islice(unsent, _CAMPAIGNS_A_ROUND)]:
            self._store.requested.add(name, unsent[name])
            del unsent[name]

    def run(self, stop: threading.Event) -> None:
        repeat(self.step, _PERIOD_S, stop, self._recorder, "record which contexts are requested")
