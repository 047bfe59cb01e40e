"""The Campaigns dashboard. Counters are summed over replicas; of gauges, the max is taken."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.models.dashboard import VariableOption

from deploy.grafana.panels import DEPLOYMENT, board, chosen, lines, number, rows, variable

_CAMPAIGN = f"{DEPLOYMENT}, {chosen('campaign')}"
_ADS = _CAMPAIGN + ", ad=~`${ad:regex}`"


def campaigns() -> Dashboard:
    rates = f"adlever_campaign_reward_rate{{{DEPLOYMENT}}}"
    ads = (
        variable("ad", "Ad", f"adlever_reward_rate_low{{{_CAMPAIGN}}}")
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(VariableOption(text="All", value="$__all"))
    )
    dashboard = (
        board("Campaigns", "What each ad earns, and how the policy shares out the traffic.")
        .with_variable(variable("campaign", "Campaign", rates))
        .with_variable(ads)
        .with_variable(variable("feature", "Feature", f"adlever_feature_importance{{{_CAMPAIGN}}}"))
    )
    sections = {
        "Campaign": _campaign(),
        "Ads": _ads(),
        "Conversions": _conversions(),
        "Goal": _goal(),
        "Visitors": _visitors(),
    }
    for title, panels in sections.items():
        dashboard.with_row(Row(title))
        for panel in panels:
            dashboard.with_panel(panel)
    return dashboard


def _campaign() -> list:
    impressions, clicks, selections = (
        f"sum(rate(adlever_{name}_total{{{_CAMPAIGN}}}[$__rate_interval]))"
        for name in ("impressions", "clicks", "selections")
    )
    overall, lift, low, high = (
        f"max(adlever_{name}{{{_CAMPAIGN}}})"
        for name in ("campaign_reward_rate", "lift", "lift_low", "lift_high")
    )
    gained, least, most = (
        f"max(adlever_clicks_gained{end}{{{_CAMPAIGN}}})" for end in ("", "_low", "_high")
    )
    return [
        number(
            "Reward rate", "Clicks over impressions, since the last reset.", "percentunit", overall
        ),
        number(
            "Lift",
            "Gain in the goal over the holdout. It needs `adlever campaigns set --holdout`.",
            "percentunit",
            lift,
        ).no_value("Not known"),
        number("Selections", "Ads chosen for this campaign.", "cps", selections),
        number("Impressions", "Showings counted, over all ads.", "cps", impressions),
        number("Clicks", "Clicks credited, over all ads.", "cps", clicks),
        number(
            "Ads left out",
            "Ads of any campaign that have no series, being over ADLEVER_METRICS_ADS.",
            "none",
            f"max(adlever_ads_left_out{{{DEPLOYMENT}}})",
            {None: "text", 1: "orange"},
        ),
        lines(
            "Campaign reward rate",
            "Over all ads. The recent rate goes by when events were counted.",
            "percentunit",
            {"recent": f"{clicks} / ({impressions} > 0)", "since the last reset": overall},
        ).span(8),
        lines(
            "Lift over the holdout",
            "With a 95% interval that stays valid however often you look. "
            "It starts afresh when the active ads or the holdout change.",
            "percentunit",
            {"lift": lift, "low": low, "high": high},
        )
        .no_value("Needs a holdout")
        .span(8),
        lines(
            "Clicks gained",
            "Over what uniform choice would have earned, since the last reset, with a 95% interval "
            "that stays valid. The gain is proven once the lower end is above 0.",
            "short",
            {"gained": gained, "low": least, "high": most},
        )
        .no_value("Needs a holdout")
        .span(8),
    ]


def _ads() -> list:
    impressions, clicks = (
        f"sum by (ad) (rate(adlever_{name}_total{{{_ADS}}}[$__rate_interval]))"
        for name in ("impressions", "clicks")
    )
    rate, low, high, best, share = (
        f"max by (ad) (adlever_{name}{{{_ADS}}})"
        for name in (
            *("reward_rate", "reward_rate_low", "reward_rate_high"),
            *("chance_of_best", "traffic_share"),
        )
    )
    return [
        lines(
            "Reward rate by ad",
            "Clicks over impressions, since the last reset.",
            "percentunit",
            {"{{ad}}": rate},
        ),
        rows(
            "Standings",
            "Low and High bound the 95% interval, which takes in the prior and any half-life.",
            "percentunit",
            {"Chance of best": best, "Share": share, "Rate": rate, "Low": low, "High": high},
        ),
        lines(
            "Traffic share",
            "The chance that each active ad is selected, the holdout included.",
            "percentunit",
            {"{{ad}}": share},
            stacked=True,
        ),
        lines(
            "Chance of being best",
            "The chance that each active ad is best, by the campaign's goal.",
            "percentunit",
            {"{{ad}}": best},
        ),
        lines(
            "Impressions by ad",
            "Showings counted. Ads past ADLEVER_METRICS_ADS are drawn as one.",
            "cps",
            {"{{ad}}": _naming_others(impressions)},
            stacked=True,
        ),
        lines(
            "Recent reward rate by ad",
            "Clicks over impressions, by when they were counted. Noisy for an ad seldom shown.",
            "percentunit",
            {"{{ad}}": _naming_others(f"{clicks} / ({impressions} > 0)")},
        ).interval("1m"),
    ]


def _conversions() -> list:
    count, value, per_click = (
        f"max(adlever_campaign_{name}{{{_CAMPAIGN}}})"
        for name in ("conversions", "conversion_value", "conversions_per_click")
    )
    rate, value_rate = (
        f"max by (ad) (adlever_{name}_rate{{{_ADS}}})"
        for name in ("conversion", "conversion_value")
    )
    hourly, hourly_value = (
        _naming_others(f"3600 * sum by (ad) (rate(adlever_{name}_total{{{_ADS}}}[1h]))")
        for name in ("conversions", "conversion_value")
    )
    since = "Over all ads, since the last reset."
    by_ad = "Since the last reset. A new ad's is low until its conversions have had time to come."
    counted = "In the hour before, by when they were counted."
    panels = [
        number("Conversions", since, "locale", count).span(8),
        number("Value", since, "locale", value).span(8),
        number("Conversions per click", since, "percentunit", per_click).span(8),
        lines("Conversions per impression", by_ad, "percentunit", {"{{ad}}": rate}),
        lines("Value per impression", by_ad, "short", {"{{ad}}": value_rate}),
        lines("Conversions an hour", counted, "short", {"{{ad}}": hourly}, stacked=True),
        lines("Value an hour", counted, "short", {"{{ad}}": hourly_value}, stacked=True),
    ]
    return [panel.no_value("Needs ADLEVER_CONVERSIONS_TOPIC") for panel in panels]


def _goal() -> list:
    gained, least, most = (
        f"max(adlever_goal_gained{end}{{{_CAMPAIGN}}})" for end in ("", "_low", "_high")
    )
    return [
        lines(
            "Worth by ad",
            "What each ad is believed to earn of the goal for each impression.",
            "short",
            {"{{ad}}": f"max by (ad) (adlever_worth{{{_ADS}}})"},
        ).no_value("Needs `adlever campaigns set --goal`"),
        lines(
            "Goal gained",
            "Conversions or value over what uniform choice would have earned, with a 95% interval "
            "that stays valid.",
            "short",
            {"gained": gained, "low": least, "high": most},
        ).no_value("Needs a goal and a holdout"),
    ]


def _visitors() -> list:
    importance = f"max by (feature) (adlever_feature_importance{{{_CAMPAIGN}}})"
    visitors = f"max by (value) (adlever_value_visitors{{{_CAMPAIGN}, {chosen('feature')}}})"
    best, share = (
        f"max by (value, ad) (adlever_value_{name}{{{_ADS}, {chosen('feature')}}})"
        for name in ("chance_of_best", "traffic_share")
    )
    panels = [
        lines(
            "Which features matter",
            "The share of clicks that would be lost by choosing ads without each feature.",
            "percentunit",
            {"{{feature}}": importance},
        ),
        rows(
            "Who prefers what",
            "For the feature's 10 commonest values, the 5 ads that are likeliest to be best.",
            "percentunit",
            {"Chance of best": best, "Share": share},
        ),
        lines(
            "Visitors by value",
            "The share of visitors who have each of the feature's 10 commonest values.",
            "percentunit",
            {"{{value}}": visitors},
            stacked=True,
        ),
        lines(
            "Traffic share by value",
            "The chance that an ad is selected for the visitors who have a value.",
            "percentunit",
            {"{{value}}: {{ad}}": share},
        ),
    ]
    return [panel.no_value("Needs `adlever campaigns set --features`") for panel in panels]


def _naming_others(query: str) -> str:
    return f'label_replace({query}, "ad", "(other ads)", "ad", "")'
