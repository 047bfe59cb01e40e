"""A shard's scripts use keys that they do not declare. None may run while their slot moves."""

import pytest
from redis import ResponseError
from redis.crc import key_slot

from consumer.client import Client
from consumer.errors import RedisUnavailableError, SelectionError
from consumer.store import resets
from consumer.store.scripts import script
from producer_sim.stack.process import HOST
from tests.core.counting import Counting, click, impression
from tests.faults.deployments import command, info
from tests.faults.waiting import eventually
from tests.servers.cluster import cluster_command, node_id, redis_cluster, slots_of
from tests.servers.tools import require

FLAGS = ["", "allow-oom", "no-writes"]
"""Those of the shard's scripts. Redis decides by the flags and keys alone whether one may start."""


@pytest.fixture(params=["redis-server", "redis-8", "valkey-server"])
def nodes(request, tmp_path):
    with redis_cluster(tmp_path, program=require(request.param)) as nodes:
        yield nodes


@pytest.fixture
def counting(nodes):
    """Its shard has every declared key that a shard can have, some of the join, and books."""
    with Counting(nodes[0]) as counting:
        counting.impressions([impression(n) for n in range(3)] + [impression(3, campaign="old")])
        counting.fold()
        resets.reset(counting.store, "old")
        counting.clicks([click(0)])
        yield counting


class Move:
    """A slot that is moved by hand, with the commands that redis-cli uses."""

    def __init__(self, nodes, key):
        self.slot = key_slot(key.encode())
        (self.source,) = (node for node in nodes if self.slot in slots_of(node))
        self.target, third = (node for node in nodes if node is not self.source)
        self._nodes = self.target, self.source, third
        self.keys = [key.decode() for key in command(self.source, "KEYS", f"{key}*")]
        cluster_command(self.target, "SETSLOT", self.slot, "IMPORTING", node_id(self.source))
        cluster_command(self.source, "SETSLOT", self.slot, "MIGRATING", node_id(self.target))

    def migrate(self, key):
        assert command(self.source, "MIGRATE", HOST, self.target.port, key, 0, 60_000) == b"OK"

    def finish(self):
        for node in self._nodes:
            cluster_command(node, "SETSLOT", self.slot, "NODE", node_id(self.target))

    def starts(self, keys):
        """Whether any script starts on either node, even for a client that follows an ASK."""
        for node in self.source, self.target:
            with node.client() as client, client.pipeline(transaction=False) as calls:
                for flags in FLAGS:
                    source = script(flags=flags).source + b"\nreturn 'ran'"
                    calls.eval(source, len(keys), *keys)
                    calls.execute_command("ASKING").eval(source, len(keys), *keys)
                replies = calls.execute(raise_on_error=False)
            if b"ran" in replies:
                return True
            errors = {type(each).__name__ for each in replies if isinstance(each, ResponseError)}
            assert errors <= {"AskError", "MovedError", "TryAgainError"}
        return False


@pytest.mark.parametrize("declared_first", [False, True])
def test_no_script_starts_at_any_step_of_a_move(nodes, counting, declared_first):
    keys = counting.shards[0].keys
    move = Move(nodes, keys.prefix)
    assert set(keys) - set(move.keys) == {keys.prefix}
    assert not move.starts(keys)
    for key in sorted(move.keys, key=keys.__contains__, reverse=declared_first):
        move.migrate(key)
        assert not move.starts(keys)
        with pytest.raises(RedisUnavailableError):
            counting.reader.counts("home")
    with pytest.raises(RedisUnavailableError):
        counting.clicks([click(1)])
    move.finish()
    assert move.starts(keys)
    with Counting(nodes[0], counting.settings.namespace) as resumed:
        resumed.impressions([impression(0), impression(2)])
        resumed.clicks([click(0), click(2)])
        assert eventually("the counts", resumed.counts) == {"a": (3, 2)}


def test_a_reader_stays_on_its_connection_until_the_slot_has_moved(nodes, counting):
    """A serving worker reads between requests, and connecting takes several round trips."""

    def connections():
        return sum(info(node, "stats")["total_connections_received"] for node in nodes)

    move = Move(nodes, counting.shards[0].keys.prefix)
    before = connections()
    for _ in range(20):
        with pytest.raises(RedisUnavailableError, match="a reshard is moving the slot"):
            counting.counts()
    assert connections() - before < 20
    for key in move.keys:
        move.migrate(key)
    move.finish()
    assert eventually("the counts", counting.counts) == {"a": (3, 1)}


def test_a_worker_serves_only_what_it_has_read_until_the_slot_has_moved(
    nodes, counting, start_worker
):
    start_worker(counting.env, "serve")
    with Client(counting.settings) as client:

        def select(campaign):
            return client.select(campaign, ads=["a"], fresh=True, timeout=30).ad

        assert select("home") == "a"
        move = Move(nodes, counting.shards[0].keys.prefix)
        with pytest.raises(SelectionError, match="cannot read Redis"):
            select("old")
        for key in move.keys:
            move.migrate(key)
            assert select("home") == "a"
        move.finish()
        eventually("the other", lambda: client.select("old", ads=["a"], fallback="b").ad == "a")


def test_without_the_key_that_never_exists_one_would_start_on_half_a_shard(nodes, counting):
    keys = counting.shards[0].keys
    move = Move(nodes, keys.prefix)
    move.migrate(next(key for key in move.keys if ":join:" in key))
    assert move.starts([key for key in keys if key != keys.prefix])
