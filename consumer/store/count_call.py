"""One shard's part of a batch, as a call of lua/count.lua."""

import math
import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import numpy as np

from consumer import limits
from consumer.channels import Channels
from consumer.ledger.names import SEPARATOR
from consumer.settings import Settings
from consumer.store.events import Events, packed, packed_conversions
from consumer.store.known_slots import KnownSlots, Lookup
from consumer.store.scripts import Script, script
from consumer.store.shard import TABLES, Positions, serialise

_COUNTING = "slots", "join", "cells", "tallies"
WITH_CONVERSIONS = (*TABLES, *_COUNTING, "conversions")
"""The files that a script needs to credit conversions."""


def constants(settings: Settings) -> dict[str, Any]:
    """The part of the script's plan that never changes."""
    plan: dict[str, Any] = {
        "window_ms": settings.window_ms,
        "window_s": settings.window_s,
        "channel": Channels(settings.namespace).counted.decode(),
        "limits": {
            "tallies": limits.TALLIES,
            "ads": limits.ADS_PER_CAMPAIGN,
            "campaigns": limits.CAMPAIGNS,
            "cells": limits.CELLS_PER_CAMPAIGN,
            "pooled": limits.FEATURES,
            "pages": limits.OPEN_PAGES,
            "waiting": settings.waiting_clicks,
            "waiting_per_id": limits.WAITING_CLICKS_PER_ID,
        },
    }
    if settings.conversions_topics:
        plan |= {
            "conversion_window_ms": settings.conversion_window_ms,
            "sharded": settings.shards > 1,
            "conversions_only": settings.conversions_only_topics,
        }
    return plan


def windows(constants: dict[str, Any]) -> bytes:
    """How long lua/sweep.lua keeps each kind of entry, as JSON.

    A clicked id is kept for both windows together, as its click or its conversion may come last.
    """
    window_s, conversion_ms = constants["window_s"], constants.get("conversion_window_ms")
    kept_s = window_s + math.ceil(conversion_ms / 1000) if conversion_ms else 0
    return msgspec.json.encode(
        {
            "window_s": window_s,
            "kept_s": kept_s,
            "orders_kept_s": limits.WINDOWS_AN_ORDER_IS_KEPT * kept_s,
            "sharded": constants.get("sharded", False),
            "conversions_only": dict.fromkeys(constants.get("conversions_only", ()), True),
        }
    )


def new_nonce() -> str:
    return secrets.token_urlsafe(6)


class CountReply(NamedTuple):
    """What lua/count.lua returns after the word `counted`."""

    slot_versions: bytes
    learned_slots: bytes
    """Those of the call's unknown tallies, end to end."""
    duplicate_impressions: list[int]
    """Their places among the call's events, from 1."""
    clicked: list[bytes | None]
    """For each click that was credited, its ad's tally name, or None if that tally was reset."""
    click_delays_ms: list[int]
    duplicate_clicks: int
    late_clicks: int
    conversions: list[Any]
    """The new orders, as flat triples; duplicates; and late ones. Empty where they are off."""


@dataclass
class CountCall:
    before: Positions
    """The script writes nothing unless these are the stored positions."""
    after: Positions
    exact_arrivals: bool
    events: Events
    names: list[bytes]
    contexts: list[bytes]
    """The whole batch's names and contexts. An event's `name` is its place in them."""
    conversions: Events | None
    """None where conversions are off."""
    admitted: set[bytes] = field(default_factory=set)
    """Names of listed ads, which get a tally whatever the limits."""
    over_maxmemory: bool = False
    """Whether Redis has already refused the call for being full."""
    lookup: Lookup = field(init=False)
    """The slots that `arguments` last packed. The reply must be read against these."""

    @property
    def script(self) -> Script:
        flags = "allow-oom" if self.over_maxmemory else ""
        files = ("shard", "hashing", *_COUNTING) if self.conversions is None else WITH_CONVERSIONS
        return script(*files, "count", flags=flags)

    def arguments(self, constants: dict[str, Any], known: KnownSlots) -> list[bytes]:
        lookup = self.lookup = known.look_up(self.names, self.contexts, self.events["name"])
        columns, unknown_lines = packed(self.events, lookup.slots, lookup.unknown)
        arrivals_s, ads = self.events["arrival_s"], lookup.unknown_ads
        oldest_s, conversions = int(arrivals_s.min(initial=2**32 - 1)), (b"", b"")
        if self.conversions is not None:
            oldest_s = int(self.conversions["arrival_s"].min(initial=oldest_s))
            conversions = packed_conversions(self.events, self.conversions)
        plan = constants | {
            "from": serialise(self.before),
            "to": serialise(self.after),
            "nonce": new_nonce(),
            "slot_version": lookup.version.decode(),
            "impressions": int(np.count_nonzero(lookup.slots)),
            "unknown_lines": unknown_lines,
            "exact_arrivals": self.exact_arrivals,
            "admitted": [name in self.admitted for name in ads] if self.admitted else [],
            "over_maxmemory": self.over_maxmemory,
            "oldest_s": oldest_s,
            "newest_s": int(arrivals_s.max(initial=0)),
        }
        return [
            msgspec.json.encode(plan),
            *columns,
            SEPARATOR.join(lookup.campaigns()),
            *conversions,
            lookup.unknown_ad_places.astype("<u2").tobytes(),
            *lookup.unknown_contexts,
            *ads,
        ]
