import os
import platform
import sys
import time
from collections.abc import Callable
from inspect import getdoc

import click

from benchmarks import (
    api,
    contexts,
    conversions,
    evaluate,
    features,
    ingest,
    latency,
    memory,
    narrowed,
    regret,
    release,
    reshard,
    serving,
    stats,
    sticky,
    value,
    visitors,
)
from benchmarks.bench import Bench
from benchmarks.sheet import Sheet
from benchmarks.wide import commands, events, requests, scrapes
from consumer.errors import AdleverError
from consumer.terminal import json_option, note, print_json, say

Benchmark = Callable[[Bench, Sheet], None]

TARGETS: dict[str, Benchmark] = {
    "ingest": ingest.on_kafka_python,
    "ingest-fast": ingest.on_librdkafka,
    "ingest-many": ingest.many_ads,
    "ingest-features": contexts.ingest,
    "release": release.ingest,
    "release-select": release.selections,
    "memory": memory.growing,
    "memory-written": memory.written,
    "memory-expiring": memory.expiring,
    "memory-conversions": conversions.memory,
    "select": serving.ten_ads,
    "select-ads": serving.many_ads,
    "select-campaigns": serving.many_campaigns,
    "select-forms": narrowed.forms,
    "select-fair": narrowed.behind_the_costliest,
    "select-sticky": sticky.forms,
    "select-contexts": visitors.contexts,
    "select-http": api.ten_ads,
    "client": latency.one_at_a_time,
    "client-busy": latency.beside_ingest,
    "freshness": latency.freshness,
    "freshness-contexts": visitors.freshness,
    "stats": stats.over_a_year,
    "evaluate": evaluate.matrix,
    "features": features.against_vowpal_wabbit,
    "idle": memory.idle,
}
WIDE: dict[str, Benchmark] = {
    "wide-ingest": events.shapes,
    "wide-requests": requests.forms,
    "wide-clients": requests.clients,
    "wide-start-up": commands.start_up,
    "wide-commands": commands.on_stores,
    "wide-scrapes": scrapes.by_size,
    "wide-simulator": commands.simulator,
}
BENCHMARKS = TARGETS | WIDE | {"reshard": reshard.under_traffic, "regret": regret.worlds}
BENCHMARKS["value"] = value.worlds
GROUPS = {"targets": list(TARGETS), "wide": list(WIDE)}


def _about(name: str) -> str:
    return (getdoc(BENCHMARKS[name]) or "").splitlines()[0]


@click.command(epilog="\b\n" + "\n".join(f"{name:19} {_about(name)}" for name in BENCHMARKS))
@click.argument("names", metavar="[NAME]...", nargs=-1, type=click.Choice([*BENCHMARKS, *GROUPS]))
@click.option("--quick", is_flag=True, help="Small sizes, which only show that everything works.")
@click.option("--runs", type=click.IntRange(1), help="Runs of each contender. [default: mostly 3]")
@json_option
def main(names: tuple[str, ...], quick: bool, runs: int | None, as_json: bool) -> None:
    """Run the benchmarks named, or all. `wide` names the wide-* ones, and `targets` those above.

    A missed target is a result. A wrong count or reply is a failure, and the exit code is 1.
    """
    named = dict.fromkeys(each for name in names for each in GROUPS.get(name, [name]))
    machine = f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}"
    note(f"{machine}, load average {os.getloadavg()[0]:.1f}")
    sheets = {}
    with Bench(quick, runs) as bench:
        for name in named or BENCHMARKS:
            sheets[name] = _run(name, bench)
            if not as_json:
                say(f"{name}: {_about(name)}")
                sheets[name].print()
    if as_json:
        results = {name: sheet.as_json() for name, sheet in sheets.items()}
        print_json({"machine": machine, "quick": quick, "benchmarks": results})
    sys.exit(any(sheet.failure for sheet in sheets.values()))


def _run(name: str, bench: Bench) -> Sheet:
    note(f"running {name}")
    sheet, started_s = Sheet(), time.monotonic()
    try:
        BENCHMARKS[name](bench, sheet)
    except AdleverError as error:
        sheet.failure = str(error)
    note(
        f"{name} {'failed after' if sheet.failure else 'took'} {time.monotonic() - started_s:.0f} s"
    )
    return sheet


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
