"""The interface of a learner, and the decision that it solves."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np
from pydantic import PositiveInt

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.extension.options import Component
from itrplatform.policy.rule import Rule
from itrplatform.table.encoder import Features


def doubly_robust(mu: Floats, arm: Ints, outcome: Floats, propensity: Floats) -> Floats:
    """Augmented inverse-probability weighting: `mu`, plus the weighted residual under the arm received."""
    received = np.arange(len(arm)), arm
    gamma = np.array(mu, dtype=float)
    gamma[received] += (outcome - mu[received]) / propensity[received]
    return gamma


@dataclass(frozen=True)
class Decision:
    """The training units of one choice between arms. Arm 0 is the control, and larger outcomes are better.

    Matrices have a row for each unit and a column for each arm.

    Attributes
    ----------
    features
        What the rule may use.
    adjustment
        The rule's features followed by confounders and strata; the same object when there are none.
    arm
        The arm received, as its position.
    outcome
        An outcome with two values arrives as 0 and 1.
    weights
        Sampling weights.
    clusters
        Each unit's cluster, or None.
    propensity
        Known, or estimated without the unit. Zero only for an arm that the unit is not allowed.
    costs
        In the units of `outcome`. The core subtracts them from effects; to assign, use `rewards`.
    allowed
        Which arms each unit may get.
    expected_outcomes
        Supplies `mu`, so that a learner that never asks for it never waits for it.
    formula
        The scorer's formula, which gives `gamma` from `mu`, `arm`, `outcome` and `propensity`.
    value
        Each unit's worth of one outcome unit, if that differs. `costs` are already divided by it.
    """

    features: Features
    adjustment: Features
    arm: Ints
    outcome: Floats
    weights: Floats
    clusters: Ints | None
    propensity: Floats
    costs: Floats
    allowed: Flags
    expected_outcomes: Callable[[], Floats]
    formula: Callable[[Floats, Ints, Floats, Floats], Floats] = field(default_factory=lambda: doubly_robust)
    value: Floats | None = None

    @property
    def arms(self) -> int:
        """How many arms there are."""
        return int(self.propensity.shape[1])

    @cached_property
    def binary(self) -> bool:
        """Whether every outcome is 0 or 1."""
        return bool(((self.outcome == 0) | (self.outcome == 1)).all())

    @cached_property
    def mu(self) -> Floats:
        """The expected outcome under each arm, from models that did not see the unit."""
        return self.expected_outcomes()

    @cached_property
    def gamma(self) -> Floats:
        """Doubly robust scores: unbiased for the unit's outcome under each arm."""
        return self.formula(self.mu, self.arm, self.outcome, self.propensity)

    @cached_property
    def transformed(self) -> Floats:
        """Like `gamma`, by inverse-probability weighting alone, around the mean outcome."""
        mean = np.average(self.outcome, weights=self.weights)
        return self.formula(np.broadcast_to(mean, self.costs.shape), self.arm, self.outcome, self.propensity)

    @cached_property
    def rewards(self) -> Floats:
        """`gamma` after costs, times any `value`. An arm that is not allowed earns what the control does."""
        net = (self.gamma - self.costs) * (1.0 if self.value is None else self.value[:, None])
        return np.where(self.allowed, net, net[:, :1])


class Learner(Component):
    """Solves one decision. The core builds cross-validation, budgets and regimes from that.

    Attributes
    ----------
    supports_several_arms
        Whether it handles more than two arms.
    supports_weights
        Whether it uses `weights`.
    uses_outcome_model
        Whether it reads `mu`, `gamma` or `rewards`. If so, they are prepared beforehand, on every core.
    uses_only_scores
        Whether it reads just `gamma`, `transformed` or `rewards`, and never `arm`, `outcome` or `propensity`.
        Such a learner fits a static regime faster.
    max_rows
        With more training rows than this, it gets a seeded sample.
    label
        The policy's name in the result, if not the learner's.
    """

    kind: ClassVar[str] = "learner"
    supports_several_arms: ClassVar[bool] = True
    supports_weights: ClassVar[bool] = True
    uses_outcome_model: ClassVar[bool] = True
    uses_only_scores: ClassVar[bool] = False

    max_rows: PositiveInt | None = None
    """With more training rows than this, it gets a seeded sample."""
    label: str | None = None
    """The policy's name in the result, if not the learner's."""

    @abstractmethod
    def fit(self, decision: Decision, seed: int) -> Rule:
        """Learn a rule.

        Parameters
        ----------
        decision
            The training units.
        seed
            The source of all randomness.

        Returns
        -------
        EffectModel or AssignmentRule
            An object with `effects(values)`, `assign(values)` or both. It must hold no training rows.
        """
