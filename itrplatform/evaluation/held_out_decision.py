"""A rule for one decision, on units that it has not seen."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.evaluation.fold_rules import FoldRules
from itrplatform.evaluation.held_out import Choice, HeldOut
from itrplatform.evaluation.ranking import Ranking, steps_by_return, steps_by_score
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import ByArm, Units
from itrplatform.policy.budget import Budget, Ladder
from itrplatform.policy.caps import Prices, draw
from itrplatform.policy.constant_gains import to_constant_gains
from itrplatform.scores.scorer import pick


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutDecision(HeldOut):
    """A rule for one decision.

    Attributes
    ----------
    ranks
        False for a bare assignment.
    uncapped
        For a policy that stores a budget, the same without it. Any other budget replaces the stored one.
    rules
        The fitted rules, to ask about other values of the features. None for a column of scores or arms.
    """

    ranks: bool = True
    uncapped: Self | None = None
    rules: FoldRules | None = None

    @property
    def net(self) -> Floats:
        """Predicted utility over the control, a column an arm: 0 for it, and -inf for an arm ruled out."""
        return cast(Floats, self.choices[0].net)

    @property
    def effects(self) -> Floats:
        """Predicted effects before costs, in the outcome's units: a column for each arm but the control."""
        costs = self.costs
        gross = np.nan_to_num(self.net[:, 1:], neginf=0.0) + self.ranks * (costs[:, 1:] - costs[:, :1])
        return np.asarray(gross / self.units.worth)

    @property
    def costs(self) -> Floats:
        """What each arm could be expected to cost beforehand. `units.costs` may rest on what was spent."""
        return self.units.costs.matrix

    @property
    def chances(self) -> Floats | None:
        """Each arm's probability within the budget, for a rule of probabilities or under caps."""
        chances, units = self.choices[0].chances, self.units
        if self.budget is None:
            return chances
        if chances is None:
            return self._prices.chances(self.net) if self.budget.caps else None
        # Such a rule ranks nobody, so a budget thins it evenly.
        prices = np.ones(chances.shape) if self.budget.caps else self.budget.prices(self.costs)
        used = np.maximum(units.weights @ (chances * prices) / units.total, 1e-300)
        thinned: Floats = chances * np.minimum(
            self.caps / used if self.budget.caps else self.limit / used.sum(), 1
        )
        thinned[:, 0] += 1 - thinned.sum(axis=1)
        return thinned

    @property
    def score(self) -> Floats:
        """Each unit's best predicted net effect over the control."""
        return np.asarray(self.net[:, 1:].max(axis=1))

    @property
    def arm(self) -> Ints:
        """The arm that the policy gives each unit, within its budget. A seeded lottery breaks ties."""
        units = self.units
        tickets = np.random.default_rng(self.scores.seed).random(len(units) if self.budget else 0)
        if self.budget and (chances := self.chances) is not None:
            return draw(chances, tickets)
        if self.budget is None or not self._binds:
            return self.choices[0].arm
        ladder = Ladder.build(self.net, self.budget.prices(self.costs))
        return ladder.arms(
            ladder.within(self._predicted_limit * units.total * (1 + 1e-12), tickets, units.weights)
        )

    @property
    def ranking(self) -> Ranking:
        """The units by score or, under a spend budget, by gain per cost. All metrics share its one sort."""
        key = "ranking", self.price
        if key not in self._cache:
            self._cache[key] = self._build_ranking()
        return cast(Ranking, self._cache[key])

    def _build_ranking(self) -> Ranking:
        return Ranking(self.units, *self.steps(), self.price)

    @property
    def _predicted_limit(self) -> float:
        """The `limit`, in terms of the prices that follow from `costs`."""
        return self.limit

    def under(self, by_arm: ByArm) -> Quantity:
        if self.choices[0].chances is not None:
            return self.mean(self.by_unit(by_arm))
        if (chances := self.chances) is not None:
            # The prices are estimated too: a unit that takes a place pushes out one at the margin.
            marginal = self._prices.marginal_values(self.net, by_arm.matrix, self.units.weights)
            value = self.mean(np.vecdot(chances, by_arm.matrix)).value
            return self.quantity(value, np.vecdot(chances, by_arm.matrix - marginal))
        if self._binds:
            return by_arm.mean(0) + self.ranking.top(by_arm, self.limit)
        if by_arm not in self._cache:
            self._cache[by_arm] = by_arm.mean_under(self.choices[0].arm)
        return cast(Quantity, self._cache[by_arm])

    def by_unit(self, by_arm: ByArm) -> Floats:
        chances, choice = self.chances, self.choices[0]
        if chances is None:
            return pick(by_arm.matrix, self.arm)
        if choice.logged is None or (self.budget and not np.allclose(chances, np.asarray(choice.chances))):
            return np.asarray(np.vecdot(chances, by_arm.matrix))
        return self._as_logged(by_arm)

    def _as_logged(self, by_arm: ByArm) -> Floats:
        if by_arm not in self.units.measured:
            return pick(by_arm.matrix, self.choices[0].arm)
        return self.units.take(np.asarray(self.whole.choices[0].logged)[:, self.units.measured.index(by_arm)])

    @property
    def _prices(self) -> Prices:
        if self.budget not in self._cache:
            self._cache[self.budget] = Prices.clearing(self.net, self.caps, self.units.weights)
        return cast(Prices, self._cache[self.budget])

    def at_random(self, share_of: Callable[[ByArm], Quantity | float]) -> Quantity:
        """The utility gained over the control if each arm went to a random share of the units.

        Parameters
        ----------
        share_of
            Gives an arm's share from its entry in `units.receives`.

        Returns
        -------
        Quantity
        """
        units = self.units
        gains = (
            units.effect(units.utility, at) * share_of(arm) for at, arm in enumerate(units.receives) if at
        )
        return sum(gains, Quantity(0.0))

    def predicted_gain(self, arm: int) -> Floats | None:
        versus = np.where(np.isfinite(self.net[:, arm]), self.net[:, arm], 0)
        return self.net.max(axis=1) - versus if self.ranks else None

    @property
    def _binds(self) -> bool:
        """Whether the budget keeps the policy from a step that it would take."""
        return self.budget is not None and self.limit < self.ranking.wanted

    def steps(self) -> tuple[Floats, Ints]:
        """The steps by which a growing budget moves units to dearer arms.

        Returns
        -------
        tuple of ndarray
            Each step's gain per price and its arm, with a column for each unit.
        """
        spends = self.price is not self.units.treated
        if not spends:
            return steps_by_score(self.net)
        return steps_by_return(self.net, np.maximum(self.costs - self.costs[:, :1], 0.0))

    def on(self, units: Units, fold: int | None = None) -> Self:
        if fold is None or self.by_fold is None:
            return super().on(units)
        costs = self.choices[0].costs
        choice = replace(
            Choice.best_of(self.by_fold[fold]), costs=None if costs is None else units.take(costs)
        )
        return replace(self, units=units, choices=(choice,), _whole=self, _cache={})

    @property
    def is_constant(self) -> bool:
        if "constant" not in self._cache:
            score, folds = self.score, self.units.take(self.scores.folds)
            by_fold = (score[(folds == fold) & (score > -np.inf)] for fold in range(folds.max() + 1))
            self._cache["constant"] = all((own == own[:1]).all() for own in by_fold)
        return self._cache["constant"] and all(each.is_constant for each in self.repeats)

    def _with_one_arm(self, arm: int, ranked: bool) -> Self:
        allowed, by_fold = self.scores.allowed, None
        if ranked and self.by_fold is not None:
            by_fold = np.array(
                [to_constant_gains(net, arm, allowed[self.scores.probe]) for net in self.by_fold]
            )
        net = to_constant_gains(self.net if ranked else np.broadcast_to(0.0, allowed.shape), arm, allowed)
        choice = replace(Choice.best_of(net), costs=self.choices[0].costs)
        return replace(self, choices=(choice,), by_fold=by_fold, uncapped=None, rules=None, _cache={})

    def for_budget(self, budget: Budget | None) -> Self:
        return self.uncapped if budget is not None and self.uncapped else self

    def on_noise(self, units: Units) -> Self:
        choices, uncapped = (
            (replace(self.choices[0], logged=None),),
            self.uncapped and self.uncapped.on_noise(units),
        )
        return replace(self, units=units, choices=choices, uncapped=uncapped, _cache={})
