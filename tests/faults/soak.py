"""The long form of the fault suite: `./run soak`."""

import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from shutil import rmtree

import click

from consumer.terminal import json_option, note, print_json, print_table, say
from producer_sim.stack import ApacheKafka
from tests.faults import deployments, faults
from tests.faults.fleet import parts
from tests.faults.rig import CLIENTS, MiscountError, MisdatedError, Rig, running_rig
from tests.faults.sampling import sampling
from tests.faults.waiting import eventually

# How often each comes in 200 faults. Those that take tens of seconds are rare.
ANYWHERE = {
    faults.kill_worker: 24,
    faults.kill_ingest: 24,
    faults.kill_serve: 10,
    faults.kill_supervisor: 8,
    faults.freeze_worker: 24,
    faults.freeze_worker_for_two_windows: 2,
    faults.join_and_leave: 14,
    faults.outage: 2,
    faults.restart_broker: 3,
    faults.kill_broker: 3,
    faults.abort_transactions: 14,
    faults.hold_transaction_for_two_windows: 1,
    faults.add_partitions: 3,
    faults.flush_scripts: 20,
    faults.fill_redis: 14,
    faults.restore_snapshot: 8,
    faults.restore_snapshot_while_idle: 4,
    faults.empty_redis: 2,
}
DECKS = {
    "sentinel": ANYWHERE
    | {faults.lose_reply: 8, faults.lose_reply_in_silence: 2, faults.fail_over: 10},
    "cluster": ANYWHERE
    | {
        faults.reshard: 8,
        faults.fail_over_node: 6,
        faults.switch_over_node: 6,
    },
}
STAGES = 5
MOST_GROWTH = 1.25

Reading = dict[str, float]


def deal(deck: dict[Callable, int], count: int, seed: int) -> list[Callable]:
    """Every kind of fault comes once before any comes twice; then they are shuffled."""
    chance = random.Random(seed)
    repeats = [fault for fault, times in deck.items() for _ in range(times - 1)]
    dealt: list[Callable] = []
    while len(dealt) < count:
        dealt += chance.sample(list(deck), len(deck)) + chance.sample(repeats, len(repeats))
    return chance.sample(dealt[:count], count)


def read_memory(rig: Rig) -> Reading:
    used = sum(deployments.info(each, "memory")["used_memory"] for each in rig.redis.primaries())
    processes = sorted(parts(rig.fleet.workers[0]).items())
    return {
        "join entries, thousands": rig.join_entries() / 1000,
        "entries for conversions, thousands": rig.conversion_entries() / 1000,
        "Redis, MB": used / 1e6,
    } | {f"{name} process, MB": part.resident_bytes / 1e6 for name, part in processes}


def by_stage(readings: Sequence[Reading]) -> dict[str, dict]:
    """For each measure, its median in each equal stage of the run, and its peak."""
    size = len(readings) // STAGES
    stages = [readings[n * size : (n + 1) * size] for n in range(STAGES)]
    return {
        name: {
            "medians": [statistics.median(each[name] for each in stage) for stage in stages],
            "peak": max(each[name] for each in readings),
        }
        for name in readings[0]
    }


def is_flat(memory: dict[str, dict]) -> bool:
    """Takes the lower of two stages at each end, since a rebuild can fill a whole stage."""
    medians = [each["medians"] for name, each in memory.items() if name.endswith("MB")]
    return all(min(each[-2:]) <= MOST_GROWTH * min(each[:2]) for each in medians)


def torment(rig: Rig, dealt: Sequence[Callable], events: int, seconds: dict[str, list]) -> None:
    """Spread the faults over the events. Traffic goes on until there have been enough of both."""
    for number, fault in enumerate(dealt):
        await_events(rig, events * number // len(dealt))
        note(f"{number + 1}/{len(dealt)} after {rig.traffic.delivered:,} events: {fault.__name__}")
        started_s = time.monotonic()
        fault(rig)
        rig.recover()
        seconds[fault.__name__].append(time.monotonic() - started_s)
    await_events(rig, events)
    rig.await_folding()
    rig.verify()


def await_events(rig: Rig, count: int) -> None:
    while rig.traffic.delivered < count:
        rig.progress()
        time.sleep(0.5)


def soak(rig: Rig, dealt: Sequence[Callable], events: int) -> dict:
    errors, seconds, started_s = Counter(), defaultdict(list), time.monotonic()
    with sampling(lambda: read_memory(rig), 1) as readings:
        try:
            torment(rig, dealt, events, seconds)
        except MiscountError as miscount:
            errors.update(lost=miscount.lost, counted_twice=miscount.counted_twice)
        except MisdatedError as misdated:
            note(str(misdated))
            errors.update(wrong_periods=misdated.periods)
        eventually("a reading for each stage", lambda: len(readings) >= STAGES)
    memory = by_stage(readings)
    impressions, clicks = map(sum, zip(*rig.oracle.counts().values(), strict=True))
    sales = rig.oracle.orders_by_time()
    return {
        "seconds": round(time.monotonic() - started_s),
        "events": rig.oracle.events(),
        "impressions": impressions,
        "clicks": clicks,
        "conversions": sum(row[-2] for row in sales),
        "value": sum(row[-1] for row in sales) / 10_000,
        "checks": rig.checks,
        "lost": errors["lost"],
        "counted_twice": errors["counted_twice"],
        "wrong_periods": errors["wrong_periods"],
        "faults": {
            name: {"times": len(each), "median_seconds": statistics.median(each)}
            for name, each in sorted(seconds.items())
        },
        "memory": memory,
        "flat": is_flat(memory),
    }


def show(result: dict) -> None:
    done = result["faults"]
    print_table(
        ["fault", "times", "median s, with recovery"],
        [[name, str(of["times"]), f"{of['median_seconds']:.1f}"] for name, of in done.items()],
    )
    print_table(
        ["median by stage", *map(str, range(1, STAGES + 1)), "peak"],
        [
            [name, *(f"{value:.1f}" for value in [*of["medians"], of["peak"]])]
            for name, of in result["memory"].items()
        ],
    )
    total = sum(of["times"] for of in done.values())
    say("{total} faults over {events:,} events in {seconds:,} s".format(total=total, **result))
    say("{impressions:,} impressions and {clicks:,} clicks".format(**result))
    say(
        "{conversions:,} conversions worth {value:,.4f}, all checked {checks} times".format(
            **result
        )
    )
    say("{lost:,} events lost, {counted_twice:,} counted twice".format(**result))
    say("{wrong_periods:,} periods wrong".format(**result))
    say("memory stayed flat" if result["flat"] else "memory grew")


@click.command(context_settings={"show_default": True})
@click.option("--faults", "count", type=click.IntRange(1), default=200, help="How many faults.")
@click.option("--events", type=click.IntRange(1), default=10_000_000, help="The least to publish.")
@click.option("--rate", type=click.IntRange(100), default=8000, help="Events a second.")
@click.option("--seed", default=0, help="Decides the traffic, the faults and their order.")
@click.option(
    "--client",
    "clients",
    type=click.Choice(CLIENTS),
    multiple=True,
    default=CLIENTS,
    help="The Kafka clients that the workers take turns over.",
)
@click.option(
    "--redis",
    "kind",
    type=click.Choice(list(DECKS)),
    default="sentinel",
    help="How Redis runs. A Cluster is also resharded.",
)
@json_option
def main(
    count: int, events: int, rate: int, seed: int, clients: list[str], kind: str, as_json: bool
) -> None:
    """Break three workers, Kafka and Redis again and again under load, and check every count."""
    folder = Path(tempfile.mkdtemp(prefix="adlever-soak-"))
    note(f"logs and data are in {folder}, which is kept if the soak fails")
    with (
        ApacheKafka(folder / "kafka") as kafka,
        getattr(deployments, kind)(folder / "redis") as redis,
        running_rig(folder, kafka, redis, clients, seed, rate) as rig,
    ):
        result = soak(rig, deal(DECKS[kind], count, seed), events)
    (print_json if as_json else show)(result)
    if result["lost"] or result["counted_twice"] or result["wrong_periods"] or not result["flat"]:
        raise SystemExit(1)
    rmtree(folder)


if __name__ == "__main__":
    main()
