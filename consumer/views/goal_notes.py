"""What an operator must be told of a campaign's goal."""

from collections.abc import Iterator

from consumer.campaigns import Campaign
from consumer.store import Store
from consumer.views.counts import Counts
from consumer.views.earnings import can_sell

_OFF = "conversions are off (a worker with ADLEVER_CONVERSIONS_TOPIC turns them on)"


def lack_of_evidence(store: Store, name: str, campaign: Campaign) -> str | None:
    """Say why the goal cannot steer the traffic, whatever comes."""
    goal = campaign.rules.goal
    if goal == "clicks" or (goal == "value" and any(ad.price for ad in campaign.ads.values())):
        return None
    if store.counts_conversions():
        return None
    prices = " and no ad has a price (`adlever ads set --price` gives one)" * (goal == "value")
    return (
        f"the goal {goal} of campaign {name!r} can get no evidence, as {_OFF}{prices}; "
        "its ads are ranked by clicks"
    )


def goal_warnings(store: Store, name: str, campaign: Campaign) -> Iterator[str]:
    if lack := lack_of_evidence(store, name, campaign):
        yield f"WARNING: {lack}"
    if campaign.rules.goal != "clicks" and campaign.rules.policy == "uniform":
        yield f"the policy uniform shows the ads of {name!r} equally; the goal only ranks them"


def notes_on_evidence(counts: Counts) -> Iterator[str]:
    """Say what the goal `value` is missing so far."""
    if counts.record.campaign.rules.goal != "value" or counts.goal == "clicks":
        return
    orders = counts.sums.orders
    if counts.goal == "conversions":
        yield "no conversion has had a value, and no ad has a price, so conversions stand in"
    elif valueless := int(orders.conversions[orders.size == 0].sum()):
        yield f"conversions that gave no value, and so are worth nothing: {valueless:,}"
    free = int((counts.index.prices[counts.index.active] == 0).sum())
    if free and counts.impressions.any() and not can_sell(counts.sums):
        yield f"active ads that are worth nothing, as they have no price and {_OFF}: {free:,}"
