"""Each command as a user runs it, from start to exit."""

import json
import re
import resource
import sys
import time
from functools import partial

from benchmarks.bench import Bench, output_of
from benchmarks.service import Service, warmed
from benchmarks.sheet import Figures, Sheet, require
from benchmarks.traffic import Shape
from producer_sim.data import SAMPLE

_MODULES = {"adlever": "consumer", "adlever-sim": "producer_sim"}
_STORES = {
    "10 ads": Shape(),
    "10,000 ads": Shape(ads=10_000),
    "1,000 campaigns": Shape(campaigns=1000),
}


def start_up(bench: Bench, sheet: Sheet) -> None:
    """How long each command takes to load, as shown by its --help."""
    lines = []
    for program in _MODULES:
        listing = output_of(_argv([program, "--help"])).split("Commands:")[1]
        commands = re.findall(r"^  (\w+)  ", listing, re.MULTILINE)
        lines += [[program], *([program, command] for command in commands)]
    contenders = {
        " ".join(line): partial(timed_run, {}, [*line, "--help"], "Usage") for line in lines
    }
    sheet.interleave(contenders, bench.runs())


def on_stores(bench: Bench, sheet: Sheet) -> None:
    """The operator's commands on 10 ads, 10,000 ads and 1,000 campaigns."""
    for size, shape in _STORES.items():
        with warmed(bench, shape) as (service, _):
            service.worker("serve").start()
            contenders = {
                f"{size}: {name}": partial(
                    timed_run, service.env, ["adlever", *arguments], expected
                )
                for name, (arguments, expected) in _commands(service).items()
            }
            sheet.interleave(contenders, bench.runs(2))
            service.check(service.tally())


def simulator(bench: Bench, sheet: Sheet) -> None:
    """`evaluate` and `replay` on a small and a large matrix and log."""
    header, *rows = SAMPLE.read_text().splitlines()
    ads = header.split(",")
    with warmed(bench, Shape()) as (service, _):
        service.worker("serve").start()
        contenders = {}
        for size in bench.size((1000, 50_000), quick=(1000, 5000)):
            cells = [rows[number % len(rows)] for number in range(size)]
            log = (
                f"{ad},{cell}"
                for row in cells
                for ad, cell in zip(ads, row.split(","), strict=True)
            )
            files = {"matrix": [header, *cells], "log": ["ad,clicked", *log]}
            for kind, lines in files.items():
                path = service.folder / f"{kind}-{size}.csv"
                path.write_text("\n".join(lines))
                for command in ("evaluate", "replay"):
                    line = ["adlever-sim", command, str(path), "--json"]
                    name = f"{command}, a {kind} of {len(lines) - 1:,} rows"
                    contenders[name] = partial(timed_run, service.env, line, '"clicks"')
        sheet.interleave(contenders, bench.runs(1))


def _commands(service: Service) -> dict[str, tuple[list[str], str]]:
    """Each command's arguments, and something that it has to print."""
    shape = service.topics.traffic.shape
    campaign, last, ad = shape.campaign_names[0], shape.campaign_names[-1], shape.ad_names[-1]
    shown = sum(
        n for (name, _), (n, _) in service.topics.traffic.tally().items() if name == campaign
    )
    file = service.folder / "campaigns.json"
    file.write_text(output_of(_argv(["adlever", "campaigns", "export"]), service.env))
    require(len(json.loads(file.read_text())["campaigns"]) == shape.campaigns, "a short export")
    return {
        "init": (["init"], ""),
        "doctor": (["doctor"], ""),
        "select": (["select", campaign], "banner-"),
        "stats": (["stats", campaign], f"{shown:,} impressions"),
        "stats --json": (["stats", campaign, "--json"], f'"impressions":{shown},'),
        "ads add (all)": (["ads", "add", campaign, *shape.ad_names], ad),
        "ads pause": (["ads", "pause", campaign, ad], "paused"),
        "campaigns set": (["campaigns", "set", campaign, "--policy", "thompson"], "thompson"),
        "campaigns list": (["campaigns", "list"], f"{shown:,}"),
        "campaigns export": (["campaigns", "export"], ad),
        "campaigns apply": (["campaigns", "apply", str(file)], last),
    }


def _argv(line: list[str]) -> list[str]:
    return [sys.executable, "-m", _MODULES[line[0]], *line[1:]]


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed_run(env: dict[str, str], line: list[str], expected: str) -> Figures:
    started_s, start_cpu_s = time.perf_counter(), _children_cpu_s()
    output = output_of(_argv(line), env)
    figures = _spent(started_s, _children_cpu_s() - start_cpu_s)
    require(expected in output, f"printed no {expected!r}")
    return figures


def _spent(started_s: float, used_cpu_s: float) -> Figures:
    return {"ms": (time.perf_counter() - started_s) * 1000, "CPU ms": used_cpu_s * 1000}
