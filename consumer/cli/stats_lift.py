"""What `stats` says of the holdout."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import asdict

from consumer.cli.figures import percent, rate_of
from consumer.policies import Estimate
from consumer.terminal import per_thousand, print_table, say
from consumer.times import format_end
from consumer.views.counts import Counts
from consumer.views.lift import Comparison, Side, proof_of

_HEADER = [
    "since",
    "until",
    "holdout",
    "served",
    "rate",
    "held out",
    "rate",
    "lift",
    "95% interval",
]


def lift_as_json(counts: Counts) -> dict[str, Any]:
    stretches, latest, clicks_gained, gained = proof_of(counts)
    return {
        "lift": latest.lift if latest else None,
        "served": latest.served if latest else Side(),
        "held_out": latest.held_out if latest else Side(),
        "stretches": list(map(_stretch_as_json, stretches)),
        "clicks_gained": clicks_gained,
        "gained": gained,
    }


def print_lift(counts: Counts) -> None:
    stretches, latest, _, gained = proof_of(counts)
    goal = counts.goal
    if counts.record.campaign.rules.holdout:
        held_out, lift = (latest.held_out, latest.lift) if latest else (Side(), None)
        what = "lift" if goal == "clicks" else f"lift in {goal}"
        told = _told(lift, "+.1%")
        say(f"{what} over the holdout of {held_out.impressions:,} impressions: {told}")
    if gained:
        spec = "+,.2f" if goal == "value" else "+,.0f"
        say(f"{goal} gained over the holdout: {_told(gained, spec)}")
    if stretches:
        rate = "rate" if goal == "clicks" else "per 1,000"
        print_table(
            [rate if each == "rate" else each for each in _HEADER], map(_row, stretches), text=2
        )


def _stretch_as_json(each: Comparison) -> dict[str, Any]:
    fields = asdict(each)
    return {end: format_end(fields.pop(f"{end}_s")) for end in ("since", "until")} | fields


def _row(each: Comparison) -> list[str]:
    sides = [
        cell
        for side in (each.served, each.held_out)
        for cell in (f"{side.impressions:,}", _rate(side))
    ]
    if not each.had_choice:
        lift = ["-", "only one ad"]
    elif each.lift:
        lift = [percent(each.lift.estimate, "+.1%"), _interval(each.lift, "+.1%")]
    else:
        lift = ["-", "-"]
    ends = format_end(each.since_s) or "-", format_end(each.until_s) or "now"
    return [*ends, f"{each.holdout:.1%}", *sides, *lift]


def _rate(side: Side) -> str:
    if side.earned is UNSET:
        return percent(rate_of(side.impressions, side.clicks))
    return per_thousand(side.earned / side.impressions if side.impressions else None)


def _told(found: Estimate | None, spec: str) -> str:
    if found is None or found.estimate is None:
        return "not known yet"
    return f"{found.estimate:{spec}} (always-valid 95% interval: {_interval(found, spec)})"


def _interval(found: Estimate, spec: str) -> str:
    ends = (found.low, found.high)
    return " to ".join("unbounded" if end is None else format(end, spec) for end in ends)
