"""The loop of a background thread that writes to Redis, and outlives any failure."""

import threading
from collections.abc import Callable

import structlog

from consumer.errors import HaltError, UnavailableError
from consumer.metrics.recorder import Recorder

log = structlog.get_logger()


def repeat(
    step: Callable[[], None], period_s: float, stop: threading.Event, recorder: Recorder, job: str
) -> None:
    """Call `step` once a period, until `stop` is set."""
    while not stop.wait(period_s):
        attempt(step, recorder, job)


def attempt(step: Callable[[], None], recorder: Recorder, job: str) -> bool:
    """Return whether `step` succeeded. If not, log "cannot <job>", at a limited rate."""
    try:
        step()
    except (UnavailableError, HaltError) as error:
        if recorder.seldom(job):
            log.warning(f"cannot {job}", error=str(error))
    except Exception:
        if recorder.seldom(job):
            log.exception(f"cannot {job}")
    else:
        return True
    return False
