"""Events counted a second, from topics that were filled beforehand."""

import time
from collections.abc import Callable
from functools import partial

from benchmarks.bench import Bench
from benchmarks.service import Service
from benchmarks.sheet import Figures, Sheet, require
from benchmarks.topics import EventTopics
from benchmarks.traffic import Shape, Tally
from benchmarks.usage import Reading
from producer_sim.stack import Process

_POLL_S = 0.02
_WARM_UP_SHARE = 0.1
_STALLED_S = 120
_QUIX_CHECKPOINTS = 10


def on_kafka_python(bench: Bench, sheet: Sheet) -> None:
    """Ingest on kafka-python, against a pipelined script per event."""
    topics = _filled(bench, sheet)
    contenders = {
        "adlever": partial(adlever, bench, topics, kafka_client="kafka-python"),
        "baseline": partial(_peer, bench, topics, "ingest_baseline"),
    }
    sheet.interleave(contenders, bench.runs())
    sheet.ratio("adlever", "baseline", "events/s", ">=", 1.5)


def on_librdkafka(bench: Bench, sheet: Sheet) -> None:
    """Ingest on librdkafka, against the same baseline and Quix Streams."""
    topics = _filled(bench, sheet)
    checkpoint_events = topics.events() // _QUIX_CHECKPOINTS
    contenders = {
        "adlever": partial(adlever, bench, topics, kafka_client="librdkafka"),
        "baseline": partial(_peer, bench, topics, "ingest_baseline"),
        "Quix Streams": partial(_peer, bench, topics, "ingest_quix", checkpoint_events),
    }
    sheet.interleave(contenders, bench.runs())
    sheet.ratio("adlever", "baseline", "events/s", ">=", 5)
    sheet.ratio("adlever", "Quix Streams", "events/s", ">=", 5)


def many_ads(bench: Bench, sheet: Sheet) -> None:
    """Ingest on librdkafka over 1,000 campaigns, and over 10,000 ads, against 10 ads."""
    few, many = (
        "10 ads",
        {"1,000 campaigns": Shape(campaigns=1000), "10,000 ads": Shape(ads=10_000)},
    )
    events, contenders = bench.size(1_500_000, quick=60_000), {}
    for name, shape in ({few: Shape()} | many).items():
        (topics := EventTopics(bench, shape)).fill(events)
        contenders[name] = partial(adlever, bench, topics, kafka_client="librdkafka")
    sheet.interleave(contenders, bench.runs())
    for name in many:
        sheet.ratio(name, few, "events/s", ">=", 0.7)
    sheet.notes.append(f"{events:,} events, so that a run has more than one fold of the journal.")


def adlever(bench: Bench, topics: EventTopics, **settings: str) -> Figures:
    """Count the topics from their start, into an empty Redis."""
    with Service(bench, topics, **settings) as service:
        service.list_ads()
        return drain(service)


def drain(service: Service) -> Figures:
    """Run a worker until it has counted what the service has not counted yet."""
    worker = service.worker("ingest")
    figures = _steady_rate(service, worker, service.counted)
    service.check(service.tally())
    worker.stop()  # It leaves the group, which the next one can then join at once.
    return figures


def _filled(bench: Bench, sheet: Sheet) -> EventTopics:
    topics, events = EventTopics(bench, Shape()), bench.size(500_000, quick=60_000)
    topics.fill(events)
    sheet.notes.append(
        f"{events:,} events, 3% clicks and 1% duplicates; start-up and the first tenth are untimed."
    )
    return topics


def _peer(bench: Bench, topics: EventTopics, program: str, *arguments: object) -> Figures:
    """A peer keeps the hashes `impressions` and `clicks`, and in `read` a count of its records."""
    with Service(bench, topics) as service, service.redis.client() as redis:
        peer = service.peer(program, service.folder, *arguments)
        figures = _steady_rate(service, peer, lambda: int(redis.get("read") or 0))
        tally: Tally = {}
        clicks = redis.hgetall("clicks")
        for pair, impressions in redis.hgetall("impressions").items():
            campaign, ad = pair.decode().split("|")
            tally[campaign, ad] = int(impressions), int(clicks.get(pair, 0))
        service.check(tally)
    return figures


def _steady_rate(service: Service, contender: Process, progress: Callable[[], int]) -> Figures:
    """Time from the first advance after the warm-up to the last one with events still unread."""
    first, last = progress(), service.topics.events()
    contender.start(wait=False)
    readings = [Reading.take(first, contender, service.redis)]
    while readings[-1].done < last:
        time.sleep(_POLL_S)
        contender.check()
        if (done := progress()) > readings[-1].done:
            readings.append(Reading.take(done, contender, service.redis))
        stalled = time.perf_counter() > readings[-1].wall_s + _STALLED_S
        require(not stalled, f"stalled at {done:,} of {last:,} events")
    steady = [
        each for each in readings[:-1] if each.done >= first + (last - first) * _WARM_UP_SHARE
    ]
    require(len(steady) > 1, "the events were counted too soon to take a rate")
    return steady[-1].since(steady[0], "events")
