"""A campaign's counts at one moment, and the selections that follow from them.

`select_one` answers a plain request. Any other takes `start_draft`, and then one of the `fill`
methods. A snapshot does no I/O and never changes its chances, but it caches those that it computes.
"""

from array import array
from bisect import bisect_right
from collections.abc import Generator, Hashable, Iterator
from itertools import chain, repeat
from typing import Any
from weakref import ref

import numpy as np
from xxhash import xxh3_64_intdigest

from consumer.caching import cached_property
from consumer.errors import SelectionError
from consumer.policies import Allocator
from consumer.policies.grid import Indices
from consumer.policies.lottery import FEW_ADS, Chances, Lottery
from consumer.policies.race import Race, keys_of
from consumer.policies.slates import MOST_EXCLUDED, Group
from consumer.serve.draft import Draft, Rng
from consumer.serve.eligible import eligible_ads, no_eligible_ads
from consumer.serve.precomputed import Precomputed, precompute_steps
from consumer.views.counts import Counts
from consumer.wire import ids
from consumer.wire.selections import Request, Selection

_CACHE_BYTES = 128 * 1024 * 1024
_KEPT_LOTTERIES = 2000
_COMPACT_ADS = 100
OVERHEAD_ADS = 100
"""Working out any chances at all costs as much as this many more ads."""
_QUICK_ADS = 2000
"""The chances among more ads than this take too long without a grid."""


class CacheBudget:
    """Bounds the memory of all snapshots' caches together. When it is spent, all are emptied."""

    def __init__(self) -> None:
        self._spent_bytes = 0
        self._spenders: set[ref[Snapshot]] = set()
        """Not a WeakSet, which can raise when the refresher's thread drops a snapshot."""

    def spend(self, snapshot: "Snapshot", size_bytes: int) -> None:
        if self._spent_bytes + size_bytes > _CACHE_BYTES:
            alive = [spender for each in self._spenders.copy() if (spender := each())]
            self._spent_bytes = sum(spender.cached_bytes for spender in alive)
            if self._spent_bytes + size_bytes > _CACHE_BYTES * 3 // 4:
                for spender in alive:
                    spender.forget()
                self._spenders.clear()
                self._spent_bytes = 0
        self._spent_bytes += size_bytes
        snapshot.cached_bytes += size_bytes
        self._spenders.add(ref(snapshot, self._spenders.discard))


class Snapshot:
    """Once built, it is for one thread. Its generators yield often, so that others get a turn.

    `allocator` overrides that of `counts`. `chances` are the active ads', if already known.
    """

    contexts_bytes = 0
    """The size of the chances that were computed for contexts while it was built."""

    def __init__(
        self,
        name: str,
        counts: Counts,
        budget: CacheBudget,
        allocator: Allocator | None = None,
        chances: Chances | None = None,
    ) -> None:
        self._compact: tuple[array[float], tuple[Any, ...]] | None = None
        """The fast path of a small campaign with no holdout, packed into few cache lines: the
        cumulative chances, and the flat tuple (ad 0, its chance, ad 1, its chance, ...)."""
        self.name = name
        self.counts = counts
        self.allocator = allocator or counts.allocator
        self.cached_bytes = 0
        self.uses_precomputed = False
        self._budget = budget
        self._holdout_per_mille = counts.record.campaign.rules.holdout_per_mille
        self._sticky = counts.record.campaign.rules.sticky
        self._lotteries: dict[Hashable, Lottery] = {}
        self._seen_once: set[int] = set()
        self._precomputed: Precomputed | None = None
        self._building: Iterator[None] | None = None
        self._cost_so_far = 0
        """Of computing chances without `_precomputed`, counted in ads."""
        index = counts.index
        sides = (False, True) if self._holdout_per_mille else (False,)
        self._active = [
            self._lottery(index.active_ads, index.active, held_out, None if held_out else chances)
            for held_out in (sides if index.active_ads else ())
        ]
        """The active ads' lotteries, indexed by whether a request is held out."""
        is_plain = allocator is None and len(self._active) == 1 and not self._sticky
        if is_plain and len(index.active) <= _COMPACT_ADS:
            each, cumulative, _ = self._active[0].chances
            outcomes = tuple(chain(*zip(index.active_ads, each.tolist(), strict=True)))
            self._compact = array("d", cumulative), outcomes

    def select_one(self, request: Request, rng: Rng) -> Selection | None:
        """Answer a request with no `ads`, `exclude` or `count`, without queueing.

        Returns None if its context's chances are not computed yet. Raises SelectionError.
        """
        if self._compact:
            edges, outcomes = self._compact
            at = 2 * bisect_right(edges, rng.random())
            return Selection(next(rng.ids), outcomes[at], outcomes[at + 1])
        held_out, id_suffix = (
            self._assign_group(request, rng) if self._holdout_per_mille else (False, "")
        )
        if not self._active:
            raise self._no_ads(request)
        lottery = self._active[held_out]
        each, cumulative, _ = lottery.chances
        if self._sticky and (race := self._race(lottery, request)):
            won = race.winner(each)
        else:
            won = bisect_right(cumulative, rng.random())
        return Selection(next(rng.ids) + id_suffix, lottery.ads[won], each[won])

    def current(self) -> "Snapshot":
        """Itself. `Scheduled`, which stands in for a snapshot, may return a later one."""
        return self

    def cached_context(self, request: Request) -> "Snapshot | None":
        """The snapshot for the request's context, or None if `compute_context` must build it."""
        return self

    def compute_context(self, request: Request) -> "Snapshot":
        """Build the snapshot for the request's context. Without features, one serves them all."""
        return self

    def start_draft(self, request: Request, rng: Rng) -> Draft | None:
        """Find a request's eligible ads. Returns None if `precompute` has to run first.

        Raises SelectionError if no ad is eligible.
        """
        left_out: set[int] = set()
        held_out, id_suffix = (
            self._assign_group(request, rng) if self._holdout_per_mille else (False, "")
        )
        if request.ads is None:
            lottery = self._active[held_out] if self._active else None
            if request.exclude:
                places = map(self.counts.index.active_places.get, map(str, request.exclude))
                left_out = {place for place in places if place is not None}
        elif not (lottery := self._lotteries.get(key := (request.ads, request.exclude, held_out))):
            ads, rows = eligible_ads(self.counts.index, request)
            if ads and self._should_precompute(len(ads)):
                return None
            if ads:
                lottery = self._lottery(ads, rows, held_out)
                self._remember(key, lottery, len(request.ads) + len(request.exclude or ()))
        if lottery is None or len(left_out) == len(lottery.ads):
            raise self._no_ads(request)
        slots = min(request.count or 1, len(lottery.ads) - len(left_out))
        race = self._race(lottery, request) if self._sticky else None
        return Draft(lottery, lottery.chances, left_out, slots, id_suffix, [], race)

    def fill_from_cache(self, draft: Draft, rng: Rng) -> frozenset[int] | None:
        """Fill slots while their chances are cached.

        Returns None once all are filled, or else the places that the next chances must leave out.
        """
        while draft.slots:
            found = draft.lottery.narrowed(draft.left_out, draft.chances)
            if isinstance(found, frozenset):
                return found
            draft.chances = found
            if draft.race:
                won, probability = draft.race.draw(found, draft.left_out)
            else:
                won, probability = found.draw(draft.left_out, rng.random)
            draft.add(won, probability, rng)
        return None

    def fill(self, draft: Draft, rng: Rng) -> Iterator[None]:
        """Fill every slot, computing new chances where they are needed."""
        while (needed := self.fill_from_cache(draft, rng)) is not None:
            if self._should_precompute(len(draft.lottery.ads)):
                yield from self.precompute()
            precomputed = self._precomputed if self.uses_precomputed else None
            contenders = precomputed.contenders if precomputed else None
            if contenders and draft.race and self._suits_slates(draft):
                won = yield from contenders.fill(draft.race.distances, draft.left_out, draft.slots)
                for place, probability in won:
                    draft.add(place, probability, rng)
                return
            self._budget.spend(self, 1000 + 16 * len(draft.lottery.ads) + 80 * len(needed))
            draft.chances = draft.lottery.prepare(needed)
            if draft.slots > 1:
                yield

    def fills_in_bulk(self, draft: Draft) -> bool:
        """Whether the draft needs new chances, and `fill_in_bulk` is the quickest way to them."""
        return (
            self._suits_slates(draft)
            and draft.race is None
            and (draft.slots > 1 or not draft.lottery.rescales_without(draft.left_out))
            and self._groups is not None
            and (self._precomputed is None or self._precomputed.slates is not None)
        )

    def fill_in_bulk(self, drafts: list[Draft], rng: Rng) -> Iterator[None]:
        """Fill many drafts at once. They must have the same number of slots left."""
        if (slates := (yield from self.precompute()).slates) is None:
            for draft in drafts:
                yield from self.fill(draft, rng)
                yield
            return
        most, ads = max(len(draft.left_out) for draft in drafts), drafts[0].lottery.ads
        padded = [[*d.left_out, *repeat(slates.nobody, most - len(d.left_out))] for d in drafts]
        excluded = np.array(padded, np.intp).reshape(len(drafts), most)
        for won, chances in slates.fill(excluded, drafts[0].slots, rng.numpy):
            for draft, place, chance, new_id in zip(
                drafts, won.tolist(), chances.tolist(), rng.ids, strict=False
            ):
                draft.selections.append(Selection(new_id + draft.id_suffix, ads[place], chance))
            yield

    def warm_up(self) -> None:
        """Precompute now, before it is served, so that no request has to wait for that."""
        for _ in self._precompute_steps():
            pass

    def warm_up_like(self, last: "Snapshot") -> None:
        if last.uses_precomputed:
            self.warm_up()

    def forget(self) -> None:
        """Empty the caches, and keep only what a plain request needs."""
        self._lotteries, self._precomputed, self.uses_precomputed = {}, None, False
        self.cached_bytes = self._cost_so_far = 0
        self.allocator.use_grid(None)
        for lottery in self._active:
            lottery.forget()

    @cached_property
    def _groups(self) -> list[Group] | None:
        """The groups that `Slates` draws from, or None if this campaign cannot use it."""
        active = self.counts.index.active
        return self.allocator.groups_of(active) if len(active) > FEW_ADS else None

    def _suits_slates(self, draft: Draft) -> bool:
        excluded = len(draft.left_out) - len(draft.selections)
        return draft.lottery is (self._active and self._active[0]) and excluded <= MOST_EXCLUDED

    def _should_precompute(self, ads: int) -> bool:
        """Add the cost of computing chances among `ads`, and say whether to precompute instead.

        That pays once such work has cost as much as precomputing would. It alters the chances
        slightly, so a sticky campaign always precomputes, for all its workers to agree.
        """
        self._cost_so_far += ads + OVERHEAD_ADS
        due = self._cost_so_far > 4 * (len(self.counts.index.ads) + 4 * OVERHEAD_ADS)
        return not self.uses_precomputed and (
            due or self._sticky or ads > _QUICK_ADS or self._precomputed is not None
        )

    def precompute(self) -> Generator[None, None, Precomputed]:
        """Build the grid and put it to use. Tasks that call this at once share the one build."""
        while (precomputed := self._precomputed) is None:
            self._building = self._building or self._precompute_steps()
            if next(self._building, "done") == "done":
                self._building = None
            else:
                yield
        if not self.uses_precomputed:
            self._budget.spend(self, precomputed.size_bytes)
            self._precomputed, self.uses_precomputed = precomputed, True
            self.allocator.use_grid(precomputed.grid)
        return precomputed

    def _precompute_steps(self) -> Iterator[None]:
        active = self.counts.index.active
        self._precomputed = yield from precompute_steps(
            self.allocator, active, self._groups, self._sticky
        )

    def _remember(self, key: Hashable, lottery: Lottery, names: int) -> None:
        """Cache a request's lottery. One for a long list is cached only on its second request."""
        if len(self._seen_once) >= _KEPT_LOTTERIES:
            self._seen_once.clear()
        if names > FEW_ADS and (digest := hash(key)) not in self._seen_once:
            self._seen_once.add(digest)
            return
        if len(self._lotteries) >= _KEPT_LOTTERIES:
            del self._lotteries[next(iter(self._lotteries))]
        self._budget.spend(self, 1500 + 100 * names)
        self._lotteries[key] = lottery

    def _lottery(
        self, ads: list[str], rows: Indices, held_out: bool, chances: Chances | None = None
    ) -> Lottery:
        divide = self.allocator.held_out if held_out else self.allocator.among
        lottery = Lottery(ads, rows, divide, self.allocator.is_even(held_out), chances)
        if self._sticky:
            index = self.counts.index
            counted = map(index.record.merges.get, ads, ads)
            lottery.keys = index.active_keys if ads is index.active_ads else keys_of(counted)
        return lottery

    def _race(self, lottery: Lottery, request: Request) -> Race | None:
        return None if (user := request.visitor) is None else Race(lottery.keys, self.name, user)

    def _assign_group(self, request: Request, rng: Rng) -> tuple[bool, str]:
        """Return whether the request is held out, and the suffix that says so in its ids."""
        if (user := request.visitor) is None:
            bucket = int(rng.random() * 1000)
        else:
            bucket = xxh3_64_intdigest(f"{self.name}\0{user}".encode()) % 1000
        held_out = bucket < self._holdout_per_mille
        return held_out, ids.MARK + ids.group(self._holdout_per_mille, held_out=held_out)

    def _no_ads(self, request: Request) -> SelectionError:
        return no_eligible_ads(self.name, self.counts.index, request)
