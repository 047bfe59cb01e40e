"""The contexts of recent impressions, from sampled records or else from the ledger."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from consumer.campaigns import DEFAULT_CAMPAIGN
from consumer.contexts import MISSING, Context
from consumer.doctor.readings import Reading
from consumer.errors import RegistryUnavailableError
from consumer.kafka.decoders import decoders
from consumer.kafka.samples import Sampled
from consumer.ledger.names import values_in
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.requested import FORGOTTEN_S, Summary
from consumer.views.reader import Reader
from consumer.wire.contexts import context_in
from consumer.wire.documents import read_all


class Visit(NamedTuple):
    time_s: float
    context: Context
    record: Any
    """It is personal data: show none of it."""


def sampled_visits(
    settings: Settings, features: Mapping[str, tuple[str, ...]], samples: dict[str, list[Sampled]]
) -> dict[str, list[Visit]]:
    """Return the impressions of each campaign in `features` that has any."""
    visits = defaultdict(list)
    with suppress(RegistryUnavailableError):  # The check of events reports that.
        for topic, decoder in decoders(settings).items():
            reading = Reading.of(topic, samples.get(topic, []), decoder)
            if not (shown := reading.columns("impression")):
                continue
            own = [reading.records[row] for row in shown.rows]
            records = read_all([each.value for each in own], decoder.schemas)
            for (campaign, _), sampled, record in zip(shown.ads or (), own, records, strict=True):
                if (name := DEFAULT_CAMPAIGN if campaign is None else str(campaign)) in features:
                    context = context_in(record, settings.fields, features[name])
                    visits[name].append(Visit(sampled.stamp_ms / 1000, context, record))
    return visits


def counted_values(store: Store, campaign: str, requested: Summary) -> dict[str, Counter[str]]:
    """For each feature, the impressions with each value since requests began to give one."""
    names, rows, _ = Reader(store).history(campaign, store.catalog.record(campaign))
    contexts = list(map(values_in, names))
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for feature, asked in requested.features.items():
        if asked.given_since_s is not None:
            since_s = max(asked.given_since_s, time.time() - FORGOTTEN_S)
            shown = rows.where(rows.start_s >= since_s).by_tally(len(names))[0].tolist()
            for context, count in zip(contexts, shown, strict=True):
                found[feature][context.get(feature, MISSING)] += int(count)
    return {feature: +values for feature, values in found.items()}
