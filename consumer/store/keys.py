"""The names of the keys. lua/shard.lua says what a shard's keys hold."""

from functools import cache
from itertools import count
from typing import NamedTuple

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot


class Format1Keys(NamedTuple):
    """The keys that only a shard of generation 0 has."""

    join: str
    tallies: str
    members: str
    half_lives: str


class ShardKeys(NamedTuple):
    """In the order that lua/shard.lua expects."""

    state: str
    positions: str
    slots: str
    names: str
    open: str
    closings: str
    closed: str
    heads: str
    prefix: str

    def join_part(self, number: int, table: str = "join") -> str:
        return f"{self.prefix}:{table}:{number}"

    def book(self, first_slot: int) -> str:
        return f"{self.prefix}:book:{first_slot}"

    def page(self, first_slot: int) -> str:
        return f"{self.prefix}:page:{first_slot}"

    @property
    def pages(self) -> str:
        return f"{self.prefix}:pages"

    @property
    def pooled(self) -> str:
        return f"{self.prefix}:pooled"

    @property
    def format_1(self) -> Format1Keys:
        return Format1Keys(*(f"{self.prefix}:{key}" for key in Format1Keys._fields))


class ReviewKeys(NamedTuple):
    """In the order that lua/review.lua expects."""

    reviews: str
    holds: str


def catalog_key(namespace: str, name: str) -> str:
    return f"{namespace}:{{catalog}}:{name}"


def review_keys(namespace: str) -> ReviewKeys:
    return ReviewKeys(*(catalog_key(namespace, key) for key in ReviewKeys._fields))


@cache
def shard_keys(namespace: str, shards: int, generation: int) -> list[ShardKeys]:
    tags = (f"{namespace}:{{{_tag(shard, shards)}}}" for shard in range(shards))
    prefixes = (f"{tag}:{generation}" if generation else tag for tag in tags)
    return [
        ShardKeys._make([*(f"{prefix}:{key}" for key in ShardKeys._fields[:-1]), prefix])
        for prefix in prefixes
    ]


def _tag(shard: int, shards: int) -> str:
    """Pick a hash tag in the shard's own share of the slots, so that a Cluster fills evenly."""
    tags = (f"{shard}/{shards}.{attempt}" for attempt in count())
    return next(
        tag for tag in tags if key_slot(tag.encode()) * shards // REDIS_CLUSTER_HASH_SLOTS == shard
    )
