"""The snapshot of a campaign with features. Under `adaptive`, each context has its own chances.

Those of lately requested contexts are worked out as it is made. Any other context waits its turn in
the dispatcher's queue, and is then worked out together with those that wait behind it.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import count, islice, repeat
from typing import NamedTuple

import numpy as np

from consumer.policies import Odds
from consumer.policies.beta import Shapes
from consumer.policies.contest import Indices
from consumer.policies.lottery import Chances, chances_of_rows
from consumer.serve.demand import Demand, Row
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


class _Batch(NamedTuple):
    """Contexts that were worked out together, a row for each."""

    chances: Chances
    """Among the active ads, on the policy's side of the holdout."""
    draws: Shapes


_Worked = tuple[_Batch, int]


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
    """As a plain snapshot, it answers for a visitor of whom nothing is known.

    Without `refit` it keeps the model of `last`, or has none if the features have changed.
    """

    def __init__(
        self, name: str, counts: Counts, budget: CacheBudget, last: Snapshot | None, refit: bool
    ) -> None:
        rules = counts.record.campaign.rules
        last = last if isinstance(last, SegmentedSnapshot) else None
        same = last and last.demand.features == rules.features
        self.demand: Demand = last.demand if last and same else Demand(rules.features)
        self._segments: Segments | None = None
        self._columns: Indices | None = None
        """Where the model has each ad, if it was fitted under another record."""
        if rules.policy == "adaptive" and counts.index.ads:
            earlier = last._segments if last else None
            if refit:
                self._segments = counts.segments(earlier)
            elif earlier and same:
                self._segments = earlier
                self._columns = np.append(earlier.index.ads.rows_of(counts.index.ads), -1)
        self._chooses = bool(self._segments and self._segments.has_values)
        self._anyone: Key = (None,) * len(rules.features)
        self._ahead: dict[Key, _Worked] = {}
        self._in_context: dict[Key, Snapshot] = {}
        self._wanted: dict[Key, None] = {}
        odds = _in_row(counts.odds, self._draws([self._anyone]), 0) if self._chooses else None
        super().__init__(name, counts, budget, odds)
        if self._chooses and self._active and refit:
            most = min(_AHEAD_CONTEXTS, _AHEAD_CELLS // len(counts.index.ads))
            self._ahead = self._work_out(self.demand.commonest(most))
        self._worked = dict(self._ahead)
        self._active_ads = counts.index.active_ads
        self._token = object()
        """Marks the chances that it keeps in `demand`, without keeping the snapshot alive."""
        if self._holdout_per_mille and self._active:
            self._held_out_row = self._row(self._active[True].chances, 0)
        self.ahead_bytes = self._bytes_of(len(self._ahead))

    def select_one(self, request: Request, dice: Dice) -> Selection | None:
        demand, context = self.demand, request.context
        try:
            key = demand.given(context) if context else self._anyone
        except KeyError:
            key = tuple(map(context.get, demand.features))  # type: ignore[union-attr]
        try:
            # A context that was noted before needs no spelling, as it is text already.
            noted = demand.unreported.get(key)
        except TypeError:
            noted = None
        if noted is not None and noted.kept_by is self._token:
            noted.requests += 1
            row = noted.row
        else:
            row = self._look_up(request, key if noted else demand.key_of(context))
        if row is None:
            # The holdout's side is not drawn yet, or requests that wait would get a second draw.
            return None
        held_out, mark = self._side(request, dice) if self._holdout_per_mille else (False, "")
        each, cumulative, first, end = self._held_out_row if held_out else row
        if self._sticky and (race := self._race(self._active[held_out], request)):
            won = first + race.winner(each[first:end])
        else:
            won = bisect_right(cumulative, dice.random(), first, end)
        return Selection(next(dice.ids) + mark, self._active_ads[won - first], each[won])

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
        self._token = object()

    def _look_up(self, request: Request, key: Key) -> Row | None:
        """Return the context's chances and count its request, if they are worked out."""
        if (noted := self.demand.unreported.get(key)) and noted.kept_by is self._token:
            noted.requests += 1
            return noted.row
        if worked := self._worked.get(known := key) or self._worked.get(known := self._known(key)):
            row = self._row(worked[0].chances, worked[1])
            self.demand.recent[known] += 1
        elif not self._active:
            self.demand.note(key)
            raise self._no_ads(request)
        elif known == self._anyone:
            row = self._row(self._active[False].chances, 0)
        else:
            return None
        if noted := self.demand.note(key):
            noted.kept_by, noted.row = self._token, row
        return row

    def _row(self, chances: Chances, number: int) -> Row:
        ads = len(self._active_ads)
        return chances.each, chances.cumulative, number * ads, (number + 1) * ads

    def _known(self, key: Key) -> Key:
        return self._segments.index.known(key) if self._chooses and self._segments else self._anyone

    def _draws(self, keys: Sequence[Key]) -> Shapes:
        assert self._segments
        alpha, beta = self._segments.worth.draws(self._segments.index.values_of(keys))
        if self._columns is None:
            return alpha, beta
        return alpha.take(self._columns, axis=1), beta.take(self._columns, axis=1)

    def _work_out(self, keys: Sequence[Key]) -> dict[Key, _Worked]:
        if not keys:
            return {}
        draws = self._draws(keys)
        chances = chances_of_rows(self.odds.among_each(draws, self.counts.index.active))
        return dict(zip(keys, zip(repeat(_Batch(chances, draws)), count()), strict=False))

    def _snapshot_of(self, key: Key) -> Snapshot:
        if (snapshot := self._in_context.get(key)) is None:
            snapshot = self._new_snapshot(key)
            self._make_room(3)
            self._in_context[key] = snapshot
        return snapshot

    def _new_snapshot(self, key: Key) -> Snapshot:
        if not self._active:
            # There are no chances to work out, but a request may name ads of its own.
            odds = _in_row(self.odds, self._draws([key]), 0)
            return _OneContext(self.name, self.counts, self._budget, odds)
        batch, number = self._worked[key]
        each, cumulative, first, end = self._row(batch.chances, number)
        chances = Chances(each[first:end], cumulative[first:end], frozenset())
        odds = _in_row(self.odds, batch.draws, number)
        return _OneContext(self.name, self.counts, self._budget, odds, chances)

    def _make_room(self, contexts: int) -> None:
        if max(len(self._worked), len(self._in_context)) > _MOST_CONTEXTS:
            self.forget()
        self.demand.age()
        self._budget.spend(self, self._bytes_of(contexts))

    def _bytes_of(self, contexts: int) -> int:
        return contexts * (_CONTEXT_BYTES + _CELL_BYTES * len(self.counts.index.ads))


def snapshot_of(
    name: str,
    counts: Counts,
    budget: CacheBudget,
    last: Snapshot | None = None,
    *,
    refit: bool = True,
) -> Snapshot:
    if counts.record.campaign.rules.features:
        return SegmentedSnapshot(name, counts, budget, last, refit)
    return Snapshot(name, counts, budget)


def _in_row(odds: Odds, draws: Shapes, row: int) -> Odds:
    return odds.with_draws(draws[0][row], draws[1][row])
