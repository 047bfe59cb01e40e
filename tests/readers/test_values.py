import pytest

from tests.readers.views import column


def log_of(*cells, name="Order value"):
    return f"ad;click;{name}\n" + "".join(f"a;1;{cell}\n" for cell in cells)


@pytest.mark.parametrize(
    ("cells", "units"),
    [
        (["49.90", "0.0001", "7", ".5", "1e3"], [499_000, 1, 70_000, 5000, 10**7]),
        (["49,90", "1.234", "1.049,90 €"], [499_000, 12_340_000, 10_499_000]),
        (["$1,049.90", "1,234", "1.234", "R$ 5"], [10_499_000, 12_340_000, 12_340, 50_000]),
        (["USD 1 049.90", "1'049.90 CHF", "₹1,00,000"], [10_499_000, 10_499_000, 10**9]),
        (["0.125", "1.234"], [1250, 12_340]),
        (["9999999999.9999", "0.30000000000000004"], [10**14 - 1, 3000]),
        (["", "0", "0.00", "NA", "NULL", "-", " $ - "], [0] * 7),
    ],
)
def test_money_is_read_exactly(load, cells, units):
    log = load(log_of(*cells), separator=";")
    assert column(log, "order_value") == units
    assert log.conversions == sum(map(bool, units))


@pytest.mark.parametrize("cell", ["-5", "(5.00)", "inf", "free", "1e11", "1,5", "5 6", "$", "5%"])
def test_a_faulty_value_is_refused_by_its_line(refusal, cell):
    message = refusal(log_of("1.50", "2.50", cell))
    assert f"line 4, column 'Order value': {cell!r} is not an amount" in message


def test_a_mark_that_nothing_explains_must_be_given(load, refusal):
    text = log_of("12", "1,234")
    assert "line 3, column 'Order value': '1,234' may have a decimal or a" in refusal(text)
    assert column(load(text, decimal_mark=","), "order_value") == [120_000, 12_340]
    assert column(load(text, decimal_mark="."), "order_value") == [120_000, 12_340_000]


@pytest.mark.parametrize("name", ["value", "revenue", "amount"])
def test_a_name_that_may_mean_a_cost_needs_the_flag(load, name):
    assert load(log_of("2", name=name)).conversions is None
    assert load(log_of("2", name=name), value_column=name).conversions == 1


def test_totals_have_no_values(refusal):
    message = refusal("ad,impressions,clicks,revenue\na,9,2,5\n", value_column="revenue")
    assert "--value-column goes with a log" in message


def test_an_order_far_down_the_file_is_found(load):
    assert load(log_of(*[""] * 2000, "5")).conversions == 1


def test_only_a_clicked_impression_has_a_value_and_a_copy_adds_none(load):
    rows = ["1,a,0,", "1,a,1,10", "1,a,1,10", "1,a,1,2.5", "2,a,0,99", "3,b,1,", "Total,,4,121.5"]
    log = load("\n".join(["imp id,ad,click,order total", *rows]))
    assert column(log, "order_value") == [125_000, 0, 0]
    assert "1 conversion worth 12.50; left out 1 value with no click" in log.description


def test_clicks_may_come_from_a_second_file(load):
    log = load("imp id,ad,order value\n1,a,5\n2,a,6\n2,a,6\n", clicks="imp id\n2\n")
    assert column(log, "order_value") == [0, 60_000]
