"""What a sticky selection costs, in this process and with no servers."""

import time
from collections.abc import Callable
from functools import partial
from itertools import count
from random import Random
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.sheet import Figures, Sheet
from consumer.campaigns import Campaign, Rules
from consumer.ledger.names import tally_name
from consumer.records import Record
from consumer.serve.draft import Rng
from consumer.serve.snapshot import CacheBudget, Snapshot
from consumer.views.counts import Counts
from consumer.views.sums import Sums
from consumer.wire.selections import Request

_Form = Callable[[], dict[str, Any]]
_LEADERS, _REQUESTS_AT_ONCE = 50, 20
_users = count()


def forms(bench: Bench, sheet: Sheet) -> None:
    """The processor time of each form of sticky request, among 10 ads and 10,000."""
    measure = partial(_measure, bench.size(0.3, quick=0.02))
    contenders = {}
    for ads in (10, 10_000):
        snapshot = _snapshot(ads, Rules(sticky=True))
        contenders[f"{ads:,} ads, not sticky"] = partial(measure, _snapshot(ads, Rules()), dict)
        for case, form in _forms(snapshot).items():
            contenders[f"{ads:,} ads, {case}"] = partial(measure, snapshot, form)
        floored = _snapshot(ads, Rules(sticky=True, floor=0.1 / ads))
        contenders[f"{ads:,} ads, count 10, floor"] = partial(
            measure, floored, lambda: {"count": 10}
        )
    sheet.interleave(contenders, bench.runs())


def _snapshot(ads: int, rules: Rules) -> Snapshot:
    rng, names = np.random.default_rng(0), [f"ad {number}" for number in range(ads)]
    shown = rng.integers(200, 2000, ads)
    counted = np.array([shown, rng.binomial(shown, 0.03 * rng.lognormal(0, 0.1, ads))], float)
    sums = Sums([tally_name("home", ad, "") for ad in names], counted)
    record = Record(Campaign(rules).with_ads(names))
    return Snapshot("home", Counts(record, sums, time.time()), CacheBudget())


def _forms(snapshot: Snapshot) -> dict[str, _Form]:
    index, sample = snapshot.counts.index, Random(0).sample
    leaders = [
        index.ads[row] for row in np.argsort(-snapshot.allocator.among(index.active))[:_LEADERS]
    ]
    return {
        "plain": dict,
        "exclude 3 leaders": lambda: {"exclude": tuple(sample(leaders, 3))},
        "count 10": lambda: {"count": 10},
        "named ads": lambda: {"ads": tuple(sample(index.ads, min(200, len(index.ads) // 2)))},
    }


def _measure(seconds: float, snapshot: Snapshot, form: _Form) -> Figures:
    rng, spent_s, answered = Rng(0), 0.0, 0
    _answer(snapshot, Request(user="first", count=10), rng)
    while spent_s < seconds:
        requests = [Request(user=next(_users), **form()) for _ in range(_REQUESTS_AT_ONCE)]
        started_s = time.thread_time()
        for request in requests:
            _answer(snapshot, request, rng)
        spent_s, answered = spent_s + time.thread_time() - started_s, answered + len(requests)
    return {"µs": spent_s / answered * 1e6}


def _answer(snapshot: Snapshot, request: Request, rng: Rng) -> None:
    if not (request.ads or request.exclude or request.count):
        snapshot.select_one(request, rng)
        return
    while (draft := snapshot.start_draft(request, rng)) is None:
        list(snapshot.precompute())
    list(snapshot.fill(draft, rng))
