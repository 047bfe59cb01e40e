"""What `stats` says of a goal other than clicks."""

from collections.abc import Callable
from typing import Any

from consumer.store import Store
from consumer.terminal import note, per_thousand, say
from consumer.views.counts import Counts
from consumer.views.goal_notes import goal_warnings, notes_on_evidence
from consumer.views.standings import Standing


def worth_columns(counts: Counts) -> dict[str, Callable[[Standing], str]]:
    def cell(each: Standing) -> str:
        assert each.worth
        mean, low, high = map(per_thousand, (each.worth.estimate, each.worth.low, each.worth.high))
        return f"{mean} ({low} to {high})"

    return {} if counts.goal == "clicks" else {f"{counts.goal} per 1,000": cell}


def goal_as_json(counts: Counts) -> dict[str, Any]:
    return {"ranked_by": counts.goal}


def print_goal(counts: Counts) -> None:
    if counts.goal != "clicks":
        say(f"`best` and `share` go by {counts.goal}, estimated for each 1,000 impressions")
    if paid := counts.paid_for_clicks:
        say(f"that includes the clicks' prices, {paid:,.2f} so far, which no total above does")
    for ad in counts.ads_with_flukes:
        say(f"a huge order of {ad!r} is in its `value`, but counts as a usual one in the estimate")
    for line in notes_on_evidence(counts):
        say(line)


def warn_of_goal(store: Store, name: str, counts: Counts) -> None:
    for line in goal_warnings(store, name, counts.record.campaign):
        note(line)
