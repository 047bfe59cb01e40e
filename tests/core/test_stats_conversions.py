"""Conversions and their value in `stats` and in the previews of repairs."""

import json
import random
import time
from collections import defaultdict
from decimal import Decimal

import pytest

from consumer.times import format_s
from tests.core.conftest import Adlever
from tests.core.counting import click, conversion, impression
from tests.core.past import DAY_S, HOUR_S, midnight_s, span

DAYS = [midnight_s(days_ago) for days_ago in (20, 3, 2)]


@pytest.fixture
def counting(make_counting):
    return make_counting(conversions_topic="sales", conversion_window="30d", shards="2")


@pytest.fixture
def sales(counting, adlever):
    """Each conversion's ad, device, day and value. Ad `c` has clicks, and sells nothing."""
    counting.set_features("device")
    adlever("ads", "add", "home", "a", "b", "c")
    rng, now_ms, shown, orders, made = random.Random(1), int(time.time() * 1000), [], [], []
    for id in range(200):
        ad, device, day_s = rng.choice("abc"), rng.choice(["tv", "pc", None]), rng.choice(DAYS)
        ts = (day_s + rng.randrange(DAY_S)) * 1000
        shown.append(impression(id, ad, ts, context={"device": device}))
        for order in range(rng.randrange(3) if ad != "c" else 0):
            value = rng.choice([None, "0.1", "0.0001", "49.90", "9999999999.9999"])
            orders.append(conversion(id, f"{id}-{order}", value and float(value), ts + 1000))
            made.append((ad, device, day_s, Decimal(value or 0)))
    counting.impressions(shown, arrival=now_ms)
    counting.clicks([click(each["id"], each["ts"]) for each in shown], arrival=now_ms)
    counting.conversions(orders[::2], arrival=now_ms)
    counting.fold()
    counting.conversions(orders[1::2], arrival=now_ms)
    return made


def printed(adlever, *arguments):
    return json.loads(adlever(*arguments, "--json").stdout, parse_float=Decimal)


def both(line):
    return line["conversions"], line["value"]


def expected(sales, key=lambda ad, *_: ad):
    found = defaultdict(list)
    for each in sales:
        found[key(*each)].append(each[-1])
    return {key: (len(values), sum(values)) for key, values in found.items()}


def in_all(sales):
    return len(sales), sum(each[-1] for each in sales)


def by_ad(result):
    return {each["ad"]: both(each) for each in result["ads"] if any(both(each))}


def test_totals_are_exact_in_json_and_in_text(adlever, sales):
    result = printed(adlever, "stats", "home")
    assert (by_ad(result), both(result)) == (expected(sales), in_all(sales))
    header, a, _, c, totals, *_ = adlever("stats", "home").stdout.splitlines()
    count, value = expected(sales)["a"]
    assert "95% interval conversions value" in " ".join(header.split())
    assert f"% {count} {value:,} " in " ".join(a.split())
    assert "% 0 0.00 " in " ".join(c.split())
    assert f"{len(sales)} conversions, value {in_all(sales)[1]:,}" in totals


@pytest.mark.parametrize("by", ["day", "hour"])
def test_each_period_has_its_impressions_orders(adlever, sales, by):
    result, found = printed(adlever, "stats", "home", "--by", by), defaultdict(lambda: (0, 0))
    for period in result["periods"]:
        assert both(period) == tuple(map(sum, zip(*map(both, period["ads"]), strict=True)))
        for ad, (count, value) in by_ad(period).items():
            key = ad, period["since"][:10]
            found[key] = found[key][0] + count, found[key][1] + value
    assert found == expected(sales, lambda ad, _, day_s, __: (ad, format_s(day_s)[:10]))
    assert sum(each["impressions"] for each in result["periods"]) == 200
    lines = adlever("stats", "home", "--by", by).stdout.partition("\n\n")[0].splitlines()
    assert lines[0].split()[-3:] == ["rate", "conversions", "value"]
    values = (Decimal(line.split()[-1].replace(",", "")) for line in lines[1:])
    assert sum(values) == in_all(sales)[1]


@pytest.mark.parametrize("days", [DAYS, DAYS[1:2]], ids=["ever", "one day"])
def test_spans_and_features(adlever, sales, days):
    flags = span(days[0], days[0] + DAY_S) if len(days) == 1 else ()
    own = [each for each in sales if each[2] in days]
    assert by_ad(printed(adlever, "stats", "home", *flags)) == expected(own)
    result = printed(adlever, "stats", "home", "--by", "device", *flags)
    found = {(ad, v["value"]): sums for v in result["values"] for ad, sums in by_ad(v).items()}
    assert (found, both(result)) == (expected(own, lambda *each: each[:2]), in_all(own))
    text = adlever("stats", "home", "--by", "device", *flags).stdout
    assert text.split()[4:7] == ["rate", "conversions", "value"]
    assert f"{len(own)} conversions, value {in_all(own)[1]:,}" in text


@pytest.mark.parametrize("by", [(), ("--by", "day"), ("--by", "device")])
def test_a_span_with_nothing_in_it(adlever, sales, by):
    flags = span(DAYS[1] - 2 * HOUR_S, DAYS[1])
    assert both(printed(adlever, "stats", "home", *flags, *by)) == (0, 0)
    assert "0 conversions, value 0.00" in adlever("stats", "home", *flags, *by).stdout


def test_a_preview_shows_what_stats_will(adlever, sales):
    kept = [each for each in sales if each[2] != DAYS[1]]
    repairs = [
        (("campaigns", "exclude", "home", *span(DAYS[1], DAYS[1] + DAY_S)), sales, kept),
        (("ads", "merge", "home", "b", "a"), kept, [("a", *e[1:]) for e in kept]),
        (("campaigns", "reset", "home"), kept, []),
    ]
    for command, before, after in repairs:
        text = adlever(*command, "--dry-run").stdout
        assert "rate conversions value share" in " ".join(text.split())
        (change,) = printed(adlever, *command)["changes"]
        assert (both(change["before"]), both(change["after"])) == (in_all(before), in_all(after))
        ads = {ad: both(each) for ad, each in change["after"]["ads"].items() if any(both(each))}
        assert ads == expected(after) == by_ad(printed(adlever, "stats", "home"))
        assert by_ad(printed(adlever, "stats", "home", "--by", "day")) == ads
    assert f"{len(kept)} -> 0 {in_all(kept)[1]:,} -> 0.00" in " ".join(text.split())


def test_a_store_without_conversions_does_not_mention_them(make_counting):
    counting = make_counting()
    counting.set_features("device")
    counting.impressions([impression(1)])
    stats = [("stats", "home", *by) for by in ((), ("--by", "day"), ("--by", "device"))]
    for command in (*stats, ("campaigns", "reset", "home", "--dry-run")):
        for flags in ((), ("--json",)):
            assert "conversions" not in Adlever(counting.env)(*command, *flags).stdout
