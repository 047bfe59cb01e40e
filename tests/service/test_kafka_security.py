"""Apache Kafka behind TLS, logins and the ACLs that docs/security.md describes."""

import json
import re
import time
from contextlib import closing
from pathlib import Path

import pytest
from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient, NewTopic

from consumer.errors import KafkaUnavailableError
from consumer.kafka.dead_letters import DeadLetter, DeadLetters
from consumer.kafka.topics import Topics, create_topics
from consumer.partitions import Partition
from consumer.settings import Settings
from producer_sim.publisher.sender import Sender
from tests.api.calling import Api, with_api
from tests.core.conftest import Adlever
from tests.faults.waiting import eventually
from tests.servers.names import fresh_names
from tests.servers.oauth import SECRET, Issuer, TokenEndpoint
from tests.servers.secured import LIMITED_USER, PASSWORD, SASL_MECHANISMS, USER, secured_kafka
from tests.servers.strict_tls import be_strict
from tests.service.conftest import counts, impressions, produce, with_campaign
from tests.service.secrecy import WRONG_PASSWORD, all_that_shows, assert_no_secret, by_another_name
from tests.service.watching import failed_checks, metric, run, says

pytestmark = pytest.mark.apache_kafka

KAFKA_CLIENTS = ["kafka-python", "librdkafka"]


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    return Issuer(tmp_path_factory.mktemp("issuer"))


@pytest.fixture(scope="module")
def broker(tmp_path_factory, authority, issuer):
    with secured_kafka(tmp_path_factory.mktemp("kafka"), authority, issuer) as broker:
        yield broker


@pytest.fixture
def kafka_login(broker, authority, secret_file):
    def login(protocol, mechanism=None, password=PASSWORD):
        env = {"": broker.addresses[protocol], "_SECURITY_PROTOCOL": protocol}
        if protocol.endswith("SSL"):
            env["_CA_FILE"] = authority.certificate
        if mechanism:
            env |= {"_SASL_MECHANISM": mechanism, "_USERNAME": USER}
            env["_PASSWORD_FILE"] = secret_file(password)
        else:
            env["_CERT_FILE"], env["_KEY_FILE"] = authority.issue("worker")
        return {f"ADLEVER_KAFKA{name}": str(value) for name, value in env.items()}

    return login


@pytest.mark.parametrize("kafka_client", KAFKA_CLIENTS)
def test_each_kafka_login_counts_and_sends_dead_letters(
    kafka_client, broker, kafka_login, redis_server, start_worker
):
    logins = [("SSL",), ("SASL_PLAINTEXT", "SCRAM-SHA-512")]
    logins += [("SASL_SSL", mechanism) for mechanism in SASL_MECHANISMS]
    common = redis_server.settings | {"ADLEVER_KAFKA_CLIENT": kafka_client}
    workers = []
    for login in logins:
        env = with_campaign(common | kafka_login(*login) | {"ADLEVER_LOG_LEVEL": "debug"})
        Adlever(env)("init", "--partitions", "1")
        produce(broker.address, env["ADLEVER_IMPRESSIONS_TOPIC"], ["junk", *impressions("red", 5)])
        workers.append(start_worker(env, "ingest", wait=False))
    for worker in workers:
        eventually("the counts", lambda w=worker: counts(Adlever(w.env)) == {"red": (5, 0)})
        eventually("the dead letter", lambda w=worker: metric(w, "dead_letters_total") == 1)
        assert_no_secret(*all_that_shows(worker))


def test_a_refused_kafka_login_names_its_cause(kafka_login, stranger, redis_server, start_worker):
    untrusted = {"ADLEVER_KAFKA_CA_FILE": str(stranger.certificate)}
    right = kafka_login("SASL_SSL", "PLAIN")
    wrong = {
        mechanism: kafka_login("SASL_SSL", mechanism, WRONG_PASSWORD)
        for mechanism in ("PLAIN", "SCRAM-SHA-256")
    }
    cases = [
        (wrong["PLAIN"], "user or password is wrong"),
        (wrong["SCRAM-SHA-256"] | {"ADLEVER_KAFKA_CLIENT": "librdkafka"}, "password is wrong"),
        (right | untrusted, "certificate verify failed"),
        (right | {"ADLEVER_KAFKA": by_another_name(right["ADLEVER_KAFKA"])}, "mismatch"),
        ({"ADLEVER_KAFKA": right["ADLEVER_KAFKA"]}, "ADLEVER_KAFKA_SECURITY_PROTOCOL"),
    ]
    common = redis_server.settings | fresh_names() | {"ADLEVER_LOG_LEVEL": "debug"}
    workers = [start_worker(common | env, "ingest", wait=False) for env, _ in cases]
    doctor = run(workers[0].env, "doctor")
    assert (doctor.returncode, doctor.stderr) == (1, "")
    assert "user or password is wrong" in doctor.stdout
    for worker, (_, cause) in zip(workers, cases, strict=True):
        says(worker, "/readyz", cause)
        eventually("the log to name it", lambda w=worker, c=cause: c in w.log())
        assert_no_secret(doctor.stdout, *all_that_shows(worker))


def test_certificates_that_python_3_13_would_refuse_are_accepted(kafka_login, monkeypatch):
    be_strict(monkeypatch)
    with Topics(Settings.load(kafka_login("SSL"))) as topics:
        assert topics.broker_count() == 1


@pytest.fixture
def oauth_login(kafka_login):
    def login(endpoint, secret=SECRET):
        return kafka_login("SASL_SSL", "OAUTHBEARER", secret) | {
            "ADLEVER_KAFKA_OAUTH_TOKEN_URL": endpoint.url,
            "ADLEVER_KAFKA_OAUTH_EXTENSIONS": "logicalCluster=lkc-1",
            "ADLEVER_LOG_LEVEL": "debug",
        }

    return login


@pytest.mark.parametrize("kafka_client", KAFKA_CLIENTS)
def test_oauth_outlives_its_tokens_and_its_endpoint(
    kafka_client, oauth_login, issuer, redis_server, start_worker, cleanup
):
    # Much shorter tokens leave a busy librdkafka too little time to log in again.
    endpoint = cleanup.enter_context(TokenEndpoint(issuer, lifetime_s=8))
    env = with_campaign(redis_server.settings | oauth_login(endpoint))
    adlever, settings = Adlever(env), Settings.load(env)
    adlever("init", "--partitions", "1")
    worker = start_worker(env | {"ADLEVER_KAFKA_CLIENT": kafka_client}, "ingest")
    topic = settings.impressions_topic
    sender = Sender(settings, [Partition(topic, 0)], 20_000)

    def count_one_more(n):
        sender.send(topic, [b"junk", b'{"id": %d, "campaign": "home", "ad": "red"}' % n])
        sender.flush()
        eventually("the counts", lambda: counts(adlever) == {"red": (n, 0)})
        eventually("the dead letter", lambda: metric(worker, "dead_letters_total") >= n)

    count_one_more(1)
    start_up = worker.log()  # A new cluster has no coordinator at first.
    all_expired_s = time.time() + endpoint.lifetime_s + 1
    eventually("every token so far to expire", lambda: time.time() > all_expired_s)
    count_one_more(2)
    assert "waiting for Kafka" not in worker.log().removeprefix(start_up)

    endpoint.reply = 503, b"down"
    says(worker, "/readyz", f"no token from {endpoint.url}: HTTP 503")
    endpoint.reply = None
    count_one_more(3)
    assert metric(worker, "process_restarts_total") == 0
    shown = all_that_shows(worker)
    assert_no_secret(*shown)
    assert not any(token in text for token in endpoint.issued for text in shown)


def test_a_refused_oauth_login_names_its_cause(oauth_login, issuer, tmp_path):
    for signer, secret, cause in [
        (issuer, WRONG_PASSWORD, "HTTP 401 invalid_client; check ADLEVER_KAFKA_USERNAME"),
        (Issuer(tmp_path), SECRET, "the token is refused"),
    ]:
        with TokenEndpoint(signer) as endpoint:
            message = Adlever(oauth_login(endpoint, secret))("init", code=1).output
        assert cause in message
        assert_no_secret(message)


class Acls:
    """`documented` holds the page's rows, as `Read on topic name`, with this test's names."""

    def __init__(self, broker, env):
        self.admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
        page = (Path(__file__).parents[2] / "docs" / "security.md").read_text()
        self.documented = {"worker": [], "init": []}
        for who, operation, kind, names in re.findall(
            r"^\| `adlever (worker|init)`[^|]*\| (\w+) \| (topic|group) \| (.+)", page, re.MULTILINE
        ):
            for name in re.findall(r"ADLEVER_\w+", names):
                self.documented[who].append(f"{operation} on {kind} {env[name]}")

    def grant(self, *acls):
        for done in self.admin.create_acls([self._as(AclBinding, acl) for acl in acls]).values():
            done.result()
        eventually("the ACLs", lambda: all(map(self._holds, acls)))

    def revoke(self, acl):
        (done,) = self.admin.delete_acls([self._as(AclBindingFilter, acl)]).values()
        done.result()
        eventually("the ACL to go", lambda: not self._holds(acl))

    def _holds(self, acl):
        return self.admin.describe_acls(self._as(AclBindingFilter, acl)).result()

    def _as(self, binding, acl):
        operation, _, kind, name = acl.split()
        return binding(kind, name, "literal", f"User:{LIMITED_USER}", "*", operation, "allow")


@pytest.fixture
def limited(broker, kafka_login, redis_server):
    """The variables of a user with no rights yet, and its ACLs."""
    login = kafka_login("SASL_PLAINTEXT", "PLAIN") | {"ADLEVER_KAFKA_USERNAME": LIMITED_USER}
    env = with_campaign(redis_server.settings | login)
    env["ADLEVER_CONVERSIONS_TOPIC"] = f"{env['ADLEVER_NAMESPACE']}-sales"
    return env, Acls(broker, env)


@pytest.mark.parametrize("kafka_client", KAFKA_CLIENTS)
def test_the_documented_acls_are_enough_and_losing_one_loses_nothing(
    kafka_client, limited, broker, start_worker
):
    env, acls = limited
    env |= {"ADLEVER_KAFKA_CLIENT": kafka_client}
    adlever, topic = Adlever(env), env["ADLEVER_IMPRESSIONS_TOPIC"]
    write = f"Write on topic {env['ADLEVER_DEAD_LETTERS_TOPIC']}"
    acls.grant(*acls.documented["worker"], *acls.documented["init"])
    assert len(adlever.json("init", "--partitions", "1")["created"]) == 4
    for acl in acls.documented["init"]:
        acls.revoke(acl)
    acls.revoke(write)
    worker = start_worker(env, wait=False)
    says(worker, "/readyz", write)
    acls.grant(write)
    produce(broker.address, topic, ["junk", *impressions("red", 5)])
    produce(broker.address, env["ADLEVER_CLICKS_TOPIC"], impressions("red", 1))
    eventually("the counts", lambda: counts(adlever) == {"red": (5, 1)})
    worker.wait_until_ready()
    adlever("doctor")

    acls.revoke(write)
    produce(broker.address, topic, ["junk", *impressions("red", 5, first=5)])
    says(worker, "/readyz", write)
    acls.grant(write)
    eventually("the counts", lambda: counts(adlever) == {"red": (10, 1)})
    eventually("both dead letters", lambda: metric(worker, "dead_letters_total") == 2)


@pytest.mark.parametrize("may_describe", [False, True])
def test_each_documented_acl_is_needed_and_named(may_describe, limited, broker):
    env, acls = limited
    adlever, needed = Adlever(env), acls.documented["worker"]
    create_topics(Settings.load(env | {"ADLEVER_KAFKA_USERNAME": USER}), partitions=1)
    if may_describe:
        acls.grant(*(re.sub(r"^\w+", "Describe", acl) for acl in needed))
    assert len(needed) == 5
    for granted, acl in enumerate(needed):
        for message in (adlever("init", code=1).output, failed_checks(adlever)["kafka"]):
            assert [each for each in needed if each in message] == needed[granted:]
            assert "already there" not in message
        acls.grant(acl)
    assert adlever("init").output.count("already there") == 4


def test_init_names_the_right_to_create(limited):
    env, acls = limited
    acls.grant(*acls.documented["worker"])
    assert acls.documented["init"][0] in Adlever(env)("init", code=1).output


def test_a_dead_letter_that_kafka_will_not_take_names_the_topic_and_the_cause(broker):
    settings = Settings.load(broker.settings | fresh_names())
    topic = NewTopic(settings.dead_letters_topic, 1, config={"max.message.bytes": "100"})
    admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})
    admin.create_topics([topic])[topic.topic].result()
    letter = DeadLetter(Partition("events", 0), 0, b"x" * 200, "not_json", "")
    with (
        closing(DeadLetters(settings)) as letters,
        pytest.raises(KafkaUnavailableError, match=f"written to {topic.topic}.*TooLarge"),
    ):
        letters.send([letter])


def test_the_api_needs_only_write_on_the_event_topics_and_names_it(limited, start_worker):
    def report():
        return api.call("POST", "/v1/events", {"impressions": shown, "clicks": shown})

    env, acls = limited
    create_topics(Settings.load(env | {"ADLEVER_KAFKA_USERNAME": USER}), partitions=1)
    worker = start_worker(with_api(env, ADLEVER_LOG_LEVEL="debug"), "serve")
    api, shown = Api.of(worker), impressions("red", 1)
    needed = [
        f"Write on topic {env[f'ADLEVER_{kind}_TOPIC']}"
        for kind in ("IMPRESSIONS", "CLICKS", "CONVERSIONS")
    ]
    for acl in needed:
        eventually(f"{acl} to be named", lambda acl=acl: acl in str(report().json))
        acls.grant(acl)
    eventually("the events to be taken", lambda: report().status == 200)
    acls.grant(needed[1].replace("Write", "Read"))
    acls.revoke(needed[1])
    eventually("the lost ACL to be named", lambda: needed[1] in str(report().json))
    assert_no_secret(str(report().json), *all_that_shows(worker))


def test_doctor_names_the_rights_that_the_api_lacks(limited, start_worker):
    def warning(env):
        checks = json.loads(run(env, "doctor", "--json").stdout)["checks"]
        found = (each for each in checks if (each["check"], each["status"]) == ("kafka", "warning"))
        return "".join(each["message"] for each in found)

    env, acls = limited
    create_topics(Settings.load(env | {"ADLEVER_KAFKA_USERNAME": USER}), partitions=1)
    acls.grant(*acls.documented["worker"])
    needed = [f"Write on topic {topic}" for topic in Settings.load(env).topics]
    assert warning(env) == ""
    assert all(acl in warning(with_api(env)) for acl in needed)
    start_worker(with_api(env), "serve")
    acls.grant(needed[0])
    said = warning(env)
    assert [acl for acl in needed if acl in said] == needed[1:]
    acls.grant(*needed[1:])
    assert warning(env) == ""
