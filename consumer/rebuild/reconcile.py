"""Compares a campaign's stored rows with those of a recount. Everything here is pure."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from consumer.ledger import periods
from consumer.ledger.history import History, combined
from consumer.ledger.names import ad_and_group
from consumer.ledger.rows import Rows, concatenate
from consumer.records import Exclusion
from consumer.views.sums import excluded


class Totals(NamedTuple):
    impressions: int = 0
    clicks: int = 0
    conversions: int = 0
    value: int = 0
    """In `orders.UNITS`."""


class Change(Struct):
    """What a rebuild does to a campaign's counts."""

    campaign: str
    before: Totals
    after: Totals
    """These two are as `stats` shows them, without what is excluded."""
    lowered: dict[str, Totals]
    """By how much, for each ad that loses any, excluded or not."""
    unexcluded: int
    """How many fewer impressions are excluded, beyond those that are lost."""

    @classmethod
    def of(
        cls,
        campaign: str,
        before: History,
        after: History,
        exclusions: Sequence[Exclusion],
        withdrawn: History,
    ) -> Self:
        """What the workers have `withdrawn` from `before` since is no loss."""
        old, new = _by_ad(combined([before, withdrawn])), _by_ad(after)
        losses = {ad: np.maximum(old[ad] - new.get(ad, 0), 0) for ad in old}
        lowered = {ad: Totals(*each.tolist()) for ad, each in losses.items() if each.any()}
        (was_out, was_in), (out, shown) = (_split(each, exclusions) for each in (before, after))
        lost = sum(each.impressions for each in lowered.values())
        return cls(
            campaign, was_in, shown, lowered, max(0, was_out.impressions - out.impressions - lost)
        )


def kept_until_s(
    old: History, new: History, incomplete_until_s: int, now_s: int, *, always: bool = False
) -> int:
    """Return the time before which the old rows are kept, in place of the recount's.

    That covers the periods that start before `incomplete_until_s`, up to the last of `old`. Unless
    `always`, none is kept if the recount has as much in each, as Kafka then holds all that matters
    to this campaign.
    """
    olds = _by_kind(old)
    both = concatenate([olds, _by_kind(new).negated()])
    # The two were rolled up at different times.
    coarse = periods.coarsened(both, now_s)
    last_s = coarse.start_s[: olds.size].max(initial=-1)
    kept = (coarse.start_s < incomplete_until_s) & (coarse.start_s <= last_s)
    missing = coarse.where(kept).summed()
    is_needed = always or any((n > 0).any() for n in missing.sums)
    return int(both.start_s[kept].max(initial=-1)) + 1 if is_needed else 0


def orders_lost_until_s(old: History, new: History, incomplete_until_s: int, now_s: int) -> int:
    """Return a time just inside the last incomplete period that has lost orders, or else 0.

    A quiet partition that retention has emptied does not show how long ago it lost its records.
    """
    missing = _missing_orders(old, new, now_s)
    lost = (np.array(missing.sums) > 0).any(axis=0) & (missing.start_s < incomplete_until_s)
    return int(missing.start_s[lost].max(initial=-1)) + 1


def orders_gained_until_s(old: History, new: History, until_s: int, now_s: int) -> int:
    """Return a time just inside the last period before `until_s` that gains orders, or else 0."""
    missing = _missing_orders(old, new, now_s)
    conversions, _ = missing.sums
    return int(missing.start_s[(conversions < 0) & (missing.start_s < until_s)].max(initial=-1)) + 1


def _missing_orders(old: History, new: History, now_s: int) -> Rows:
    """By period: how many fewer conversions `new` has, and how much less value."""
    both = concatenate([old.orders.as_rows(), new.orders.as_rows().negated()])
    return periods.rolled_up(both._replace(tally=np.zeros_like(both.tally)), now_s)


def _by_kind(history: History) -> Rows:
    """Return the rows as those of one tally, and the orders as those of another."""
    kinds = enumerate((history.rows, history.orders.as_rows()))
    return concatenate(own._replace(tally=np.full_like(own.tally, n)) for n, own in kinds)


def _by_tally(history: History) -> np.ndarray:
    """A line for each name, with the fields of `Totals`."""
    names, rows, orders = history
    counts = rows.by_tally(len(names)).astype(np.int64)
    return np.vstack([counts, orders.totals(orders.tally, len(names))]).T


def _by_ad(history: History) -> dict[str, np.ndarray]:
    totals: dict[str, np.ndarray] = {}
    for name, sums in zip(history.names, _by_tally(history), strict=True):
        ad = ad_and_group(name)[0]
        totals[ad] = totals.get(ad, 0) + sums
    return totals


def _split(history: History, exclusions: Sequence[Exclusion]) -> tuple[Totals, Totals]:
    """Return what is excluded, and the rest."""
    left_out = history.where(lambda rows: excluded(history.names, rows, exclusions))
    out, whole = (_by_tally(each).sum(axis=0) for each in (left_out, history))
    return Totals(*out.tolist()), Totals(*(whole - out).tolist())
