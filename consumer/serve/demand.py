"""Which contexts a campaign is asked for. The serving thread adds, and other threads take.

There is no lock, since each step is one operation on a dict. A race loses one request.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

from consumer.contexts import value_text
from consumer.store.requested import COMMONEST, Feature, Summary
from consumer.views.segments import Key

_UNNOTED = "\ud800"
"""Stands for a value that there was no room to note. No request can hold this text."""
_MOST_NOTED = 5000
_MOST_RECENT = 20_000
_RECENT_S = 15.0

Row = tuple["memoryview[float]", "memoryview[float]", int, int]
"""Many contexts' chances and their running sums, and where one context's begin and end."""


@dataclass(slots=True)
class Noted:
    """A context as requests gave it. A snapshot keeps its chances here, to spare a lookup."""

    requests: int = 0
    kept_by: object = None
    row: Row | None = None


class Demand:
    """It passes from each snapshot to the next, while the campaign's features stay the same."""

    def __init__(self, features: tuple[str, ...]) -> None:
        self.features = features
        self.given: Callable[[Mapping[str, Any]], Key] = (
            itemgetter(*features) if features[1:] else lambda context: (context[features[0]],)
        )
        """Return a context's values as they are, or raise KeyError."""
        self.unreported: dict[Key, Noted] = {}
        self.recent: defaultdict[Key, int] = defaultdict(int)
        """How often snapshots have needed each context. None has a new value."""
        self._earlier: Mapping[Key, int] = {}
        self._recent_since_s = time.monotonic()

    def key_of(self, context: Mapping[str, object] | None) -> Key:
        given = map((context or {}).get, self.features)
        return tuple([value_text(value) or None for value in given])

    def note(self, key: Key) -> Noted | None:
        """Count a request. Returns None if there is no room to note its values."""
        unreported = self.unreported
        if (noted := unreported.get(key)) is None:
            if len(unreported) >= _MOST_NOTED:
                shape = tuple([value and _UNNOTED for value in key])
                unreported.setdefault(shape, Noted()).requests += 1
                return None
            noted = unreported[key] = Noted()
        noted.requests += 1
        return noted

    def take_summary(self, now_s: float) -> Summary:
        """Of the requests since the last one."""
        taken, self.unreported = self.unreported, {}
        counted = taken.copy()
        requests = [each.requests for each in counted.values()]
        features = {
            feature: _summarised([key[place] for key in counted], requests, now_s)
            for place, feature in enumerate(self.features)
        }
        return Summary(now_s, features)

    def age(self) -> None:
        """Forget what has not been asked for in a while, or sooner to bound the memory."""
        now_s = time.monotonic()
        if now_s > self._recent_since_s + _RECENT_S or len(self.recent) > _MOST_RECENT:
            self._earlier, self.recent, self._recent_since_s = self.recent, defaultdict(int), now_s

    def commonest(self, most: int) -> list[Key]:
        """Of the contexts that were lately answered for."""
        self.age()
        earlier, recent = dict(self._earlier), dict(self.recent)
        if len(both := earlier | recent) <= most:
            return [*both]
        both |= {key: earlier[key] + recent[key] for key in earlier.keys() & recent.keys()}
        return sorted(both, key=both.__getitem__, reverse=True)[:most]


def _summarised(values: list[str | None], requests: list[int], now_s: float) -> Feature:
    totals: Counter[str | None] = Counter()
    for value, count in zip(values, requests, strict=True):
        totals[value] += count
    given = sum(requests) - totals.pop(None, 0)
    del totals[_UNNOTED]
    commonest = {value: float(count) for value, count in totals.most_common(COMMONEST) if value}
    return Feature(sum(requests), given, commonest, now_s if given else None)
