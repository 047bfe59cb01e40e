import json
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consumer.errors import AdleverError
from consumer.kafka.topics import create_topics
from consumer.wire.events import EventDecoder
from consumer.wire.fields import Fields
from producer_sim.publisher.records import Records
from producer_sim.replay.sales import SalesTally
from tests.core.counting import Counting, click, conversion, impression
from tests.replay.conftest import Shell

VALUES = ["", "49.90", "0", "0.0001", "$12345678.9", ""]


def test_a_logs_conversions_are_credited_once_through_faults(env, tmp_path, start_worker):
    topic = f"{env['ADLEVER_NAMESPACE']}-sales"
    shell = Shell(env | {"ADLEVER_CONVERSIONS_TOPIC": topic}, tmp_path)
    create_topics(shell.settings, partitions=2)
    start_worker(shell.env)
    rows = [
        (f"ad{n % 7}", int(n % 5 < 2), 1_700_000_000 + n * 600, VALUES[n % 6]) for n in range(3000)
    ]
    log = shell.write("may.csv", "ad,click,time,revenue", rows)
    wanted = {}
    for ad, clicked, _, text in rows:
        if clicked and (value := Decimal(text.lstrip("$") or 0)):
            count, total = wanted.get(ad, (0, 0))
            wanted[ad] = count + 1, total + value

    flags = "--duplicates", 0.3, "--reorder", 0.3, "--junk", 0.01, "--click-delay", "300ms"
    done = shell.run("producer_sim", "replay", log, "--value-column", "revenue", "--json", *flags)
    published = json.loads(done.stdout, parse_float=Decimal)["campaigns"]["replay-may"]
    stats = json.loads(shell.adlever("stats", "replay-may", "--json"), parse_float=Decimal)
    assert {each["ad"]: (each["conversions"], each["value"]) for each in stats["ads"]} == wanted
    assert {ad: (each["conversions"], each["value"]) for ad, each in published.items()} == wanted
    assert "The worker credited 600 conversions worth" in done.stderr


def test_the_flag_is_refused_where_conversions_are_off(redis_server, tmp_path):
    shell = Shell(redis_server.settings, tmp_path)
    log = shell.write("may.csv", "ad,click,revenue", [("a", 1, 5)])
    assert "set ADLEVER_CONVERSIONS_TOPIC" in shell.refusal(log, "--value-column", "revenue")


def test_a_value_that_differs_fails_the_replay(redis_server):
    with Counting(redis_server, conversions_topic="sales") as counting:
        counting.impressions([impression(1)])
        counting.clicks([click(1)])
        counting.conversions([conversion(1, value=5)])
        tally = SalesTally([("home", "never shown"), ("home", "a")])
        tally.add(np.array([1]), np.array([50_001]))
        with pytest.raises(AdleverError, match=r"worth 5\.00, but 1 conversions worth 5\.0001"):
            tally.checked_against(counting.reader.counts_of(["home"]))


@given(st.integers(1, 10**14))
def test_the_worker_reads_back_any_value(units):
    fields = Fields.parse("value=cart.total,conversion.id=of")
    written = Records(fields, [], one_topic=True).conversions("a", None, np.array([units]))
    decoder = EventDecoder(fields, impressions=False, clicks=True, conversions=True)
    assert decoder.decode(written).columns[0].purchases.values.tolist() == [units]
