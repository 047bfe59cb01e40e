"""The worker's path from records to Redis, driven by hand instead of by Kafka."""

import json
from collections import Counter
from functools import partial

from msgspec.structs import replace

from consumer.campaigns import Campaign, Rules
from consumer.ingest.accept import claim_at_start
from consumer.ingest.batches import Batcher
from consumer.ingest.cursor import Cursor
from consumer.ingest.lookahead import Lookahead
from consumer.ingest.receipt import Receipt
from consumer.ingest.time_index import TimeIndexBuilder
from consumer.ingest.writer import Writer
from consumer.kafka.source import Run
from consumer.ledger.names import ad_and_group, values_in
from consumer.partitions import Partition, Position
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.arbiter import Arbiter
from consumer.store.count_call import constants
from consumer.store.folding import fold
from consumer.store.ledger import Ledger
from consumer.views.reader import Reader
from tests.servers.names import fresh_names

T0 = 1_790_000_000_000
HOUR = 3_600_000
PARTITIONS = 3


def impression(id, ad="a", ts=T0, campaign="home", **more):
    return {"id": id, "campaign": campaign, "ad": ad, "ts": ts, **more}


def click(id, ts=T0, **more):
    return {"id": id, "ts": ts, **more}


def conversion(id, order=None, value=None, ts=T0, **more):
    return {"id": id, "order": order, "value": value, "ts": ts, **more}


class Counting:
    """`conversions_topic="sales"` among the flags turns conversions on."""

    def __init__(self, redis_server, namespace=None, **flags):
        self.env = redis_server.settings | {
            "ADLEVER_NAMESPACE": namespace or fresh_names()["ADLEVER_NAMESPACE"]
        }
        self.settings = Settings.load(self.env, **flags)
        self.store = Store(self.settings)
        self.reader = Reader(self.store)
        self.letters = []
        self.outcomes = Counter()
        self.shards = self.store.shards(claim_at_start(self.store, self.settings))
        first = {
            Partition(topic, number): Position(0, 0, "")
            for topic in self.settings.topics
            for number in range(PARTITIONS)
        }
        for shard in self.shards:
            shard.place({}, first)
        self.batcher = Batcher(self.settings, self.store.features())
        self.writer = Writer(self.store, self.shards, constants(self.settings))
        self.arbiter = Arbiter(self.shards)
        self.resume()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.writer.close()
        self.store.server.close()

    def resume(self):
        """As a new worker would, which knows only what is stored."""
        self.cursors = {at: Cursor(position) for at, position in self.writer.reload().items()}

    def look_ahead(self, runs, now_ms, block_records):
        """Survey a backlog whose unread records are these runs, and index them."""
        ends = {run.partition: run.offsets[-1] + 1 for run in runs}
        for at, end in ends.items():
            self.cursors[at].add_sighting(end, now_ms / 1000, now_ms / 1000, 0)
        builder = partial(TimeIndexBuilder, self.settings.window_s, block_records)
        lookahead = Lookahead(self.cursors, ends, self.batcher, builder)
        lookahead.add(runs)
        lookahead.finish(ends)

    def run(self, topic, events, partition=0, arrival=T0, by_broker=True):
        """The next records of a partition. `arrival` is one stamp for all, or one for each."""
        at = Partition(topic, partition)
        start = self.cursors[at].position.offset
        values = [json.dumps(e).encode() if isinstance(e, dict) else e for e in events]
        stamps = arrival if isinstance(arrival, list) else [arrival] * len(values)
        return Run(at, list(range(start, start + len(values))), stamps, values, by_broker)

    def count(self, *runs, stragglers=True):
        batch = self.batcher.prepare(list(runs), self.cursors, stragglers=stragglers)
        self.letters += batch.letters
        self.outcomes["ignored"] += batch.ignored
        self._write(batch)

    def impressions(self, events, **where):
        self._feed(self.settings.impressions_topic, events, where)

    def clicks(self, events, **where):
        self._feed(self.settings.clicks_topic, events, where)

    def conversions(self, events, **where):
        self._feed(self.settings.conversions_topic, events, where)
        self.arbiter.settle()

    def sales(self, campaign="home"):
        """Conversions and their value in ten-thousandths, for each ad that has any."""
        counts = self.reader.counts(campaign)
        both = zip(counts.conversions.tolist(), counts.value.tolist(), strict=True)
        return {ad: own for ad, own in zip(counts.index.ads, both, strict=True) if any(own)}

    def idle_until(self, ms, partitions=None):
        """Have partitions found empty at this time, and sweep."""
        batch = self.batcher.prepare([], {})
        for at in self.cursors if partitions is None else partitions:
            self.cursors[at].add_sighting(0, ms / 1000, ms / 1000, 0)
            self.cursors[at].move(0)
            batch.positions[at] = self.cursors[at].position
        self._write(batch, sweep=True, urgent=True)
        while self.writer.sweeping:
            self._write(self.batcher.prepare([], {}))

    def fold(self, now_s=None):
        for shard in self.shards:
            fold(Ledger(shard), self.store.catalog, now_s)

    def counts(self, campaign="home"):
        return self.reader.counts(campaign).by_ad()

    def cells(self, campaign="home", reader=None):
        """Impressions and clicks by ad and then each `feature=value`, with exclusions applied."""
        sums, found = (reader or self.reader).counts(campaign).sums, {}
        for name, (shown, clicked) in zip(sums.names, sums.counts.T.tolist(), strict=True):
            key = ad_and_group(name)[0], *map("=".join, values_in(name).items())
            before = found.get(key, (0, 0))
            found[key] = before[0] + shown, before[1] + clicked
        return {key: both for key, both in found.items() if any(both)}

    def set_features(self, *features, campaign="home"):
        """Takes effect at once, as on a worker that starts now."""
        self.store.catalog.edit(
            campaign, lambda old: replace(old or Campaign(), rules=Rules(features=features))
        )
        self.batcher = Batcher(self.settings, self.store.features())

    def _feed(self, topic, events, where):
        size = self.writer.batch_size(700)
        for start in range(0, len(events), size):
            self.count(self.run(topic, events[start : start + size], **where))

    def _write(self, batch, **sweep):
        receipt = Receipt()
        self.writer.stage(batch, **sweep)
        self.writer.send()
        self.writer.settle(receipt, lambda *why: self.letters.extend(batch.letters_for(*why)))
        self.outcomes += receipt.outcomes
