"""Ingest of impressions that are counted by context, beside plain ones."""

from collections import Counter
from functools import partial

from benchmarks.bench import Bench
from benchmarks.ingest import drain
from benchmarks.service import KAFKA_CLIENTS, Service
from benchmarks.sheet import Figures, Sheet, require
from benchmarks.topics import EventTopics
from benchmarks.traffic import Shape
from consumer.campaigns import Rules
from consumer.ledger.names import plain_name
from consumer.views.reader import Reader

_FEATURED = Shape(rules=Rules(features=("device", "country", "page")), feature_values=(4, 50, 10))


def ingest(bench: Bench, sheet: Sheet) -> None:
    """Ingest with 3 features, 2,000 contexts and 10 ads, against none."""
    events = bench.size(1_000_000, quick=60_000)
    plain, featured = EventTopics(bench, Shape()), EventTopics(bench, _FEATURED)
    plain.fill(events)
    featured.fill(events)
    sheet.notes.append(f"{events:,} events, spread evenly over the 20,000 cells.")
    for client in KAFKA_CLIENTS:
        by_context = f"{client}, features"
        contenders = {
            client: partial(_run, bench, plain, client),
            by_context: partial(_run, bench, featured, client),
        }
        sheet.interleave(contenders, bench.runs())
        sheet.ratio(by_context, client, "events/s", ">=", 0.7)


def _run(bench: Bench, topics: EventTopics, client: str) -> Figures:
    with Service(bench, topics, kafka_client=client) as service:
        service.list_ads()
        figures = drain(service)
        (campaign,) = topics.traffic.shape.campaign_names
        sums = Reader(service.store).counts(campaign).sums
        shown = zip(sums.names, map(int, sums.counts[0]), strict=True)
        cells = Counter({name: count for name, count in shown if name != plain_name(name)})
        require(cells == topics.traffic.cells(), "the counts by context are not the events'")
    return figures
