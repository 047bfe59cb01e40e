"""Every query that is shipped, against Prometheus scraping live workers during a replay."""

import json
import math
import sys
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
import yaml

from producer_sim.stack import Process, Worker
from tests.api.calling import Api, with_api
from tests.deploy.conftest import DEPLOY, adlever, eventually, scrape
from tests.deploy.grafana import FOLDER, SELECTOR, Viewer, panels
from tests.deploy.prometheus import JOB, Prometheus

DEPLOYMENT = "job=`${job:raw}`, namespace=`${namespace:raw}`, store=`${store:raw}`"
LIKED = {'a "phone"': "a", "<tv>": "b"}
SHOP_IMPRESSIONS, SHOP_CLICKS = 800, 120
ORDERS = [{"id": f"<tv>b{n}", "value": 12.5} for n in range(10)]
SALE_IDS = [f"{n}~{side}500" for side in "hp" for n in range(20)]


@dataclass
class Live:
    roles: tuple[str, ...]
    workers: list[Worker]
    prometheus: Prometheus
    replay: Process

    def viewer(self, **chosen):
        return Viewer(self.prometheus, **chosen)

    def shown(self, title, target=0, *, as_total=False, **chosen):
        return self.viewer(**chosen).shown(title, target, as_total=as_total)


@pytest.fixture(params=[("all", "all"), ("ingest", "ingest", "serve", "serve")], ids="+".join)
def live(request, compose, env, start_worker, tmp_path):
    """What compose.yaml starts, by its own commands, with faster traffic and a mapped field.

    A second campaign has features and conversions, and its events come through the API.
    A third has a goal.
    """
    env = env | {"ADLEVER_FIELDS": "campaign=slot"}
    env["ADLEVER_CONVERSIONS_TOPIC"] = f"{env['ADLEVER_NAMESPACE']}-sales"
    adlever(env, *compose["topics"]["command"])
    campaign = compose["demo-campaign"]
    adlever(env, *campaign["command"][:-1], campaign["volumes"][0]["source"])
    adlever(env, "ads", "add", "shop", "a", "b")
    adlever(env, "campaigns", "set", "shop", "--policy=adaptive", "--features=device")
    adlever(env, "ads", "add", "sale", "a", "b")
    adlever(env, "campaigns", "set", "sale", "--goal=value", "--holdout=0.5")
    workers = [start_worker(env, role, wait=False) for role in request.param[:-1]]
    workers.append(start_worker(with_api(env), request.param[-1], wait=False))
    command = [sys.executable, "-m", "producer_sim", *compose["simulator"]["command"]]
    command += ["--pace=500", "--json"]
    with ExitStack() as stack:
        prometheus = stack.enter_context(Prometheus(tmp_path, workers))
        for worker in workers:
            worker.wait_until_ready()
        replay = stack.enter_context(Process("The replay", command, tmp_path / "replay.log", env))
        visit_the_shop(Api.of(workers[-1]))
        eventually(lambda: check_counting_is_scraped(prometheus))
        Api.of(workers[-1]).post("/v1/events", {"conversions": ORDERS}, 200)
        visit_the_sale(Api.of(workers[-1]))
        yield Live(request.param, workers, prometheus, replay)


def check_counting_is_scraped(prometheus):
    """A rate shows only what is counted after the first scrape."""
    assert len(prometheus.now('adlever_conversions_total{campaign="shop", ad="b"}')) == 2


def visit_the_sale(api):
    shown = [{"id": id, "campaign": "sale", "ad": "ab"[n % 2]} for n, id in enumerate(SALE_IDS)]
    orders = [{"id": id, "value": 1} for id in SALE_IDS[15:]]
    api.post("/v1/events", {"impressions": shown, "clicks": shown, "conversions": orders}, 200)


def visit_the_shop(api):
    shown = [
        {"id": f"{device}{ad}{n}", "campaign": "shop", "ad": ad, "context": {"device": device}}
        for device in LIKED
        for ad in "ab"
        for n in range(SHOP_IMPRESSIONS // 4)
    ]
    clicked = (f"{device}{ad}{n}" for device, ad in LIKED.items() for n in range(SHOP_CLICKS // 2))
    api.post("/v1/events", {"impressions": shown, "clicks": [{"id": id} for id in clicked]}, 200)


# The SDK would rather build its newer schema, which older Grafanas cannot load.
@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")
def test_the_files_are_what_the_sdk_builds():
    from deploy.grafana.__main__ import files

    committed = {path: path.read_text() for path in FOLDER.glob("*.json")}
    assert committed == files(), "run `python -m deploy.grafana`"


def test_every_panel_has_a_unit_and_a_description_and_follows_the_variables():
    for panel in panels():
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        for target in panel["targets"]:
            assert target["datasource"]["uid"] == "${datasource}"
            assert all(DEPLOYMENT in each for each in SELECTOR.findall(target["expr"]))


def test_the_queries_have_data_during_a_replay_and_end_at_its_tally(live):
    eventually(lambda: check_panels_have_data(live))
    eventually(lambda: check_variables_offer_choices(live))
    eventually(lambda: check_rules_read_real_series(live))
    eventually(lambda: check_every_replica_works(live))
    assert live.replay.stop(timeout_s=90) == 0
    (printed,) = (line for line in live.replay.log().splitlines() if line.startswith("{"))
    tally = json.loads(printed)["campaigns"]["demo"]
    eventually(lambda: check_panels_equal(live, tally))
    eventually(lambda: check_the_shop(live))
    eventually(lambda: check_replicas_are_not_multiplied(live))


def check_panels_have_data(live):
    live.replay.check()
    demo, shop, sale = (live.viewer(campaign=name) for name in ("demo", "shop", "sale"))
    for panel in panels():
        for target in panel["targets"]:
            viewer = shop if "feature" in target["expr"] else demo
            viewer = sale if panel["title"] in ("Worth by ad", "Goal gained") else viewer
            query = viewer.filled(target["expr"])
            now, lately = live.prometheus.now, live.prometheus.lately
            values = now(query).values() if target["instant"] else lately(query)
            assert any(map(math.isfinite, values)), f"{panel['title']}: {query}"


def check_variables_offer_choices(live):
    offered = live.viewer().offered
    ads = json.loads((DEPLOY / "demo-campaign.json").read_text())["campaigns"]["demo"]["ads"]
    assert (offered["job"], offered["namespace"]) == ([JOB], [])
    assert (offered["campaign"], offered["ad"]) == (["demo", "sale", "shop"], sorted(ads))
    assert live.viewer(campaign="shop").offered["feature"] == ["device"]


def check_rules_read_real_series(live):
    """promtool's tests make their own series up, so they cannot notice a misspelt one."""
    rules = [rule for group in live.prometheus.api("rules")["groups"] for rule in group["rules"]]
    for rule in rules:
        assert rule["health"] == "ok", rule
        assert rule.get("state", "inactive") == "inactive", rule
        for selector in SELECTOR.findall(rule["query"]):
            assert live.prometheus.now(selector), f"{rule['name']}: {selector}"
    values = yaml.safe_load((DEPLOY / "k8s/scale-on-lag/adapter-values.yaml").read_text())
    (rule,) = values["rules"]["external"]
    query = rule["metricsQuery"].replace("<<.Series>>", rule["seriesQuery"].partition("{")[0])
    assert live.prometheus.now(query.replace("<<.LabelMatchers>>", f'job="{JOB}"'))


def check_every_replica_works(live):
    for name in ("impressions", "selections"):
        assert len(live.prometheus.now(f"sum by (instance) (adlever_{name}_total) > 0")) == 2


def check_panels_equal(live, tally):
    impressions = {(ad,): counts["impressions"] for ad, counts in tally.items()}
    rates = {(ad,): c["clicks"] / c["impressions"] for ad, c in tally.items() if c["impressions"]}
    shown, clicks = sum(impressions.values()), sum(counts["clicks"] for counts in tally.values())
    assert live.shown("Reward rate by ad") == rates
    assert live.shown("Standings", target=2) == rates
    assert live.shown("Recent reward rate by ad", as_total=True) == rates
    two = ["Gift cards", "Free shipping"]
    assert live.shown("Reward rate by ad", ad=two).keys() == rates.keys() & {(ad,) for ad in two}
    assert live.shown("Impressions by ad", as_total=True) == impressions
    assert live.shown("Reward rate") == {(): clicks / shown}
    assert live.shown("Campaign reward rate", as_total=True) == {(): clicks / shown}
    assert live.shown("Impressions", as_total=True) == {(): shown}
    assert live.shown("Clicks", as_total=True) == {(): clicks}
    outcomes = live.shown("Events by outcome", as_total=True)
    assert outcomes["impression", "counted"] == shown + SHOP_IMPRESSIONS + len(SALE_IDS)
    assert outcomes["click", "counted"] == clicks + SHOP_CLICKS + len(SALE_IDS)


def check_the_shop(live):
    best = live.shown("Who prefers what", campaign="shop")
    assert {key for key in best if best[key] > 0.9} == {(ad, by) for by, ad in LIKED.items()}
    assert live.shown("Which features matter", campaign="shop")["device",] > 0.1
    events = live.shown("HTTP API events", as_total=True)
    assert events == {
        ("impression",): SHOP_IMPRESSIONS + len(SALE_IDS),
        ("click",): SHOP_CLICKS + len(SALE_IDS),
        ("conversion",): 35,
    }
    assert live.shown("Conversions", campaign="shop") == {(): 10}
    assert live.shown("Value", campaign="shop") == {(): 125}
    assert live.shown("Conversions per click", campaign="shop") == {(): 10 / SHOP_CLICKS}
    assert live.shown("Value per impression", campaign="shop") == {("a",): 0, ("b",): 125 / 400}
    assert live.shown("Value an hour", campaign="shop")["b",] > 0
    assert live.prometheus.now("sum(adlever_conversion_value_total)") == {(): 150}
    assert live.shown("Events by outcome", as_total=True)["conversion", "counted"] == 35
    assert live.shown("Goal gained", campaign="sale") == {(): pytest.approx(15)}


def check_replicas_are_not_multiplied(live):
    assert live.shown("Counting") == live.shown("Serving") == {(): 2}
    assert sum(live.shown("Workers").values()) == len(live.roles)
    assert live.shown("Lag") == live.shown("Alarms") == {(): 0}
    for chances in ("Traffic share", "Chance of being best"):
        # Evidence fades, and the replicas are scraped at different moments.
        assert sum(live.shown(chances).values()) == pytest.approx(1, abs=0.02)
    assert live.shown("Join") == scrape(live.workers[0], "adlever_join_entries")
    assert live.shown("Lift")[()] == scrape(live.workers[0], "adlever_lift")["demo",]
