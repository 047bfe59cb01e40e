"""The page, as a real browser shows it."""

import numpy as np
import pytest

from consumer.errors import InputError
from producer_sim.report import (
    Checkpoint,
    Curve,
    Figure,
    Intervals,
    NoEstimate,
    Report,
    Table,
    write_report,
)
from producer_sim.report.page import render

NAMES = [
    "<script>document.title = 'run'</script>",
    '"><img src=x onerror="document.title = 1">',
    "</title></style></svg><!--",
    "$5 'off' $x_1$ {{ 7 * 7 }} &amp;",
    "春のセール 🎉",
    "تخفيضات الربيع 50%",
    "W" * 256,
]


def report_on(ads, text="A run"):
    rates = np.linspace(0.3, 0.01, len(ads))
    impressions = 100 * np.arange(len(ads), 0, -1)
    return Report(
        title=text,
        notes=[text],
        highlights=[(text, Figure(2598))],
        tables=[Table(text, [text, "Clicks"], [[text, NoEstimate(text)]], text)],
        curves=[Curve(text, [50, 100], [5, 20]), Curve("best ad", [100], [30], reference=True)],
        ads=ads,
        checkpoints=[
            Checkpoint(int(shown.sum()), shown, np.round(shown * rates))
            for shown in (impressions // 100, impressions // 10, impressions)
        ],
        ads_caption=text,
        intervals=Intervals(text, text, [(text, Figure(50, 20, 100))], (text, 40), [(10, 110)]),
        method=[text],
    )


@pytest.fixture
def show(visit):
    return lambda report, width=1200: visit(render(report), width)


@pytest.mark.parametrize("text", NAMES[:4])
def test_markup_is_shown_as_text(show, text):
    page = show(report_on(NAMES, text))
    assert page.title() == f"{text} · adlever"
    assert page.locator("script, img").count() == 0
    assert page.inner_text("h1") == text
    assert page.inner_text(".unknown") == f"no estimate, because {text}"
    for chart in ("#selections", "#beliefs", "#ads"):
        assert page.locator(f"{chart} .name").all_inner_texts() == NAMES


@pytest.mark.parametrize(("width", "spacing"), [(400, "0"), (400, "0.15em"), (1200, "0")])
@pytest.mark.parametrize("count", [3, 300])
def test_few_ads_or_many_are_readable(show, count, width, spacing):
    """`spacing` between the letters stands for a font that is wider than this machine's."""
    page = show(report_on([*NAMES[-3:], *(f"Ad {n}" for n in range(count - 3))]), width)
    page.add_style_tag(content=f"* {{ letter-spacing: {spacing} !important }}")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.locator("#ads .bell").count() == 3 * count
    names = boxes(page, "#selections .name")
    assert len(names) == count
    assert min(box["height"] for box in names) >= 14
    assert all(np.diff([box["top"] for box in names]) >= names[0]["height"])
    assert boxes(page, ".bar")[0]["width"] > 60
    assert names[0]["width"] > 60


def test_bars_are_in_proportion_and_beliefs_narrow(show):
    page = show(report_on(["a", "b", "c"]))
    bars = [box["width"] for box in boxes(page, ".bar")]
    assert bars == pytest.approx([bars[0], bars[0] * 2 / 3, bars[0] / 3], abs=1)
    early, middle, last = boxes(page, "#ads .c2 .bell")
    assert early["width"] >= middle["width"] > 2 * last["width"]
    assert page.locator("#clicks .legend b").all_inner_texts() == ["20", "30"]


def test_an_interval_is_drawn_to_scale(show):
    page = show(report_on(["a"]))
    [track], [bar], [dot] = (boxes(page, name) for name in (".track", ".interval", ".dot"))
    places = np.array([bar["left"], dot["left"] + dot["width"] / 2, bar["right"]]) - track["left"]
    assert places / places[-1] == pytest.approx([0.2, 0.5, 1], abs=0.01)


def test_figures_show_their_intervals(show):
    row = [Figure(2598.2, 2590, 2601), Figure(0.0046, 0.00341, None, "rate")]
    page = show(Report("Policies", tables=[Table("Results", ["Clicks", "Rate"], [row])]))
    cells = page.locator("td").all_inner_texts()
    assert cells == ["2,598\n2,590 to 2,601", "0.46%\n0.341% to unknown"]
    assert page.locator("svg").count() == 0


def test_a_header_stands_over_its_figures_though_a_cell_is_blank(show):
    table = Table("Results", ["Policy", "Ratio"], [["thompson", ""], ["ucb", Figure(3.78)]])
    page = show(Report("Policies", tables=[table]))
    sides = page.eval_on_selector_all("th", "all => all.map(it => getComputedStyle(it).textAlign)")
    assert sides == ["left", "right"]


@pytest.mark.parametrize(("shown", "clicked"), [(0, 0), (1, 1), (10**9, 0), (10**9, 10**9)])
def test_extreme_counts_are_drawn(show, shown, clicked):
    checkpoint = Checkpoint(shown, [shown, 0], [clicked, 0])
    curves = [Curve("thompson", [shown], [clicked])]
    page = show(Report("Extremes", curves=curves, ads=["a", "b"], checkpoints=[checkpoint]))
    assert page.locator("#beliefs .bell").count() == 2
    assert "nan" not in page.inner_text("body")


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot write the report to .*missing"):
        write_report(Report("A run"), tmp_path / "missing" / "report.html")


def boxes(page, selector):
    return page.eval_on_selector_all(selector, "all => all.map(it => it.getBoundingClientRect())")
