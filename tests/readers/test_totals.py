import pytest

from tests.readers.views import counts

HEADER = "Ad\tImpr.\tClicks\n"


@pytest.mark.parametrize(
    ("impressions", "clicks", "expected"),
    [
        ("12,071", "1,071", (12071, 1071)),
        ("12.071", "1.071", (12071, 1071)),
        ("12\N{NARROW NO-BREAK SPACE}071", "1'071", (12071, 1071)),
        ("1,23,456.00", "7.0", (123456, 7)),
        ("1.2e4", "7,0", (12000, 7)),
        ("12,000", "1,000", (12000, 1000)),
        ("12.000", "70", (12000, 70)),
        ("12.000", "0.000", (12, 0)),
    ],
)
def test_spellings_of_a_count(load, impressions, clicks, expected):
    assert counts(load(f"{HEADER}A\t{impressions}\t{clicks}\n")) == {("default", "A"): expected}


def test_a_count_that_can_be_read_in_two_ways_needs_the_mark(load, refusal):
    text = f"{HEADER}A\t12.000\t1.000\n"
    assert "line 2, column 'Impr.': '12.000'" in refusal(text)
    assert "--decimal-mark" in refusal(text)
    assert counts(load(text, decimal_mark="."))["default", "A"] == (12, 1)
    assert counts(load(text, decimal_mark=","))["default", "A"] == (12000, 1000)


def test_rows_of_one_ad_add_up_within_a_campaign(load):
    text = "day,campaign,ad,impressions,clicks\n1,x,A,10,1\n1,y,A,5,\n2,x,A,20,2\n2,x,B,0,--\n"
    assert counts(load(text)) == {("x", "A"): (30, 3), ("x", "B"): (0, 0), ("y", "A"): (5, 0)}


@pytest.mark.parametrize(
    "rows",
    [
        "x,A,10,1\nx,B,20,2\nTotal,,30,3",
        "x,A,10,1\nx,B,20,2\n,,30,3",
        "x,A,10,1\nx,B,20,2\nGrand Total:,---,29,3",
        "x,A,10,1\nx,B,20,2\nTotal: Account,All ads,99,9",
        ",,30,3\nx,A,10,1\nx,B,20,2",
        "x,Total,30,3\nx,A,10,1\nx,B,20,2",
        "x,A,10,1\nx,Total,10,1\nx,B,20,2\nx,Total,20,2",
        "x,A,10,1\nx,B,20,2\nx Total,,30,3\nGrand Total,,30,3",
        "x,A,10,1\nx,B,20,2\n--,Total: Account,99,9\n--,Total: Video,0,0\n(c) 2024 Someone",
    ],
)
def test_totals_are_left_out_and_mentioned(load, rows):
    totals = load(f"campaign,ad,impressions,clicks\n{rows}\n")
    assert counts(totals) == {("x", "A"): (10, 1), ("x", "B"): (20, 2)}
    assert "of totals" in totals.description


@pytest.mark.parametrize(
    "text",
    [
        "Creative,Ad server impressions,Ad server clicks\nA,900,40\n",
        "Ad name,Impressions,Clicks (destination)\nA,900,40\n",
        "| ad | impressions | clicks |\n|---|---|---|\n| A | 900 | 40 |\n",
    ],
)
def test_other_tools_tables_need_no_flags(load, text):
    assert counts(load(text)) == {("default", "A"): (900, 40)}


def test_an_ad_may_be_called_total(load):
    totals = load(f"{HEADER}Total Gym\t50\t1\nA\t10\t1\nTotal - Care\t7\t1\n")
    assert totals.campaigns["default"].ads == ["Total Gym", "A", "Total - Care"]


@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("A\t10\t11", "line 2, column 'Ad': 'A' has 11 clicks on 10 impressions"),
        ("A\t10.5\t1", "line 2, column 'Impr.': '10.5' is not a whole count"),
        ("A\t10\t-1", "'-1' is not a whole count"),
        ("A\tinf\t1", "'inf' is not a whole count"),
        ("A\t1e30\t1", "'1e30' is not a whole count"),
        ("A\t10\t0\nB\t10\t", "line 3, column 'Clicks': an empty cell"),
        ("A\t10\t1\n\t7\t1", "line 3, column 'Ad': an empty cell is no name"),
        ("A\t0\t0", "has no impressions"),
    ],
)
def test_a_fault_is_named(refusal, rows, said):
    assert said in refusal(f"{HEADER}{rows}\n")


@pytest.mark.parametrize(
    "last_rows",
    [
        "All,30,3",
        "Total of 2 results,30,3",
        "Total,30,3\nAverage,15,1.5",
        "Average,15.5,1\nTotal,30,3",
        "\n(c) 2024 Someone. All rights reserved.",
    ],
)
def test_what_reports_add_below_the_ads_is_no_ad(load, last_rows):
    totals = load(f"ad,impressions,clicks\nA,10,1\nB,20,2\n{last_rows}\n")
    assert counts(totals) == {("default", "A"): (10, 1), ("default", "B"): (20, 2)}
    assert "left out" in totals.description or "below the table" in totals.description


def test_subtotals_by_ad_are_no_ads(load):
    rows = "A,4,1\nA,6,0\nA Total,10,1\nB,9,2\nB Total,9,2\nSoap Total,50,5\nGrand Total,69,8\n"
    assert counts(load(f"ad,impressions,clicks\n{rows}")) == {
        ("default", "A"): (10, 1),
        ("default", "B"): (9, 2),
        ("default", "Soap Total"): (50, 5),
    }


def test_a_row_that_was_cut_off_is_no_footnote(refusal):
    assert "line 3" in refusal("ad,impressions,clicks\nA,10,1\nB")


@pytest.mark.parametrize("text", ["ad id,impressions,clicks\n{},9,1\n", "ad id,click\n{},1\n"])
def test_ads_whose_ids_a_spreadsheet_has_rounded_are_refused(refusal, text):
    assert "'1.20211E+17' is an id that a spreadsheet" in refusal(text.format("1.20211E+17"))


def test_all_and_mean_may_be_names(load):
    totals = load("device,ad,impressions,clicks\nx,Mean,5,1\nAll,A,5,1\nx,All,50,1\n")
    assert sorted(totals.campaigns["default"].ads) == ["A", "All", "Mean"]
    assert load("ad,click\nA,1\nAll,1\n").impressions == 2
