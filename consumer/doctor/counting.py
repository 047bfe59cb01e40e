"""Are workers counting?"""

from consumer.doctor import clicks, conversions, workers
from consumer.doctor.findings import Results
from consumer.ingest import audit
from consumer.ingest.audit import Survey
from consumer.ingest.stalls import open_transaction
from consumer.kafka.topics import Topics
from consumer.partitions import Partition, named
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.layout import Layout
from consumer.wire.status import Status

_SLOW_TRANSACTION_S = 45
"""Stream processors commonly commit every 30 seconds, and the alarm waits for a minute."""


def check(settings: Settings, store: Store) -> Results:
    wanted, stored = Layout.of(settings), store.layout()
    (stored or wanted).turned_on(wanted).check_same(wanted)
    shards = store.shards(stored or wanted)
    with Topics(settings) as topics:
        survey = audit.survey(store, shards, topics)
        members = topics.readers()
    states = [shard.state() for shard in shards]
    for halt in survey.halts:
        yield "failed", str(halt)
    if any(state.lost_s for state in states):
        yield "failed", audit.STORE_LOST
    if stored and not stored.generation:
        yield from _unmigrated(store)
    elif not survey.halts:
        mapping = workers.statuses(store, "ingest", "api")
        statuses = [each for each in mapping if "ingest" in each.troubles]
        yield from _workers(statuses, survey, members)
        for status in statuses:
            yield from (("failed", f"worker {status.worker}: {each}") for each in status.alarms)
        for difference in workers.other_mappings(mapping, settings.fields):
            yield "failed", difference
        yield from clicks.given_up(statuses)
        yield from conversions.given_up(statuses)
    if skipped := max(state.skipped for state in states):
        yield "ok", audit.skipped(skipped)


def _unmigrated(store: Store) -> Results:
    """Workers of format 1 do not answer, so nothing is known of them."""
    _, reasons = workers.readiness(workers.statuses(store, "ingest"), "ingest")
    if not store.has_current_format():
        yield "warning", "the store has format 1; the first upgraded ingest worker migrates it"
    elif not reasons:
        yield "failed", f"the migration from format 1 is unfinished; {workers.START_A_WORKER}"
    for reason in reasons:
        yield "warning", reason


def _workers(
    statuses: list[Status], survey: Survey, members: list[list[Partition]] | None
) -> Results:
    """`members` holds the partitions of each member of the consumer group, where Kafka says."""
    ready, reasons = workers.readiness(statuses, "ingest")
    lag = f"{sum(survey.lag.values()):,} records are waiting"
    if not ready:
        for reason in reasons or [f"no worker is counting; {workers.START_A_WORKER}"]:
            yield "failed", f"{reason} ({lag})"
        return
    yield "ok", f"{ready} worker(s) counting; {lag}"
    for reason in reasons:
        yield "warning", reason
    if members and (unread := survey.readable.keys() - {at for own in members for at in own}):
        yield "warning", f"no worker has {named(unread)}; if that lasts, they rejoin by themselves"
    if hidden := _long_hidden(survey):
        yield "warning", open_transaction(hidden)


def _long_hidden(survey: Survey) -> dict[Partition, int]:
    since_s = survey.taken_s - _SLOW_TRANSACTION_S
    waiting = (survey.hidden.keys() & survey.lowest.keys()) - survey.readable.keys()
    return {at: survey.hidden[at] for at in waiting if survey.lowest[at].watermark_s < since_s}
