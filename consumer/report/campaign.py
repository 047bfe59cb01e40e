"""The page about a live campaign."""

from typing import Any, NamedTuple

import numpy as np

from consumer.report import answer, words
from consumer.report.beliefs import Preference
from consumer.report.cautions import NOTABLE_PENDING, cautions
from consumer.report.charts import ADS_DRAWN, LEADERS, Axis
from consumer.report.content import Figure
from consumer.report.day_charts import Clock, rates_chart, share_areas
from consumer.report.events import EVENTS_SHOWN, events_of
from consumer.report.findings import Findings
from consumer.report.page import fill
from consumer.report.series import DAY_S, HOUR_S
from consumer.report.verdict import TOLERATED_LOSS

_NOTABLE_ADVANTAGE = TOLERATED_LOSS / 2


class AdRow(NamedTuple):
    name: str
    note: str
    colour: int
    impressions: float
    earnings: float
    seen: Figure | None
    expected: Figure | None
    chance: float | None


def render(name: str, it: Findings) -> str:
    events = events_of(it)
    shown = events[-EVENTS_SHOWN:]
    return fill(
        "campaign.html",
        title=name,
        notes=[_scope(it)],
        words=words,
        goal=it.goal,
        names=it.ads,
        lead=answer.lead(it),
        gain=answer.gain(it),
        stop=answer.stop(it),
        cautions=cautions(it),
        totals=_totals(it),
        events=shown,
        earlier_events=len(events) - len(shown) + min(it.entries, default=1) - 1,
        has_counts=bool(it.impressions),
        **(_details(it, [each.at_s for each in shown]) if it.impressions else {}),
    )


def _scope(it: Findings) -> str:
    since_s, starts_s = it.span.since_s, it.series.starts_s
    when = f"Until {words.moment(it.span.until_s)}"
    if since_s is not None:
        when = f"From {words.moment(since_s)} until {words.moment(it.span.until_s)}"
    elif len(starts_s) and it.series.impressions.sum() >= 0.99 * it.impressions:
        when = f"From {words.day(starts_s[0])} until {words.moment(it.span.until_s)}"
    return f"{when}, in UTC. The goal is {it.record.campaign.rules.goal}."


def _totals(it: Findings) -> list[tuple[str, Figure]]:
    if not it.impressions:
        return []
    totals = {"Impressions": it.impressions, "Clicks": it.counts.clicks.sum()}
    if (conversions := it.counts.conversions.sum()) or it.goal == "conversions":
        totals["Conversions"] = conversions
    if it.goal == "value":
        totals["Value"] = it.earnings.sum()
    rate = words.rate_figure(it.goal, it.earnings.sum() / it.impressions)
    figures = [(label, Figure(float(total))) for label, total in totals.items()]
    return [*figures, (words.RATES[it.goal].capitalize(), rate)]


def _details(it: Findings, events_s: list[int]) -> dict[str, Any]:
    coloured = _coloured(it)
    rows = _ad_rows(it, coloured)
    drawn = [row.expected for row in rows[: 2 * LEADERS] if row.expected]
    ends = [end for each in drawn for end in (each.low, each.high) if end is not None]
    return {
        "coloured": coloured,
        "colours": {ad: place for place, ad in enumerate(coloured)},
        "other_ads": np.count_nonzero(it.counts.impressions) - len(coloured),
        "rows": rows[:ADS_DRAWN],
        "rows_left_out": max(0, len(rows) - ADS_DRAWN),
        "scale": (0.99 * min(ends), 1.01 * max(ends)) if ends else None,
        "features": it.record.campaign.rules.features,
        "preferences": [each for each in it.preferences if _is_notable(each)],
        "indifferent": [each.feature for each in it.preferences if not _is_notable(each)],
        "leader": it.leader,
        "days": _days(it, coloured, events_s) if it.series.length_s else None,
    }


def _is_notable(preference: Preference) -> bool:
    return preference.advantage >= _NOTABLE_ADVANTAGE


def _coloured(it: Findings) -> list[int]:
    """The leader, and then the most shown."""
    shown = it.counts.impressions
    order = np.argsort(-shown, kind="stable")[:LEADERS].tolist()
    return [row for row in dict.fromkeys([it.leader, *order]) if shown[row]][:LEADERS]


def _days(it: Findings, ads: list[int], events_s: list[int]) -> dict[str, Any]:
    by_hour = (
        it.series.length_s <= 3 * DAY_S and max(it.series.ends_s - it.series.starts_s) <= HOUR_S
    )
    series, unit = it.series if by_hour else it.series.by_day(), words.rate_figure(it.goal, 1)
    clock = Clock(int(series.starts_s[0]), int(series.ends_s[-1]))
    return {
        "unit": "hour" if by_hour else "day",
        "ticks": clock.ticks,
        "marks": clock.marks(events_s),
        "lines": sorted({round(at) for at in clock.place(events_s).tolist()}),
        "bands": clock.bands(it.record.exclusions),
        "rates": rates_chart(series, clock, ads, unit.value),
        "rate_unit": unit.unit,
        "is_pending": it.pending >= NOTABLE_PENDING,
        "shares": share_areas(series, clock, ads),
        "share_axis": Axis(1, [0, 0.25, 0.5, 0.75, 1]),
    }


def _ad_rows(it: Findings, coloured: list[int]) -> list[AdRow]:
    """The contenders first, and among them those that are expected to earn most."""
    beliefs, shown, states = it.beliefs, it.counts.impressions, it.counts.index.states
    is_unclear = it.rewards.sum() < answer.FEWEST_REWARDS or it.upset or it.is_lead_a_streak
    is_judged = it.has_winner or not is_unclear
    chances = dict(zip(it.contenders.tolist(), it.verdict.chances.tolist(), strict=True))
    ranks = beliefs.rates if is_judged else shown
    rows = []
    for row in sorted(range(len(it.ads)), key=lambda row: (row not in chances, -ranks[row])):
        notes = [states[row]] * (states[row] != "active" and bool(it.record.campaign.ads))
        notes += ["changed"] * bool(np.isfinite(it.changed_s[row]))
        expected = beliefs.rates[row], beliefs.low[row], beliefs.high[row]
        rows.append(
            AdRow(
                it.ads[row],
                ", ".join(notes),
                coloured.index(row) if row in coloured else LEADERS,
                shown[row],
                it.earnings[row],
                words.rate_figure(it.goal, it.earnings[row] / shown[row]) if shown[row] else None,
                words.rate_figure(it.goal, *expected) if is_judged and shown[row] else None,
                chances.get(row) if is_judged and len(chances) > 1 else None,
            )
        )
    return rows
