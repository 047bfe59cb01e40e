"""The file that `campaigns export` writes and `campaigns apply` reads."""

import json
import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any, BinaryIO, NamedTuple, Self

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from consumer import limits, times
from consumer.campaigns import DEFAULT_POLICY, Ad, Campaign, Name, Policy, Prior, Rules, check_name
from consumer.errors import InputError
from consumer.records import Exclusion, Record
from consumer.repairs import check_repairs, with_exclusions

FILE_FORMAT = 2
_CLOCK_SLACK_S = 300

_Names = Annotated[list[Name], Meta(min_length=1, max_length=limits.ADS_PER_CAMPAIGN)]


class WrittenExclusion(Struct, forbid_unknown_fields=True, kw_only=True):
    since: str | None
    until: str
    ads: _Names | None = None

    @classmethod
    def of(cls, each: Exclusion) -> Self:
        since, until = times.format_end(each.since_s), times.format_s(each.until_s)
        return cls(since=since, until=until, ads=list(each.ads) if each.ads else None)

    def parsed(self) -> Exclusion:
        since_s = None if self.since is None else times.parse_s(self.since)
        times.check_span(since_s, until_s := times.parse_s(self.until))
        for ad in self.ads or ():
            check_name(ad, "an ad")
        ads = tuple(sorted(set(self.ads))) if self.ads else None
        return Exclusion(None if since_s is None else math.floor(since_s), math.ceil(until_s), ads)


class Repairs(Struct, forbid_unknown_fields=True):
    """A campaign's repairs, as people read and write them."""

    exclusions: list[WrittenExclusion] = []
    merges: dict[Name, Name] = {}
    reset: str | None = None
    """When it was last reset."""

    @classmethod
    def of(cls, record: Record) -> Self:
        exclusions = list(map(WrittenExclusion.of, record.exclusions))
        reset = times.format_end(record.reset_ms // 1000 or None)
        return cls(exclusions, dict(sorted(record.merges.items())), reset)


# What is stored may have fields of a later version. In a file, an unknown field is a misspelling.
class _Prior(Prior, frozen=True, forbid_unknown_fields=True):
    pass


class _Ad(Ad, frozen=True, forbid_unknown_fields=True):
    prior: _Prior | None = None


class _Rules(Rules, frozen=True, forbid_unknown_fields=True):
    policy: Policy | None = None  # type: ignore[assignment]
    prior: _Prior | None = None


class _Campaign(Campaign, frozen=True, forbid_unknown_fields=True):
    rules: _Rules = _Rules()
    ads: dict[Name, _Ad] = {}  # type: ignore[assignment]  # noqa: RUF012
    listed: bool = True
    repairs: Repairs | None = None


class _File(Struct, forbid_unknown_fields=True, kw_only=True):
    format: int | None = None
    campaigns: dict[Name, Any]


class Wanted(NamedTuple):
    """One campaign of a file."""

    listed: Campaign | None
    exclusions: tuple[Exclusion, ...] | None = None
    merges: dict[str, str] | None = None
    """None leaves the stored ones alone."""
    reset_s: int = 0

    def applied_to(self, record: Record) -> Record:
        ads = self.listed.ads if self.listed else {}
        kept = {name: into for name, into in record.merges.items() if name not in ads}
        merges = kept if self.merges is None else self.merges
        exclusions = record.exclusions if self.exclusions is None else self.exclusions
        if self.reset_s * 1000 > record.reset_ms:
            # This store never made that reset, so only the time can tell what came before it.
            exclusions += (Exclusion(None, self.reset_s),)
        return with_exclusions(replace(record, listed=self.listed, merges=merges), exclusions)


def encode(records: Mapping[str, Record]) -> bytes:
    campaigns = {}
    for name, record in records.items():
        campaign = msgspec.to_builtins(replace(record.campaign, simulation=None))
        campaign["rules"] = {"policy": record.campaign.rules.policy} | campaign.get("rules", {})
        filled = {key: campaign[key] for key in ("rules", "ads") if campaign.get(key)}
        listing = filled if record.listed else {"listed": False}
        campaigns[name] = listing | {"repairs": Repairs.of(record)}
    return msgspec.json.format(msgspec.json.encode(_File(format=FILE_FORMAT, campaigns=campaigns)))


def read(file: BinaryIO) -> dict[str, Wanted]:
    """Check the whole file, so that a mistake in it changes nothing."""
    source, wanted = getattr(file, "name", "<stdin>"), {}
    where = source
    try:
        parsed = msgspec.convert(json.load(file, object_pairs_hook=_without_repeats), _File)
        if (parsed.format or 0) > FILE_FORMAT:
            raise InputError(f"format {parsed.format} is newer than this adlever")
        for name, campaign in parsed.campaigns.items():
            where = f"{source}, campaign {name!r}"
            check_name(name, "a campaign")
            wanted[name] = _wanted(_converted(campaign), parsed.format)
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{where}: {error}") from None
    return wanted


def _converted(campaign: Any) -> _Campaign:
    """msgspec's errors leave out a dict's keys, so each ad is first checked by itself."""
    ads = campaign.get("ads") if isinstance(campaign, dict) else None
    for name, ad in ads.items() if isinstance(ads, dict) else ():
        try:
            msgspec.convert(ad, _Ad)
        except msgspec.ValidationError as error:
            raise InputError(f"ad {name!r}: {error}") from None
    return msgspec.convert(campaign, _Campaign)


def _wanted(written: _Campaign, file_format: int | None) -> Wanted:
    """A file that does not say its format may have been written for format 1."""
    usual = DEFAULT_POLICY if file_format == FILE_FORMAT else "thompson"
    rules = replace(written.rules, policy=written.rules.policy or usual)
    campaign, repairs = Campaign(rules, dict(written.ads)).checked(), written.repairs
    if file_format not in (None, FILE_FORMAT) and (repairs or not written.listed):
        raise InputError(f'`repairs` and `listed` need "format": {FILE_FORMAT}')
    if not written.listed and campaign != Campaign(Rules(usual)):
        raise InputError("a campaign that is not listed can have no rules or ads")
    listed = campaign if written.listed else None
    if repairs is None:
        return Wanted(listed)
    for name in [*repairs.merges, *repairs.merges.values()]:
        check_name(name, "an ad")
    exclusions = tuple(each.parsed() for each in repairs.exclusions)
    reset_s = 0 if repairs.reset is None else int(times.parse_s(repairs.reset))
    if reset_s > time.time() + _CLOCK_SLACK_S:
        raise InputError(f"the reset at {repairs.reset} is in the future")
    check_repairs(Record(listed, exclusions, repairs.merges))
    return Wanted(listed, exclusions, repairs.merges, reset_s)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) < len(pairs):
        raise InputError(
            f"{Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is there twice"
        )
    return unique
