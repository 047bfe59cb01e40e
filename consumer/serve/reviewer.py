"""Records selections in Redis and learns which ads are held, on a thread of its own."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np

from consumer.campaigns import Campaign
from consumer.metrics.recorder import Recorder
from consumer.policies.holds import Review, Selections, review
from consumer.records import Record
from consumer.serve.periodic import attempt
from consumer.store import RECENT_HOLDS_S, Store
from consumer.store.reviews import Holds
from consumer.views.ad_index import AdIndex
from consumer.views.reader import Reader

_TICK_S = 0.025
_PERIOD_S = 1.0
_MANY_SELECTIONS = 50
"""A campaign with this many is reviewed at once. The others wait for the end of the period."""
_CPU_SHARE, _BURST_S = 0.01, 0.03
"""Reviews take this share of a core, after a burst of this much processor time."""
_CAMPAIGNS_A_ROUND = 20
_MAX_NAMES = 50_000
_MANY_TALLIES, _LARGE_CAMPAIGNS = 1000, 20

_ByCampaign = defaultdict[str, defaultdict[str, int]]


class Unreviewed:
    """Selections by campaign and ad. The serving thread adds, and the reviewer takes.

    There is no lock, since each step is one operation on a dict. A race loses one selection.
    """

    def __init__(self) -> None:
        self.first: _ByCampaign = defaultdict(partial(defaultdict, int))
        """The selections for a request's first slot. `later` has those for its other slots."""
        self.later: _ByCampaign = defaultdict(partial(defaultdict, int))

    def sizes(self) -> dict[str, int]:
        return {campaign: sum(ads.copy().values()) for campaign, ads in self.first.copy().items()}

    def take(self, campaign: str) -> Selections:
        return Selections(dict(self.first.pop(campaign, {})), dict(self.later.pop(campaign, {})))

    def trim(self) -> None:
        """Bound the memory. Selections that are dropped count against no ad."""
        for slots in (self.first, self.later):
            if sum(map(len, slots.copy().values())) > _MAX_NAMES:
                slots.clear()


class Reviewer:
    def __init__(
        self, store: Store, recorder: Recorder, clock: Callable[[], float] = time.time
    ) -> None:
        self.unreviewed = Unreviewed()
        self.holds: dict[str, Holds] = {}
        """By campaign. It is replaced and never changed, so any thread may read it."""
        self._store = store
        self._reader = Reader(store, lift=False)
        self._recorder = recorder
        self._clock = clock
        self._has_read = False
        self._due: set[str] = set()
        self._period_ends_s = -math.inf
        self._large: dict[str, AdIndex] = {}
        """The indexes of recent campaigns with many tallies, kept to parse each name only once."""

    def current_holds(self) -> dict[str, Holds]:
        """For any thread. The first call reads Redis, and so may raise UnavailableError."""
        if not self._has_read:
            self.holds, self._has_read = self._store.reviews.holds(), True
        return self.holds

    def step(self) -> None:
        """Review the busiest campaigns that are due. Raises UnavailableError and HaltError."""
        now_s, sizes = self._clock(), self.unreviewed.sizes()
        if not 0 < self._period_ends_s - now_s <= _PERIOD_S:
            self._period_ends_s = now_s + _PERIOD_S
            self.holds = self._store.reviews.holds()
            # Impressions that come after a campaign's last request may still release an ad.
            self._due = set(sizes) | {
                campaign
                for campaign, holds in self.holds.items()
                if any(now_s - hold.selected_s < RECENT_HOLDS_S for hold in holds.values())
            }
        self._due.update(campaign for campaign, size in sizes.items() if size >= _MANY_SELECTIONS)
        if not self._due:
            return
        watermark_s = self._store.watermark_s("impression")
        for campaign in sorted(self._due, key=lambda c: -sizes.get(c, 0))[:_CAMPAIGNS_A_ROUND]:
            self._due.remove(campaign)
            selections = self.unreviewed.take(campaign)
            change = partial(self._review, campaign, selections, watermark_s)
            holds = self._store.reviews.update(campaign, change)
            if holds != self.holds.get(campaign, {}):
                self.holds = self.holds | {campaign: holds}

    def _review(
        self,
        campaign: str,
        selections: Selections,
        watermark_s: float,
        last: Review | None,
    ) -> Review | None:
        # Read after `last`, so that the totals are never older than another worker's.
        record = self._store.catalog.record(campaign)
        # Read without exclusions: an excluded impression still shows that its ad is reported.
        sums = self._reader.sums({campaign: Record(Campaign(), resets=record.resets)})[campaign]
        index = AdIndex(Record(), sums.names, set(), self._large.pop(campaign, None))
        if len(sums.names) > _MANY_TALLIES:
            self._large = dict([*self._large.items(), (campaign, index)][-_LARGE_CAMPAIGNS:])
        shown = np.bincount(index.rows, sums.counts[0], len(index.ads)).astype(int).tolist()
        impressions = record.merged(zip(index.ads, shown, strict=True))
        if not (last or impressions or record.listed):
            # A request can name any campaign. Store nothing for one that does not exist.
            return None
        slots = selections.first, selections.later
        selections = Selections(*(record.merged(each.items()) for each in slots))
        return review(last, selections, impressions, self._clock(), watermark_s)

    def run(self, stop: threading.Event) -> None:
        """Review until `stop` is set, resting after each step to keep within `_CPU_SHARE`."""
        rest_s, throttled_until_s = _TICK_S, -math.inf
        while not stop.wait(rest_s):
            started_s = time.thread_time()
            succeeded = attempt(self.step, self._recorder, "record selections")
            now_s, cost_s = time.monotonic(), (time.thread_time() - started_s) / _CPU_SHARE
            throttled_until_s = max(throttled_until_s, now_s - _BURST_S / _CPU_SHARE) + cost_s
            rest_s = max(_TICK_S if succeeded else _PERIOD_S, throttled_until_s - now_s)
