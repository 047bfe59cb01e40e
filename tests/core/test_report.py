"""`adlever report`, from events in Redis to the file."""

import html
import os
import re
import subprocess
import sys

import pytest

from consumer.times import format_s
from tests.core.conftest import Adlever
from tests.core.counting import conversion
from tests.core.past import BOT_HOUR, BOT_S, midnight_s, show


@pytest.fixture
def report(adlever, tmp_path):
    """Returns the page's words."""

    def run(*flags, adlever=adlever):
        adlever("report", "home", *flags, "--output", str(tmp_path / "r.html"))
        body = (tmp_path / "r.html").read_text().split("</style>")[1]
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())

    return run


def test_a_campaign_with_no_counts_has_a_page(adlever, report):
    adlever("ads", "add", "home", "a", "b")
    assert "Nothing has been counted" in report()
    assert "Added “a” and “b”." in report()


def test_ads_that_only_requests_name_are_compared(counting, report):
    show(counting, "a", 300, 90)
    show(counting, "b", 300, 9)
    assert "“a” is the winner" in report()


def test_repairs_apply_and_are_on_the_timeline(counting, adlever, report):
    adlever("ads", "add", "home", "a", "b")
    show(counting, "a", 300, 10, midnight_s(5))
    show(counting, "typo", 300, 60, midnight_s(5))
    show(counting, "a", 500, 500, BOT_S)
    adlever("ads", "merge", "home", "typo", "b", "--yes")
    adlever("campaigns", "exclude", "home", *BOT_HOUR, "--yes")
    adlever("campaigns", "set", "home", "--floor", "0.1")
    adlever("campaigns", "undo", "home", "--yes")
    page = report()
    assert "Impressions 600 Clicks 70" in page
    assert "“b” is the winner" in page
    for told in (
        "Merged “typo” into “b”.",
        "Left out all traffic from",
        "Set floor to 10%, from 0%.",
    ):
        assert told in page
    assert "Undid an edit. Set floor to 0%" in page
    adlever("campaigns", "reset", "home", "--yes")
    assert "Nothing has been counted" in report()
    assert "Started the counts afresh" in report()


def test_since_limits_the_answer_but_not_a_maximum(counting, adlever, report):
    adlever("ads", "add", "home", "a", "b", "c")
    adlever("ads", "set", "home", "c", "--max-impressions", "400")
    for days, clicks in (9, (200, 5, 5)), (2, (5, 60, 150)):
        for ad, clicked in zip("abc", clicks, strict=True):
            show(counting, ad, 300, clicked, midnight_s(days))
    assert "Impressions 1,800 Clicks 425" in report()
    page = report("--since", format_s(midnight_s(4)))
    assert "Impressions 900 Clicks 215" in page
    assert "“b” is the winner" in page
    assert "“c” (exhausted) may be better" in page
    assert "Nothing has been counted" in report("--since", "1h")


def test_value_is_prices_plus_orders(make_counting, report):
    counting = make_counting(conversions_topic="sales")
    adlever = Adlever(counting.env | {"ADLEVER_CONVERSIONS_TOPIC": "sales"})
    adlever("ads", "add", "home", "a", "b")
    adlever("ads", "set", "home", "a", "--price", "0.5")
    adlever("campaigns", "set", "home", "--goal", "value")
    show(counting, "a", 300, 100, BOT_S)
    ids = show(counting, "b", 300, 50, BOT_S)[:40]
    counting.conversions([conversion(id, value=25, ts=BOT_S * 1000) for id in ids])
    page = report(adlever=adlever)
    assert "Conversions 40 Value 1,050 Value per 1,000 impressions 1,750" in page
    assert "Which ad is best? “b”" in page


def test_orders_with_no_value_are_no_payments(make_counting, report):
    counting = make_counting(conversions_topic="sales")
    adlever = Adlever(counting.env | {"ADLEVER_CONVERSIONS_TOPIC": "sales"})
    adlever("ads", "add", "home", "a", "b")
    adlever("campaigns", "set", "home", "--goal", "value")
    for ad in "ab":
        paid, *free = show(counting, ad, 300, 50, BOT_S)[:40]
        counting.conversions([conversion(id, ts=BOT_S * 1000) for id in free])
        counting.conversions([conversion(paid, value=25, ts=BOT_S * 1000)])
    assert "With 2 payments, choosing now would be a guess." in report(adlever=adlever)


def test_bad_input_is_named_and_writes_nothing(adlever, tmp_path):
    adlever("ads", "add", "home", "a")
    page, data = tmp_path / "r.html", tmp_path / "data.csv"
    data.write_text("1")
    for arguments, cause in [
        (["hone", "--output", page], "there is no campaign 'hone'"),
        (["home", "--since", "soon", "--output", page], "--since: 'soon' is not a time"),
        (["home", "--output", tmp_path / "no" / "r.html"], "is not a folder"),
        (["home", "--output", data], "would be overwritten"),
        (["home", "--output", "-"], "is not standard output"),
    ]:
        assert cause in adlever("report", *map(str, arguments), code=2).stderr
    assert (page.exists(), data.read_text()) == (False, "1")


def test_it_needs_no_extra(counting, tmp_path):
    show(counting, "a", 10, 1)
    absent = ["producer_sim", "confluent_kafka", "duckdb", "scipy"]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); "
    code += "from consumer.cli import main; main()"
    command = [sys.executable, "-c", code, "report", "home", "--output", tmp_path / "r.html"]
    subprocess.run(command, env=os.environ | counting.env, check=True)
    assert "<svg" in (tmp_path / "r.html").read_text()
