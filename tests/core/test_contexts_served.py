"""Requests with a context."""

import gc
import json
import time
import tracemalloc
from collections import Counter
from decimal import Decimal
from enum import Enum
from random import Random

import numpy as np
import pytest

from consumer.api import ofrep
from consumer.campaigns import Prior, Rules
from consumer.client.call import make_request
from consumer.errors import SelectionError
from consumer.policies import Allocator
from consumer.policies.holds import Hold
from consumer.serve import requested_contexts, segmented
from consumer.serve.context_reporter import ContextReporter
from consumer.views import numbering
from consumer.wire import ids
from consumer.wire.selections import decode_request, encode
from tests.core.test_dispatch import assert_frequencies_match, message
from tests.core.test_requests import Serving
from tests.core.visitors import add_cells, list_campaign, tastes

ADS = list("abcde")
MANY = [f"ad {number}" for number in range(40)]
PHONE, DESKTOP = {"device": "phone", "country": "DE"}, {"device": "desktop", "country": "FR"}


def serving_of(counting, ads=ADS, **rules):
    list_campaign(counting, ads, **rules)
    add_cells(counting, tastes(ads))
    serving = Serving(counting)
    serving.ask()
    return serving


def pages(serving, times, **fields):
    replies = []
    for _ in range(times // 100):
        replies += serving.raw_all([message("home", **fields)] * 100)
    return [reply["selections"] for _, reply in replies]


def stated(serving, times=300, **fields):
    return {first["ad"]: first["probability"] for first, *_ in pages(serving, times, **fields)}


def at_once(serving, **fields):
    """Whether a request is answered without waiting in the queue."""
    answered = serving.responder.answer([message("home", **fields)], time.monotonic())[1]
    serving.raw_all([])
    return bool(answered)


def drawn(counting, context, ads):
    """Each ad's share of the largest draws from the context's Betas."""
    counts = counting.reader.counts("home")
    model = counts.segments()
    rows = [counts.index.row_of.get(ad, -1) for ad in ads]
    alpha, beta = model.factors.draws(model.index.values_of([tuple(context.values())]))
    draws = np.random.default_rng(0).beta(alpha[0, rows], beta[0, rows], (40_000, len(ads)))
    return dict(zip(ads, np.bincount(draws.argmax(1), minlength=len(ads)) / 40_000, strict=True))


@pytest.mark.parametrize("ads", [ADS, MANY], ids=["few", "many"])
@pytest.mark.parametrize("form", ["plain", "ads", "exclude", "count"])
def test_each_form_draws_from_its_contexts_betas_with_true_probabilities(counting, ads, form):
    serving = serving_of(counting, ads)
    fields = {"ads": {"ads": [*ads[1:4], "new"]}, "exclude": {"exclude": ads[:1]}}
    fields = (fields | {"count": {"count": 3}}).get(form, {})
    eligible = [ad for ad in fields.get("ads", ads) if ad not in fields.get("exclude", ())]
    for context in (PHONE, DESKTOP):
        served, left = pages(serving, 3000, context=context, **fields), list(eligible)
        for slot in range(fields.get("count", 1)):
            chances = assert_frequencies_match([page[slot] for page in served])
            truth = drawn(counting, context, left)
            assert chances == pytest.approx({ad: truth[ad] for ad in chances}, abs=0.015)
            left.remove(leader := max(chances, key=chances.get))
            served = [page for page in served if page[slot]["ad"] == leader]


def test_each_visitor_gets_what_such_visitors_like_and_a_stranger_what_all_do(counting):
    serving = serving_of(counting)
    assert sum(stated(serving, context=PHONE)[ad] for ad in "ab") > 0.95
    assert sum(stated(serving, context={"device": " desktop "})[ad] for ad in "cd") > 0.95
    anyone = stated(serving)
    assert set("abcd") <= anyone.keys()
    for device in ("watch", "", None, ["phone"], {"a": 1}, 7):
        assert stated(serving, context={"device": device}).items() & anyone.items()


def test_the_floor_and_the_holdout_apply_in_each_context(counting):
    serving = serving_of(counting, floor=0.05, holdout=0.2)
    sides = {"h200": [], "p200": []}
    for _ in range(40):
        # Each round's requests wait, since a changed campaign has worked out no context yet.
        serving.refresher.entries["home"].snapshot.forget()
        for (selection,) in pages(serving, 100, context=DESKTOP):
            sides[ids.group_of(selection["id"])].append(selection)
    assert len(sides["h200"]) == pytest.approx(800, abs=100)
    assert assert_frequencies_match(sides["h200"]) == pytest.approx(dict.fromkeys(ADS, 0.2))
    chances = assert_frequencies_match(sides["p200"])
    assert [chances[ad] for ad in "abe"] == pytest.approx([0.05] * 3)


@pytest.mark.parametrize("floor", [0, 0.02])
@pytest.mark.parametrize("cap", [1, 0.1])
@pytest.mark.parametrize("reasons", [[], ["unseen"], ["unseen", "silent"]])
def test_many_contexts_at_once_get_the_chances_of_each_alone(floor, cap, reasons):
    rng = np.random.default_rng(0)
    impressions = np.array([5000, 10, 5000, 10, 5000, 5000, 5000.0])
    holds = {row: Hold(reason, 200, 0, 0, 0) for row, reason in enumerate(reasons, 3)}
    rules = Rules("adaptive", floor=floor, unproven_cap=cap)
    allocator = Allocator(rules, impressions, impressions * 0.02, holds=holds)
    alpha, beta = rng.uniform(10, 40, (30, 8)), np.full((30, 8), 1000.0)
    eligible = np.array([0, 1, 3, 4, 5, 6])
    alone = [allocator.with_draws(*row).among(eligible) for row in zip(alpha, beta, strict=True)]
    assert allocator.among_each((alpha, beta), eligible) == pytest.approx(
        np.array(alone), abs=0.001
    )


def test_a_held_ad_is_held_where_it_is_the_favourite(counting):
    serving = serving_of(counting)
    hold = Hold("unseen", 200, 0, 0, 0)
    for _ in ("as it is asked for", "ahead"):
        serving.reviewer.holds = {"home": dict.fromkeys("ab", hold)}
        serving.refresh("home")
        chances = assert_frequencies_match([s for (s,) in pages(serving, 3000, context=PHONE)])
        assert chances["a"] + chances["b"] == pytest.approx(hold.share)
        add_cells(counting, tastes(ADS, 100))


def test_only_adaptive_chooses_by_context(counting):
    serving = serving_of(counting, policy="thompson")
    assert stated(serving, context=PHONE) == stated(serving, context=DESKTOP) == stated(serving)


def test_counts_from_before_the_features_changed_and_under_merged_names_count(counting, adlever):
    list_campaign(counting, ["a", "b", "c"], features=("device",))
    add_cells(
        counting,
        [
            ("a", {}, 1000, 10),
            ("a", {"browser": "lynx"}, 200, 2),
            ("b", {"device": "tv", "browser": "lynx"}, 30, 3),
            ("typo", {"device": "tv"}, 4, 1),
        ],
    )
    adlever("ads", "merge", "home", "typo", "b", "--yes")
    counts = counting.reader.counts("home")
    cells = counts.segments().index.cells(counts.sums.counts)
    found = zip(cells.values[:, 0], *cells[1:], strict=True)
    assert sorted(cell for cell in found if cell[2]) == [(-1, 0, 1200, 12), (0, 1, 34, 4)]


def test_a_refresh_reads_only_new_names_and_works_out_recent_contexts_ahead(counting, monkeypatch):
    serving = serving_of(counting)
    assert [at_once(serving, context=PHONE) for _ in range(2)] == [False, True]
    read, values_in = [], numbering.values_in
    monkeypatch.setattr(numbering, "values_in", lambda name: read.append(name) or values_in(name))
    add_cells(counting, [("e", PHONE, 8000, 2000), ("e", {"device": "tv"}, 5, 0)])
    serving.refresh("home")
    assert len(read) == 1
    assert (at_once(serving, context=PHONE), at_once(serving, context=DESKTOP)) == (True, False)
    assert stated(serving, context=PHONE)["e"] > 0.9


def test_a_first_seen_context_of_a_large_campaign_holds_up_no_known_one(counting):
    ads = [f"ad {number}" for number in range(10_000)]
    list_campaign(counting, ads)
    add_cells(counting, [(ads[n], {"country": f"c{n}"}, 50, 1) for n in range(40)])
    serving = Serving(counting)
    serving.ask(context={"country": "c0"})
    first_seen = [message("home", context={"country": f"c{n}"}) for n in range(1, 40)]
    known = message("home", context={"country": "c0"}, exclude=["x"], request_id="known")
    replies = [reply for _, reply in serving.raw_all([*first_seen, known])]
    assert all(reply["selections"] for reply in replies)
    assert [reply["request_id"] for reply in replies].index("known") < 10


def test_new_values_share_one_entry_and_memory_stays_bounded(counting, monkeypatch):
    monkeypatch.setattr(requested_contexts, "_MAX_TRACKED", 100)
    serving = serving_of(counting)

    def ask(numbers):
        return [at_once(serving, context={"device": "phone", "country": f"u{n}"}) for n in numbers]

    assert ask(range(500)).count(False) == 1
    tracemalloc.start()
    ask(range(500, 6500))
    gc.collect()  # It empties the free lists.
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    # A batch of ids takes 42 kB, and keeping each value would take over 600 kB.
    assert held_bytes < 100_000


def test_known_contexts_are_forgotten_past_a_bound(counting, monkeypatch):
    monkeypatch.setattr(segmented, "_MAX_CONTEXTS", 2)
    serving = serving_of(counting)
    contexts = [{"device": d, "country": c} for d in ("phone", "desktop") for c in ("DE", "FR")]
    assert not any(at_once(serving, context=each) for each in [*contexts, contexts[0]])


def test_a_context_changes_no_error(counting, adlever):
    serving = serving_of(counting)
    assert serving.ask(context=PHONE, exclude=ADS)["error"]["code"] == "no_eligible_ads"
    adlever("ads", "pause", "home", *ADS)
    serving.refresh("home")
    assert serving.ask(context=DESKTOP)["error"]["code"] == "no_eligible_ads"
    assert serving.ask(context=DESKTOP, ads=["new"])["selections"][0]["ad"] == "new"
    assert "$.context" in serving.ask(context="phone")["error"]["message"]


@pytest.mark.parametrize("policy", ["adaptive", "thompson"])
def test_only_listed_features_are_summarised_for_doctor(counting, policy, monkeypatch):
    monkeypatch.setattr(requested_contexts, "_MAX_TRACKED", 10)
    serving = serving_of(counting, policy=policy)
    pages(serving, 100, context=PHONE | {"email": "private", "basket": [{"private": 1}]})
    pages(serving, 100, context={"device": 7.0, "country": " "}, count=2)
    for number in range(50):
        serving.ask(context={"device": f"model {number}"})
    assert "selections" in serving.raw(b'{"campaign": "home", "context": {"x": 1e999}}')[1]
    ContextReporter(counting.store, serving.recorder, serving.refresher.entries).step()

    summary = counting.store.requested.lately(time.time())["home"]
    device, country = summary.features["device"], summary.features["country"]
    assert (device.requests, device.given, country.given) == (252, 250, 100)
    assert Counter(device.values).most_common(2) == [("phone", 100), ("7", 100)]
    assert b"private" not in encode(summary)


@pytest.mark.parametrize(
    "odd", [b"NaN", b"[-Infinity]", b'"\\ud83d"', b'"\xff"', b'"a\nb"', b"1e999"]
)
def test_nothing_in_a_context_spoils_a_request(odd):
    body = b'{"context": {"device": "phone", "odd": %b, "exclude": ["a"]}}' % odd
    assert decode_request(body, strict=True).context["device"] == "phone"
    flag = ofrep._request("home", body)
    assert (flag.context["device"], flag.exclude) == ("phone", ("a",))


def test_nan_is_a_missing_value():
    assert make_request("home", 1, {"context": {"age": np.nan}}).context == {}
    context = decode_request(b'{"context": {"age": NaN}}').context
    assert requested_contexts.RequestedContexts(("age",)).key_of(context) == (None,)


@pytest.mark.parametrize(
    "body",
    [b'{"context": {}, "count": NaN}', b'{"context": NaN}', b'["context", NaN]', b'"context'],
)
def test_a_request_is_mended_nowhere_but_in_its_context(body):
    with pytest.raises(SelectionError, match="invalid_request"):
        decode_request(body)


def test_a_client_sends_whatever_can_be_a_value_and_fails_on_nothing_else():
    class Plan(Enum):
        PAID = "paid"

    sent = {"plan": Plan.PAID, "age": np.int64(3), "new": True, "price": Decimal("1.5")}
    skipped = {"session": object(), "tags": ["a"], 3: "x", "huge": 10**400, "\ud800": "a"}
    skipped |= {"half": "\ud800"}
    request = make_request("home", 1, {"context": sent | skipped | {"text": "é" * 10**6}})
    context = json.loads(encode(request))["context"]
    assert context.pop("text") == "é" * 64
    assert context == {"plan": "paid", "age": "3", "new": "true", "price": "1.5"}
    with pytest.raises(TypeError, match="takes a mapping"):
        make_request("home", 1, {"context": "phone"})


def test_an_ads_own_prior_counts_in_every_context(counting, adlever):
    serving = serving_of(counting)
    adlever("ads", "add", "home", "new")
    adlever("ads", "set", "home", "new", "--prior=2000,8000")
    serving.refresh("home")
    assert all(stated(serving, context=each)["new"] > 0.9 for each in (PHONE, DESKTOP, {}))


@pytest.mark.parametrize("seed", range(8))
def test_any_request_to_any_campaign_gets_eligible_ads_with_probabilities(counting, adlever, seed):
    random = Random(seed)
    ads, pick = MANY[: random.choice([1, 2, 5, 40])], random.choice
    rules = {"floor": pick([0, 0.01, 0.5]), "unproven_cap": pick([1, 0.2, 0])}
    rules |= {"holdout": pick([0, 0.3]), "half_life": pick([None, "1s", "1d"])}
    list_campaign(counting, ads, prior=pick([None, Prior(0.01, 1e6), Prior(1e9, 0.01)]), **rules)

    def context():
        return {"device": pick(["phone", "tv", ""]), "country": pick(["DE", "FR", "NL", ""])}

    serving = Serving(counting)
    for _ in range(3):
        shown = [pick([1, 50, 10**6, 10**9]) for _ in range(pick([1, 30]))]
        add_cells(counting, [(pick(ads), context(), n, int(n * pick([0, 0.01, 1]))) for n in shown])
        serving.refresh("home")
        for _ in range(30):
            named, excluded = pick([None, [*ads[:3], "new"]]), pick([[], ads[1:2]])
            eligible, count = set(named or ads) - set(excluded), pick([1, 1, 3])
            page = serving.ask(context=context(), ads=named, exclude=excluded, count=count)
            assert len({each["ad"] for each in page["selections"]} & eligible) == min(
                count, len(eligible)
            )
            assert all(0 < each["probability"] <= 1 + 1e-9 for each in page["selections"])
    shares = [each["share"] for each in adlever.json("stats", "home")["ads"]]
    assert sum(shares) == pytest.approx(1)
    adlever("stats", "home", "--by=country")
