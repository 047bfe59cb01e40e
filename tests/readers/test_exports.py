"""The layouts that ad platforms and loggers export: each is read right, or brings a question."""

import re
import shlex

import click
import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from producer_sim.cli.file_options import file_options
from tests.readers.views import column, counts


def by_ad(contents):
    return {ad: figures for (_, ad), figures in counts(contents).items()}


def suggested(message):
    """Return the options that the first flags in a question stand for."""
    flags = re.search(r"(--ad-column '[^']+' ?)+", message)[0]
    chosen = []
    command = click.command()(file_options(lambda read_options: chosen.append(read_options)))
    assert CliRunner().invoke(command, shlex.split(flags)).exit_code == 0
    return {"ad_column": chosen[0].ad_column, "more_ad_columns": chosen[0].more_ad_columns}


@pytest.mark.parametrize(
    ("text", "ads"),
    [
        (
            "Headline 1,Ad group,Impr.,Clicks\nRed,Hats,70,7\nTall,Hats,50,1\nRed,Ties,30,2\n",
            {"Hats | Red": (70, 7), "Hats | Tall": (50, 1), "Ties | Red": (30, 2)},
        ),
        (
            "Ad name,Headline 1,Headline 2,Impr.,Clicks\n --,Red,New,70,7\n --,Red,Old,50,1\n"
            ",Total: Account,,120,8\n",
            {"Red | New": (70, 7), "Red | Old": (50, 1)},
        ),
        (
            "Ad,Headline 1,Impr.,Clicks\n,Red,70,7\nTall,,50,1\n",
            {"Red": (70, 7), "Tall": (50, 1)},
        ),
        (
            "Campaign,Ad group,Advertised SKU,Impr.,Clicks\nx,Hats,17,70,7\nx,Hats,18,50,1\n",
            {"Hats | 17": (70, 7), "Hats | 18": (50, 1)},
        ),
        (
            "Ad group,Wording,Impr.,Clicks\nHats,Red,70,7\nHats,Tall,50,1\nTies,Silk,30,2\n",
            {"Hats | Red": (70, 7), "Hats | Tall": (50, 1), "Ties | Silk": (30, 2)},
        ),
        (
            "ad group,headline 1,click\nHats,Red,1\nHats,Tall,0\nHats,--,0\n",
            {"Hats | Red": (1, 1), "Hats | Tall": (1, 0), "Hats": (1, 0)},
        ),
        (
            "Ad group,Ad name,Impr.,Clicks\nHats,Red,70,7\nTies,Red,50,1\n",
            {"Red | Hats": (70, 7), "Red | Ties": (50, 1)},
        ),
        pytest.param(
            "ad,headline,click\n" + "A,Red,0\n" * 1500 + "A,Tall,1\n",
            {"A | Red": (1500, 0), "A | Tall": (1, 1)},
            id="far down",
        ),
        (
            "Day,Campaign,Impr.,Clicks\n1,Hats,70,7\n1,Ties,50,1\n",
            {"Hats": (70, 7), "Ties": (50, 1)},
        ),
    ],
)
def test_a_doubtful_ad_brings_the_flags_that_read_it(load, refusal, text, ads):
    assert by_ad(load(text, **suggested(refusal(text)))) == ads


@pytest.mark.parametrize(
    "text",
    [
        "Ad group,Device,Cost,Impr.,Clicks\nA,phone,$1,6,1\nA,tv,$2,4,0\nB,phone,$3,9,2\n",
        "Ad ID,Ad name,Impr.,Clicks\nA,Old,6,1\nA,New,4,0\nB,Old,9,2\n",
        "Ad,Headline 1,Impr.,Clicks\nA,Red,6,1\nA,Red,4,0\nB,Tall,9,2\n",
        "Ad,Spend,Impr.,Clicks\nA,1,10,1\nA,2,,\nB,3,9,2\nB,0,--,--\n",
        "Ad,Impr.,Clicks\n" + "A,0,\n" * 1100 + "A,10,1\nB,9,2\n",
    ],
)
def test_rows_of_one_ad_bring_no_question(load, text):
    assert by_ad(load(text)) == {"A": (10, 1), "B": (9, 2)}


def test_a_named_ad_column_is_not_doubted(load):
    text = "Headline 1,Ad group,Impr.,Clicks\nRed,Hats,70,7\nTall,Hats,50,1\n"
    assert by_ad(load(text, ad_column="Ad group")) == {"Hats": (120, 8)}


def test_one_ad_in_each_campaign_is_a_question(load, refusal):
    text = "Campaign,Ad,Impr.,Clicks\nx,A,70,7\ny,B,50,1\n"
    assert "--campaign-column none" in refusal(text)
    assert load(text, campaign_column="none").campaigns["default"].ads == ["A", "B"]
    assert list(load(text, campaign_column="Campaign").campaigns) == ["x", "y"]


@pytest.mark.parametrize("counted", ["impressions,clicks", "x,click"])
def test_ads_that_differ_only_in_which_cell_is_blank_stay_apart(load, refusal, counted):
    text = f"one,two,{counted}\nRed,,2,1\n--,Red,2,0\nRed,Tall,2,0\n"
    options = {"ad_column": "one", "more_ad_columns": ("two",)}
    assert list(by_ad(load(text, **options))) == ["Red | -", "- | Red", "Red | Tall"]
    assert "line 5" in refusal(f"{text},,2,0\nRed,,2,0\n", **options)


def test_long_ads_of_several_columns_stay_apart(load):
    rows = "".join(f"{'a' * 200},{'b' * 200}{end},9,1\n" for end in "xy")
    ads = by_ad(load(f"one,two,impr,clicks\n{rows}", ad_column="one", more_ad_columns=("two",)))
    assert [len(ad) for ad in ads] == [256, 256]


@pytest.mark.parametrize("counted", ["impressions,clicks", "x,click"])
def test_an_unseen_difference_makes_no_second_ad(load, counted):
    text = f"ad,{counted}\nBig\N{NO-BREAK SPACE}hat,2,1\nBig hat\N{ZERO WIDTH SPACE},2,1\n"
    assert list(by_ad(load(text))) == ["Big\N{NO-BREAK SPACE}hat"]


@pytest.mark.parametrize(
    "rows",
    [
        "x,A,,70,7\nx,B,,50,1\nx,Yhteensä,,120,8",
        ",Razem,,120,8\nx,A,,70,7\nx,B,,50,1",
        "x,A,,70,7\nx,B,,50,1\n--,Razem: reklamy,,120,8\n--,Razem: konto,,500,9",
        "x,A,,70,7\nx,B,,50,1\nRazem: reklamy,--,,120,8\nRazem: konto,--,,500,9",
        "x,A,Alle,70,7\nx,A,18-24,30,3\nx,A,65+,40,4\nx,B,Alle,50,1\nx,B,65+,50,1",
        "x,A,,70,7\nx,B,,50,1\nx,Razem: x,,120,8",
        "x,A,,70,7\nx,B,,50,1\nx,2 Ergebnisse,,120,8",
        "x,A,1,30,3\nx,B,1,20,1\nx,Razem,1,50,4\nx,A,2,40,4\nx,B,2,30,0\n"
        "x,Razem,2,70,4\nx,Suma,,120,8",
        "x,A,1-2,70,7\nx,A,1,30,3\nx,A,2,40,4\nx,B,1-2,50,1\nx,B,1,20,1\nx,B,2,30,0",
        "x,A,All,72,7\nx,A,m,30,3\nx,A,f,40,4\nx,B,m,50,1",
        "x,A,Alle,70,7\nx,B,Alle,50,1\nx,A,m,30,3\nx,A,f,40,4",
        ",,,120,8\nx,All,All,120,8\nx,A,All,70,7\nx,A,m,70,7\nx,B,All,50,1\nx,B,f,50,1",
        "x,A,m,30,3\nx,A,f,40,4\n,A Summa,,70,7\nx,B,m,50,1\n,B Summa,,50,1\n,Yht.,,120,8",
        "x,A,,70,7\nx,B,,50,1\nx Summa,,,120,8\nKaikki,,,120,8",
    ],
)
def test_sums_are_found_in_any_language_and_breakdown(load, rows):
    totals = load(f"campaign,ad,age,impressions,clicks\n{rows}\n")
    assert counts(totals) == {("x", "A"): (70, 7), ("x", "B"): (50, 1)}
    assert "of totals" in totals.description


def test_a_sum_is_found_where_one_ad_has_every_click(load):
    assert list(by_ad(load("ad,impressions,clicks\nA,50,0\nB,40,3\nRazem,90,3\n"))) == ["A", "B"]


def test_an_ad_that_equals_a_sum_by_chance_can_be_kept(load):
    text = "ad,impressions,clicks\nRed,10,1\nTall,20,2\nSilk,30,3\n"
    assert "totals (line 4); if 'Silk' is an ad, give --keep-sums" in load(text).description
    assert list(by_ad(load(text, keep_sums=True))) == ["Red", "Tall", "Silk"]


@pytest.mark.parametrize("last", ["Mean", "Total - Care"])
def test_a_last_ad_that_sounds_like_a_footer_can_be_kept(load, last):
    text = f"ad,impressions,clicks\nA,70,7\nB,50,1\n{last},500,9\n"
    assert f"if {last!r} is an ad, give --keep-sums" in load(text).description
    assert list(by_ad(load(text, keep_sums=True))) == ["A", "B", last]


@pytest.mark.parametrize(
    "rows",
    [
        "x,A,10,1\nx,B,20,3\nx,C,30,4",
        "x,Banner 10,30,4\nx,Banner 8,10,1\nx,Banner 9,20,3",
        "x,Sale: A,100,7\nx,Sale: B,100,1\nx,Sale: C,100,4\nx,Sale: D,100,4",
        "x,A,70,7\nx,B,50,1\nTotal - Care,C,500,9\nTotal - Care,D,400,9",
    ],
)
def test_ads_that_are_named_like_the_others_are_no_sums(load, rows):
    assert len(counts(load(f"campaign,ad,impressions,clicks\n{rows}\n"))) == rows.count("\n") + 1


@pytest.mark.parametrize(
    "rows",
    [
        "{A}{B}Hats,Suma Hats,120,8\n{C}Ties,Suma Ties,30,2\n",
        "Hats,Alle Hüte,120,8\n{A}{B}Ties,Krawatten,30,2\n{C}",
        "Hats,Razem,120,8\n{A}{B}{C}",
        "{C}{A}{B}Hats,Razem,120,8\n",
        "{A}{B}Hats,Hats subtotal,120,8\n{C}",
        "{A}{B}Hats,Suma Hats,120,8\n{C},Ogółem,150,10\n",
        "{A}{B}Hats,Hüte,120,8\n{C}Ties,Krawatten,30,2\n,Total: Account,999,50\n",
        "{A}{B}{C}Hats,Suma Hats,120,8\nTies,Suma Ties,30,2\n",
    ],
)
def test_each_campaigns_sum_may_have_a_name_of_its_own(load, rows):
    rows = rows.format(A="Hats,A,70,7\n", B="Hats,B,50,1\n", C="Ties,C,30,2\n")
    held = {("Hats", "A"): (70, 7), ("Hats", "B"): (50, 1), ("Ties", "C"): (30, 2)}
    assert counts(load(f"campaign,ad,impressions,clicks\n{rows}")) == held


@pytest.mark.parametrize("end", ["", "Total,720,42\n"])
def test_a_pivot_tables_outline_leaves_its_ads(load, end):
    rows = f"Hats,120,8\nA,70,7\nB,50,1\nTies,120,6\nC,30,2\nD,90,4\nGrand Total,240,14\n{end}"
    totals = load(f"Row Labels,Sum of Impressions,Sum of Clicks\n{rows}", ad_column="Row Labels")
    assert list(by_ad(totals)) == ["A", "B", "C", "D"]


@pytest.mark.parametrize("parts", [("phone", "tv"), ("2024-01-01", "2024-01-02")])
def test_an_outline_whose_rows_recur_is_a_question(refusal, parts):
    rows = "Hats,120,8\n{0},70,7\n{1},50,1\nTies,120,6\n{0},30,2\n{1},90,4\nTotal,240,14\n"
    said = refusal(f"ad,impressions,clicks\n{rows.format(*parts)}")
    assert f"line 6, column 'ad': {parts[0]!r} is under several sums" in said


@pytest.mark.parametrize("label", ["2", "916", "238410000000512"])
def test_a_sum_among_ads_ids_may_have_a_number_for_its_label(load, label):
    ads = {"238410000001001": (70, 7), "238410000001002": (50, 1)}
    rows = "".join(f"{ad},{shown},{clicks}\n" for ad, (shown, clicks) in ads.items())
    assert by_ad(load(f"ad id,impressions,clicks\n{rows}{label},120,8\n")) == ads


def test_an_ad_that_equals_a_sum_is_named_beside_a_total(load):
    text = "ad,impressions,clicks\nBanner 1,70,7\nBanner 2,50,1\n{},120,8\nGrand Total,240,16\n"
    assert "if 'Video' is an ad" in load(text.format("Video")).description
    totals = load(text.format("Banner 3"))
    assert list(by_ad(totals)) == ["Banner 1", "Banner 2", "Banner 3"]
    assert "kept 'Banner 3' as an ad" in totals.description


def test_an_ad_with_earlier_rows_is_no_closing_average(load):
    text = "day,ad,impressions,clicks\n1,A,70,7\n1,AVG,50,1\n2,A,30,2\n2,AVG,90,4\n"
    assert by_ad(load(text)) == {"A": (100, 9), "AVG": (140, 5)}


def test_totals_may_have_padding_round_their_cells(load):
    text = 'campaign,ad,h,impressions,clicks\n,  "A, b",x,70,7, \n,  "B, c",y,50,1\n'
    totals = load(text, ad_column="ad", more_ad_columns=("h",))
    assert by_ad(totals) == {"A, b | x": (70, 7), "B, c | y": (50, 1)}


def test_a_campaign_that_sounds_like_a_total_hides_no_doubt(refusal):
    text = "campaign,ad,headline,click\nTotal - Care,A,Red,0\nTotal - Care,A,Tall,1\n"
    assert "differ in 'headline'" in refusal(text)


def test_a_sum_is_found_where_nothing_was_clicked(load):
    totals = load("ad,impressions,clicks\nA,700,0\nB,500,0\nRazem,1200,0\n")
    assert list(by_ad(totals)) == ["A", "B"]


@pytest.mark.parametrize(
    "rows",
    ["A,9,1\nB,9,1", "A,9,1\nB,9,1\nC,9,1", "A,1,1\nB,2,1\nC,3,2\nD,90,5", "A,5,0\nB,5,0\nC,10,0"],
)
def test_small_or_equal_counts_are_no_sums(load, rows):
    assert len(by_ad(load(f"ad,impressions,clicks\n{rows}\n"))) == len(rows.split())


@settings(
    max_examples=25, derandomize=True, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.lists(st.integers(1, 99), min_size=6, max_size=6, unique=True), st.randoms())
def test_a_breakdown_with_its_sums_equals_one_without(load, clicks, random):
    parts = [("ABC"[i // 2], "mf"[i % 2], n * n + 2**i * 10**4, n) for i, n in enumerate(clicks)]
    ads = {ad: tuple(sum(p[i] for p in parts if p[0] == ad) for i in (2, 3)) for ad in "ABC"}
    whole = tuple(map(sum, zip(*ads.values(), strict=True)))
    rows = [*parts, *((ad, "Tutti", *sums) for ad, sums in ads.items()), ("Somma", "", *whole)]
    random.shuffle(rows)
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert by_ad(load(f"ad,sex,impressions,clicks\n{text}")) == ads


def test_a_logs_total_is_found_by_its_sum(load, refusal):
    assert "line 4, column 'click': '2'" in refusal("ad,click\nA,1\nB,1\nA,2\n")
    assert column(load("ad,click\nA,1\nB,1\nRazem,2\n"), "ad") == ["A", "B"]


@pytest.mark.parametrize(
    ("log", "clicks"),
    [
        ("u7\t1700000000\t31\nu8\t1700000001\t32\n", "u7\t1700000005\n"),
        ("p\tx\tA\nq\ty\tB\n", "p\n"),
    ],
)
def test_a_file_with_no_header_keeps_its_first_row(load, log, clicks):
    read = load(log, clicks=clicks, ad_column="3", id_column="1", clicks_id_column="1")
    assert column(read, "clicked") == [True, False]


def test_a_file_with_no_header_has_columns_by_number(load, refusal):
    text = "A,2,3\nB,1,40\n"
    assert "no header, so its columns go by number" in refusal(text)
    assert "clicks.csv has no column" in (asked := refusal("id,ad\nu7,A\n", clicks="u7\nu8\n"))
    assert "go by number" in asked
    totals = load(text, ad_column="1", click_column="2", impressions_column="3")
    assert by_ad(totals) == {"A": (3, 2), "B": (40, 1)}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Annons,Visningar,Klick,Kostnad\nA,70,7,3.5\nB,0,0,0\nC,0,0,0\nD,9,3,2\n", "'Annons'"),
        ("Annons,Visningar,Klick\nA,70,7\nB,0,0\nC,0,0\n", "'Annons', 'Visningar', 'Klick'"),
        ("A,B,\n1,0,0,1\n0,1,1,0\n1,1,0,0\n", "the header names 2 of 4 columns"),
        ("ad,click\nA,view\n", "--click-value"),
        ("Annons,Visningar,Klick\nA,70,7\nB,0,0\nC,0,0\n", "--impressions-column"),
        ("ad,click\nA,1\nB,3000000000\nA,0\n", "line 3, column 'click'"),
        ("ad,click\nA,1\nB,12345678901234567890\nA,0\n", "line 3, column 'click'"),
        ("ad,impressions,clicks\nA,10,99999999999999999999999\n", "is not a whole count"),
        ("ad,clicked\nA,00:00:00\nB,2024-01-31 15:05\n", "empty the cells that mean no click"),
        ("ad,click_time\nA,2024-01-31 15:04\nB,2024-01-31 15:05\n", "give it as --clicks"),
    ],
)
def test_a_question_names_the_cause(refusal, text, said):
    assert said in refusal(text)


def test_a_view_and_its_click_may_have_a_row_each(load, refusal):
    text = "id,ad,event\n1,A,view\n1,A,Click\n2,B,view\n"
    options = {"click_column": "event", "click_value": "click"}
    assert by_ad(load(text, **options)) == {"A": (1, 1), "B": (1, 0)}
    assert by_ad(load(text.replace("A,Click", ",Click"), **options)) == {"A": (1, 1), "B": (1, 0)}
    assert "--id-column" in refusal(text.replace("id,", "who,"), **options)
    assert "no --click-value 'tap'" in refusal(text, click_column="event", click_value="tap")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("visit,ad,what\n1,A,served\n1,A,click\n2,B,served\n", {"click_column": "what"}),
        ("id,visit,ad,what\n7,1,A,served\n8,1,A,click\n9,2,B,served\n", {"click_column": "what"}),
        ("visit,ad,kind\n1,A,load\n1,A,click\n2,B,load\n", {"click_column": "kind"}),
        ("visit,ad,event,click\n1,A,served,0\n1,A,click,1\n2,B,served,0\n", {}),
    ],
)
def test_the_row_of_a_click_is_no_second_impression(load, refusal, text, options):
    options = options and options | {"click_value": "click"}
    assert "name what they share with --id-column" in refusal(text, **options)
    assert by_ad(load(text, id_column="visit", **options)) == {"A": (1, 1), "B": (1, 0)}


def test_an_id_that_ties_no_click_to_a_view_is_a_question(load, refusal):
    text = "event_id,event,ad\ne1,view,A\ne2,click,A\ne3,view,B\n"
    options = {"click_column": "event", "click_value": "click"}
    assert "name what they share" in refusal(text, id_column="event_id", **options)
    assert by_ad(load(text, id_column="none", **options)) == {"A": (2, 1), "B": (1, 0)}


@pytest.mark.parametrize(("ad", "no_ad"), [("A", ""), ("", ""), ("NULL", "NULL"), ("-", "\\N")])
def test_a_click_may_come_before_its_view(load, ad, no_ad):
    rows = f"1,{ad},click,900,\n2,B,view,200,0.75\n1,A,view,100,0.25\n0,{no_ad},click,50,\n"
    log = load(f"id,ad,event,ts,propensity\n{rows}", click_column="event", click_value="click")
    assert by_ad(log) == {"A": (1, 1), "B": (1, 0)}
    assert column(log, "ts_ms") == [100_000, 200_000]
    assert column(log, "propensity") == [0.25, 0.75]
    assert "left out 1 click with no impression" in log.description


def test_a_column_that_is_filled_only_far_down_counts(load):
    log = load("ad,click,propensity\n" + "A,0,\n" * 1100 + "B,1,0.5\n")
    assert column(log, "propensity")[-1] == 0.5


def test_a_click_value_is_compared_as_a_number(load):
    text = '{"_label_Action": 1, "cost": -1.0}\n{"_label_Action": 2, "cost": 0.0}\n'
    assert column(load(text, click_column="cost", click_value="-1"), "clicked") == [True, False]


@pytest.mark.parametrize("never", ["", "NaT", "0000-00-00 00:00:00", "1900-01-01", "01/01/1970"])
def test_a_time_is_a_click(load, never):
    times = ["2024-01-31 15:04", "31/01/2024", "1706713440000", never]
    log = load("ad,clicked_at\n" + "".join(f"A,{time}\n" for time in times))
    assert column(log, "clicked") == [True, True, True, False]


def test_a_rare_ads_double_click_counts_once(load):
    totals = load("ad,impressions,clicks\nA,1,2\nB,90,4\n")
    assert by_ad(totals) == {"A": (1, 1), "B": (90, 4)}
    assert "left out 1 click with no impression" in totals.description


def test_more_usual_names(load):
    assert by_ad(load("clk,Advertisement ID\n1,A\n0,A\n")) == {"A": (2, 1)}
