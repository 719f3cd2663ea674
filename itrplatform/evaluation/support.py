"""How many observed units support the comparison of a policy with a constant policy."""

from collections.abc import Sequence

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.ranking import steps_by_score
from itrplatform.inference.units import Units
from itrplatform.learn.model import sample_rows
from itrplatform.policy.budget import ANY_SHARE, Budget

_MAX_ROWS = 50_000
_MIN_EXPECTED_COUNT = 5
_MAX_CORRECTED_COUNT = 100


def compute_error_factors(
    policy: HeldOut, arms: Sequence[int], budget: Budget | None, population: int, unit_count: int
) -> list[float]:
    """Return the factor for the standard error of `policy`'s gain over each of the constant `arms`.

    The gain depends on the units where the two differ. If fewer of those received either arm than the
    probabilities imply, the variance is underestimated, so it is scaled to the expected count, as in a score
    test. The factor is infinite where under five units are expected. `unit_count` units were evaluated.
    """
    scores = policy.scores
    if not scores.stages or not isinstance(policy, HeldOutDecision) or policy.choices[0].chances is not None:
        return [1.0] * len(arms)
    row_count = len(scores.gamma)
    rows = np.arange(row_count)[sample_rows(row_count, _MAX_ROWS, scores.seed)]
    view = policy.for_budget(budget).on(Units(scores, rows)).at_budget(budget, population)
    assigned = view.arm
    propensity = scores.stages[0].propensity[rows]
    propensity = propensity / propensity.sum(axis=1, keepdims=True)
    received = scores.stages[0].arm[rows]
    factors = []
    for arm in arms:
        # A constant policy that a budget limits goes to random units, so the whole sample supports its value.
        # The gain over it then has the support of the policy's gain over the control.
        is_randomized = view.price.mean(arm).value > min(view.limit, view.caps[arm])
        constant = np.where(scores.allowed[rows, arm], 0 if is_randomized else arm, 0)
        differs = assigned != constant
        if not differs.any():
            factors.append(1.0)
            continue
        sides = (assigned[differs], constant[differs])
        scale = unit_count / len(rows)
        factors.append(
            max(_compute_factor(side, received[differs], propensity[differs], scale) for side in sides)
        )
    return factors


def _compute_factor(assigned: Ints, received: Ints, propensity: Floats, scale: float) -> float:
    """`scale` is the number of evaluated units for each row. Observed counts are known only if it is 1."""
    expected_count = scale * propensity[np.arange(len(assigned)), assigned].sum()
    if expected_count < _MIN_EXPECTED_COUNT:
        return np.inf
    if scale != 1 or expected_count > _MAX_CORRECTED_COUNT:
        return 1.0
    observed_count = np.count_nonzero(assigned == received)
    return max(float(np.sqrt(expected_count / observed_count)), 1.0) if observed_count else np.inf


def describe_missing_arms(
    policies: Sequence[HeldOut], budgets: Sequence[Budget], population: int
) -> list[str]:
    """Return a message for each policy and arm that no unit within one of `budgets` received."""
    budgets = [budget for budget in budgets if budget.is_headcount and budget.amount]
    messages = []
    for policy in policies if budgets else ():
        scores = policy.scores
        net = policy.for_budget(ANY_SHARE).choices[0].net
        assert net is not None, "a regime takes no budget"
        (score,), (best_arm,) = steps_by_score(net)
        received = scores.stages[0].arm
        treatment = f"arm {scores.arms[1]!r}" if len(scores.arms) == 2 else "the arm chosen for it"
        for arm, is_observed in (
            (f"arm {scores.arms[0]!r}", received == 0),
            (treatment, received == best_arm),
        ):
            is_above_all_observed = score > score[np.flatnonzero(is_observed)].max(initial=-np.inf)
            unobserved_share = scores.weights[is_above_all_observed].sum() / len(score)
            if labels := [
                str(each.label) for each in budgets if each.per_unit(population) <= unobserved_share
            ]:
                messages.append(
                    f"At budget {', '.join(labels)}, no top unit of {policy.name!r} received {arm}. "
                    "The estimates there depend on the outcome model, and their intervals may be too narrow. "
                    "Raise the budget, or add data."
                )
    return messages
