"""One shard's part of a batch, as a call of lua/count.lua."""

import secrets
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from consumer import limits
from consumer.channels import Channels
from consumer.ledger.names import SEPARATOR
from consumer.settings import Settings
from consumer.store.events import Events, packed
from consumer.store.known_slots import KnownSlots, Lookup
from consumer.store.scripts import Script, script
from consumer.store.shard import Positions, serialise


def constants(settings: Settings) -> dict[str, Any]:
    """The part of the script's plan that never changes."""
    return {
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


@dataclass
class CountCall:
    before: Positions
    after: Positions
    exact_arrivals: bool
    events: Events
    names: list[bytes]
    contexts: list[bytes]
    """These two are the batch's, whose other events may go to other shards."""
    admitted: set[bytes] = field(default_factory=set)
    """Names of listed ads, which get a tally whatever the limits."""
    overdraft: bool = False
    """Whether Redis has already refused the call for being full."""
    lookup: Lookup = field(init=False)
    """What the last `arguments` were made from."""

    @property
    def script(self) -> Script:
        flags = "allow-oom" if self.overdraft else ""
        return script("shard", "slots", "join", "cells", "tallies", "count", flags=flags)

    def arguments(self, constants: dict[str, Any], known: KnownSlots) -> list[bytes]:
        lookup = self.lookup = known.look_up(self.names, self.contexts, self.events["name"])
        columns, unknown_lines = packed(self.events, lookup.slots, lookup.unknown)
        arrivals_s, ads = self.events["arrival_s"], lookup.unknown_ads
        plan = constants | {
            "from": serialise(self.before),
            "to": serialise(self.after),
            "nonce": secrets.token_urlsafe(6),
            "slot_version": lookup.version.decode(),
            "impressions": int(np.count_nonzero(lookup.slots)),
            "unknown_lines": unknown_lines,
            "exact_arrivals": self.exact_arrivals,
            "admitted": [name in self.admitted for name in ads] if self.admitted else [],
            "overdraft": self.overdraft,
            "oldest_s": int(arrivals_s.min(initial=2**32 - 1)),
            "newest_s": int(arrivals_s.max(initial=0)),
        }
        return [
            msgspec.json.encode(plan),
            *columns,
            SEPARATOR.join(lookup.campaigns()),
            lookup.unknown_ad_places.astype("<u2").tobytes(),
            *lookup.unknown_contexts,
            *ads,
        ]
