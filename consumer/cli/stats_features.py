"""What `stats --by FEATURE` shows: who prefers what, and which features matter."""

import shlex
import time
from collections import defaultdict
from typing import Any

import numpy as np
from msgspec import UNSET, Struct
from msgspec.structs import asdict

from consumer.campaigns import Rules
from consumer.cli.figures import percent, rate_of
from consumer.errors import InputError
from consumer.ledger.orders import Orders
from consumer.policies import FloatArray
from consumer.store import Store
from consumer.terminal import print_table, say
from consumer.views import sold
from consumer.views.audience import Audience, Preference
from consumer.views.counts import Counts
from consumer.views.numbering import UNKNOWN
from consumer.views.segments import CellIndex
from consumer.views.sold import Sold

PERIODS = "hour", "day"
PREFIX = "feature:"
"""It tells a feature from a period of the same name."""

_VALUES_SHOWN, _ADS_SHOWN = 30, 10
_JUDGED_VALUES, _JUDGED_CELLS = 5000, 200_000
_MATTERS_FROM = 0.005


class _Ad(Sold, gc=False):
    ad: str
    impressions: int
    clicks: int
    rate: float | None
    chance_of_best: float | None = None
    share: float | None = None


class _Value(Struct):
    value: str | None
    impressions: int
    clicks: int
    visitors: float | None
    ads: list[_Ad]
    """The likeliest to be best is first."""


class _Feature(Struct):
    feature: str
    values: int
    impressions: int
    """Those that had a value for it."""
    importance: float


class Breakdown(Sold):
    by: str
    impressions: int
    clicks: int
    values: list[_Value]
    """The one with most impressions is first."""
    features: list[_Feature]


def feature_named(by: str, campaign: str, rules: Rules) -> str:
    """Raises InputError unless the campaign lists it."""
    for feature in (by.removeprefix(PREFIX), by):
        if feature in rules.features:
            return feature
    listed = f"it has {', '.join(map(repr, rules.features))}"
    remedy = f"`adlever campaigns set {shlex.quote(campaign)} --features` lists some"
    raise InputError(
        f"--by takes hour, day or a feature, and campaign {campaign!r} has no feature "
        f"{by.removeprefix(PREFIX)!r}; {listed if rules.features else remedy}"
    )


def breakdown(
    store: Store,
    name: str,
    counts: Counts,
    feature: str,
    counted: tuple[CellIndex, FloatArray, Orders] | None = None,
) -> Breakdown:
    """`counted` are the tallies and orders of a span, to show instead of the totals."""
    if not counts.index.ads:
        features = [_Feature(each, 0, 0, 0) for each in counts.record.campaign.rules.features]
        return Breakdown(feature, 0, 0, [], features)
    audience = Audience(counts, store.requested.lately(time.time(), [name]).get(name))
    index, by_tally, orders = counted or (
        audience.segments.index,
        counts.sums.counts,
        counts.sums.orders,
    )
    most = min(_JUDGED_VALUES, _JUDGED_CELLS // len(counts.index.ads))
    preferences = {each.value: each for each in audience.preferences(feature, most)}
    values = [
        _value(value, ads, preferences.get(value), counts.index.active_ads)
        for value, ads in _by_value(index, by_tally, feature).items()
    ]
    if counts.sales:
        _add_sales(values, index, orders, feature)
    values.sort(key=lambda each: (-each.impressions, each.value or ""))
    impressions, clicks = map(int, by_tally.sum(axis=1))
    features = [_feature(index, by_tally, *each) for each in audience.importance.items()]
    sales = sold.total(ad for each in values for ad in each.ads) or sold.ZERO
    return Breakdown(
        feature, impressions, clicks, values, features, **(sales if counts.sales else {})
    )


def breakdown_as_json(name: str, counts: Counts, shown: Breakdown) -> dict[str, Any]:
    figures = {key: each for key, each in asdict(shown).items() if each is not UNSET}
    return {"campaign": name, "rules": asdict(counts.record.campaign.rules)} | figures


def print_breakdown(shown: Breakdown, *, only_counts: bool) -> None:
    header = [shown.by, "ad", "impressions", "clicks", "rate", *sold.cells(shown), "best", "share"]
    columns = len(header) - 2 * only_counts
    rows = [row for value in shown.values[:_VALUES_SHOWN] for row in _rows(value)]
    print_table(header[:columns], (row[:columns] for row in rows), text=2)
    if (more := len(shown.values) - _VALUES_SHOWN) > 0:
        say(f"{more:,} more values have fewer impressions, which --json lists")
    say("")
    features = sorted(shown.features, key=lambda each: -each.importance)
    header = ["feature", "matters", "importance", "values", "impressions with one"]
    print_table(header, map(_feature_row, features), text=2)
    say("importance is the share of clicks that would be lost by choosing ads without the feature")


def _by_value(
    index: CellIndex, by_tally: FloatArray, feature: str
) -> dict[str | None, dict[str, list[int]]]:
    """Return the impressions and clicks of each ad that has any."""
    place = index.features.index(feature)
    values = [*index.numbers[place], None]
    numbers = index.contexts[index.context_of_tally, place].tolist()
    found: dict[str | None, dict[str, list[int]]] = defaultdict(dict)
    lines = by_tally.astype(int).tolist()
    for number, row, impressions, clicks in zip(numbers, index.ads.rows, *lines, strict=True):
        if impressions or clicks:
            sums = found[values[number]].setdefault(index.ads.ads[row], [0, 0])
            sums[0], sums[1] = sums[0] + impressions, sums[1] + clicks
    return found


def _add_sales(values: list[_Value], index: CellIndex, orders: Orders, feature: str) -> None:
    place, ads = index.features.index(feature), len(index.ads.ads)
    numbers = index.contexts[index.context_of_tally[orders.tally], place].astype(np.int64)
    pairs, groups = np.unique(numbers * ads + index.ads.rows[orders.tally], return_inverse=True)
    names = [*index.numbers[place], None]
    keys = ((names[pair // ads], index.ads.ads[pair % ads]) for pair in pairs.tolist())
    conversions, units = (each.tolist() for each in orders.totals(groups, len(pairs)))
    found = dict(zip(keys, zip(conversions, units, strict=True), strict=True))
    for value in values:
        for each in value.ads:
            each.conversions, own = found.get((value.value, each.ad), (0, 0))
            each.value = sold.exact(own)


def _value(
    value: str | None, sums: dict[str, list[int]], now: Preference | None, active: list[str]
) -> _Value:
    ads = {ad: _Ad(ad, shown, won, rate_of(shown, won)) for ad, (shown, won) in sums.items()}
    if now:
        for ad, *figures in zip(active, now.best.tolist(), now.shares.tolist(), strict=True):
            own = ads.setdefault(ad, _Ad(ad, 0, 0, None))
            own.chance_of_best, own.share = figures
    listed = sorted(ads.values(), key=lambda each: (-(each.chance_of_best or 0), -each.impressions))
    impressions, clicks = map(sum, zip(*sums.values(), strict=True))
    return _Value(value, impressions, clicks, now.visitors if now else None, listed)


def _feature(index: CellIndex, by_tally: FloatArray, feature: str, importance: float) -> _Feature:
    numbers = index.contexts[index.context_of_tally, index.features.index(feature)]
    given = (numbers != UNKNOWN) & (by_tally[0] > 0)
    values = len(set(numbers[given].tolist()))
    return _Feature(feature, values, int(by_tally[0, given].sum()), importance)


def _rows(value: _Value) -> list[list[str]]:
    ads, others = value.ads[:_ADS_SHOWN], value.ads[_ADS_SHOWN:]
    if len(others) > 1:
        impressions, clicks = sum(e.impressions for e in others), sum(e.clicks for e in others)
        best, share = sum(e.chance_of_best or 0 for e in others), sum(e.share or 0 for e in others)
        figures = (None, None) if value.visitors is None else (best, share)
        name, rate = f"({len(others):,} more ads)", rate_of(impressions, clicks)
        others = [_Ad(name, impressions, clicks, rate, *figures, **sold.total(others))]
    name = "(no value)" if value.value is None else value.value
    return [[name, *_ad_row(each)] for each in ads + others]


def _ad_row(each: _Ad) -> list[str]:
    counts = (
        f"{each.impressions:,}",
        f"{each.clicks:,}",
        percent(each.rate),
        *sold.cells(each).values(),
    )
    return [each.ad, *counts, percent(each.chance_of_best, ".1%"), percent(each.share, ".1%")]


def _feature_row(each: _Feature) -> list[str]:
    matters = "yes" if each.importance >= _MATTERS_FROM else "not so far"
    figures = f"{each.importance:.1%}", f"{each.values:,}", f"{each.impressions:,}"
    return [each.feature, matters, *figures]
