"""`adlever-sim evaluate`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO

import click

from consumer.campaigns import POLICIES, Policy
from consumer.cli.rule_options import parse_changes, rule_options
from consumer.errors import InputError
from consumer.terminal import json_option, note, print_json, say
from producer_sim.cli.file_options import file_options
from producer_sim.cli.report_option import report_option
from producer_sim.cli.scenario_flags import scenario_of
from producer_sim.evaluate.compare import Comparison, on_matrix, on_world
from producer_sim.evaluate.comparison_output import (
    comparison_json,
    comparison_report,
    print_comparison,
    refusal,
    refusal_json,
)
from producer_sim.evaluate.feature_play import on_feature_world
from producer_sim.evaluate.plan import MOST_ROUNDS, MOST_RUNS, Wishes
from producer_sim.evaluate.scenario import Entrant, Scenario
from producer_sim.evaluate.totals import on_totals
from producer_sim.feature_worlds import FEATURE_WORLDS, FEATURES, FeatureWorld
from producer_sim.readers import Log, Matrix, ReadOptions, read
from producer_sim.report import Report, write_report
from producer_sim.shop_worlds import SHOP_WORLDS
from producer_sim.worlds import WORLDS, World

_WORLD_LISTS: dict[str, Mapping[str, World | FeatureWorld]] = {
    "Worlds": WORLDS,
    f"Worlds with the features {', '.join(FEATURES)}": FEATURE_WORLDS,
    "Worlds with orders, whose goal is value unless you say": SHOP_WORLDS,
}
# Click leaves a paragraph unwrapped if it starts with \b.
_WORLD_LIST = "\n\n".join(
    f"\b\n{title}:\n"
    + "\n".join(f"  {name:12} {w.summary}; {w.rounds:,} rounds" for name, w in worlds.items())
    for title, worlds in _WORLD_LISTS.items()
)


@click.command(epilog=_WORLD_LIST)
@click.argument(
    "file", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--world",
    type=click.Choice([*WORLDS, *FEATURE_WORLDS, *SHOP_WORLDS]),
    metavar="NAME",
    help="A simulated world, listed below, in place of FILE.",
)
@click.option(
    "--policy",
    "policies",
    type=click.Choice(POLICIES),
    multiple=True,
    help="A policy to compare; repeat for more. Default: all, or the one in --rules.",
)
@rule_options
@click.option(
    "--rules",
    "rules_file",
    type=click.File("rb"),
    metavar="FILE",
    help="Take rules and ads' priors and prices from what `adlever campaigns export` wrote.",
)
@click.option("--campaign", metavar="NAME", help="Whose rules, if that file has several.")
@click.option(
    "--pace",
    metavar="N[/TIME]",
    help="Rounds a second, or such as 50000/1d, for a half-life where there are no times.",
)
@click.option(
    "--runs",
    type=click.IntRange(1, MOST_RUNS),
    metavar="R",
    help="How many runs to average. Default: 100, or what suits the file's or world's size.",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, MOST_ROUNDS),
    metavar="N",
    help="Impressions in each run. Default: as many as the file or world has.",
)
@click.option(
    "--delay",
    type=click.IntRange(min=0),
    metavar="D",
    help="Learn only after every D rounds. Default: 1 for small files; the output says.",
)
@click.option("--seed", type=click.IntRange(0, 2**62), default=0, metavar="S", help="Default: 0.")
@json_option
@report_option
@file_options
def evaluate(
    file: Path | None,
    world: str | None,
    policies: Sequence[Policy],
    rules_file: BinaryIO | None,
    campaign: str | None,
    pace: str | None,
    runs: int | None,
    rounds: int | None,
    delay: int | None,
    seed: int,
    as_json: bool,
    report_path: Path | None,
    read_options: ReadOptions,
    **rule_flags: Any,
) -> None:
    """Compare policies on a matrix, log or totals FILE, or on a world. Needs no servers.

    Given rules, it plays each policy both with and without them.
    """
    if world in SHOP_WORLDS and not rules_file:
        rule_flags["goal"] = rule_flags["goal"] or "value"
    scenario = scenario_of(parse_changes(rule_flags), rules_file, campaign, pace)
    policies = list(
        dict.fromkeys(policies or ([scenario.rules.policy] if rules_file else POLICIES))
    )
    # No delay at all is learning after every round.
    wishes = Wishes(rounds, runs, 1 if delay == 0 else delay, seed)
    if world and not file:
        chosen = rules_file is not None or rule_flags["features"] is not None
        comparison = _on_named_world(world, wishes, scenario, features_chosen=chosen)
        _compare(comparison, policies, f"the world {world}", as_json, report_path)
    elif file and not world:
        contents = read(file, replace(read_options, features=scenario.rules.features))
        if isinstance(contents, Log):
            _estimate(contents, policies, scenario, wishes, as_json, report_path)
        elif isinstance(contents, Matrix):
            comparison = on_matrix(contents, wishes, _featureless(scenario, "a matrix"))
            _compare(comparison, policies, file.name, as_json, report_path)
        else:
            comparison = on_totals(contents, wishes, _featureless(scenario, "a file of totals"))
            _compare(comparison, policies, file.name, as_json, report_path)
    else:
        raise InputError("give either a FILE or --world NAME; --help lists the worlds")


def _on_named_world(
    name: str, wishes: Wishes, scenario: Scenario, *, features_chosen: bool
) -> Comparison:
    if plain := (WORLDS | SHOP_WORLDS).get(name):
        return on_world(plain, wishes, _featureless(scenario, f"the world {name}"))
    world = FEATURE_WORLDS[name]
    scenario.check_goal(f"the world {name}", prices=False)
    if not features_chosen:
        scenario = scenario.with_features(world.features)
    return on_feature_world(world, wishes, scenario)


def _featureless(scenario: Scenario, subject: str) -> Scenario:
    if scenario.rules.features:
        note(f"Features are left out, as {subject} has none. Logs and some worlds do.")
    return scenario.with_features(())


def _compare(
    comparison: Comparison,
    policies: Sequence[Policy],
    subject: str,
    as_json: bool,
    report_path: Path | None,
) -> None:
    entrants = comparison.scenario.entrants(policies)
    if comparison.flaw:
        _refuse(comparison, entrants, as_json, report_path)
        return
    for line in (*comparison.notes, str(comparison.plan)):
        note(line)
    outcomes = {who: comparison.play(who.policy, under) for who, under in entrants.items()}
    if as_json:
        print_json(comparison_json(comparison, outcomes))
    else:
        print_comparison(comparison, outcomes)
    if report_path:
        write_report(comparison_report(comparison, outcomes, subject), report_path)


def _refuse(
    comparison: Comparison, entrants: Iterable[Entrant], as_json: bool, report_path: Path | None
) -> None:
    for line in comparison.notes:
        note(line)
    if as_json:
        print_json(refusal_json(comparison, entrants))
    else:
        say(refusal(comparison))
    if report_path:
        write_report(Report(refusal(comparison), comparison.notes), report_path)


def _estimate(
    log: Log,
    policies: Sequence[Policy],
    scenario: Scenario,
    wishes: Wishes,
    as_json: bool,
    report_path: Path | None,
) -> None:
    from producer_sim.evaluate.log_output import log_json, log_report, print_log
    from producer_sim.evaluate.logs import evaluate_log

    note(log.description)
    result = evaluate_log(log, policies=policies, scenario=scenario, **asdict(wishes))
    if as_json:
        print_json(log_json(result))
    else:
        print_log(result)
    if report_path:
        write_report(log_report(result), report_path)
