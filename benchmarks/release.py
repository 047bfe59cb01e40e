"""This checkout beside the release, on the same topics in the same run."""

from functools import partial

from benchmarks.bench import Bench
from benchmarks.ingest import drain
from benchmarks.load import IN_FLIGHT, Load
from benchmarks.service import KAFKA_CLIENTS, Service
from benchmarks.sheet import Figures, Sheet
from benchmarks.topics import EventTopics
from benchmarks.traffic import Shape
from tests.core.format_1 import Release

_BYTES = "bytes an impression"


def ingest(bench: Bench, sheet: Sheet) -> None:
    """Ingest and Redis bytes for each impression, against 0.1.0."""
    release = Release(bench.folder / "release")
    topics = EventTopics(bench, Shape())
    topics.fill(bench.size(1_040_000, quick=60_000))

    def run(client: str, env: dict[str, str]) -> Figures:
        with (
            Service(bench, topics, kafka_client=client) as service,
            service.redis.client() as redis,
        ):
            service.env |= env
            empty_bytes = redis.info("memory")["used_memory"]
            figures = drain(service)
            used_bytes = redis.info("memory")["used_memory"] - empty_bytes
        return figures | {_BYTES: used_bytes / topics.traffic.impressions}

    for client in KAFKA_CLIENTS:
        now, then = client, f"{client}, 0.1.0"
        contenders = {now: partial(run, client, {}), then: partial(run, client, release.env)}
        sheet.interleave(contenders, bench.runs())
        sheet.ratio(now, then, "events/s", ">=", 0.9)
        sheet.ratio(now, then, _BYTES, "<=", 1.1)


def selections(bench: Bench, sheet: Sheet) -> None:
    """Plain selections among 10 ads over pub/sub, against 0.1.0."""
    release = Release(bench.folder / "release")
    topics = EventTopics(bench, Shape())
    topics.fill(10_000)
    with Service(bench, topics) as now, Service(bench, topics) as then:
        then.env |= release.env
        campaign, contenders = Shape().campaign_names[0], {}
        now.list_ads()
        release.adlever(then.env, "ads", "add", campaign, *Shape().ad_names)
        for name, service in {"adlever": now, "0.1.0": then}.items():
            counter = service.worker("ingest").start()
            service.catch_up(counter)
            counter.stop()
            server = service.worker("serve").start()
            load = Load(service, [{"campaign": campaign}] * IN_FLIGHT)
            load.warm_up()
            contenders[name] = partial(load.measure, server, bench.size(1.0, quick=0.3))
        sheet.interleave(contenders, bench.runs(9))
    sheet.ratio("adlever", "0.1.0", "replies/s", ">=", 1)
