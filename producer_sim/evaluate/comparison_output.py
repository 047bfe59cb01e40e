"""A comparison of policies as JSON, as a table and as a report."""

from collections.abc import Mapping
from dataclasses import asdict

from consumer.terminal import print_table, say
from producer_sim.evaluate import figures
from producer_sim.evaluate.compare import Comparison
from producer_sim.evaluate.play import Outcome
from producer_sim.evaluate.scenario import Entrant
from producer_sim.report import Curve, Figure, Report, Table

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
_EFFECT_CAPTION = " The effect is in {}, against the same policy with no rules."


def comparison_json(comparison: Comparison, outcomes: Outcomes) -> dict[str, object]:
    results: dict[Entrant, dict[str, object]] = {entrant: {} for entrant in outcomes}
    for entrant, row in _rows(comparison, outcomes).items():
        for name, figure in row.items():
            bounded = figure and figure.low is not None and [figure.low, figure.high]
            results[entrant] |= {name: figure and figure.value, f"{name}_interval": bounded or None}
    return {**asdict(comparison.plan), **comparison.scenario.json_with(results)}


def print_comparison(comparison: Comparison, outcomes: Outcomes) -> None:
    table = _table(comparison, outcomes)
    cells = [[_spell(c) if isinstance(c, Figure) else str(c) for c in row] for row in table.rows]
    print_table(table.header, cells)
    say(table.caption)
    for line in comparison.scenario.notes:
        say(line)


def comparison_report(comparison: Comparison, outcomes: Outcomes, subject: str) -> Report:
    rows = _rows(comparison, outcomes)
    goal = comparison.scenario.rules.goal
    totals = {entrant: total for entrant, row in rows.items() if (total := row[goal])}
    leader = max(totals, key=lambda entrant: (entrant.ruled, totals[entrant].value))
    return Report(
        title=f"Policies compared on {subject}",
        notes=[*comparison.notes, str(comparison.plan), *comparison.scenario.notes],
        highlights=[(f"{goal} by {entrant}", total) for entrant, total in totals.items()],
        tables=[_table(comparison, outcomes)],
        curves=[
            Curve(str(entrant), each.curve_rounds, each.curve_clicks, entrant == Entrant("uniform"))
            for entrant, each in outcomes.items()
        ],
        ads=comparison.ads,
        checkpoints=outcomes[leader].checkpoints,
        ads_caption=f"One run of {leader}.",
    )


def _rows(comparison: Comparison, outcomes: Outcomes) -> dict[Entrant, dict[str, Figure | None]]:
    return {entrant: _row(entrant, outcomes, comparison) for entrant in outcomes}


def _row(entrant: Entrant, outcomes: Outcomes, comparison: Comparison) -> dict[str, Figure | None]:
    outcome, thompson = outcomes[entrant], outcomes.get(Entrant("thompson"))
    strata, earned = comparison.strata, outcome.earned
    row = {
        "clicks": figures.mean(outcome.clicks, strata),
        "regret": figures.mean(outcome.regret, strata),
        "regret_p95": figures.percentile_95(outcome.regret),
        "regret_ratio": figures.ratio(outcome.regret, thompson.regret, strata)
        if thompson and outcome is not thompson
        else None,
    }
    if earned is not None:
        row[comparison.scenario.rules.goal] = figures.mean(earned, strata)
    if entrant.ruled:
        # Regret differs by the same clicks, but in a world it leaves out the visitors' luck.
        plain = outcomes[Entrant(entrant.policy)]
        row["rules_effect"] = figures.mean(plain.regret - outcome.regret, strata)
    return row


def _table(comparison: Comparison, outcomes: Outcomes) -> Table:
    rows = _rows(comparison, outcomes)
    filled = [name for name in _HEADINGS if any(row.get(name) for row in rows.values())]
    goal = comparison.scenario.rules.goal
    return Table(
        f"{goal.capitalize()} and regret",
        ["policy", *(_HEADINGS[name] for name in filled)],
        [[str(who), *(row.get(name) or "" for name in filled)] for who, row in rows.items()],
        _CAPTION.format(goal) + _EFFECT_CAPTION.format(goal) * ("rules_effect" in filled),
    )


def _spell(figure: Figure) -> str:
    places = 0 if abs(figure.value) >= 100 else 1 if abs(figure.value) >= 10 else 2
    value = f"{figure.value:,.{places}f}"
    if figure.low is None or figure.high is None or figure.low == figure.high:
        return value
    return f"{value} ({figure.low:,.{places}f} to {figure.high:,.{places}f})"
