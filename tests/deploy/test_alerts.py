"""Each case gives promtool two healthy hours of two workers, and then changes something.

Other deployments stay healthy beside them. They must neither hide an alert nor share in it.
"""

import json
import re

import pytest
import yaml

from consumer.ingest.outcomes import REASONS
from consumer.ingest.watch import ALARM_CAUSES
from consumer.serve.dispatcher import ERROR_CODES
from tests.deploy.conftest import DEPLOY, ROOT, run
from tests.servers.tools import require

RULES = DEPLOY / "prometheus" / "alerts.yml"
HEALTHY_MINUTES = 120
GONE = None

STORE = "adlever@redis:6379/0"
SCRAPED_BY = {
    "annotations": {"job": "kubernetes-pods", "namespace": "ads", "store": STORE},
    "a PodMonitor": {"job": "ads/adlever", "namespace": "ads", "store": STORE},
    "Compose": {"job": "adlever", "store": STORE},
}
DEPLOYMENT = SCRAPED_BY["annotations"]

# A gauge's value, or a counter's gain in a minute, on each worker.
HEALTHY = {
    "build_info": 1,
    'ready{role="ingest"}': 1,
    'ready{role="serve"}': 1,
    'dependency_up{role="ingest",dependency="kafka"}': 1,
    'process_restarts_total{role="serve"}': 0,
    'impressions_total{campaign="home",ad="a"}': 1000,
    'clicks_total{campaign="home",ad="a"}': 20,
    'campaign_reward_rate{campaign="home"}': 0.02,
    'impressions_total{campaign="tiny",ad="a"}': 10,
    'clicks_total{campaign="tiny",ad="a"}': 0.2,
    'campaign_reward_rate{campaign="tiny"}': 0.02,
    'unseen_ads{campaign="home"}': 0,
    'feature_pooled{campaign="home",feature="user"}': 0,
    'goal_without_evidence{campaign="home",goal="value"}': 0,
    'unlisted_impressions{campaign="home"}': 100,
    'mapped_fields_total{field="ts",present="true"}': 500,
    'mapped_fields_total{field="ts",present="false"}': 500,
    'mapped_fields_total{field="ignore",present="true"}': 0,
    'mapped_fields_total{field="ignore",present="false"}': 1000,
    'impressions_total{campaign="new",ad="a"}': 1,
    'campaign_reward_rate{campaign="new"}': 0,
    'events_total{kind="impression",outcome="counted"}': 1010,
    'events_total{kind="click",outcome="counted"}': 20,
    'events_total{kind="click",outcome="unmatched"}': 1,
    'events_total{kind="click",outcome="late"}': 1,
    'dead_letters_total{reason="not_json"}': 0.5,
    'lag_records{topic="ad-clicks",partition="0"}': 40,
    'lag_seconds{topic="ad-clicks",partition="0"}': 2,
    "selection_latency_seconds_count": 1000,
    'selection_errors_total{code="shed"}': 10,
    "served_counts_age_seconds": 0.05,
    'alarm{cause="retention_gap"}': 0,
    'redis_used_bytes{shard="0"}': 800,
    'redis_max_bytes{shard="0"}': 1000,
}


def both(changes):
    return {"a": changes, "b": changes}


# The minutes until it fires, what changes on which worker, and the labels that it fires with.
FIRING = {
    "no worker is left": (7, both({"": GONE}), {"NobodyServing": {}, "IngestStalled": {}}),
    "no worker is ready to serve": (3, both({'ready{role="serve"}': 0}), {"NobodyServing": {}}),
    "no worker is ready to count": (7, both({'ready{role="ingest"}': 0}), {"IngestStalled": {}}),
    "records wait and none is read": (9, both({"events": 0, "dead": 0}), {"IngestStalled": {}}),
    "records wait long": (
        12,
        both({"lag_seconds": 150}),
        {"IngestLagging": {"topic": "ad-clicks"}},
    ),
    "counts go stale": (7, {"b": {"served_counts": 30}}, {"CountsStale": {"instance": "b"}}),
    "requests are shed": (
        16,
        both({"selection_errors": 100}),
        {"SelectionsFailing": {"code": "shed"}},
    ),
    "one worker is cut off, with a lag that it cannot update": (
        15,
        {"b": {'ready{role="ingest"}': 0, "dependency_up": 0, "lag_seconds": 900}},
        {"WorkerUnwell": {"instance": "b", "role": "ingest"}},
    ),
    "a process keeps crashing": (
        16,
        {"a": {"process_restarts": 1}},
        {"WorkerUnwell": {"instance": "a", "role": "serve"}},
    ),
    "retention passed": (3, {"a": {"alarm": 1}}, {"DataGap": {"cause": "retention_gap"}}),
    "Redis fills": (7, both({"redis_used": 900}), {"RedisNearlyFull": {"shard": "0"}}),
    "junk arrives": (10, both({"dead": 10}), {"DeadLetters": {"reason": "not_json"}}),
    "clicks stop": (36, both({"clicks": 0}), {"ClicksStopped": {"campaign": "home"}}),
    "a new campaign never gets a click": (
        25,
        both({'impressions_total{campaign="new"': 1000}),
        {"NoClickEver": {"campaign": "new"}},
    ),
    "an ad is never seen": (7, both({"unseen_ads": 1}), {"AdUnseen": {"campaign": "home"}}),
    "impressions name unlisted ads": (
        25,
        both({"unlisted": 1000}),
        {"UnlistedTraffic": {"campaign": "home"}},
    ),
    "a feature has too many values": (
        7,
        both({"feature_pooled": 1}),
        {"FeaturePooled": {"campaign": "home", "feature": "user"}},
    ),
    "a goal can get no evidence": (
        17,
        both({"goal_without": 1}),
        {"GoalWithoutEvidence": {"campaign": "home", "goal": "value"}},
    ),
    "a mapped field is renamed": (
        42,
        both({'mapped_fields_total{field="ts",present="true"': 0}),
        {"FieldMissing": {"field": "ts"}},
    ),
    "clicks stop matching": (
        25,
        both({'events_total{kind="click",outcome="unmatched"}': 40}),
        {"ClicksUnmatched": {}},
    ),
    "clicks come late": (
        25,
        both({'events_total{kind="click",outcome="late"}': 40}),
        {"ClicksUnmatched": {}},
    ),
    "the rate falls to a quarter": (
        65,
        both({'clicks_total{campaign="home"': 5}),
        {"RewardRateCollapsed": {"campaign": "home"}},
    ),
}

QUIET = {
    "one worker leaves": {"b": {"": GONE}},
    "traffic ends": both(
        dict.fromkeys(["impr", "unl", "clicks", "events", "dead", "lag", "sel"], 0)
    ),
    "traffic falls to a tenth": both(
        {
            'impressions_total{campaign="home"': 100,
            "unlisted": 10,
            'clicks_total{campaign="home"': 2,
        }
    ),
    "the rate falls by a third": both({'clicks_total{campaign="home"': 13}),
    "a tiny campaign has no luck": both({'clicks_total{campaign="tiny"': 0}),
    "Redis has no limit": both({"redis_max": 0}),
}


SALES_HEALTHY = {
    'clicks_total{campaign="home",ad="a"}': 20,
    'conversions_total{campaign="home",ad="a"}': 0.2,
    'conversion_value_total{campaign="home",ad="a"}': 10,
    'campaign_conversions_per_click{campaign="home"}': 0.01,
    'campaign_conversions{campaign="home"}': 500,
    'clicks_total{campaign="rare",ad="a"}': 0.1,
    'conversions_total{campaign="rare",ad="a"}': 0,
    'campaign_conversions_per_click{campaign="rare"}': 0.01,
    'conversions_total{campaign="leads",ad="a"}': 0.2,
    'conversion_value_total{campaign="leads",ad="a"}': 0,
    'events_total{kind="conversion",outcome="counted"}': 0.4,
    'events_total{kind="conversion",outcome="unmatched"}': 2,
    'events_total{kind="conversion",outcome="late"}': 0,
    "join_waiting_conversions": 0,
    "join_clicked_ids": 50_000,
}
SALES_HOURS = 26
NONE_COUNTED = {'events_total{kind="conversion",outcome="counted"': 0}

# The hours until it fires, what changes, and the labels that it fires with.
SALES_FIRING = {
    "ConversionsStopped": (26, {"conversion": 0}, {"campaign": "home"}),
    "NoConversionEver": (2, {"campaign_conversions{": 0}, {}),
    "ConversionsUnmatched": (8, NONE_COUNTED, {}),
    "ValueStopped": (26, {"conversion_value": 0}, {"campaign": "home"}),
}


def alerts():
    groups = yaml.safe_load(RULES.read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}


def written(labels):
    return ",".join(f'{name}="{value}"' for name, value in labels.items())


def series(target, name, changes, healthy=HEALTHY, minutes=HEALTHY_MINUTES):
    """`changes` maps the start of a series' name to what it becomes."""
    before = healthy[name]
    after = next((value for start, value in changes.items() if name.startswith(start)), before)
    metric, _, labels = name.rstrip("}").partition("{")
    if metric.endswith(("_total", "_count", "_impressions", "waiting_conversions")):
        values = f"0+{before}x{minutes} "
        later = after is not GONE and f"{before * minutes + after}+{after}x{minutes}"
    else:
        values, later = f"{before}+0x{minutes} ", f"{after}+0x{minutes}"
    values += "stale" if after is GONE else later
    return {"series": f"adlever_{metric}{{{written(target)},{labels}}}", "values": values}


def inputs(changes, deployment=DEPLOYMENT, healthy=HEALTHY, minutes=HEALTHY_MINUTES):
    """Workers `a` and `b`, and for each label a deployment that differs in that label alone."""
    targets = [deployment | {"instance": worker} for worker in "ab"]
    targets += [deployment | {label: "other", "instance": f"other {label}"} for label in deployment]
    return [
        series(target, name, changes.get(target["instance"], {}), healthy, minutes)
        for target in targets
        for name in healthy
    ]


def quiet_until(minute):
    """Not even pending, at any time."""
    return {"expr": f"count_over_time(ALERTS[{minute}m])", "eval_time": f"{minute}m"}


def firing_at(minute, expected, deployment=DEPLOYMENT):
    samples = []
    for alert, labels in expected.items():
        pairs = written({"alertname": f"Adlever{alert}"} | deployment | labels)
        samples.append({"labels": f"{{{pairs}}}", "value": 1})
    query = 'sum without (severity, alertstate) (ALERTS{alertstate="firing"})'
    return {"expr": query, "eval_time": f"{minute}m", "exp_samples": samples}


def promtool(folder, input_series, *checks, rules=RULES, every="1m"):
    test = {"interval": "1m", "input_series": input_series, "promql_expr_test": checks}
    whole = {"rule_files": [str(rules)], "evaluation_interval": every, "tests": [test]}
    (folder / "test.yml").write_text(json.dumps(whole))
    assert "SUCCESS" in run(require("promtool"), "test", "rules", folder / "test.yml")


@pytest.mark.parametrize("fault", FIRING)
def test_quiet_and_then_just_the_right_alert_fires(tmp_path, fault):
    minutes, changes, expected = FIRING[fault]
    checks = quiet_until(HEALTHY_MINUTES), firing_at(HEALTHY_MINUTES + minutes, expected)
    promtool(tmp_path, inputs(changes), *checks)


@pytest.mark.parametrize("scrape", SCRAPED_BY)
def test_a_dead_deployment_is_named_however_it_was_scraped(tmp_path, scrape):
    minutes, changes, expected = FIRING["no worker is left"]
    check = firing_at(HEALTHY_MINUTES + minutes, expected, SCRAPED_BY[scrape])
    promtool(tmp_path, inputs(changes, SCRAPED_BY[scrape]), check)


@pytest.mark.parametrize("change", QUIET)
def test_ordinary_life_alerts_nobody(tmp_path, change):
    promtool(tmp_path, inputs(QUIET[change]), quiet_until(2 * HEALTHY_MINUTES))


def two_days(folder, changes, *checks):
    """Only the rules that these series feed, and seldom, as the days take long to work through."""
    groups = yaml.safe_load(RULES.read_text())["groups"]
    clicks = [r for each in groups for r in each["rules"] if "_clicks:" in r.get("record", "")]
    rules = clicks + next(each for each in groups if "conversions" in each["name"])["rules"]
    (folder / "rules.yml").write_text(json.dumps({"groups": [{"name": "own", "rules": rules}]}))
    given = inputs(both(changes), healthy=SALES_HEALTHY, minutes=60 * SALES_HOURS)
    promtool(folder, given, *checks, rules=folder / "rules.yml", every="5m")


@pytest.mark.parametrize("alert", SALES_FIRING)
def test_quiet_for_a_day_and_then_an_alert_on_conversions_fires(tmp_path, alert):
    hours, changes, labels = SALES_FIRING[alert]
    firing = firing_at(60 * (SALES_HOURS + hours), {alert: labels})
    two_days(tmp_path, changes, quiet_until(60 * SALES_HOURS), firing)


def test_conversions_that_still_wait_are_seen_to_match_nothing(tmp_path):
    changes = {"events_total": 0, "join_waiting": 2}
    two_days(tmp_path, changes, firing_at(60 * (SALES_HOURS + 8), {"ConversionsUnmatched": {}}))


def test_a_shop_that_closes_alerts_nobody(tmp_path):
    changes = dict.fromkeys(["clicks", "conversion", "events"], 0)
    two_days(tmp_path, changes, quiet_until(2 * 60 * SALES_HOURS))


def test_a_deployment_that_was_never_seen_is_absent(tmp_path):
    promtool(tmp_path, [], firing_at(9, {}), firing_at(11, {"Absent": {}}, deployment={}))


def test_every_alert_has_a_case():
    tested = {"Absent", *SALES_FIRING}.union(*(expected for _, _, expected in FIRING.values()))
    assert {f"Adlever{name}" for name in tested} == alerts().keys()


@pytest.fixture(scope="module")
def runbook():
    return (ROOT / "docs" / "runbook.md").read_text()


def test_every_alert_links_to_its_steps(runbook):
    entries = dict(re.findall(r"^## (Adlever\w+)\n(.*?)(?=^## |\Z)", runbook, re.M | re.S))
    assert entries.keys() == alerts().keys()
    for name, rule in alerts().items():
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{name.lower()}"
        assert "\n1. " in entries[name]


def test_the_runbook_covers_every_cause_that_an_alert_can_name(runbook):
    assert [
        each for each in (*ALARM_CAUSES, *REASONS, *ERROR_CODES) if f"`{each}`" not in runbook
    ] == []
