"""Turns a store in format 1 into generation 1 of the ledger.

Any step can be run again, at any later time, and then changes nothing. So no lock is needed: a
worker may be killed anywhere, and several may migrate at once.
"""

import threading
import time
from collections.abc import Iterator

import msgspec
import structlog
from msgspec.structs import replace

from consumer.ingest.warmup import warm_up
from consumer.ledger.history import History
from consumer.metrics.recorder import Recorder
from consumer.records import Record, Reset, offsets_of
from consumer.store import Store, folding, format_1, spares
from consumer.store.layout import Layout
from consumer.store.shard import Shard

log = structlog.get_logger()

_OLD_KEYS_KEPT_S = 60
"""Old workers read their tallies for 5 s after the format changes. The rest allows for clocks."""

_Slots = dict[int, int]
"""Each tally's new slot, by its old one."""


def migrate(store: Store, layout: Layout, recorder: Recorder, stop: threading.Event) -> None:
    """Return when the store no longer has this layout, or when `stop` is set."""
    log.info("migrating the store from format 1")
    started_s = time.monotonic()
    for step in steps(store, layout):
        recorder.reached("redis")
        recorder.beat(f"migrating the store from format 1: {step}")
        if stop.is_set():
            return
    log.info("the migration has ended", seconds=round(time.monotonic() - started_s, 1))


def steps(store: Store, layout: Layout) -> Iterator[str]:
    """Migrate, saying at short intervals what is being done."""
    migrated = replace(layout, generation=1)
    pairs = list(zip(store.shards(layout), store.shards(migrated), strict=True))
    yield (step := "preparing the serving workers")
    if not store.has_current_format():
        yield from (step for _ in warm_up(store))
    store.stamp_format()

    yield "stopping the old workers' counting"
    at_ms = _fence(store, pairs)

    slots: list[_Slots] = [{} for _ in pairs]
    yield from _copy_campaigns(store, pairs, at_ms, slots)
    for number, ((old, new), own) in enumerate(zip(pairs, slots, strict=True), 1):
        for left in format_1.move_join(old, new, own):
            yield f"moving the join of shard {number} of {len(pairs)}, {left:,} buckets to go"
    _switch(store, layout, migrated)


def _fence(store: Store, pairs: list[tuple[Shard, Shard]]) -> int:
    """Close the totals, and note when and at which records. Returns the time in the first note.

    It comes from the shards, so a Cluster node that loses the note gets the same one again.
    """
    at_ms = max(format_1.fence(old, new) for old, new in pairs) or int(time.time() * 1000)
    offsets = tuple(offsets_of(old.positions()) for old, _ in pairs)
    store.swap_meta("undated", b"", msgspec.json.encode(Reset(at_ms, offsets)))
    return msgspec.json.decode(store.meta("undated"), type=Reset).at_ms


def _copy_campaigns(
    store: Store, pairs: list[tuple[Shard, Shard]], at_ms: int, slots: list[_Slots]
) -> Iterator[str]:
    """Make each campaign's totals an undated set on each shard. Fills `slots`, by shard."""
    counted = [set(old.open_campaigns()) for old, _ in pairs]
    listed = store.catalog.campaigns()
    with_priors = {name for name in listed if any(ad.prior for ad in listed[name].ads.values())}
    names = sorted(with_priors.union(*counted))
    for number, name in enumerate(names, 1):
        found = []
        for (old, new), campaigns, own in zip(pairs, counted, slots, strict=True):
            if name in campaigns and (totals := format_1.totals_of(old, name, at_ms)):
                history = History(totals.names, totals.dated(totals.recent))
                adopted = folding.adopt(new, name, history, at_ms, undated=True)
                own.update(zip(totals.slots.tolist(), adopted.slots.tolist(), strict=True))
                found.append(totals)
            yield f"copying the totals of campaign {number:,} of {len(names):,}"
        if (
            (weights := format_1.undated_weights(found))
            or name in with_priors
            or name not in listed
        ):
            _complete_record(store, name, weights)


def _complete_record(store: Store, name: str, weights: dict[str, tuple[float, float]]) -> None:
    """Store the weights, and keep the policy that format 1 gave an unlisted campaign.

    Like any change, this also dates the priors that have no date.
    """

    def completed(record: Record) -> Record:
        # The first stand: a worker that is late may have read shards that are partly deleted.
        kept = record.undated_weights or weights
        return replace(record, undated_weights=kept, unlisted_policy="thompson")

    store.catalog.change(name, completed)


def _switch(store: Store, layout: Layout, migrated: Layout) -> None:
    # Noted first: after a kill, either the old keys are due to go, or the migration runs again.
    spares.keep(store, layout, _OLD_KEYS_KEPT_S)
    store.replace_layout(layout, migrated)
    if (current := store.layout()) and current.generation > migrated.generation:
        # This worker was so late that it may have written to shards which a rebuild had deleted.
        spares.keep(store, migrated, _OLD_KEYS_KEPT_S)
