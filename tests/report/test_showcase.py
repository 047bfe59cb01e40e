import re
from dataclasses import replace

import pytest

from producer_sim.evaluate.showcase import showcase
from producer_sim.report import Report
from producer_sim.report.page import render


@pytest.fixture(scope="module")
def shown():
    return showcase()


def test_adaptive_finds_each_devices_best_ad_and_earns_more(shown):
    best = shown.true_rates.argmax(axis=0)
    assert len(set(best)) > 1
    assert (shown.learned_rates.argmax(axis=0) == best).all()
    assert (shown.shares.argmax(axis=0) == best).all()
    assert shown.shares.sum(axis=0) == pytest.approx(1)
    assert max(shown.importance, key=shown.importance.get) == "device"
    by_features, plain, most = (curve.clicks[-1] for curve in shown.curves)
    assert 1.03 * plain < by_features < 1.03 * most


def test_the_page_has_the_runs_own_figures_and_names_as_text(shown):
    page = render(Report("demo", preferences=replace(shown, values=["<i>", "b", "c"])))
    best = [*shown.true_rates.max(axis=0), *shown.learned_rates.max(axis=0)]
    bold = re.findall(r'class="best"[^>]*>([^<]*)', page)
    assert sorted(bold) == sorted(f"{rate:.1%}" for rate in best)
    by_features, plain, _ = (curve.clicks[-1] for curve in shown.curves)
    assert f"<b>{by_features / plain - 1:+.0%}</b>" in page
    assert "<i>" not in page
    assert "Who prefers what" not in render(Report("replay"))
