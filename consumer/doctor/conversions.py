"""Do conversions come, and do they find their clicks?"""

import time

from consumer.doctor.findings import Results
from consumer.errors import RegistryUnavailableError
from consumer.kafka.decoders import decoders
from consumer.kafka.samples import Sampled
from consumer.settings import Settings
from consumer.store import Store
from consumer.times import format_s
from consumer.views.reader import Reader
from consumer.wire.status import Status

_MANY = 20
"""Chance alone gives none where so many were due about twice in a billion times."""
_MANY_CLICKS = 1000
_UNMATCHED_FOR_EACH = 20
"""A shop may well send every order, and not only those that follow a click."""
_UP_TO_DATE_S = 60
_SHORTEST_SILENCE_S, _EMPTY_TOPIC_S = 3600, 86_400
_CHECK_IDS = (
    "check that a conversion's `id` is that of the clicked impression; if its click is from "
    "before conversions were turned on, `adlever store rebuild` credits it"
)
_CHECK_SENDER = "check that the site sends them, and to a topic in ADLEVER_CONVERSIONS_TOPIC"


def check(settings: Settings, store: Store, samples: dict[str, list[Sampled]]) -> Results:
    if not settings.conversions_topics:
        return
    states = [shard.state() for shard in store.shards()]
    clicked = sum(state.clicked_entries for state in states)
    waiting = sum(state.pending_entries for state in states)
    credited = sum(state.orders_entries for state in states)
    # Until all is read, a conversion's click may be on its way.
    read_s = min(store.watermark_s("impression"), store.watermark_s("click"))
    if waiting >= max(_MANY, _UNMATCHED_FOR_EACH * credited) and _is_recent(read_s):
        found = f"{waiting:,} conversions match no clicked impression, and {credited:,} do"
        yield "warning", f"{found}; {_CHECK_IDS}"
    elif silence := _silence(settings, store, samples, clicked if not credited + waiting else 0):
        yield "warning", f"{silence}; unless they come in batches, {_CHECK_SENDER}"
    else:
        yield "ok", f"{credited:,} recent conversion(s) credited; {waiting:,} wait for a click"


def given_up(statuses: list[Status]) -> Results:
    """Those that were late, or waited for a whole window, leave a trace only in the counters."""
    lost = sum(status.lost_conversions for status in statuses)
    counted = sum(status.counted_conversions for status in statuses)
    if lost >= max(_MANY, _UNMATCHED_FOR_EACH * counted):
        yield (
            "warning",
            f"since the workers started, {lost:,} conversions had no clicked impression within "
            f"ADLEVER_CONVERSION_WINDOW and {counted:,} were counted; check their `id` and `ts`",
        )


def _is_recent(watermark_s: int) -> bool:
    return watermark_s >= time.time() - _UP_TO_DATE_S


def _silence(
    settings: Settings, store: Store, samples: dict[str, list[Sampled]], clicks_in_vain: int
) -> str | None:
    """`clicks_in_vain` are the clicks of the window, if it has no conversion at all."""
    since_s = _silent_since_s(settings, samples)
    if since_s is None or not _is_recent(store.watermark_s("conversion")):
        return None
    if since_s < time.time() - _SHORTEST_SILENCE_S and (due := _due(store, since_s)) >= _MANY:
        return (
            f"no conversion has come since {format_s(since_s)}, though the clicks since then "
            f"would usually bring {due:,.0f}"
        )
    if clicks_in_vain >= _MANY_CLICKS:
        return f"the last {clicks_in_vain:,} clicks have brought no conversion"
    return None


def _silent_since_s(settings: Settings, samples: dict[str, list[Sampled]]) -> int | None:
    """When the last conversion reached Kafka, or else how far back the samples go without one."""
    found = []
    for topic, decoder in decoders(settings).items():
        if topic not in settings.conversions_topics:
            continue
        if topic not in samples:
            found.append(time.time() - _EMPTY_TOPIC_S)
            continue
        try:
            decoded = decoder.decode([each.value for each in samples[topic]])
        except RegistryUnavailableError:  # The check of events reports that.
            return None
        stamps_s = [each.stamp_ms / 1000 for each in samples[topic]]
        own = [stamps_s[row] for each in decoded.columns if each.purchases for row in each.rows]
        found.append(max(own, default=min(stamps_s, default=time.time())))
    return int(max(found))


def _due(store: Store, since_s: int) -> float:
    """The conversions that each campaign's clicks since then would bring, at its rate so far."""
    reader, due = Reader(store, lift=False), 0.0
    for name, counts in reader.counts_of(store.counted_campaigns()).items():
        if conversions := counts.conversions.sum():
            rows = reader.history(name, counts.record).rows
            since = rows.clicks[rows.start_s >= since_s].sum()
            due += since * conversions / max(1, rows.clicks.sum() - since)
    return due
