"""Two questions that take less data than showing a gain: do effects differ, and does the best arm?

Each statistic is the mean of a score times a weight that the policy predicts. The weight depends only on a
unit's features, so the tests hold however wrong the policy is.
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from itrplatform.evaluation.arm_weights import ArmWeights
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.measurer import Answer, Measurer, Request, rows_of, side_by_side
from itrplatform.evaluation.metric import Joint
from itrplatform.inference.estimate import Estimates
from itrplatform.inference.quantity import Quantity
from itrplatform.policy.budget import ANY_SHARE


class Questions:
    """The two tests, over all the policies tried."""

    def __init__(self, measurer: Measurer, tried: Sequence[HeldOut]) -> None:
        tried = [each.for_budget(ANY_SHARE) for each in tried if not _is_randomization(each)]
        teams = measurer.teams(tried, ANY_SHARE) if tried else []
        weights = {
            each.name: ArmWeights(each, measurer.held_out(each).units)
            for each in tried
            if isinstance(each, HeldOutDecision)
        }
        self.requests = [Request(partial(_statistics, weights), team) for team in teams]

    def conclude(self, answers: Mapping[Request, Answer]) -> dict[str, float | None]:
        """The verdict's two p-values."""
        if not self.requests:
            return dict.fromkeys(("effects_differ_p", "best_arm_differs_p"))
        parts = zip(*(rows_of(answers[request]) for request in self.requests), strict=True)
        slopes, *by_arm = map(side_by_side, parts)
        return {"effects_differ_p": _all_positive([slopes]), "best_arm_differs_p": _all_positive(by_arm)}


def _is_randomization(policy: HeldOut) -> bool:
    """Return whether `policy` draws arms with the same probabilities for all units that are allowed them."""
    probabilities = policy.choices[0].chances if policy.choices else None
    if probabilities is None:
        return False
    by_arm = zip(probabilities.T[1:], policy.scores.allowed.T[1:], strict=True)
    return all(not allowed.any() or np.ptp(values[allowed]) == 0 for values, allowed in by_arm)


def _statistics(weights: Mapping[str, ArmWeights], *policies: HeldOut) -> list[Joint]:
    rows = [
        tuple(map(_covariance_with_effects, policies)),
        *zip(*(_weighted_gains(each, weights) for each in policies), strict=True),
    ]
    return [Joint(row, lambda estimates: estimates) for row in rows]


def _covariance_with_effects(policy: HeldOut) -> Quantity:
    """Between predicted effects and scores of the effect, both before costs, summed over the arms."""
    if not isinstance(policy, HeldOutDecision):
        return Quantity(0.0)
    return policy.mean(np.vecdot(*map(policy.units.centred, (policy.effects, policy.units.effects))))


def _weighted_gains(policy: HeldOut, weights: Mapping[str, ArmWeights]) -> list[Quantity]:
    """The gain over each arm, in which a unit counts by how strongly the policy prefers another."""
    if isinstance(policy, HeldOutDecision):
        return weights[policy.name].gains(policy)
    return [policy.value() - policy.units.utility.mean(arm) for arm in range(len(policy.scores.arms))]


def _all_positive(statistics: Sequence[Estimates]) -> float | None:
    """The p-value that, for some policy, every one of the statistics is positive.

    Each has all the policies'.
    """
    by_policy = list(zip(*(each.each for each in statistics), strict=True))
    testable = [own for own in by_policy if not any(np.isnan(each.std_error) for each in own)]
    if not testable:
        return None
    smallest = min(max(each.one_sided_p_value for each in own) for own in testable)
    return max(each.joint_p_value(smallest) for each in statistics)
