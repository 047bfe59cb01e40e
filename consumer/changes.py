"""What an edit or a repair changed in a record: the entries of a campaign's history, and undo."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from consumer.campaigns import Ad, Campaign, Rules
from consumer.errors import InputError
from consumer.records import UNDO_RESET_S, UNDOABLE_RESETS, Exclusion, Record
from consumer.repairs import with_exclusions
from consumer.times import format_s


class AdChange(Struct, frozen=True, omit_defaults=True):
    before: Ad | None = None
    after: Ad | None = None
    """None is not listed. The two are equal for an ad that only moved."""
    place: int | None = None
    """Where it stood in the list, if it left or moved."""
    prior_since_s: int | None = None
    """When it was given the prior that it had before."""


class Change(Struct, frozen=True, omit_defaults=True):
    """Only what differs between two records. Each pair is the value before and after."""

    listed: bool | None = None
    """Whether the campaign became listed, or stopped being so."""
    rules: dict[str, tuple[Any, Any]] = {}
    ads: dict[str, AdChange] = {}
    exclusions_added: tuple[Exclusion, ...] = ()
    exclusions_removed: tuple[Exclusion, ...] = ()
    merges: dict[str, tuple[str | None, str | None]] = {}
    reset_added_ms: int = 0
    reset_removed_ms: int = 0

    @property
    def alters_counts(self) -> bool:
        exclusions = self.exclusions_added or self.exclusions_removed
        return bool(exclusions or self.merges or self.reset_added_ms or self.reset_removed_ms)


NO_CHANGE = Change()


class Entry(Struct, frozen=True, omit_defaults=True):
    at_s: int
    action: str
    """The command that made the change."""
    change: Change
    undoes: int = 0
    """The number of the entry that it took back."""


def change_between(before: Record, after: Record) -> Change:
    """It leaves out what no operator decides: notes, stretches, and a reset's becoming final."""
    old_ms, new_ms = ({each.at_ms for each in record.resets} for record in (before, after))
    final_ms = max((each.at_ms for each in after.resets if each.final), default=0)
    return Change(
        None if bool(before.listed) == bool(after.listed) else bool(after.listed),
        _pairs(_rules(before), _rules(after)),
        _ad_changes(before, after),
        tuple(each for each in after.exclusions if each not in before.exclusions),
        tuple(each for each in before.exclusions if each not in after.exclusions),
        _pairs(before.merges, after.merges),
        max(new_ms - old_ms, default=0),
        max((at_ms for at_ms in old_ms - new_ms if at_ms > final_ms), default=0),
    )


def next_to_undo(history: Mapping[int, Entry]) -> int | None:
    """The number of the last entry that is neither an undo nor undone."""
    undone = {entry.undoes for entry in history.values()}
    return max((n for n, e in history.items() if not e.undoes and n not in undone), default=None)


def undone(record: Record, change: Change, now_s: float) -> Record:
    """Take a change back. Raises InputError for a reset that can no longer be undone."""
    if change.reset_added_ms:
        check_undoable(record, change.reset_added_ms, now_s)
    exclusions = {*record.exclusions, *change.exclusions_removed} - {*change.exclusions_added}
    merges = record.merges | {name: into for name, (into, _) in change.merges.items()}
    priors_since_s = {ad: e.prior_since_s for ad, e in change.ads.items() if e.prior_since_s}
    was_listed = bool(record.listed) if change.listed is None else not change.listed
    return replace(
        with_exclusions(record, exclusions),
        listed=_earlier_campaign(record, change) if was_listed else None,
        merges={name: into for name, into in merges.items() if into},
        resets=tuple(each for each in record.resets if each.at_ms != change.reset_added_ms),
        priors_since_s=record.priors_since_s | priors_since_s,
    )


def check_undoable(record: Record, reset_ms: int, now_s: float) -> None:
    if now_s - reset_ms / 1000 >= UNDO_RESET_S:
        why = "it is over a week old"
    elif any(each.final and each.at_ms >= reset_ms for each in record.resets):
        why = (
            "the counts from before it were deleted, to make room or because "
            f"{UNDOABLE_RESETS} more resets followed"
        )
    else:
        return
    raise InputError(f"the reset at {format_s(reset_ms // 1000)} cannot be undone: {why}")


def _rules(record: Record) -> dict[str, Any]:
    """JSON gives a tuple back as a list."""
    rules = record.campaign.rules
    return dict(msgspec.to_builtins(asdict(rules))) | {"features": list(rules.features)}


def _pairs(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {key: (old.get(key), new.get(key)) for key in [*old, *new]}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _ad_changes(before: Record, after: Record) -> dict[str, AdChange]:
    old, new = before.campaign.ads, after.campaign.ads
    kept = zip((ad for ad in old if ad in new), (ad for ad in new if ad in old), strict=True)
    moved = {ad for ad, in_its_place in kept if ad != in_its_place}
    places = {ad: place for place, ad in enumerate(old) if ad in moved or ad not in new}
    return {
        ad: AdChange(old.get(ad), new.get(ad), places.get(ad), before.priors_since_s.get(ad))
        for ad in old | new
        if ad in moved or old.get(ad) != new.get(ad)
    }


def _earlier_campaign(record: Record, change: Change) -> Campaign:
    rules = _rules(record) | {rule: before for rule, (before, _) in change.rules.items()}
    ads = record.campaign.ads | {ad: each.before for ad, each in change.ads.items()}
    places = {ad: each.place for ad, each in change.ads.items() if each.place is not None}
    order = [ad for ad in ads if ads[ad] and ad not in places]
    for ad in sorted(places, key=places.__getitem__):
        order.insert(places[ad], ad)
    return Campaign(msgspec.convert(rules, Rules), {ad: it for ad in order if (it := ads[ad])})
