"""The outcome of a replay as text, as JSON and as a report."""

from collections import Counter
from typing import Any

import numpy as np

from consumer.terminal import print_table, say
from producer_sim.readers import Log, Matrix
from producer_sim.replay.plan import Outcome
from producer_sim.report import Curve, Figure, Report

_ROWS_PRINTED = 20
_BAR_CELLS = 30
_NAME_CHARACTERS = 40


def as_dict(outcome: Outcome, contents: Matrix | Log) -> dict[str, Any]:
    tally, campaigns = outcome.tally, outcome.campaigns
    selections: Counter[str] = Counter()
    counts: dict[str, dict[str, dict[str, int]]] = {campaign: {} for campaign in campaigns}
    for (campaign, ad), shown, clicked in zip(
        outcome.pairs, tally.impressions.tolist(), tally.clicks.tolist(), strict=True
    ):
        selections[ad] += shown
        counts[campaign][ad] = {"impressions": shown, "clicks": clicked}
    result: dict[str, Any] = {
        "campaign": campaigns[0] if len(campaigns) == 1 else None,
        "rounds": tally.rounds,
        "clicks": tally.total_clicks,
        "selections": dict(selections),
        "campaigns": counts,
        "seconds": round(outcome.seconds, 3),
    }
    if outcome.sales:
        result |= outcome.sales.figures()
        for place, (campaign, ad) in enumerate(outcome.pairs):
            counts[campaign][ad] |= outcome.sales.figures(place)
    if isinstance(contents, Matrix):
        best_ad, best, uniform = _yardsticks(contents, tally.rounds)
        result["policy"] = outcome.policy
        result["best"] = {"ad": best_ad, "clicks": int(best.clicks[-1])}
        result["uniform"] = {"clicks": round(float(uniform.clicks[-1]), 1)}
    return result


def print_outcome(outcome: Outcome, contents: Matrix | Log) -> None:
    say(_summary(outcome))
    for line in outcome.notes:
        say(line)
    print()
    _print_histogram(outcome)
    if isinstance(contents, Matrix):
        print()
        earned = [(label, f"{clicks:,.0f}") for label, clicks in _earned(outcome, contents)]
        print_table(("Choosing by", "Clicks"), earned)


def as_report(outcome: Outcome, contents: Matrix | Log, source: str) -> Report:
    tally = outcome.tally
    notes = [contents.description, _summary(outcome), *outcome.notes]
    if isinstance(contents, Matrix):
        ucb = _offline_ucb(contents, tally.rounds)
        _, best, uniform = _yardsticks(contents, tally.rounds)
        curves = [tally.curve(str(outcome.policy)), ucb, best, uniform]
        figures = [(f"Clicks: {c.name}", Figure(round(float(c.clicks[-1])))) for c in curves]
    else:
        curves = [tally.curve("as logged")]
        figures = [
            ("Impressions", Figure(tally.rounds)),
            ("Clicks", Figure(tally.total_clicks)),
            ("Click rate", Figure(tally.total_clicks / tally.rounds, unit="rate")),
        ]
    return Report(
        title=f"Replay of {source}",
        notes=notes,
        highlights=figures,
        curves=curves,
        ads=_names(outcome),
        checkpoints=tally.checkpoints,
    )


def _summary(outcome: Outcome) -> str:
    tally, (first, *others) = outcome.tally, outcome.campaigns
    where = f"campaign {first}" + (f" and {len(others):,} more" if others else "")
    if outcome.policy:
        what = f"Played {tally.rounds:,} rounds in"
    else:
        what = f"Loaded {tally.rounds:,} impressions and {tally.total_clicks:,} clicks into"
    return f"{what} {where} in {outcome.seconds:.1f} s."


def _names(outcome: Outcome) -> list[str]:
    several = len(outcome.campaigns) > 1
    return [f"{campaign} / {ad}" if several else ad for campaign, ad in outcome.pairs]


def _print_histogram(outcome: Outcome) -> None:
    shown, clicks, names = outcome.tally.impressions, outcome.tally.clicks, _names(outcome)
    cells = np.ceil(_BAR_CELLS * shown / max(shown.max(), 1)).astype(int)
    rows = [
        (
            _shortened(names[i]),
            "█" * cells[i],
            f"{shown[i]:,}",
            f"{clicks[i]:,}",
            *_sales(outcome, i),
        )
        for i in np.argsort(-shown, kind="stable")[:_ROWS_PRINTED]
    ]
    more = ("Conversions", "Value") if outcome.sales else ()
    print_table(("Ad", "", "Shown", "Clicks", *more), rows, text=2)
    if len(names) > len(rows):
        say(f"and {len(names) - len(rows):,} more, which --json lists")


def _sales(outcome: Outcome, place: int) -> list[str]:
    return [f"{each:,}" for each in outcome.sales.figures(place).values()] if outcome.sales else []


def _shortened(name: str) -> str:
    """Keep both ends, since ads' names often differ only at one."""
    half = _NAME_CHARACTERS // 2
    return name if len(name) <= _NAME_CHARACTERS else f"{name[: half - 1]}…{name[-half:]}"


def _earned(outcome: Outcome, matrix: Matrix) -> list[tuple[str, float]]:
    best_ad, best, uniform = _yardsticks(matrix, outcome.tally.rounds)
    return [
        (f"{outcome.policy} (this run)", outcome.tally.total_clicks),
        ("uniform", float(uniform.clicks[-1])),
        (f"the best ad, in hindsight ({_shortened(best_ad)})", float(best.clicks[-1])),
    ]


def _yardsticks(matrix: Matrix, rounds: int) -> tuple[str, Curve, Curve]:
    """Return the best ad, what it would have earned, and what uniform choice would on average."""
    laps, rest = divmod(rounds, len(matrix.cells))
    best = int(np.argmax(laps * matrix.cells.sum(axis=0) + matrix.cells[:rest].sum(axis=0)))
    return (
        matrix.ads[best],
        _yardstick("best ad", matrix.cells[:, best], rounds),
        _yardstick("uniform", matrix.cells.mean(axis=1), rounds),
    )


def _yardstick(name: str, clicks_by_visitor: np.ndarray, rounds: int) -> Curve:
    running = np.concatenate([[0], np.cumsum(clicks_by_visitor)])
    moments = np.linspace(0, rounds, 400).astype(np.int64)
    laps, rest = np.divmod(moments, len(clicks_by_visitor))
    return Curve(name, moments, laps * running[-1] + running[rest], reference=True)


def _offline_ucb(matrix: Matrix, rounds: int) -> Curve:
    from producer_sim.evaluate.plan import default_delay
    from producer_sim.evaluate.play import play_matrix

    delay = default_delay(rounds, len(matrix.ads))
    played = play_matrix("ucb", matrix.cells, rounds=rounds, runs=1, delay=delay, seed=0)
    return Curve("offline ucb", played.curve_rounds, played.curve_clicks)
