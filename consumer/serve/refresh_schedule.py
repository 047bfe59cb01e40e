"""When each campaign in memory is next to be read."""

import math
import time
from collections.abc import Iterable, Mapping
from heapq import heappop, heappush

from consumer.serve.cache import Entry

_CPU_SHARE, _BUSY_CPU_SHARE = 0.5, 0.12
"""The share of a core for reading new counts, while the serving thread is idle and while it is
busy. The large campaigns together get a second share of that size."""
_LEFT_FOR_OTHERS_S = 0.1
"""A small campaign waits twice as long as its cost requires, so that others get a turn. This
bounds the extra wait."""
_PERIOD_S, _UNUSED_PERIOD_S = 0.02, 1.0
"""The least time between two reads of a campaign that is in use, and of one that is not."""
_LARGE_PERIOD_S = 0.35
"""Even on a busy worker a large campaign is read this often, if `_CPU_SHARE` allows it."""
_LATELY_S = 15.0
"""A campaign is in use for this long after a request."""
_RECHECK_S = 5.0
"""A campaign in use is read this often even with no notification: an emptied Redis sends none."""
_RECHECKS_A_HALF_LIFE = 20
_REFIT_S = 1.0
"""A campaign is read again this soon if its newest counts were added without a new fit."""
RETRY_S = 0.2


class RefreshSchedule:
    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.busy = False
        """Whether the thread that answers has much to do."""
        self._entries = entries
        self._stale_s: dict[str, float] = {}
        """When each stale snapshot became stale."""
        self._awaiting_loader_s: dict[str, float] = {}
        """The same for campaigns that are loading in the background, and so are not due."""
        self._due: list[tuple[float, str]] = []
        """A heap of (when to read, campaign). It may hold repeats, and some no longer stale."""
        self._large_at_work = 1
        """How many large campaigns are in use or stale. They divide one CPU share."""

    @property
    def cpu_share(self) -> float:
        return _BUSY_CPU_SHARE if self.busy else _CPU_SHARE

    @property
    def next_s(self) -> float:
        return self._due[0][0] if self._due else math.inf

    def take_due(self, now_s: float, most_campaigns: int, most_ads: int) -> dict[str, Entry]:
        due: dict[str, Entry] = {}
        while self.next_s <= now_s and len(due) < most_campaigns and most_ads > 0:
            name = heappop(self._due)[1]
            if name in self._stale_s and (entry := self._entries.get(name)):
                due[name], most_ads = entry, most_ads - entry.size
        return due

    def mark_stale(self, names: Iterable[str]) -> None:
        now_s = time.monotonic()
        for name in names:
            if name not in self._stale_s and (entry := self._entries.get(name)):
                self._stale_s[name] = now_s
                heappush(self._due, (self._due_s(entry, now_s), name))

    def mark_read(self, name: str, at_s: float, *, with_record: bool) -> None:
        self._stale_s.pop(name, None)
        if entry := self._entries.get(name):
            entry.read_s = at_s
            if with_record:
                half_life_s = entry.record.campaign.rules.half_life_ms / 1000 or math.inf
                entry.recheck_s = at_s + min(_RECHECK_S, half_life_s / _RECHECKS_A_HALF_LIFE)

    def mark_handed_over(self, name: str, *, with_record: bool) -> None:
        """A background loader will read it. Its counts are stale until `mark_built`."""
        now_s = time.monotonic()
        self._awaiting_loader_s.setdefault(name, self._stale_s.get(name, now_s))
        self.mark_read(name, now_s, with_record=with_record)

    def mark_built(self, entry: Entry) -> None:
        self._awaiting_loader_s.pop(entry.snapshot.name, None)
        counts = entry.snapshot.counts
        if (fit := counts.needed_fit) and fit.is_behind(counts.sums):
            entry.recheck_s = min(entry.recheck_s, entry.read_s + _REFIT_S)

    def mark_failed(self, name: str) -> None:
        if entry := self._entries.get(name):
            entry.read_s, entry.recheck_s = time.monotonic() + RETRY_S, -math.inf
            self.mark_stale([name])

    def replan(self) -> float:
        """Recompute when each is due. Returns the age of the stalest counts that a request got."""
        now_s, entries = time.monotonic(), self._entries
        used = {name: each for name, each in entries.items() if now_s < each.used_s + _LATELY_S}
        self.mark_stale(name for name, entry in used.items() if now_s >= entry.recheck_s)
        self._stale_s = {name: at_s for name, at_s in self._stale_s.items() if name in entries}
        self._awaiting_loader_s = {n: s for n, s in self._awaiting_loader_s.items() if n in entries}
        old_since_s = self._stale_s | self._awaiting_loader_s
        at_work = used.keys() | old_since_s.keys()
        self._large_at_work = max(1, sum(entries[name].is_large for name in at_work))
        self._due = sorted((self._due_s(entries[name], now_s), name) for name in self._stale_s)
        return max([0, *(used[n].used_s - old_since_s[n] for n in used.keys() & old_since_s)])

    def _due_s(self, entry: Entry, now_s: float) -> float:
        period_s = _PERIOD_S if now_s < entry.used_s + _LATELY_S else _UNUSED_PERIOD_S
        cost_s = entry.spent_s / self.cpu_share
        if entry.is_large:
            cost_s = max(min(cost_s, _LARGE_PERIOD_S), entry.spent_s / _CPU_SHARE)
            return entry.read_s + max(period_s, cost_s * self._large_at_work)
        return entry.read_s + max(period_s, cost_s + min(cost_s, _LEFT_FOR_OTHERS_S))
