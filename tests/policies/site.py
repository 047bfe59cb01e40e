"""A site, a worker and Kafka between them, in simulated time and with no servers."""

from collections import Counter

import numpy as np

from consumer.campaigns import Rules
from consumer.policies import Allocator
from consumer.policies.holds import Selections, holds, review

START_S = 1_790_000_000
WATERMARK_LAG_S = 3


class Site:
    """Set the attributes between calls of `run` to make things go wrong."""

    def __init__(self, rates, per_second=100, seed=0, **rules):
        self.rates, self.rules, self.per_second = dict(rates), Rules(**rules), per_second
        self.names = {}
        """What an ad is reported as, where that is not its name. None is not at all."""
        self.shown, self.slots, self.slots_shown, self.delay_s = 1.0, 1, 1, 0.05
        self.unread = set()
        """The names whose impressions wait in Kafka."""
        self.read_per_second = np.inf
        self.commit_s = 0
        """How often the producer commits a transaction. Until then its records are hidden."""
        self.lag_s = 0
        """How long each record waits in Kafka, as behind many producers' transactions."""
        self.impressions, self.clicks = Counter(), Counter()
        self.holds, self.reasons, self.review = {}, Counter(), None
        self.now_s = START_S
        self._log = []
        self._rng = np.random.default_rng(seed)

    def run(self, requests):
        """Return each ad's share of the first slots."""
        step, firsts = int(np.clip(self.per_second / 20, 20, 200)), Counter()
        self.reasons.clear()
        for _ in range(requests // step):
            step_s = step / self.per_second
            by_slot = self._select(step)
            firsts += by_slot[0]
            self._report(sum(by_slot[: self.slots_shown], Counter()))
            self.now_s += step_s
            watermark_s = self._count(step_s)
            selections = Selections(by_slot[0], sum(by_slot[1:], Counter()))
            self.review = review(self.review, selections, self.impressions, self.now_s, watermark_s)
            self.holds = holds(self.review)
            for ad, hold in self.holds.items():
                self.reasons[ad, hold.reason] += step_s
        return Counter({ad: count / firsts.total() for ad, count in firsts.items()})

    def _select(self, requests):
        ads = [*self.rates, *(self.impressions.keys() - self.rates.keys())]
        counts = (
            np.array([own[ad] for ad in ads], float) for own in (self.impressions, self.clicks)
        )
        held = {ads.index(ad): hold for ad, hold in self.holds.items()}
        allocator, by_slot = (
            Allocator(self.rules, *counts, holds=held),
            [Counter() for _ in range(self.slots)],
        )

        def fill(slot, rows, times):
            chances = allocator.among(rows)
            for row, count in zip(rows, self._rng.multinomial(times, chances), strict=True):
                if count:
                    by_slot[slot][ads[row]] += int(count)
                    if slot + 1 < self.slots:
                        fill(slot + 1, rows[rows != row], count)

        fill(0, np.arange(len(self.rates)), requests)
        return by_slot

    def _report(self, selected):
        for ad, count in selected.items():
            shown = int(self._rng.binomial(count, self.shown))
            if shown and (name := self.names.get(ad, ad)):
                clicks = int(self._rng.binomial(shown, self.rates[ad]))
                self._log.append((self.now_s + self.delay_s, name, shown, clicks))

    def _count(self, step_s):
        """Count what has arrived, oldest first, and return the watermark."""
        room, waiting = self.read_per_second * step_s, []
        open_s = (self.now_s - START_S) % self.commit_s if self.commit_s else 0
        readable_s = self.now_s - open_s - self.lag_s
        for entry in self._log:
            arrival_s, name, shown, clicks = entry
            if arrival_s > readable_s or name in self.unread or room <= 0:
                waiting.append(entry)
            else:
                room -= shown
                self.impressions[name] += shown
                self.clicks[name] += clicks
        self._log = waiting
        return min([self.now_s, *(arrival_s for arrival_s, *_ in waiting)]) - WATERMARK_LAG_S
