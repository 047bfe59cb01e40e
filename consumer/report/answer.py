"""The opening of a report: which ad leads, what was gained, and whether it is safe to stop."""

from typing import Literal, NamedTuple

import numpy as np

from consumer.campaigns import Goal
from consumer.policies import Estimate
from consumer.policies.holdout import LEVEL
from consumer.report import words
from consumer.report.checks import Upset
from consumer.report.findings import Findings
from consumer.report.series import DAY_S, WEEK_S
from consumer.report.verdict import TOLERATED_LOSS
from consumer.report.words import amount, chance, percent, quoted
from consumer.terminal import counted

FEWEST_REWARDS = 30
_MUCH_PENDING = 0.25
# Even an even split is a little uneven, and so gains or loses a trifle.
_NOTABLE_GAIN = 0.002
_MOSTLY_MEASURED = 0.9


class Answer(NamedTuple):
    headline: str
    text: str
    tone: Literal["good", "bad", "open"] = "open"
    label: str = ""


def lead(it: Findings) -> Answer:
    if not it.impressions:
        return Answer("Nothing has been counted", "No ad has an impression in this time.")
    if len(it.contenders) == 1:
        return _only_ad(it)
    if not it.rewards[it.contenders].any():
        shown = counted(it.counts.impressions[it.contenders].sum(), "impression")
        text = f"The {len(it.contenders):,} ads that are compared have had {shown}."
        return Answer(f"No {it.goal} yet, so no ad leads", text)
    if it.divided_by:
        return _divided(it)
    if it.upset:
        return _conflict(it, it.upset)
    name, chance = quoted(it.ads[it.leader]), it.verdict.chances[it.verdict.leader]
    if it.has_winner:
        proof = "Its lead is too large to be luck, however often this report is made."
        return Answer(f"{name} is the winner", f"{_standing(it)} {proof}", "good")
    if _is_early(it):
        text = f"With only {_rewards(it)} so far, any lead may be luck."
        return Answer("It is too early to say which ad is best", text)
    if it.is_lead_a_streak:
        text = f"{name} leads only on its latest results, which may be a change or may be luck."
        return Answer("No ad is clearly ahead", text)
    if chance < 0.6:
        return Answer("No ad is clearly ahead", f"{name} has a slight lead. {_standing(it)}")
    headline = f"{name} leads, but is not a proven winner"
    return Answer(headline, f"{_standing(it)} {_why_unproven(it)}")


def gain(it: Findings) -> Answer:
    if not it.impressions or not it.rewards.any():
        return Answer("Nothing yet", f"A gain can show only once the ads have earned {it.goal}.")
    if it.measured_gain:
        return _measured(it, it.measured_gain)
    if not (found := it.estimated_gain):
        return Answer("Nothing to compare", "No two ads have earned anything side by side.")
    remedy = (
        "The holdout has nothing to compare yet."
        if it.record.campaign.rules.holdout
        else "A holdout, which keeps a few visitors on an even split, would measure it."
    )
    text = (
        f"Against showing all ads equally often, a cautious estimate is {_range(found, it.goal)}. "
        f"It is worked out from the ads' rates, and was not measured. {remedy}"
    )
    return _gain(it, found, text, "Estimate")


def stop(it: Findings) -> Answer:
    if not it.impressions:
        return Answer("Not yet", "There is nothing to choose by.")
    if len(it.contenders) == 1:
        return Answer("Nothing to decide", "With one ad there is no test to stop.")
    if _is_early(it):
        return Answer("Not yet", f"With {_rewards(it)}, choosing now would be a guess.")
    name, tolerated = quoted(it.ads[it.leader]), f"{TOLERATED_LOSS:.0%}"
    if it.divided_by:
        text = (
            f"No one ad suits all visitors. Showing only {name} from now on would give up "
            f"what choosing by {quoted(it.divided_by.feature)} earns."
        )
        return Answer("No: keep several ads", text)
    cost = (
        f"Always showing the best ad is expected to earn {percent(it.loss)} more {it.goal} "
        f"than showing only {name} from now on."
    )
    if it.upset:
        return Answer("Not yet", "The evidence conflicts, so the cost of choosing is not known.")
    if it.is_lead_a_streak and not it.has_winner:
        return Answer("Not yet", "The lead rests on too short a time to choose by.")
    if it.loss >= TOLERATED_LOSS:
        return Answer("Not yet", f"{cost} Stopping is safe below {tolerated}.")
    if reason := _reason_to_wait(it):
        return Answer("Not yet", f"{reason} Wait before you choose one ad.")
    unproven = "" if it.has_winner else " Another ad may be better, but probably not by much."
    return Answer("Yes", f"{cost} That is below the limit of {tolerated}.{unproven}", "good")


def _is_early(it: Findings) -> bool:
    return bool(it.rewards[it.contenders].sum() < FEWEST_REWARDS)


def _rewards(it: Findings) -> str:
    noun = "payment" if it.goal == "value" else it.goal.removesuffix("s")
    return counted(it.rewards[it.contenders].sum(), noun)


def _only_ad(it: Findings) -> Answer:
    row = it.leader
    earned, shown = amount(it.earnings[row], it.goal), it.counts.impressions[row]
    text = f"It has earned {earned} from {counted(shown, 'impression')}, and has no rival to beat."
    return Answer(f"{quoted(it.ads[row])} is the only ad in the running", text)


def _divided(it: Findings) -> Answer:
    assert it.divided_by
    feature, segments, _ = it.divided_by
    told = [each for each in segments if each.leader == it.leader][:1]
    told += [each for each in segments if each.is_clear][:2]
    leads = [
        f"{quoted(it.ads[each.leader])} leads for "
        + ("those with none" if each.value is None else quoted(each.value))
        for each in told
    ]
    text = (
        f"{words.joined(leads)}. Giving each group its own leader is expected to earn "
        f"{percent(it.divided_by.advantage)} more {it.goal} than showing everyone "
        f"{quoted(it.ads[it.leader])}."
    )
    return Answer(f"The best ad differs by {quoted(feature)}", text)


def _conflict(it: Findings, upset: Upset) -> Answer:
    text = (
        f"{quoted(it.ads[it.leader])} leads over the whole time, but {quoted(it.ads[upset.ad])} "
        f"has done clearly better since {words.day(upset.since_s)}, at the times when "
        "both were shown. An ad has probably changed. A report that starts then would compare "
        "them afresh."
    )
    return Answer("The evidence on the best ad conflicts", text, "bad")


def _standing(it: Findings) -> str:
    rates, chances, place = it.beliefs.rates[it.contenders], it.verdict.chances, it.verdict.leader
    second = np.where(np.arange(len(rates)) == place, -1, rates).argmax()
    return (
        f"The chance that it is the best of the {len(rates):,} ads is {chance(chances[place])}. "
        f"Its expected {words.RATES[it.goal]} is {words.rate_text(it.goal, rates[place])}, "
        f"against {words.rate_text(it.goal, rates[second])} for the next, "
        f"{quoted(it.ads[it.contenders[second]])}."
    )


def _why_unproven(it: Findings) -> str:
    if it.may_be_divided:
        return "Some visitors may prefer another ad."
    if it.is_leader_in_doubt:
        return "Its lead has yet to be checked against the other ads' present rates."
    if it.verdict.is_proven:
        return "It has not yet clearly beaten each of the others at times when both were shown."
    if it.verdict.chances[it.verdict.leader] < 1 - 2 * LEVEL:
        return "The lead may still be luck."
    return "That is not yet proof: even equal ads show such a lead now and then."


def _reason_to_wait(it: Findings) -> str | None:
    if it.is_leader_in_doubt:
        return "The leader's rate has moved, and the other ads have yet to show if theirs have too."
    if it.has_leader_changed and not it.has_winner:
        return "The leader has changed its rate, and has not been proven best since."
    if it.pending >= _MUCH_PENDING:
        return f"About {it.pending:.0%} of the {it.goal} may still be on the way."
    if it.series.length_s < DAY_S:
        return "The counts cover less than a day, and visitors at other hours may differ."
    if it.sales and it.series.length_s < WEEK_S:
        return "The counts cover less than a week, and orders can come days after their clicks."
    if not it.counts.impressions[it.contenders].all():
        return "Not every ad has been shown."
    return None


def _measured(it: Findings, found: Estimate) -> Answer:
    text = (
        "Against a holdout of visitors who were shown all ads equally often, "
        f"the gain is {_range(found, it.goal, f'{1 - LEVEL:.0%} range')}."
    )
    if it.measured_share < _MOSTLY_MEASURED:
        text += f" That covers only the {percent(it.measured_share)} of traffic that was compared."
        if whole := it.estimated_gain:
            text += f" For all traffic, an estimate without measuring is {_range(whole, it.goal)}."
    return _gain(it, found, text, "Measured")


def _gain(it: Findings, found: Estimate, text: str, label: str) -> Answer:
    size = amount(words.rounded(gained := abs(found.estimate or 0)), it.goal)
    is_notable = gained >= _NOTABLE_GAIN * it.earnings.sum()
    if is_notable and found.low is not None and found.low > 0:
        return Answer(f"About {size} gained", text, "good", label)
    if is_notable and found.high is not None and found.high < 0:
        return Answer(f"About {size} lost", text, "bad", label)
    return Answer("No clear gain so far", text, "open", label)


def _range(found: Estimate, goal: Goal, kind: str = "likely range") -> str:
    def signed(gained: float | None) -> str:
        if gained is None:
            return "unknown"
        decimals = 2 if goal == "value" and abs(gained) < 100 else 0
        text = f"{words.rounded(gained):+,.{decimals}f}".replace("-", "\N{MINUS SIGN}")
        return text if round(gained, decimals) else "0"

    unit = "in value" if goal == "value" else goal
    return f"{signed(found.estimate)} {unit} ({kind}: {signed(found.low)} to {signed(found.high)})"
