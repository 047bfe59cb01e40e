"""Each campaign's record: its rules, its ads and its repairs. And the history of their changes."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from consumer import limits
from consumer.campaigns import Campaign, check_name
from consumer.changes import NO_CHANGE, Entry, change_between
from consumer.channels import Channels
from consumer.errors import InputError
from consumer.records import Record
from consumer.redis.server import Server
from consumer.repairs import check_repairs
from consumer.store.keys import catalog_key
from consumer.store.layout import FORMAT, check_format
from consumer.store.scripts import script

_decode_campaign = msgspec.json.Decoder(Campaign).decode
_decode_record = msgspec.json.Decoder(Record).decode
_decode_entry = msgspec.json.Decoder(Entry).decode
_Edited = TypeVar("_Edited", Campaign, Campaign | None)
_Stored = tuple[bytes, bytes]
"""A campaign's rules and ads, and the rest of its record. Either may be empty."""


class Catalog:
    """Its methods raise HaltError on a store of a newer format."""

    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._namespace = namespace
        self._channel = Channels(namespace).edited
        self._meta = catalog_key(namespace, "meta")
        self._keys = catalog_key(namespace, "campaigns"), catalog_key(namespace, "records")
        self._all: dict[_Stored, Record] = {}
        """What the last reading of all records found, which the next need not decode again."""

    def record(self, name: str) -> Record:
        return self.records([name])[name]

    def records(self, names: Sequence[str] | None = None) -> dict[str, Record]:
        """The record of each of `names`, if only a blank one, or else all. Sorted by name."""
        found, known = self._read(names), self._all
        records = {name: known.get(own) or _decoded(own) for name, own in sorted(found.items())}
        if names is None:
            self._all = {found[name]: record for name, record in records.items()}
        return records

    def readable_records(self, names: Sequence[str] | None = None) -> dict[str, Record]:
        """As `records`, without those that only a later adlever understands."""
        records = {}
        for name, stored in self._read(names).items():
            with suppress(msgspec.DecodeError):
                records[name] = _decoded(stored)
        return records

    def campaign(self, name: str) -> Campaign | None:
        """None unless the campaign is listed."""
        return self.record(name).listed

    def campaigns(self, names: Sequence[str] | None = None) -> dict[str, Campaign]:
        """The listed campaigns, or those of `names` that are listed, sorted by name."""
        return {name: each.listed for name, each in self.records(names).items() if each.listed}

    def cuts_s(self, names: Sequence[str]) -> dict[str, list[int]]:
        """Each campaign's `Record.cuts_s`, without the cost of reading its ads."""
        fields = [name.encode(errors="surrogateescape") for name in names]
        with self._server.holding(self._meta) as redis:
            stored = zip(names, redis.hmget(self._keys[1], fields), strict=True)
        return {name: _decode_record(rest).cuts_s if rest else [] for name, rest in stored}

    def unlisted(self) -> set[str]:
        """The campaigns that have a record but are not listed, such as deleted ones."""
        with self._server.holding(self._meta) as redis:
            listed, recorded = (set(redis.hkeys(key)) for key in self._keys)
        return {name.decode() for name in recorded - listed}

    def history(self, name: str) -> dict[int, Entry]:
        """The campaign's latest changes by their numbers, oldest first."""
        with self._server.holding(self._meta) as redis:
            stored = redis.hgetall(self._history_key(name))
        numbers = sorted(int(field) for field in stored if field.isdigit())
        return {number: _decode_entry(stored[b"%d" % number]) for number in numbers}

    def change(
        self, name: str, change: Callable[[Record], Record], action: str = "edit", undoes: int = 0
    ) -> Record:
        """Store and return `change(record)`, which is rerun if another edit wins.

        What it changed joins the history in the same step, as an `Entry` with these arguments.
        """
        check_name(name, "a campaign")
        while True:
            stored, now_s = self._read([name])[name], time.time()
            before = _decoded(stored)
            after = change(before).dated(before, now_s)
            check_repairs(after)
            if after.listed and not before.listed:
                self._check_room()
            entry = Entry(int(now_s), action, change_between(before, after), undoes)
            if self._replace(name, stored, before, after, entry):
                return after

    def edit(self, name: str, change: Callable[[Campaign | None], _Edited]) -> _Edited:
        """Change only the rules and ads. None is a campaign that is not listed."""
        after = self.change(name, lambda record: replace(record, listed=change(record.listed)))
        return after.listed  # type: ignore[return-value]

    def announce(self, name: str) -> None:
        """Have every serving worker read the campaign again, at once."""
        with self._server.holding(self._meta) as redis:
            redis.publish(self._channel, name)

    def _replace(
        self, name: str, old: _Stored, before: Record, after: Record, entry: Entry
    ) -> bool:
        if not any(old):
            script("swap").run(self._server, [self._meta], "format", "", FORMAT)
        # Rules and ads that stay are not written again, which keeps a later version's fields.
        listed = old[0] if after.listed is before.listed else _encoded_campaign(after)
        noted = msgspec.json.encode(entry) if entry.undoes or entry.change != NO_CHANGE else b""
        most_entries = limits.HISTORY_ENTRIES if noted or not _is_gone(after) else 0
        keys = *self._keys, self._history_key(name), catalog_key(self._namespace, "features")
        values = old[0], listed, old[1], _encoded_rest(after)
        history = noted, most_entries, limits.HISTORY_BYTES
        features = after.campaign.rules.features
        copy = msgspec.json.encode(features) if features else b"", os.urandom(8)
        arguments = name, self._channel, *values, *history, *copy
        return bool(script("edit").run(self._server, keys, *arguments))

    def _history_key(self, name: str) -> str:
        digest = hashlib.sha256(name.encode()).hexdigest()[:32]
        return catalog_key(self._namespace, f"history:{digest}")

    def _check_room(self) -> None:
        with self._server.holding(self._meta) as redis:
            if redis.hlen(self._keys[0]) >= limits.CAMPAIGNS:
                raise InputError(f"the limit of {limits.CAMPAIGNS:,} campaigns is reached")

    def _read(self, names: Sequence[str] | None) -> dict[str, _Stored]:
        if names is not None and not names:
            return {}
        with self._server.holding(self._meta) as redis, redis.pipeline(transaction=False) as reads:
            reads.hget(self._meta, "format")
            for key in self._keys:
                reads.hgetall(key) if names is None else reads.hmget(key, names)
            version, listed, rest = reads.execute()
        check_format(version)
        if names is None:
            return {n.decode(): (listed.get(n, b""), rest.get(n, b"")) for n in listed | rest}
        return {n: (a or b"", b or b"") for n, a, b in zip(names, listed, rest, strict=True)}


def _decoded(stored: _Stored) -> Record:
    listed, rest = stored
    record = _decode_record(rest) if rest else Record()
    return replace(record, listed=_decode_campaign(listed)) if listed else record


def _encoded_campaign(record: Record) -> bytes:
    return msgspec.json.encode(record.listed.checked()) if record.listed else b""


def _encoded_rest(record: Record) -> bytes:
    rest = replace(record, listed=None)
    return b"" if rest == Record() else msgspec.json.encode(rest)


def _is_gone(record: Record) -> bool:
    """Whether the campaign was deleted for good, so that its history has no more use."""
    in_use = record.listed or record.exclusions or record.merges
    return not in_use and bool(record.resets) and record.resets[-1].final
