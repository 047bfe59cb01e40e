"""A large join, made in seconds."""

import time

import numpy as np

from consumer.store.events import make_events
from consumer.store.shard import BUCKETS_A_PART, Shard

KNOWN_IDS = [f"filled-{number}" for number in range(10_000)]
ENTRY = np.dtype([("fingerprint", "V7"), ("ts_ms", "V6"), ("arrival_s", "<u4"), ("slot", "V3")])
_ENTRIES_A_BUCKET, _FIRST_BUCKETS, _NO_TALLY = 10, 2**17, b"\1\0\0"


def fill_join(shard: Shard, ids: int) -> None:
    """Store entries that arrived just now, as count.lua would. Most have a random hash."""
    now_s, buckets = int(time.time()), max(ids // _ENTRIES_A_BUCKET, _FIRST_BUCKETS)
    hashes = np.frombuffer(bytearray(np.random.default_rng(0).bytes(16 * ids)), "V16")
    hashes[: len(KNOWN_IDS)] = make_events(KNOWN_IDS, np.zeros(1), np.zeros(1))["hash"]
    fields = hashes.view(
        {
            "names": ["bucket_hash", "fingerprint"],
            "formats": ["<u4", "V7"],
            "offsets": [0, 2],
            "itemsize": 16,
        }
    )
    level = 1 << buckets.bit_length() - 1
    numbers = fields["bucket_hash"] % (2 * level)
    numbers[numbers >= buckets] -= level
    entries = np.empty(ids, ENTRY)
    entries["fingerprint"], entries["slot"] = fields["fingerprint"][numbers.argsort()], _NO_TALLY
    entries["ts_ms"], entries["arrival_s"] = (now_s * 1000).to_bytes(6, "little"), now_s
    edges = [0, *np.bincount(numbers, minlength=buckets).cumsum().tolist()]
    with shard.server.holding(shard.keys.state) as redis:
        for part, first in enumerate(range(0, buckets, BUCKETS_A_PART)):
            values = {
                number.to_bytes(4, "little"): entries[edges[number] : edges[number + 1]].tobytes()
                for number in range(first, min(first + BUCKETS_A_PART, buckets))
                if edges[number] < edges[number + 1]
            }
            redis.hset(shard.keys.join_part(part), mapping=values)
        state = {"buckets": buckets, "entries": ids, "oldest_s": now_s}
        redis.hset(shard.keys.state, mapping=state)
