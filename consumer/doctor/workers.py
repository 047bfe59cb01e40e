"""Asks the workers over pub/sub, and gathers their answers."""

import time
from collections import defaultdict
from contextlib import closing

import msgspec

from consumer.channels import Channels
from consumer.redis.link import checked, pack_publish
from consumer.redis.server import Server
from consumer.store import Store
from consumer.wire.fields import Fields
from consumer.wire.ids import new_id
from consumer.wire.status import Status

START_A_WORKER = "start `adlever worker` with these settings, or read its /readyz"

_FIRST_ANSWER_S = 1.5
_NEXT_ANSWER_S = 0.3


def ask(server: Server, channels: Channels, channel: bytes) -> list[bytes]:
    """Publish a reply channel's name on `channel`, and return what comes back."""
    reply_to = channels.reply_prefix + new_id().encode()
    answers = []
    with closing(server.link()) as link:
        link.subscribe([reply_to])
        link.send(pack_publish(channel, reply_to))
        deadline_s = time.monotonic() + _FIRST_ANSWER_S
        while (left_s := deadline_s - time.monotonic()) > 0:
            for reply in map(checked, link.receive(left_s)):
                if isinstance(reply, list):
                    answers.append(reply[2])
                    deadline_s = time.monotonic() + _NEXT_ANSWER_S
    return answers


def statuses(store: Store, *roles: str) -> list[Status]:
    """What each worker that has one of these roles says of itself."""
    answers = sorted(ask(store.server, store.channels, store.channels.status))
    found = (msgspec.json.decode(answer, type=Status) for answer in answers)
    return [status for status in found if status.troubles.keys() & roles]


def readiness(found: list[Status], role: str) -> tuple[int, list[str]]:
    """Return how many workers are ready in `role`, and the others' reasons in their own words."""
    by_trouble = defaultdict(list)
    for status in found:
        by_trouble[status.troubles[role]].append(status.worker)
    ready = len(by_trouble.pop(None, []))
    return ready, [f"{who(workers)}: {trouble}" for trouble, workers in by_trouble.items()]


def other_mappings(found: list[Status], fields: Fields) -> list[str]:
    """Say which workers read records in another way than `fields` does."""
    by_difference = defaultdict(list)
    for status in found:
        ours = _with_features(fields.pairs(), status.fields)
        stated = _with_features(status.fields, ours)
        if names := [name for name in ours if stated.get(name, ours[name]) != ours[name]]:
            theirs, own = (",".join(f"{n}={each[n]}" for n in names) for each in (stated, ours))
            by_difference[f"`{theirs}` there, but `{own}` here"].append(status.worker)
    return [
        f"{who(workers)}: ADLEVER_FIELDS has {difference}, so the check of events does not show "
        "what is counted; restart the workers with the right one, or run `doctor` with theirs"
        for difference, workers in by_difference.items()
    ]


def _with_features(pairs: dict[str, str], other: dict[str, str]) -> dict[str, str]:
    """Add where `pairs` reads the features that only `other` maps one by one."""
    if "context" not in pairs:
        return pairs
    mapped = (name for name in other if name.startswith("context."))
    return {name: pairs["context"] + name.removeprefix("context") for name in mapped} | pairs


def who(workers: list[str]) -> str:
    first, *others = workers
    return f"workers {first} and {len(others)} more" if others else f"worker {first}"
