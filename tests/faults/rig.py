"""A deployment under load, and the two checks on it: progress, and exact counts."""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from consumer.client import Client
from consumer.errors import SelectionError
from consumer.settings import Settings
from consumer.store import Store
from consumer.views.reader import Reader
from producer_sim.stack import ApacheKafka, environment
from tests.faults.deployments import Deployment, snapshot
from tests.faults.fleet import Fleet
from tests.faults.oracle import Oracle
from tests.faults.periods import Counts, Span, stored_rows, totals, wrong_periods
from tests.faults.traffic import CAMPAIGNS, FEATURES, Traffic
from tests.faults.waiting import eventually
from tests.servers.names import fresh_names

CLIENTS = ("kafka-python", "librdkafka")
QUICK = {
    "ADLEVER_WINDOW": "10s",
    "ADLEVER_CONVERSION_WINDOW": "20s",
    "ADLEVER_KAFKA_SESSION_TIMEOUT": "2s",
}
_COMPARING_S = 15
"""How long the shards may take to agree on orders, once all is counted."""


class MiscountError(AssertionError):
    def __init__(self, stored: Counts, expected: Counts, *, orders: bool = False) -> None:
        """For `orders`, a wrong value with the right number of conversions stands for one event."""
        errors = []
        for ad in stored.keys() | expected.keys():
            pairs = zip(stored.get(ad, (0, 0)), expected.get(ad, (0, 0)), strict=True)
            first, second = (found - right for found, right in pairs)
            errors += [first or (second > 0) - (second < 0)] if orders else [first, second]
        self.lost = -sum(error for error in errors if error < 0)
        self.counted_twice = sum(error for error in errors if error > 0)
        kind = "conversions" if orders else "events"
        super().__init__(f"{self.lost:,} {kind} lost and {self.counted_twice:,} counted twice")


class MisdatedError(AssertionError):
    def __init__(self, differences: list[str]) -> None:
        self.periods = len(differences)
        super().__init__(f"{self.periods:,} periods are wrong: {'; '.join(differences[:5])}")


class Rig(ExitStack):
    """Has fresh names and no topics, traffic or workers yet. `running_rig` starts them."""

    def __init__(
        self,
        folder: Path,
        kafka: ApacheKafka,
        redis: Deployment,
        clients: Sequence[str] = CLIENTS,
        seed: int = 0,
        rate: int = 3000,
        conversions: bool = True,
        **env: str,
    ) -> None:
        super().__init__()
        self.folder, self.kafka, self.redis = folder, kafka, redis
        self.env = kafka.settings | redis.settings | fresh_names() | QUICK | env
        if conversions:
            self.env["ADLEVER_CONVERSIONS_TOPIC"] = f"{self.env['ADLEVER_NAMESPACE']}-conversions"
        self.settings = settings = Settings.load(self.env)
        self.window_s = settings.window_ms / 1000
        self.random = random.Random(seed)
        self.checks = 0
        self.had_features = False
        """Whether all was counted with the campaigns listed. If not, cells may only fall short."""
        self.snapshots: list[bytes] = []
        self.admin = AdminClient(
            {"bootstrap.servers": kafka.address, "reconnect.backoff.max.ms": 250, "log_level": 0}
        )
        self.store = Store(settings)
        self.callback(self.store.server.close)
        self.client = self.enter_context(Client(settings))
        self.fleet = self.enter_context(Fleet(self.env, clients, folder))
        self.traffic = Traffic(settings, seed, rate)
        topics = (*settings.topics, settings.dead_letters_topic)
        windows_ms = settings.window_ms, settings.conversion_window_ms
        oracle = Oracle(kafka.address, topics, windows_ms, folder)
        self.oracle = self.enter_context(closing(oracle))

    def adlever(self, *arguments: str, stdin: str = "") -> str:
        command = [sys.executable, "-P", "-m", "consumer", *arguments]
        return subprocess.check_output(command, input=stdin, env=environment(self.env), text=True)

    def apply_campaigns(self) -> None:
        campaigns = {
            name: {"rules": {"features": FEATURES.get(name, [])}, "ads": {ad: {} for ad in ads}}
            for name, ads in CAMPAIGNS.items()
        }
        self.adlever("campaigns", "apply", "-", stdin=json.dumps({"campaigns": campaigns}))

    def save(self) -> None:
        self.snapshots = [snapshot(primary) for primary in self.redis.primaries()]

    def ends(self) -> dict[tuple[str, int], int]:
        return eventually("Kafka's end offsets", self._ends)

    def counts(self, *, orders: bool = False) -> Counts:
        found = {}
        for campaign, own in Reader(self.store).counts_of(self.store.counted_campaigns()).items():
            sums = (own.conversions, own.value) if orders else (own.impressions, own.clicks)
            for ad, *both in zip(own.index.ads, *sums, strict=True):
                found |= {(campaign, ad): tuple(map(int, both))} if any(both) else {}
        return found

    def cells(self, *, orders: bool = False) -> dict[tuple[str, ...], tuple[int, int]]:
        cells: dict[tuple[str, ...], tuple[int, int]] = {}
        for counts in Reader(self.store).counts_of(CAMPAIGNS).values():
            names, sold = counts.sums.names, counts.sums.orders
            sums = sold.totals(sold.tally, len(names)) if orders else counts.sums.counts
            for name, *both in zip(names, *sums, strict=True):
                campaign, ad, _, *words = map(bytes.decode, name.split(b"\xff"))
                if words and any(both):
                    before = cells.get(cell := (campaign, ad, *words), (0, 0))
                    cells[cell] = before[0] + int(both[0]), before[1] + int(both[1])
        return cells

    def rows(self, *, orders: bool = False) -> list[Span]:
        return stored_rows(Reader(self.store), self.store.counted_campaigns(), orders=orders)

    def folded(self) -> list[int]:
        """How many of its journal's entries each shard has folded."""
        return [shard.state().journal_start for shard in self.store.shards()]

    def await_folding(self) -> None:
        """Wait until the workers have folded every shard once more."""
        before = eventually("the journals", self.folded)
        eventually(
            "every shard to be folded",
            lambda: all(now > then for now, then in zip(self.folded(), before, strict=True)),
        )

    def join_entries(self) -> int:
        return sum(shard.state().entries for shard in self.store.shards())

    def conversion_entries(self) -> int:
        return sum(shard.state().conversion_entries for shard in self.store.shards())

    def catch_up(self) -> None:
        """Wait until all that is in the log now is counted. It may be slow, but not stand still."""
        ends = self.ends()

        def lag():
            stored = self.store.positions()
            return {
                at: end - stored[at].offset if at in stored else end
                for at, end in ends.items()
                if at not in stored or stored[at].offset < end
            }

        behind = None
        while behind != {}:
            (behind,) = eventually(
                f"counting to go on from a lag of {behind}",
                lambda before=behind: (now := lag()) != before and (now,),
            )

    def progress(self) -> None:
        """Wait until every partition has had new records, and they are counted."""
        before = self.ends()
        eventually(
            "traffic", lambda: all(end > before.get(at, 0) for at, end in self._ends().items())
        )
        self.catch_up()

    def recover_partitions(self) -> None:
        eventually(
            "the workers to share the partitions", lambda: self.fleet.share(len(self._ends()))
        )

    def recover(self) -> None:
        """Wait until every worker is at work again, counting goes on, and selections are served."""
        self.recover_partitions()
        self.progress()
        eventually("a selection", self._serves)
        assert not self.fleet.crashes(), f"a process crashed: see {self.fleet.crashes()}"

    def verify(self) -> None:
        """With the traffic paused, each ad's totals, periods and cells must equal the oracle's.

        That goes for impressions and clicks, and for conversions and their value.
        """
        with self.traffic.paused():
            ends = None
            # A record that its producer gave up on may yet be appended.
            while ends != (ends := self.ends()):
                self.oracle.read()
                self.catch_up()
                stored, sold = self._stored(orders=False), self._agreed_orders()
                letters = self.oracle.dead_letters()
        self._check(*stored, self.oracle.by_time(), orders=False)
        self._check(*sold, self.oracle.orders_by_time(), orders=True)
        assert letters == self.oracle.junk(), "the dead letters are not the junk in the log"
        self.checks += 1

    def _stored(self, *, orders: bool) -> tuple:
        reads = self.counts, self.rows, self.cells
        return eventually("the counts", lambda: tuple(read(orders=orders) for read in reads))

    def _agreed_orders(self) -> tuple:
        """Shards may hold an order twice for a moment."""
        expected = totals(map(Span._make, self.oracle.orders_by_time()))
        deadline_s = time.monotonic() + _COMPARING_S * (self.settings.shards > 1)
        while (stored := self._stored(orders=True))[
            0
        ] != expected and time.monotonic() < deadline_s:
            time.sleep(0.25)
        return stored

    def _check(
        self, stored: Counts, rows: list[Span], cells: dict, by_time: list, *, orders: bool
    ) -> None:
        events = list(map(Span._make, by_time))
        if stored != (expected := totals(events)):
            assert not self.oracle.undecided(), "the machine stalled, and spoilt the traffic"
            raise MiscountError(stored, expected, orders=orders)
        if differences := wrong_periods(rows, events, time.time(), orders=orders):
            raise MisdatedError(differences)
        if cells != (expected_cells := self.oracle.cells(FEATURES, orders=orders)):
            miscount = MiscountError(cells, expected_cells, orders=orders)
            if self.had_features or miscount.counted_twice:
                raise miscount

    def _ends(self) -> dict[tuple[str, int], int]:
        asked = {
            TopicPartition(topic, number): OffsetSpec.latest()
            for topic in self.settings.topics
            for number in self.admin.list_topics(topic, timeout=2).topics[topic].partitions
        }
        if {at.topic for at in asked} != set(self.settings.topics):
            raise OSError("Kafka does not describe the topics yet")
        answers = self.admin.list_offsets(asked, request_timeout=2)
        return {(at.topic, at.partition): end.result().offset for at, end in answers.items()}

    def _serves(self) -> bool:
        try:
            return self.client.select("home", timeout=1).ad in CAMPAIGNS["home"]
        except SelectionError:
            return False


@contextmanager
def running_rig(folder: Path, *arguments, **options) -> Iterator[Rig]:
    with Rig(folder, *arguments, **options) as rig:
        rig.adlever("init", "--partitions", "3")
        rig.apply_campaigns()
        rig.had_features = True
        rig.fleet.fill()
        rig.enter_context(rig.traffic)
        rig.recover()
        rig.await_folding()
        rig.save()
        yield rig
