"""Loads a log as it was logged."""

import itertools
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np

from consumer.durations import format_ms
from producer_sim.readers import Chunk, Log
from producer_sim.replay.campaigns import log_campaigns, log_rules
from producer_sim.replay.cells import CellTally
from producer_sim.replay.claim import Claim
from producer_sim.replay.live_traffic import ID_MARK
from producer_sim.replay.plan import Outcome, Plan
from producer_sim.replay.progress import progress
from producer_sim.replay.sales import SalesTally
from producer_sim.replay.service import Service
from producer_sim.replay.tally import Tally

_ROWS_A_STEP = 4000
_LEAST_NAP_S = 0.01


class LogReplay:
    def __init__(self, log: Log, service: Service, plan: Plan) -> None:
        self._log, self._service, self._plan = log, service, plan
        self._names = log_campaigns(list(log.campaigns), plan)
        self._pairs = [(self._names[campaign], ad) for campaign, ad in log.pairs]
        self._records = service.records(self._pairs, log.features)
        self._cells = CellTally(self._pairs, log.features)
        self._rounds = min(plan.rounds or log.impressions, log.impressions)
        self._tally = Tally(len(self._pairs), self._rounds)
        self._late_clicks = 0
        sells = log.conversions is not None and service.settings.conversions_topic
        self._sales = SalesTally(self._pairs) if sells else None

    def run(self) -> Outcome:
        started_s = time.monotonic()
        claim = Claim(self._service, self._impressions(laps=1), log_rules(self._log.features))
        with progress(None if self._plan.loop else self._rounds) as show:
            for lap in itertools.count(1):
                self._play_lap(show)
                if not self._plan.loop or self._plan.stop.is_set():
                    break
                claim.expect(self._impressions(laps=lap + 1))
            self._service.feed.finish()
        claim.settle(self._published())
        notes = self._notes()
        if not self._plan.loop:
            counted = self._service.check_counts(self._pairs, self._tally)
            if self._log.features:
                notes += (self._cells.compared_with([each.sums for each in counted.values()]),)
            if self._sales:
                notes += (self._sales.checked_against(counted),)
        seconds = time.monotonic() - started_s
        return Outcome(self._pairs, self._tally, seconds, notes=notes, sales=self._sales)

    def _impressions(self, laps: int) -> dict[str, int]:
        return {
            self._names[campaign]: laps * min(int(counts.impressions.sum()), self._rounds)
            for campaign, counts in self._log.campaigns.items()
        }

    def _published(self) -> Counter[str]:
        published: Counter[str] = Counter()
        for (campaign, _), count in zip(self._pairs, self._tally.impressions.tolist(), strict=True):
            published[campaign] += count
        return published

    def _play_lap(self, show: Callable[[int], None]) -> None:
        # With ids of its own, a lap is not taken for copies of live events or of an earlier lap.
        prefix = f"{ID_MARK}{secrets.token_hex(6)}-"
        for chunk, due_s in self._schedule():
            done = 0
            while done < len(due_s):
                if self._plan.stop.is_set():
                    return
                now_s = time.monotonic()
                ready = min(int(np.searchsorted(due_s, now_s, "right")), done + _ROWS_A_STEP)
                if ready > done:
                    self._publish(chunk, slice(done, ready), prefix)
                if ready < min(done + _ROWS_A_STEP, len(due_s)):
                    self._service.feed.nap(max(due_s[ready], now_s + _LEAST_NAP_S))
                done = ready
                show(self._tally.rounds)

    def _schedule(self) -> Iterator[tuple[Chunk, np.ndarray]]:
        """Yield each chunk with the monotonic time at which each row that is wanted falls due."""
        plan, done, start_s = self._plan, 0, time.monotonic()
        for chunk in self._log.chunks():
            count = min(len(chunk.ids), self._rounds - done)
            if plan.speed and self._log.span_ms and chunk.ts_ms is not None:
                after_s = (chunk.ts_ms[:count] - self._log.span_ms[0]) / 1000 / plan.speed
            else:
                after_s = (done + 1 + np.arange(count)) / (plan.pace or np.inf)
            yield chunk, start_s + after_s
            done += count
            if done == self._rounds:
                return

    def _publish(self, chunk: Chunk, rows: slice, prefix: str) -> None:
        ids = [prefix + logged for logged in chunk.ids[rows]]
        ads, clicked = chunk.ad[rows], chunk.clicked[rows]
        values = [each.of(rows) for each in chunk.values]
        gaps_ms = self._click_gaps_ms(chunk, rows)
        ts = click_ts = None
        if chunk.ts_ms is not None:
            ts = chunk.ts_ms[rows]
            click_ts = ts[clicked] + gaps_ms
        # However slow the replay, a click must reach Kafka within the window too.
        delays_ms = gaps_ms / (self._plan.speed or np.inf)
        self._service.feed.publish(
            self._records.impressions(ids, ads, ts, values),
            self._records.clicks(itertools.compress(ids, clicked.tolist()), click_ts),
            delays_ms.clip(0, self._service.window_ms / 4) / 1000,
        )
        self._tally.add(ads, clicked)
        self._cells.add(ads, values, clicked)
        if self._sales and chunk.order_value is not None:
            sold = np.flatnonzero(units := chunk.order_value[rows])
            own = [ids[row] for row in sold.tolist()], None if ts is None else ts[sold]
            self._service.feed.publish_conversions(self._records.conversions(*own, units[sold]))
            self._sales.add(ads[sold], units[sold])

    def _click_gaps_ms(self, chunk: Chunk, rows: slice) -> np.ndarray:
        """How long after its impression each click is dated: as logged, within the window."""
        clicked = chunk.clicked[rows]
        if chunk.ts_ms is None or chunk.click_ts_ms is None:
            return np.zeros(clicked.sum(), np.int64)
        gaps_ms = (chunk.click_ts_ms[rows] - chunk.ts_ms[rows])[clicked]
        window_ms = self._service.window_ms
        self._late_clicks += int(np.count_nonzero(np.abs(gaps_ms) > window_ms))
        return np.asarray(gaps_ms.clip(1 - window_ms, window_ms - 1))

    def _notes(self) -> tuple[str, ...]:
        if not self._late_clicks:
            return ()
        return (
            f"Clicks further than the window of {format_ms(self._service.window_ms)} from their "
            f"impressions: {self._late_clicks:,}. They were dated at its edge, so that they count.",
        )
