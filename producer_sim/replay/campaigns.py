"""Which campaigns a replay may use. Those that it makes carry its note in `Campaign.simulation`."""

import secrets
from collections.abc import Sequence

from msgspec.structs import replace

from consumer.campaigns import DEFAULT_CAMPAIGN, Campaign, Rules, check_name
from consumer.errors import InputError
from consumer.store import Store
from producer_sim.replay.plan import Plan

_MATRIX = "matrix"


def matrix_campaign(store: Store, plan: Plan, ads: Sequence[str]) -> tuple[str, Campaign]:
    """Make a campaign with these ads, or return the operator's that the plan names, unchanged."""
    name = plan.campaign or f"sim-{plan.source}-{secrets.token_hex(3)}"

    def prepare(campaign: Campaign | None) -> Campaign:
        campaign = campaign or Campaign(Rules(policy="thompson"), simulation=_MATRIX)
        if campaign.simulation == _MATRIX:
            rules = replace(campaign.rules, policy=plan.policy or campaign.rules.policy)
            return replace(campaign.with_ads(ads), rules=rules)
        if plan.policy not in (None, campaign.rules.policy):
            raise InputError(
                f"campaign {name!r} is not the simulator's, and uses {campaign.rules.policy}; "
                "leave out --policy, or change it with `adlever campaigns set`"
            )
        if campaign.ads.keys().isdisjoint(ads):
            raise InputError(f"campaign {name!r} lists none of the file's ads, such as {ads[0]!r}")
        return campaign

    store.catalog.edit(name, prepare)
    return name, store.catalog.campaigns([name])[name]


def log_rules(features: tuple[str, ...]) -> Rules:
    """`thompson` reports on a log's counts as they are. Only `adaptive` learns by features."""
    return Rules(policy="adaptive" if features else "thompson", features=features)


def log_campaigns(logged: Sequence[str], plan: Plan) -> dict[str, str]:
    """Map each campaign of a log to the one that it is loaded into."""
    if plan.campaign and len(logged) > 1:
        raise InputError(
            f"the log has {len(logged):,} campaigns; --prefix names them all, and "
            "`--campaign-column none` makes them one"
        )
    unnamed = list(logged) == [DEFAULT_CAMPAIGN]
    names = {
        old: plan.campaign or plan.prefix + (plan.source if unnamed else old) for old in logged
    }
    for name in names.values():
        check_name(name, "a campaign")
    return names
