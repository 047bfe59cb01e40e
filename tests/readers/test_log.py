import math
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from consumer import limits
from producer_sim.readers import Log
from tests.readers.views import column, counts

MOMENT = datetime(2024, 1, 31, 15, 4, tzinfo=UTC)
MS = int(MOMENT.timestamp()) * 1000
HOUR_MS, DAY_MS = MS - 4 * 60_000, MS - (15 * 60 + 4) * 60_000


def test_ids_and_names_stay_text(load):
    ids = ["007", "7", "99999999999999999998", "99999999999999999999", "1e10", "12e45"]
    log = load("id,ad,click\n" + "".join(f"{id_},{id_},0\n" for id_ in ids))
    assert column(log, "ids") == column(log, "ad") == ids


def test_long_numbers_in_json_stay_whole(load):
    log = load('{"id": 99999999999999999998, "ad": 7, "click": true}\n')
    assert column(log, "ids") == ["99999999999999999998"]


def test_spellings_of_a_click(load):
    yes, no = ["1", "1.0", "1,0", "TRUE", " yes ", "Y"], ["0", "0.00", "False", "no", "n"]
    log = load("Ad Name ;Is_Click\n" + "".join(f"A;{cell}\n" for cell in yes + no))
    assert column(log, "clicked") == [True] * len(yes) + [False] * len(no)


def test_an_empty_cell_is_no_click_only_where_no_row_says_0(load, refusal):
    assert column(load("ad,click\nA,\nB,1\n"), "clicked") == [False, True]
    assert "line 2, column 'click': an empty cell" in refusal("ad,click\nA,\nB,1\nC,0\n")


@pytest.mark.parametrize(
    ("cell", "ms"),
    [
        ("2024-01-31 15:04:00", MS),
        ("2024-01-31T17:04:00.250+02:00", MS + 250),
        ("2024-01-31T15:04Z", MS),
        ("2024-01-31 15:04:00 UTC", MS),
        ("2024-01-31 10:04:00 -0500", MS),
        ("2024-01-31 20:34:00 +05:30", MS),
        ("2024/01/31 3:04 PM", MS),
        ("2024-01-31", DAY_MS),
        ("31/01/2024 15:04", MS),
        ("1/31/2024 3:04:00 PM", MS),
        ("1/31/24 15:04", MS),
        ("31.01.2024 15:04:00", MS),
        ("31-Jan-24", DAY_MS),
        ("31 January 2024 15:04", MS),
        ("Jan 31, 2024, 3:04 PM", MS),
        ("Wed, 31 Jan 2024 15:04:00 GMT", MS),
        ("31/Jan/2024:16:04:00 +0100", MS),
        ("20240131", DAY_MS),
        ("24013115", HOUR_MS),
        ("2024013115", HOUR_MS),
        ("20240131150400", MS),
        ("20240131150400250", MS + 250),
        ("45322.6277777778", MS),
        (str(MS // 1000), MS),
        (f"{MS // 1000}.5", MS + 500),
        (str(MS), MS),
        (f"{MS}000", MS),
        (f"{MS}000000", MS),
    ],
)
def test_spellings_of_a_time(load, cell, ms):
    assert load(f"time\tad\tclick\n{cell}\tA\t1\n").span_ms == (ms, ms)


def test_a_date_and_a_time_of_day_go_together(load):
    assert load("Date,Time,ad,click\n31/01/2024,15:04,A,1\n").span_ms == (MS, MS)
    assert load("day,hour,ad,click\n2024-01-31,15,A,1\n").span_ms == (HOUR_MS, HOUR_MS)


def test_an_hour_of_the_day_is_no_order(load):
    log = load("hour,ad,click\n23,A,1\n0,B,0\n")
    assert (log.span_ms, column(log, "ad")) == (None, ["A", "B"])


def test_day_and_month_are_never_guessed(load, refusal):
    text = "time,ad,click\n" + "01/01/2024,A,0\n" * 1500 + "01/02/2024,B,1\n"
    message = refusal(text)
    assert "line 1,502, column 'time': '01/02/2024'" in message
    assert "--time-format day-first or --time-format month-first" in message
    assert load(text, time_format="month-first").span_ms[1] == DAY_MS - 29 * 86_400_000
    assert load(text, time_format="%d/%m/%Y").span_ms[1] == DAY_MS + 86_400_000
    assert load(text + "31/01/2024,B,1\n").span_ms[1] == DAY_MS + 86_400_000


def test_propensities_and_positions(load):
    log = load("ad;click;pscore;slot\nA;1;0,25;top\nB;0;50%;side\nB;0;;top\n")
    *known, unknown = column(log, "propensity")
    top, side, top_again = column(log, "position")
    assert known == [0.25, 0.5]
    assert math.isnan(unknown)
    assert top == top_again != side


@pytest.mark.parametrize("footer", ["Total,2", "Total,1", ",2", "Grand total:,2"])
def test_totals_are_left_out_and_mentioned(load, footer):
    log = load(f"ad,click\nA,1\nTotal Gym,1\n{footer}\n")
    assert column(log, "ad") == ["A", "Total Gym"]
    assert "of totals" in log.description


def test_a_footer_goes_with_the_total_above_it(load):
    log = load("id,ad,click\n1,A,1\n2,B,0\nTotal,,1\n(c) 2024 Someone\n")
    assert column(log, "ids") == ["1", "2"]


def test_an_ad_may_be_called_total(load):
    assert column(load("ad,click\nTotal,1\nA,0\nTotal,0\n"), "ad") == ["Total", "A", "Total"]


def test_one_impression_a_row_is_a_log(load):
    assert isinstance(load("ad,impressions,clicks\nA,1,0\nA,1,1\n"), Log)


def test_an_id_with_two_ads_needs_a_decision(load, refusal):
    text = "id,ad,click\nu1,A,0\nu2,A,0\nu1,B,0\n"
    assert "line 2, column 'id': 'u1' comes again" in refusal(text)
    assert column(load(text, id_column="none"), "ad") == ["A", "A", "B"]
    assert counts(load(text, id_column="id")) == {("default", "A"): (2, 0)}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("id,ad,click\n" + "1,A,0\n2,B,1\n" * 5, "no ad has a second id"),
        ("id,date,ad,click\n1,2024-01-01,A,0\n2,2024-01-01,A,0\n1,2024-01-02,A,0\n", "an hour"),
        ("id,ad,click\nNULL,A,0\nNULL,A,1\n3,A,0\n", "'NULL' is no id"),
    ],
)
def test_rows_are_not_merged_by_what_is_no_impressions_id(load, refusal, text, said):
    assert said in refusal(text)
    assert load(text, id_column="none").impressions == text.count("\n") - 1


def test_a_clicks_time_is_not_taken_for_its_impressions(load):
    assert load("ad,clicked,click_time\nA,0,\nB,1,2024-01-01 10:02\n").span_ms is None
    log = load(f"id,ts,ad\na,{MS},A\n", clicks=f"id,ts,click_time\na,{MS},{MS + 5}\n")
    assert column(log, "click_ts_ms") == [MS + 5]


def test_clicks_in_a_file_of_their_own(load):
    log = load(
        f"id,ts,ad\na,{MS},A\nb,{MS + 1},B\nb,{MS + 1},B\n007,{MS + 2},B\n",
        clicks=f"Clicks\nid,impression_id,clicked_at\n1,b,{MS + 9}\n2,b,{MS + 5}\n3,7,{MS}\n",
    )
    assert column(log, "clicked") == [False, True, False]
    assert column(log, "click_ts_ms")[1] == MS + 5
    assert "3 clicks in clicks.csv" in log.description
    assert "1 matched no impression and 1 repeated another" in log.description


@pytest.mark.parametrize(
    ("clicks", "options", "clicked"),
    [
        ("id\nb\n\n", {}, [False, True]),
        ("id\n", {}, [False, False]),
        ("id,click\na,1\nb,0\n", {}, [True, False]),
        ("ref,id\nb,1\n", {"clicks_id_column": "ref"}, [False, True]),
    ],
)
def test_forms_of_a_file_of_clicks(load, clicks, options, clicked):
    log = load("id,ad\na,A\nb,B\n", clicks=clicks, **options)
    assert column(log, "clicked") == clicked


@pytest.mark.parametrize(
    ("text", "options", "said"),
    [
        ('T\n\nad,click\n"A\na",1\n\nB,maybe\n', {}, "line 7, column 'click': 'maybe' is not"),
        ("ad,click\nA,1\nB,2\n", {}, "--impressions-column"),
        ("ad,click\nA,1\n,0\nB,0\n", {}, "line 3, column 'ad': an empty cell is no name"),
        (f"ad,click\n{'x' * 257},1\n", {}, "over the limit of 256 characters"),
        ("campaign,ad,click\nhome,A,1\n,B,0\n", {}, "--campaign-column none"),
        ("id,ad,click\n1.00001E+19,A,1\n", {}, "a spreadsheet has rounded"),
        ("id,ad,click\n1,A,1\n,A,1\n", {}, "line 3, column 'id'"),
        (f"id,ad,click\n{'x' * 961},A,1\n", {}, "over the limit of 960 bytes"),
        ("ts,ad,click\n2024-01-31,A,1\n2024-02-30,A,1\n", {}, "line 3, column 'ts': '2024-02-30'"),
        ("ts,ad,click\n30/02/2024 10:00:00 +0100,A,1\n", {}, "line 2, column 'ts'"),
        ("ts,ad,click\nsoon,A,1\n", {}, "--time-format"),
        ("ts,ad,click\n2024,A,1\n", {"time_format": "%Q"}, "--time-format '%Q'"),
        ("ad,click,propensity\nA,1,0\n", {}, "'0' is not a probability"),
        ("ad,click,propensity\nA,1,25\n", {}, "--propensity-column"),
        ("banner_name,click\nA,1\n", {}, "--ad-column. Its columns are 'banner_name', 'click'"),
        ("variant,won,weekend\nA,1,0\nB,0,1\n", {}, "name it with --click-column"),
        ("variant,won\n0,1\n1,0\n", {}, "name it with --click-column"),
        ("ad,click\nA,1\n", {"time_column": "when"}, "--time-column 'when'"),
        ("ad,click,click\nA,1,0\n", {}, "two columns named 'click'"),
        ("ad\nA\n", {"clicks": "id\n1\n"}, "name it with --id-column"),
        ("id,ad\n1,A\n", {"clicks": "id\n1.0\n"}, "--clicks-id-column"),
        ("id,ad\n1,A\n", {"clicks": "id,ts\n1,never\n"}, "clicks.csv, line 2, column 'ts'"),
    ],
)
def test_a_fault_is_named_with_its_remedy(refusal, text, options, said):
    assert said in refusal(text, **options)


def test_too_many_ads_are_refused(refusal):
    rows = "".join(f"{n},0\n" for n in range(limits.ADS_PER_CAMPAIGN + 1))
    assert "limit of 20,000 ads in a campaign" in refusal(f"ad,click\n{rows}")


def test_names_that_look_alike_are_kept_apart_and_mentioned(load):
    assert "kept 'Sale', 'SALE' apart" in load("ad,click\nSale,1\nSALE,0\n").description


def test_a_long_log_keeps_its_order_across_chunks(load, refusal):
    rows = [f"{MS + n % 7},{n % 3},{n % 2}\n" for n in range(300_000)]
    text = "ts,ad,click\n" + "".join(rows)
    log = load(text)
    assert column(log, "ids") == [str(n + 1) for n in sorted(range(len(rows)), key=lambda n: n % 7)]
    assert (log.impressions, log.clicks) == (300_000, 150_000)
    assert "line 300,002, column 'click'" in refusal(f"{text}{MS},0,x\n")


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3), st.booleans()), min_size=1))
def test_a_log_equals_the_obvious_merge(load, rows):
    text = "".join(f"{id_},{MS + t},c{id_ % 2},ad{id_ % 3},{click}\n" for id_, t, click in rows)
    log = load(f"impression id,ts,campaign,ad,click\n{text}", campaign_column="campaign")
    first_times = {}
    for id_, t, _ in rows:
        first_times.setdefault(id_, t)
    ids = sorted(first_times, key=first_times.get)
    assert column(log, "ids") == [str(id_) for id_ in ids]
    assert column(log, "clicked") == [any(c for i, _, c in rows if i == id_) for id_ in ids]
    pairs = [log.pairs[index] for chunk in log.chunks() for index in chunk.ad]
    assert pairs == [(f"c{id_ % 2}", f"ad{id_ % 3}") for id_ in ids]
