"""Sends batches to the shards' count script, one batch ahead of its replies.

Counts and positions change in the same script, and only if each position is still the one this
writer last saw. That one comparison absorbs crashes, re-sent commands, zombie workers and a Redis
that comes back older: each shows up as `MovedError`, and reading resumes from what is stored.
"""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import hiredis
import numpy as np
from numpy.typing import NDArray

from consumer import limits
from consumer.ingest.batches import Batch
from consumer.ingest.receipt import Receipt
from consumer.ledger.names import campaign_and_ad
from consumer.redis.link import checked, pack, pack_publish
from consumer.store import Store
from consumer.store.count_call import CountCall, CountReply, windows
from consumer.store.events import Events, shard_of, sorted_by_part
from consumer.store.known_slots import KnownSlots
from consumer.store.scripts import Script, script
from consumer.store.shard import TABLES, Positions, Shard, lowest

_MOST_EVENTS_A_CALL = 3000
"""Lua unpacks under 8,000 values, and an event needs two. All of a batch may go to one shard."""

_KNOWN_SLOTS = 400_000
"""How many slots a writer remembers, over all shards."""
_PROGRESS = attrgetter("offset", "watermark_s")
_BUCKETS_A_SWEEP = 250
_SHORT_CALL, _SHORT_SWEEP = 200, 50
"""Events to count, and buckets to sweep, in one script on a Redis that carries requests too."""
_SHORTEST_SHARE = 1 / 2
"""Shards on one node divide those sizes, but below this share a script's fixed cost dominates."""
_BUSY_PERIOD_S = 0.25
_CROWDED = (
    "the click has no impression yet, and is over the limit of ADLEVER_WAITING_CLICKS such clicks, "
    f"or of {limits.WAITING_CLICKS_PER_ID} with one id"
)
_CROWDED_CONVERSIONS = (
    "the conversion has no clicked impression yet, and is over the limit of ADLEVER_WAITING_CLICKS "
    f"such conversions, or of {limits.WAITING_CLICKS_PER_ID} with one id"
)
_NO_ROOM = (
    f"the ad is not listed, and is over the limit of {limits.ADS_PER_CAMPAIGN:,} ads in a "
    f"campaign, {limits.CAMPAIGNS:,} campaigns or {limits.TALLIES:,} ads in all"
)


class MovedError(Exception):
    """A stored position is not where the batch began."""


class FullError(Exception):
    """Redis is over its maxmemory."""


Refuse = Callable[[Events, str, str], None]
"""Gets events that are over a limit, with a reason and a message, before they are passed."""


class Writer:
    """For one thread. After any error but `MovedError` and `FullError`, make a new one."""

    def __init__(self, store: Store, shards: list[Shard], constants: dict[str, Any]) -> None:
        self._shards: list[_ShardWriter] = []
        try:
            for shard in shards:
                self._shards.append(_ShardWriter(store, shard, constants, len(shards)))
        except BaseException:
            self.close()
            raise
        # A node runs its shards' scripts one after another, before it turns to a request.
        neighbours = Counter(shard.link.node for shard in self._shards)
        for each in self._shards:
            each.share = max(1 / neighbours[each.link.node], _SHORTEST_SHARE)

    def batch_size(self, events_a_call: int) -> int:
        short = (int(_SHORT_CALL * shard.share) for shard in self._shards if shard.busy)
        return min(min([events_a_call, *short]) * len(self._shards), _MOST_EVENTS_A_CALL)

    @property
    def entries(self) -> int:
        return sum(shard.entries for shard in self._shards)

    @property
    def most_waiting(self) -> int:
        """The most clicks that wait for their impression on any shard."""
        return max(shard.waiting for shard in self._shards)

    @property
    def most_pending(self) -> int:
        """The most conversions that wait for their click on any shard."""
        return max(shard.pending for shard in self._shards)

    @property
    def sweeping(self) -> bool:
        return any(shard.sweeping for shard in self._shards)

    def reload(self) -> Positions:
        """Read the stored positions, and return where to resume from."""
        for shard in self._shards:
            shard.positions = shard.shard.positions()
        return self.counted()

    def counted(self) -> Positions:
        """The positions as this writer last read or wrote them."""
        return lowest([shard.positions for shard in self._shards])

    def stored(self) -> Positions:
        """The positions as they are now, other workers' included."""
        return lowest([shard.shard.positions() for shard in self._shards])

    def stage(self, batch: Batch, *, sweep: bool = False, urgent: bool = False) -> None:
        """Get `batch` ready to follow the one in flight, so that Redis need not wait for it.

        A sweep that is under way takes a step too, and `sweep` may start one. It is `urgent` when
        Redis is full.
        """
        events, count = sorted_by_part(batch.events), len(self._shards)
        owners = shard_of(events, count) if count > 1 else None
        for number, shard in enumerate(self._shards):
            own = events if owners is None else events[owners == number]
            if len(conversions := batch.conversions) and count > 1:
                conversions = conversions[shard_of(conversions, count) == number]
            shard.stage(batch, own, conversions, sweep or shard.sweeping, urgent)

    def send(self) -> None:
        """Send what is staged. The batch before it must be settled."""
        for shard in self._shards:
            shard.send()

    def settle(self, receipt: Receipt, refuse: Refuse) -> None:
        """Wait for the batch that was sent. On an error, `receipt` has what other shards did."""
        failure = None
        for shard in self._shards:
            try:
                shard.settle(receipt, refuse)
            except (MovedError, FullError) as error:
                failure = error
        if failure:
            raise failure

    def close(self) -> None:
        for shard in self._shards:
            shard.link.close()


@dataclass
class _Pipeline:
    """Commands that are sent together, and which replies to expect."""

    commands: bytes = b""
    call: CountCall | None = None
    sweep: bool = False
    asks_if_busy: bool = False


class _ShardWriter:
    def __init__(self, store: Store, shard: Shard, constants: dict[str, Any], shards: int) -> None:
        self.shard = shard
        self.link = store.server.link(shard.keys.state)
        self.positions: Positions = {}
        self.entries = self.waiting = self.pending = 0
        self.sweeping = False
        self.busy = False
        """Whether its node carries requests, which a long script would hold up."""
        self.share = 1.0
        """Its share of `_SHORT_CALL` and `_SHORT_SWEEP`."""
        self._busy_due_s = -math.inf
        self._store = store
        self._constants = constants
        self._windows = windows(constants)
        self._known = KnownSlots(_KNOWN_SLOTS // shards)
        self._staged = self._sent = _Pipeline()

    def stage(
        self, batch: Batch, events: Events, conversions: Events, sweep: bool, urgent: bool
    ) -> None:
        staged = self._staged = _Pipeline(sweep=sweep)
        if batch.positions:
            staged.call = self._call_for(batch, events, conversions)
            staged.commands = self._packed_call(staged.call)
        if sweep:
            short = self.busy and not urgent
            buckets = math.ceil(_SHORT_SWEEP * self.share) if short else _BUCKETS_A_SWEEP
            staged.commands += self._packed(_sweep(), self._windows, int(urgent), buckets)
        if time.monotonic() >= self._busy_due_s:
            self._busy_due_s, staged.asks_if_busy = time.monotonic() + _BUSY_PERIOD_S, True
            # In a Cluster too, PUBLISH counts the subscribers of this node alone.
            staged.commands = pack_publish(self._store.channels.busy, b"") + staged.commands

    def send(self) -> None:
        self._sent, self._staged = self._staged, _Pipeline()
        if self._sent.commands:
            self.link.send(self._sent.commands)

    def settle(self, receipt: Receipt, refuse: Refuse) -> None:
        sent, self._sent = self._sent, _Pipeline()
        if sent.asks_if_busy:
            listeners = self.link.next_reply()
            self.busy = type(listeners) is int and listeners > 0
        reply: Any = self.link.next_reply() if sent.call else None
        if sent.sweep:
            self._settle_sweep(receipt)
        if call := sent.call:
            while not self._accepted(call, reply, refuse):
                receipt.over_maxmemory |= call.over_maxmemory
                self.link.send(self._packed_call(call))
                reply = self.link.next_reply()
            self.positions |= call.after
            counted = CountReply(*reply[1:])
            self._known.learn(call.lookup, counted.slot_versions, counted.learned_slots)
            receipt.add(call.lookup, counted)

    def _call_for(self, batch: Batch, events: Events, conversions: Events) -> CountCall:
        in_flight = self._sent.call.after if self._sent.call else {}
        before = {at: in_flight.get(at) or self.positions[at] for at in batch.positions}
        # After a crash between shards this one may be ahead, and must skip what it already has.
        offsets = np.array([before[run.partition].offset for run in batch.runs], np.int64)
        conversions_on = "conversion_window_ms" in self._constants
        return CountCall(
            before=before,
            after={at: max(to, before[at], key=_PROGRESS) for at, to in batch.positions.items()},
            exact_arrivals=batch.exact_arrivals,
            events=_uncounted(events, offsets),
            names=batch.names,
            contexts=batch.contexts,
            conversions=_uncounted(conversions, offsets) if conversions_on else None,
        )

    def _settle_sweep(self, receipt: Receipt) -> None:
        if _is_error(reply := self.link.next_reply(), "NOSCRIPT"):
            self.link.call("SCRIPT", "LOAD", _sweep().source)
            self.sweeping = True
        else:
            going_on, self.entries, self.waiting, unmatched, self.pending, lost = checked(reply)
            self.sweeping = bool(going_on)
            receipt.outcomes["click", "unmatched"] += unmatched
            receipt.outcomes["conversion", "unmatched"] += lost

    def _accepted(self, call: CountCall, reply: Any, refuse: Refuse) -> bool:
        """Return False after changing `call`, or Redis, so that sending it again can succeed."""
        if _is_error(reply, "NOSCRIPT"):
            self.link.call("SCRIPT", "LOAD", call.script.source)
            return False
        if _is_error(reply, "OOM") and not call.over_maxmemory:
            call.over_maxmemory = True
            return False
        match checked(reply):
            case [b"moved"]:
                raise MovedError
            case [b"stale"]:
                self._known.forget()
                return False
            case [b"full"]:
                raise FullError
            case [b"no_room", numbers]:
                self._admit_listed(call, numbers, refuse)
                return False
            case [b"crowded", clicks, conversions]:
                if clicks:
                    why = "too_many_waiting_clicks", _CROWDED
                    call.events = _refused(call.events, clicks, refuse, *why)
                if conversions and call.conversions is not None:
                    why = "too_many_waiting_conversions", _CROWDED_CONVERSIONS
                    call.conversions = _refused(call.conversions, conversions, refuse, *why)
                return False
        return True

    def _admit_listed(self, call: CountCall, numbers: list[int], refuse: Refuse) -> None:
        """Let the listed ones among these new ads past the limits, and refuse the others."""
        unknown_ads = call.lookup.unknown_ads
        ads = {unknown_ads[n - 1]: campaign_and_ad(unknown_ads[n - 1]) for n in numbers}
        campaigns = self._store.catalog.campaigns(list({campaign for campaign, _ in ads.values()}))
        listed = {
            name
            for name, (campaign, ad) in ads.items()
            if campaign in campaigns and ad in campaigns[campaign].ads
        }
        call.admitted |= listed
        if (unlisted := call.lookup.of_ads(ads.keys() - listed)).any():
            refuse(call.events[unlisted], "too_many_ads", _NO_ROOM)
            call.events = call.events[~unlisted]

    def _packed_call(self, call: CountCall) -> bytes:
        return self._packed(call.script, *call.arguments(self._constants, self._known))

    def _packed(self, its_script: Script, *args: bytes | int) -> bytes:
        keys = self.shard.keys
        return pack("EVALSHA", its_script.sha, len(keys), *keys, *args)


def _uncounted(events: Events, offsets: NDArray[np.int64]) -> Events:
    """`offsets` has, for each run, the first offset that the shard has not counted."""
    new = events["offset"] >= offsets[events["run"]]
    return events if new.all() else events[new]


def _refused(events: Events, numbers: list[int], refuse: Refuse, reason: str, why: str) -> Events:
    """Refuse the events with these numbers, from 1, and return the others."""
    refuse(events[rows := np.array(numbers) - 1], reason, why)
    return np.delete(events, rows)


def _sweep() -> Script:
    return script(*TABLES, "watermark", "sweep")


def _is_error(reply: object, code: str) -> bool:
    return isinstance(reply, hiredis.ReplyError) and str(reply).startswith(code)
