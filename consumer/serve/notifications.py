"""Passes Redis's notifications of counts and edits on to the refresher."""

import threading
import time
from contextlib import closing

from consumer.errors import RedisUnavailableError, UnavailableError
from consumer.ledger.names import SEPARATOR
from consumer.redis.failover import watching_for_failover
from consumer.redis.link import Link, checked, pack
from consumer.serve.refresher import Refresher
from consumer.store import Store

_RETRY_S = 0.2
_PING_PERIOD_S, _SILENCE_S = 0.5, 1.5
_GATHER_S = 0.005
"""A busy ingest sends a thousand notifications a second. Reading them in bulk spares the GIL."""


def listen(store: Store, refresher: Refresher, stop: threading.Event) -> None:
    """Relay notifications, reconnecting as needed, until `stop` is set."""
    while not stop.is_set():
        try:
            with (
                closing(store.server.link()) as link,
                watching_for_failover(store.server, link.node) as demoted,
            ):
                link.subscribe([store.channels.counted, store.channels.edited])
                # Notifications were missed while there was no connection.
                refresher.edited(None)
                heard_s = time.monotonic()
                while not (stop.is_set() or demoted.is_set()):
                    heard_s = _relay(link, store, refresher, heard_s)
        except UnavailableError:
            # The refresher will hit the same error when it reads, and report it.
            refresher.edited(None)
            stop.wait(_RETRY_S)


def _relay(link: Link, store: Store, refresher: Refresher, heard_s: float) -> float:
    """Pass on what has arrived. Takes and returns the time at which Redis was last heard."""
    if not (replies := link.receive(_PING_PERIOD_S)):
        if time.monotonic() > heard_s + _SILENCE_S:
            raise RedisUnavailableError(f"Redis has been silent for {_SILENCE_S:g} s")
        link.send(pack("PING"))
        return heard_s
    messages = {tuple(each[1:]) for each in map(checked, replies) if isinstance(each, list)}
    channels = store.channels
    for channel, tell in (
        (channels.edited, refresher.edited),
        (channels.counted, refresher.counted),
    ):
        payloads = (payload for its_channel, payload in messages if its_channel == channel)
        if names := {name for payload in payloads for name in payload.split(SEPARATOR)}:
            tell([name.decode(errors="replace") for name in names])
    if messages:
        time.sleep(_GATHER_S)
    return time.monotonic()
