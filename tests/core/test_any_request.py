"""Random requests for random campaigns, with counts, rules and holds at their extremes."""

import time
from itertools import count
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

from consumer.campaigns import POLICIES, Ad, Campaign, Prior, Rules
from consumer.ledger.names import tally_name
from consumer.metrics.recorder import Recorder
from consumer.policies.holds import Hold
from consumer.records import Record
from consumer.serve import dispatcher
from consumer.serve.cache import Cache
from consumer.serve.dispatcher import Dispatcher
from consumer.serve.draft import Rng
from consumer.serve.reviewer import Unreviewed
from consumer.views.sums import Sums
from consumer.wire.selections import Request

SHAPES = (0.01, 0.3, 1, 50, 1e4, 1e8, 1e12)


def random_prior(random, chance):
    return Prior(*random.choices(SHAPES, k=2)) if random.random() < chance else None


def random_record(random):
    rules = Rules(
        random.choice([*POLICIES, "thompson", "thompson"]),
        random_prior(random, 0.3),
        floor=random.choice([0, 0, 0, 0, 1e-4, 0.02, 1]),
        unproven_cap=random.choice([1, 1, 1, 0, 0.1, 0.9999]),
        holdout=random.choice([0, 0, 0, 0.5]),
    )
    with_prior, paused = random.choice([0, 0, 0.05, 1]), random.choice([0, 0.2])
    ads = {
        str(number): Ad(
            "paused" if random.random() < paused else "active", random_prior(random, with_prior)
        )
        for number in range(random.choice([1, 2, 5, 17, 25, 60, 250]))
    }
    merges = {str(1000 + n): random.choice([*ads, "unlisted"]) for n in range(random.randrange(4))}
    return Record(Campaign(rules, ads), merges=merges)


def random_sums(random, names):
    traffic = random.choice([[0], [0, 3, 200], [2000], [0, 500, 1e5], [1e7], [0, 1, 1e10]])
    rates = random.choice([[0], [1], [0.02], [0, 0.001, 0.02, 0.5, 1]])
    shown = np.floor([random.choice(traffic) * random.uniform(0.5, 2) for _ in names])
    clicked = np.random.default_rng(0).binomial(
        shown.astype(int), random.choices(rates, k=len(names))
    )
    return Sums([tally_name("home", name, "") for name in names], np.array([shown, clicked]))


def random_holds(random, names):
    reasons = random.choice([["unseen"], ["silent"], ["unseen", "silent"]])
    held = random.choice([0, 0, 0.1, 0.9, 1])
    return {n: Hold(random.choice(reasons), 0, 0, 0, 0) for n in names if random.random() < held}


def random_request(random, names):
    def some():
        chosen = random.choices([*names, "never seen"], k=random.choice([0, 1, 3, 20, 70]))
        return tuple(int(n) if n.isdigit() and random.random() < 0.1 else n for n in chosen)

    return Request(
        campaign="home",
        count=random.choice([None, 1, 2, 5, 5, 20, 100]),
        ads=some() if random.random() < 0.3 else None,
        exclude=some() if random.random() < 0.6 else None,
        deadline=time.time() * 1000 + 600_000,
    )


def answered(cache, requests):
    refresher = SimpleNamespace(entries=cache.entries)
    serving = Dispatcher(refresher, Unreviewed(), Recorder("serve"), list, Rng(1))
    pairs = [(each, serving.submit(each, each, 0)) for each in requests]
    while serving.has_work:
        pairs += [(request, reply) for request, reply, _ in serving.work()]
    return [(request, reply) for request, reply in pairs if reply]


def eligible_for(request, record):
    def merged(names):
        return [record.merges.get(name, name) for name in map(str, names)]

    listed = record.campaign.ads
    out = {ad for ad in listed if listed[ad].state != "active"} | {*merged(request.exclude or ())}
    named = listed if request.ads is None else request.ads
    return [ad for ad in dict.fromkeys(merged(named)) if ad not in out]


def assert_follows_the_rules(request, reply, counts):
    eligible, record = eligible_for(request, counts.record), counts.record
    if not eligible:
        assert reply.error.code == "no_eligible_ads"
        return
    assert len(reply.selections) == min(request.count or 1, len(eligible))
    # UCB gives a tie to the first ad, and `eligible` need not be in the same order.
    comparable = record.campaign.rules.policy != "ucb"
    sides = [
        counts.allocator.among,
        *[counts.allocator.held_out] * bool(record.campaign.rules.holdout),
    ]
    for slot, selection in enumerate(reply.selections):
        place = eligible.index(record.merges.get(selection.ad, selection.ad))
        assert 0 < selection.probability <= 1
        if comparable and (slot < 3 or len(eligible) < 4):
            rows = np.array([counts.index.row_of.get(ad, -1) for ad in eligible])
            assert min(abs(side(rows)[place] - selection.probability) for side in sides) < 0.004
        del eligible[place]


@pytest.mark.parametrize("seed", range(80))
def test_every_request_gets_distinct_eligible_ads_with_their_probabilities(seed, monkeypatch):
    # A clock that ticks when read makes the dispatcher take the same turns in every run.
    clock = SimpleNamespace(monotonic=count(0, 1e-4).__next__, time=time.time)
    monkeypatch.setattr(dispatcher, "time", clock)
    random = Random(seed)
    record = random_record(random)
    names = [*record.campaign.ads, *record.merges, "unlisted"]
    campaign = "home", record, random_sums(random, names), random_holds(random, names)
    requests = [random_request(random, names) for _ in range(20)]
    served, untouched = Cache(), Cache()
    served.put(served.build(*campaign, None))
    counts = untouched.build(*campaign, None).counts
    pairs = answered(served, requests)
    assert len(pairs) == len(requests)
    for request, reply in pairs:
        assert_follows_the_rules(request, reply, counts)
