import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from consumer.report.charts import ADS_DRAWN, SIDE, Axis
from producer_sim.report import Checkpoint
from producer_sim.report.charts import ads_chart


@pytest.mark.parametrize(("shown", "clicked"), [(10, 0), (100, 50), (9000, 2400), (10**7, 40_000)])
def test_a_bell_is_the_beta_density(shown, clicked):
    chart = ads_chart(["a"], [Checkpoint(shown, [shown], [clicked])])
    (bell,) = chart.rows[0].bells
    x, y = np.array([point.split(",") for point in bell.points.split()[1:-1]], dtype=float).T
    density = stats.beta(1 + clicked, 1 + shown - clicked).pdf(x * chart.x.end / SIDE + 1e-15)
    assert y * bell.peak / SIDE == pytest.approx(density, abs=0.02 * bell.peak)


@given(st.floats(1e-9, 1e12))
def test_an_axis_has_a_few_ticks_within_its_range(end):
    ticks = Axis.reaching(end).ticks
    assert 3 <= len(ticks) <= 6
    assert ticks[0] == 0
    assert ticks[-1] <= end * 1.001


def test_only_the_most_shown_of_very_many_ads_are_drawn():
    shown = np.arange(ADS_DRAWN + 7)
    chart = ads_chart(list(map(str, shown)), [Checkpoint(shown.sum(), shown, shown // 10)])
    assert (chart.rows[0].name, chart.rows[-1].name) == (str(ADS_DRAWN + 6), "7")
    assert (chart.left_out, chart.impressions) == (7, shown.sum())
