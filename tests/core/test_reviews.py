"""Holds as workers share them through real Redis, with Kafka's part played by hand."""

import random
import time
import tracemalloc
from collections import Counter
from unittest.mock import Mock

import pytest

from consumer.campaigns import Campaign
from consumer.errors import RedisUnavailableError, UnavailableError
from consumer.partitions import Position
from producer_sim.stack import RedisServer
from tests.core.counting import Counting, click, impression
from tests.core.test_requests import Serving

RATES = {"Winner": 0.05, "Other": 0.04, "Spring sale": 0.005}


class Page:
    """Asks its workers in turn, and reports `Spring sale` as `spring-sale`."""

    def __init__(self, counting, workers=1):
        self.counting, self.now_s = counting, time.time()
        self.names = {"Spring sale": "spring-sale"}
        self.workers = [Serving(counting, lambda: self.now_s) for _ in range(workers)]
        self.shown = []
        self._random = random.Random(0)

    def run(self, seconds, campaign="home", **request):
        """Show 200 ads a second, and return each one's share."""
        shown = []
        for _ in range(seconds):
            times = 200 // len(self.workers)
            pages = [p for w in self.workers for p in w.select(times, campaign=campaign, **request)]
            shown += (some := [first for first, *_ in pages])
            self.report(some, campaign)
            self.wait(1)
        self.shown += shown
        return Counter({ad: n / len(shown) for ad, n in Counter(s["ad"] for s in shown).items()})

    def report(self, shown, campaign="home"):
        named = [(each["id"], self.names.get(each["ad"], each["ad"])) for each in shown]
        self.counting.impressions([impression(id, ad, campaign=campaign) for id, ad in named])
        lucky = [each for each in shown if self._random.random() < RATES[each["ad"]]]
        self.counting.clicks([click(each["id"]) for each in lucky])

    def wait(self, seconds):
        self.now_s += seconds
        self.counting.idle_until(self.now_s * 1000)
        self.review()

    def review(self):
        for worker in self.workers:
            worker.reviewer.step()
            worker.refresh("home", "unlisted")


def listing(counting, workers=1):
    counting.store.catalog.edit("home", lambda _: Campaign().with_ads(RATES))
    return Page(counting, workers)


@pytest.fixture
def page(counting):
    """With `Spring sale` held."""
    page = listing(counting)
    page.run(5)
    return page


def reasons(counting):
    held = counting.store.held_ads()
    return {(campaign, ad): hold.reason for campaign in held for ad, hold in held[campaign].items()}


def test_workers_pool_their_selections_across_shards(make_counting):
    counting = make_counting(shards="3")
    page = listing(counting, workers=4)
    page.run(4)
    assert page.run(5)["Spring sale"] < 0.04
    hold = counting.store.held_ads()["home"]["Spring sale"]
    assert hold.selections == sum(each["ad"] == "Spring sale" for each in page.shown)
    assert hold.impressions == 0


@pytest.mark.parametrize(
    ("rules", "narrowing"),
    [
        ({}, {}),
        ({"policy": "uniform", "floor": 0.2}, {"exclude": ["Other"]}),
        ({"policy": "ucb", "holdout": 0.5}, {"ads": ["Spring sale", "Winner"]}),
        ({"holdout": 0.5}, {"count": 2}),
    ],
)
def test_a_held_ads_probability_is_the_one_used(page, rules, narrowing):
    (worker,) = page.workers
    worker.rules(**rules)
    pages = worker.select(15_000, **narrowing)
    for slot in range(len(pages[0])):
        reached = [slots for slots in pages if "Spring sale" not in [s["ad"] for s in slots[:slot]]]
        held = [s[slot]["probability"] for s in reached if s[slot]["ad"] == "Spring sale"]
        assert held == pytest.approx([0.02] * len(held))
        assert len(held) / len(reached) == pytest.approx(0.02, abs=0.004)


def test_a_request_with_no_other_choice_still_gets_a_held_ad(page):
    ((only,),) = page.workers[0].select(1, ads=["Spring sale"])
    assert (only["ad"], only["probability"]) == ("Spring sale", 1)


def test_a_hold_holds_from_a_workers_first_request_and_ends_with_no_read(
    page, counting, monkeypatch
):
    worker = Serving(counting)
    assert Counter(each["ad"] for (each,) in worker.select(200))["Spring sale"] < 15
    down = Mock(side_effect=RedisUnavailableError("down"))
    monkeypatch.setattr(counting.store.server, "holding", down)
    worker.reviewer.holds = {}
    worker.refresher.step()
    assert Counter(each["ad"] for (each,) in worker.select(200))["Spring sale"] > 150


def test_stats_says_why_and_gives_the_true_share(page, counting, adlever):
    adlever("campaigns", "set", "home", "--holdout", "0.5")
    assert reasons(counting) == {("home", "Spring sale"): "overdue"}
    page.wait(40)
    ads = {each["ad"]: each for each in adlever.json("stats", "home")["ads"]}
    assert ads["Spring sale"]["share"] == pytest.approx(0.02)
    assert (ads["Spring sale"]["held"]["reason"], ads["Winner"]["held"]) == ("unseen", None)
    text = adlever("stats", "home").stdout
    assert "active, held" in text
    assert "'Spring sale' is held to 2%" in text
    adlever("ads", "pause", "home", "Spring sale")
    assert "held" not in adlever("stats", "home").stdout
    assert reasons(counting) == {}


def test_stats_claims_no_limit_where_every_ad_is_held(page, adlever):
    adlever("ads", "pause", "home", *RATES.keys() - {"Spring sale"})
    assert "held" not in adlever("stats", "home").stdout


def test_a_name_known_only_from_requests_is_held_in_an_unlisted_campaign(counting, adlever):
    page = Page(counting)
    # `adaptive` gives an ad with no counts less, so it takes longer to have the selections.
    page.run(15, "unlisted", ads=list(RATES))
    assert page.run(5, "unlisted", ads=list(RATES))["Spring sale"] < 0.04
    assert reasons(counting) == {("unlisted", "Spring sale"): "overdue"}
    assert "'Spring sale' is held" in adlever("stats", "unlisted").stdout


def test_impressions_that_come_after_the_last_request_release_the_ad(page, counting):
    counting.impressions([impression(n, "Spring sale") for n in range(100)])
    page.wait(40)
    assert reasons(counting) == {}


@pytest.mark.parametrize("command", ["reset", "delete"])
def test_starting_afresh_leaves_nothing_behind(page, counting, adlever, redis_server, command):
    adlever("campaigns", command, "home")
    page.wait(1)
    keys = [f"{counting.settings.namespace}:{{catalog}}:{key}" for key in ("reviews", "holds")]
    assert not redis_server.client().exists(*keys)
    adlever("ads", "add", "home", *RATES)
    adlever("campaigns", "set", "home", "--policy", "thompson")
    page.review()
    assert page.run(1)["Spring sale"] > 0.2
    page.run(4)
    assert reasons(counting) == {("home", "Spring sale"): "overdue"}


def test_counting_a_lost_store_again_neither_releases_a_former_leader_nor_holds_another_ad(
    counting,
):
    page = listing(counting)
    page.names = {}
    page.run(10)
    before_the_deploy, page.names = page.shown.copy(), {"Winner": "winner"}
    page.run(10)
    page.wait(40)
    held = reasons(counting)
    assert held == {("home", "Winner"): "unseen"}

    (shard,) = counting.shards
    shard.drop()
    shard.place({}, dict.fromkeys(counting.cursors, Position(0, 0, "")))
    counting.resume()
    page.names = {}
    for start in range(0, len(before_the_deploy), 500):
        page.workers[0].select(500)
        page.review()
        page.report(before_the_deploy[start : start + 500])
    page.wait(1)
    assert reasons(counting) == held
    page.run(5)
    assert reasons(counting) == {}


def test_invented_campaigns_and_names_take_no_room(counting, redis_server):
    page = Page(counting)
    (worker,) = page.workers
    for number in range(10):
        worker.select(60, campaign=f"invented {number}", ads=["x"])
    page.wait(1)
    assert redis_server.client().keys(f"{counting.settings.namespace}:*:reviews") == []
    tracemalloc.start()
    for batch in range(20):
        worker.reviewer.unreviewed.first["home"].update({f"{batch} {n}": 1 for n in range(20_000)})
        worker.dispatcher.record()
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 10_000_000


def test_holds_stay_while_redis_is_full_or_down_and_go_when_it_is_emptied(tmp_path):
    with RedisServer(tmp_path) as server, Counting(server) as counting:
        page = listing(counting)
        page.run(5)
        (worker,), redis = page.workers, server.client()
        assert {redis.ttl(key) for key in redis.scan_iter()} == {-1}
        for fault in (lambda: redis.config_set("maxmemory", 1), server.kill):
            fault()
            assert Counter(each["ad"] for (each,) in worker.select(200))["Spring sale"] < 15
            with pytest.raises(UnavailableError):
                worker.reviewer.step()
        server.start()
        server.client().flushall()
        worker.select(200)
        page.now_s += 1
        worker.reviewer.step()
        assert (worker.reviewer.holds, server.client().keys()) == ({}, [])
