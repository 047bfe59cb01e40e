import pytest

from consumer.settings import Settings
from consumer.worker.supervisor import store_name
from tests.deploy.conftest import adlever, eventually, publish
from tests.deploy.grafana import Viewer
from tests.deploy.prometheus import Prometheus
from tests.deploy.test_alerts import (
    DEPLOYMENT,
    GONE,
    HEALTHY,
    HEALTHY_MINUTES,
    inputs,
    promtool,
    quiet_until,
    series,
)
from tests.servers.names import fresh_names


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("redis://redis", "adlever@redis:6379/0"),
        ("rediss://user:secret@a:7000,b:7001", "adlever@a:7000/0"),
        ("redis+sentinel://a,b,c/primary/2?sentinel_password=secret", "adlever@primary/2"),
    ],
)
def test_a_store_is_named_by_its_namespace_and_its_redis(url, name):
    assert store_name(Settings.load(env={"ADLEVER_REDIS_URL": url})) == name


def test_an_upgrade_from_workers_without_the_label_alerts_nobody(tmp_path):
    old_worker = DEPLOYMENT | {"store": "", "instance": "old"}
    old = [series(old_worker, name, {"": GONE}) for name in HEALTHY]
    promtool(tmp_path, old + inputs({}), quiet_until(2 * HEALTHY_MINUTES))


def test_deployments_in_one_job_do_not_mix_in_a_dashboard(env, start_worker, tmp_path):
    """Two share a Kubernetes namespace. The third has the first one's `store`, in another."""
    other_env = env | fresh_names()
    for each, impressions in ((env, 4), (other_env, 10)):
        adlever(each, "init", "--partitions=1")
        publish(each, [("home", "a")] * impressions)
    first, second = (start_worker(each, role="ingest", wait=False) for each in (env, other_env))
    third = start_worker(env, role="serve", wait=False)
    store, other_store = (store_name(Settings.load(env=each)) for each in (env, other_env))

    def shown(namespace, store):
        viewer = Viewer(prometheus, namespace=namespace, store=store)
        titles = "Impressions", "Counting", "Serving"
        return [viewer.shown(title, as_total=True).get(()) for title in titles]

    def check():
        offered = Viewer(prometheus, namespace="live").offered
        assert offered["namespace"] == ["live", "staging"]
        assert offered["store"] == sorted([store, other_store])
        assert shown("live", store) == [4, 1, 0]
        assert shown("live", other_store) == [10, 1, 0]
        assert shown("staging", store) == [None, 0, 1]

    namespaces = {first: "live", second: "live", third: "staging"}
    with Prometheus(tmp_path, list(namespaces), namespaces) as prometheus:
        eventually(check)
        assert not prometheus.now('{__name__=~"adlever_.+", store=""}')
