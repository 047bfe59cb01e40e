"""What does the mapping make of the newest records?"""

import math
from collections import Counter
from statistics import mode

import numpy as np

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.doctor import joins, mapping
from consumer.doctor.findings import Results
from consumer.doctor.readings import Reading
from consumer.errors import RegistryUnavailableError
from consumer.kafka.decoders import decoders
from consumer.kafka.samples import Sampled
from consumer.ledger.orders import NO_VALUE, format_value
from consumer.settings import Settings
from consumer.wire.events import Columns

_REASONS_SHOWN = 3


def judge(
    settings: Settings, samples: dict[str, list[Sampled]], *, counted: bool = False
) -> Results:
    """`counted` is whether the namespace has counted any impression."""
    readings = []
    for topic, decoder in decoders(settings).items():
        if topic not in samples:
            yield "ok", f"{topic} has no records yet"
        elif not samples[topic]:
            yield "warning", f"{topic} gave no committed record in time, so it was not checked"
        else:
            try:
                readings.append(Reading.of(topic, samples[topic], decoder))
            except RegistryUnavailableError as error:
                yield "failed", f"{topic} cannot be read, so counting waits: {error}"
            else:
                yield from _summary(readings[-1])
                yield from _invalid(readings[-1])
    yield from mapping.check(settings.fields, readings, counted=counted)
    yield from joins.check(settings, readings)


def _summary(reading: Reading) -> Results:
    kinds = {kind: reading.columns(kind) for kind in ("impression", "click", *reading.kinds)}
    counts = {f"{kind}(s)": len(own.ids) if own else 0 for kind, own in kinds.items()}
    counts |= {"ignored": reading.decoded.ignored, "invalid": len(reading.decoded.invalid)}
    found = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    yield "ok", f"{reading.topic}: {len(reading.records):,} recent record(s): {found}"
    for columns in reading.decoded.columns:
        yield "ok", f"{reading.topic}: for example, {_example(columns)}"


def _example(columns: Columns) -> str:
    ts_ms = float(columns.ts_ms[-1])
    when = "its record's timestamp" if math.isnan(ts_ms) else _rfc_3339(ts_ms)
    if columns.purchases:
        order, units = columns.purchases.orders[-1], int(columns.purchases.values[-1])
        what = "a conversion with no order" if order is None else f"order {order!r}"
        worth = "no value" if units == NO_VALUE else f"the value {format_value(units)}"
        return f"{what} on {columns.ids[-1]!r} at {when}, with {worth}"
    if columns.ads is None:
        return f"a click on {columns.ids[-1]!r} at {when}"
    campaign, ad = columns.ads[-1]
    campaign = DEFAULT_CAMPAIGN if campaign is None else campaign
    return f"impression {columns.ids[-1]!r} of ad {ad!r} in campaign {campaign!r} at {when}"


def _rfc_3339(ts_ms: float) -> str:
    return f"{np.datetime64(int(ts_ms // 1000), 's')}Z"


def _invalid(reading: Reading) -> Results:
    invalid = reading.decoded.invalid
    valid = sum(len(columns.ids) for columns in reading.decoded.columns)
    for reason, count in Counter(each.reason for each in invalid).most_common(_REASONS_SHOWN):
        rows = {each.message: each.row for each in invalid if each.reason == reason}
        commonest = mode(each.message for each in invalid if each.reason == reason)
        partition, offset, _, _ = reading.records[rows[commonest]]
        yield (
            "failed" if len(invalid) > valid else "warning",
            f"{reading.topic}: {count:,} invalid as {reason}, such as {partition}@{offset}: "
            f"{commonest}",
        )
