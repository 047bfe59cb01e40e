"""Runs the roles until a signal comes. The first signal drains, and a second stops at once."""

import gc
import signal
import time

from consumer.settings import Settings

_PERIOD_S = 0.2


def supervise(settings: Settings, role: str) -> None:
    """Raises InputError if a role refuses the settings."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _frame: signals.append(received))
    # Imported only now, so that a signal during the slow imports still ends in exit code 0.
    from consumer.worker.supervisor import Supervisor

    gc.freeze()  # Or a large scrape's collections would go through every module.
    supervisor = Supervisor(settings, role)
    try:
        while not signals:
            supervisor.tend(_PERIOD_S)
            time.sleep(_PERIOD_S)
    finally:
        supervisor.drain(hurry=lambda: len(signals) > 1)
