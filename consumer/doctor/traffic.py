"""Do the impressions name the ads that are served, and do they earn clicks?"""

from collections import Counter, defaultdict
from contextlib import suppress
from itertools import islice
from math import isnan

from consumer.campaigns import DEFAULT_CAMPAIGN, Campaign
from consumer.doctor import clicks, selections
from consumer.doctor.findings import Results
from consumer.doctor.readings import event_kind
from consumer.doctor.selections import Shown
from consumer.doctor.typos import closest_name
from consumer.errors import RegistryUnavailableError
from consumer.kafka.decoders import decoders
from consumer.kafka.samples import Sampled
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.unlisted import takes_ads_from_requests
from consumer.views.reader import Reader

_FINDINGS_OF_A_KIND = 10
_UNLISTED_SHARE, _UNLISTED_LEAST = 0.2, 20
_CLICKLESS, _SURELY_CLICKLESS = 1000, 10_000
"""At a rate of 0.1%, a third of campaigns reach the first by chance."""
_SUSPECTS_NAMED = 3


def check(settings: Settings, store: Store, samples: dict[str, list[Sampled]]) -> Results:
    listed, counted = store.catalog.campaigns(), store.counted_campaigns()
    sampled, clicked_ms = _sampled(settings, samples)
    # A campaign that is neither has been deleted since.
    records = store.catalog.records([name for name in sampled if name in listed or name in counted])
    shown = {name: record.merged(sampled[name].items()) for name, record in records.items()}
    totals = _totals(store, sorted(shown or counted))
    rate = sum(k for _, k in totals.values()) / max(1, sum(n for n, _ in totals.values()))
    kinds = (
        selections.unreported(settings, store, listed, shown, counted),
        selections.unseen(store, listed, shown),
        _unlisted(store, listed, shown),
        _clickless(store, {name: totals[name] for name in sorted(shown)}),
        clicks.stopped(store, sorted(shown, key=lambda name: -shown[name].total())),
        clicks.waiting(settings, store, rate, clicked_ms),
    )
    if found := [each for kind in kinds for each in islice(kind, _FINDINGS_OF_A_KIND)]:
        yield from found
    elif shown:
        yield "ok", f"recent impressions name the ads of {len(shown):,} campaign(s)"


def _sampled(settings: Settings, samples: dict[str, list[Sampled]]) -> tuple[Shown, list[float]]:
    """Return the impressions, and the clicks' times in milliseconds."""
    shown: Shown = defaultdict(Counter)
    clicked_ms = []
    with suppress(RegistryUnavailableError):  # The check of events reports that.
        for topic, decoder in decoders(settings).items():
            records = samples.get(topic, [])
            for columns in decoder.decode([each.value for each in records]).columns:
                for campaign, ad in columns.ads or ():
                    shown[DEFAULT_CAMPAIGN if campaign is None else str(campaign)][str(ad)] += 1
                if event_kind(columns) == "click":
                    times = zip(columns.rows, columns.ts_ms, strict=True)
                    clicked_ms += [records[row].stamp_ms if isnan(ms) else ms for row, ms in times]
    return shown, clicked_ms


def _totals(store: Store, names: list[str]) -> dict[str, tuple[int, int]]:
    """Each campaign's impressions and clicks."""
    campaigns = Reader(store, lift=False).counts_of(names)
    return {name: (int(c.impressions.sum()), int(c.clicks.sum())) for name, c in campaigns.items()}


def _unlisted(store: Store, listed: dict[str, Campaign], shown: Shown) -> Results:
    everywhere = sum(ads.total() for ads in shown.values())
    for name, ads in sorted(shown.items(), key=lambda item: -item[1].total()):
        campaign = listed.get(name, Campaign())
        strays = Counter({ad: count for ad, count in ads.items() if ad not in campaign.ads})
        count = strays.total()
        if count < max(_UNLISTED_LEAST, _UNLISTED_SHARE * ads.total()):
            continue
        if campaign.simulation or takes_ads_from_requests(store, name, campaign):
            continue
        ((ad, _),) = strays.most_common(1)
        if name in listed:
            meant = list(filter(None, [closest_name(ad, campaign.ads)]))
            what = f"of campaign {name!r} name ads that it does not list, most of all {ad!r}"
        else:
            meant = _meant_campaigns(store, name, ad, listed, shown)
            what = f"name the campaign {name!r}, which is not listed"
            if name == DEFAULT_CAMPAIGN:
                what = f"have no `campaign`, or {what}"
        among = ads.total() if name in listed else everywhere
        cause = (
            f"likely a mistake for {' or '.join(map(repr, meant))}"
            if meant
            else "if that is right, `adlever ads add` lists it"
        )
        yield (
            "failed" if meant or count >= _UNLISTED_SHARE * among else "warning",
            f"{count:,} of {among:,} recent impressions {what}; {cause}",
        )


def _meant_campaigns(
    store: Store, name: str, ad: str, listed: dict[str, Campaign], shown: Shown
) -> list[str]:
    """One with a like name, or else those that list its commonest ad and lack impressions."""
    if name != DEFAULT_CAMPAIGN and (alike := closest_name(name, listed)):
        return [alike]
    listing = [each for each in listed if ad in listed[each].ads]
    if len(listing) == 1:
        return listing
    lacking = (each for each in listing if each not in shown and store.reviews.last(each))
    return list(islice(lacking, _SUSPECTS_NAMED))


def _clickless(store: Store, totals: dict[str, tuple[int, int]]) -> Results:
    for name, (impressions, clicked) in totals.items():
        if impressions >= _CLICKLESS and not clicked:
            yield (
                "failed" if impressions >= _SURELY_CLICKLESS else "warning",
                f"campaign {name!r} has {impressions:,} impressions and no click ever; "
                + _why_clickless(store),
            )


def _why_clickless(store: Store) -> str:
    if waiting := sum(shard.state().waiting for shard in store.shards()):
        return f"{waiting:,} clicks match no impression, so check the id that a click carries"
    return "check that the page sends clicks, and to a topic in ADLEVER_CLICKS_TOPIC"
