"""A campaign's rows, with the names of their tallies."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from consumer.ledger import orders
from consumer.ledger.orders import NO_ORDERS, Orders
from consumer.ledger.rows import NO_ROWS, Rows, concatenate


class History(NamedTuple):
    names: list[bytes]
    rows: Rows
    orders: Orders = NO_ORDERS

    def where(self, choose: Callable[[Rows], np.ndarray]) -> "History":
        """Return the rows and orders that `choose` marks, with only the names that they use."""
        rows = self.rows.where(choose(self.rows))
        own = self.orders.where(choose(self.orders.as_rows()))
        used, tally = np.unique(np.concatenate([rows.tally, own.tally]), return_inverse=True)
        return History(
            [self.names[index] for index in used.tolist()],
            rows._replace(tally=tally[: rows.size]),
            own._replace(tally=tally[rows.size :]),
        )

    def settled(self, cuts_s: Sequence[int]) -> "History":
        return self._replace(orders=self.orders.settled(self.names, cuts_s))

    def summed(self) -> "History":
        return History(self.names, self.rows.summed(), self.orders.summed())


NO_HISTORY = History([], NO_ROWS)


def combined(parts: Iterable[History]) -> History:
    """Return the rows of all the parts, in order, with each name listed once."""
    numbers: dict[bytes, int] = {}
    rows, sold = [], []
    for part in parts:
        own = np.array([numbers.setdefault(name, len(numbers)) for name in part.names], np.int64)
        same = np.array_equal(own, np.arange(len(own)))
        rows.append(part.rows if same else part.rows._replace(tally=own[part.rows.tally]))
        sold.append(part.orders._replace(tally=own[part.orders.tally]))
    return History(list(numbers), concatenate(rows), orders.concatenate(sold))
