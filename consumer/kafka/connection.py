"""The connection settings, as the options of each client library."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kafka.errors import IllegalSaslStateError, KafkaError, SaslAuthenticationFailedError

from consumer.errors import KafkaUnavailableError
from consumer.kafka.bootstrap import network_client
from consumer.kafka.tls import client_context
from consumer.kafka.tokens import TokenError, tokens_for
from consumer.settings import Settings

TIMEOUT_MS = 10_000
_BOOTSTRAP_TIMEOUT_MS = 4_000
_MAX_BACKOFF_MS = 1_000
_METADATA_AGE_MS = 5_000
"""How soon a new partition is noticed."""
_IDLE_MS = 180_000
"""Azure drops a connection that has been idle for four minutes."""


def kafka_python_options(settings: Settings) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.kafka.split(","),
        "client_id": settings.namespace,
        "kafka_client": network_client,
        "api_version": settings.kafka_api_version,
        "bootstrap_timeout_ms": _BOOTSTRAP_TIMEOUT_MS,
        "request_timeout_ms": TIMEOUT_MS,
        "reconnect_backoff_max_ms": _MAX_BACKOFF_MS,
        "metadata_max_age_ms": _METADATA_AGE_MS,
        "connections_max_idle_ms": _IDLE_MS,
        "socket_options": [
            (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
            (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
        ],
        "security_protocol": settings.kafka_security_protocol,
        "ssl_context": _ssl_context(settings),
        "sasl_mechanism": _mechanism(settings),
        "sasl_plain_username": settings.kafka_username,
        "sasl_plain_password": settings.kafka_password,
        "sasl_oauth_token_provider": tokens_for(settings),
    }


def librdkafka_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap.servers": settings.kafka,
        "client.id": settings.namespace,
        "reconnect.backoff.max.ms": _MAX_BACKOFF_MS,
        "topic.metadata.refresh.interval.ms": _METADATA_AGE_MS,
        "metadata.max.age.ms": 900_000,
        "socket.keepalive.enable": True,
        "security.protocol": settings.kafka_security_protocol,
        "ssl.ca.location": settings.kafka_ca_file,
        "ssl.certificate.location": settings.kafka_cert_file,
        "ssl.key.location": settings.kafka_key_file or settings.kafka_cert_file,
        "sasl.mechanism": _mechanism(settings),
    }
    if tokens := tokens_for(settings):
        options["oauth_cb"] = tokens.for_librdkafka
    else:
        options["sasl.username"] = settings.kafka_username
        options["sasl.password"] = settings.kafka_password
    return {name: value for name, value in options.items() if value is not None}


@contextmanager
def explained(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (KafkaError, OSError) as error:
        cause = _cause(error, settings)
        raise KafkaUnavailableError(f"Kafka at {settings.kafka}: {cause}") from error


def _cause(error: Exception, settings: Settings) -> str:
    if isinstance(error, TokenError):
        return str(error.args[0])
    refusal = "the token is refused" if tokens_for(settings) else "the user or password is wrong"
    if isinstance(error, SaslAuthenticationFailedError):
        return f"{refusal}: {error.args[0]}" if tokens_for(settings) else refusal
    if isinstance(error, IllegalSaslStateError):
        return "the broker takes no SASL login there; see ADLEVER_KAFKA_SECURITY_PROTOCOL"
    if "socket disconnected" in str(error):
        return (
            f"the broker hung up, as it does when it stops, when {refusal}, "
            "or when ADLEVER_KAFKA_SECURITY_PROTOCOL is not its own"
        )
    return str(error)


def _mechanism(settings: Settings) -> str | None:
    """MSK takes its IAM signatures as OAUTHBEARER tokens."""
    if not settings.kafka_security_protocol.startswith("SASL"):
        return None
    return "OAUTHBEARER" if tokens_for(settings) else settings.kafka_sasl_mechanism


def _ssl_context(settings: Settings) -> ssl.SSLContext | None:
    if not settings.kafka_security_protocol.endswith("SSL"):
        return None
    return client_context(settings.kafka_ca_file, settings.kafka_cert_file, settings.kafka_key_file)
