"""The snapshot of a campaign with features. Under `adaptive`, each context has its own chances.

Those of lately requested contexts are worked out as it is made. Any other context waits its turn in
the dispatcher's queue, and is then worked out together with those that wait behind it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from consumer.policies import Odds
from consumer.policies.beta import Shapes
from consumer.policies.lottery import Chances, chances_by_row
from consumer.serve.demand import Demand
from consumer.serve.snapshot import OVERHEAD_ADS, CacheBudget, Dice, Order, Snapshot
from consumer.views.counts import Counts
from consumer.views.segments import Key, Segments
from consumer.wire.selections import Request, Selection

_AHEAD_CONTEXTS, _AHEAD_CELLS = 5000, 200_000
"""The most that is worked out as a snapshot is made. A cell is one ad in one context."""
_CELLS_A_STEP = 1500
"""The thread that answers works out so many at a time, or else one context."""
_MOST_CONTEXTS, _MOST_WANTED = 15_000, 1000
_CONTEXT_BYTES, _CELL_BYTES = 700, 32
_WARMED_ADS = 12_000
_INTEGRALS_FOR_TABLES = 30


class _Worked(NamedTuple):
    chances: Chances
    """Among the active ads, on the policy's side of the holdout."""
    draws: Shapes
    row: int
    """The context's, in `draws`."""


class _OneContext(Snapshot):
    """There may be thousands, so each builds tables only once its integrals have cost as much."""

    def fills_in_bulk(self, order: Order) -> bool:
        return self._tables_are_due and super().fills_in_bulk(order)

    def _needs_tables(self, ads: int) -> bool:
        self._worked_ads += ads + OVERHEAD_ADS
        return self._tables_are_due and not self.used_tables

    @property
    def _tables_are_due(self) -> bool:
        cost = _INTEGRALS_FOR_TABLES * (len(self.counts.index.ads) + OVERHEAD_ADS)
        return self._worked_ads > cost or self._tables is not None


class SegmentedSnapshot(Snapshot):
    """As a plain snapshot, it answers for a visitor of whom nothing is known."""

    def __init__(
        self, name: str, counts: Counts, budget: CacheBudget, last: Snapshot | None = None
    ) -> None:
        rules = counts.record.campaign.rules
        last = last if isinstance(last, SegmentedSnapshot) else None
        same = last and last.demand.features == rules.features
        self.demand: Demand = last.demand if last and same else Demand(rules.features)
        self._segments: Segments | None = None
        if rules.policy == "adaptive" and counts.index.ads:
            self._segments = Segments(counts, last._segments if last else None)
        self._chooses = bool(self._segments and self._segments.has_values)
        self._anyone: Key = (None,) * len(rules.features)
        self._ahead: dict[Key, _Worked] = {}
        self._in_context: dict[Key, Snapshot] = {}
        self._wanted: dict[Key, None] = {}
        odds = _in_row(counts.odds, self._draws([self._anyone]), 0) if self._chooses else None
        super().__init__(name, counts, budget, odds)
        if self._chooses and self._active:
            most = min(_AHEAD_CONTEXTS, _AHEAD_CELLS // len(counts.index.ads))
            self._ahead = self._work_out(self.demand.commonest(most))
        self._worked = dict(self._ahead)
        self.ahead_bytes = self._bytes_of(len(self._ahead))

    def select_one(self, request: Request, dice: Dice) -> Selection | None:
        demand, context = self.demand, request.context
        key: Key = tuple(map(context.get, demand.features)) if context else self._anyone
        try:
            # A context that was noted before needs no spelling, as it is text already.
            noted = (unreported := demand.unreported)[key]
        except (KeyError, TypeError):
            key, noted = demand.key_of(context), 0
        known, worked = key, self._worked.get(key)
        if not worked and (known := self._known(key)) != self._anyone:
            worked = self._worked.get(known)
            # Before the holdout's side is drawn, or requests that wait would get a second draw.
            if not worked:
                return None
        if noted:
            unreported[key] = noted + 1
        else:
            demand.note(key)
        if not worked:
            return super().select_one(request, dice)
        demand.recent[known] += 1
        held_out, mark = self._side(request, dice) if self._holdout_per_mille else (False, "")
        lottery = self._active[held_out]
        each, cumulative, _ = lottery.chances if held_out else worked.chances
        won = bisect_right(cumulative, dice.random())
        return Selection(next(dice.ids) + mark, lottery.ads[won], each[won])

    def for_request(self, request: Request) -> Snapshot | None:
        self.demand.note(key := self.demand.key_of(request.context))
        if (key := self._known(key)) == self._anyone:
            return self
        self.demand.recent[key] += 1
        if key in self._worked or not self._active:
            return self._snapshot_of(key)
        if len(self._wanted) < _MOST_WANTED:
            self._wanted[key] = None
        return None

    def work_out(self, request: Request) -> Snapshot:
        key = self._known(self.demand.key_of(request.context))
        if key not in self._worked:
            self._wanted.pop(key, None)
            keys = [key, *islice(self._wanted, _CELLS_A_STEP // len(self.counts.index.ads))]
            for each in keys[1:]:
                del self._wanted[each]
            self._make_room(len(keys))
            self._worked |= self._work_out(keys)
        return self._snapshot_of(key)

    def warm_up_like(self, last: Snapshot) -> None:
        super().warm_up_like(last)
        if isinstance(last, SegmentedSnapshot):
            used = [key for key, each in last._in_context.copy().items() if each.used_tables]
            most = _WARMED_ADS // (len(self.counts.index.ads) + 4 * OVERHEAD_ADS)
            for key in islice(filter(self._worked.__contains__, used), most):
                self._in_context[key] = self._new_snapshot(key)
                self._in_context[key].warm_up()

    def forget(self) -> None:
        super().forget()
        self._worked, self._in_context, self._wanted = dict(self._ahead), {}, {}

    def _known(self, key: Key) -> Key:
        return self._segments.index.known(key) if self._chooses and self._segments else self._anyone

    def _draws(self, keys: Sequence[Key]) -> Shapes:
        assert self._segments
        return self._segments.factors.draws(self._segments.index.values_of(keys))

    def _work_out(self, keys: Sequence[Key]) -> dict[Key, _Worked]:
        if not keys:
            return {}
        draws = self._draws(keys)
        rows = chances_by_row(self.odds.among_each(draws, self.counts.index.active))
        return {keys[row]: _Worked(chances, draws, row) for row, chances in enumerate(rows)}

    def _snapshot_of(self, key: Key) -> Snapshot:
        if (snapshot := self._in_context.get(key)) is None:
            snapshot = self._new_snapshot(key)
            self._make_room(3)
            self._in_context[key] = snapshot
        return snapshot

    def _new_snapshot(self, key: Key) -> Snapshot:
        """With no active ads there are no chances to work out, but a request may name its own."""
        chances, draws, row = self._worked[key] if self._active else (None, self._draws([key]), 0)
        odds = _in_row(self.odds, draws, row)
        return _OneContext(self.name, self.counts, self._budget, odds, chances)

    def _make_room(self, contexts: int) -> None:
        if max(len(self._worked), len(self._in_context)) > _MOST_CONTEXTS:
            self.forget()
        self.demand.age()
        self._budget.spend(self, self._bytes_of(contexts))

    def _bytes_of(self, contexts: int) -> int:
        return contexts * (_CONTEXT_BYTES + _CELL_BYTES * len(self.counts.index.ads))


def snapshot_of(
    name: str, counts: Counts, budget: CacheBudget, last: Snapshot | None = None
) -> Snapshot:
    if counts.record.campaign.rules.features:
        return SegmentedSnapshot(name, counts, budget, last)
    return Snapshot(name, counts, budget)


def _in_row(odds: Odds, draws: Shapes, row: int) -> Odds:
    return odds.with_draws(draws[0][row], draws[1][row])
