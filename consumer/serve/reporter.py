"""Tells Redis which contexts are being requested, on a thread of its own."""

import threading
import time
from collections.abc import Mapping
from itertools import islice

import structlog

from consumer.errors import HaltError, UnavailableError
from consumer.metrics.recorder import Recorder
from consumer.serve.cache import Entry
from consumer.serve.segmented import SegmentedSnapshot
from consumer.store import Store
from consumer.store.requested import Summary

log = structlog.get_logger()

_PERIOD_S = 2.0
_CAMPAIGNS_A_ROUND = 100


class Reporter:
    def __init__(self, store: Store, recorder: Recorder, entries: Mapping[str, Entry]) -> None:
        self._store, self._recorder, self._entries = store, recorder, entries
        self._unsent: dict[str, Summary] = {}
        """The campaign that has waited longest is first."""

    def step(self) -> None:
        """Raises UnavailableError and HaltError. What it could not send waits for the next."""
        now_s, unsent = time.time(), self._unsent
        for name, entry in dict(self._entries).items():
            if not isinstance(snapshot := entry.snapshot, SegmentedSnapshot):
                unsent.pop(name, None)
            elif snapshot.demand.unreported:
                summary = snapshot.demand.take_summary(now_s)
                unsent[name] = unsent[name].then(summary) if name in unsent else summary
        for name in [*islice(unsent, _CAMPAIGNS_A_ROUND)]:
            self._store.requested.add(name, unsent[name])
            del unsent[name]

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(_PERIOD_S):
            try:
                self.step()
            except (UnavailableError, HaltError) as error:
                if self._recorder.seldom("requested"):
                    log.warning("cannot record which contexts are requested", error=str(error))
            except Exception:
                if self._recorder.seldom("requested"):
                    log.exception("a summary of requested contexts failed")
