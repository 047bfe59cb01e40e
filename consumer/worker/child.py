"""A role's process. It takes its settings from the supervisor, and sends back reports."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import structlog

from consumer import logs
from consumer.errors import InputError
from consumer.metrics.recorder import Recorder
from consumer.settings import Settings
from consumer.worker.memory import release_memory

_REPORT_GAP_S, _GAP_S_AN_AD = 0.05, 1e-4
"""Reports of many ads cost more, so they are further apart."""
_REPORT_PERIOD_S = 1.0
_ORPHAN_GRACE_S = 3.0
_RELEASE_PERIOD_S, _INGEST_RELEASE_PERIOD_S = 60.0, 10.0
"""Releasing memory pauses the process, which only a request would notice."""
_INGEST_NICENESS = 5


def main(role: str, supervisor: "Connection[object, Settings]") -> int:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    settings = supervisor.recv()
    logs.configure(settings, role)
    recorder = Recorder(role)
    sending = threading.Lock()
    reporter = threading.Thread(target=_report, args=(role, recorder, supervisor, sending, stop))
    reporter.daemon = True
    reporter.start()
    try:
        loop = _loop_of(role)
        # The loops allocate fast and make few cycles, so collect seldom and skip the imports.
        gc.freeze()
        gc.set_threshold(50_000)
        loop(settings, recorder, stop)
    except InputError as error:
        with sending:
            supervisor.send(error)
        return error.exit_code
    except Exception:
        structlog.get_logger("consumer.worker").exception("the process failed")
        return 1
    return 0


def _loop_of(role: str) -> Callable[[Settings, Recorder, threading.Event], None]:
    if role == "ingest":
        from consumer.ingest.loop import ingest

        # Where cores are short, a page that waits for its ad goes before an event that can wait.
        os.nice(_INGEST_NICENESS)
        return ingest
    if role == "api":
        from consumer.api.server import serve_api

        return serve_api
    from consumer.serve.loop import serve

    return serve


def _report(
    role: str,
    recorder: Recorder,
    supervisor: "Connection[object, Settings]",
    sending: threading.Lock,
    stop: threading.Event,
) -> None:
    period_s = _INGEST_RELEASE_PERIOD_S if role == "ingest" else _RELEASE_PERIOD_S
    with suppress(OSError):
        release_s = time.monotonic() + period_s
        while True:
            if time.monotonic() > release_s:
                release_memory()
                release_s = time.monotonic() + period_s
            recorder.news.wait(_REPORT_PERIOD_S)
            with sending:
                supervisor.send(report := recorder.take())
            time.sleep(
                min(_REPORT_GAP_S + len(report.impressions) * _GAP_S_AN_AD, _REPORT_PERIOD_S)
            )
    # The supervisor is gone, and nobody else would ever stop this process.
    stop.set()
    time.sleep(_ORPHAN_GRACE_S)
    os._exit(1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Connection(int(sys.argv[2]))))
