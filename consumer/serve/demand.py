"""Which contexts a campaign is asked for. The serving thread adds, and other threads take.

There is no lock, since each step is one operation on a dict. A race loses one request.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping

from consumer.contexts import value_text
from consumer.store.requested import COMMONEST, Feature, Summary
from consumer.views.segments import Key

_UNNOTED = "\ud800"
"""Stands for a value that there was no room to note. No request can hold this text."""
_MOST_NOTED = 5000
_MOST_RECENT = 20_000
_RECENT_S = 15.0


class Demand:
    """It passes from each snapshot to the next, while the campaign's features stay the same."""

    def __init__(self, features: tuple[str, ...]) -> None:
        self.features = features
        self.unreported: dict[Key, int] = {}
        """Requests by their contexts as they were given."""
        self.recent: defaultdict[Key, int] = defaultdict(int)
        """Requests by the contexts that they were answered for, which have no new values."""
        self._earlier: Mapping[Key, int] = {}
        self._recent_since_s = time.monotonic()

    def key_of(self, context: Mapping[str, object] | None) -> Key:
        given = map((context or {}).get, self.features)
        return tuple([value_text(value) or None for value in given])

    def note(self, key: Key) -> None:
        unreported = self.unreported
        if len(unreported) >= _MOST_NOTED and key not in unreported:
            key = tuple([value and _UNNOTED for value in key])
        unreported[key] = unreported.get(key, 0) + 1

    def take_summary(self, now_s: float) -> Summary:
        """Of the requests since the last one."""
        taken, self.unreported = self.unreported, {}
        counted = taken.copy()
        features = {
            feature: _summarised([key[place] for key in counted], [*counted.values()], now_s)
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
