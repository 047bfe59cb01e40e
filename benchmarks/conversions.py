"""What Redis keeps for conversions, beside what it keeps for clicks. It needs no Kafka."""

import time
from contextlib import closing

from benchmarks.bench import Bench
from benchmarks.sheet import Sheet, require
from consumer import limits
from consumer.ingest.audit import claim_layout
from consumer.ingest.batches import Batcher
from consumer.ingest.cursor import Cursor
from consumer.ingest.receipt import Receipt
from consumer.ingest.writer import Writer
from consumer.kafka.source import Run
from consumer.partitions import Partition, Position
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.count_call import constants
from consumer.views.reader import Reader
from producer_sim.stack import RedisServer

_IDS_A_BATCH, _CLICKS_AN_ORDER = 1000, 20
_KEPT = limits.WINDOWS_AN_ORDER_IS_KEPT
_CLICK_RATE, _HOURS_A_WEEK = 0.02, 168


def memory(bench: Bench, sheet: Sheet) -> None:
    """Redis's memory for a million clicked ids, of which 5% have an order.

    Orders are kept for several windows, so their table is given that many times as many.
    """
    ids = bench.size(1_000_000, quick=20_000)
    with RedisServer(bench.folder / bench.fresh_name()) as redis:
        settings = Settings.load(redis.settings, conversions_topic="ad-conversions")
        with closing((store := Store(settings)).server):
            _count(settings, store, ids)
            orders = Reader(store).counts("default").conversions.sum()
            require(
                orders == _KEPT * ids // _CLICKS_AN_ORDER, "the conversions are not the events'"
            )
        client = redis.client()
        shown, clicked, sold = (
            sum(client.memory_usage(key, samples=0) for key in client.keys(f"*:{table}:*")) / ids
            for table in ("join", "clicked", "orders")
        )
    name, hours = "a week at 2%", "hours of impressions"
    figures = {hours: _HOURS_A_WEEK * _CLICK_RATE * (clicked + sold) / shown}
    figures |= {"bytes an impression": shown, "bytes a clicked id": clicked}
    sheet.add(name, figures | {"bytes an order": sold * _CLICKS_AN_ORDER / _KEPT})
    sheet.figure(name, hours, "<=", 6)


def _count(settings: Settings, store: Store, ids: int) -> None:
    """Every impression is clicked, so that each table holds the same ids."""
    shards = store.shards(claim_layout(store, settings))
    first = {Partition(topic, 0): Position(0, 0, "") for topic in settings.topics}
    shards[0].place({}, first)
    batcher, now_ms = Batcher(settings), int(time.time() * 1000)
    with closing(Writer(store, shards, constants(settings))) as writer:
        cursors = {at: Cursor(position) for at, position in writer.reload().items()}
        for start in range(0, ids, _IDS_A_BATCH):
            event = b'{"id":%d,"ad":"a","order":%d,"value":49.9}'
            events = [event % (n, n) for n in range(start, start + _IDS_A_BATCH)]
            runs, sold = [], events[: _KEPT * _IDS_A_BATCH // _CLICKS_AN_ORDER]
            for at, values in zip(first, (events, events, sold), strict=True):
                offsets = [cursors[at].position.offset + n for n in range(len(values))]
                runs.append(Run(at, offsets, [now_ms] * len(values), list(values), True))
            writer.stage(batcher.prepare(runs, cursors))
            writer.send()
            writer.settle(Receipt(), lambda _, __, why: require(False, why))
