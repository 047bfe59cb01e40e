"""What `doctor` and the gauges say about contexts."""

import json
import time
from collections import Counter

import pytest

from consumer import limits
from consumer.api.events import EventReader
from consumer.campaigns import Campaign, Rules
from consumer.doctor import contexts, workers
from consumer.kafka.samples import Sampled
from consumer.metrics import catalogue
from consumer.partitions import Partition
from consumer.store.requested import Feature, Summary
from consumer.wire.fields import Fields
from consumer.wire.status import Status
from tests.core.counting import impression
from tests.core.scraping import series_of, stored


class Site:
    def __init__(self, counting, features=("device",), policy="adaptive"):
        self.counting, self.store, self.records = counting, counting.store, []
        self.store.catalog.edit("home", lambda _: Campaign(Rules(policy, features=features)))

    def request(self, *values, ago_s=120):
        """300 requests, spread evenly over the values."""
        counts = {value: 300 * n / len(values) for value, n in Counter(values).items() if value}
        since_s = time.time() - ago_s if counts else None
        feature = Feature(300, sum(counts.values()), counts, since_s)
        self.store.requested.add("home", Summary(time.time(), {"device": feature}))

    def show(self, *each, count=300, ago_s=10, **more):
        ms, first = int((time.time() - ago_s) * 1000), len(self.records)
        events = [
            impression(first + n, ts=ms, context=each[n % len(each)], **more) for n in range(count)
        ]
        self.counting.impressions(events, arrival=ms)
        at = Partition("ad-impressions", 0)
        self.records += [Sampled(at, 0, ms, json.dumps(event).encode()) for event in events]

    def doctor(self):
        said, samples = {}, {"ad-impressions": self.records[-2000:]}
        for status, text in contexts.check(self.counting.settings, self.store, samples):
            said[status] = f"{said.get(status, '')}{text}\n"
        return said


@pytest.fixture
def site(counting):
    return Site(counting)


def devices(*values):
    return [{"device": value, "email": "ada@example.com"} for value in values]


def test_it_shows_the_listed_features_and_nothing_else(counting):
    site = Site(counting, ("device", "country"))
    site.request("phone", "tv")
    site.show(*devices("phone", "phone", "tv"), {"country": "\x1b[2J"})
    assert site.doctor() == {
        "ok": "campaign 'home': 300 recent impression(s) in 3 context(s), most often "
        "device='phone', no country\n"
    }


@pytest.mark.parametrize(("values", "warned"), [(300, True), (200, False)])
def test_a_value_that_differs_in_every_impression(site, values, warned):
    site.show(*devices(*map(str, range(values))))
    assert ("have 300 different values" in site.doctor().get("warning", "")) == warned


def test_a_store_with_no_features_hears_nothing_of_them(counting):
    site = Site(counting, (), "thompson")
    site.show(*devices("phone"))
    assert site.doctor() == {}


def test_a_feature_that_impressions_never_carry(site):
    site.show({}, "checkout")
    assert "no recent impression has `context.device`" in site.doctor()["warning"]
    site.request("phone")
    assert "requests give it, but it never comes back" in site.doctor()["failed"]


def test_a_feature_that_is_elsewhere_in_the_record_is_found(site):
    site.show({"email": "ada@example.com"}, device="phone")
    said = site.doctor()
    assert "try `context.device=device` in ADLEVER_FIELDS" in said["warning"]
    assert "ada@" not in str(said)


@pytest.mark.parametrize("context", [{"Device": "phone"}, {"device": {"type": "phone"}}, "{}"])
def test_a_context_that_the_api_dropped_is_explained(site, context):
    sent = json.dumps({"impressions": [impression(0, context=context)]}).encode()
    shown, _ = EventReader(site.counting.settings).read(sent, {b"home": ("device",)})
    site.show(json.loads(shown.values[0]).get("context"))
    assert "an object with exactly the key 'device', holding text" in site.doctor()["warning"]


@pytest.mark.parametrize("value", [["phone"], {"type": "phone"}])
def test_a_feature_that_is_a_list_or_an_object(site, value):
    site.show(*devices(value))
    assert "a list or an object at `context.device`" in site.doctor()["failed"]


@pytest.mark.parametrize("crowded_out", [False, True], ids=["in the sample", "in the ledger"])
@pytest.mark.parametrize(
    ("shown", "status", "words"),
    [
        (["mobile", "tv"], "failed", "requests say 'Mobile', but impressions say 'mobile'"),
        (["1", "2"], "failed", "never comes back in impressions, and those say '"),
        (["tv"], "warning", "requests often say 'Mobile', which never comes back"),
        ([None], "failed", "requests give it, but it never comes back"),
    ],
)
def test_values_that_never_come_back(site, shown, status, words, crowded_out):
    site.request("Mobile", "tv")
    site.show(*devices(*shown))
    site.show({}, count=2000 * crowded_out, campaign="big")
    said = site.doctor()
    assert (said.keys() - {"ok"}, words in said[status]) == ({status}, True)


def test_impressions_from_before_requests_had_contexts_are_no_fault(site):
    site.show({}, ago_s=60)
    site.request("phone", ago_s=5)
    assert site.doctor().keys() == {"ok"}


def test_a_value_too_rare_for_the_sample_is_no_fault(site):
    site.request(*["phone"] * 19, "watch")
    site.show(*devices("phone"), count=100)
    assert site.doctor().keys() == {"ok"}


def test_a_feature_that_requests_never_give(site):
    site.request(None)
    site.show(*devices("phone"))
    assert "impressions have it, but no recent request does" in site.doctor()["warning"]


def test_features_under_a_policy_that_does_not_use_them(counting):
    assert (
        "`thompson` does not choose by them"
        in Site(counting, policy="thompson").doctor()["warning"]
    )


def test_pooling_is_named_until_the_feature_is_removed(make_counting, monkeypatch):
    def gauge():
        series = series_of(catalogue.FEATURE_POOLED, stored(site.store))
        return [at for at, value in series.items() if value]

    monkeypatch.setattr(limits, "CELLS_PER_CAMPAIGN", 100)
    site = Site(make_counting(), ("device", "user"))
    site.show(*({"device": n % 3, "user": n} for n in range(300)))
    assert "rare values of the feature 'user' are pooled" in site.doctor()["warning"]
    assert gauge() == [("home", "user")]
    Site(site.counting)
    assert (site.doctor().keys(), gauge()) == ({"ok"}, [])
    monkeypatch.setattr(limits, "OPEN_PAGES", 1)
    assert "limit of 1 pages of cells" in site.doctor()["warning"]
    assert gauge() == [("", "")]


@pytest.mark.parametrize("mappings", [("context.os=ua.os", "id=id"), ("id=id", "context.os=ua.os")])
def test_a_worker_that_reads_a_feature_elsewhere(mappings):
    theirs, ours = map(Fields.parse, mappings)
    (said,) = workers.other_mappings([Status("w", {}, theirs.pairs())], ours)
    assert "`context.os=ua.os`" in said
    assert "`context.os=context.os`" in said
