"""A reset closes a campaign's tallies and hides them. They are deleted once it is final."""

import time

from msgspec.structs import replace

from consumer.errors import InputError
from consumer.records import UNDO_RESET_S, UNDOABLE_RESETS, Record, Reset, offsets_of
from consumer.store import Store


def reset(store: Store, name: str, *, unlist: bool = False) -> None:
    """Start a campaign's counts afresh, with no ad held. It takes effect on all shards at once.

    With `unlist`, its rules, ads, exclusions and merges go too.
    """
    while True:
        layout = store.layout()
        if layout and not layout.generation:
            raise InputError("the store has format 1; start an upgraded worker, which migrates it")
        shards = store.shards(layout)
        # Later than every closed set, even one that was closed by a clock that is ahead.
        earlier_ms = [shard.closed_campaigns([name]).get(name, 0) for shard in shards]
        at_ms = max([int(time.time() * 1000), store.catalog.record(name).reset_ms + 1, *earlier_ms])
        new = Reset(at_ms, tuple(offsets_of(shard.close(name, at_ms)) for shard in shards))
        if store.layout() == layout:
            break

    def noted(record: Record) -> Record:
        resets = sorted([*record.resets, new], key=lambda each: each.at_ms)
        record = _finalised(replace(record, resets=tuple(resets)), 0)
        return unlisted(record) if unlist else record

    store.forget_reviews(name)
    store.requested.forget(name)
    store.catalog.change(name, noted, "campaigns delete" if unlist else "campaigns reset")
    if store.layout() != layout:
        # A rebuild has switched, and may have looked for resets before this one was on record.
        for shard in store.shards():
            shard.close(name, at_ms)
        store.catalog.announce(name)


def unlisted(record: Record) -> Record:
    return replace(record, listed=None, exclusions=(), merges={})


def purge(store: Store, *, crowded: bool) -> None:
    """Delete what resets hide, once they are too old to undo or the shards are `crowded`."""
    # Imported here because commands that only edit start faster without numpy.
    from consumer.store import purging

    layout, final_ms = store.layout(), {}
    shards, window_s = (store.shards(layout), layout.window_ms / 1000) if layout else ([], 0)
    closed = {name for shard in shards for name in shard.closed_campaigns()}
    until_ms = (time.time() - UNDO_RESET_S) * 1000
    # A deleted campaign may have no tallies, and still has a history to free.
    records = store.catalog.records(sorted(closed | store.catalog.unlisted()))
    if crowded:
        undoable_ms = (r.at_ms for name in closed for r in records[name].resets if not r.final)
        until_ms = max(until_ms, min(undoable_ms, default=0))
    for name, record in records.items():
        if _finalised(record, until_ms) != record:
            # The record goes first, so that no undo can bring back half of the counts.
            record = store.catalog.change(name, lambda stored: _finalised(stored, until_ms))
        if name in closed and record.resets and record.resets[0].final:
            final_ms[name] = record.resets[0].at_ms
    for shard in shards:
        purging.purge(shard, store.catalog, final_ms, window_s)


def _finalised(record: Record, until_ms: float) -> Record:
    """Only the last of the final resets is kept, as it hides all that the earlier ones did."""
    resets = record.resets
    due = max(sum(each.at_ms <= until_ms for each in resets), len(resets) - UNDOABLE_RESETS)
    if not due:
        return record
    final = replace(resets[due - 1], final=True)
    return replace(record, resets=(final, *resets[due:]), undated_weights={})
