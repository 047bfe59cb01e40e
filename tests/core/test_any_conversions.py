"""Conversions in any order, batching and number of shards equal a plain join of the log."""

from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st
from xxhash import xxh3_128_digest

from consumer.ledger.names import ad_and_group, values_in
from tests.core.counting import PARTITIONS, T0, Counting, click, conversion
from tests.core.test_backlogs import Backlog
from tests.core.test_join import (
    AGES_MS,
    CAMPAIGNS,
    FEATURES,
    WINDOW_MS,
    Folds,
    cell_of,
    crash_between_shards,
    impressions,
    plain_join,
)
from tests.faults.periods import stored_rows, totals, wrong_periods

LONG_MS = 6 * WINDOW_MS
FLAGS = {"window": "10s", "conversion_window": "1m", "conversions_topic": "sales"}
KINDS = "impressions", "clicks", "conversions"


@st.composite
def logs(draw):
    """Records by (kind, partition), each list in order of arrival, over many long windows.

    The impressions of a visit share orders. A conversion arrives within its window of its
    impression, and of the others for its order, as the counting rules require. So the impressions
    of one order may arrive three such windows apart.
    """
    records, number = defaultdict(list), 0

    def add(kind, event, arrival):
        records[kind, draw(st.integers(0, PARTITIONS - 1))].append((arrival, event))

    def some(*choices, most):
        return draw(st.lists(st.sampled_from(choices), max_size=most))

    for visit in range(draw(st.integers(1, 4))):
        sold_since = T0 + draw(st.integers(LONG_MS, 5 * LONG_MS))
        first_ts = sold_since - LONG_MS - draw(st.sampled_from(AGES_MS))
        for _ in range(draw(st.integers(1, 4))):
            since = sold_since + draw(st.sampled_from([0, 0, -LONG_MS, 2 * LONG_MS - WINDOW_MS]))
            arrivals = [sold_since + lag for lag in (0, WINDOW_MS, LONG_MS)]
            arrivals = [at for at in arrivals if abs(at - since) <= LONG_MS]
            number, ts = number + 1, first_ts - draw(st.sampled_from([0, 0, 1, 5000]))
            shown = draw(impressions(number, ts))
            for lag in [0, *some(0, WINDOW_MS, most=1)]:
                add("impressions", shown, since + lag)
            for delay in some(WINDOW_MS + 1, most=1) or [0]:
                add("clicks", click(number, ts + delay), since + draw(st.integers(0, WINDOW_MS)))
            for order in some(None, f"{visit}a", f"{visit}a", f"{visit}b", most=4):
                delay = draw(st.sampled_from([0, 0, 1, LONG_MS, LONG_MS + 1, -LONG_MS]))
                value = draw(st.sampled_from([None, 0, 0.0001, 49.9, 49.95, 10**10]))
                sold = conversion(number, order, value, first_ts + delay)
                add("conversions", sold, draw(st.sampled_from(arrivals)))
    return {at: sorted(log, key=lambda record: record[0]) for at, log in records.items()}


def plain_orders(log, **options):
    """Return a span for each order."""
    ids = [span.ad for span in plain_join(log, name=lambda each: each["id"])]
    named = dict(zip(ids, plain_join(log, **options), strict=True))
    events = {kind: [e for at in log if at[0] == kind for _, e in log[at]] for kind in KINDS}
    shown_ms = {each["id"]: each["ts"] for each in events["impressions"]}
    ranked = defaultdict(list)
    for each in events["conversions"]:
        id, units = each["id"], -1 if each["value"] is None else round(each["value"] * 10_000)
        if named[id].clicks and abs(each["ts"] - shown_ms[id]) <= LONG_MS:
            draw = int.from_bytes(xxh3_128_digest(str(id).encode())[12:], "little")
            ranked[each["order"] or id].append((each["ts"], -shown_ms[id], -units, draw, id))
    return [
        named[id]._replace(impressions=1, clicks=max(0, -less))
        for _, _, less, _, id in map(min, ranked.values())
    ]


def stored_cells(counting):
    found = defaultdict(lambda: (0, 0))
    for campaign in CAMPAIGNS:
        sums = counting.reader.counts(campaign).sums
        for tally, *_, count, value in zip(*sums.orders, strict=True):
            name = sums.names[tally]
            cell = campaign, (ad_and_group(name)[0], *map("=".join, values_in(name).items()))
            found[cell] = found[cell][0] + count, found[cell][1] + value
    return found


@settings(max_examples=60)
@given(log=logs(), shards=st.sampled_from(["1", "3"]), random=st.randoms(use_true_random=False))
def test_any_order_and_batching_equals_the_plain_join(redis_server, log, shards, random):
    """With sweeps, folds and the shards' comparing between batches, and crashes between shards."""
    with Counting(redis_server, shards=shards, **FLAGS) as counting:
        counting.set_features(*FEATURES)
        kinds = dict(zip(counting.settings.topics, KINDS, strict=True))

        def unread(at):
            return log.get((kinds[at.topic], at.number), [])[counting.cursors[at].position.offset :]

        crashes, folds = 3, Folds(counting, random, T0)
        while waiting := sorted(filter(unread, counting.cursors)):
            runs = []
            for at in random.sample(waiting, random.randint(1, min(3, len(waiting)))):
                arrivals, events = zip(*unread(at)[: random.randint(1, 6)], strict=True)
                runs.append(counting.run(at.topic, events, at.number, list(arrivals)))
            if crashes and random.random() < 0.3:
                crashes -= 1
                crash_between_shards(counting, runs, random)
            else:
                counting.count(*runs)
            if random.random() < 0.5:
                counting.arbiter.settle()
            counting.idle_until(T0 + 20 * LONG_MS, [p for p in counting.cursors if not unread(p)])
            folds.perhaps()
            if random.random() < 0.3:
                counting.sales()  # So that the last read is one of changes.
        counting.idle_until(2 * T0)
        counting.arbiter.settle()
        counting.idle_until(2 * T0)
        for _ in range(2):
            rows = stored_rows(counting.reader, CAMPAIGNS, orders=True)
            assert wrong_periods(rows, plain_orders(log), folds.now_s, orders=True) == []
            assert stored_cells(counting) == totals(plain_orders(log, name=cell_of))
            folds.check(plain_join(log))
        assert counting.letters == []
        assert not any(s.state().entries + s.state().conversion_entries for s in counting.shards)


@settings(max_examples=40)
@given(log=logs(), shards=st.sampled_from(["1", "3"]), random=st.randoms(use_true_random=False))
def test_a_backlog_that_is_dated_by_its_ts_equals_the_plain_join(redis_server, log, shards, random):
    for records in log.values():
        records.sort(key=lambda record: record[1]["ts"])
        if random.random() < 0.5:
            random.shuffle(records)
    with Counting(redis_server, shards=shards, **FLAGS) as counting:
        counting.set_features(*FEATURES)
        backlog = Backlog(counting, log, random.choice([1, 2, 16]))
        backlog.look_ahead()
        while unread := backlog.unread():
            counting.count(backlog.run(random.choice(unread), random.randint(1, 3)))
            counting.arbiter.settle()
            backlog.sweep()
        assert stored_cells(counting) == totals(plain_orders(log, name=cell_of))
