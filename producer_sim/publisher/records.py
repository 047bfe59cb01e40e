"""Spells events as the worker's settings expect them, a column at a time."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from json.encoder import encode_basestring as quoted

import numpy as np
from numpy.typing import NDArray

from consumer.errors import InputError
from consumer.ledger.orders import UNITS
from consumer.wire.fields import Fields, Path
from consumer.wire.serialising import serialiser
from producer_sim.readers import Values

Times = NDArray[np.int64] | None
"""Epoch milliseconds. None leaves each event's time to its record."""

_LEAST_MS = 10**11
"""The worker takes a smaller `ts` for seconds."""


class Records:
    def __init__(
        self,
        fields: Fields,
        pairs: Sequence[tuple[str, str]],
        one_topic: bool,
        features: Sequence[str] = (),
    ) -> None:
        """`pairs` holds each (campaign, ad) that an impression may refer to by its index."""
        self._campaigns = np.array([quoted(campaign) for campaign, _ in pairs], dtype=object)
        self._ads = np.array([quoted(ad) for _, ad in pairs], dtype=object)
        tags = fields.impression_kind, fields.click_kind, fields.conversion_kind
        kinds = [(fields.kind, tag) if one_topic else None for tag in tags]
        paths = _impression_paths(fields, features)
        self._impression = serialiser(paths, list(paths), kinds[0])
        self._click = serialiser(fields.click, ("id", "ts"), kinds[1])
        self._conversion = fields.conversion, ("id", "ts", "value"), kinds[2]

    def impressions(
        self,
        ids: Iterable[str],
        pairs: NDArray[np.integer],
        ts: Times,
        values: Sequence[Values] = (),
    ) -> list[bytes]:
        """`values` has a column for each feature."""
        names = self._campaigns[pairs].tolist(), self._ads[pairs].tolist()
        columns = map(quoted, ids), *names, _times(ts), *map(_spelled, values)
        return list(map(str.encode, map(self._impression, *columns)))

    def clicks(self, ids: Iterable[str], ts: Times) -> list[bytes]:
        return list(map(str.encode, map(self._click, map(quoted, ids), _times(ts))))

    def conversions(self, ids: Iterable[str], ts: Times, units: NDArray[np.int64]) -> list[bytes]:
        """They have no order, so each impression's counts once."""
        columns = map(quoted, ids), _times(ts), (units / UNITS).tolist()
        return list(map(str.encode, map(serialiser(*self._conversion), *columns)))


def _impression_paths(fields: Fields, features: Sequence[str]) -> dict[str, Path]:
    paths = {name: fields.impression[name] for name in ("id", "campaign", "ad", "ts")}
    for feature in features:
        name, path = f"context.{feature}", fields.path_of(feature)
        for other, taken in (fields.impression | paths).items():
            if all(ours == theirs for ours, theirs in zip(path, taken, strict=False)):
                raise InputError(
                    f"ADLEVER_FIELDS: {other} and {name} would both be written to "
                    f"{'.'.join(path)!r}; leave {feature!r} out of --features"
                )
        paths[name] = path
    return paths


def _spelled(values: Values) -> Iterable[str]:
    texts = map(values.texts.__getitem__, values.codes.tolist())
    return (quoted(text) if text else "null" for text in texts)


def _times(ts: Times) -> Iterable[object]:
    if ts is None:
        return repeat("null")
    times: list[int] = ts.tolist()
    if np.any(ts < _LEAST_MS):
        return (ms / 1000 if ms < _LEAST_MS else ms for ms in times)
    return times
