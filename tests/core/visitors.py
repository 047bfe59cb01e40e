"""Counts by context, put straight into the ledger."""

import time
from itertools import count

import numpy as np

from consumer.campaigns import Campaign, Rules
from consumer.ledger.history import History
from consumer.ledger.names import tally_name
from consumer.ledger.rows import Rows
from consumer.store import folding

FEATURES = "device", "country"
_closings_ms = count(int(time.time() * 1000))


def list_campaign(counting, ads, name="home", policy="adaptive", features=FEATURES, **rules):
    rules = Rules(policy=policy, features=features, **rules)
    counting.store.catalog.edit(name, lambda _: Campaign(rules).with_ads(ads))


def add_cells(counting, cells, name="home"):
    """Each is an ad, a context, its impressions and its clicks."""
    names = [tally_name(name, ad, "", context.items()) for ad, context, *_ in cells]
    shown, clicked = np.array([cell[2:] for cell in cells]).T
    zeros = np.zeros(len(cells), int)
    rows = Rows(np.arange(len(cells)), zeros + int(time.time()) - 60, zeros, shown, clicked)
    folding.adopt(counting.shards[0], name, History(names, rows), next(_closings_ms))


def tastes(ads, impressions=2000):
    """Phones like the first two ads, and desktops the next two. A country makes no difference."""
    liked = {"phone": ads[:2], "desktop": ads[2:4]}
    return [
        (ad, {"device": device, "country": country}, impressions, int(impressions * rate))
        for device in liked
        for country in ("DE", "FR")
        for ad in ads
        for rate in [0.06 if ad in liked[device] else 0.02]
    ]
