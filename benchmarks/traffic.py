"""Seeded impressions, clicks and duplicates, and the counts that they should come to."""

import json
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import product
from random import Random

from consumer.campaigns import Rules
from consumer.ledger.names import tally_name
from consumer.wire import ids

Tally = dict[tuple[str, str], tuple[int, int]]
"""Impressions and clicks, by campaign and ad."""
Record = tuple[bool, bytes, bytes]
"""Whether it is a click, its key, which is the event's id, and its value."""

_DUPLICATE_SHARE = 0.01
_CLICK_RATES = [0.01 + 0.04 * step / 9 for step in range(10)]
_HELD_BACK = 50
"""Clicks and duplicates wait in a queue this long: some 1,200 events after their impression."""


@dataclass(frozen=True)
class Shape:
    """By default an impression has 106 bytes and names one of 10 ads."""

    campaigns: int = 1
    ads: int = 10
    """In each campaign."""
    rules: Rules = Rules()
    feature_values: tuple[int, ...] = ()
    """How many values each of the rules' features has. Every context is as likely as another."""
    rfc3339: bool = False
    numeric_ids: bool = False
    padding_bytes: int = 0
    one_topic: bool = False

    @property
    def campaign_names(self) -> list[str]:
        return [f"campaign-{number:04}" for number in range(self.campaigns)]

    @property
    def ad_names(self) -> list[str]:
        return [f"banner-{number:05}" for number in range(self.ads)]

    @property
    def contexts(self) -> list[dict[str, str]]:
        """With no `feature_values`, only the empty one."""
        widths = dict(zip(self.rules.features, self.feature_values, strict=False))
        values = (
            [f"{feature[0]}{n:02}" for n in range(width)] for feature, width in widths.items()
        )
        return [dict(zip(widths, each, strict=True)) for each in product(*values)]


class Traffic:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        ads = shape.ad_names
        self._pairs = [(campaign, ad) for campaign in shape.campaign_names for ad in ads]
        self._named = [f'"campaign": "{name}", "ad": "{ad}"'.encode() for name, ad in self._pairs]
        self._contexts = [
            b', "context": %b' % json.dumps(each).encode() if each else b""
            for each in shape.contexts
        ]
        self._by_context = Counter[tuple[int, int]]()
        self._impressions = [0] * len(self._pairs)
        self._clicks = [0] * len(self._pairs)
        self._random = Random(0)
        self._later: deque[tuple[Record, int | None]] = deque()
        """Each with the pair that it earns a click for, if it does."""

    @property
    def impressions(self) -> int:
        return sum(self._impressions)

    def tally(self) -> Tally:
        counts = zip(self._impressions, self._clicks, strict=True)
        return {pair: both for pair, both in zip(self._pairs, counts, strict=True) if any(both)}

    def cells(self) -> Counter[bytes]:
        """The impressions that have a context, by the name of their tally."""
        contexts = self.shape.contexts
        return Counter(
            {
                tally_name(*self._pairs[pair], "", contexts[context].items()): count
                for (pair, context), count in self._by_context.items()
            }
        )

    def records(self, count: int) -> Iterator[Record]:
        """Yield the next `count` events, stamped with the present time."""
        draw, later = self._random.random, self._later
        impression, click = self._templates()
        for _ in range(count):
            if len(later) > _HELD_BACK:
                record, credited = later.popleft()
                if credited is not None:
                    self._clicks[credited] += 1
                yield record
                continue
            key, pair = self._new_id(), int(draw() * len(self._pairs))
            record = False, key, impression % (key, self._named[pair] + self._new_context(pair))
            if draw() < _DUPLICATE_SHARE:
                later.append((record, None))
            if draw() < _CLICK_RATES[pair % len(_CLICK_RATES)]:
                later.append(((True, key, click % key), pair))
                if draw() < _DUPLICATE_SHARE:
                    later.append((later[-1][0], None))
            self._impressions[pair] += 1
            yield record

    def _new_context(self, pair: int) -> bytes:
        if not self.shape.feature_values:
            return b""
        context = self._random.randrange(len(self._contexts))
        self._by_context[pair, context] += 1
        return self._contexts[context]

    def _new_id(self) -> bytes:
        if self.shape.numeric_ids:
            return b"%d" % self._random.getrandbits(63)
        plain = b"%024x" % self._random.getrandbits(96)
        if per_mille := self.shape.rules.holdout_per_mille:
            held_out = self._random.randrange(1000) < per_mille
            return plain + (ids.MARK + ids.group(per_mille, held_out=held_out)).encode()
        return plain

    def _templates(self) -> tuple[bytes, bytes]:
        shape = self.shape
        own_id = '"id": %b' if shape.numeric_ids else '"id": "%b"'
        if shape.rfc3339:
            rest = f'"ts": "{datetime.now(UTC).isoformat(timespec="milliseconds")}"'
        else:
            rest = f'"ts": {time.time() * 1000:.0f}'
        if shape.padding_bytes:
            # A structure of its own for each 50 bytes, since one long string is easy to skip.
            padding = '{"name": "segment", "values": [17, 0.25, "web"]}'
            rest += f', "context": [{", ".join([padding] * (shape.padding_bytes // 50))}]'
        impression, click = (
            f'"type": "{kind}", ' if shape.one_topic else "" for kind in ("impression", "click")
        )
        return (
            f"{{{impression}{own_id}, %b, {rest}}}".encode(),
            f"{{{click}{own_id}, {rest}}}".encode(),
        )
