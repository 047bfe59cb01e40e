"""Every metric, once. docs/metrics.md lists the same ones."""

from typing import Literal, NamedTuple


class Metric(NamedTuple):
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    about: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


def _counter(name: str, about: str, *labels: str) -> Metric:
    return Metric(f"adlever_{name}_total", "counter", about, labels)


def _gauge(name: str, about: str, *labels: str) -> Metric:
    return Metric(f"adlever_{name}", "gauge", about, labels)


def _histogram(name: str, about: str, *buckets: float) -> Metric:
    return Metric(f"adlever_{name}_seconds", "histogram", about, buckets=buckets)


_GOAL = "campaign", "goal"
_AD = ("campaign", "ad")
_VALUE = ("campaign", "feature", "value")

# What this worker did. These add up over replicas.
IMPRESSIONS = _counter("impressions", "Impressions that this worker counted.", *_AD)
CLICKS = _counter("clicks", "Clicks that this worker credited.", *_AD)
CONVERSIONS = _counter("conversions", "Conversions that this worker credited.", *_AD)
CONVERSION_VALUE = _counter("conversion_value", "The value of those conversions.", *_AD)
EVENTS = _counter("events", "Events by what became of them.", "kind", "outcome")
DEAD_LETTERS = _counter("dead_letters", "Records sent to the dead-letter topic.", "reason")
MAPPED_FIELDS = _counter(
    "mapped_fields",
    "Records by whether they had an optional field that is mapped.",
    "field",
    "present",
)
SKIPPED = _counter("skipped_records", "Records from before the first start, deleted unread.")
REBALANCES = _counter("rebalances", "Times that this worker was given its partitions anew.")
PARTITIONS = _gauge("assigned_partitions", "Partitions that this worker reads.")
CLICK_DELAY = _histogram(
    "click_delay",
    "From an impression's ts to its click's.",
    *(0.1, 0.5, 1, 2, 5, 10, 30, 60, 300, 900, 3600, 21_600, 86_400),
)
CONVERSION_DELAY = _histogram(
    "conversion_delay",
    "From an impression's ts to its conversion's.",
    *(60, 300, 900, 3600, 21_600, *(86_400 * days for days in (1, 2, 4, 7, 14, 30, 90))),
)
SELECTIONS = _counter("selections", "Selections served.", "campaign")
SELECTION_ERRORS = _counter("selection_errors", "Requests that were refused or shed.", "code")
SELECTION_LATENCY = _histogram(
    "selection_latency",
    "From reading a request to sending its reply.",
    *(0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1),
)
API_REQUESTS = _counter("api_requests", "Requests that the HTTP API answered.", "route", "status")
API_EVENTS = _counter("api_events", "Events from the HTTP API that Kafka acknowledged.", "kind")
COUNTS_AGE = _gauge(
    "served_counts_age_seconds", "The longest that counts served just now had been out of date."
)
LEADER = _gauge("leader", "1 on the worker that answers the well-known channel.")
READY = _gauge("ready", "1 while the role can do its work.", "role")
DEPENDENCY_UP = _gauge("dependency_up", "1 while the role reaches it.", "dependency", "role")
RESTARTS = _counter("process_restarts", "Times that a role's process was replaced.", "role")
BUILD = _gauge("build_info", "Always 1.", "version", "kafka_client", "role")

# What Redis and Kafka hold. These are the same on every replica: take the max, never the sum.
REWARD_RATE = _gauge("reward_rate", "Clicks over impressions, since the last reset.", *_AD)
REWARD_RATE_LOW = _gauge("reward_rate_low", "Lower end of the rate's 95% interval.", *_AD)
REWARD_RATE_HIGH = _gauge("reward_rate_high", "Upper end of the rate's 95% interval.", *_AD)
TRAFFIC_SHARE = _gauge("traffic_share", "The chance that an active ad is selected now.", *_AD)
CHANCE_OF_BEST = _gauge(
    "chance_of_best", "The chance that an active ad is best, by the goal.", *_AD
)
CAMPAIGN_REWARD_RATE = _gauge("campaign_reward_rate", "Over all of its ads.", "campaign")
CONVERSION_RATE = _gauge("conversion_rate", "Conversions over impressions, since the reset.", *_AD)
CONVERSION_VALUE_RATE = _gauge("conversion_value_rate", "Their value over impressions.", *_AD)
CAMPAIGN_CONVERSIONS_PER_CLICK = _gauge(
    "campaign_conversions_per_click", "Over all of its ads.", "campaign"
)
CAMPAIGN_CONVERSIONS = _gauge("campaign_conversions", "Since the last reset.", "campaign")
CAMPAIGN_CONVERSION_VALUE = _gauge("campaign_conversion_value", "Their value.", "campaign")
LIFT = _gauge("lift", "Gain in the goal over the holdout: 0.2 is 20% more.", "campaign")
LIFT_LOW = _gauge("lift_low", "Lower end of the lift's always-valid interval.", "campaign")
LIFT_HIGH = _gauge("lift_high", "Upper end of the lift's always-valid interval.", "campaign")
CLICKS_GAINED = _gauge("clicks_gained", "Clicks gained over the holdout, ever.", "campaign")
CLICKS_GAINED_LOW = _gauge(
    "clicks_gained_low", "Lower end of its always-valid interval.", "campaign"
)
CLICKS_GAINED_HIGH = _gauge("clicks_gained_high", "Upper end of that interval.", "campaign")
GOAL_GAINED = _gauge("goal_gained", "Of another goal, gained over the holdout.", *_GOAL)
GOAL_GAINED_LOW = _gauge("goal_gained_low", "Lower end of its always-valid interval.", *_GOAL)
GOAL_GAINED_HIGH = _gauge("goal_gained_high", "Upper end of that interval.", *_GOAL)
GOAL_UNFED = _gauge("goal_without_evidence", "1 while ads are ranked by clicks instead.", *_GOAL)
WORTH = _gauge("worth", "What an ad is believed to earn of the goal for each impression.", *_AD)
FEATURE_IMPORTANCE = _gauge(
    "feature_importance", "The share of clicks that choosing without it would lose.", *_VALUE[:2]
)
VALUE_VISITORS = _gauge("value_visitors", "The share of visitors who have the value.", *_VALUE)
VALUE_CHANCE_OF_BEST = _gauge(
    "value_chance_of_best", "The chance that an ad is best for those visitors.", *_VALUE, "ad"
)
VALUE_TRAFFIC_SHARE = _gauge(
    "value_traffic_share", "The chance that an ad is selected for those visitors.", *_VALUE, "ad"
)
FEATURE_POOLED = _gauge(
    "feature_pooled", "1 while its new values count as missing, past a limit.", *_VALUE[:2]
)
UNSEEN_ADS = _gauge(
    "unseen_ads", "Ads that are selected, but that no impression names.", "campaign"
)
UNLISTED = _gauge(
    "unlisted_impressions", "Impressions of ads that nobody lists or selects.", "campaign"
)
ADS_LEFT_OUT = _gauge("ads_left_out", "Ads with no gauges, being over ADLEVER_METRICS_ADS.")
FITS_AGE = _gauge("fits_age_seconds", "The age of the oldest fit that this scrape put off.")
LAG = _gauge("lag_records", "Records in Kafka that are not counted yet.", "topic", "partition")
LAG_SECONDS = _gauge("lag_seconds", "How long those have waited, at most.", "topic", "partition")
ALARM = _gauge("alarm", "1 while counts are stuck or not exact, for this cause.", "cause")
JOIN_ENTRIES = _gauge("join_entries", "Impressions and waiting clicks in the join.")
JOIN_WAITING = _gauge("join_waiting_clicks", "Clicks that wait for their impression.")
JOIN_CLICKED = _gauge("join_clicked_ids", "Clicked impressions that may still earn a conversion.")
JOIN_WAITING_CONVERSIONS = _gauge(
    "join_waiting_conversions", "Conversions that wait for a clicked impression."
)
JOIN_BYTES = _gauge("join_bytes", "Redis's estimate of the join's memory.")
REDIS_USED = _gauge("redis_used_bytes", "Memory in use on the shard's node.", "shard")
REDIS_MAX = _gauge("redis_max_bytes", "maxmemory of the shard's node, or 0 for none.", "shard")

ALL = tuple(value for value in tuple(globals().values()) if isinstance(value, Metric))
