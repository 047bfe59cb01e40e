"""Remembers what was made of each segment of the ledger. A segment never changes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from consumer.store.books import TALLIES_A_BOOK, Book, Segment, TallySet
from consumer.store.ledger import Ledger
from consumer.views.sums import Lens

_T = TypeVar("_T")
_OVERHEAD = 32
"""Keeping anything at all costs as much as this many tallies or rows."""


class PlacedBook(NamedTuple):
    first: int
    """The place of its first tally among the campaign's."""
    ledger: Ledger
    owner: TallySet
    names: list[bytes]
    book: Book


class Shelf(NamedTuple):
    """One kind of a book's segments: which they are, and how to fetch them."""

    segments: Callable[[Book], Iterable[Segment]]
    fetch: Callable[[Ledger, Iterable[Segment]], Mapping[Segment, Any]]


_ROWS = Shelf(lambda book: book.sizes, Ledger.segments)


def books_of(sets: Sequence[tuple[Ledger, TallySet]]) -> Iterator[PlacedBook]:
    before = 0
    for ledger, each in sets:
        for number, book in enumerate(each.books):
            first = number * TALLIES_A_BOOK
            names = each.names[first : first + TALLIES_A_BOOK]
            yield PlacedBook(before + first, ledger, each, names, book)
        before += len(each.names)


class Reducer(NamedTuple):
    made: dict[Segment, Any]
    reduce: Callable[[list[bytes], Any], Any]
    """Makes one of those from a segment's names and rows."""


def reduce_lacking(
    sets: Sequence[tuple[Ledger, TallySet]], reducers: Sequence[Reducer], shelf: Shelf = _ROWS
) -> None:
    """Fetch and decode a segment once, however many reducers lack it."""
    for _, ledger, owner, names, book in books_of(sets):
        lacking = [at for at in shelf.segments(book) if any(at not in own.made for own in reducers)]
        for segment, rows in shelf.fetch(ledger, lacking).items():
            for made, reduce in reducers:
                if segment not in made:
                    made[segment] = reduce(names, owner.dated(rows))


class Kept(Generic[_T]):
    """Past `most`, by `size`, it forgets the campaigns that were read longest ago."""

    def __init__(self, size: Callable[[_T], int], most: int, shelf: Shelf = _ROWS) -> None:
        self._size, self._most, self._shelf = size, most, shelf
        self._campaigns: dict[str, tuple[Lens, dict[Segment, _T], int]] = {}
        self._total = 0

    def __contains__(self, campaign: str) -> bool:
        return campaign in self._campaigns

    def folded(
        self,
        campaign: str,
        lens: Lens,
        sets: Sequence[tuple[Ledger, TallySet]],
        reduce: Callable[[list[bytes], Any], _T],
    ) -> list[tuple[int, _T]]:
        """Return `reduce` of each segment's names and rows, with the place of its first tally."""
        reduce_lacking(sets, [self.reducer(campaign, lens, reduce)], self._shelf)
        return self.parts(campaign, sets)

    def reducer(
        self, campaign: str, lens: Lens, reduce: Callable[[list[bytes], Any], _T]
    ) -> Reducer:
        """With `reduce_lacking` and then `parts`, this does `folded` in steps."""
        if campaign not in self._campaigns or self._campaigns[campaign][0] != lens:
            self._forget(campaign)
            self._campaigns[campaign] = lens, {}, 0
        return Reducer(self._campaigns[campaign][1], reduce)

    def parts(self, campaign: str, sets: Sequence[tuple[Ledger, TallySet]]) -> list[tuple[int, _T]]:
        lens, made, _ = self._campaigns[campaign]
        placed = [
            (own.first, at) for own in books_of(sets) for at in self._shelf.segments(own.book)
        ]
        kept = {segment: made[segment] for _, segment in placed}
        self._forget(campaign)
        size = sum(self._size(each) + _OVERHEAD for each in kept.values()) + _OVERHEAD
        while self._campaigns and self._total + size > self._most:
            self._forget(next(iter(self._campaigns)))
        self._campaigns[campaign], self._total = (lens, kept, size), self._total + size
        return [(first, kept[segment]) for first, segment in placed]

    def _forget(self, campaign: str) -> None:
        if campaign in self._campaigns:
            self._total -= self._campaigns.pop(campaign)[2]
