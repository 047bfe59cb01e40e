from typing import Any, BinaryIO

import click
from msgspec.structs import asdict, replace

from consumer import limits
from consumer.campaigns import POLICIES, Campaign
from consumer.cli import campaign_file
from consumer.cli.differences import describe_rule
from consumer.cli.edits import NAME, edit_campaign, no_such_campaign, not_chosen_by
from consumer.cli.history import history, undo
from consumer.cli.options import settings_options
from consumer.cli.previews import Mode, approved, mode_options, previews_of, report
from consumer.cli.repairs import delete, exclude, reset
from consumer.cli.rule_options import changed, parse_changes, rule_options
from consumer.errors import InputError
from consumer.settings import Settings
from consumer.store import Store
from consumer.terminal import json_option, note, print_json, print_table
from consumer.views.goal_notes import goal_warnings
from consumer.views.reader import Reader


@click.group(commands=[exclude, reset, delete, history, undo])
def campaigns() -> None:
    """Look at and change campaigns. A change is in force on every worker within a second."""


@campaigns.command("list")
@json_option
@settings_options
def list_campaigns(settings: Settings, as_json: bool) -> None:
    """List the campaigns, with those that only events have named."""
    store = Store(settings)
    listed = store.catalog.campaigns()
    names = sorted(store.counted_campaigns().union(listed))
    rows: list[dict[str, Any]] = [
        {"campaign": name, "listed": name in listed}
        | asdict(counts.record.campaign.rules)
        | {"active_ads": len(counts.index.active), "ads": len(counts.index.ads)}
        | {"impressions": int(counts.impressions.sum()), "clicks": int(counts.clicks.sum())}
        for name, counts in Reader(store, lift=False).counts_of(names).items()
    ]
    if as_json:
        print_json({"campaigns": rows})
        return
    numbers = ["active_ads", "ads", "impressions", "clicks"]
    print_table(
        ["campaign", "policy", "active", *numbers[1:]],
        [
            [row["campaign"], row["policy"] if row["listed"] else "(unlisted)"]
            + [f"{row[key]:,}" for key in numbers]
            for row in rows
        ],
        text=2,
    )


@campaigns.command("set")
@click.argument("campaign", type=NAME)
@click.option("--policy", type=click.Choice(POLICIES), help="How an ad is chosen.")
@rule_options
@click.option(
    "--sticky/--no-sticky", default=None, help="Keep each `user` on one ad, as far as shares allow."
)
@json_option
@settings_options
def set_rules(settings: Settings, campaign: str, as_json: bool, **given: Any) -> None:
    """Change a campaign's rules, and print them. Rules that are not named stay."""
    changes = parse_changes(given)
    store = Store(settings)
    if changes:
        stored: Campaign | None = edit_campaign(
            store,
            campaign,
            lambda stored: replace(stored, rules=changed(stored.rules, changes)),
            "campaigns set",
            create=True,
        )
    else:
        stored = store.catalog.campaign(campaign)
    if stored is None:
        raise no_such_campaign(campaign)
    if not stored.ads:
        note(f"campaign {campaign!r} has no ads yet; `adlever ads add` lists some")
    if advice := not_chosen_by(campaign, stored.rules):
        note(advice)
    for warning in goal_warnings(store, campaign, stored):
        note(warning)
    rules = asdict(stored.rules)
    if as_json:
        print_json({"campaign": campaign} | rules)
    else:
        rows = [[rule, describe_rule(value)] for rule, value in rules.items()]
        print_table(["rule", "value"], rows, text=2)


@campaigns.command()
@click.argument("names", type=NAME, metavar="[CAMPAIGN]...", nargs=-1)
@json_option
@settings_options
def export(settings: Settings, names: tuple[str, ...], as_json: bool) -> None:
    """Print campaigns and their repairs for `apply`: all but the simulator's, or those named."""
    records = {
        name: record
        for name, record in Store(settings).catalog.records(names or None).items()
        if record.listed or record.exclusions or record.merges
        if names or not record.campaign.simulation
    }
    for name in set(names) - records.keys():
        raise no_such_campaign(name)
    click.echo(campaign_file.encode(records))


@campaigns.command()
@click.argument("file", type=click.File("rb"))
@mode_options
@settings_options
def apply(settings: Settings, file: BinaryIO, mode: Mode) -> None:
    """Make the campaigns in FILE exactly as it says. Other campaigns stay."""
    wanted = campaign_file.read(file)
    store = Store(settings)
    listed = store.catalog.campaigns().keys() | {name for name in wanted if wanted[name].listed}
    if len(listed) > limits.CAMPAIGNS:
        raise InputError(f"that would pass the limit of {limits.CAMPAIGNS:,} campaigns")
    edits = {name: each.applied_to for name, each in wanted.items()}
    previews = previews_of(store, edits)
    for name, each in wanted.items():
        for warning in goal_warnings(store, name, each.listed or Campaign()):
            note(warning)
    if approved(mode, previews, "Apply these differences?"):
        for name, edit in edits.items():
            store.catalog.change(name, edit, "campaigns apply")
    report(mode, "applied", list(wanted), previews)
