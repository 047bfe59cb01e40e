"""Writes books: from the journal, or from rows that were counted elsewhere."""

import math
import os
import time
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import numpy as np

from consumer import limits
from consumer.ledger import orders
from consumer.ledger.history import History, combined
from consumer.ledger.names import plain_name
from consumer.ledger.orders import Orders
from consumer.ledger.periods import rolled_up
from consumer.ledger.rows import NO_ROWS, Integers, Rows, concatenate
from consumer.store.books import (
    TALLIES_A_BOOK,
    Book,
    NewOrders,
    Rewrite,
    TallySet,
    slot_bytes,
    slots_in,
    split,
)
from consumer.store.catalog import Catalog
from consumer.store.journal import NONCE, Checkpoint
from consumer.store.ledger import ChangedError, Ledger
from consumer.store.scripts import script
from consumer.store.shard import Shard

_NO_ENTRIES = Checkpoint(0, b"")
_BOOKS_A_CALL, _BYTES_A_CALL = 20, 200_000
_CAMPAIGNS_A_ROUND = 500

_Heads = dict[bytes, bytes]
"""The nonce of each book's head, by the book's first slot."""


def fold(ledger: Ledger, catalog: Catalog, now_s: int | None = None) -> None:
    """Move the journal's lines into books. Raises ChangedError if another process interferes.

    It may be cut off at any point: each book says how much of the journal it holds.
    """
    shard, now_s = ledger.shard, now_s or int(time.time())
    ledger.read({})
    checkpoint = ledger.journal.checkpoint
    if checkpoint.end == ledger.journal.start:
        return
    campaigns = list(ledger.campaigns(ledger.journal.slots()))
    heads: _Heads = {}
    for first in range(0, len(campaigns), _CAMPAIGNS_A_ROUND):
        cuts_s = catalog.cuts_s(campaigns[first : first + _CAMPAIGNS_A_ROUND])
        heads |= _fold_campaigns(ledger, cuts_s, checkpoint, now_s)
    if not script("shard", "trim").run(
        shard.server, shard.keys, *checkpoint, *chain(*heads.items())
    ):
        raise ChangedError


def adopt(
    shard: Shard, campaign: str, history: History, closed_ms: int, *, undated: bool = False
) -> TallySet:
    """Store rows, rolled up already, as a closed set, and return its tallies with no context.

    If it has no cells, running it again only finishes the job. The rarest cells go to their ads
    if they are more than a campaign can have.
    """
    history = combined([history])
    ads = list(dict.fromkeys(map(plain_name, history.names)))
    arguments: list[Any] = [campaign, closed_ms, int(undated), os.urandom(NONCE), *ads]
    slots = slots_in(script("shard", "slots", "adopt").run(shard.server, shard.keys, *arguments))
    of_ads = _new_set(closed_ms, undated, ads, slots)
    of_cells = _new_set(closed_ms, undated, *_adopt_cells(shard, of_ads, _commonest_cells(history)))
    place_of = {name: place for place, name in enumerate(ads + of_cells.names)}
    places = [place_of.get(name) or place_of[plain_name(name)] for name in history.names]
    tallies, edges = np.array(places, np.int64), np.array([0, len(ads), len(place_of)])
    rows = dict(split(history.rows._replace(tally=tallies[history.rows.tally]), edges))
    sold = dict(split(history.orders._replace(tally=tallies[history.orders.tally]), edges))
    for number, each in enumerate((of_ads, of_cells)):
        own = rows.get(number, NO_ROWS), sold.get(number, orders.NO_ORDERS)
        for book, its_rows, its_orders in each.by_book(*own):
            in_order, new = its_rows.summed(), NewOrders(its_orders.summed().thinned(), [])
            _try_write(shard, _NO_ENTRIES, [book.rewritten(in_order, in_order, [], 0, new)])
    return of_ads


def _new_set(closed_ms: int, undated: bool, names: list[bytes], slots: Integers) -> TallySet:
    books = [Book.parse(first, None) for first in slots[::TALLIES_A_BOOK].tolist()]
    return TallySet(closed_ms, undated, names, slots, books)


def _commonest_cells(history: History) -> list[bytes]:
    names, rows, _ = history
    ordered = (names[at] for at in (-rows.by_tally(len(names))[0]).argsort(kind="stable").tolist())
    cells = (name for name in ordered if name != plain_name(name))
    return list(islice(cells, 2 * limits.CELLS_PER_CAMPAIGN))


def _adopt_cells(shard: Shard, ads: TallySet, names: list[bytes]) -> tuple[list[bytes], Integers]:
    """Return those that the shard had room for, and their slots."""
    slot_of = dict(zip(ads.names, map(slot_bytes, ads.slots.tolist()), strict=True))
    add_page, slots = script("shard", "slots", "adopt_page"), list[int]()
    for at in range(0, len(names), TALLIES_A_BOOK):
        own = ((name, plain_name(name)) for name in names[at : at + TALLIES_A_BOOK])
        cells = [slot_of[ad] + name.removeprefix(ad) for name, ad in own]
        owner = slot_of[ads.names[0]]
        if not (page := add_page.run(shard.server, shard.keys, owner, os.urandom(NONCE), *cells)):
            break
        slots += range(first := int.from_bytes(page, "little"), first + len(cells))
    return names[: len(slots)], np.array(slots, np.int64)


def drop_rows(
    ledger: Ledger, folded: TallySet, until_s: float = math.inf, *, with_orders: bool = True
) -> None:
    """Delete the rows that start before a time, from a set that has none in the journal."""
    for book in folded.books:
        rows = concatenate(ledger.segments(book.sizes).values())
        dropped = rows.start_s < until_s
        loss, rest = rows.where(dropped).negated(), rows.where(~dropped)
        sold = orders.concatenate(ledger.order_segments(book.order_sizes).values())
        new = NewOrders(sold.where(sold.start_s >= until_s), [*book.order_sizes])
        rewrite = book.rewritten(
            loss, rest, [*book.sizes], book.journal_end, new if with_orders else None
        )
        _write(ledger.shard, _NO_ENTRIES, [rewrite])


def _fold_campaigns(
    ledger: Ledger, cuts_s: dict[str, list[int]], checkpoint: Checkpoint, now_s: int
) -> _Heads:
    """Return the books that hold lines of the journal, from this fold or one that was cut off."""
    start = ledger.journal.start
    found = ledger.read(dict.fromkeys(cuts_s, 0), checkpoint.end, with_delays=True)
    sets = [(each.with_delays_in_books(now_s), cuts_s[c]) for c in found for each in found[c]]
    gains = [
        (*own, cuts)
        for each, cuts in sets
        for own in each.by_book(each.recent, each.recent_orders.orders())
    ]
    books = (book for each, _ in sets for book in each.books if book.journal_end > start)
    earlier = {slot_bytes(book.first_slot): book.nonce for book in books}
    return earlier | _write(ledger.shard, checkpoint, _rewritten(ledger, gains, checkpoint, now_s))


def _rewritten(
    ledger: Ledger,
    gains: list[tuple[Book, Rows, Orders, list[int]]],
    checkpoint: Checkpoint,
    now_s: int,
) -> Iterator[Rewrite]:
    for first in range(0, len(gains), _BOOKS_A_CALL):
        some = [
            (book, gain := rows.summed(), sold, cuts_s, book.segments_to_merge(gain.size))
            for book, rows, sold, cuts_s in gains[first : first + _BOOKS_A_CALL]
        ]
        stored = ledger.segments(each for *_, replaced in some for each in replaced)
        for book, gain, sold, cuts_s, replaced in some:
            rows = concatenate([*map(stored.pop, replaced), gain])
            new = _with_earlier(ledger, book, sold, now_s, cuts_s) if sold.length else None
            yield book.rewritten(
                gain, rolled_up(rows, now_s, cuts_s), replaced, checkpoint.end, new
            )


def _with_earlier(
    ledger: Ledger, book: Book, gain: Orders, now_s: int, cuts_s: list[int]
) -> NewOrders:
    """A withdrawal rolls up only together with its conversion, or it could cancel another."""
    replaced = book.order_segments_to_merge(gain.length)
    both = orders.concatenate([*ledger.order_segments(replaced).values(), gain])
    coarse = both.coarsened(now_s, cuts_s)
    if (both.withdrawn() & (coarse.resolution > both.resolution)).any():
        older = ledger.order_segments(at for at in book.order_sizes if at not in replaced)
        coarse = orders.concatenate([*older.values(), both]).coarsened(now_s, cuts_s)
        replaced = [*book.order_sizes]
    return NewOrders(coarse.summed().thinned(), replaced)


def _write(shard: Shard, checkpoint: Checkpoint, books: Iterable[Rewrite]) -> _Heads:
    heads: _Heads = {}
    for some in _in_calls(books):
        if not _try_write(shard, checkpoint, some):
            raise ChangedError
        heads |= {each.first_slot: each.head[:NONCE] for each in some}
    return heads


def _in_calls(books: Iterable[Rewrite]) -> Iterator[list[Rewrite]]:
    """Keep each script short, as it blocks Redis."""
    some: list[Rewrite] = []
    size = 0
    for book in books:
        some.append(book)
        size += sum(map(len, book))
        if size >= _BYTES_A_CALL or len(some) >= _BOOKS_A_CALL:
            yield some
            some, size = [], 0
    if some:
        yield some


def _try_write(shard: Shard, checkpoint: Checkpoint, books: list[Rewrite]) -> bool:
    return bool(script("shard", "books").run(shard.server, shard.keys, *checkpoint, *chain(*books)))
