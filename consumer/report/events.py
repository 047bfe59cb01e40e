"""A campaign's edits and repairs, and the changes that were noticed, in plain words."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict

from consumer.campaigns import Ad
from consumer.changes import AdChange, Change
from consumer.records import Exclusion
from consumer.report.findings import Findings
from consumer.report.words import joined, listed, moment, quoted

EVENTS_SHOWN, _SENTENCES = 100, 6
_SHARES = {"floor", "unproven_cap", "holdout"}
_VERBS = {"active": "Resumed", "paused": "Paused", "retired": "Retired"}


class Event(NamedTuple):
    at_s: int
    text: str


def events_of(it: Findings) -> list[Event]:
    """Those in the report's span, oldest first."""
    found = [
        Event(entry.at_s, "Undid an edit. " * bool(entry.undoes) + text)
        for entry in it.entries.values()
        if (text := _told(entry.change))
    ]
    for at_s in np.unique(it.changed_s[np.isfinite(it.changed_s)]):
        names = [it.ads[row] for row in np.flatnonzero(it.changed_s == at_s)]
        found.append(Event(int(at_s), f"Noticed a change in the rate of {listed(names)}."))
    found += _of_schedules(it)
    since_s = it.span.since_s or 0
    return sorted((each for each in found if each.at_s >= since_s), key=lambda each: each.at_s)


def _of_schedules(it: Findings) -> list[Event]:
    """Only the starts and ends that were in force at their time, for an ad that was active."""
    names = defaultdict(list)
    for name, ad, since_s, until_s in _versions(it):
        for verb, at_s in ("Started", ad.start_s), ("Ended", ad.end_s):
            if ad.state == "active" and since_s < at_s <= until_s:
                names[int(at_s), verb].append(name)
    return [
        Event(at_s, f"{verb} {listed(ads)} on schedule.") for (at_s, verb), ads in names.items()
    ]


def _versions(it: Findings) -> Iterator[tuple[str, Ad, float, float]]:
    """Each ad's settings as they have been, with the times between which they were."""
    since_s: dict[str, float] = {}
    for entry in it.entries.values():
        for name, change in entry.change.ads.items():
            if change.before:
                yield name, change.before, since_s.get(name, -math.inf), entry.at_s
            since_s[name] = entry.at_s
    for name, ad in it.record.campaign.ads.items():
        yield name, ad, since_s.get(name, -math.inf), it.span.until_s


def _told(change: Change) -> str:
    sentences = [*_of_campaign(change), *_of_ads(change), *_of_repairs(change)]
    if (more := len(sentences) - _SENTENCES) > 1:
        sentences[_SENTENCES:] = [f"And {more:,} more changes"]
    return " ".join(f"{each}." for each in sentences)


def _of_campaign(change: Change) -> Iterator[str]:
    if change.listed is not None:
        yield "Set up the campaign" if change.listed else "Removed the campaign's settings"
    for rule, (before, after) in change.rules.items():
        was = "" if change.listed else f", from {_value(rule, before)}"
        yield f"Set {rule.replace('_', ' ')} to {_value(rule, after)}{was}"


def _of_ads(change: Change) -> Iterator[str]:
    names = defaultdict(list)
    for ad, each in change.ads.items():
        if each.before != each.after and ad not in change.merges:
            names[_verb(each)].append(ad)
    return (f"{verb} {listed(ads)}" for verb, ads in names.items())


def _verb(change: AdChange) -> str:
    if change.after is None:
        return "Removed"
    if change.before is None:
        return "Added" if change.after.state == "active" else f"Added as {change.after.state}"
    if change.before.state != change.after.state:
        return _VERBS[change.after.state]
    return f"Changed the {joined(_fields_changed(change.before, change.after))} of"


def _fields_changed(before: Ad, after: Ad) -> list[str]:
    old = asdict(before)
    return [name.replace("_", " ") for name, new in asdict(after).items() if new != old[name]]


def _of_repairs(change: Change) -> Iterator[str]:
    if change.reset_added_ms:
        yield "Started the counts afresh"
    if change.reset_removed_ms:
        yield f"Brought back the counts from before {moment(change.reset_removed_ms / 1000)}"
    yield from (f"Left out {_traffic(each)}" for each in change.exclusions_added)
    yield from (f"Brought back {_traffic(each)}" for each in change.exclusions_removed)
    for ad, (before, after) in change.merges.items():
        yield (
            f"Merged {quoted(ad)} into {quoted(after)}"
            if after
            else f"Separated {quoted(ad)} from {quoted(before or '')}"
        )


def _traffic(each: Exclusion) -> str:
    whose = f"the traffic of {listed(each.ads)}" if each.ads else "all traffic"
    since = "" if each.since_s is None else f" from {moment(each.since_s)}"
    return f"{whose}{since} until {moment(each.until_s)}"


def _value(rule: str, value: Any) -> str:
    if rule in _SHARES:
        return f"{100 * value:g}%"
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, dict):
        return "Beta({alpha:g}, {beta:g})".format(**value)
    return (listed(value) if isinstance(value, list | tuple) else str(value or "")) or "none"
