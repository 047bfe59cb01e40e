"""The first lines of every result: what can be concluded, and a drawing of the intervals."""

from collections.abc import Callable, Mapping, Sequence

from consumer.report.content import number
from consumer.terminal import print_table, say
from producer_sim.evaluate.scenario import Entrant
from producer_sim.report import Figure

_WIDTH = 48


def conclude(
    ranked: Sequence[Entrant],
    totals: Mapping[Entrant, Figure],
    lead: Callable[[Entrant, Entrant], Figure],
    *,
    goal: str,
    subject: str,
) -> list[str]:
    """Return the conclusion, and then the figure behind it. `ranked` starts with the best.

    One policy beats another only if the whole interval of its lead is above 0.
    """
    leader, *others = ranked
    if not others:
        return [f"Expect {_amount(totals[leader], goal)} from {leader}."]
    leads = {other: lead(leader, other) for other in others}
    beaten = [other for other, gap in leads.items() if gap.low is not None and gap.low > 0]
    close = [other for other in others if other not in beaten]
    cannot = f"{subject} cannot tell"
    if not beaten:
        headline, rival = f"{cannot.capitalize()} them apart.", others[-1]
    elif close:
        headline = f"{leader} beats {_listed(beaten)}, but {cannot} it from {_listed(close, 'or')}."
        rival = close[0]
    else:
        headline, rival = f"{leader} earns the most {goal}.", others[0]
    return [headline, f"The lead of {leader} over {rival} is {_amount(leads[rival], goal)}."]


def print_conclusion(conclusion: Sequence[str], totals: Mapping[Entrant, Figure]) -> None:
    for line in conclusion:
        say(line)
    ends = [end for each in totals.values() for end in (each.low, each.high) if end is not None]
    if len(totals) > 1 and ends and (least := min(ends)) < (most := max(ends)):
        say("")
        axis = number(least).ljust(_WIDTH - len(number(most))) + number(most)
        rows = ([str(who), _drawn(each, least, most)] for who, each in totals.items())
        print_table(["95% intervals", axis], rows, text=2)


def _drawn(figure: Figure, least: float, most: float) -> str:
    low, value, high = (
        round(((figure.value if each is None else each) - least) / (most - least) * (_WIDTH - 1))
        for each in (figure.low, figure.value, figure.high)
    )
    return " " * low + "-" * (value - low) + "o" + "-" * (high - value)


def _amount(figure: Figure, goal: str) -> str:
    amount = f"{number(figure.value)} {'in value' if goal == 'value' else goal}"
    if figure.low is None or figure.high is None:
        return f"{amount}, in too few runs for an interval"
    return f"{amount} (95% interval: {number(figure.low)} to {number(figure.high)})"


def _listed(entrants: Sequence[Entrant], last_joint: str = "and") -> str:
    *most, last = map(str, entrants)
    return f"{', '.join(most)} {last_joint} {last}" if most else last
