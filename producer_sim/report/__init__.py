"""One self-contained HTML page about a replay or an evaluation."""

from consumer.report.content import Figure, NoEstimate, Table
from producer_sim.report.content import (
    Checkpoint,
    Curve,
    Intervals,
    Preferences,
    Report,
    checkpoint_rounds,
)
from producer_sim.report.page import write_report

__all__ = [
    "Checkpoint",
    "Curve",
    "Figure",
    "Intervals",
    "NoEstimate",
    "Preferences",
    "Report",
    "Table",
    "checkpoint_rounds",
    "write_report",
]
