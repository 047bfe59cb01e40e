"""The supervisor's handle on a role: its process, and what that last reported."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe

import structlog

from consumer.errors import InputError
from consumer.metrics import catalogue
from consumer.metrics.collector import Collector
from consumer.metrics.recorder import Report
from consumer.settings import Settings

log = structlog.get_logger()

# Ingest may rightly wait out several network timeouts in one turn of its loop.
_STUCK_S = {"ingest": 30.0, "serve": 10.0, "api": 10.0}
_SILENT_S = 8.0
"""Reports come each second, from a thread of their own."""
_REPLACE_AFTER_S = 45.0
_RESTART_GAP_S = 1.0
_CRASH_LOOP_ENDS, _CRASH_LOOP_S = 3, 45.0
"""A process that ends this many times within this long is not ready in between either."""


class Role:
    def __init__(self, name: str, settings: Settings, collector: Collector) -> None:
        self.name = name
        self.refusal: InputError | None = None
        """Why the role cannot run with these settings."""
        self.counts_age_s: float | None = None
        """Two roles can report this gauge, so neither may set it on the collector."""
        self._settings = settings
        self._collector = collector
        self._stuck_s = 0.0
        self._ends_s: deque[float] = deque(maxlen=_CRASH_LOOP_ENDS)
        self._exit_code = 0
        collector.add(catalogue.RESTARTS, 0, name)
        self._start()

    def stuck(self) -> str | None:
        if time.monotonic() - self._reported_s > _SILENT_S:
            return "its process does not respond"
        if self._report.stalled_s > _STUCK_S[self.name]:
            return f"its loop has been stuck for {self._report.stalled_s:.0f} s"
        return None

    def trouble(self) -> str | None:
        """Why the role is not ready."""
        if len(ends := self._ends_s) == ends.maxlen and time.monotonic() < ends[0] + _CRASH_LOOP_S:
            return f"its process keeps ending, last with exit code {self._exit_code}; see its log"
        if self._process.poll() is not None:
            return "its process has ended"
        return self.stuck() or self._report.trouble

    def alarm(self) -> str | None:
        return self._report.alarm

    def tend(self, period_s: float) -> None:
        """Replace a process that ended, or that stays stuck. Call this every `period_s`."""
        self._collector.set(catalogue.READY, self.trouble() is None, self.name)
        # Counted in calls, so that a supervisor that was frozen itself blames nobody.
        self._stuck_s = self._stuck_s + period_s if self.stuck() else 0
        if self._stuck_s > _REPLACE_AFTER_S:
            log.error("killing a stuck process", process=self.name)
            self.kill()
        if self._process.poll() is None or time.monotonic() < self._started_s + _RESTART_GAP_S:
            return
        self._listener.join()
        if not self.refusal:
            self._ends_s.append(time.monotonic())
            self._exit_code = self._process.returncode
            log.error("replacing a process", process=self.name, exit_code=self._exit_code)
            self._collector.add(catalogue.RESTARTS, 1, self.name)
            self._start()

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        ours, theirs = Pipe()
        child = [sys.executable, "-P", "-m", "consumer.worker.child"]
        # numpy's matrices here are tiny, and idle BLAS threads would only take memory.
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
        if self.name == "ingest":
            # Otherwise glibc learns to keep fetch buffers on its heap, and never gives them back.
            env.setdefault("MALLOC_MMAP_THRESHOLD_", str(256 * 1024))
        with theirs, _deaf_to_ctrl_c():
            self._process = subprocess.Popen(
                [*child, self.name, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env=env,
            )
        self._report = Report()
        self._started_s = self._reported_s = time.monotonic()
        self._stuck_s = 0

        def listen() -> None:
            with ours, suppress(EOFError, OSError):
                ours.send(self._settings)
                while True:
                    self._hear(ours.recv())

        self._listener = threading.Thread(target=listen, name=self.name, daemon=True)
        self._listener.start()

    def _hear(self, message: Report | InputError) -> None:
        if isinstance(message, InputError):
            self.refusal = message
        else:
            age = catalogue.COUNTS_AGE.name, ()
            self.counts_age_s = message.gauges.pop(age, self.counts_age_s)
            self._collector.merge(message)
            self._report, self._reported_s = message, time.monotonic()


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """A terminal signals every process, but it is for the supervisor to say what that means.

    A child inherits this mask, which covers it from its first instruction on.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
