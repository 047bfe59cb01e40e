"""Every setting, with its default and its check. A flag beats the environment."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from consumer import limits, parsers
from consumer.errors import InputError
from consumer.redis.address import Address
from consumer.wire.fields import Fields


def _setting(
    default: str,
    parse: Callable[[str], Any],
    about: str,
    *,
    secret: bool = False,
    name: str = "",
    unset: Any = None,
) -> Any:
    """Declare a setting. An empty default makes it optional: `unset` unless it is given.

    `name` is what users call it, where that is not the field's name.
    """
    metadata = {"default": default, "parse": parse, "about": about, "secret": secret, "name": name}
    return dataclasses.field(metadata=metadata | {"unset": unset}, repr=not secret)


@dataclass(frozen=True)
class Settings:
    """Build with `Settings.load`. A field's variable is its name in capitals, without `_ms`."""

    kafka: str = _setting(
        "localhost:9092", parsers.broker_list, "Kafka brokers: host:port,host:port"
    )
    kafka_client: str = _setting(
        "kafka-python", parsers.one_of("kafka-python", "librdkafka"), "kafka-python or librdkafka"
    )
    kafka_api_version: tuple[int, ...] | None = _setting(
        "", parsers.version, "Protocol version for brokers that cannot be probed"
    )
    kafka_session_timeout_ms: int = _setting(
        "10s", parsers.duration_ms("1s", "5m"), "How long a silent worker keeps its partitions"
    )
    kafka_fetch_wait_ms: int = _setting(
        "250ms",
        parsers.duration_ms("1ms", "5s"),
        "How long a broker may hold a fetch that finds nothing",
    )
    kafka_security_protocol: str = _setting(
        "PLAINTEXT",
        parsers.one_of("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"),
        "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL",
    )
    kafka_sasl_mechanism: str = _setting(
        "PLAIN",
        parsers.one_of("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM"),
        "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or AWS_MSK_IAM",
    )
    kafka_username: str | None = _setting("", str, "SASL user, or OAuth client id")
    kafka_password: str | None = _setting(
        "", str, "SASL password, or OAuth client secret", secret=True
    )
    kafka_oauth_token_url: str | None = _setting(
        "", parsers.token_url, "OAUTHBEARER's token endpoint"
    )
    kafka_oauth_scope: str | None = _setting("", str, "The scope to ask that endpoint for")
    kafka_oauth_extensions: tuple[tuple[str, str], ...] | None = _setting(
        "", parsers.extensions, "SASL extensions to send with the token: name=value,..."
    )
    kafka_aws_region: str | None = _setting(
        "", parsers.region, "The cluster's region, for AWS_MSK_IAM"
    )
    kafka_ca_file: str | None = _setting(
        "", parsers.existing_file, "Authorities to trust instead of the system's"
    )
    kafka_cert_file: str | None = _setting("", parsers.existing_file, "Client certificate, PEM")
    kafka_key_file: str | None = _setting(
        "", parsers.existing_file, "The client certificate's key, PEM"
    )
    redis_url: Address = _setting(
        "redis://localhost:6379/0", Address.parse, "Redis, Sentinel or Cluster", secret=True
    )
    redis_password: str | None = _setting("", str, "Beats the one in the URL", secret=True)
    requests_redis_url: Address | None = _setting(
        "", Address.parse, "A second Redis, for requests and replies", secret=True
    )
    requests_redis_password: str | None = _setting("", str, "Beats the one in its URL", secret=True)
    namespace: str = _setting(
        "adlever", parsers.namespace, "Names keys, channels and the consumer group"
    )
    impressions_topics: tuple[str, ...] = _setting(
        "ad-impressions",
        parsers.topics,
        "Where impressions arrive: topic,topic",
        name="impressions_topic",
    )
    clicks_topics: tuple[str, ...] = _setting(
        "ad-clicks", parsers.topics, "Where clicks arrive: topic,topic", name="clicks_topic"
    )
    conversions_topics: tuple[str, ...] = _setting(
        "",
        parsers.topics,
        "Where conversions arrive, if they are counted: topic,topic",
        name="conversions_topic",
        unset=(),
    )
    dead_letters_topic: str = _setting("ad-dead-letters", parsers.topic, "Where refused records go")
    fields: Fields = _setting("id=id", Fields.parse, "Your events' field names: ad=creative.id,...")
    schema_registry_url: str | None = _setting(
        "", parsers.registry_url, "Schema Registry, for events in Avro or framed JSON"
    )
    schema_registry_username: str | None = _setting("", str, "The registry's user or API key")
    schema_registry_password: str | None = _setting("", str, "Its password", secret=True)
    schema_registry_ca_file: str | None = _setting(
        "", parsers.existing_file, "Authorities to trust for the registry instead of the system's"
    )
    window_ms: int = _setting(
        "1h", parsers.duration_ms("1s", "366d"), "How far a click may be from its impression"
    )
    conversion_window_ms: int = _setting(
        "7d", parsers.duration_ms("1s", "366d"), "How far a conversion may be from its impression"
    )
    shards: int = _setting(
        "1", parsers.number(limits.SHARDS), "Parts to spread over a Redis Cluster"
    )
    waiting_clicks: int = _setting(
        "1000000", parsers.number(10**9), "Clicks that may wait for their impression, in each shard"
    )
    http: tuple[str, int] = _setting(
        "127.0.0.1:9108", parsers.host_and_port, "Address of /metrics, /healthz and /readyz"
    )
    api: tuple[str, int] | None = _setting(
        "", parsers.host_and_port, "Address of the HTTP API: host:port"
    )
    api_token: str | None = _setting(
        "", parsers.bearer_token, "The API's bearer token", secret=True
    )
    metrics_ads: int = _setting(
        "10000", parsers.number(10**6), "Ads that get metric series of their own"
    )
    log_level: str = _setting(
        "info", parsers.one_of("debug", "info", "warning", "error"), "debug, info, warning or error"
    )
    log_format: str = _setting(
        "auto", parsers.one_of("auto", "json", "text"), "json, text, or auto: text on a terminal"
    )

    @classmethod
    def load(cls, env: Mapping[str, str] = os.environ, **flags: str | None) -> Self:
        """Read `flags`, spelled as on a command line (`window="2h"`), then `env`."""
        return cls(**{spec.name: _read(spec, env, flags) for spec in dataclasses.fields(cls)})

    def __post_init__(self) -> None:
        if self.dead_letters_topic in self.topics:
            raise InputError("ADLEVER_DEAD_LETTERS_TOPIC must differ from the topics of events")
        if self.conversions_topics:
            self.fields.check_conversions()
        self._check_kafka_login()
        if self.requests_redis_password and not self.requests_redis_url:
            raise InputError("ADLEVER_REQUESTS_REDIS_PASSWORD needs ADLEVER_REQUESTS_REDIS_URL")
        if bool(self.schema_registry_username) != bool(self.schema_registry_password):
            raise InputError(
                "ADLEVER_SCHEMA_REGISTRY_USERNAME and ADLEVER_SCHEMA_REGISTRY_PASSWORD go together"
            )
        tls_files = self.kafka_ca_file or self.kafka_cert_file or self.kafka_key_file
        if tls_files and not self.kafka_security_protocol.endswith("SSL"):
            raise InputError(
                "ADLEVER_KAFKA_SECURITY_PROTOCOL must be SSL or SASL_SSL to use certificates"
            )

    def _check_kafka_login(self) -> None:
        protocol, mechanism = self.kafka_security_protocol, self.kafka_sasl_mechanism
        user, password = bool(self.kafka_username), bool(self.kafka_password)
        oauth, iam = mechanism == "OAUTHBEARER", mechanism == "AWS_MSK_IAM"
        if iam != bool(self.kafka_aws_region):
            raise InputError(
                "ADLEVER_KAFKA_AWS_REGION and ADLEVER_KAFKA_SASL_MECHANISM=AWS_MSK_IAM go together"
            )
        if iam and (protocol != "SASL_SSL" or user or password):
            raise InputError(
                "AWS_MSK_IAM needs ADLEVER_KAFKA_SECURITY_PROTOCOL=SASL_SSL, and takes AWS's "
                "credentials in place of ADLEVER_KAFKA_USERNAME and ADLEVER_KAFKA_PASSWORD"
            )
        if oauth != bool(self.kafka_oauth_token_url):
            raise InputError(
                "ADLEVER_KAFKA_OAUTH_TOKEN_URL and ADLEVER_KAFKA_SASL_MECHANISM=OAUTHBEARER "
                "go together"
            )
        if not oauth and (self.kafka_oauth_scope or self.kafka_oauth_extensions):
            raise InputError(
                "ADLEVER_KAFKA_OAUTH_SCOPE and ADLEVER_KAFKA_OAUTH_EXTENSIONS need "
                "ADLEVER_KAFKA_SASL_MECHANISM=OAUTHBEARER"
            )
        sasl = protocol.startswith("SASL")
        if (oauth and not sasl) or not (iam or sasl == user == password):
            raise InputError(
                "ADLEVER_KAFKA_USERNAME, ADLEVER_KAFKA_PASSWORD and an "
                "ADLEVER_KAFKA_SECURITY_PROTOCOL of SASL_SSL or SASL_PLAINTEXT go together"
            )

    @property
    def requests_redis(self) -> tuple[Address, str | None]:
        """The Redis that carries requests and replies, and its password."""
        if self.requests_redis_url:
            return self.requests_redis_url, self.requests_redis_password
        return self.redis_url, self.redis_password

    @property
    def window_s(self) -> int:
        """Rounded up."""
        return -(-self.window_ms // 1000)

    @property
    def topics(self) -> list[str]:
        """The topics that hold events, those of impressions first."""
        kinds = *self.impressions_topics, *self.clicks_topics, *self.conversions_topics
        return list(dict.fromkeys(kinds))

    @property
    def impressions_topic(self) -> str:
        """Where adlever's own producers send impressions: the first topic named."""
        return self.impressions_topics[0]

    @property
    def clicks_topic(self) -> str:
        return self.clicks_topics[0]

    @property
    def conversions_topic(self) -> str | None:
        """None while conversions are off."""
        return next(iter(self.conversions_topics), None)

    @property
    def conversions_only_topics(self) -> list[str]:
        """The join of clicks need not wait for these."""
        return [topic for topic in self.conversions_topics if not self.is_shared(topic)]

    def is_shared(self, topic: str) -> bool:
        """Whether it holds more than one kind of event, so that each record must say its kind."""
        kinds = self.impressions_topics, self.clicks_topics, self.conversions_topics
        return sum(topic in own for own in kinds) > 1


def public_name(spec: dataclasses.Field[Any]) -> str:
    """What users call a setting. They write durations with a unit, so the name has none."""
    return str(spec.metadata["name"]) or spec.name.removesuffix("_ms")


def variable(spec: dataclasses.Field[Any]) -> str:
    return f"ADLEVER_{public_name(spec).upper()}"


def _read(
    spec: dataclasses.Field[Any], env: Mapping[str, str], flags: Mapping[str, str | None]
) -> Any:
    source = variable(spec)
    try:
        if (text := flags.get(public_name(spec))) is not None:
            source = f"--{public_name(spec).replace('_', '-')} ({source})"
        elif spec.metadata["secret"] and (path := env.get(f"{source}_FILE")):
            if env.get(source):
                raise InputError(f"set this or {source}_FILE, not both")
            source += "_FILE"
            if not (text := Path(path).read_text("utf-8-sig").rstrip("\r\n")):
                raise InputError("the file is empty")
        elif not (text := env.get(source) or spec.metadata["default"]):
            return spec.metadata["unset"]
        return spec.metadata["parse"](text)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{source}: not UTF-8 text") from None
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
