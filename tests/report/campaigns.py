"""Campaigns whose traffic a real policy chose, held in memory as the ledger would hold them."""

import time
from dataclasses import replace

import numpy as np

from consumer.campaigns import Campaign, Rules
from consumer.ledger import orders
from consumer.ledger.history import History
from consumer.ledger.names import tally_name
from consumer.ledger.periods import Resolution, rolled_up
from consumer.ledger.rows import Rows, concatenate
from consumer.records import Record
from consumer.report.beliefs import for_judging
from consumer.report.findings import Findings
from consumer.report.series import DAY_S
from consumer.views.counts import Counts
from consumer.views.past import Past
from consumer.views.spans import Span
from consumer.views.sums import Lens


def counts_of(record, history, now_s, delays=()):
    lens = Lens.of(record, lift=True)
    past = Past([(0, lens.dated(history.names, history.rows, now_s))], delays, now_s)
    sums = lens.add_up(history.names, history.rows, now_s)
    return Counts(record, replace(sums, past=past, orders=history.orders), now_s)


class Site:
    """Each tally is an ad, a holdout group and a device. Rates are by [device, ad]."""

    def __init__(self, ads, days, devices=("",), seed=0, **rules):
        rules = Rules(features=("device",) * (len(devices) > 1), **rules)
        self.record = Record(Campaign(rules).with_ads(ads))
        share = rules.holdout_per_mille
        groups = [f"p{share}", f"h{share}"] if share else [""]
        self.names = [
            tally_name("home", ad, group, [("device", device)])
            for group in groups
            for device in devices
            for ad in ads
        ]
        self._shape = len(groups), len(devices), len(ads)
        self.now_s = (int(time.time()) // DAY_S - days) * DAY_S
        self.rows, self.random = concatenate([]), np.random.default_rng(seed)
        self.orders = orders.NO_ORDERS
        self.gained = 0.0
        """In expectation, over an even split."""

    @property
    def history(self):
        return History(self.names, self.rows, self.orders)

    def play(self, rates, visitors, steps, step_s=DAY_S):
        """`visitors` come in each step, on each device."""
        rates = np.broadcast_to(rates, self._shape[1:])
        for _ in range(steps):
            holdout, served = self.record.campaign.rules.holdout, self._shares()
            sides = np.array([served * (1 - holdout), (served * 0 + holdout) / served.shape[1]])
            shown = self.random.poisson(visitors * sides[: self._shape[0]])
            self.gained += (shown * (rates - rates.mean(axis=1, keepdims=True))).sum()
            self.add(shown, self.random.binomial(shown, rates), step_s)
        return self

    def add(self, shown, clicked, step_s=DAY_S):
        """The counts are by tally, and may have a last axis of steps."""
        shown, clicked = (np.reshape(each, (len(self.names), -1)).T for each in (shown, clicked))
        step, tally = np.indices(shown.shape).reshape(2, -1)
        resolution = tally * 0 + (Resolution.DAY if step_s >= DAY_S else Resolution.HOUR)
        new = Rows(tally, self.now_s + step * step_s, resolution, shown.ravel(), clicked.ravel())
        self.now_s += step_s * len(shown)
        self.rows = rolled_up(concatenate([self.rows, new]), self.now_s)
        return self

    def sell(self, rates, means):
        """Have the clicks so far bring orders. Both are by ad, and values are log-normal."""
        rows, ads = self.rows, self._shape[2]
        sold = self.random.binomial(rows.clicks, np.take(rates, rows.tally % ads))
        tally, start_s = rows.tally.repeat(sold), rows.start_s.repeat(sold)
        values = np.take(means, tally % ads) * self.random.lognormal(-0.5, 1, len(tally))
        self.orders = orders.single(tally, start_s, (values * orders.UNITS).astype(int)).summed()
        return self

    def edit(self, change):
        self.record = Record(change(self.record.campaign))
        return self

    def findings(self, delays=()):
        counts = counts_of(for_judging(self.record, None), self.history, self.now_s, delays)
        return Findings(self.record, counts, self.history, {}, Span(None, self.now_s))

    def _shares(self):
        _, devices, ads = self._shape
        if not self.rows.size:
            return np.full((devices, ads), 1 / ads)
        counts = counts_of(self.record, self.history, self.now_s)
        if devices == 1 or self.record.campaign.rules.policy != "adaptive":
            return np.tile(counts.allocator.among(np.arange(ads)), (devices, 1))
        draws = counts.segments().factors.draws(np.arange(devices)[:, None])
        return counts.allocator.among_each(draws, np.arange(ads))
