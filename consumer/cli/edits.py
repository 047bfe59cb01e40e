"""What the commands on campaigns and ads share."""

import math
import shlex
import time
from collections.abc import Callable, Iterable

import click
from msgspec.structs import replace

from consumer import times
from consumer.campaigns import Campaign, Rules, check_name
from consumer.errors import InputError
from consumer.records import Record
from consumer.repairs import check_not_merged
from consumer.store import Store
from consumer.views.spans import Span

TIME_HELP = "RFC 3339, a date in UTC, or a time ago such as 7d"


def edit_campaign(
    store: Store,
    name: str,
    change: Callable[[Campaign], Campaign],
    action: str,
    *,
    ads: Iterable[str] = (),
    create: bool = False,
) -> Campaign:
    """Return the campaign as it was stored. None of `ads` may be a merged name."""

    def apply(record: Record) -> Record:
        if record.listed is None and not create:
            raise no_such_campaign(name)
        check_not_merged(record, ads)
        return made_live(replace(record, listed=change(record.campaign)))

    return store.catalog.change(name, apply, action).campaign


def made_live(record: Record) -> Record:
    """A campaign that an operator has changed is no longer the simulator's to reset."""
    if not record.campaign.simulation:
        return record
    return replace(record, listed=replace(record.campaign, simulation=None))


def existing_record(store: Store, name: str) -> Record:
    """The record of a campaign that is listed, has counts or has repairs."""
    record = store.catalog.record(name)
    if record.listed or record.exclusions or record.merges or name in store.counted_campaigns():
        return record
    raise no_such_campaign(name)


class _Name(click.ParamType[str]):
    name = "name"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        check_name(value, "a campaign or an ad")
        return value


NAME = _Name()


def parse_span(since: str | None, until: str | None) -> Span:
    """The whole seconds that hold the span of `--since` and `--until`."""
    now_s = time.time()
    since_s = None if since is None else _flag_s("--since", since, now_s)
    until_s = now_s if until is None else _flag_s("--until", until, now_s)
    times.check_span(since_s, until_s)
    return Span(None if since_s is None else math.floor(since_s), math.ceil(until_s))


def _flag_s(flag: str, text: str, now_s: float) -> float:
    try:
        return times.parse_s(text, now_s)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from None


def not_chosen_by(campaign: str, rules: Rules) -> str | None:
    """What to tell an operator whose campaign has features that its policy does not use."""
    if not rules.features or rules.policy == "adaptive":
        return None
    return (
        f"contexts are counted, but the policy {rules.policy} does not choose by them; "
        f"`adlever campaigns set {shlex.quote(campaign)} --policy adaptive` does"
    )


def no_such_campaign(name: str) -> InputError:
    return InputError(f"there is no campaign {name!r}; `adlever campaigns list` shows them all")
