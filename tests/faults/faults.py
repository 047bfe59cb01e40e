"""Each function does one kind of harm to a running rig, and puts back what an operator would.

One that takes Redis back in time checks the counts first, since it would erase earlier mistakes.
"""

import os
import signal
import time

from confluent_kafka.admin import NewPartitions

from producer_sim.stack.process import HOST
from tests.faults.deployments import (
    await_replica,
    by_role,
    command,
    doomed_node,
    doomed_primary,
    info,
    restart_from,
)
from tests.faults.fleet import metric, parts
from tests.faults.rig import Rig
from tests.faults.traffic import CAMPAIGNS, Visits, producer
from tests.faults.waiting import eventually
from tests.servers import cluster
from tests.servers.proxy import Proxy

STORE_LOST = 'adlever_alarm{cause="store_lost"}'
COUNT_CALL = b'"from":{'
"""Only the plan of a call to the count script holds these bytes, once the positions are placed."""


def kill_worker(rig: Rig) -> None:
    rig.fleet.kill(rig.fleet.victim(rig.random))
    rig.fleet.fill()


def kill_ingest(rig: Rig) -> None:
    _kill_child(rig, "ingest")


def kill_serve(rig: Rig) -> None:
    _kill_child(rig, "serve")


def _kill_child(rig: Rig, role: str) -> None:
    worker = rig.fleet.victim(rig.random)
    restarts = f'adlever_process_restarts_total{{role="{role}"}}'
    before = metric(worker, restarts)
    os.kill(parts(worker)[role].pid, signal.SIGKILL)
    eventually(f"a new {role} process", lambda: metric(worker, restarts) > before)


def kill_supervisor(rig: Rig) -> None:
    """Its children are left to notice by themselves, and must give up their partitions."""
    worker = rig.fleet.victim(rig.random)
    rig.fleet.workers.remove(worker)
    worker.signal(signal.SIGKILL)
    rig.fleet.fill()
    rig.recover()
    worker.kill()


def freeze_worker(rig: Rig, at_least_s: float = 0) -> None:
    """It wakes after the group has given its partitions to others, who have counted on."""
    worker = rig.random.choice(rig.fleet.workers)
    worker.signal_all(signal.SIGSTOP)
    time.sleep(at_least_s)
    rig.progress()
    rig.progress()  # Its last batch may have been enough for the first.
    worker.signal_all(signal.SIGCONT)


def freeze_worker_for_two_windows(rig: Rig) -> None:
    """By then the join has forgotten the ids that it holds, and cannot tell them for copies."""
    freeze_worker(rig, 2 * rig.window_s)


def join_and_leave(rig: Rig) -> None:
    leaving = rig.fleet.victim(rig.random)
    rig.fleet.add()
    rig.recover()
    rig.fleet.stop(leaving)


def outage(rig: Rig) -> None:
    """Nothing is counted for four windows, while traffic goes on."""
    frozen, *others = rig.fleet.workers
    for worker in others:
        rig.fleet.kill(worker)
    frozen.signal_all(signal.SIGSTOP)
    time.sleep(4 * rig.window_s)
    frozen.signal_all(signal.SIGCONT)
    rig.fleet.fill()


def restart_broker(rig: Rig) -> None:
    rig.kafka.stop()
    rig.kafka.start()


def kill_broker(rig: Rig) -> None:
    rig.kafka.kill()
    rig.kafka.start()


def abort_transactions(rig: Rig, open_s: float = 0) -> None:
    """A committed transaction between two aborted ones. The log then ends in a marker."""
    visits = Visits(rig.settings, f"transaction-{rig.random.getrandbits(64):x}")
    sender = producer(rig.settings, {"transactional.id": rig.settings.namespace})
    sender.init_transactions(60)

    def transact(end, hold_s=0):
        sender.begin_transaction()
        now_s = time.time()
        for record in visits.tick(now_s, 1000) + visits.tick(now_s + rig.window_s, 0):
            sender.produce(record.topic, record.value)
        assert sender.flush(60) == 0
        time.sleep(hold_s)
        end(60)

    transact(sender.abort_transaction)
    transact(sender.commit_transaction, open_s)
    with rig.traffic.paused():
        transact(sender.abort_transaction)
        rig.catch_up()


def hold_transaction_for_two_windows(rig: Rig) -> None:
    """Readers see nothing new meanwhile, and must not take that for idle partitions."""
    abort_transactions(rig, 2 * rig.window_s)


def add_partitions(rig: Rig) -> None:
    before = rig.ends()
    wanted = [
        NewPartitions(topic, sum(name == topic for name, _ in before) + 1)
        for topic in rig.settings.topics
    ]
    for done in rig.admin.create_partitions(wanted).values():
        done.result()
    eventually("the new partitions", lambda: len(rig.ends()) == len(before) + len(wanted))


def lose_reply(rig: Rig, then_cut: bool = True) -> None:
    """Redis counts a batch, and its worker never hears so."""
    with Proxy(rig.redis.primaries()[0].port) as proxy:
        worker = rig.fleet.add(ADLEVER_REDIS_URL=f"redis://{HOST}:{proxy.port}")
        rig.recover()
        eventually("a reply to lose", proxy.swallow_reply(COUNT_CALL, then_cut=then_cut).is_set)
        rig.progress()
        rig.recover()
        rig.fleet.stop(worker)


def lose_reply_in_silence(rig: Rig) -> None:
    lose_reply(rig, then_cut=False)


def flush_scripts(rig: Rig) -> None:
    for _ in range(3):
        for primary in rig.redis.primaries():
            command(primary, "SCRIPT", "FLUSH")
        rig.progress()


def fill_redis(rig: Rig) -> None:
    primary = rig.random.choice(rig.redis.primaries())
    command(primary, "CONFIG", "SET", "maxmemory", 1)
    for worker in rig.fleet.workers:
        eventually("Redis is full", lambda w=worker: "Redis is full" in w.get("/readyz").text)
    command(primary, "CONFIG", "SET", "maxmemory", 0)


def restore_snapshot(rig: Rig) -> None:
    rig.verify()
    rig.progress()
    _go_back(rig)


def restore_snapshot_while_idle(rig: Rig) -> None:
    """No new record will make a worker look at its positions."""
    with rig.traffic.paused():
        rig.verify()
        _go_back(rig)
        rig.verify()


def _go_back(rig: Rig) -> None:
    """Restart one primary as it was when this was last done, or when the rig started."""
    older = rig.snapshots
    rig.save()
    primary, saved = rig.random.choice(list(zip(rig.redis.primaries(), older, strict=True)))
    restart_from(primary, saved)
    assert info(primary, "persistence")["rdb_last_load_keys_loaded"]


def empty_redis(rig: Rig) -> None:
    """The workers' connections stay open, so nothing but the positions can tell them."""
    rig.verify()
    rig.had_features = False
    for primary in rig.redis.primaries():
        command(primary, "FLUSHALL")
    rig.progress()
    rig.verify()
    worker = rig.fleet.workers[0]
    eventually("the alarm", lambda: metric(worker, STORE_LOST))
    assert not rig.store.catalog.campaigns()
    rig.apply_campaigns()
    assert rig.store.catalog.campaigns().keys() == CAMPAIGNS.keys()
    rig.adlever("store", "accept")
    eventually("the alarm to end", lambda: not metric(worker, STORE_LOST))


def fail_over(rig: Rig) -> None:
    with doomed_primary(rig.redis.group):
        rig.progress()


def fail_over_node(rig: Rig) -> None:
    with doomed_node(rig.redis.nodes, *by_role(rig.random.choice(rig.redis.pairs))):
        rig.progress()


def switch_over_node(rig: Rig) -> None:
    """A planned failover. The old primary stays up as a replica, with its connections open."""
    old, new = by_role(rig.random.choice(rig.redis.pairs))
    await_replica(new)
    cluster.cluster_command(new, "FAILOVER")
    await_replica(old)


def reshard(rig: Rig) -> None:
    """Every shard and the catalog go round the primaries, and are then shared out again.

    One key moves at a time, so that more calls meet a slot that is on two nodes.
    """
    first, second, third = rig.random.sample(rig.redis.primaries(), 3)
    for source, target in (first, second), (second, third), (third, first):
        slots = len(cluster.slots_of(source)) - 1
        cluster.reshard(source, target, slots, "--cluster-pipeline", "1")
        assert command(source, "DBSIZE") == 0
    rig.progress()
    for target in second, third:
        cluster.reshard(first, target, 2, "--cluster-pipeline", "1")
    rig.save()  # The older snapshots are of other slots.


def kill_between_shards(rig: Rig) -> None:
    """One node holds back its shards' part of each batch, until the batches' workers are dead."""
    node = rig.random.choice(rig.redis.primaries())
    command(node, "CLIENT", "PAUSE", 600_000, "WRITE")

    def shards_differ():
        by_shard = [shard.positions() for shard in rig.store.shards()]
        return any(len({each[at].offset for each in by_shard}) > 1 for at in by_shard[0])

    eventually("a held batch", lambda: info(node, "clients")["blocked_clients"] and shards_differ())
    for worker in list(rig.fleet.workers):
        rig.fleet.kill(worker)
    eventually("the held batches to go", lambda: not info(node, "clients")["blocked_clients"])
    command(node, "CLIENT", "UNPAUSE")
    assert shards_differ()
    rig.fleet.fill()
