"""The gauges that are read from Redis at each scrape."""

from collections import Counter
from collections.abc import Iterator

from consumer.campaigns import Campaign
from consumer.ledger.orders import UNITS
from consumer.metrics import ads, catalogue
from consumer.metrics.audiences import Audiences
from consumer.metrics.beliefs import KeptBeliefs
from consumer.metrics.catalogue import Metric
from consumer.metrics.exposition import Labels, Samples
from consumer.policies import Estimate
from consumer.records import Record
from consumer.store import Store
from consumer.store.pooling import pooling_of
from consumer.store.unlisted import takes_ads_from_requests
from consumer.views.counts import Counts
from consumer.views.lift import proof_of
from consumer.views.reader import Reader

_Reading = tuple[Metric, Labels, float | None]

UNLISTED_CAMPAIGNS = 100


class StoredGauges:
    """For one thread. It remembers enough that a scrape costs mostly what has changed."""

    def __init__(self, store: Store, max_ads: int) -> None:
        self._store, self._max_ads = store, max_ads
        self._reader, self._audiences, self._beliefs = Reader(store), Audiences(), KeptBeliefs()
        self.listed: dict[str, Campaign] = {}
        """As last read."""

    def read(self) -> Samples:
        store, samples = self._store, Samples()
        campaigns, with_gauges = self._campaigns()
        gauged = ads.add_gauges(samples, with_gauges, self._beliefs, self._max_ads)
        left_out = sum(len(counts.index.ads) for counts in campaigns.values()) - gauged
        samples.add(catalogue.ADS_LEFT_OUT.name, (), left_out)
        samples.add(catalogue.FITS_AGE.name, (), self._beliefs.age_s)
        readings = [*_of_campaigns(campaigns), *self._audiences.samples(self._max_ads)]
        readings += [*_of_shards(store), *_of_misnamed_ads(store, campaigns), *_of_pooling(store)]
        for metric, labels, value in readings:
            if value is not None:
                samples.add(metric.name, labels, value)
        return samples

    def _campaigns(self) -> tuple[dict[str, Counts], dict[str, Counts]]:
        """Return all, and those whose ads have gauges. A past is read only if it will be fitted."""
        records = self._records()
        featured = {name for name, record in records.items() if record.campaign.rules.features}
        with_past = featured | self._beliefs.next_turn(set(records))
        campaigns = self._reader.counts_under(records, with_past)
        self._audiences.update(campaigns, self._store.requested)
        with_gauges = ads.with_gauges(campaigns, self._max_ads)
        due = self._beliefs.due(with_gauges)
        timed = (name for name in due if records[name].campaign.rules.weighs_time)
        again = self._reader.again([name for name in timed if name not in with_past])
        campaigns |= again
        with_gauges |= again
        self._beliefs.update(with_gauges, due, self._audiences.shares)
        return campaigns, with_gauges

    def _records(self) -> dict[str, Record]:
        """The listed campaigns come first."""
        records = self._store.catalog.records()
        self.listed = {name: each.listed for name, each in records.items() if each.listed}
        unlisted = sorted(self._store.counted_campaigns() - self.listed.keys())[:UNLISTED_CAMPAIGNS]
        return {name: records.get(name) or Record() for name in [*self.listed, *unlisted]}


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
    yield catalogue.CAMPAIGN_CONVERSIONS, (name,), int(counts.conversions.sum())
    yield catalogue.CAMPAIGN_CONVERSION_VALUE, (name,), sum(counts.value.tolist()) / UNITS
    if clicks := counts.selling.clicks.sum():
        conversions = counts.selling.conversions.sum()
        yield catalogue.CAMPAIGN_CONVERSIONS_PER_CLICK, (name,), conversions / clicks


def _of_goal(name: str, counts: Counts, gained: Estimate | None) -> Iterator[_Reading]:
    if (goal := counts.record.campaign.rules.goal) != "clicks" and counts.impressions.any():
        yield catalogue.GOAL_UNFED, (name, goal), int(counts.goal == "clicks")
    if gained and counts.goal != "clicks":
        yield catalogue.GOAL_GAINED, (name, counts.goal), gained.estimate
        yield catalogue.GOAL_GAINED_LOW, (name, counts.goal), gained.low
        yield catalogue.GOAL_GAINED_HIGH, (name, counts.goal), gained.high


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
