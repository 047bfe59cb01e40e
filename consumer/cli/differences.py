"""A change to a campaign, spelled out for people and for programs."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from consumer.campaigns import Ad, Prior
from consumer.changes import AdChange, Change
from consumer.cli.ad_options import settings_of
from consumer.cli.campaign_file import WrittenExclusion
from consumer.records import Exclusion
from consumer.times import format_s, format_span

_NAMES_SHOWN = 5


class Difference(Struct):
    kind: str
    name: str | None
    """Of the rule or the ad."""
    before: Any
    after: Any
    text: str
    revives: bool = False
    """Whether it lets a retired ad be served again."""


def differences(change: Change) -> list[Difference]:
    """Revived ads come first, and other ads last, as they may be thousands."""
    ads = [_of_ad(ad, each) for ad, each in change.ads.items() if each.before != each.after]
    found = [*_of_campaign(change), *_of_repairs(change), *ads]
    return sorted(found, key=lambda each: not each.revives)


def describe_exclusion(each: Exclusion) -> str:
    names = [repr(ad) for ad in (each.ads or ())[:_NAMES_SHOWN]] or ["every ad"]
    more = len(each.ads or ()) - _NAMES_SHOWN
    ads = ", ".join(names) + (f" and {more:,} more" if more > 0 else "")
    return f"{ads} {format_span(each.since_s, each.until_s)}"


def _of_campaign(change: Change) -> Iterator[Difference]:
    if change.listed is not None:
        text = f"campaign: {'listed' if change.listed else 'unlisted'}"
        yield Difference("listed", None, not change.listed, change.listed, text)
    for rule, (before, after) in change.rules.items():
        yield Difference(
            "rule",
            rule,
            before,
            after,
            f"{rule}: {describe_rule(before)} -> {describe_rule(after)}",
        )
    if any(each.after and each.place is not None for each in change.ads.values()):
        yield Difference("order", None, None, None, "ads: in another order")


def _of_repairs(change: Change) -> Iterator[Difference]:
    if change.reset_added_ms:
        at = format_s(change.reset_added_ms // 1000)
        yield Difference("reset", None, None, at, "reset: the counts start afresh")
    if change.reset_removed_ms:
        at = format_s(change.reset_removed_ms // 1000)
        yield Difference("reset", None, at, None, f"reset ended: the counts before {at} are back")
    for each in change.exclusions_added:
        text = f"exclusion: {describe_exclusion(each)}"
        yield Difference("exclusion", None, None, WrittenExclusion.of(each), text)
    for each in change.exclusions_removed:
        text = f"exclusion ended: {describe_exclusion(each)}"
        yield Difference("exclusion", None, WrittenExclusion.of(each), None, text)
    for name, (before, after) in change.merges.items():
        text = f"merge{'' if after else ' ended'}: {name!r} into {after or before!r}"
        yield Difference("merge", name, before, after, text)


def _of_ad(name: str, change: AdChange) -> Difference:
    before, after = change.before, change.after
    text = f"ad {name!r}: {_ad(before)} -> {_ad(after)}"
    revives = _is_retired(before) and not _is_retired(after)
    if revives and after is None:
        text += ", so requests may name it"
    pair = (each and msgspec.structs.asdict(each) for each in (before, after))
    return Difference("ad", name, next(pair), next(pair), "REVIVED " * revives + text, revives)


def _is_retired(ad: Ad | None) -> bool:
    return ad is not None and ad.state == "retired"


def _ad(ad: Ad | None) -> str:
    if ad is None:
        return "unlisted"
    settings = ", ".join(f"{field} {text}" for field, text in settings_of(ad).items())
    return f"{ad.state} with {settings}" if settings else ad.state


def describe_rule(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        return str(msgspec.convert(value, Prior))
    if isinstance(value, tuple | list):
        return ",".join(value) or "none"
    return "none" if value is None else str(value)
