"""Do impressions carry the features that their campaigns list, as the requests give them?"""

import time
from collections import Counter
from collections.abc import Mapping
from itertools import islice

from consumer import limits
from consumer.campaigns import Rules
from consumer.contexts import MISSING
from consumer.doctor import typos
from consumer.doctor.findings import Results
from consumer.doctor.visits import Visit, counted_values, sampled_visits
from consumer.kafka.samples import Sampled
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.pooling import Pooling, pooling_of
from consumer.store.requested import Feature
from consumer.wire.contexts import feature_lookup
from consumer.wire.fields import Fields

_FINDINGS_OF_A_KIND = 10
_ENOUGH = 20
"""Impressions or requests. So many without a value are no accident."""
_MANY, _UNIQUE_SHARE = 300, 0.9
_SEARCHED_RECORDS = 50
_COUNTED_CAMPAIGNS = 100

_ByCampaign = Mapping[str, tuple[str, ...]]


def check(settings: Settings, store: Store, samples: dict[str, list[Sampled]]) -> Results:
    listed = store.catalog.campaigns()
    rules = {name: each.rules for name, each in listed.items() if each.rules.features}
    if not rules:
        return
    features = {name: each.features for name, each in rules.items()}
    visits, pooling = sampled_visits(settings, features, samples), pooling_of(store)
    kinds = (
        _examples(features, visits),
        _pooled(pooling),
        _unique(features, visits),
        _mismatches(settings.fields, store, features, visits, pooling),
        _unused(rules),
    )
    for kind in kinds:
        yield from islice(kind, _FINDINGS_OF_A_KIND)


def _examples(features: _ByCampaign, visits: Mapping[str, list[Visit]]) -> Results:
    for name, own in sorted(visits.items(), key=lambda item: -len(item[1])):
        contexts = Counter(visit.context for visit in own)
        commonest = zip(features[name], contexts.most_common(1)[0][0], strict=True)
        spelled = ", ".join(f"{f}={value!r}" if value else f"no {f}" for f, value in commonest)
        yield (
            "ok",
            f"campaign {name!r}: {len(own):,} recent impression(s) in {len(contexts):,} "
            f"context(s), most often {spelled}",
        )


def _pooled(pooling: Pooling) -> Results:
    if pooling.full:
        yield (
            "warning",
            f"a shard is at its limit of {limits.OPEN_PAGES:,} pages of cells, so new contexts "
            "count as missing; totals are exact; `adlever campaigns reset` of a campaign with "
            "many contexts makes room",
        )
    for name, features in pooling.features.items():
        for feature in features:
            yield (
                "warning",
                f"campaign {name!r} has passed {limits.CELLS_PER_CAMPAIGN:,} cells, so rare values "
                f"of the feature {feature!r} are pooled, and count as missing; totals are exact; "
                "leave it out of `adlever campaigns set --features`, or send fewer values under a "
                "new name",
            )


def _unique(features: _ByCampaign, visits: Mapping[str, list[Visit]]) -> Results:
    for name, own in sorted(visits.items()):
        for place, feature in enumerate(features[name]):
            values = [each.context[place] for each in own if each.context[place] != MISSING]
            if len(values) >= _MANY and (kinds := len(set(values))) > _UNIQUE_SHARE * len(values):
                yield (
                    "warning",
                    f"campaign {name!r}, feature {feature!r}: {len(values):,} recent impressions "
                    f"have {kinds:,} different values, so little can be learned of any; send "
                    "something coarser, or leave it out of `adlever campaigns set --features`",
                )


def _unused(rules: Mapping[str, Rules]) -> Results:
    for name, each in rules.items():
        if each.policy != "adaptive":
            yield (
                "warning",
                f"campaign {name!r} counts by its features, but `{each.policy}` does not choose "
                "by them; `adlever campaigns set --policy adaptive` does",
            )


def _mismatches(
    fields: Fields,
    store: Store,
    features: _ByCampaign,
    visits: Mapping[str, list[Visit]],
    pooling: Pooling,
) -> Results:
    requested = store.requested.lately(time.time(), list(features))
    rare = [name for name in requested if len(visits.get(name, ())) < _ENOUGH]
    # A small campaign is lost in the sample, so what was counted of it has to do.
    counted = {
        name: counted_values(store, name, requested[name]) for name in rare[:_COUNTED_CAMPAIGNS]
    }
    for name in features:
        for place, feature in enumerate(features[name]):
            own, about = visits.get(name, []), f"campaign {name!r}, feature {feature!r}"
            asked = requested[name].features.get(feature) if name in requested else None
            since_s = asked and asked.given_since_s
            values = Counter(each.context[place] for each in own if each.time_s >= (since_s or 0))
            if name in counted and feature not in pooling.features.get(name, ()):
                values = max(values, counted[name].get(feature, values), key=Counter.total)
            if values.total() >= _ENOUGH and values.keys() == {MISSING}:
                is_given = asked is not None and asked.given >= _ENOUGH
                yield from _never_carried(fields, feature, own, about, is_given=is_given)
            elif asked:
                yield from _compared(asked, values, about)


def _never_carried(
    fields: Fields, feature: str, visits: list[Visit], about: str, *, is_given: bool
) -> Results:
    path, records = fields.path_of(feature), [each.record for each in visits]
    place, mapping = ".".join(path), f"`context.{feature}="
    if any(type(found) in (dict, list) for found in map(feature_lookup(fields, feature), records)):
        yield (
            "failed",
            f"{about}: impressions have a list or an object at `{place}`, which counts as missing; "
            f"send one value, or pick one with {mapping}PATH` in ADLEVER_FIELDS",
        )
        return
    held = typos.paths_holding(records[-_SEARCHED_RECORDS:], lambda value: value is not None)
    # The API drops other keys, lists and objects, so its records cannot show which was sent.
    remedy = (
        "send the request's context with its impression, as an object with exactly the key "
        f"{feature!r}, holding text, a number or a boolean"
    )
    if guess := typos.closest_path(path, (each for each in held if each != place)):
        remedy = f"try {mapping}{guess.text}` in ADLEVER_FIELDS"
    what = "requests give it, but it never comes back: " if is_given else ""
    yield (
        "failed" if is_given else "warning",
        f"{about}: {what}no recent impression has `{place}`, so nothing is learned of it; {remedy}",
    )


def _compared(asked: Feature, values: Counter[str], about: str) -> Results:
    """`values` are those of recent impressions."""
    carried = values.total() - values[MISSING]
    if asked.given < 1 and min(asked.requests, carried) >= _ENOUGH:
        yield (
            "warning",
            f"{about}: impressions have it, but no recent request does, so it changes no "
            "selection; send `context` with requests too",
        )
    by_spelling = {_folded(value): value for value, _ in reversed(values.most_common())}
    absent = {
        value: count
        for value, count in asked.values.items()
        if count >= _ENOUGH / 2 and value not in values
    }
    for value in absent:
        other = by_spelling.get(_folded(value))
        if other and other not in asked.values and values[other] >= _ENOUGH / 2:
            yield (
                "failed",
                f"{about}: requests say {value!r}, but impressions say {other!r}, so what is "
                "learned is not used; spell them alike",
            )
            return
    expected = [v for v, n in absent.items() if n / asked.requests * values.total() >= _ENOUGH]
    if expected:
        strays = (value for value, _ in values.most_common() if value and value not in asked.values)
        stray = next(strays, None)
        yield (
            "warning" if values.keys() & asked.values.keys() else "failed",
            f"{about}: requests often say {expected[0]!r}, which never comes back in impressions"
            + (f", and those say {stray!r}, which requests do not" if stray else "")
            + "; send the request's context with its impression",
        )


def _folded(value: str) -> str:
    return "".join(filter(str.isalnum, value.casefold())) or value
