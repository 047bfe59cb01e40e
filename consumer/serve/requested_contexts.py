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

_UNTRACKED = "\ud800"
"""Replaces a value that there was no room to track. No request can hold this text."""
_MAX_TRACKED = 5000
_MAX_RECENT = 20_000
_RECENT_S = 15.0

Row = tuple["memoryview[float]", "memoryview[float]", int, int]
"""(chances, cumulative chances, first, end): one context's slice of arrays that many share.

A plain tuple, since the hot path unpacks it faster than a named one.
"""


@dataclass(slots=True)
class TrackedContext:
    """A context's count of requests. Its chances are cached here too, to spare a second lookup."""

    requests: int = 0
    row_owner: object = None
    """The token of the snapshot that cached `row`. No other snapshot may use the row."""
    row: Row | None = None


class RequestedContexts:
    """It passes from each snapshot to the next, while the campaign's features stay the same."""

    def __init__(self, features: tuple[str, ...]) -> None:
        self.features = features
        self.raw_key: Callable[[Mapping[str, Any]], Key] = (
            itemgetter(*features) if features[1:] else lambda context: (context[features[0]],)
        )
        """Return a context's values as they are, or raise KeyError."""
        self.unreported: dict[Key, TrackedContext] = {}
        """The contexts that were requested since the last summary, as the requests gave them."""
        self.recent: defaultdict[Key, int] = defaultdict(int)
        """How often each context was looked up, with values unknown to the model left out. The
        next snapshot computes the commonest in advance."""
        self._earlier: Mapping[Key, int] = {}
        self._recent_since_s = time.monotonic()

    def key_of(self, context: Mapping[str, object] | None) -> Key:
        given = map((context or {}).get, self.features)
        return tuple([value_text(value) or None for value in given])

    def track(self, key: Key) -> TrackedContext | None:
        """Count a request. Returns None if there is no room to track its values."""
        unreported = self.unreported
        if (tracked := unreported.get(key)) is None:
            if len(unreported) >= _MAX_TRACKED:
                shape = tuple([value and _UNTRACKED for value in key])
                unreported.setdefault(shape, TrackedContext()).requests += 1
                return None
            tracked = unreported[key] = TrackedContext()
        tracked.requests += 1
        return tracked

    def take_summary(self, now_s: float) -> Summary:
        """Summarise the requests since the last call, and start counting afresh."""
        taken, self.unreported = self.unreported, {}
        counted = taken.copy()
        requests = [each.requests for each in counted.values()]
        features = {
            feature: _summarised([key[place] for key in counted], requests, now_s)
            for place, feature in enumerate(self.features)
        }
        return Summary(now_s, features)

    def expire(self) -> None:
        """Forget what has not been asked for in a while, or sooner to bound the memory."""
        now_s = time.monotonic()
        if now_s > self._recent_since_s + _RECENT_S or len(self.recent) > _MAX_RECENT:
            self._earlier, self.recent, self._recent_since_s = self.recent, defaultdict(int), now_s

    def commonest(self, most: int) -> list[Key]:
        """Return the contexts that were looked up most often of late."""
        self.expire()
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
    del totals[_UNTRACKED]
    commonest = {value: float(count) for value, count in totals.most_common(COMMONEST) if value}
    return Feature(sum(requests), given, commonest, now_s if given else None)
