"""Checks each thing that a worker depends on, and says how to mend what is wrong."""

from consumer.doctor import (
    contexts,
    conversions,
    counting,
    events,
    goals,
    kafka,
    redis,
    serving,
    traffic,
)
from consumer.doctor.findings import Finding, Results
from consumer.errors import AdleverError, HaltError
from consumer.kafka.decoders import decoders
from consumer.kafka.samples import Sampled, sample
from consumer.kafka.source import source_type
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.layout import Layout

_MEND_REDIS = "check that Redis runs, then ADLEVER_REDIS_URL and ADLEVER_REDIS_PASSWORD"
_MEND_CHANNELS = "grant the user the namespace's channels"
_MEND_REQUESTS_REDIS = (
    "check that Redis 7 or later runs there, then ADLEVER_REQUESTS_REDIS_URL, "
    "ADLEVER_REQUESTS_REDIS_PASSWORD and the user's channels"
)
_MEND_KAFKA = "check that Kafka runs, then ADLEVER_KAFKA and the ADLEVER_KAFKA_* security settings"


def examine(settings: Settings) -> list[Finding]:
    """A check is left out where one that it builds on has failed."""
    store = Store(settings, timeout_s=2)
    findings = _run("settings", _settings(settings), "")
    of_redis = _run("redis", redis.check(store), _MEND_REDIS)
    results = kafka.check(settings, store, store_is_up=healthy(of_redis))
    of_kafka = _run("kafka", results, _MEND_KAFKA)
    readable = healthy(findings + of_kafka)
    findings += of_redis
    if healthy(of_redis):
        findings += _run("redis", redis.check_memory(store), _MEND_REDIS)
        findings += _run("goals", goals.check(settings, store), _MEND_REDIS)
    findings += of_kafka
    samples: dict[str, list[Sampled]] = {}
    if readable:
        findings += _run(
            "events", _events(settings, store, samples, healthy(of_redis)), _MEND_KAFKA
        )
    if readable and healthy(of_redis):
        findings += _run("traffic", traffic.check(settings, store, samples), "")
        findings += _run("features", contexts.check(settings, store, samples), "")
        findings += _run("conversions", conversions.check(settings, store, samples), "")
    if healthy(of_redis + of_kafka):
        findings += _run("counting", counting.check(settings, store), "")
    if healthy(of_redis) or settings.requests_redis_url:
        remedy = _MEND_REQUESTS_REDIS if settings.requests_redis_url else _MEND_CHANNELS
        results = serving.check(settings, store, store_is_up=healthy(of_redis))
        findings += _run("serving", results, remedy)
    return findings


def healthy(findings: list[Finding]) -> bool:
    return all(finding.status != "failed" for finding in findings)


def _run(check: str, results: Results, remedy: str) -> list[Finding]:
    findings = []
    try:
        for status, message in results:
            findings.append(Finding(check, status, message))
    except AdleverError as error:
        explained = isinstance(error, HaltError) or not remedy
        message = str(error) if explained else f"{str(error).rstrip('.')}; {remedy}"
        findings.append(Finding(check, "failed", message))
    return findings


def _settings(settings: Settings) -> Results:
    source_type(settings)
    decoders(settings)
    yield "ok", f"namespace {settings.namespace} counts {Layout.of(settings)}"


def _events(
    settings: Settings, store: Store, samples: dict[str, list[Sampled]], redis_is_up: bool
) -> Results:
    """Fills `samples`, for the next check."""
    samples |= sample(settings)
    yield from events.judge(
        settings, samples, counted=redis_is_up and bool(store.counted_campaigns())
    )
