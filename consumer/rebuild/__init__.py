"""Counts Kafka's log again into new shards, while the workers go on with the old ones.

Nothing that anyone reads changes until the layout names the new shards, which is one write.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from consumer import limits
from consumer.errors import AdleverError, InputError, KafkaUnavailableError, UnavailableError
from consumer.ingest.accept import layouts, parked
from consumer.kafka.topics import Topics
from consumer.ledger.history import History, combined
from consumer.partitions import Position
from consumer.rebuild import reconcile
from consumer.rebuild.carried import Carried
from consumer.rebuild.earlier import Earlier
from consumer.rebuild.goal import Goal
from consumer.rebuild.reconcile import Change
from consumer.rebuild.recount import Recount
from consumer.rebuild.snapshot import Snapshot, take_snapshot
from consumer.settings import Settings
from consumer.store import Store, folding, spares
from consumer.store.books import TallySet
from consumer.store.count_call import constants
from consumer.store.layout import Layout
from consumer.store.ledger import Ledger

Progress = Callable[[str], None]
"""Gets a line whenever there is news of how far the count is."""

_LEASE_S, _DECISION_S = 120, 3600
"""The new shards are deleted if the command is silent, or waits for an answer, for this long."""


class Rebuild:
    """`changes` says what `switch` would do."""

    def __init__(
        self, settings: Settings, store: Store, topics: Topics, old: Layout, new: Layout
    ) -> None:
        self.changes: list[Change] = []
        self.kept_until_s = 0
        """Kafka no longer wholly holds the periods that start before this time."""
        self.refused = 0
        """Records that are invalid or over a limit, under these settings."""
        self.damaged: list[str] = []
        """Campaigns whose stored counts cannot be read, so that they cannot be compared."""
        self.has_conversions = bool(old.conversions_topic or new.conversions_topic)
        self._settings, self._store, self._topics = settings, store, topics
        self._old, self._new = old, new
        self._shards = store.shards(new)
        self._resets_ms = self._last_resets_ms()
        self._incomplete_until_s = self._orders_incomplete_until_s = 0
        """For impressions and clicks, and for conversions."""
        self._until_s: dict[str, int] = {}
        """By campaign, once it is decided: the time before which its rows are kept."""
        self._with_copies: set[str] = set()
        """Campaigns whose recount may have credited copies of orders that Kafka has lost."""

    def count(self, progress: Progress) -> None:
        carries = self._old.conversions_topic and self._new.conversions_topic
        carried = Carried(self._store.shards(self._old), self._renew) if carries else None
        snapshot = take_snapshot(self._store, self._old)
        ranges = self._topics.offset_ranges()
        goal = Goal.of(snapshot.positions, ranges)
        first = {at: Position(offsets.start, 0, offsets.topic_id) for at, offsets in ranges.items()}
        changed_s = int(time.time()) if goal.log_changed else snapshot.log_changed_s
        for shard in self._shards:
            shard.place({}, first | parked(snapshot.positions, self._settings))
            shard.note("log_changed_s", changed_s)
        earlier = Earlier(snapshot, ranges)
        recount = self._recount(goal, progress, earlier)
        joined = (*self._settings.impressions_topics, *self._settings.clicks_topics)
        self.kept_until_s = max(changed_s, recount.incomplete_until_s(joined))
        self._incomplete_until_s = self.kept_until_s
        self._orders_incomplete_until_s = recount.incomplete_until_s(
            self._settings.conversions_topics
        )
        self.refused, self.damaged = recount.refused, snapshot.damaged
        if carried:
            self._carry_conversions(carried, snapshot)
            recount.fold()
        self._carry_over(snapshot, earlier)
        self._renew(_DECISION_S)

    def switch(self) -> None:
        """Catch up with the workers, and make the new shards the store's."""
        self._renew()
        positions, ranges = self._store.positions(), self._topics.offset_ranges()
        self._recount(Goal.of(positions, ranges), lambda _: None)
        if self._last_resets_ms() != self._resets_ms:
            raise _overtaken("a campaign was reset, or a reset was undone")
        self._renew()
        spares.keep(self._store, self._old, _LEASE_S)
        if not self._store.replace_layout(self._old, self._new):
            raise _overtaken("another command changed the store")
        self._repeat_late_resets()
        for change in self.changes:
            self._store.catalog.announce(change.campaign)
        for shard in self._store.shards(self._old):
            shard.drop()

    def _recount(self, goal: Goal, progress: Progress, earlier: Earlier | None = None) -> Recount:
        recount = Recount(self._settings, self._store, self._shards, goal, earlier)
        last = ""
        try:
            for news in recount.run(self._topics.stamped_by_broker):
                self._renew()
                if news != last:
                    progress(last := news)
        except KafkaUnavailableError as error:
            starts = {at: offsets.start for at, offsets in self._topics.offset_ranges().items()}
            passed = any(
                starts.get(at, 0) > each.offset for at, each in self._shards[0].positions().items()
            )
            raise _overtaken("retention removed records unread" if passed else str(error)) from None
        return recount

    def _carry_conversions(self, carried: Carried, snapshot: Snapshot) -> None:
        if self._incomplete_until_s or self._orders_incomplete_until_s:
            for campaign, new in self._recounts(snapshot):
                self._decide(campaign, snapshot, new)
            self._keep_periods_with_copies(snapshot)
            carried.write(snapshot, self._until_s, self._shards, constants(self._settings))

    def _keep_periods_with_copies(self, snapshot: Snapshot) -> None:
        """Once an order is both lost and forgotten, a copy of it looks like a new order.

        So where such copies can be, no period may gain orders.
        """
        lost_s = max(self._incomplete_until_s, self._orders_incomplete_until_s)
        kept_s = [_order_kept_s(each) for each in (self._old, self._new)]
        now_s = int(time.time())
        until_s = min(lost_s + max(kept_s), now_s - min(kept_s))
        has_lost, kept_until_s = False, {}
        for campaign, new in self._recounts(snapshot):
            stored = snapshot.of(campaign)
            every = combined([stored.current, *stored.kept.values()])
            has_lost |= bool(reconcile.orders_lost_until_s(every, new, lost_s, now_s))
            if gained_s := reconcile.orders_gained_until_s(stored.current, new, until_s, now_s):
                kept_until_s[campaign] = reconcile.kept_until_s(
                    stored.current, new, gained_s, now_s, always=True
                )
        for campaign, own_s in kept_until_s.items() if has_lost else ():
            self._until_s[campaign] = max(self._until_s[campaign], own_s)
            self.kept_until_s = max(self.kept_until_s, own_s)
            self._with_copies.add(campaign)

    def _recounts(self, snapshot: Snapshot) -> Iterator[tuple[str, History]]:
        ledgers = list(map(Ledger, self._shards))
        for campaign in snapshot.campaigns:
            yield campaign, _history(_recounted(campaign, ledgers))
            self._renew()

    def _decide(self, campaign: str, snapshot: Snapshot, new: History) -> int:
        if campaign not in self._until_s:
            old, now_s = snapshot.of(campaign).current, int(time.time())
            lost_s = reconcile.orders_lost_until_s(old, new, self._orders_incomplete_until_s, now_s)
            until_s = max(self._incomplete_until_s, lost_s)
            self._until_s[campaign] = reconcile.kept_until_s(old, new, until_s, now_s)
            self.kept_until_s = max(self.kept_until_s, until_s)
        return self._until_s[campaign]

    def _carry_over(self, snapshot: Snapshot, earlier: Earlier) -> None:
        """Give the new shards all that the recount could not or should not replace."""
        ledgers = list(map(Ledger, self._shards))
        for campaign, stored in snapshot.campaigns.items():
            for (closed_ms, undated), history in stored.kept.items():
                folding.adopt(self._shards[0], campaign, history, closed_ms, undated=undated)
            self._renew()
        for ledger in ledgers:
            earlier.close(ledger, self._store.catalog, self._renew)
        counted = {name for shard in self._shards for name in shard.open_campaigns()}
        for campaign in sorted(counted | snapshot.campaigns.keys()):
            change = self._reconcile(campaign, snapshot, ledgers)
            if any(change.before + change.after) or change.lowered:
                self.changes.append(change)
            self._renew()

    def _reconcile(self, campaign: str, snapshot: Snapshot, ledgers: list[Ledger]) -> Change:
        old, record = snapshot.of(campaign), snapshot.record(campaign)
        new = _history(recounted := _recounted(campaign, ledgers))
        until_s = self._decide(campaign, snapshot, new)
        kept = old.current.where(lambda rows: rows.start_s < until_s)
        if kept.names:
            # Where the kept periods have no orders, as before conversions were on, the new stay.
            with_orders = kept.orders.length > 0 or campaign in self._with_copies
            for ledger, each in recounted:
                folding.drop_rows(ledger, each, until_s, with_orders=with_orders)
            closed_ms = max(int(time.time() * 1000), record.reset_ms + 1)
            folding.adopt(self._shards[0], campaign, kept, closed_ms)
            later = new.where(lambda rows: rows.start_s >= until_s)
            new = (
                later
                if with_orders
                else new._replace(rows=new.rows.where(new.rows.start_s >= until_s))
            )
        undated = old.undated(record)
        before, after = combined([old.current, *undated]), combined([kept, new, *undated])
        return Change.of(campaign, before, after, record.exclusions, old.withdrawn)

    def _repeat_late_resets(self) -> None:
        """One that came between the last check and the switch has closed only the old shards."""
        for campaign, at_ms in self._last_resets_ms().items():
            if at_ms > self._resets_ms.get(campaign, 0):
                for shard in self._shards:
                    shard.close(campaign, at_ms)
                self._store.catalog.announce(campaign)

    def _renew(self, for_s: int = _LEASE_S) -> None:
        if not spares.renew(self._store, self._new, for_s):
            raise _overtaken("it took so long that the workers deleted its counts")

    def _last_resets_ms(self) -> dict[str, int]:
        records = self._store.catalog.records()
        return {name: each.reset_ms for name, each in records.items() if each.resets}


@contextmanager
def rebuilding(
    settings: Settings, store: Store, topics: Topics, *, new_settings: bool
) -> Iterator[Rebuild]:
    """The new shards are deleted afterwards, unless the store was switched to them."""
    old, wanted = layouts(settings, store, new_settings=new_settings)
    topics.offset_ranges()  # Fails on a topic that does not exist, before anything is stored.
    if old is None:
        store.replace_layout(None, old := wanted)
    if not old.generation:
        raise InputError("the store has format 1; start an upgraded worker, which migrates it")
    new = replace(wanted, generation=2 + secrets.randbelow(10**9))
    spares.keep(store, new, _LEASE_S)
    try:
        yield Rebuild(settings, store, topics, old, new)
    finally:
        with suppress(UnavailableError):
            spares.keep(store, new, 0)
            spares.drop_expired(store)


def _recounted(campaign: str, ledgers: list[Ledger]) -> list[tuple[Ledger, TallySet]]:
    found = ((ledger, each) for ledger in ledgers for each in ledger.read({campaign: 0})[campaign])
    return [(ledger, each) for ledger, each in found if not each.closed_ms]


def _history(sets: list[tuple[Ledger, TallySet]]) -> History:
    return combined(ledger.history([each]) for ledger, each in sets)


def _order_kept_s(layout: Layout) -> int:
    return (
        limits.WINDOWS_AN_ORDER_IS_KEPT * (layout.window_ms + layout.conversion_window_ms) // 1000
    )


def _overtaken(why: str) -> AdleverError:
    return AdleverError(f"the rebuild changed nothing, because meanwhile {why}; run it again")
