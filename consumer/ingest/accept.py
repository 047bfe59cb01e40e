"""Deliberate changes to a store: the way on from a halt, and turning conversions on."""

import time

import structlog

from consumer.errors import AdleverError, InputError
from consumer.ingest import audit
from consumer.kafka.topics import Topics
from consumer.partitions import Partition, Position
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.layout import Layout
from consumer.store.shard import Positions, Shard

log = structlog.get_logger()

PARKED_S = 2**32
"""The watermark of a topic that is no longer read: it holds nothing back, and is not read twice."""


def accept(settings: Settings, store: Store, topics: Topics, *, new_settings: bool) -> list[str]:
    """Keep the counts, and go on from things as they are. Returns what was accepted."""
    stored, wanted = layouts(settings, store, new_settings=new_settings)
    shards = store.shards(stored or wanted)
    if len(shards) != wanted.shards:
        raise InputError("only `adlever store rebuild` can change ADLEVER_SHARDS")
    topics.offset_ranges()  # Fails on a topic that does not exist, before anything is changed.
    accepted = []
    if stored and stored != wanted:
        if not store.replace_layout(stored, wanted):
            raise AdleverError("the store was changed meanwhile, so nothing is accepted; try again")
        accepted.append(f"the store now counts {wanted}, not {stored}")
    for policy in audit.evicting_policies(map(Shard.memory, shards)) - {store.accepted_policy()}:
        store.accept_policy(policy)
        accepted.append(f"Redis's maxmemory-policy is {policy}")
    if stored and not stored.generation and store.has_current_format():
        # The migration has taken its copy of the positions, so a change here would be lost.
        return [*accepted, "no positions yet; if counting halts after the migration, accept again"]
    for shard in shards if stored else ():
        accepted += _mend_positions(shard, settings, topics)
        if shard.state().lost_s:
            shard.forget_loss()
            accepted.append("Redis lost its data")
    return list(dict.fromkeys(accepted))


def claim_at_start(store: Store, settings: Settings) -> Layout:
    """Like `audit.claim_layout`, but it turns conversions on, as that loses nothing.

    A store in format 1 is left as it is, for the migration.
    """
    wanted = Layout.of(settings)
    while (stored := store.layout()) and (turned_on := stored.turned_on(wanted)) != stored:
        turned_on.check_same(wanted)
        if not stored.generation:
            return stored
        for shard in store.shards(stored):
            shard.place(positions := shard.positions(), _unparked(positions, settings))
        if store.replace_layout(stored, turned_on):
            log.info(
                "conversions are turned on; `adlever store rebuild` credits those of older clicks"
            )
    return audit.claim_layout(store, settings)


def layouts(
    settings: Settings, store: Store, *, new_settings: bool
) -> tuple[Layout | None, Layout]:
    """Return the stored layout and that of the settings, which may differ only on purpose."""
    stored = store.layout()
    wanted = Layout.of(settings, stored.generation if stored else 1)
    if stored and stored != wanted and not new_settings:
        raise InputError(
            f"the store counts {stored}, but this command's settings say {wanted}; run it with "
            "the workers' settings, or add --new-settings to change the store's"
        )
    return stored, wanted


def parked(positions: Positions, settings: Settings) -> Positions:
    """Return new positions for the topics that are no longer read."""
    return {
        at: position._replace(watermark_s=PARKED_S, holds=())
        for at, position in positions.items()
        if at.topic not in settings.topics
    }


def _unparked(positions: Positions, settings: Settings) -> Positions:
    return {
        at: position._replace(watermark_s=0)
        for at, position in positions.items()
        if at.topic in settings.topics and position.watermark_s == PARKED_S
    }


def _mend_positions(shard: Shard, settings: Settings, topics: Topics) -> list[str]:
    before, ranges, after = shard.positions(), topics.offset_ranges(), shard.positions()
    first = audit.first_positions(ranges, after)
    if not shard.generation:  # A worker of format 1 cannot parse a `first_end`.
        first = {at: position._replace(first_end=0) for at, position in first.items()}
    moves: dict[Partition, Position | None] = {**first, **_unparked(after, settings)}
    unread = parked(after, settings)
    moves |= {at: unread.get(at) for at in after if at not in ranges}
    unparked = after | {at: position for at, position in moves.items() if position}
    found = audit.breaks(before, ranges, unparked)
    gone = any(at not in ranges and each != after[at] for at, each in moves.items())
    if gone or any(each.cause in audit.LOG_CHANGES for each in found.values()):
        shard.note("log_changed_s", int(time.time()))
    shard.place(after, moves | {at: each.resume_at for at, each in found.items()})
    return [each.message for each in found.values()]
