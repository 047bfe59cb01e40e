"""Turns a setting's text into its value. Each parser raises InputError."""

import re
from collections.abc import Callable
from pathlib import Path

from consumer.durations import parse_ms
from consumer.errors import InputError


def one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise InputError(f"{text!r} is not one of {', '.join(choices)}")

    return parse


def matching(pattern: str, expected: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise InputError(f"{text!r} is not {expected}")
        return text

    return parse


def number(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (re.fullmatch(r"[0-9]{1,12}", text) and 1 <= int(text) <= most):
            raise InputError(f"{text!r} is not a whole number from 1 to {most:,}")
        return int(text)

    return parse


def duration_ms(least: str, most: str) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not parse_ms(least) <= parse_ms(text) <= parse_ms(most):
            raise InputError(f"{text!r} is not between {least} and {most}")
        return parse_ms(text)

    return parse


def host_and_port(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise InputError("expected host:port, with a port up to 65535")
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def broker_list(text: str) -> str:
    brokers = [part.strip() if ":" in part else f"{part.strip()}:9092" for part in text.split(",")]
    for broker in brokers:
        if broker.startswith(":"):
            raise InputError("expected host:port,host:port")
        host_and_port(broker)
    return ",".join(brokers)


def version(text: str) -> tuple[int, ...]:
    return tuple(map(int, matching(r"\d+\.\d+", "a version such as 2.3")(text).split(".")))


def registry_url(text: str) -> str:
    # The message does not quote the URL, which may hold a password.
    if not all(re.fullmatch(r"https?://[^\s@?#]+", url) for url in text.split(",")):
        raise InputError(
            "expected http[s]://host[:port], with any login in ADLEVER_SCHEMA_REGISTRY_USERNAME "
            "and ADLEVER_SCHEMA_REGISTRY_PASSWORD"
        )
    return text


def token_url(text: str) -> str:
    # The message does not quote the URL, which may hold a secret.
    if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(/[!-~]*)?", text, re.ASCII):
        raise InputError(
            "expected http[s]://host[:port]/path, with the client's id and secret in "
            "ADLEVER_KAFKA_USERNAME and ADLEVER_KAFKA_PASSWORD"
        )
    return text


def bearer_token(text: str) -> str:
    if not re.fullmatch(r"[!-~]{1,1024}", text):
        raise InputError("expected up to 1,024 ASCII characters, with no spaces or line breaks")
    return text


def extensions(text: str) -> tuple[tuple[str, str], ...]:
    pair = matching(r"(?!auth=)[A-Za-z]+=[ -~]+", "name=value, with a name of letters only")
    parts = (pair(part.strip()).partition("=") for part in text.split(","))
    return tuple((name, value) for name, _, value in parts)


def existing_file(text: str) -> str:
    if not Path(text).is_file():
        raise InputError(f"there is no file {text!r}")
    return text


topic = matching(r"[\w.-]{1,249}", "a topic name: letters, digits, '.', '_' and '-'")
region = matching(r"[a-z]+(-[a-z]+)+-\d+", "a region such as eu-west-1")
namespace = matching(r"[\w.:-]{1,100}", "a namespace: letters, digits, '.', ':', '_' and '-'")


def topics(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(topic(name.strip()) for name in text.split(",")))
