"""Other people's exports, as they published them."""

import pytest

from consumer.errors import InputError
from producer_sim.readers import Log, ReadOptions, Totals, read
from tests.readers.views import column, counts


@pytest.mark.parametrize("name", ["Optimisation", "tabs", "totals_row"])
def test_the_course_matrix(public_data, name):
    matrix = read(public_data / f"Ads_CTR_{name}.csv", ReadOptions())
    assert matrix.cells.shape == (10_000, 10)
    sums = [1703, 1295, 728, 1196, 2695, 126, 1112, 2091, 952, 489]
    assert matrix.cells.sum(axis=0).tolist() == sums
    assert ("left out 1 row of totals" in matrix.description) == (name == "totals_row")


@pytest.mark.parametrize(
    ("name", "ad_column", "kind", "expected"),
    [
        ("obd_men_random", None, Log, (34, 10_000, 46)),
        ("obd_men_thompson", None, Log, (34, 10_000, 69)),
        ("avazu_sample", "C14", Log, (85, 499, 87)),
        ("google_ads_ad_report_utf16", "Ad group", Totals, (24, 65_136, 5_990)),
    ],
)
def test_ads_impressions_and_clicks(public_data, name, ad_column, kind, expected):
    contents = read(public_data / f"{name}.csv", ReadOptions(ad_column=ad_column))
    impressions, clicks = zip(*counts(contents).values(), strict=True)
    assert isinstance(contents, kind)
    assert (len(impressions), sum(impressions), sum(clicks)) == expected


def test_a_google_report_is_read_ad_by_ad(public_data):
    more = ("Description line 1", "Description line 2", "Final URL", "Headline 1", "Headline 2")
    options = ReadOptions(ad_column="Ad", more_ad_columns=(*more, "Description"))
    ads = counts(read(public_data / "google_ads_ad_report_utf16.csv", options))
    assert (len(ads), sum(shown for shown, _ in ads.values())) == (972, 65_136)


def test_avazu_ids_and_hours(public_data):
    log = read(public_data / "avazu_sample.csv", ReadOptions(ad_column="C14"))
    assert max(map(len, column(log, "ids"))) == 20
    assert log.span_ms[0] == 1_413_849_600_000


def test_upworthy_tests_are_campaigns(public_data):
    assert len(read(public_data / "upworthy_totals.csv", ReadOptions()).campaigns) == 2437


@pytest.mark.parametrize("name", ["avazu_sample", "google_ads_ad_report_utf16"])
def test_the_ad_column_is_asked_for_where_it_is_not_plain(public_data, name):
    with pytest.raises(InputError, match="--ad-column"):
        read(public_data / f"{name}.csv", ReadOptions())
