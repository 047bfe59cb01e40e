"""A log's estimates as JSON, as a table in the terminal and as a report."""

from collections.abc import Sequence

import numpy as np

from consumer.terminal import per_thousand, print_table, say
from producer_sim.evaluate.conclusion import conclude, print_conclusion
from producer_sim.evaluate.log_contexts import MOST_VALUES
from producer_sim.evaluate.logs import FEWEST_IMPRESSIONS, Estimate, LogResult, Range, curve_rounds
from producer_sim.evaluate.scenario import Entrant
from producer_sim.report import Curve, Figure, Intervals, NoEstimate, Report, Table

Cell = str | Figure | NoEstimate

_LATER_COLUMNS = ["gain on the log", "regret", "effective", "learned from"]
_RATES = {"clicks": "Click rates", "conversions": "Conversion rates", "value": "Value per 1,000"}
_CAMPAIGNS_PRINTED = 20
_CAMPAIGNS_REPORTED = 300


def log_json(result: LogResult) -> dict[str, object]:
    results = {who: _policy_json(result, one) for who, one in result.entrants.items()}
    goal = result.evidence.goal
    return {
        "conclusion": " ".join(_conclusion(result)),
        "method": "simulation" if result.plan else None,
        "rounds": result.rounds if result.plan else None,
        "runs": result.plan.runs if result.plan else None,
        "logged_clicks": result.logged_clicks if result.plan else None,
        **({} if goal == "clicks" else {f"logged_{goal}": result.logged if result.plan else None}),
        **result.scenario.json_with(results),
        "left_out": result.evidence.left_out,
    }


def print_log(result: LogResult) -> None:
    print_conclusion(_conclusion(result), _totals(result))
    if _estimates(result):
        for table in _tables(result, _CAMPAIGNS_PRINTED):
            say("")
            print_table(table.header, ([_text(cell) for cell in row] for row in table.rows))
            say(table.caption)
    for line in _notes(result):
        say(line)


def log_report(result: LogResult) -> Report:
    estimates, goal = _estimates(result), result.evidence.goal.capitalize()
    curves = []
    if estimates and result.evidence.goal == "clicks":
        rounds = curve_rounds(result.rounds)
        logged = np.cumsum(result.evidence.clicked)[np.array(rounds) - 1]
        curves = [Curve(name, rounds, one.curve) for name, one in estimates.items()]
        curves.append(Curve("as logged", rounds, logged, reference=True))
    headline, *grounds = _conclusion(result)
    intervals = Intervals(
        f"{goal} that each policy would have earned",
        "The dot is the estimate and the bar its 95% interval. Much of the doubt is shared, so a "
        "lead can be sure where two bars overlap.",
        [(str(who), total) for who, total in _totals(result).items()],
        ("as logged", result.logged),
    )
    return Report(
        title=headline,
        notes=[*grounds, result.description],
        intervals=intervals if estimates else None,
        tables=_tables(result, _CAMPAIGNS_REPORTED),
        curves=curves,
        method=_notes(result),
    )


def _conclusion(result: LogResult) -> list[str]:
    found = {who: one for who, one in result.entrants.items() if isinstance(one, Estimate)}
    if not found:
        names, reason = ", ".join(map(str, result.entrants)), next(iter(result.entrants.values()))
        return ["This log cannot tell them apart.", f"No estimate for {names}, because {reason}."]
    return conclude(
        sorted(found, key=lambda who: -found[who].rate.value),
        _totals(result),
        lambda one, other: found[one].lead_over(found[other]),
        goal=result.evidence.goal,
        subject="this log",
    )


def _totals(result: LogResult) -> dict[Entrant, Figure]:
    return {
        who: _figure(one.rate.times(result.rounds))
        for who, one in result.entrants.items()
        if isinstance(one, Estimate)
    }


def _estimates(result: LogResult) -> dict[str, Estimate]:
    return {str(who): one for who, one in result.entrants.items() if isinstance(one, Estimate)}


def _policy_json(result: LogResult, one: Estimate | str) -> dict[str, object]:
    names = result.evidence.goal, "regret", "rate"
    if isinstance(one, str):
        return dict.fromkeys(names) | {"reason": one}
    total, rate = _figure(one.rate.times(result.rounds)), _figure(one.rate)
    ranges = dict(zip(names, (total, one.regret, rate), strict=True))
    by_campaign = zip(result.evidence.campaigns, one.campaigns, strict=True)
    return {
        **{name: figure.value for name, figure in ranges.items()},
        **{f"{name}_interval": [figure.low, figure.high] for name, figure in ranges.items()},
        "effective_sample_size": one.effective,
        "learned_from": one.learned_from,
        "campaigns": {
            name: rate and {"rate": rate.value, "rate_interval": [rate.low, rate.high]}
            for name, rate in by_campaign
        },
    }


def _notes(result: LogResult) -> list[str]:
    plan, left_out = result.plan, list(result.evidence.left_out.items())
    if plan is None or result.worlds is None:
        return result.scenario.notes
    notes = [
        f"Each policy played {result.rounds:,} impressions in each of {plan.runs:,} draws of the "
        f"rates that the log supports. It learned in batches of {plan.delay:,} or "
        f"{plan.growth:.0%} of those so far, whichever is more."
    ]
    if targeted := int(result.worlds.targeted.sum()):
        notes.append(
            "Campaigns whose logger chose by the visitor, so that impressions are weighted by "
            f"their propensities: {targeted:,}."
        )
    if disfavoured := np.count_nonzero(result.worlds.disfavour):
        notes.append(
            "Ads that the logger avoided from the start, which are taken to be worse until their "
            f"clicks say otherwise: {disfavoured:,}. Any that it never showed are not played. Each "
            "policy starts with nothing learned, so it can trail a logger that had learned before."
        )
    if result.worlds.part_time:
        notes.append(
            "Ads that came or went, and are played only while the log has them: "
            f"{result.worlds.part_time:,}."
        )
    if result.evidence.value is not None:
        notes.append("An order is learned with its click, and is not weighed by time.")
    elif result.evidence.goal != "clicks":
        notes.append("The log has no value column, so its value is the clicks' prices alone.")
    notes += result.scenario.notes + _notes_on_adaptive(result)
    notes += [f"Left out campaign {name!r}, because {why}." for name, why in left_out[:5]]
    if len(left_out) > 5:
        notes.append(f"Left out {len(left_out) - 5:,} more campaigns, which --json lists.")
    return notes


def _notes_on_adaptive(result: LogResult) -> list[str]:
    if not any(who.policy == "adaptive" for who in result.entrants):
        hint = "Only adaptive chooses by features; add --policy adaptive."
        return [hint] if result.scenario.rules.features else []
    notes = [
        f"Of the values of {name!r}, all but the {MOST_VALUES:,} commonest were taken for missing."
        for name in result.pooled
    ]
    if result.scenario.rules.features:
        notes.append("The gain from features is learned from part of the log, and so understated.")
    without, campaigns = (
        "adaptive made no allowance for changes or the time of day",
        len(result.evidence.campaigns),
    )
    if result.pacing is None:
        notes.append(f"The log has no times, so {without}.")
    elif untimed := campaigns - len(result.pacing.campaigns):
        notes.append(
            f"To save time, {without} in campaigns of up to {result.pacing.stride:,} "
            f"impressions: {untimed:,} of {campaigns:,}."
        )
    return notes


def _tables(result: LogResult, most_campaigns: int) -> list[Table]:
    rows = [[str(who), *_policy_cells(result, one)] for who, one in result.entrants.items()]
    if result.plan:
        rate = _rate(result, result.logged / result.rounds)
        rows.append(["as logged", Figure(result.logged), rate, "", "", "", ""])
    caption = "Regret is against the best ad of the moment; effective is the effective sample size."
    if result.scenario.rules.features:
        caption += " Choosing by features can beat that ad, and then the regret is 0."
    goal = result.evidence.goal
    header = ["policy", goal, "per 1,000" if goal == "value" else "rate", *_LATER_COLUMNS]
    tables = [Table("Policies", header, rows, caption)]
    if len(result.evidence.campaigns) > 1 and _estimates(result):
        tables.append(_campaign_table(result, most_campaigns))
    return tables


def _policy_cells(result: LogResult, one: Estimate | str) -> Sequence[Cell]:
    if isinstance(one, str):
        return [NoEstimate(one), *[""] * (len(_LATER_COLUMNS) + 1)]
    ratio = one.rate.times(result.rounds / result.logged)
    return [
        _figure(one.rate.times(result.rounds)),
        _rate(result, one.rate.value),
        f"{ratio.value - 1:+.0%} ({ratio.low - 1:+.0%} to {ratio.high - 1:+.0%})",
        one.regret,
        Figure(round(one.effective)),
        Figure(round(one.learned_from)),
    ]


def _campaign_table(result: LogResult, most: int) -> Table:
    evidence, estimates = result.evidence, _estimates(result)
    impressions = evidence.impressions
    logged = np.bincount(evidence.campaign, evidence.earned) / impressions
    rows: list[list[Cell]] = []
    for i in (-impressions).argsort(stable=True)[:most].tolist():
        rates = (one.campaigns[i] for one in estimates.values())
        cells = [_rate(result, r.value, r.low, r.high) if r else "too few" for r in rates]
        shown, rate = Figure(int(impressions[i])), _rate(result, float(logged[i]))
        rows.append([evidence.campaigns[i], shown, rate, *cells])
    which = f"the {most} largest campaigns" if len(impressions) > most else "each campaign"
    caption = (
        f"{_RATES[evidence.goal]} in {which}; too few is under {FEWEST_IMPRESSIONS} impressions."
    )
    return Table("Campaigns", ["campaign", "impressions", "as logged", *estimates], rows, caption)


def _rate(
    result: LogResult, rate: float, low: float | None = None, high: float | None = None
) -> Cell:
    if result.evidence.goal != "value":
        return Figure(rate, low, high, "rate")
    interval = "" if low is None else f" ({per_thousand(low)} to {per_thousand(high)})"
    return per_thousand(rate) + interval


def _figure(clicks: Range) -> Figure:
    return Figure(clicks.value, clicks.low, clicks.high)


def _text(cell: Cell) -> str:
    if not isinstance(cell, Figure):
        return str(cell)
    style = ".2%" if cell.unit == "rate" else ",.0f"
    interval = "" if cell.low is None else f" ({cell.low:{style}} to {cell.high:{style}})"
    return f"{cell.value:{style}}{interval}"
