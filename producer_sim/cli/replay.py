"""`adlever-sim replay`."""

import os
import signal
import sys
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from consumer import durations
from consumer.campaigns import POLICIES
from consumer.cli.options import settings_options
from consumer.errors import InputError
from consumer.settings import Settings
from consumer.terminal import json_option, note, print_json
from producer_sim.cli.file_options import features_option, file_options
from producer_sim.cli.report_option import report_option
from producer_sim.data import SAMPLE
from producer_sim.publisher.faults import Faults
from producer_sim.readers import Log, Matrix, ReadOptions, Totals, read
from producer_sim.replay.plan import Plan

_PLAYING = {"rounds", "pace", "loop", "patience_ms", "report_path"} | {
    fault.name for fault in fields(Faults)
}
_FLAGS_FOR = {
    "a matrix": _PLAYING | {"policy", "unlearned"},
    "a log": _PLAYING | {"speed", "prefix", "features"},
    "--as-prior": {"prior_cap"},
}
_RIVAL_FLAGS = [
    ("pace", "speed"),
    ("campaign", "prefix"),
    ("loop", "rounds"),
    ("loop", "report_path"),
]

_TURN_ON = "set ADLEVER_CONVERSIONS_TOPIC here and on the workers"
_COUNT = click.IntRange(1, 10**12)


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if number == number else self.fail("nan is not a number", param, ctx)


def _duration_ms(text: str) -> int:
    try:
        return durations.parse_ms(text)
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def _duration(flag: str, name: str, default: str, text: str) -> Callable[[Any], Any]:
    return click.option(
        flag, name, type=_duration_ms, default=default, metavar="TIME", show_default=True, help=text
    )


def _rate(flag: str, text: str, default: float = 0) -> Callable[[Any], Any]:
    return click.option(flag, type=_Number(0, 1), default=default, metavar="RATE", help=text)


_POSITIVE = _Number(0, min_open=True)

file_argument = click.argument(
    "file", type=click.Path(exists=True, dir_okay=False, path_type=Path), default=SAMPLE
)


@click.command()
@file_argument
@click.option("--campaign", metavar="NAME", help="Play in this campaign, not one of its own.")
@click.option("--rounds", type=_COUNT, metavar="N", help="Stop after N rounds.")
@click.option("--pace", type=_POSITIVE, metavar="N", help="Play N rounds a second at most.")
@click.option("--loop", is_flag=True, help="Play the file over and over, until stopped.")
@click.option(
    "--policy",
    type=click.Choice(POLICIES),
    help="Matrix: the campaign's policy. Default: thompson.",
)
@click.option(
    "--unlearned",
    type=click.IntRange(1, 10**6),
    default=Plan.unlearned,
    show_default=True,
    metavar="N",
    help="Matrix: how many rounds may be unlearned at once; 1 is the textbook loop.",
)
@click.option("--speed", type=_POSITIVE, metavar="X", help="Log: play at X times real time.")
@click.option(
    "--prefix", default=Plan.prefix, show_default=True, help="Log: starts its campaigns' names."
)
@features_option
@click.option("--as-prior", is_flag=True, help="Log or totals: set live ads' priors; play nothing.")
@click.option("--prior-cap", type=_COUNT, metavar="N", help="A prior weighs N impressions at most.")
@_rate("--duplicates", "Send this share of events twice.")
@_rate("--reorder", "Send this share of events out of order.")
@_rate("--junk", "Add this many invalid records for each event.")
@_duration("--click-delay", "click_delay_ms", "0", "Send clicks this much later.")
@_rate("--delayed-clicks", "Delay only this share of the clicks.", default=1)
@_duration("--patience", "patience_ms", "30s", "Give up after this long with no progress.")
@report_option
@json_option
@settings_options
@file_options
def replay(
    file: Path,
    settings: Settings,
    read_options: ReadOptions,
    features: tuple[str, ...],
    as_prior: bool,
    prior_cap: int | None,
    report_path: Path | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Play FILE through the live service. With no FILE, play the bundled sample.

    A matrix is played as a closed loop, in a new campaign: the worker chooses each ad, and
    learns from the click. A log is loaded as it was logged, into campaigns that the next replay
    of it resets.
    """
    faults = Faults(**{fault.name: choices.pop(fault.name) for fault in fields(Faults)})
    plan = Plan(source_name(file), faults=faults, **choices)
    contents = read_by(features, file, read_options)
    note(contents.description)
    if as_prior:
        _check_flags("--as-prior")
        _set_priors(contents, settings, plan.campaign, prior_cap, as_json)
        return
    _check_flags("a matrix" if isinstance(playable(contents), Matrix) else "a log")
    if isinstance(contents, Log) and contents.conversions and not settings.conversions_topic:
        if read_options.value_column:
            raise InputError(f"--value-column needs conversions, which are off; {_TURN_ON}")
        note(f"Conversions are off, so the log's are left out; {_TURN_ON}")
    if plan.loop:
        _stop_on_signal(plan)
    play_and_tell(playable(contents), settings, plan, report_path, as_json)


def read_by(features: tuple[str, ...], file: Path, options: ReadOptions) -> Matrix | Log | Totals:
    contents = read(file, replace(options, features=features))
    if features and not isinstance(contents, Log):
        holds = (
            "is a matrix, which has" if isinstance(contents, Matrix) else "holds totals, which have"
        )
        raise InputError(f"--features needs a log; {file.name} {holds} no features")
    return contents


def source_name(file: Path) -> str:
    stem = file.name.removesuffix(".gz").rsplit(".", 1)[0]
    return os.fsencode(stem).decode(errors="replace")[:100]


def playable(contents: Matrix | Log | Totals) -> Matrix | Log:
    if isinstance(contents, Totals):
        raise InputError(
            "totals hold no single impressions to play; `adlever-sim evaluate` compares policies "
            "on them, and `adlever-sim replay --as-prior` starts a campaign from them"
        )
    return contents


def play_and_tell(
    contents: Matrix | Log,
    settings: Settings,
    plan: Plan,
    report_path: Path | None,
    as_json: bool,
    *,
    with_showcase: bool = False,
) -> None:
    from producer_sim.evaluate.showcase import showcase
    from producer_sim.replay import output
    from producer_sim.replay.run import play
    from producer_sim.report import write_report

    outcome = play(contents, settings, plan)
    if as_json:
        for line in outcome.notes:
            note(line)
        print_json(output.as_dict(outcome, contents))
    else:
        output.print_outcome(outcome, contents)
    sys.stdout.flush()
    if report_path:
        report = output.as_report(outcome, contents, plan.source)
        write_report(
            replace(report, preferences=showcase() if with_showcase else None), report_path
        )
        note(f"Report: {report_path.absolute()}")


def _set_priors(
    contents: Matrix | Log | Totals,
    settings: Settings,
    campaign: str | None,
    cap: int | None,
    as_json: bool,
) -> None:
    from consumer.store import Store
    from producer_sim.replay.priors import print_priors, set_priors

    if isinstance(contents, Matrix):
        raise InputError("--as-prior needs a log or totals; a matrix records no impressions")
    result = set_priors(Store(settings), contents.campaigns, campaign, cap)
    (print_json if as_json else print_priors)(result)


def _check_flags(use: str) -> None:
    """Refuse a flag that would have no effect."""
    context = click.get_current_context()
    given = {
        str(param.name): param.opts[0]
        for param in context.command.params
        if context.get_parameter_source(str(param.name)) is ParameterSource.COMMANDLINE
    }
    for name, flag in given.items():
        uses = [other for other, names in _FLAGS_FOR.items() if name in names]
        if uses and use not in uses:
            raise InputError(f"{flag} goes with {' or '.join(uses)}, not with {use}")
    for one, other in _RIVAL_FLAGS:
        if one in given and other in given:
            raise InputError(f"{given[one]} and {given[other]} cannot go together")
    if "delayed_clicks" in given and "click_delay_ms" not in given:
        raise InputError("--delayed-clicks needs --click-delay")


def _stop_on_signal(plan: Plan) -> None:
    """The first signal ends the loop with its result; a second ends the program at once."""

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        plan.stop.set()

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
