import pytest

from consumer.ingest.membership import Membership


def first_doubt(joined=lambda _: True, overtaken=lambda _: False, unread=False):
    membership = Membership(patience_s=30, now_s=0)
    for now_s in range(1, 300):
        if overtaken(now_s):
            membership.overtaken(now_s)
        if cause := membership.reason_to_rejoin(now_s, joined=joined(now_s), unread=unread):
            return now_s, cause
    return None


@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ({"joined": lambda now_s: now_s % 25 == 0}, None),
        ({"overtaken": lambda now_s: now_s % 40 < 20}, None),
        ({"unread": True}, (31, "partitions have no reader")),
        ({"joined": lambda now_s: now_s <= 100}, (131, "a rebalance has not ended")),
        (
            {"overtaken": lambda now_s: now_s >= 100 and now_s % 2 == 0},
            (132, "another worker keeps counting the same partitions"),
        ),
    ],
)
def test_only_a_sign_that_lasts_makes_a_worker_rejoin(signs, expected):
    assert first_doubt(**signs) == expected
