"""The whole ledger as it stood at one set of positions, read while the workers go on counting."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import msgspec

from consumer.errors import UnavailableError
from consumer.ledger.history import NO_HISTORY, History, combined
from consumer.ledger.rows import NO_ROWS
from consumer.records import Record, Reset
from consumer.store import Store
from consumer.store.arbiter import Arbiter
from consumer.store.books import TallySet
from consumer.store.layout import Layout
from consumer.store.ledger import ChangedError, Ledger
from consumer.store.shard import Positions, Shard

_PIN_S = 30
_LEVEL_S, _STILL_S = 15.0, 2.0
"""How long to wait for a moment at which all shards have counted the same records."""
_ATTEMPTS = 3
_CAMPAIGNS_A_ROUND = 200

Closing = tuple[int, bool]
"""When a set of tallies was closed, in ms, and whether it is undated."""


@dataclass
class Stored:
    """One campaign's rows."""

    current: History = NO_HISTORY
    """The dated ones since its last reset."""
    kept: dict[Closing, History] = field(default_factory=dict)
    """The others, which are copied as they are."""
    withdrawn: History = NO_HISTORY
    """Conversions that were withdrawn just after, as another shard already had their order."""

    def undated(self, record: Record) -> list[History]:
        return [own for (at_ms, _), own in self.kept.items() if at_ms > record.reset_ms]


@dataclass
class Snapshot:
    positions: Positions
    records: dict[str, Record]
    migration: Reset | None
    """Where the undated counts end."""
    log_changed_s: int
    campaigns: dict[str, Stored] = field(default_factory=dict)
    damaged: list[str] = field(default_factory=list)
    names: list[dict[int, bytes]] = field(default_factory=list)
    """Where conversions are on: for each shard, the name of each slot that has current rows."""

    def record(self, campaign: str) -> Record:
        return self.records.get(campaign, Record())

    def of(self, campaign: str) -> Stored:
        return self.campaigns.get(campaign, Stored())


def take_snapshot(store: Store, layout: Layout) -> Snapshot:
    shards = store.shards(layout)
    try:
        for _ in range(_ATTEMPTS):
            # A fold that was under way can spoil the first attempt.
            if not (snapshot := _attempt(store, shards, layout)).damaged:
                break
    finally:
        _pin(shards, 0)
    return snapshot


def _attempt(store: Store, shards: list[Shard], layout: Layout) -> Snapshot:
    arbiter = Arbiter(shards if layout.conversions_topic else [], store.channels.counted.decode())
    arbiter.settle()
    _pin(shards, int(time.time()) + _PIN_S)
    positions, journal_ends = _one_moment(shards)
    arbiter.settle()
    snapshot = Snapshot(
        positions,
        store.catalog.records(),
        msgspec.json.decode(store.meta("undated") or b"null", type=Reset | None),
        max(shard.state().log_changed_s for shard in shards),
        names=[{} for _ in shards if layout.conversions_topic],
    )
    ledgers = dict(zip(map(Ledger, shards), journal_ends, strict=True))
    names = {name for each in shards for name in (*each.open_campaigns(), *each.closed_campaigns())}
    for number, name in enumerate(sorted(names)):
        if number % _CAMPAIGNS_A_ROUND == 0:
            _pin(shards, int(time.time()) + _PIN_S)
        try:
            snapshot.campaigns[name] = _read(ledgers, name, snapshot)
        except ChangedError:
            snapshot.damaged.append(name)
    return snapshot


def _read(journal_ends: dict[Ledger, int], campaign: str, snapshot: Snapshot) -> Stored:
    parts: dict[Closing | None, list[History]] = defaultdict(list)
    reset_ms, withdrawn = snapshot.record(campaign).reset_ms, list[History]()
    for number, (ledger, journal_end) in enumerate(journal_ends.items()):
        current = []
        for each in ledger.read({campaign: 0}, journal_end)[campaign]:
            is_kept = each.undated or 0 < each.closed_ms <= reset_ms
            parts[(each.closed_ms, each.undated) if is_kept else None].append(
                ledger.history([each])
            )
            current += [] if is_kept else [each]
        if snapshot.names:
            for each in current:
                snapshot.names[number] |= zip(each.slots.tolist(), each.names, strict=True)
            withdrawn += _withdrawn_since(current, ledger.read({campaign: reset_ms})[campaign])
    whole = {closing: combined(own).summed() for closing, own in parts.items()}
    kept = {closing: own for closing, own in whole.items() if closing}
    return Stored(whole.get(None, NO_HISTORY), kept, combined(withdrawn))


def _withdrawn_since(earlier: list[TallySet], later: list[TallySet]) -> Iterator[History]:
    """The journal is pinned, so a set's lines have only grown."""
    known = {int(each.slots[0]): len(each.recent_orders.tally) for each in earlier}
    for each in later:
        if (first := known.get(int(each.slots[0]))) is not None:
            lines = each.recent_orders.where(slice(first, None))
            yield History(each.names, NO_ROWS, lines.where(lines.sign < 0).orders())


def _one_moment(shards: list[Shard]) -> tuple[Positions, list[int]]:
    """Return the positions, and where each shard's journal ended at them.

    Shards stand still and apart only if a worker was killed between two, and none has run since.
    The furthest position is then taken, so that no record is both kept and counted again.
    """
    deadline_s, still_since_s, last = time.monotonic() + _LEVEL_S, 0.0, None
    while True:
        by_shard, journal_ends = zip(*(shard.moment() for shard in shards), strict=True)
        offsets = [{at: each.offset for at, each in own.items()} for own in by_shard]
        if offsets != last:
            still_since_s, last = time.monotonic(), offsets
        if offsets.count(offsets[0]) == len(offsets) or time.monotonic() > still_since_s + _STILL_S:
            break
        if time.monotonic() > deadline_s:
            raise UnavailableError(
                "the rebuild changed nothing, because the workers are too busy for the shards to "
                "be read at one moment; run it again when they have caught up"
            )
    furthest: Positions = {}
    for own in by_shard:
        furthest |= {at: max(each, furthest.get(at, each)) for at, each in own.items()}
    return furthest, list(journal_ends)


def _pin(shards: list[Shard], until_s: int) -> None:
    for shard in shards:
        shard.note("pinned_until_s", until_s)
