"""Where contexts have passed a limit, so that impressions are counted by fewer features."""

from collections import defaultdict
from typing import NamedTuple

from consumer import limits
from consumer.store import Store


class Pooling(NamedTuple):
    features: dict[str, list[str]]
    """By campaign, the listed features whose new values count as missing."""
    full: bool
    """Whether a shard has no room for another page of cells, whatever the campaign."""


def pooling_of(store: Store) -> Pooling:
    shards, pooled = store.shards(), defaultdict[str, set[str]](set)
    for shard in shards:
        for campaign, features in shard.pooled().items():
            pooled[campaign].update(features)
    listed = {
        name: [feature for feature in campaign.rules.features if feature in pooled[name]]
        for name, campaign in store.catalog.campaigns(list(pooled)).items()
    }
    full = any(shard.open_pages() >= limits.OPEN_PAGES for shard in shards)
    return Pooling({name: features for name, features in listed.items() if features}, full)
