"""The tests of a class share one rig, so after a failure only the first one tells anything."""

import pytest

from tests.faults import deployments, faults
from tests.faults.periods import DAY_S, HOUR_S, MINUTE_S
from tests.faults.rig import CLIENTS, running_rig
from tests.servers.tools import require

pytestmark = [pytest.mark.apache_kafka, pytest.mark.timeout(900)]


def each(*chosen):
    return pytest.mark.parametrize("fault", chosen, ids=lambda fault: fault.__name__)


def check_folding(rig):
    """The workers still fold after the faults, and what they have rolled up is right."""
    rig.await_folding()
    rig.verify()
    assert {row.end_s - row.start_s for row in rig.rows()} == {1, MINUTE_S, HOUR_S, DAY_S}


class TestEachKafkaClient:
    @pytest.fixture(scope="class", params=CLIENTS)
    @staticmethod
    def rig(request, broker, tmp_path_factory):
        folder = tmp_path_factory.mktemp(request.param)
        conversions = request.param == CLIENTS[0]  # So that the plain count script has a rig too.
        with (
            deployments.sentinel(folder / "redis") as redis,
            running_rig(folder, broker, redis, [request.param], conversions=conversions) as rig,
        ):
            yield rig

    @each(
        faults.kill_worker,
        faults.kill_ingest,
        faults.freeze_worker,
        faults.join_and_leave,
        faults.kill_broker,
        faults.abort_transactions,
        faults.lose_reply,
        faults.restore_snapshot,
        faults.restore_snapshot_while_idle,
        faults.flush_scripts,
        faults.fill_redis,
        faults.fail_over,
        faults.add_partitions,
        faults.empty_redis,
    )
    def test_counts_stay_exact(self, rig, fault, survive):
        survive(rig, fault)

    def test_folding_goes_on(self, rig):
        check_folding(rig)


class TestCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def rig(broker, tmp_path_factory):
        folder = tmp_path_factory.mktemp("cluster")
        with (
            deployments.cluster(folder / "redis") as redis,
            running_rig(folder, broker, redis) as rig,
        ):
            yield rig

    def test_every_node_holds_a_part(self, rig):
        for node in rig.redis.primaries():
            assert len(deployments.command(node, "KEYS", "*:heads")) == 2

    @each(
        faults.kill_between_shards,
        faults.reshard,
        faults.fail_over_node,
        faults.switch_over_node,
        faults.restore_snapshot,
        faults.flush_scripts,
        faults.fill_redis,
        faults.kill_serve,
        faults.kill_supervisor,
    )
    def test_counts_stay_exact(self, rig, fault, survive):
        survive(rig, fault)

    def test_folding_goes_on(self, rig):
        check_folding(rig)


class TestOtherServers:
    @pytest.fixture(scope="class", params=["valkey-server", "redis-8"])
    @staticmethod
    def rig(request, broker, tmp_path_factory):
        folder = tmp_path_factory.mktemp(request.param)
        with (
            deployments.single(folder / "redis", require(request.param)) as redis,
            running_rig(folder, broker, redis) as rig,
        ):
            yield rig

    @each(
        faults.kill_worker,
        faults.restore_snapshot,
        faults.flush_scripts,
        faults.fill_redis,
        faults.empty_redis,
    )
    def test_counts_stay_exact(self, rig, fault, survive):
        survive(rig, fault)

    def test_folding_goes_on(self, rig):
        check_folding(rig)


class TestClustersOfOtherServers:
    @pytest.fixture(scope="class", params=["valkey-server", "redis-8"])
    @staticmethod
    def rig(request, broker, tmp_path_factory):
        folder = tmp_path_factory.mktemp(f"{request.param}-cluster")
        with (
            deployments.cluster(folder / "redis", require(request.param)) as redis,
            running_rig(folder, broker, redis) as rig,
        ):
            yield rig

    @each(faults.reshard, faults.fail_over_node)
    def test_counts_stay_exact(self, rig, fault, survive):
        survive(rig, fault)
