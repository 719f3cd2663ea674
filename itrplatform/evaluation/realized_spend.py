"""A rule whose costs show only after treatment, on units that it has not seen.

The rule ranks units by predicted costs, and the budget ends where the scores of the realized costs reach it.
The deployed rule stores that threshold, so the intervals treat it as fixed.
"""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.ranking import Ranking
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import ByArm
from itrplatform.policy.budget import Budget
from itrplatform.scores.scores import Scores


@dataclass(frozen=True, eq=False, kw_only=True)
class RealizedSpendDecision(HeldOutDecision):
    @property
    def has_known_costs(self) -> bool:
        return False

    @property
    def costs(self) -> Floats:
        predicted = self.choices[0].costs
        return self._mask_costs(self._shared_costs if predicted is None else predicted)

    @property
    def price(self) -> ByArm:
        if super().price is self.units.treated:
            return self.units.treated
        if "price" not in self._cache:
            self._cache["price"] = self._build_price()
        return cast(ByArm, self._cache["price"])

    def get_committed(self, budget: Budget, population: int) -> float | None:
        if budget.kind != "spend" or self.choices[0].costs is None:
            return None
        view = (self.deployed or self).for_budget(budget).at_budget(budget, population)
        return budget.per_unit(population) - view._predicted_limit if view._binds else None

    def with_deployed(self, deployed: HeldOutDecision) -> Self:
        fields = {name: value for name, value in vars(deployed).items() if name != "_cache"}
        return replace(self, deployed=_DeployedDecision(**fields, held_out=self))

    def _build_price(self) -> ByArm:
        """An arm that is expected to save money is free."""
        costs = self.costs
        realized = self.units.costs.matrix
        return ByArm(self.units, (realized - realized[:, :1]) * (costs >= costs[:, :1]))

    def _build_ranking(self) -> Ranking:
        is_noisy = self.price is not self.units.treated
        return Ranking(self.units, *self.steps(), self.price, has_noisy_price=is_noisy)

    def _get_mean_price(self, arm: int) -> Quantity:
        mean = self.price.mean(arm)
        return mean if self.price is self.units.treated else Quantity(mean.value)

    @property
    def _predicted_limit(self) -> float:
        if self.price is self.units.treated:
            return self.limit
        return self.ranking.added(self._to_price(self.costs), self.limit)

    @property
    def _shared_costs(self) -> Floats:
        """The outcome model's cross-fitted predictions, which all policies share."""
        return self.units.take(cast(Floats, self.scores.expected_costs))

    def _mask_costs(self, costs: Floats) -> Floats:
        return np.where(self.units.take(self.scores.allowed), costs, costs[:, :1])

    def _to_price(self, costs: Floats) -> ByArm:
        return ByArm(self.units, np.maximum(self._mask_costs(costs) - costs[:, :1], 0.0))


@dataclass(frozen=True, eq=False, kw_only=True)
class _DeployedDecision(RealizedSpendDecision):
    """The rule that was refitted on all rows. It has seen their realized costs, so it cannot be cut on them.

    It is cut where it is expected to spend as much as the rules of the folds, by the shared predictions.
    """

    held_out: RealizedSpendDecision

    def get_limit(self, budget: Budget, population: int) -> float:
        if budget.kind != "spend":
            return super().get_limit(budget, population)
        key = "limit", budget, population
        if key not in self.held_out._cache:
            self.held_out._cache[key] = self._calibrate_limit(budget, population)
        return float(self.held_out._cache[key])

    def _calibrate_limit(self, budget: Budget, population: int) -> float:
        view = self.held_out.at_budget(budget, population)
        if view._binds:
            return view.ranking.added(view._to_price(view._shared_costs), view.limit)
        # The folds' rules never reach the budget, so only this rule's own predictions locate it.
        whole = replace(self.whole, budget=budget)
        ranking = Ranking(whole.units, *whole.steps(), whole._to_price(whole.costs))
        return ranking.added(whole.price, view.limit) if view.limit < ranking.wanted else np.inf

    def _build_price(self) -> ByArm:
        return self._to_price(self._shared_costs)

    def _with_one_arm(self, arm: int, ranked: bool) -> Self:
        return replace(super()._with_one_arm(arm, ranked), held_out=self.held_out._with_one_arm(arm, ranked))


def get_decision_type(scores: Scores) -> type[HeldOutDecision]:
    return HeldOutDecision if scores.expected_costs is None else RealizedSpendDecision
