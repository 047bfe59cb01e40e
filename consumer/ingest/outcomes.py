"""Records what became of each event."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import structlog

from consumer.ingest.batches import Batch
from consumer.ingest.receipt import Receipt
from consumer.kafka.dead_letters import DeadLetter
from consumer.metrics import catalogue
from consumer.metrics.recorder import Recorder

log = structlog.get_logger()

OUTCOMES = (
    ("impression", "counted"),
    ("impression", "duplicate"),
    ("click", "counted"),
    ("click", "duplicate"),
    ("click", "late"),
    ("click", "unmatched"),
    ("click", "reset"),
    ("any", "ignored"),
    ("any", "dead_letter"),
)
CONVERSION_OUTCOMES = "counted", "duplicate", "late", "unmatched", "reset"
REASONS = (
    "empty",
    "not_json",
    "not_avro",
    "unknown_schema",
    "unsupported_schema",
    "no_registry",
    "invalid_event",
    "too_large",
    "too_deep",
    "too_many_ads",
    "too_many_waiting_clicks",
    "too_many_waiting_conversions",
)


def record_zeros(recorder: Recorder, *, conversions: bool) -> None:
    """A counter that first appears above 0 hides that first rise from `rate()`."""
    for labels in OUTCOMES:
        recorder.add(catalogue.EVENTS, 0, *labels)
    for outcome in CONVERSION_OUTCOMES if conversions else ():
        recorder.add(catalogue.EVENTS, 0, "conversion", outcome)
    for reason in REASONS:
        if conversions or reason != "too_many_waiting_conversions":
            recorder.add(catalogue.DEAD_LETTERS, 0, reason)
    recorder.add(catalogue.REBALANCES, 0)


def record_receipt(recorder: Recorder, receipt: Receipt) -> None:
    for labels, count in receipt.outcomes.items():
        if count:
            recorder.add(catalogue.EVENTS, count, *labels)
    recorder.add_by_ad(receipt.shown, receipt.clicked)
    if delays_ms := receipt.click_delays_ms:
        recorder.observe_all(catalogue.CLICK_DELAY, np.maximum(delays_ms, 0) / 1000)
    if orders := receipt.orders:
        recorder.add_orders([each for name, value, _ in orders if name for each in (name, value)])
        delays_s = [order.delay_s for order in orders]
        recorder.observe_all(catalogue.CONVERSION_DELAY, np.maximum(delays_s, 0.0))


def record_decoding(recorder: Recorder, batch: Batch) -> None:
    """Record the events that were ignored, and the mapped fields that were there or not."""
    if batch.ignored:
        recorder.add(catalogue.EVENTS, batch.ignored, "any", "ignored")
    for labels, count in batch.presence.items():
        recorder.add(catalogue.MAPPED_FIELDS, count, *labels)


def record_letters(recorder: Recorder, letters: Sequence[DeadLetter]) -> None:
    recorder.add(catalogue.EVENTS, len(letters), "any", "dead_letter")
    for reason, count in Counter(letter.reason for letter in letters).items():
        recorder.add(catalogue.DEAD_LETTERS, count, reason)
    partition, offset, _, reason, message = letters[0]
    if recorder.seldom(reason):
        log.warning(
            "records went to dead letters",
            count=len(letters),
            first=f"{partition}@{offset}",
            reason=reason,
            error=message[:200],
        )
