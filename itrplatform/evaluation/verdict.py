"""Each policy's gain over the best constant policy, and the action that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf, isnan, nan
from typing import Any

import numpy as np

from itrplatform.evaluation.findings import Verdict
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.measurer import Answer, Measurer, Request, rows_of, side_by_side
from itrplatform.evaluation.metric import Joint
from itrplatform.evaluation.support import compute_error_factors
from itrplatform.inference.estimate import Estimate, Estimates
from itrplatform.inference.selection import (
    BoundedGain,
    adjust_for_selection,
    bound_gain,
    estimate_winner_bias,
)
from itrplatform.policy.budget import Budget

type Rival = tuple[int, int, *tuple[int, ...]]
"""A constant policy: the first arm for as many as the budget affords, and the next for the rest."""


@dataclass(frozen=True)
class PolicyGains:
    """One policy's gain over each constant policy."""

    policy: HeldOut
    by_rival: Sequence[BoundedGain]
    closest: int
    """The index of the constant policy with the smallest estimated gain."""
    overall: BoundedGain
    """The gain over the best constant policy. Its `lower_bound` is NaN if too few units support a test."""


@dataclass(frozen=True)
class ArmSelection:
    """The arm to give everyone if personalizing is not shown to help."""

    arm: int
    """The best arm that is shown to beat the control, or 0."""
    gain: BoundedGain
    """Its gain over the control, adjusted for selection."""
    winner_bias: float
    upper_bound: float
    """The most that any arm could gain over the control."""


@dataclass(frozen=True)
class Conclusion:
    """A verdict that has no text yet, with the estimates behind it."""

    verdict: Verdict
    budget: Budget | None
    rivals: Sequence[Rival]
    gains: Sequence[PolicyGains]
    """Of every policy, including baselines."""
    best: PolicyGains
    planning_gains: Sequence[float]
    """The best policy's gain over each rival, without the bias from selecting it."""
    winner_bias: float
    """The part of its gain that comes from selecting it among the policies."""
    constant: ArmSelection
    noise: float
    """The standard deviation of a unit's influence on the gain of a rule that changes half the arms."""

    @property
    def candidate_count(self) -> int:
        return sum(not each.policy.baseline for each in self.gains)

    @property
    def action_gain(self) -> BoundedGain:
        """The gain of the verdict's action over the control."""
        return self.best.by_rival[0] if self.verdict.personalize else self.constant.gain


class GainOverBest:
    """The policies against every constant policy, and those against the control, at one budget."""

    def __init__(
        self, measurer: Measurer, policies: Sequence[HeldOut], budget: Budget | None, confidence: float
    ) -> None:
        self.measurer = measurer
        self.policies = policies
        self.budget = budget
        self.confidence = confidence
        self.rivals = _rivals(measurer.held_out(policies[0], budget))
        self.candidates = np.flatnonzero([not each.baseline for each in policies])
        teams = measurer.teams(policies, budget)
        self.requests = [Request(partial(gains_over, self.rivals), team, budget) for team in teams]
        self.requests.append(Request(_arms_over_control, (policies[0],), budget, by_fold=False))

    def conclude(self, answers: Mapping[Request, Answer], effects_differ: bool) -> Conclusion:
        """Return the verdict at this budget.

        A policy wins only by beating all rivals, so only the number of policies calls for wider lower bounds.
        """
        *by_team, (arms,) = (rows_of(answers[request]) for request in self.requests)
        by_rival = list(map(self._by_the_method, map(side_by_side, zip(*by_team, strict=True)), self.rivals))
        candidates = [each.take(self.candidates) for each in by_rival]
        tail = min(each.joint_tail(1 - self.confidence, two_sided=False) for each in candidates)
        gains = [
            self._bound_gains(policy, [each.each[index] for each in by_rival], tail, effects_differ)
            for index, policy in enumerate(self.policies)
        ]
        winner = int(np.nan_to_num([gains[index].overall.lower_bound for index in self.candidates]).argmax())
        best = gains[self.candidates[winner]]
        estimates = [each.each[winner] for each in candidates]
        biases = [estimate_winner_bias(each, winner) for each in candidates]
        # A gain with no standard error has no sampling behind it, as in a study of one cluster.
        personalize = bool(best.overall.lower_bound > 0) and not isnan(estimates[best.closest].std_error)
        if personalize:
            best = self._adjust_gains(best, estimates, biases)
            gains[self.candidates[winner]] = best
            planning_gains = [each.value for each in best.by_rival]
        else:
            planning_gains = [each.value - biases[best.closest] for each in estimates]

        constant = _select_arm(arms, self.confidence)
        arm = self.rivals[best.closest][0] if personalize else constant.arm
        verdict = Verdict(
            personalize=personalize,
            text="",
            policy=best.policy.name,
            action="personalize" if personalize else "one_arm" if arm else "control",
            arm=self.measurer.units.scores.arms[arm],
            gain=best.overall.value,
            lower_bound=None if isnan(best.overall.lower_bound) else best.overall.lower_bound,
            upper_bound=max(gains[index].overall.upper_bound for index in self.candidates),
            budget=None if self.budget is None else self.budget.label,
        )
        leading_arm = arms.each[int(arms.values.argmax())]
        noise = np.nan_to_num(leading_arm.std_error) * (self.measurer.units.size / 2) ** 0.5
        return Conclusion(
            verdict,
            self.budget,
            self.rivals,
            gains,
            best,
            planning_gains,
            biases[best.closest],
            constant,
            noise,
        )

    def _bound_gains(
        self, policy: HeldOut, estimates: Sequence[Estimate], tail: float, effects_differ: bool
    ) -> PolicyGains:
        refitting_loss = 0.0 if effects_differ else self._loss_in_refitting(policy)
        lower_bounds = np.array([each.bounds(tail)[0] for each in estimates]) - refitting_loss
        if lower_bounds.min() > 0:
            arms = [rival[0] for rival in self.rivals]
            measurer = self.measurer
            factors = compute_error_factors(
                policy, arms, self.budget, measurer.population, measurer.units.size
            )
            lower_bounds = np.array([
                nan if factor == inf else replace(each, std_error=factor * each.std_error).bounds(tail)[0]
                for each, factor in zip(estimates, factors, strict=True)
            ]) - refitting_loss  # fmt: skip
        by_rival = [
            replace(bound_gain(each, tail, self.confidence), lower_bound=float(lower_bound))
            for each, lower_bound in zip(estimates, lower_bounds, strict=True)
        ]
        closest = int(np.argmin([each.value for each in estimates]))
        overall = BoundedGain(
            value=estimates[closest].value,
            ci_low=min(each.ci_low for each in by_rival),
            ci_high=min(each.ci_high for each in by_rival),
            lower_bound=float(lower_bounds.min()),
            upper_bound=min(each.bounds((1 - self.confidence) / len(estimates))[1] for each in estimates),
            tail=tail,
        )
        return PolicyGains(policy, by_rival, closest, overall)

    def _adjust_gains(
        self, winner: PolicyGains, estimates: Sequence[Estimate], biases: Sequence[float]
    ) -> PolicyGains:
        """Return the gains of a policy that won. The one-sided bounds, which are already joint, are kept."""
        by_rival = []
        for gain, estimate, bias in zip(winner.by_rival, estimates, biases, strict=True):
            adjusted = adjust_for_selection(estimate, bias, gain.tail, self.confidence)
            by_rival.append(replace(gain, value=adjusted.value, ci_low=adjusted.ci_low))
        closest = by_rival[winner.closest]
        overall = replace(winner.overall, value=closest.value, ci_low=closest.ci_low, ci_high=closest.ci_high)
        return replace(winner, by_rival=by_rival, overall=overall)

    def _loss_in_refitting(self, policy: HeldOut) -> float:
        """If its choices are as good as random, what the rule that ships loses by having other shares."""
        if not isinstance(policy, HeldOutDecision) or policy.deployed is None:
            return 0.0
        views: list[Any] = [
            self.measurer.held_out(each, self.budget, each.units)
            for each in (policy.deployed, *policy.in_every_repeat)
        ]
        shipped, *judged = (each.at_random(each.under).value for each in views)
        return max(float(np.mean(judged) - shipped), 0.0)

    def _by_the_method(self, gains: Estimates, rival: Rival) -> Estimates:
        """With the variance method's own estimates, where it has them."""
        if rival[1]:
            return gains
        own = (
            self.measurer.method.gain(self.measurer.held_out(each, self.budget), rival[0])
            for each in self.policies
        )
        return replace(gains, each=[new or pooled for new, pooled in zip(own, gains.each, strict=True)])


def gains_over(rivals: Sequence[Rival], *policies: HeldOut) -> list[Joint]:
    values, first = [policy.value() for policy in policies], policies[0]
    bars = (first.one_for_all(first.units.utility, *rival) for rival in rivals)
    return [Joint([value - bar for value in values], lambda estimates: estimates) for bar in bars]


def _rivals(held_out: HeldOut) -> list[Rival]:
    """The corners of the set of affordable random allocations, one of which is the best."""
    arms = range(len(held_out.scores.arms))
    single: list[Rival] = [(arm, 0) for arm in arms]
    if held_out.budget is None:
        return single
    if held_out.budget.caps:  # the best fills the arms in falling order of their effects
        effects = [held_out.units.effect(held_out.units.utility, arm).value for arm in arms]
        order = sorted((arm for arm in arms if effects[arm] > 0), key=lambda arm: -effects[arm])
        order = order[: int(np.cumsum(held_out.caps[order]).searchsorted(1)) + 1]
        return [*single, (order[0], order[1], *order[2:])] if order[1:] else single
    spare = [held_out.limit - held_out.price.mean(arm).value for arm in arms]
    return single + [(dear, cheap) for dear in arms for cheap in arms[1:] if spare[dear] < 0 < spare[cheap]]


def _arms_over_control(held_out: HeldOut) -> Joint:
    utility, arms = held_out.units.utility, range(1, len(held_out.scores.arms))
    return Joint([held_out.one_for_all(utility, arm) - utility.mean(0) for arm in arms], lambda each: each)


def _select_arm(gains: Estimates, confidence: float) -> ArmSelection:
    """`gains` are those of each arm but the control, over the control."""
    tail = gains.joint_tail(1 - confidence, two_sided=False)
    upper_bound = max(each.bounds(1 - confidence)[1] for each in gains.each)
    significant = [index for index, each in enumerate(gains.each) if each.bounds(tail)[0] > 0]
    if not significant:
        return ArmSelection(0, bound_gain(Estimate(0.0), tail, confidence), 0.0, upper_bound)
    winner = max(significant, key=lambda index: gains.each[index].value)
    bias = estimate_winner_bias(gains, winner)
    return ArmSelection(
        winner + 1, adjust_for_selection(gains.each[winner], bias, tail, confidence), bias, upper_bound
    )
