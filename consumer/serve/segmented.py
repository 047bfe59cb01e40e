"""The snapshot of a campaign with features. Under `adaptive`, each context has its own chances.

The chances of recently requested contexts are computed while it is built. A request with any other
context queues in the dispatcher, which computes it together with the others that are waiting.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import count, islice, repeat
from typing import NamedTuple

import numpy as np

from consumer.policies import Allocator
from consumer.policies.beta import Shapes
from consumer.policies.contest import Indices
from consumer.policies.lottery import Chances, chances_of_rows
from consumer.serve.draft import Draft, Rng
from consumer.serve.requested_contexts import RequestedContexts, Row
from consumer.serve.snapshot import OVERHEAD_ADS, CacheBudget, Snapshot
from consumer.views.counts import Counts
from consumer.views.segments import Key, Segments
from consumer.wire.selections import Request, Selection

_AHEAD_CONTEXTS, _AHEAD_CELLS = 5000, 200_000
"""The most to compute while a snapshot is built. A cell is one ad in one context."""
_CELLS_A_STEP = 1500
"""The serving thread computes this many cells at a time, and at least one context."""
_MAX_CONTEXTS, _MAX_WANTED = 15_000, 1000
_CONTEXT_BYTES, _CELL_BYTES = 700, 32
_WARMED_ADS = 12_000
_INTEGRALS_TO_PRECOMPUTE = 30


class _Batch(NamedTuple):
    """Contexts that were worked out together, a row for each."""

    chances: Chances
    """Among the active ads, on the policy's side of the holdout."""
    draws: Shapes


_Computed = tuple[_Batch, int]
"""A context's batch, and the number of its row in that."""


class _OneContext(Snapshot):
    """The snapshot for one context. There may be thousands, so each puts off precomputing."""

    def fills_in_bulk(self, draft: Draft) -> bool:
        return self._precomputing_pays and super().fills_in_bulk(draft)

    def _should_precompute(self, ads: int) -> bool:
        self._cost_so_far += ads + OVERHEAD_ADS
        return self._precomputing_pays and not self.uses_precomputed

    @property
    def _precomputing_pays(self) -> bool:
        cost = _INTEGRALS_TO_PRECOMPUTE * (len(self.counts.index.ads) + OVERHEAD_ADS)
        return self._cost_so_far > cost or self._precomputed is not None


class SegmentedSnapshot(Snapshot):
    """What it inherits from `Snapshot` answers for a visitor of whom nothing is known.

    Without `refit` it keeps the model of `last`, or has none if the features have changed.
    """

    def __init__(
        self, name: str, counts: Counts, budget: CacheBudget, last: Snapshot | None, refit: bool
    ) -> None:
        rules = counts.record.campaign.rules
        last = last if isinstance(last, SegmentedSnapshot) else None
        same = last and last.requested.features == rules.features
        self.requested: RequestedContexts = (
            last.requested if last and same else RequestedContexts(rules.features)
        )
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
        self._uses_context = bool(self._segments and self._segments.has_values)
        self._unknown_visitor: Key = (None,) * len(rules.features)
        self._ahead: dict[Key, _Computed] = {}
        """The contexts that were computed while it was built. `_computed` adds the later ones."""
        self._in_context: dict[Key, Snapshot] = {}
        self._wanted: dict[Key, None] = {}
        """The contexts that queued requests wait for, as an ordered set."""
        allocator = None
        if self._uses_context:
            allocator = _in_row(counts.allocator, self._draws([self._unknown_visitor]), 0)
        super().__init__(name, counts, budget, allocator)
        if self._uses_context and self._active and refit:
            most = min(_AHEAD_CONTEXTS, _AHEAD_CELLS // len(counts.index.ads))
            self._ahead = self._compute(self.requested.commonest(most))
        self._computed = dict(self._ahead)
        self._active_ads = counts.index.active_ads
        self._token = object()
        """Marks its rows in `requested`. Using `self` would keep an old snapshot alive."""
        if self._holdout_per_mille and self._active:
            self._held_out_row = self._row(self._active[True].chances, 0)
        self.contexts_bytes = self._bytes_of(len(self._ahead))

    def select_one(self, request: Request, rng: Rng) -> Selection | None:
        requested, context = self.requested, request.context
        try:
            key = requested.raw_key(context) if context else self._unknown_visitor
        except KeyError:
            key = tuple(map(context.get, requested.features))  # type: ignore[union-attr]
        try:
            # Tracked keys are normalised, so a raw key that matches one can skip `key_of`.
            tracked = requested.unreported.get(key)
        except TypeError:  # A value is a list or an object.
            tracked = None
        if tracked is not None and tracked.row_owner is self._token:
            tracked.requests += 1
            row = tracked.row
        else:
            row = self._look_up(request, key if tracked else requested.key_of(context))
        if row is None:
            # Queue it before assigning its holdout group, which must be drawn only once.
            return None
        held_out, id_suffix = (
            self._assign_group(request, rng) if self._holdout_per_mille else (False, "")
        )
        each, cumulative, first, end = self._held_out_row if held_out else row
        if self._sticky and (race := self._race(self._active[held_out], request)):
            won = first + race.winner(each[first:end])
        else:
            won = bisect_right(cumulative, rng.random(), first, end)
        return Selection(next(rng.ids) + id_suffix, self._active_ads[won - first], each[won])

    def cached_context(self, request: Request) -> Snapshot | None:
        self.requested.track(key := self.requested.key_of(request.context))
        if (key := self._known(key)) == self._unknown_visitor:
            return self
        self.requested.recent[key] += 1
        if key in self._computed or not self._active:
            return self._snapshot_of(key)
        if len(self._wanted) < _MAX_WANTED:
            self._wanted[key] = None
        return None

    def compute_context(self, request: Request) -> Snapshot:
        key = self._known(self.requested.key_of(request.context))
        if key not in self._computed:
            self._wanted.pop(key, None)
            keys = [key, *islice(self._wanted, _CELLS_A_STEP // len(self.counts.index.ads))]
            for each in keys[1:]:
                del self._wanted[each]
            self._make_room(len(keys))
            self._computed |= self._compute(keys)
        return self._snapshot_of(key)

    def warm_up_like(self, last: Snapshot) -> None:
        super().warm_up_like(last)
        if isinstance(last, SegmentedSnapshot):
            used = [key for key, each in last._in_context.copy().items() if each.uses_precomputed]
            most = _WARMED_ADS // (len(self.counts.index.ads) + 4 * OVERHEAD_ADS)
            for key in islice(filter(self._computed.__contains__, used), most):
                self._in_context[key] = self._new_snapshot(key)
                self._in_context[key].warm_up()

    def forget(self) -> None:
        super().forget()
        self._computed, self._in_context, self._wanted = dict(self._ahead), {}, {}
        self._token = object()

    def _look_up(self, request: Request, key: Key) -> Row | None:
        """Return the context's chances and count its request, if they are worked out."""
        if (tracked := self.requested.unreported.get(key)) and tracked.row_owner is self._token:
            tracked.requests += 1
            return tracked.row
        if not (computed := self._computed.get(known := key)):
            computed = self._computed.get(known := self._known(key))
        if computed:
            batch, number = computed
            row = self._row(batch.chances, number)
            self.requested.recent[known] += 1
        elif not self._active:
            self.requested.track(key)
            raise self._no_ads(request)
        elif known == self._unknown_visitor:
            row = self._row(self._active[False].chances, 0)
        else:
            return None
        if tracked := self.requested.track(key):
            tracked.row_owner, tracked.row = self._token, row
        return row

    def _row(self, chances: Chances, number: int) -> Row:
        ads = len(self._active_ads)
        return chances.each, chances.cumulative, number * ads, (number + 1) * ads

    def _known(self, key: Key) -> Key:
        """The key without the values that the model has never seen."""
        if self._uses_context and self._segments:
            return self._segments.index.known(key)
        return self._unknown_visitor

    def _draws(self, keys: Sequence[Key]) -> Shapes:
        assert self._segments
        alpha, beta = self._segments.worth.draws(self._segments.index.values_of(keys))
        if self._columns is None:
            return alpha, beta
        return alpha.take(self._columns, axis=1), beta.take(self._columns, axis=1)

    def _compute(self, keys: Sequence[Key]) -> dict[Key, _Computed]:
        if not keys:
            return {}
        draws = self._draws(keys)
        chances = chances_of_rows(self.allocator.among_each(draws, self.counts.index.active))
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
            allocator = _in_row(self.allocator, self._draws([key]), 0)
            return _OneContext(self.name, self.counts, self._budget, allocator)
        batch, number = self._computed[key]
        each, cumulative, first, end = self._row(batch.chances, number)
        chances = Chances(each[first:end], cumulative[first:end], frozenset())
        allocator = _in_row(self.allocator, batch.draws, number)
        return _OneContext(self.name, self.counts, self._budget, allocator, chances)

    def _make_room(self, contexts: int) -> None:
        if max(len(self._computed), len(self._in_context)) > _MAX_CONTEXTS:
            self.forget()
        self.requested.expire()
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


def _in_row(allocator: Allocator, draws: Shapes, row: int) -> Allocator:
    return allocator.with_draws(draws[0][row], draws[1][row])
