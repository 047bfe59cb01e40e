"""A conversion that a better one has replaced leaves no trace, however the rows were folded."""

from tests.core.counting import T0, click, conversion, impression
from tests.faults.periods import Span, stored_rows, wrong_periods

T0_S = T0 // 1000


def test_a_withdrawal_that_was_rolled_up_before_its_conversion(make_counting):
    """It cancels against another order of its minute, while its own is in an earlier segment."""
    counting = make_counting(conversions_topic="sales")
    seconds = {"replaced": 1, "other": 2, "better": 3} | {f"more {n}": -100 - n for n in range(100)}
    times_ms = {id: T0 + 1000 * second for id, second in seconds.items()}
    counting.impressions([impression(id, "a", ms) for id, ms in times_ms.items()])
    counting.clicks([click(id, ms) for id, ms in times_ms.items()])
    early = ["replaced", *list(seconds)[3:]]
    counting.conversions([conversion(id, id, 10, T0 + 9000) for id in early])
    counting.fold(T0_S)
    counting.conversions(
        [conversion("better", "replaced", 500, T0 + 8000), conversion("other", "other", 10, T0)]
    )
    counting.fold(T0_S + 600)

    values = {id: 500 if id == "better" else 10 for id in seconds if id != "replaced"}
    happened = [
        Span("home", "a", (at_s := T0_S + seconds[id]), at_s + 1, 1, value * 10_000)
        for id, value in values.items()
    ]
    stored = stored_rows(counting.reader, ["home"], orders=True)
    assert wrong_periods(stored, happened, float("inf"), orders=True) == []
