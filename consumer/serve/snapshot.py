"""The selector: a campaign's counts at one moment, and the selections that follow from them.

It does no I/O, and what it answers never changes. It only remembers what it has worked out.
"""

from array import array
from bisect import bisect_right
from collections.abc import Generator, Hashable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat
from random import Random
from typing import Any
from weakref import ref

import numpy as np
from xxhash import xxh3_64_intdigest

from consumer.caching import cached_property
from consumer.errors import SelectionError
from consumer.policies import Odds
from consumer.policies.grid import Indices
from consumer.policies.lottery import FEW_ADS, Chances, Lottery
from consumer.policies.race import Race, keys_of
from consumer.policies.slates import MOST_EXCLUDED, Group
from consumer.serve.eligible import named, no_eligible_ads
from consumer.serve.tables import Tables, tables_of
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


class Dice:
    """A thread's sources of chance."""

    def __init__(self, seed: int | None = None) -> None:
        self.random = Random(seed).random
        self.rng = np.random.default_rng(seed)
        self.ids = ids.new_ids()


class CacheBudget:
    """Bounds the memory of all that snapshots remember: when it is spent, they all forget."""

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


@dataclass(slots=True)
class Order:
    """A request whose slots are being filled. Ads go by their place in its lottery."""

    lottery: Lottery
    chances: Chances
    left_out: set[int]
    slots: int
    mark: str
    selections: list[Selection]
    race: Race | None
    """Takes the place of the dice, for a user of a sticky campaign."""

    def add(self, place: int, probability: float, dice: Dice) -> None:
        ad = self.lottery.ads[place]
        self.selections.append(Selection(next(dice.ids) + self.mark, ad, probability))
        self.left_out.add(place)
        self.slots -= 1


class Snapshot:
    """For one thread, once it is made. Its generators pause whenever they have worked a while.

    `odds` take the place of the counts' own. `chances` are theirs among the active ads, if known.
    """

    ahead_bytes = 0
    """The size of what it worked out for contexts as it was made."""

    def __init__(
        self,
        name: str,
        counts: Counts,
        budget: CacheBudget,
        odds: Odds | None = None,
        chances: Chances | None = None,
    ) -> None:
        self._compact: tuple[array[float], tuple[Any, ...]] | None = None
        """The only lottery, in few cache lines: its cumulative chances, and each ad and its own."""
        self.name = name
        self.counts = counts
        self.odds = odds or counts.odds
        self.cached_bytes = 0
        self.used_tables = False
        self._budget = budget
        self._holdout_per_mille = counts.record.campaign.rules.holdout_per_mille
        self._sticky = counts.record.campaign.rules.sticky
        self._lotteries: dict[Hashable, Lottery] = {}
        self._seen_once: set[int] = set()
        self._tables: Tables | None = None
        self._building: Iterator[None] | None = None
        self._worked_ads = 0
        index = counts.index
        sides = (False, True) if self._holdout_per_mille else (False,)
        self._active = [
            self._lottery(index.active_ads, index.active, held_out, None if held_out else chances)
            for held_out in (sides if index.active_ads else ())
        ]
        """The lottery among the active ads, for the policy's side and for the holdout's."""
        is_plain = odds is None and len(self._active) == 1 and not self._sticky
        if is_plain and len(index.active) <= _COMPACT_ADS:
            each, cumulative, _ = self._active[0].chances
            outcomes = tuple(chain(*zip(index.active_ads, each.tolist(), strict=True)))
            self._compact = array("d", cumulative), outcomes

    def select_one(self, request: Request, dice: Dice) -> Selection | None:
        """Answer a request with no `ads`, `exclude` or `count`, unless its context has to wait.

        Raises SelectionError.
        """
        if self._compact:
            edges, outcomes = self._compact
            at = 2 * bisect_right(edges, dice.random())
            return Selection(next(dice.ids), outcomes[at], outcomes[at + 1])
        held_out, mark = self._side(request, dice) if self._holdout_per_mille else (False, "")
        if not self._active:
            raise self._no_ads(request)
        lottery = self._active[held_out]
        each, cumulative, _ = lottery.chances
        if self._sticky and (race := self._race(lottery, request)):
            won = race.winner(each)
        else:
            won = bisect_right(cumulative, dice.random())
        return Selection(next(dice.ids) + mark, lottery.ads[won], each[won])

    def current(self) -> "Snapshot":
        return self

    def for_request(self, request: Request) -> "Snapshot | None":
        """Return the snapshot of the request's context. None means: `work_out`."""
        return self

    def work_out(self, request: Request) -> "Snapshot":
        return self

    def order(self, request: Request, dice: Dice) -> Order | None:
        """Start on any request. None means: `build_tables`, then ask again.

        Raises SelectionError if no ad is eligible.
        """
        left_out: set[int] = set()
        held_out, mark = self._side(request, dice) if self._holdout_per_mille else (False, "")
        if request.ads is None:
            lottery = self._active[held_out] if self._active else None
            if request.exclude:
                places = map(self.counts.index.active_places.get, map(str, request.exclude))
                left_out = {place for place in places if place is not None}
        elif not (lottery := self._lotteries.get(key := (request.ads, request.exclude, held_out))):
            ads, rows = named(self.counts.index, request)
            if ads and self._needs_tables(len(ads)):
                return None
            if ads:
                lottery = self._lottery(ads, rows, held_out)
                self._remember(key, lottery, len(request.ads) + len(request.exclude or ()))
        if lottery is None or len(left_out) == len(lottery.ads):
            raise self._no_ads(request)
        slots = min(request.count or 1, len(lottery.ads) - len(left_out))
        race = self._race(lottery, request) if self._sticky else None
        return Order(lottery, lottery.chances, left_out, slots, mark, [], race)

    def fill_quickly(self, order: Order, dice: Dice) -> frozenset[int] | None:
        """Fill the slots that need no new chances. Return what the next one needs, if any."""
        while order.slots:
            if isinstance(
                found := order.lottery.narrowed(order.left_out, order.chances), frozenset
            ):
                return found
            order.chances = found
            if order.race:
                won, probability = order.race.draw(found, order.left_out)
            else:
                won, probability = found.draw(order.left_out, dice.random)
            order.add(won, probability, dice)
        return None

    def fill(self, order: Order, dice: Dice) -> Iterator[None]:
        while (needed := self.fill_quickly(order, dice)) is not None:
            if self._needs_tables(len(order.lottery.ads)):
                yield from self.build_tables()
            contenders = self._tables.contenders if self._tables and self.used_tables else None
            if contenders and order.race and self._suits_slates(order):
                won = yield from contenders.fill(order.race.distances, order.left_out, order.slots)
                for place, probability in won:
                    order.add(place, probability, dice)
                return
            self._budget.spend(self, 1000 + 16 * len(order.lottery.ads) + 80 * len(needed))
            order.chances = order.lottery.prepare(needed)
            if order.slots > 1:
                yield

    def fills_in_bulk(self, order: Order) -> bool:
        """Whether the order needs new chances, and `fill_all` is the quickest way to them."""
        return (
            self._suits_slates(order)
            and order.race is None
            and (order.slots > 1 or not order.lottery.rescales_without(order.left_out))
            and self._groups is not None
            and (self._tables is None or self._tables.slates is not None)
        )

    def fill_all(self, orders: list[Order], dice: Dice) -> Iterator[None]:
        """Fill orders that have the same number of slots to go."""
        if (slates := (yield from self.build_tables()).slates) is None:
            for order in orders:
                yield from self.fill(order, dice)
                yield
            return
        most, ads = max(len(order.left_out) for order in orders), orders[0].lottery.ads
        padded = [[*o.left_out, *repeat(slates.nobody, most - len(o.left_out))] for o in orders]
        excluded = np.array(padded, np.intp).reshape(len(orders), most)
        for won, chances in slates.fill(excluded, orders[0].slots, dice.rng):
            for order, place, chance, new_id in zip(
                orders, won.tolist(), chances.tolist(), dice.ids, strict=False
            ):
                order.selections.append(Selection(new_id + order.mark, ads[place], chance))
            yield

    def warm_up(self) -> None:
        """Build now what narrowed requests would otherwise have to wait for."""
        for _ in self._work_out_tables():
            pass

    def warm_up_like(self, last: "Snapshot") -> None:
        if last.used_tables:
            self.warm_up()

    def forget(self) -> None:
        """Keep only what a plain request needs."""
        self._lotteries, self._tables, self.cached_bytes, self.used_tables = {}, None, 0, False
        self._worked_ads = 0
        self.odds.use_grid(None)
        for lottery in self._active:
            lottery.forget()

    @cached_property
    def _groups(self) -> list[Group] | None:
        """None where slates are of no use."""
        active = self.counts.index.active
        return self.odds.groups_of(active) if len(active) > FEW_ADS else None

    def _suits_slates(self, order: Order) -> bool:
        excluded = len(order.left_out) - len(order.selections)
        return order.lottery is (self._active and self._active[0]) and excluded <= MOST_EXCLUDED

    def _needs_tables(self, ads: int) -> bool:
        """Count work on this many ads. Tables are due once such work has cost as much as they.

        They alter chances slightly, so a sticky campaign always uses them, on every worker.
        """
        self._worked_ads += ads + OVERHEAD_ADS
        due = self._worked_ads > 4 * (len(self.counts.index.ads) + 4 * OVERHEAD_ADS)
        return not self.used_tables and (
            due or self._sticky or ads > _QUICK_ADS or self._tables is not None
        )

    def build_tables(self) -> Generator[None, None, Tables]:
        """Whoever needs them first starts the work, and all who need them share it."""
        while (tables := self._tables) is None:
            self._building = self._building or self._work_out_tables()
            if next(self._building, "done") == "done":
                self._building = None
            else:
                yield
        if not self.used_tables:
            self._budget.spend(self, tables.size_bytes)
            self._tables, self.used_tables = tables, True
            self.odds.use_grid(tables.grid)
        return tables

    def _work_out_tables(self) -> Iterator[None]:
        active = self.counts.index.active
        self._tables = yield from tables_of(self.odds, active, self._groups, self._sticky)

    def _remember(self, key: Hashable, lottery: Lottery, names: int) -> None:
        """A long list is kept only when it comes again, as most never do."""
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
        divide = self.odds.held_out if held_out else self.odds.among
        lottery = Lottery(ads, rows, divide, self.odds.is_even(held_out), chances)
        if self._sticky:
            index = self.counts.index
            counted = map(index.record.merges.get, ads, ads)
            lottery.keys = index.active_keys if ads is index.active_ads else keys_of(counted)
        return lottery

    def _race(self, lottery: Lottery, request: Request) -> Race | None:
        return None if (user := request.visitor) is None else Race(lottery.keys, self.name, user)

    def _side(self, request: Request, dice: Dice) -> tuple[bool, str]:
        """Whether the request is held out, and the mark that says so in its ids."""
        if (user := request.visitor) is None:
            lot = int(dice.random() * 1000)
        else:
            lot = xxh3_64_intdigest(f"{self.name}\0{user}".encode()) % 1000
        held_out = lot < self._holdout_per_mille
        return held_out, ids.MARK + ids.group(self._holdout_per_mille, held_out=held_out)

    def _no_ads(self, request: Request) -> SelectionError:
        return no_eligible_ads(self.name, self.counts.index, request)
