"""What each action is worth beside the other plans, and what it would take to know more."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from math import nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import (
    MARGIN_COLUMNS,
    NO_RULE,
    PLAN_COLUMNS,
    at_budget,
    labelled_frame,
    one_for_all_name,
)
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.measurer import Measurer, Request, rows_of
from itrplatform.evaluation.metric import Joint, Row
from itrplatform.evaluation.support import compute_error_factors
from itrplatform.evaluation.verdict import Conclusion, gains_over
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.selection import BoundedGain, adjust_for_selection
from itrplatform.inference.units import ByArm
from itrplatform.policy.budget import Budget
from itrplatform.scores.scores import Scores


def with_ranking(measurer: Measurer, conclusion: Conclusion, confidence: float) -> Conclusion:
    """Spend the budget of a "one_arm" action by the best policy's ranking, if that beats the control too."""
    budget = conclusion.budget
    if conclusion.verdict.action != "one_arm" or budget is None or not measurer.can_compare(budget):
        return conclusion
    constant = conclusion.constant
    ranked = conclusion.best.policy.for_everyone("ranked", constant.arm, ranked=True)
    request = Request(_worth_of_policy, (ranked,), budget)
    estimate = rows_of(measurer.answer([request])[request])[0].value
    (error_factor,) = compute_error_factors(ranked, [0], budget, measurer.population, measurer.units.size)
    estimate = replace(estimate, std_error=error_factor * estimate.std_error)
    if not estimate.bounds(constant.gain.tail)[0] > 0:
        return conclusion
    gain = adjust_for_selection(estimate, constant.winner_bias, constant.gain.tail, confidence)
    # A ranking that is no better than random has the randomized allocation's gain, which is better known.
    gain = replace(gain, value=max(gain.value, min(estimate.value, constant.gain.value)))
    verdict = conclusion.verdict.model_copy(update={"ranked": True})
    return replace(conclusion, verdict=verdict, constant=replace(constant, gain=gain))


def build_action_policy(conclusion: Conclusion) -> HeldOut:
    """Return the held-out policy that carries out the verdict's action."""
    verdict = conclusion.verdict
    if verdict.personalize:
        return conclusion.best.policy
    return conclusion.best.policy.for_everyone(verdict.recommended, conclusion.constant.arm, verdict.ranked)


class Plan(NamedTuple):
    """A policy at a budget, which gets a row in `Findings.plans`."""

    kind: str
    policy: HeldOut
    budget: Budget | None = None
    selected_gain: BoundedGain | None = None
    """For a verdict's action, its gain over the control after adjusting for selection."""


def measure_plans(measurer: Measurer, plans: Sequence[Plan], confidence: float) -> pd.DataFrame:
    """Return `Findings.plans`: a row for each of `plans`, and then for each arm."""
    requests = [_build_plan_requests(plan) for plan in plans]
    policy = plans[0].policy
    arm_requests = [
        Request(_measure_arm_gains, (policy,), by_fold=False),
        Request(_measure_arm_shares, (policy,), by_fold=False, is_count=True),
        Request(_measure_arm_spends, (policy,), by_fold=False, is_count=policy.has_known_costs),
    ]
    answers = measurer.answer([*(request for each in requests for request in each), *arm_requests])
    labels = [(plan.policy.name, plan.kind, plan.budget and plan.budget.label) for plan in plans]
    estimates = [[row.value for request in each for row in rows_of(answers[request])] for each in requests]
    labels += [(one_for_all_name(arm), "arm", None) for arm in measurer.units.scores.arms]
    gains, shares, spends = ([row.value for row in rows_of(answers[each])] for each in arm_requests)
    by_arm = zip(batched(gains, 2, strict=True), shares, spends, strict=True)
    estimates += [[*gain_and_outcome, share, spend] for gain_and_outcome, share, spend in by_arm]
    records = [
        (
            *label,
            gain.value,
            *gain.bounds((1 - confidence) / 2),
            outcome.value,
            treated.value,
            spend.value,
            nan,
        )
        for label, (gain, outcome, treated, spend) in zip(labels, estimates, strict=True)
    ]
    scores = plans[0].policy.scores
    table = _adjust_plans(labelled_frame(records, PLAN_COLUMNS), plans, scores)
    control_mean = estimates[len(plans)][1]
    if scores.supports_lift(control_mean.value, control_mean.std_error):
        table["lift"] = table.outcome / control_mean.value - 1
    return table


def _build_plan_requests(plan: Plan) -> list[Request]:
    """Gains and realized costs are outcomes, so they are held out. The rest is of the deployed rule."""
    deployed = (plan.policy.deployed or plan.policy,)
    count = partial(Request, policies=deployed, budget=plan.budget, by_fold=False, is_count=True)
    held_out = partial(Request, policies=(plan.policy,), budget=plan.budget)
    spend = count if plan.policy.has_known_costs else held_out
    return [held_out(_worth_of_policy), count(_measure_treated_share), spend(_measure_spend)]


def _adjust_plans(table: pd.DataFrame, plans: Sequence[Plan], scores: Scores) -> pd.DataFrame:
    """Replace each action's gain by its adjusted one. No arm that it was selected over stays above it."""
    adjusted = table.copy()
    for index, plan in enumerate(plans):
        gain = plan.selected_gain
        if gain is None:
            continue
        if plan.budget is None and gain.value > 0:
            is_overtaking = (table.kind == "arm") & table.estimate.between(gain.value, table.estimate[index])
            adjusted.loc[is_overtaking, "estimate"] = gain.value
        adjusted.loc[index, ["estimate", "ci_low", "ci_high"]] = [gain.value, gain.ci_low, gain.ci_high]
    mean_value = 1.0 if scores.value is None else np.average(scores.value, weights=scores.weights)
    outcome_change = (adjusted.estimate - table.estimate) / (scores.outcome_value * mean_value)
    return adjusted.assign(
        outcome=table.outcome + outcome_change, ci_low=np.minimum(adjusted.ci_low, adjusted.estimate)
    )


def measure_margins(
    measurer: Measurer,
    conclusions: Sequence[Conclusion],
    baselines: Sequence[HeldOut],
    comparisons: pd.DataFrame,
    min_gain: float | None,
) -> pd.DataFrame:
    """Return `Findings.margins`. A new experiment evaluates a fixed policy, so folds add no variance."""
    requests: dict[Request, tuple[Conclusion, str | None]] = {}
    for each in conclusions:
        best = each.best.policy
        fixed = replace(best.deployed or best, by_fold=None, repeats=())
        requests[Request(partial(gains_over, each.rivals), (fixed,), each.budget)] = each, None
        for baseline in baselines if best.name != NO_RULE else ():
            requests[Request(_over, (fixed, baseline), each.budget)] = each, baseline.name
    answers = measurer.answer(list(requests))
    root_of_size = measurer.units.size**0.5
    records = []
    for request, (each, versus) in requests.items():
        answer = answers[request]
        if isinstance(answer, ItrError):
            continue
        rows = at_budget(comparisons, each.verdict.budget)
        rows = rows[(rows.policy == each.best.policy.name) & (rows.versus == versus)]
        gains = each.planning_gains if versus is None else rows.estimate - each.winner_bias
        for gain, errors in zip(gains, answer, strict=True):
            # Where the policy equals its rival, plan for a rule that changes the arm of half the units.
            deviation = np.nan_to_num(errors.each[0].std_error * root_of_size, nan=each.noise)
            records.append(
                (each.verdict.budget, versus, gain, deviation / root_of_size, deviation, min_gain, each.noise)
            )
    return labelled_frame(records, MARGIN_COLUMNS)


def _worth(held_out: HeldOut, mean: Callable[[ByArm], Quantity]) -> list[Row]:
    """The gain over the control, and the mean outcome before costs."""
    units = held_out.units
    return [Row(mean(units.utility) - units.utility.mean(0)), Row(units.outcome(mean))]


def _worth_of_policy(held_out: HeldOut) -> list[Row]:
    return _worth(held_out, held_out.under)


def _measure_treated_share(held_out: HeldOut) -> Row:
    """Return the share of the units that are treated at any stage."""
    if isinstance(held_out, HeldOutDecision):
        treated = held_out.under(held_out.units.treated)
    else:
        # A later choice counts only for units that, like the regime until then, had the control.
        ever, untreated = np.zeros(len(held_out.units)), np.ones(len(held_out.units))
        for stage, choice in zip(held_out.scores.stages, held_out.choices, strict=True):
            ever += untreated * (choice.arm > 0)
            untreated *= (choice.arm <= 0) * held_out.units.take(stage.following(0))
        treated = Quantity(min(held_out.mean(ever).value, 1.0))
    return Row(treated.value)


def _measure_spend(held_out: HeldOut) -> Row:
    return Row(held_out.under(held_out.units.costs).value)


def _measure_arm_gains(held_out: HeldOut) -> Iterator[Row]:
    for arm in range(len(held_out.scores.arms)):
        yield from _worth(held_out, partial(ByArm.mean, arm=arm))


def _measure_arm_shares(held_out: HeldOut) -> Iterator[Row]:
    return (Row(held_out.units.treated.mean(arm).value) for arm in range(len(held_out.scores.arms)))


def _measure_arm_spends(held_out: HeldOut) -> Iterator[Row]:
    return (Row(held_out.units.costs.mean(arm).value) for arm in range(len(held_out.scores.arms)))


def _over(policy: HeldOut, other: HeldOut) -> Joint:
    return Joint([policy.value() - other.value()], lambda estimates: estimates)
