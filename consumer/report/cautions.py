"""What a reader must know before acting on the answer."""

from collections.abc import Iterator

import numpy as np

from consumer.report import words
from consumer.report.findings import Findings
from consumer.report.series import DAY_S, WEEK_S
from consumer.report.words import listed, quoted
from consumer.terminal import counted
from consumer.views.goal_notes import notes_on_evidence

NOTABLE_PENDING = 0.02
_CHANGES_TOLD = 3
_STALE_S = 2 * DAY_S


def cautions(it: Findings) -> list[str]:
    if not it.impressions:
        return []
    return [*_of_goal(it), *_of_time(it), *_of_changes(it), *_of_ads(it), *_of_repairs(it)]


def _of_goal(it: Findings) -> Iterator[str]:
    if (goal := it.record.campaign.rules.goal) != it.goal:
        yield f"The goal is {goal}, but none is counted yet, so the ads are judged by {it.goal}."
    elif goal == "value":
        yield from _of_value(it)
    if it.divided_by and (policy := it.record.campaign.rules.policy) != "adaptive":
        yield f"The policy {policy} treats all visitors alike. The policy adaptive would not."


def _of_value(it: Findings) -> Iterator[str]:
    if ads := it.counts.ads_with_flukes:
        yield (
            f"A huge order was taken for a fluke: {listed(ads)}. The totals include it, but in "
            "judging the ads it counts as a usual order. If such orders will come again, its ad is "
            "better than this page says."
        )
    if paid := it.counts.paid_for_clicks:
        yield f"The totals include {words.amount(paid, 'value')} from clicks, at today's prices."
    yield from (f"{note[0].upper()}{note[1:]}." for note in notes_on_evidence(it.counts))


def _of_time(it: Findings) -> Iterator[str]:
    if it.pending >= NOTABLE_PENDING:
        yield (
            f"About {it.pending:.0%} of the {it.goal} may still be on the way. Expected rates "
            "allow for that. Totals and the latest days do not, and will rise."
        )
    if 0 < it.series.length_s < WEEK_S:
        yield "The counts cover less than a week. Visitors on other days may behave differently."
    if it.series.length_s and it.span.until_s - it.series.ends_s[-1] > _STALE_S:
        yield f"No impression has been counted since {words.day(it.series.ends_s[-1] - 1)}."
    if half_life := it.record.campaign.rules.half_life:
        yield f"Ads are judged by recent results: a count weighs half once it is {half_life} old."


def _of_changes(it: Findings) -> Iterator[str]:
    changed = it.contenders[np.isfinite(it.changed_s[it.contenders])]
    changed = changed[np.argsort(-it.counts.impressions[changed], kind="stable")]
    for row in changed[:_CHANGES_TOLD]:
        since = ", and is judged by its results since" * bool(np.isfinite(it.judged_since_s[row]))
        when = words.day(it.changed_s[row])
        yield f"{quoted(it.ads[row])} changed its rate around {when}{since}."
    if more := [it.ads[row] for row in changed[_CHANGES_TOLD:]]:
        yield f"So did {listed(more)}."


def _of_ads(it: Findings) -> Iterator[str]:
    index, shown = it.counts.index, it.counts.impressions
    if not len(index.active) and index.campaign.ads:
        yield "No listed ad is active now, so all ads that were shown are compared."
    if unseen := [it.ads[row] for row in it.contenders if not shown[row]]:
        yield f"Not shown in this time, and so taken to be average: {listed(unseen)}."
    if held := [ad for ad in it.counts.holds if ad not in index.withdrawn]:
        yield f"Held to a small share, as impressions are not being reported: {listed(held)}."
    others = np.setdiff1d(np.flatnonzero(shown), it.contenders)
    if len(others):
        text = f"Not active now, and so not compared: {listed([it.ads[row] for row in others])}."
        best = others[it.beliefs.rates[others].argmax()]
        if it.rewards[best] and it.beliefs.rates[best] > it.beliefs.rates[it.leader]:
            name = f"{quoted(it.ads[best])} ({index.states[best]})"
            text += f" {name} may be better than any active ad."
        yield text


def _of_repairs(it: Findings) -> Iterator[str]:
    since_s, record = it.span.since_s or 0, it.record
    if it.begins_with_conversions:
        yield f"The page begins on {words.day(since_s)}, as conversions were not counted before."
    if record.reset_ms / 1000 > since_s:
        yield f"The counts started afresh on {words.day(record.reset_ms / 1000)}."
    if spans := sum(each.until_s > since_s for each in record.exclusions):
        yield f"Traffic is left out in {counted(spans, 'span')} of time, shaded on the charts."
    if record.merges:
        yield f"Merged, and counted under another ad's name: {listed(sorted(record.merges))}."
