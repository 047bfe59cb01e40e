"""What became of a batch's events in Redis, for the metrics."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from consumer.store.count_call import CountReply
from consumer.store.known_slots import Lookup, Shown


class NewOrder(NamedTuple):
    name: bytes
    """Its ad's tally name. Empty if that tally was reset."""
    value: int
    """In `orders.UNITS`."""
    delay_s: int


@dataclass
class Receipt:
    """Summed over the shards."""

    outcomes: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Events by their kind and outcome."""
    shown: list[Shown] = field(default_factory=list)
    clicked: list[bytes] = field(default_factory=list)
    """For each click that counted, its ad's tally name."""
    click_delays_ms: list[int] = field(default_factory=list)
    orders: list[NewOrder] = field(default_factory=list)
    over_maxmemory: bool = False
    """Whether any shard was."""

    def add(self, lookup: Lookup, reply: CountReply) -> None:
        """Add one shard's reply to the call that was packed from `lookup`."""
        shown = lookup.shown(reply.duplicate_impressions)
        clicked = list(filter(None, reply.clicked))
        self.shown.append(shown)
        self.clicked += clicked
        self.click_delays_ms += reply.click_delays_ms
        self.outcomes["impression", "counted"] += len(shown.numbers)
        self.outcomes["impression", "duplicate"] += len(reply.duplicate_impressions)
        self.outcomes["click", "counted"] += len(clicked)
        self.outcomes["click", "reset"] += len(reply.clicked) - len(clicked)
        self.outcomes["click", "duplicate"] += reply.duplicate_clicks
        self.outcomes["click", "late"] += reply.late_clicks
        if reply.conversions:
            self._add_conversions(*reply.conversions)

    def _add_conversions(self, triples: list[Any], duplicates: int, late: int) -> None:
        names, values, delays_s = triples[::3], triples[1::3], triples[2::3]
        self.orders += map(NewOrder, names, values, delays_s)
        reset = names.count(b"")
        self.outcomes["conversion", "counted"] += len(names) - reset
        self.outcomes["conversion", "reset"] += reset
        self.outcomes["conversion", "duplicate"] += duplicates
        self.outcomes["conversion", "late"] += late
