"""One shard: a share of the join, its partial counts, and positions of its own."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from redis.exceptions import ResponseError

from consumer.ledger.names import SEPARATOR
from consumer.partitions import Partition, Position
from consumer.redis.server import Server
from consumer.store.keys import ShardKeys
from consumer.store.scripts import script

Positions = dict[Partition, Position]

BUCKETS_A_PART, _FIRST_BUCKETS = 4096, 2**17
TABLES = "shard", "hashing", "tables"
"""The files that a script needs to use the tables of conversions."""
_CLOSING_BYTES, _CLOSED_MS_BYTES = 10, 6
_PARTS_SAMPLED = 16


class ShardState(msgspec.Struct):
    entries: int = 0
    waiting: int = 0
    buckets: int = _FIRST_BUCKETS
    clicked_entries: int = 0
    pending_entries: int = 0
    orders_entries: int = 0
    """For conversions: clicked ids, conversions that wait for their click, and credited orders."""
    clicked_buckets: int = _FIRST_BUCKETS
    pending_buckets: int = _FIRST_BUCKETS
    orders_buckets: int = _FIRST_BUCKETS
    journal_start: int = 0
    journal_end: int = 0
    journal_lines: int = 0
    closed_pages: int = 0
    slot_versions: str = ""
    """lua/shard.lua describes them."""
    pinned_until_s: int = 0
    """A rebuild is reading the ledger, so the journal must not be folded before this time."""
    log_changed_s: int = 0
    """When a topic was last replaced or truncated. Kafka may lack what was counted before."""
    lost_s: int = 0
    """When the shard was found empty after it had counted, until an operator accepts that."""
    skipped: int = 0
    """Records from before the namespace's first start that retention removed unread."""

    def buckets_of(self, table: str) -> int:
        return int(getattr(self, "buckets" if table == "join" else f"{table}_buckets"))

    @property
    def is_pinned(self) -> bool:
        return time.time() < self.pinned_until_s

    @property
    def conversion_entries(self) -> int:
        return self.clicked_entries + self.pending_entries + self.orders_entries


@dataclass(frozen=True)
class Shard:
    server: Server
    keys: ShardKeys
    generation: int

    def open_campaigns(self) -> list[str]:
        """The campaigns that have open tallies."""
        key = self.keys.open if self.generation else self.keys.format_1.members
        with self.server.holding(key) as redis:
            return [name.decode() for name in redis.hkeys(key)]

    def closed_campaigns(self, among: Sequence[str] | None = None) -> dict[str, int]:
        """For each campaign that has closed tallies, when the last were closed, in ms."""
        key = self.keys.closings
        with self.server.holding(key) as redis:
            if among is None:
                stored = {name.decode(): own for name, own in redis.hgetall(key).items()}
            else:
                stored = dict(zip(among, redis.hmget(key, among), strict=True))
        return {name: max(_closed_ms(own)) for name, own in stored.items() if own}

    def close(
        self, campaign: str, at_ms: int, *, field: bytes | None = None, undated: bool = False
    ) -> Positions:
        """Close the campaign's open tallies, and return the positions at that moment.

        `field` is what their names start with, if that is not the campaign.
        """
        arguments = field or campaign, campaign, at_ms, int(undated)
        return _parse_flat(script("shard", "close").run(self.server, self.keys, *arguments))

    def moment(self) -> tuple[Positions, int]:
        """The positions, and where the journal ends at them."""
        flat, end = script("shard", "moment", flags="no-writes").run(self.server, self.keys)
        return _parse_flat(flat), end

    def closed_tallies(self) -> int:
        with self.server.holding(self.keys.names) as redis:
            return int(redis.hlen(self.keys.names) - redis.hlen(self.keys.slots))

    def open_pages(self) -> int:
        with self.server.holding(self.keys.pages) as redis:
            return int(redis.hlen(self.keys.pages)) - self.state().closed_pages

    def pooled(self) -> dict[str, list[str]]:
        """By campaign, the features that new cells leave out."""
        with self.server.holding(self.keys.pooled) as redis:
            stored = redis.hgetall(self.keys.pooled)
        return {
            campaign.decode(): [feature.decode() for feature in features.split(SEPARATOR)]
            for campaign, features in stored.items()
        }

    def note(self, field: str, time_s: int) -> None:
        """Set one of the times in the state."""
        script("stamp").run(self.server, [self.keys.state], time_s, field)

    def state(self) -> ShardState:
        return msgspec.convert(self._hash(self.keys.state), ShardState, strict=False)

    def forget_loss(self) -> None:
        with self.server.holding(self.keys.state) as redis:
            redis.hdel(self.keys.state, "lost_s")

    def positions(self) -> Positions:
        stored = self._hash(self.keys.positions)
        return {Partition.parse(field): _parse(text) for field, text in stored.items()}

    def place(
        self,
        expected: Positions,
        wanted: Mapping[Partition, Position | None],
        *,
        lost_s: int = 0,
        skipping: bool = False,
    ) -> int:
        """Set or remove the positions that are still as expected. Returns the records skipped."""
        plan = {
            "from": serialise({partition: expected.get(partition) for partition in wanted}),
            "to": serialise(wanted),
            "lost_s": lost_s,
            "skipping": skipping,
        }
        return int(script("shard", "place").run(self.server, self.keys, msgspec.json.encode(plan)))

    def drop(self) -> None:
        keys = self.keys if self.generation else (*self.keys, *self.keys.format_1)
        script(*TABLES, "drop").run(self.server, keys)

    def forget_conversions(self) -> None:
        """Delete the clicked ids and the orders that are remembered. Their counts stay."""
        script(*TABLES, "forget").run(self.server, self.keys)

    def clock_s(self) -> float:
        with self.server.holding(self.keys.state) as redis:
            seconds, microseconds = redis.time()
        return float(seconds + microseconds / 1e6)

    def memory(self) -> dict[str, Any]:
        """INFO memory of this shard's node. A managed Redis may leave out any figure, or all."""
        with self.server.holding(self.keys.state) as redis, suppress(ResponseError):
            return dict(redis.info("memory"))
        return {}

    def join_bytes(self) -> int | None:
        """Redis's estimate of the joins' size. None where it refuses MEMORY USAGE."""
        state = self.state()
        tables = ("join", "clicked", "pending", "orders") if state.conversion_entries else ("join",)
        sizes = [self._table_bytes(each, state.buckets_of(each)) for each in tables]
        return None if None in sizes else sum(filter(None, sizes))

    def _table_bytes(self, table: str, buckets: int) -> int | None:
        parts = range(-(-buckets // BUCKETS_A_PART))
        sampled = [self.keys.join_part(n, table) for n in parts[:: len(parts) // _PARTS_SAMPLED]]
        with self.server.holding(self.keys.state) as redis, suppress(ResponseError):
            sizes = [redis.memory_usage(key, samples=20) or 0 for key in sampled]
            return int(sum(sizes) * len(parts) / len(sampled))
        return None

    def _hash(self, key: str) -> dict[str, str]:
        with self.server.holding(key) as redis:
            return {field.decode(): value.decode() for field, value in redis.hgetall(key).items()}


def _closed_ms(closings: bytes) -> Iterator[int]:
    for at in range(0, len(closings), _CLOSING_BYTES):
        yield int.from_bytes(closings[at : at + _CLOSED_MS_BYTES], "little")


def serialise(positions: Mapping[Partition, Position | None]) -> dict[str, str]:
    """lua/shard.lua describes the form. An empty string stands for no position."""
    return {str(at): _serialise(each) if each else "" for at, each in positions.items()}


def _serialise(position: Position) -> str:
    offset, watermark_s, topic_id, first_end, holds = position
    text = f"{offset} {watermark_s} {topic_id}"
    if first_end or holds:
        text += f" {first_end}" + "".join(f" {from_s}..{to_s}" for from_s, to_s in holds)
    return text


def _parse_flat(pairs: list[bytes]) -> Positions:
    flat = map(bytes.decode, pairs)
    return {Partition.parse(at): _parse(text) for at, text in zip(flat, flat, strict=True)}


def _parse(text: str) -> Position:
    offset, watermark_s, topic_id, *more = text.split(" ")
    if not more:
        return Position(int(offset), int(watermark_s), topic_id)
    spans = (span.split("..") for span in more[1:])
    holds = tuple((int(from_s), int(to_s)) for from_s, to_s in spans)
    return Position(int(offset), int(watermark_s), topic_id, int(more[0]), holds)


def lowest(by_shard: Sequence[Positions]) -> Positions:
    """Where to read from so that no shard misses a record, for partitions that all of them know."""
    if len(by_shard) == 1:
        return dict(by_shard[0])
    return {
        partition: min(positions[partition] for positions in by_shard)
        for partition in (by_shard[0] if by_shard else ())
        if all(partition in positions for positions in by_shard)
    }
