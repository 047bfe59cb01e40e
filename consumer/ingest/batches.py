"""Turns polled records into a batch for the store, and dead letters for the rest."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumer.ingest.arrivals import arrivals_s
from consumer.ingest.cursor import Cursor
from consumer.ingest.naming import Namer
from consumer.ingest.time_index import Integers
from consumer.kafka.dead_letters import DeadLetter
from consumer.kafka.decoders import decoders
from consumer.kafka.source import Run
from consumer.partitions import Partition
from consumer.settings import Settings
from consumer.store.events import (
    CONVERSION,
    Events,
    concatenate_events,
    make_conversions,
    make_events,
)
from consumer.store.features import Features
from consumer.store.shard import Positions
from consumer.wire.events import Decoded


@dataclass
class Batch:
    """One poll's records, decoded."""

    runs: list[Run] = field(default_factory=list)
    events: Events = field(default_factory=lambda: concatenate_events([]))
    conversions: Events = field(default_factory=lambda: concatenate_events([], CONVERSION))
    names: list[bytes] = field(default_factory=list)
    """Each impression's tally name, without its context."""
    contexts: list[bytes] = field(default_factory=list)
    """Each impression's context. The list is empty if none of their campaigns has features."""
    positions: Positions = field(default_factory=dict)
    """Where each partition stands once this batch is counted."""
    exact_arrivals: bool = True
    """Whether the broker stamped the impressions, so that an id's reuse can be told from a copy."""
    letters: list[DeadLetter] = field(default_factory=list)
    ignored: int = 0
    presence: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Records by a mapped field's name, and by whether they had it."""
    beginnings: dict[Partition, int] = field(default_factory=dict)
    """The offset that each run was read from."""

    def add_names(self, names: list[bytes], contexts: list[bytes]) -> Integers:
        """Return the names' places in the batch, from 1. `contexts` may be empty."""
        before = len(self.names)
        self.names += names
        if contexts or self.contexts:
            self.contexts += [b""] * (before - len(self.contexts))
            self.contexts += contexts or [b""] * len(names)
        return np.arange(before, len(self.names)) + 1

    def letters_for(self, events: Events, reason: str, message: str) -> list[DeadLetter]:
        """Make a dead letter of the record that each of these events came from."""
        values = [dict(zip(run.offsets, run.values, strict=True)) for run in self.runs]
        return [
            DeadLetter(self.runs[run].partition, offset, values[run][offset], reason, message)
            for run, offset in events[["run", "offset"]].tolist()
        ]


class _Records:
    """One topic's runs, end to end, so that a thousand short ones cost little more than one."""

    def __init__(self, runs: list[Run]) -> None:
        self.runs = runs
        self.values = list(chain.from_iterable(run.values for run in runs))
        self.offsets = np.array(list(chain.from_iterable(run.offsets for run in runs)))
        self.stamps_ms = np.array(list(chain.from_iterable(run.stamps_ms for run in runs)))
        self.run_numbers = np.arange(len(runs)).repeat([len(run.values) for run in runs])

    def ts_ms(self, decoded: Decoded, now_s: int) -> NDArray[np.float64]:
        """Each record's `ts`, or else its Kafka timestamp."""
        stamps_ms = np.where(self.stamps_ms < 0, now_s * 1000.0, self.stamps_ms)
        ts_ms = np.full(len(stamps_ms), np.nan)
        for columns in decoded.columns:
            ts_ms[self.rows(columns.rows)] = columns.ts_ms
        return np.where(np.isnan(ts_ms), stamps_ms, ts_ms)

    def rows(self, rows: Any) -> slice | Integers:
        return slice(None) if len(rows) == len(self.values) else np.array(rows)

    def dead_letters(self, decoded: Decoded) -> list[DeadLetter]:
        letters = []
        for row, reason, message in decoded.invalid:
            at, offset = self.runs[self.run_numbers[row]].partition, int(self.offsets[row])
            value = None if row in decoded.withheld else self.values[row]
            letters.append(DeadLetter(at, offset, value, reason, message))
        return letters


class _Pieces(NamedTuple):
    """A batch's events by kind, with an array for each topic."""

    impressions: list[Events]
    clicks: list[Events]
    conversions: list[Events]


class Batcher:
    """Its methods raise RegistryUnavailableError where a schema is needed and out of reach."""

    def __init__(self, settings: Settings, features: Features | None = None) -> None:
        self._window_s = settings.window_s
        self._decoders = decoders(settings)
        self._namer = Namer(settings.fields, features)

    def prepare(
        self, runs: list[Run], cursors: Mapping[Partition, Cursor], *, stragglers: bool = True
    ) -> Batch:
        """Decode the runs, and move the cursors past them."""
        now_s, batch, pieces = int(time.time()), Batch(), _Pieces([], [], [])
        for topic in dict.fromkeys(run.partition.topic for run in runs):
            records = _Records([run for run in runs if run.partition.topic == topic])
            decoded = self._decoders[topic].decode(records.values)
            self._add_events(batch, pieces, records, decoded, cursors, now_s)
            batch.letters += records.dead_letters(decoded)
            for name, (had, lacked) in decoded.presence.items():
                batch.presence.update({(name, "true"): had, (name, "false"): lacked})
            batch.ignored += decoded.ignored
            batch.runs += records.runs
        for run in batch.runs:
            cursor = cursors[run.partition]
            batch.beginnings[run.partition] = cursor.position.offset
            cursor.advance(run, now_s, stragglers=stragglers)
            batch.positions[run.partition] = cursor.position
        # Either order counts the same, but a click after its impression need not wait in the join.
        batch.events = concatenate_events(pieces.impressions + pieces.clicks)
        if pieces.conversions:
            batch.conversions = concatenate_events(pieces.conversions, CONVERSION)
        return batch

    def _add_events(
        self,
        batch: Batch,
        pieces: _Pieces,
        records: _Records,
        decoded: Decoded,
        cursors: Mapping[Partition, Cursor],
        now_s: int,
    ) -> None:
        """Add one topic's events to `pieces`, and its impressions' names to `batch`."""
        ts_ms = records.ts_ms(decoded, now_s)
        arrival_s = arrivals_s(
            records.runs, cursors, records.stamps_ms, ts_ms, now_s, self._window_s
        )
        for columns in decoded.columns:
            rows = records.rows(columns.rows)
            events = make_events(columns.ids, ts_ms[rows], arrival_s[rows])
            events["run"] = len(batch.runs) + records.run_numbers[rows]
            events["offset"] = records.offsets[rows]
            if columns.purchases:
                pieces.conversions.append(make_conversions(events, columns.ids, *columns.purchases))
            elif columns.ads is None:
                pieces.clicks.append(events)
            else:
                names = self._namer.names(columns, records.values, decoded.documents)
                events["name"] = batch.add_names(*names)
                batch.exact_arrivals &= all(run.stamped_by_broker for run in records.runs)
                pieces.impressions.append(events)

    def times(self, run: Run, arrived_by_s: int) -> tuple[Integers, Integers]:
        """Return the offset and the time of each event in `run`, capped at `arrived_by_s`."""
        records = _Records([run])
        decoded = self._decoders[run.partition.topic].decode(run.values)
        is_event = np.zeros(len(run.values), bool)
        for columns in decoded.columns:
            is_event[records.rows(columns.rows)] = True
        times_s = (records.ts_ms(decoded, arrived_by_s)[is_event] // 1000).clip(0, arrived_by_s)
        return records.offsets[is_event], times_s.astype(np.int64)
