import time
from collections.abc import Iterable
from functools import partial
from typing import Any

import click
from msgspec.structs import asdict

from consumer.campaigns import Ad, Campaign, State
from consumer.cli.ad_options import ad_options, parse_fields, settings_of
from consumer.cli.edits import NAME, edit_campaign, no_such_campaign
from consumer.cli.options import settings_options
from consumer.cli.repairs import merge
from consumer.errors import InputError
from consumer.repairs import check_not_merged
from consumer.settings import Settings
from consumer.store import Store
from consumer.terminal import json_option, note, print_json, print_table
from consumer.views.reader import Reader

_Names = tuple[str, ...]

_WHY_NOT_SERVED = {
    "ended": "is past its end; `adlever ads set` with --end changes that",
    "exhausted": "is at a maximum; `adlever ads set` with --max-impressions or --max-clicks "
    "changes that",
}


@click.group(commands=[merge])
def ads() -> None:
    """Change which ads of a campaign are served. Counts are always kept."""


@ads.command()
@click.argument("campaign", type=NAME)
@click.argument("names", type=NAME, metavar="AD...", nargs=-1, required=True)
@json_option
@settings_options
def add(settings: Settings, campaign: str, names: _Names, as_json: bool) -> None:
    """List new ads, creating the campaign. A listed ad keeps its state."""
    store = Store(settings)
    changed = edit_campaign(
        store, campaign, lambda stored: stored.with_ads(names), "ads add", ads=names, create=True
    )
    _print_states(campaign, _statuses(store, campaign, changed, names), as_json)


def _command(verb: str, about: str, state: State) -> None:
    @ads.command(verb, help=about)
    @click.argument("names", type=NAME, metavar="CAMPAIGN AD...", nargs=-1, required=True)
    @click.option(
        "--all-campaigns",
        is_flag=True,
        help="Name no campaign, and act on each that lists the ad. Retired ads stay retired.",
    )
    @json_option
    @settings_options
    def run(settings: Settings, names: _Names, all_campaigns: bool, as_json: bool) -> None:
        store = Store(settings)
        if all_campaigns:
            _set_state_everywhere(store, names, state, f"ads {verb}", as_json)
        elif len(names) < 2:
            raise InputError("name a campaign and then its ads, or give --all-campaigns")
        else:
            _set_state(store, names[0], names[1:], state, f"ads {verb}", as_json)


_command("pause", "Stop serving ads for a while.", "paused")
_command("resume", "Serve paused or retired ads again.", "active")
_command("retire", "Stop serving ads for good.", "retired")


@ads.command("set")
@click.argument("campaign", type=NAME)
@click.argument("ad", type=NAME)
@ad_options
@json_option
@settings_options
def set_fields(settings: Settings, campaign: str, ad: str, as_json: bool, **flags: Any) -> None:
    """Change a listed ad's settings, and print them. Those that are not named stay."""
    store, fields = Store(settings), parse_fields(flags)

    def change(stored: Campaign) -> Campaign:
        return stored.with_fields([ad], **fields).checked()

    if fields:
        stored = edit_campaign(store, campaign, change, "ads set", ads=[ad])
    else:
        if not (record := store.catalog.record(campaign)).listed:
            raise no_such_campaign(campaign)
        check_not_merged(record, [ad])
        stored = change(record.campaign)
    if fields.get("price") and (goal := stored.rules.goal) != "value":
        note(f"the goal {goal} ignores prices; `adlever campaigns set --goal value` uses them")
    statuses = _statuses(store, campaign, stored, [ad])
    if as_json:
        print_json({"campaign": campaign} | _as_json(stored, statuses)[0])
    else:
        _print_settings(stored, statuses)


@ads.command("list")
@click.argument("campaign", type=NAME)
@json_option
@settings_options
def list_ads(settings: Settings, campaign: str, as_json: bool) -> None:
    """Show each listed ad's settings, and whether it is served now."""
    counts = Reader(Store(settings), lift=False).counts(campaign)
    if (listed := counts.record.listed) is None:
        raise no_such_campaign(campaign)
    statuses = dict(zip(listed.ads, counts.index.states, strict=False))
    if as_json:
        print_json({"campaign": campaign, "ads": _as_json(listed, statuses)})
    else:
        _print_settings(listed, statuses)


def _set_state(
    store: Store, campaign: str, names: _Names, state: State, action: str, as_json: bool
) -> None:
    def change(stored: Campaign) -> Campaign:
        if state != "active" and (unlisted := set(names) - stored.ads.keys()):
            # One that events have named can be withdrawn without ever being active.
            stored = stored.with_ads(sorted(unlisted & {*Reader(store).counts(campaign).index.ads}))
        return stored.with_state(names, state)

    changed = edit_campaign(store, campaign, change, action, ads=names)
    _print_states(campaign, _statuses(store, campaign, changed, names), as_json)


def _set_state_everywhere(
    store: Store, names: _Names, state: State, action: str, as_json: bool
) -> None:
    rows = []
    for campaign in _campaigns_listing(store, names):
        changed = edit_campaign(store, campaign, partial(_unless_retired, names, state), action)
        statuses = _statuses(store, campaign, changed, filter(changed.ads.__contains__, names))
        rows += [(campaign, ad, status) for ad, status in statuses.items()]
    header = "campaign", "ad", "state"
    if as_json:
        print_json({"ads": [dict(zip(header, row, strict=True)) for row in rows]})
    else:
        print_table(header, rows, text=3)


def _campaigns_listing(store: Store, names: _Names) -> list[str]:
    """Raises InputError for an ad that no campaign lists, so that a typo changes nothing."""
    records = store.catalog.records()
    for ad in names:
        for campaign, record in records.items():
            if into := record.merges.get(ad):
                note(f"in campaign {campaign!r}, {ad!r} is merged into {into!r} and has its state")
        if not any(ad in record.campaign.ads for record in records.values()):
            hint = "; with --all-campaigns, name only ads" if ad in records else ""
            raise InputError(f"no campaign lists an ad {ad!r}{hint}")
    return [name for name, record in records.items() if record.campaign.ads.keys() & names]


def _unless_retired(names: _Names, state: State, stored: Campaign) -> Campaign:
    listed = (ad for ad in names if ad in stored.ads)
    return stored.with_state((ad for ad in listed if stored.ads[ad].state != "retired"), state)


def _statuses(store: Store, name: str, stored: Campaign, names: Iterable[str]) -> dict[str, str]:
    """Also says why an ad that is active will not be served. Only a maximum needs the counts."""
    own = {ad: stored.ads[ad] for ad in names}
    exhausted: set[str] = set()
    if any(each.has_maximum and each.state == "active" for each in own.values()):
        exhausted.update(Reader(store, lift=False).counts(name).index.availability.exhausted)
    statuses: dict[str, str] = {ad: own[ad].status(time.time(), ad in exhausted) for ad in own}
    for ad, status in statuses.items():
        if why := _WHY_NOT_SERVED.get(status):
            note(f"ad {ad!r} of campaign {name!r} {why}")
    return statuses


def _print_states(campaign: str, statuses: dict[str, str], as_json: bool) -> None:
    if as_json:
        listed = [{"ad": ad, "state": status} for ad, status in statuses.items()]
        print_json({"campaign": campaign, "ads": listed})
    else:
        print_table(["ad", "state"], statuses.items(), text=2)


def _as_json(campaign: Campaign, statuses: dict[str, str]) -> list[dict[str, Any]]:
    return [{"ad": ad} | asdict(campaign.ads[ad]) | {"state": statuses[ad]} for ad in statuses]


def _print_settings(campaign: Campaign, statuses: dict[str, str]) -> None:
    """With a column for each setting that any of the ads has."""
    settings = {ad: settings_of(campaign.ads[ad]) for ad in statuses}
    fields = [f for f in Ad.__struct_fields__ if any(f in own for own in settings.values())]
    rows = ([ad, statuses[ad], *(own.get(f, "-") for f in fields)] for ad, own in settings.items())
    print_table(["ad", "state", *fields], rows, text=2 + len(fields))
