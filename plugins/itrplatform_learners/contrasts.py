"""Regression problems whose conditional mean is the effect of one arm over the control."""

import numpy as np

from itrplatform import Decision, Examples, Flags, Floats


def examples_of(decision: Decision, target: Floats) -> Examples:
    return Examples(decision.features, target, decision.weights, decision.clusters)


def received(decision: Decision, by_arm: Floats) -> Floats:
    return by_arm[np.arange(len(decision.arm)), decision.arm]


def residuals_of(decision: Decision) -> Floats:
    """Each outcome less what was expected under its arm."""
    return decision.outcome - received(decision, decision.mu)


def score_contrast(decision: Decision, scores: Floats, arm: int) -> Examples:
    """The difference of two arms' scores, among the units that are allowed the arm."""
    examples = examples_of(decision, scores[:, arm] - scores[:, 0])
    allowed = decision.allowed[:, arm]
    return examples if allowed.all() else examples.take(allowed)


def units_compared(decision: Decision, arm: int) -> Flags:
    """Those that received the arm or the control, and might have received either."""
    possible = (decision.propensity[:, arm] > 0) & (decision.propensity[:, 0] > 0)
    return np.asarray(possible & ((decision.arm == arm) | (decision.arm == 0)))


def residual_contrast(decision: Decision, arm: int, residual: Floats) -> Examples:
    """The R-loss as a weighted regression, given each outcome's residual from its arm's `mu`.

    With two arms and no confounders or strata this is Nie and Wager's loss. Otherwise the weights undo the
    propensity of the arm received, so that the target stays the effect given the rule's features.
    """
    treated, compared = decision.arm == arm, units_compared(decision, arm)
    if decision.arms == 2 and decision.adjustment is decision.features:
        other = np.where(treated, decision.propensity[:, 0], decision.propensity[:, 1])
        weights = decision.weights * other**2
    else:
        share = treated[compared].mean()
        other = np.where(treated, 1 - share, share)
        weights = decision.weights * other / received(decision, decision.propensity)
    scaled = np.divide(residual, np.where(treated, other, -other), where=other > 0, out=np.zeros(len(other)))
    target = decision.mu[:, arm] - decision.mu[:, 0] + scaled
    examples = Examples(decision.features, target, weights, decision.clusters)
    return examples if compared.all() else examples.take(compared)
