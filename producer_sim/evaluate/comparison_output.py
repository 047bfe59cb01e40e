"""A comparison of policies as JSON, as a table and as a report."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict

import numpy as np

from consumer.policies import FloatArray
from consumer.terminal import print_table, say
from producer_sim.evaluate import figures
from producer_sim.evaluate.compare import Comparison
from producer_sim.evaluate.conclusion import conclude, print_conclusion
from producer_sim.evaluate.play import Outcome
from producer_sim.evaluate.scenario import Entrant
from producer_sim.report import Curve, Figure, Intervals, Report, Table

Outcomes = Mapping[Entrant, Outcome]

_HEADINGS = {
    "clicks": "clicks",
    "conversions": "conversions",
    "value": "value",
    "regret": "regret",
    "regret_p95": "95th percentile",
    "regret_ratio": "regret / thompson's",
    "rules_effect": "effect of the rules",
}
_CAPTION = "Means over the runs, with 95% intervals. Regret is the {} lost against the best ad."
_DOUBT_CAPTION = " The intervals include what the counts leave uncertain."
_EFFECT_CAPTION = " The effect is in {}, against the same policy with no rules."


def comparison_json(comparison: Comparison, outcomes: Outcomes) -> dict[str, object]:
    results: dict[Entrant, dict[str, object]] = {entrant: {} for entrant in outcomes}
    for entrant, row in _rows(comparison, outcomes).items():
        for name, figure in row.items():
            bounded = figure and figure.low is not None and [figure.low, figure.high]
            results[entrant] |= {name: figure and figure.value, f"{name}_interval": bounded or None}
    return _json(comparison, _conclusion(comparison, outcomes), results)


def refusal(comparison: Comparison) -> str:
    """Return the conclusion where there is nothing to play."""
    return f"This file cannot tell them apart, because {comparison.flaw}."


def refusal_json(comparison: Comparison, entrants: Iterable[Entrant]) -> dict[str, object]:
    names = "clicks", comparison.scenario.rules.goal, "regret", "regret_p95", "regret_ratio"
    nothing = dict.fromkeys(name + end for name in names for end in ("", "_interval"))
    results = dict.fromkeys(entrants, nothing | {"reason": comparison.flaw})
    return _json(comparison, [refusal(comparison)], results)


def print_comparison(comparison: Comparison, outcomes: Outcomes) -> None:
    print_conclusion(_conclusion(comparison, outcomes), _totals(comparison, outcomes))
    say("")
    table = _table(comparison, outcomes)
    cells = [[_spell(c) if isinstance(c, Figure) else str(c) for c in row] for row in table.rows]
    print_table(table.header, cells)
    say(table.caption)
    for line in comparison.scenario.notes:
        say(line)


def comparison_report(comparison: Comparison, outcomes: Outcomes, subject: str) -> Report:
    totals, goal = _totals(comparison, outcomes), comparison.scenario.rules.goal
    leader = max(totals, key=lambda entrant: (entrant.ruled, totals[entrant].value))
    headline, *grounds = _conclusion(comparison, outcomes)
    return Report(
        title=headline,
        notes=[" ".join(grounds), f"Policies compared on {subject}."],
        method=[*comparison.notes, str(comparison.plan), *comparison.scenario.notes],
        intervals=Intervals(
            f"{goal.capitalize()} that each policy earns",
            "The dot is the mean and the bar its 95% interval. The thin line spans the middle 95% "
            "of single runs. All policies meet the same ads, so a lead can be sure where two bars "
            "overlap.",
            [(str(who), total) for who, total in totals.items()],
            spans=[_usual_range(outcomes[who]) for who in totals],
        ),
        tables=[_table(comparison, outcomes)],
        curves=[
            Curve(str(entrant), each.curve_rounds, each.curve_clicks, entrant == Entrant("uniform"))
            for entrant, each in outcomes.items()
        ],
        ads=comparison.ads,
        checkpoints=outcomes[leader].checkpoints,
        ads_caption=f"One run of {leader}.",
    )


def _json(
    comparison: Comparison, conclusion: list[str], results: Mapping[Entrant, object]
) -> dict[str, object]:
    played = asdict(comparison.plan) | comparison.scenario.json_with(results)
    return {"conclusion": " ".join(conclusion), **played}


def _conclusion(comparison: Comparison, outcomes: Outcomes) -> list[str]:
    """Rank by the figures of the table. Runs are paired, so a lead is surer than they are."""
    design, totals = comparison.design, _totals(comparison, outcomes)

    def leads(one: Entrant, other: Entrant) -> FloatArray:
        return outcomes[one].in_goal - outcomes[other].in_goal

    ranked = sorted(totals, key=lambda who: -totals[who].value)
    lines = conclude(
        ranked,
        totals,
        lambda one, other: figures.mean(leads(one, other), design),
        goal=comparison.scenario.rules.goal,
        subject="this file" if design.drawn_campaigns else "these runs",
    )
    if len(ranked) > 1 and (runs := comparison.plan.runs) > 1:
        ahead = np.count_nonzero(design.first_plays(leads(ranked[0], ranked[1])) > 0)
        lines.append(f"It is ahead of {ranked[1]} in {ahead:,} of {runs:,} runs.")
    return lines


def _totals(comparison: Comparison, outcomes: Outcomes) -> dict[Entrant, Figure]:
    goal = comparison.scenario.rules.goal
    return {who: total for who, row in _rows(comparison, outcomes).items() if (total := row[goal])}


def _usual_range(outcome: Outcome) -> tuple[float, float]:
    low, high = np.quantile(outcome.in_goal, [0.025, 0.975])
    return float(low), float(high)


def _rows(comparison: Comparison, outcomes: Outcomes) -> dict[Entrant, dict[str, Figure | None]]:
    return {entrant: _row(entrant, outcomes, comparison) for entrant in outcomes}


def _row(entrant: Entrant, outcomes: Outcomes, comparison: Comparison) -> dict[str, Figure | None]:
    outcome, thompson = outcomes[entrant], outcomes.get(Entrant("thompson"))
    design, earned = comparison.design, outcome.earned
    row = {
        "clicks": figures.amount(outcome.clicks, design, outcome.rounds),
        "regret": figures.amount(outcome.regret, design),
        "regret_p95": figures.percentile_95(design.first_plays(outcome.regret)),
        "regret_ratio": figures.ratio(outcome.regret, thompson.regret, design)
        if thompson and outcome is not thompson
        else None,
    }
    if earned is not None:
        row[comparison.scenario.rules.goal] = figures.amount(earned, design)
    if entrant.ruled:
        plain = outcomes[Entrant(entrant.policy)]
        row["rules_effect"] = figures.mean(outcome.in_goal - plain.in_goal, design)
    return row


def _table(comparison: Comparison, outcomes: Outcomes) -> Table:
    rows = _rows(comparison, outcomes)
    filled = [name for name in _HEADINGS if any(row.get(name) for row in rows.values())]
    goal = comparison.scenario.rules.goal
    caption = _CAPTION.format(goal)
    if comparison.design.drawn_campaigns:
        caption += _DOUBT_CAPTION
    if "rules_effect" in filled:
        caption += _EFFECT_CAPTION.format(goal)
    return Table(
        f"{goal.capitalize()} and regret",
        ["policy", *(_HEADINGS[name] for name in filled)],
        [[str(who), *(row.get(name) or "" for name in filled)] for who, row in rows.items()],
        caption,
    )


def _spell(figure: Figure) -> str:
    places = 0 if abs(figure.value) >= 100 else 1 if abs(figure.value) >= 10 else 2
    value = f"{figure.value:,.{places}f}"
    if figure.low is None or figure.high is None or figure.low == figure.high:
        return value
    return f"{value} ({figure.low:,.{places}f} to {figure.high:,.{places}f})"
