"""`adlever stats` and `report` as whole commands, on a long history of every ad in every period."""

import time
from contextlib import closing
from functools import partial

import numpy as np

from benchmarks.bench import Bench
from benchmarks.sheet import Sheet
from benchmarks.wide.commands import timed_run
from consumer.campaigns import Campaign, Rules
from consumer.ingest.audit import claim_layout
from consumer.ledger.history import History
from consumer.ledger.names import tally_name
from consumer.ledger.periods import LENGTHS_S, Resolution, rolled_up
from consumer.ledger.rows import Rows
from consumer.partitions import Partition, Position
from consumer.settings import Settings
from consumer.store import Store
from consumer.store.folding import adopt
from consumer.store.shard import Shard
from producer_sim.stack import RedisServer

_CAMPAIGNS = {
    "plain": (Rules(), [""]),
    "holdout and half-life": (Rules(holdout=0.1, half_life="7d"), ["p100", "h100"]),
}
_FLAGS = ["", "--json", "--by day", "--by day --json"]
_YEAR_S = 365 * 86_400


def over_a_year(bench: Bench, sheet: Sheet) -> None:
    """`stats`, with and without --by day, and `report`, on a year of history and 1,000 ads."""
    ads = [f"banner-{number}" for number in range(bench.size(1000, quick=20))]
    with RedisServer(bench.folder / bench.fresh_name()) as redis:
        settings, contenders, reports = Settings.load(redis.settings), {}, {}
        store = Store(settings)
        with closing(store.server):
            (shard,) = store.shards(claim_layout(store, settings))
            shard.place({}, {Partition(settings.impressions_topic, 0): Position(0, 0, "")})
            for name, (rules, groups) in _CAMPAIGNS.items():
                store.catalog.edit(name, lambda _, rules=rules: Campaign(rules).with_ads(ads))
                rows = _fill(shard, name, [tally_name(name, ad, g) for ad in ads for g in groups])
                sheet.notes.append(f"{name}: {rows.size:,} stored rows.")
                total = int(rows.impressions.sum())
                for flags in _FLAGS:
                    right = f'"impressions":{total},' if "json" in flags else f"{total:,} impr"
                    line = ["adlever", "stats", name, *flags.split()]
                    run = partial(timed_run, redis.settings, line, right)
                    contenders[f"{name}: stats {flags}".strip()] = run
                line = ["adlever", "report", name, f"--output={bench.folder / 'report.html'}"]
                reports[f"{name}: report"] = partial(timed_run, redis.settings, line, "")
        sheet.interleave(contenders | reports, bench.runs())
    for name in contenders:
        sheet.figure(name, "CPU ms", "<", 1000)


def _fill(shard: Shard, campaign: str, names: list[bytes]) -> Rows:
    """Each tally has about an impression a second, and 2% of them a click."""
    now_s, random = int(time.time()), np.random.default_rng(0)
    times_s = np.concatenate([np.arange(now_s - _YEAR_S, now_s, 60), np.arange(now_s - 400, now_s)])
    zeros = np.zeros_like(times_s)
    periods = rolled_up(Rows(zeros, times_s, zeros + Resolution.SECOND, zeros + 1, zeros), now_s)
    start_s, resolution = (np.repeat(each, len(names)) for each in periods[1:3])
    impressions = 1 + random.poisson(LENGTHS_S[resolution])
    tally = np.tile(np.arange(len(names)), periods.size)
    rows = Rows(tally, start_s, resolution, impressions, random.binomial(impressions, 0.02))
    adopt(shard, campaign, History(names, rows), now_s * 1000)
    return rows
