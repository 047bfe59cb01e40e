"""All that a report knows of a campaign, before it is put into words."""

import time
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from consumer.changes import Entry
from consumer.ledger import orders
from consumer.ledger.history import History
from consumer.ledger.names import ad_and_group
from consumer.policies import Estimate, FloatArray
from consumer.policies.contest import Indices
from consumer.policies.sales import Sales
from consumer.records import Record
from consumer.report.beliefs import Beliefs, Preference, for_judging
from consumer.report.checks import SideBySide, Upset, changes_s
from consumer.report.gain import estimated_gain, running
from consumer.report.series import DAY_S, series_of
from consumer.report.verdict import TOLERATED_LOSS, Verdict, verdict_on
from consumer.store import Store
from consumer.views.counts import Counts
from consumer.views.lift import proof_of
from consumer.views.reader import Reader
from consumer.views.spans import Span, covering, undated_left_out
from consumer.views.sums import Lens

_CLEAR_ADVANTAGE = 0.02
_MOSTLY_FORGOTTEN = 0.2


class Findings:
    """`counts` are read under `for_judging(record)`. Arrays are by their rows, unless they say.

    Only a campaign with impressions has beliefs, and all that follows from them.
    """

    def __init__(
        self,
        record: Record,
        counts: Counts,
        history: History,
        entries: Mapping[int, Entry],
        span: Span,
    ) -> None:
        self.record, self.counts, self.entries, self.span = record, counts, entries, span
        self.ads = counts.index.ads
        self.impressions = int(counts.impressions.sum())
        self.goal = counts.goal
        """What the ads are judged by: the campaign's goal, or what stands in for it."""
        self.series = series_of(history, counts.index, span, self.goal)
        self.proof = proof_of(counts)
        self.begins_with_conversions = False
        """Whether the span was shortened, as earlier impressions could earn no orders."""

    @cached_property
    def beliefs(self) -> Beliefs:
        return Beliefs(self.counts)

    @cached_property
    def earnings(self) -> FloatArray:
        counts = self.counts
        if self.goal == "value":
            return np.asarray(counts.clicks * counts.index.prices + counts.value / orders.UNITS)
        return counts.clicks if self.goal == "clicks" else counts.conversions.astype(float)

    @cached_property
    def rewards(self) -> FloatArray:
        """How many clicks and conversions are behind the earnings."""
        if self.goal != "value":
            return self.earnings
        index, sold = self.counts.index, self.counts.sums.orders
        sold = sold.where(sold.value > 0)
        paid_orders, _ = sold.totals(index.rows[sold.tally], len(index.ads))
        return np.asarray(self.counts.clicks * (index.prices > 0) + paid_orders)

    @cached_property
    def contenders(self) -> Indices:
        """The active ads. With none, as when requests name the ads, those that were shown."""
        active = self.counts.index.active
        return active if len(active) else np.flatnonzero(self.counts.impressions)

    @cached_property
    def verdict(self) -> Verdict:
        """By the contenders' places."""
        return verdict_on(self.beliefs.alpha[self.contenders], self.beliefs.beta[self.contenders])

    @property
    def leader(self) -> int:
        return int(self.contenders[self.verdict.leader])

    @cached_property
    def preferences(self) -> list[Preference]:
        if len(self.contenders) < 2 or not self.rewards.any():
            return []
        return self.beliefs.preferences(self.contenders, self.leader)

    @cached_property
    def advantage_by_context(self) -> float:
        return self.beliefs.advantage_by_context(self.contenders, self.leader)

    @property
    def divided_by(self) -> Preference | None:
        """The feature by which the best ad clearly differs."""
        for each in self.preferences:
            if each.advantage >= _CLEAR_ADVANTAGE and any(s.is_clear for s in each.segments):
                return each
        return None

    @property
    def may_be_divided(self) -> bool:
        return self.advantage_by_context >= TOLERATED_LOSS

    @property
    def loss(self) -> float:
        """From showing everyone the leader, as a share of what it earns."""
        return self.verdict.loss + self.advantage_by_context

    @property
    def is_leader_in_doubt(self) -> bool:
        """Whether only traffic to the other ads can tell that it is still the best."""
        timing, sales = self.counts.allocator.timing, self.sales
        in_clicks = timing and timing.suspects[self.leader]
        return bool(in_clicks or (sales and sales.doubted[self.leader]))

    @property
    def has_leader_changed(self) -> bool:
        return bool(np.isfinite(self.changed_s[self.leader]))

    @property
    def is_lead_a_streak(self) -> bool:
        """Whether the leader's past was set aside for a change that is unsure, or not a day old.

        The policy does so early, to lose no time. Among many ads, some get that by luck.
        """
        kept, clicks, row = self.counts.evidence()[1], self.counts.clicks, self.leader
        is_forgotten = kept[row] * clicks.sum() < _MOSTLY_FORGOTTEN * kept.sum() * clicks[row]
        return bool(is_forgotten and not self.changed_s[row] < self.span.until_s - DAY_S)

    @property
    def _leads_over_all_time(self) -> bool:
        """By three standard errors of its own rate, with nothing set aside."""
        rates, row = self.earnings / np.maximum(self.counts.impressions, 1), self.leader
        rivals = rates[self.contenders[self.contenders != row]].max(initial=0)
        return bool(rates[row] * (1 - 3 / np.sqrt(self.rewards[row] + 1)) > rivals)

    @property
    def sales(self) -> Sales | None:
        """None where orders play no part."""
        fit = self.counts.fit
        return fit.sales.sales if fit and fit.sales else None

    @property
    def has_winner(self) -> bool:
        return bool(
            self.rewards[self.contenders].any()
            and self.verdict.is_proven
            and self.side_by_side.confirms_leader
            and (self._leads_over_all_time or not self.is_lead_a_streak)
            and not (
                self.is_leader_in_doubt or self.may_be_divided or self.divided_by or self.upset
            )
        )

    @property
    def pending(self) -> float:
        """The share of the earnings that has yet to come."""
        counts, sales = self.counts, self.sales
        clicks = counts.fit.pending @ counts.impressions / self.impressions if counts.fit else 0
        if not (sales and sales.orders.any()):
            return float(clicks)
        arrived = sales.due.sum() / max(sales.due.sum() + sales.pending.sum(), 1)
        part = (
            counts.value.sum() / orders.UNITS / self.earnings.sum() if self.goal == "value" else 1
        )
        return float(1 - (1 - clicks) * arrived / (arrived * (1 - part) + part))

    @property
    def judged_since_s(self) -> FloatArray:
        """When each ad's evidence starts, if that is at a change; or NaN."""
        fit = self.counts.fit
        return fit.changed_s if fit else np.full(len(self.ads), np.nan)

    @cached_property
    def changed_s(self) -> FloatArray:
        """When each ad's rate changed, or NaN. The series cannot tell that from other visitors."""
        if self.record.campaign.rules.features:
            return self.judged_since_s
        found = changes_s(self.series)
        return np.where(np.isnan(found), self.judged_since_s, found)

    @cached_property
    def side_by_side(self) -> SideBySide:
        rivals, factors = np.setdiff1d(self.contenders, self.leader), self.beliefs.audience_factors
        return SideBySide(self.series, self.leader, rivals, self.changed_s, factors)

    @cached_property
    def upset(self) -> Upset | None:
        """What contradicts the beliefs, if anything does."""
        return None if self.may_be_divided else self.side_by_side.upset

    @property
    def measured_gain(self) -> Estimate | None:
        return self.proof.gained

    @property
    def measured_share(self) -> float:
        """Of the impressions."""
        compared = (each for each in self.proof.stretches if each.had_choice)
        shown = sum(each.served.impressions + each.held_out.impressions for each in compared)
        return shown / self.impressions

    @cached_property
    def estimated_gain(self) -> Estimate | None:
        ran = running(self.series, self.counts.index, self.entries.values())
        return estimated_gain(self.series, ran, self.changed_s, self.beliefs)


def read_findings(store: Store, name: str, record: Record, asked: Span) -> Findings:
    """The span is widened to whole periods, but begins after any undated counts that it cuts.

    Where the goal needs orders, it begins no earlier than they could be earned.
    """
    reader = Reader(store)
    history = reader.history(name, record)
    span = covering(history.rows, asked, int(time.time()))
    if undated_s := undated_left_out(history.rows, span):
        span = span._replace(since_s=undated_s + 1)
    # Read second, so that it knows every ad that the history has.
    counts = reader.counts_under({name: for_judging(record, span.since_s)})[name]
    if goal_since_s := counts.goal_since_s:
        span = span._replace(since_s=goal_since_s)
        counts = reader.counts_under({name: for_judging(record, goal_since_s)})[name]
    if span.since_s is not None and any(ad.has_maximum for ad in record.campaign.ads.values()):
        counts.index = counts.index.at(time.time(), *_lifetime_totals(history, record, counts))
    found = Findings(record, counts, history, store.catalog.history(name), span)
    found.begins_with_conversions = bool(goal_since_s)
    return found


def _lifetime_totals(history: History, record: Record, counts: Counts) -> FloatArray:
    """A maximum goes by all of an ad's counts, and not by those of the span."""
    totals = Lens.of(record, lift=False).add_up(history.names, history.rows, time.time()).counts
    rows = counts.index.rows_of([ad_and_group(name)[0] for name in history.names])
    return np.array([np.bincount(rows, line, len(counts.index.ads)) for line in totals], float)
