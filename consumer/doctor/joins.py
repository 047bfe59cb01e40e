"""Could the sampled clicks and conversions be credited to their impressions?"""

from collections.abc import Iterator
from datetime import timedelta
from statistics import median, mode

import numpy as np

from consumer.doctor import typos
from consumer.doctor.findings import Results
from consumer.doctor.readings import Reading
from consumer.settings import Settings
from consumer.wire.paths import Path

_ENOUGH = 5
"""Fewer clicks than this prove nothing."""
_UNIQUE_ID_LENGTH = 8
"""A shorter id could equal some other value by chance."""
_MEND_TS = "check that both kinds give `ts` in the same time zone, in milliseconds or seconds"


def check(settings: Settings, readings: list[Reading]) -> Results:
    shown, clicked = (list(_events(readings, each)) for each in ("impression", "click"))
    shown_ms = {id_: ts_ms for id_, ts_ms, _ in shown}
    delays_ms = {id_: ts_ms - shown_ms[id_] for id_, ts_ms, _ in clicked if id_ in shown_ms}
    if not delays_ms:
        yield from _ids_elsewhere("click", settings.fields.click, readings, set(shown_ms))
    late_ms = [delay for delay in delays_ms.values() if abs(delay) > settings.window_ms]
    if len(late_ms) >= _ENOUGH and len(late_ms) > 0.9 * len(delays_ms):
        yield (
            "failed",
            f"{len(late_ms):,} of the {len(delays_ms):,} clicks whose impression was sampled too "
            f"earn nothing: they are {_apart(median(late_ms))} it, which is outside "
            f"ADLEVER_WINDOW; {_MEND_TS}",
        )
    elif len(delays_ms) < _ENOUGH <= min(len(shown), len(clicked)):
        yield from _clocks(
            settings, *([ts - stamp for _, ts, stamp in e] for e in (shown, clicked))
        )
    if settings.conversions_topics:
        yield from _conversions(settings, readings, {id_: ts_ms for id_, ts_ms, _ in clicked})


def _conversions(
    settings: Settings, readings: list[Reading], clicked_ms: dict[str, float]
) -> Results:
    """They are compared with clicks, whose sample goes much further back than impressions'."""
    sold = _events(readings, "conversion")
    delays_ms = [ts_ms - clicked_ms[id_] for id_, ts_ms, _ in sold if id_ in clicked_ms]
    if not delays_ms:
        paths = settings.fields.conversion
        yield from _ids_elsewhere("conversion", paths, readings, set(clicked_ms))
    most_ms = settings.conversion_window_ms + settings.window_ms
    late_ms = [delay for delay in delays_ms if abs(delay) > most_ms]
    if len(late_ms) >= _ENOUGH and len(late_ms) > 0.9 * len(delays_ms):
        yield (
            "failed",
            f"{len(late_ms):,} of the {len(delays_ms):,} conversions whose click was sampled too "
            f"earn nothing: they are {_apart(median(late_ms))} it, which is outside "
            "ADLEVER_CONVERSION_WINDOW; check their `ts`, or lengthen that window",
        )


def _events(readings: list[Reading], kind: str) -> Iterator[tuple[str, float, int]]:
    """Yield each event's id, its time, and its record's timestamp."""
    for reading in readings:
        if columns := reading.columns(kind):
            for row, id_, ts_ms in zip(columns.rows, columns.ids, columns.ts_ms, strict=True):
                if (stamp_ms := reading.records[row].stamp_ms) >= 0:
                    yield id_, stamp_ms if np.isnan(ts_ms) else float(ts_ms), stamp_ms


def _ids_elsewhere(
    kind: str, paths: dict[str, Path], readings: list[Reading], shown: set[str]
) -> Results:
    """These events often have an id of their own, and their impression's in another field."""
    path, holding = paths["id"], (each for each in readings if kind in each.kinds)
    events = (event for each in holding for event in each.documents.get(each.kinds[kind], ()))

    def is_shown(value: object) -> bool:
        return len(str(value)) >= _UNIQUE_ID_LENGTH and str(value) in shown

    holders = [
        each for each in typos.paths_holding(events, is_shown, path) if each != ".".join(path)
    ]
    if holders and holders.count(holder := mode(holders)) >= _ENOUGH:
        yield (
            "failed",
            f"no sampled {kind} has an impression's id in `{'.'.join(path)}`, but "
            f"{holders.count(holder):,} have one in `{holder}`; try `{kind}.id={holder}` in "
            "ADLEVER_FIELDS",
        )


def _clocks(settings: Settings, shown_ms: list[float], clicked_ms: list[float]) -> Results:
    """Each list holds how far one kind's `ts` are from their records' timestamps.

    A backfill of one kind looks the same as a wrong clock, so this is only a warning.
    """
    gap_ms = median(clicked_ms) - median(shown_ms)
    spread_ms = max(np.ptp(np.percentile(each, [10, 90])) for each in (shown_ms, clicked_ms))
    # A little under the window, because the default window is as long as a time zone is wide.
    if abs(gap_ms) - spread_ms > 0.95 * settings.window_ms:
        yield (
            "warning",
            f"clicks say that they happened {_apart(gap_ms)} impressions that reached Kafka at "
            f"the same time, so they may earn nothing; {_MEND_TS}",
        )


def _apart(gap_ms: float) -> str:
    return f"{timedelta(seconds=round(abs(gap_ms) / 1000))} {'after' if gap_ms > 0 else 'before'}"
