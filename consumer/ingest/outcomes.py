"""Records what became of each event."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import structlog

from consumer.ingest.batches import Batch
from consumer.ingest.writer import Receipt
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
    outcomes = receipt.outcomes
    outcomes["impression", "counted"] = sum(len(each.numbers) for each in receipt.shown)
    outcomes["click", "counted"] = len(receipt.clicked)
    outcomes["click", "reset"] = len(receipt.delays_ms) - len(receipt.clicked)
    recorder.add_by_ad(receipt.shown, receipt.clicked)
    if orders := receipt.orders:
        pairs = zip(orders[::3], orders[1::3], strict=True)
        recorder.add_orders([each for pair in pairs if pair[0] for each in pair])
        recorder.observe_all(catalogue.CONVERSION_DELAY, np.maximum(orders[2::3], 0.0))
    for labels, count in outcomes.items():
        if count:
            recorder.add(catalogue.EVENTS, count, *labels)
    if receipt.delays_ms:
        recorder.observe_all(catalogue.CLICK_DELAY, np.maximum(receipt.delays_ms, 0) / 1000)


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
