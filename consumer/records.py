"""All that is stored about a campaign, apart from its counts.

A repair never changes the ledger. It is noted here, and whoever reads the ledger applies it.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from consumer.campaigns import DEFAULT_POLICY, POLICIES, Campaign, Policy, Rules
from consumer.partitions import Partition, Position

UNDO_RESET_S = 7 * 86_400
UNDOABLE_RESETS = 20
STRETCHES = 1000
_UNLISTED = {policy: Campaign(Rules(policy)) for policy in POLICIES}

Offsets = tuple[dict[str, int], ...]
"""How far each shard had counted each partition at some moment. The keys are from `place_of`."""


class _Stored(Struct, frozen=True, omit_defaults=True):
    """Immutable, and written without its defaults. Fields that it does not know are skipped."""


class Exclusion(_Stored, frozen=True):
    """Leaves out the periods that start in a span."""

    since_s: int | None
    until_s: int
    ads: tuple[str, ...] | None = None
    """The names as the events gave them, before any merge. None is every ad."""


class Reset(_Stored, frozen=True):
    """Hides the tallies that were closed at `at_ms` or before."""

    at_ms: int
    offsets: Offsets = ()
    final: bool = False
    """Whether those tallies are being deleted, so that the reset cannot be undone."""


class Stretch(_Stored, frozen=True):
    """A time with the same active ads and the same holdout. It lasts until the next begins."""

    since_s: int
    holdout_per_mille: int
    scheduled: bool = False
    """Whether it was noted ahead, for an ad's start or end. Until then an edit may cancel it."""


class Record(_Stored, frozen=True):
    listed: Campaign | None = None
    exclusions: tuple[Exclusion, ...] = ()
    merges: dict[str, str] = {}
    """From a name to the ad that its events count for, which is not itself merged."""
    resets: tuple[Reset, ...] = ()
    """Those in force, oldest first."""
    stretches: tuple[Stretch, ...] = ()
    exhausted: tuple[str, ...] = ()
    """Under a holdout, the ads that workers last found at a maximum. A change starts a stretch."""
    priors_since_s: dict[str, int] = {}
    """When each ad was given its own prior, from which time a half-life fades it."""
    undated_weights: dict[str, tuple[float, float]] = {}
    """By ad: what a half-life had left of an undated impression and click, at the migration."""
    unlisted_policy: Policy = DEFAULT_POLICY
    """The policy while the campaign is not listed. One that format 1 counted has `thompson`."""

    @property
    def campaign(self) -> Campaign:
        return self.listed or _UNLISTED[self.unlisted_policy]

    @property
    def reset_ms(self) -> int:
        return self.resets[-1].at_ms if self.resets else 0

    @property
    def cuts_s(self) -> list[int]:
        """The times that no period of the ledger may span."""
        ends = (end for each in self.exclusions for end in (each.since_s or 0, each.until_s))
        return [*ends, *(stretch.since_s for stretch in self.stretches)]

    def active_ads(self, now_s: float) -> set[str]:
        """As far as the record knows of maximums. `AdIndex` goes by the counts."""
        exhausted, ads = set(self.exhausted), self.campaign.ads.items()
        return {name for name, ad in ads if ad.status(now_s, name in exhausted) == "active"}

    def merged(self, counts: Iterable[tuple[str, int]]) -> Counter[str]:
        """Add up numbers by name, each under the ad that it counts for."""
        totals: Counter[str] = Counter()
        for ad, count in counts:
            totals[self.merges.get(ad, ad)] += count
        return totals

    def dated(self, before: "Record", now_s: float) -> "Record":
        """Note the time of what an edit changed since `before`."""
        ads, since_s = self.campaign.ads, {}
        noted = self.exhausted if self.campaign.rules.holdout else ()
        after = replace(self, exhausted=tuple(n for n in noted if n in ads and ads[n].has_maximum))
        for name, ad in ads.items():
            if ad.prior:
                old = before.campaign.ads.get(name)
                given_s = self.priors_since_s.get(name)
                is_new = not (old and old.prior == ad.prior)
                stale = is_new and given_s == before.priors_since_s.get(name)
                since_s[name] = int(now_s) if given_s is None or stale else given_s
        return replace(after, stretches=_stretches(before, after, now_s), priors_since_s=since_s)


def is_same(one: Record, other: Record) -> bool:
    """Unlike `==`, this minds the order of the ads."""
    return one is other or (one == other and list(one.campaign.ads) == list(other.campaign.ads))


def place_of(partition: Partition, topic_id: str) -> str:
    """Name a partition so that one of a topic that was made again has another name."""
    return f"{topic_id or partition.topic}:{partition.number}"


def offsets_of(positions: Mapping[Partition, Position]) -> dict[str, int]:
    return {place_of(at, each.topic_id): each.offset for at, each in positions.items()}


def _stretches(before: Record, after: Record, now_s: float) -> tuple[Stretch, ...]:
    """Those that have begun, and one for each start and end that is still to come."""
    old, share = (each.campaign.rules.holdout_per_mille for each in (before, after))
    if not (old or share):
        return before.stretches
    begun = [each for each in before.stretches if not each.scheduled or each.since_s <= now_s]
    stretches = begun or [Stretch(0, old)] * bool(old)
    if share != old or before.active_ads(now_s) != after.active_ads(now_s):
        # An id says which share it was selected under, but only its time says among which ads.
        since_s = math.ceil(now_s) if share == old else math.floor(now_s)
        new = Stretch(max(since_s, stretches[-1].since_s if stretches else 0), share)
        stretches += [] if new in stretches[-1:] else [new]
    last_s = max(now_s, stretches[-1].since_s)
    times_s = after.campaign.change_times_s(set(after.exhausted)) if share else []
    ahead = [Stretch(time_s, share, scheduled=True) for time_s in times_s if time_s > last_s]
    if not (begun or ahead) and stretches == [Stretch(0, old)]:
        return ()
    return (*stretches[-STRETCHES:], *ahead)
