"""Do selections turn into impressions?"""

import shlex
import time
from collections import Counter
from collections.abc import Collection
from datetime import timedelta

from consumer.campaigns import DEFAULT_CAMPAIGN, Campaign
from consumer.doctor.findings import Results
from consumer.doctor.typos import closest_name
from consumer.policies.holds import Hold
from consumer.settings import Settings
from consumer.store import RECENT_HOLDS_S, Store
from consumer.store.unlisted import takes_ads_from_requests

Shown = dict[str, Counter[str]]
"""Recent impressions, by campaign and ad."""

_SOME_SELECTIONS, _MANY_SELECTIONS = 30, 300
"""The first is enough to fail where no campaign has an impression."""
_UNREPORTED_S = 50
"""With the watermark's own lag, that is about a minute."""
_SURELY_UNSEEN_S = 120
"""Until then, a held ad's impressions may only be slow."""


def unreported(
    settings: Settings, store: Store, listed: dict[str, Campaign], shown: Shown, counted: set[str]
) -> Results:
    """Campaigns with no impression at all. They have no held ad, for want of a comparison."""
    read_s = store.watermark_s("impression")
    for name in sorted((listed.keys() | store.reviews.holds().keys()) - counted - shown.keys()):
        last = store.reviews.last(name)
        if not (last and 0 < last.first_s <= read_s - _UNREPORTED_S):
            continue
        since_s = time.time() - RECENT_HOLDS_S
        count = sum(watch.selections for watch in last.ads.values() if watch.selected_s > since_s)
        if count >= _SOME_SELECTIONS:
            cause = _other_campaign(last.ads.keys(), listed, shown) or (
                "check that the page sends impressions, and to a topic in "
                f"ADLEVER_IMPRESSIONS_TOPIC ({', '.join(settings.impressions_topics)})"
            )
            yield (
                "failed" if count >= _MANY_SELECTIONS or not counted else "warning",
                f"campaign {name!r} has had {count:,} selections and no impression; {cause}",
            )


def unseen(store: Store, listed: dict[str, Campaign], shown: Shown) -> Results:
    for name, holds in store.held_ads().items():
        campaign = listed.get(name, Campaign())
        # Where requests name the ads, like names are usual and prove nothing.
        typos_tell = not takes_ads_from_requests(store, name, campaign)
        active = {ad for ad, each in campaign.ads.items() if each.status(time.time()) == "active"}
        for ad, hold in holds.items():
            cause = _why_unseen(name, ad, listed, shown)
            lasting = hold.reason == "unseen" and time.time() - hold.since_s > _SURELY_UNSEEN_S
            effect = (
                "and no active ad fares better, so they are served as usual"
                if ad in active and active <= holds.keys()
                else "so it is held to a small share"
            )
            yield (
                "failed" if lasting or (cause and typos_tell) else "warning",
                f"ad {ad!r} of campaign {name!r} was selected {hold.selections:,} times but seen "
                f"in {hold.impressions:,} impressions, {effect}; "
                f"{cause or 'check that the page can show it, and reports it under that name'}"
                + ("" if ad in campaign.ads else _how_to_clear(name, ad, hold, name in listed)),
            )


def _how_to_clear(name: str, ad: str, hold: Hold, is_listed: bool) -> str:
    """An ad that requests no longer name gets no impressions that could release it."""
    ago = timedelta(seconds=max(0, round(time.time() - hold.selected_s)))
    verbs = ["retire"] if is_listed else ["add", "retire"]
    command = " && ".join(shlex.join(["adlever", "ads", verb, name, ad]) for verb in verbs)
    return (
        f"; it was last selected {ago} ago, and once no request names it, `{command}` clears this"
    )


def _why_unseen(name: str, ad: str, listed: dict[str, Campaign], shown: Shown) -> str | None:
    ads = listed.get(name, Campaign()).ads
    reported = shown.get(name, Counter()).keys() - {ad}
    if ad not in ads and (meant := closest_name(ad, reported | ads.keys())):
        return f"only requests name it, likely as a typo for {meant!r}"
    if typo := closest_name(ad, reported - ads.keys()):
        return f"impressions name {typo!r}, likely a typo for it"
    return _other_campaign([ad], listed, {other: shown[other] for other in shown.keys() - {name}})


def _other_campaign(ads: Collection[str], listed: dict[str, Campaign], shown: Shown) -> str | None:
    for other in sorted(shown.keys() - listed.keys()):
        if any(ad in shown[other] for ad in ads):
            if other == DEFAULT_CAMPAIGN:
                return f"its impressions likely lack `campaign`, and so count for {other!r}"
            return f"its impressions name the campaign {other!r}, likely by mistake"
    return None
