"""The verdict in words. It describes only the policies that were tried."""

from collections.abc import Sequence
from math import isclose
from typing import Any

import pandas as pd

from itrplatform.evaluation.findings import NO_RULE, Verdict, quoted_arm
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.sample_size import SampleSize
from itrplatform.evaluation.verdict import Conclusion, Rival
from itrplatform.inference.selection import BoundedGain
from itrplatform.presentation.formatting import format_interval, format_number


def describe_verdict(conclusion: Conclusion, held_out: HeldOut, baseline_gains: pd.DataFrame) -> str:
    """`held_out` is any policy at the verdict's budget. `baseline_gains` are those of the action."""
    verdict = conclusion.verdict
    if verdict.policy == NO_RULE:
        opening = "The readout says to" if verdict.budget is None else f"At budget {verdict.budget},"
        finding = _describe_constant_action(conclusion, held_out)
    else:
        opening = "Personalizing" if verdict.budget is None else f"At budget {verdict.budget}, personalizing"
        if verdict.personalize:
            allocation = _describe_allocation(held_out, conclusion.rivals[conclusion.best.closest])
            gain = _format_gain(conclusion.best.overall)
            finding = f"helps: {verdict.policy!r} gains {gain} over giving {allocation}"
        else:
            action = _describe_constant_action(conclusion, held_out)
            finding = f"is not shown to help: {action}; {_describe_candidates(conclusion, held_out)}"
    baselines = map(_describe_baseline_gain, baseline_gains.itertuples())
    return " ".join([f"{opening} {finding}{held_out.scores.assumption}.", *baselines])


def describe_min_gain(
    verdict: Verdict, min_gain: float, is_conclusive: bool, next_size: SampleSize | None
) -> str:
    """Return the sentences to append to a verdict. `next_size` is an experiment larger than this one."""
    is_readout = verdict.policy == NO_RULE
    subject = "the arms" if is_readout else "the policies tried"
    if verdict.personalize or (is_readout and verdict.action == "one_arm"):
        is_small = verdict.personalize and verdict.upper_bound is not None and verdict.upper_bound < min_gain
        return f" That gain is shown to be under the `min_gain` of {min_gain:g}." if is_small else ""
    if is_conclusive:
        return f" For {subject}, a gain of {min_gain:g} is ruled out."
    return f" The study cannot tell whether {subject} can gain {min_gain:g}." + (
        f" {next_size}" if next_size else ""
    )


def describe_head_to_head(verdict: Verdict, gain: BoundedGain, assumption: str) -> str:
    if verdict.personalize:
        opening = f"Deploy {verdict.policy!r}: it"
    else:
        action = f"Keep {verdict.arm!r}" if verdict.action else "No policy is shown to be best"
        opening = f"{action}: {verdict.policy!r}"
    return (
        f"{opening} gains {_format_gain(gain)} over {verdict.arm!r}{assumption}. Not every unit had a chance "
        "of every arm, so the policies are compared only with each other."
    )


def withhold_verdict(verdict: Verdict, contradictions: Sequence[str]) -> Verdict:
    text = f"No verdict, because the data contradict the stated design. {' '.join(contradictions)}"
    return Verdict(personalize=False, withheld=True, text=text, policy=verdict.policy, budget=verdict.budget)


def _format_gain(gain: BoundedGain) -> str:
    return f"{format_interval(gain.value, gain.ci_low, gain.ci_high)} a unit"


def _describe_constant_action(conclusion: Conclusion, held_out: HeldOut) -> str:
    constant = conclusion.constant
    if not constant.arm:
        return f"keep the control, {quoted_arm(held_out.scores.arms[0])}, which no arm is shown to beat"
    ranked_by = conclusion.verdict.policy if conclusion.verdict.ranked else None
    allocation = _describe_allocation(held_out, (constant.arm, 0), ranked_by)
    return f"give {allocation}, which gains {_format_gain(constant.gain)} over the control"


def _describe_candidates(conclusion: Conclusion, held_out: HeldOut) -> str:
    verdict = conclusion.verdict
    if verdict.lower_bound is None:
        return (
            f"{verdict.policy!r} cannot be tested, because too few of the units whose arm it changes were "
            "observed under both arms"
        )
    count = conclusion.candidate_count
    subject = f"the {count} policies tried" if count > 1 else "the policy tried"
    rival = conclusion.rivals[conclusion.best.closest]
    is_action = rival == (conclusion.constant.arm, 0) and not verdict.ranked
    comparator = "that" if is_action else f"giving {_describe_allocation(held_out, rival)}"
    if verdict.upper_bound and verdict.upper_bound > 0:
        return f"{subject} could gain at most {format_number(verdict.upper_bound)} a unit over {comparator}"
    gain = conclusion.best.by_rival[conclusion.best.closest]
    if gain.ci_low == gain.ci_high == 0:
        rule = "that same rule" if is_action else f"the same as {comparator}"
        return f"{'the best of ' if count > 1 else ''}{subject} is {rule}"
    return f"{subject} did worse than {comparator}"


def _describe_baseline_gain(row: Any) -> str:
    if pd.isna(row.std_error):
        return f"That is the same rule as {row.versus!r}."
    gain = f"{format_interval(row.estimate, row.ci_low, row.ci_high)} a unit"
    if row.ci_low <= 0 <= row.ci_high:
        return f"Over {row.versus!r}, that gains {gain}."
    return f"That is {'better' if row.ci_low > 0 else 'worse'} than {row.versus!r}: it gains {gain}."


def _describe_allocation(held_out: HeldOut, rival: Rival, ranked_by: str | None = None) -> str:
    first, second, *_ = rival
    arm, otherwise, *further = (quoted_arm(held_out.scores.arms[each]) for each in rival)
    if second and held_out.budget and held_out.budget.caps:
        return f"{', '.join([arm, otherwise, *further])} at random, each up to its cap"
    share = held_out.one_for_all(held_out.units.receives[first], *rival).value if first else 1.0
    if share == 1:
        return f"everyone {arm}"
    if isclose(share, held_out.units.treated.mean(first).value):
        return f"{arm} to everyone allowed it"
    recipients = f"those whom {ranked_by!r} ranks highest" if ranked_by else f"a random {100 * share:.3g}%"
    return f"{arm} to {recipients}" + (f" and {otherwise} to the rest" if second else "")
