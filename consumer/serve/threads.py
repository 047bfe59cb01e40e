"""The threads behind a process that answers requests, whatever its transport."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from consumer.metrics.recorder import Recorder
from consumer.serve.context_reporter import ContextReporter
from consumer.serve.dispatcher import Dispatcher
from consumer.serve.exhaustion import ExhaustionWriter
from consumer.serve.notifications import listen
from consumer.serve.refresher import Refresher
from consumer.serve.reviewer import Reviewer
from consumer.settings import Settings
from consumer.store import Store

_STORE_TIMEOUT_S = 0.5
_SWITCH_S = 0.0005
"""How long a background thread may keep the GIL from the thread that answers."""


@contextmanager
def running_dispatcher(
    settings: Settings, recorder: Recorder, wake: Callable[[], None]
) -> Iterator[Dispatcher[Any]]:
    """Start the background threads, even if Redis is down. `wake` is passed to the dispatcher."""
    sys.setswitchinterval(_SWITCH_S)
    stop = threading.Event()
    # Each has its own connections, so a write that a full Redis refuses disturbs no other thread.
    reviewer = Reviewer(Store(settings, _STORE_TIMEOUT_S), recorder)
    refresher = Refresher(Store(settings, _STORE_TIMEOUT_S), recorder, reviewer.current_holds)
    reporter = ContextReporter(Store(settings, _STORE_TIMEOUT_S), recorder, refresher.entries)
    exhaustion = ExhaustionWriter(
        Store(settings, _STORE_TIMEOUT_S), recorder, refresher.unsaved_exhaustion
    )
    threads: dict[str, Callable[[], None]] = {
        "reviewer": lambda: reviewer.run(stop),
        "refresher": lambda: refresher.run(stop),
        "reporter": lambda: reporter.run(stop),
        "exhaustion": lambda: exhaustion.run(stop),
        "notices": lambda: listen(Store(settings, _STORE_TIMEOUT_S), refresher, stop),
    }
    for name, target in threads.items():
        threading.Thread(target=target, name=name, daemon=True).start()
    try:
        yield Dispatcher(refresher, reviewer.unreviewed, recorder, wake)
    finally:
        stop.set()
