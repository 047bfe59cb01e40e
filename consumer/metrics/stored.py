"""The gauges that are read from Redis at each scrape."""

from collections import Counter
from collections.abc import Iterator

from consumer.campaigns import Campaign
from consumer.ledger.orders import UNITS
from consumer.metrics import catalogue
from consumer.metrics.audiences import Audiences
from consumer.metrics.catalogue import Metric
from consumer.policies import Estimate
from consumer.store import Store
from consumer.store.pooling import pooling_of
from consumer.store.unlisted import takes_ads_from_requests
from consumer.views.counts import Counts
from consumer.views.lift import proof_of
from consumer.views.reader import Reader
from consumer.views.standings import standings

Sample = tuple[Metric, tuple[str, ...], float]
_Reading = tuple[Metric, tuple[str, ...], float | None]

UNLISTED_CAMPAIGNS = 100


def stored_samples(
    store: Store,
    reader: Reader,
    listed: dict[str, Campaign],
    max_ads: int,
    audiences: Audiences | None = None,
) -> list[Sample]:
    unlisted = sorted(store.counted_campaigns() - listed.keys())[:UNLISTED_CAMPAIGNS]
    campaigns = reader.counts_of([*listed, *unlisted])
    campaigns = {name: campaigns[name] for name in [*listed, *unlisted]}
    audiences = audiences or Audiences()
    audiences.update(campaigns, store.requested)
    readings = [*_of_campaigns(campaigns), *_of_ads(campaigns, audiences, max_ads)]
    readings += [*audiences.samples(max_ads), *_of_shards(store)]
    readings += [*_of_misnamed_ads(store, campaigns), *_of_pooling(store)]
    return [(metric, labels, value) for metric, labels, value in readings if value is not None]


def _of_campaigns(campaigns: dict[str, Counts]) -> Iterator[_Reading]:
    for name, counts in campaigns.items():
        if impressions := counts.impressions.sum():
            yield catalogue.CAMPAIGN_REWARD_RATE, (name,), counts.clicks.sum() / impressions
        if counts.sales:
            yield from _of_sales(name, counts)
        _, latest, gained, in_goal = proof_of(counts)
        yield from _of_goal(name, counts, in_goal)
        if gained:
            yield catalogue.CLICKS_GAINED, (name,), gained.estimate
            yield catalogue.CLICKS_GAINED_LOW, (name,), gained.low
            yield catalogue.CLICKS_GAINED_HIGH, (name,), gained.high
        if latest and (lift := latest.lift):
            yield catalogue.LIFT, (name,), lift.estimate
            yield catalogue.LIFT_LOW, (name,), lift.low
            yield catalogue.LIFT_HIGH, (name,), lift.high


def _of_sales(name: str, counts: Counts) -> Iterator[_Reading]:
    conversions, clicks = int(counts.conversions.sum()), counts.clicks.sum()
    yield catalogue.CAMPAIGN_CONVERSIONS, (name,), conversions
    yield catalogue.CAMPAIGN_CONVERSION_VALUE, (name,), sum(counts.value.tolist()) / UNITS
    if clicks:
        yield catalogue.CAMPAIGN_CONVERSIONS_PER_CLICK, (name,), conversions / clicks


def _of_goal(name: str, counts: Counts, gained: Estimate | None) -> Iterator[_Reading]:
    if (goal := counts.record.campaign.rules.goal) != "clicks" and counts.impressions.any():
        yield catalogue.GOAL_UNFED, (name, goal), int(counts.goal == "clicks")
    if gained and counts.goal != "clicks":
        yield catalogue.GOAL_GAINED, (name, counts.goal), gained.estimate
        yield catalogue.GOAL_GAINED_LOW, (name, counts.goal), gained.low
        yield catalogue.GOAL_GAINED_HIGH, (name, counts.goal), gained.high


def _of_ads(campaigns: dict[str, Counts], audiences: Audiences, max_ads: int) -> Iterator[_Reading]:
    """Active ads get series first, and the others share what room is left."""
    active = sum(len(counts.index.active) for counts in campaigns.values())
    room = {True: max_ads, False: max(0, max_ads - active)}
    left_out = sum(len(counts.index.ads) for counts in campaigns.values())
    for name, counts in campaigns.items():
        for each in standings(counts, audiences.shares(name)) if any(room.values()) else ():
            if room[each.state == "active"]:
                room[each.state == "active"] -= 1
                left_out -= 1
                labels = name, each.ad
                yield catalogue.REWARD_RATE, labels, each.rate
                yield catalogue.REWARD_RATE_LOW, labels, each.low
                yield catalogue.REWARD_RATE_HIGH, labels, each.high
                yield catalogue.TRAFFIC_SHARE, labels, each.share
                yield catalogue.CHANCE_OF_BEST, labels, each.chance_of_best
                if counts.sales and (shown := each.impressions):
                    row = counts.index.row_of[each.ad]
                    yield catalogue.CONVERSION_RATE, labels, counts.conversions[row] / shown
                    yield catalogue.CONVERSION_VALUE_RATE, labels, counts.value[row] / UNITS / shown
                yield catalogue.WORTH, labels, each.worth.estimate if each.worth else None
    yield catalogue.ADS_LEFT_OUT, (), left_out


def _of_misnamed_ads(store: Store, campaigns: dict[str, Counts]) -> Iterator[_Reading]:
    # Anyone can invent a campaign in a request, so those with no series share an empty label.
    unseen = Counter(dict.fromkeys(campaigns, 0))
    for name, holds in store.held_ads().items():
        unseen[name if name in campaigns else ""] += sum(
            hold.reason == "unseen" for hold in holds.values()
        )
    for name, count in unseen.items():
        yield catalogue.UNSEEN_ADS, (name,), count
    for name, counts in campaigns.items():
        campaign = counts.record.campaign
        # A log's replay leaves its ads unlisted on purpose.
        unlisted = 0 if campaign.simulation else counts.impressions[len(campaign.ads) :].sum()
        if not (unlisted and takes_ads_from_requests(store, name, campaign)):
            yield catalogue.UNLISTED, (name,), unlisted


def _of_pooling(store: Store) -> Iterator[_Reading]:
    pooling = pooling_of(store)
    for name, features in pooling.features.items():
        yield from ((catalogue.FEATURE_POOLED, (name, feature), 1) for feature in features)
    yield catalogue.FEATURE_POOLED, ("", ""), int(bool(pooling.full))


def _of_shards(store: Store) -> Iterator[_Reading]:
    shards = store.shards()
    states = [shard.state() for shard in shards]
    yield catalogue.JOIN_ENTRIES, (), sum(state.entries for state in states)
    yield catalogue.JOIN_WAITING, (), sum(state.waiting for state in states)
    if (layout := store.layout()) and layout.conversions_topic:
        yield catalogue.JOIN_CLICKED, (), sum(state.clicked_entries for state in states)
        yield catalogue.JOIN_WAITING_CONVERSIONS, (), sum(each.pending_entries for each in states)
    # A managed Redis may withhold any of these. The gauge is then absent, as 0 would be false.
    sizes = [size for shard in shards if (size := shard.join_bytes()) is not None]
    yield catalogue.JOIN_BYTES, (), sum(sizes) if len(sizes) == len(shards) else None
    for number, shard in enumerate(shards):
        memory = shard.memory()
        yield catalogue.REDIS_USED, (str(number),), memory.get("used_memory")
        yield catalogue.REDIS_MAX, (str(number),), memory.get("maxmemory")
