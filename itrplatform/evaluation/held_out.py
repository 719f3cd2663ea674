"""What a metric measures: a policy, on units that it has not seen, under one budget."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from itrplatform.arrays import Floats, Ints, Label, Rows
from itrplatform.evaluation.matching import MATCHING_DRAWS, Matcher, Pairs
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import ByArm, Units
from itrplatform.policy.budget import Budget
from itrplatform.scores.scores import Scores


@dataclass(frozen=True)
class Choice:
    """What a policy would do at one stage, given each unit's observed history."""

    arm: Ints
    """The arm with no budget; -1 where the unit takes no part in the decision."""
    effects: Floats | None = None
    """Over the control, before costs, in the outcome's own units and sign: a column for each other arm."""
    net: Floats | None = None
    """With one decision, the predicted utility over the control: 0 for it, and -inf for an arm ruled out."""
    costs: Floats | None = None
    """What the policy expects each arm to cost, where it predicts what will be `spent`."""
    chances: Floats | None = None
    """For a rule that gives arms by chance, each arm's probability. `arm` is then one draw."""
    logged: Floats | None = None
    """For the policy that gave out the study's arms, what was seen of each of `Units.measured`."""
    gamma: Floats | None = None
    """In a dynamic regime, the scores of each arm at this stage, if the regime is followed afterwards."""

    @classmethod
    def best_of(cls, net: Floats, effects: Floats | None = None) -> Self:
        arm = (net[:, 1] > 0).view(np.int8) if net.shape[1] == 2 else net.argmax(axis=1).astype(np.int16)
        return cls(arm, effects, net)

    @classmethod
    def merged(cls, by_fold: Sequence[Self], merge: Callable[[list[Any]], Any]) -> Self:
        """The choices of all folds as one. An array is kept only if every fold has it."""
        arrays = {name: [vars(choice)[name] for choice in by_fold] for name in vars(by_fold[0])}
        return cls(**{name: merge(own) for name, own in arrays.items() if all(a is not None for a in own)})

    def as_chances(self, arms: int) -> Floats:
        """Each unit's probability of each arm, with no budget."""
        return np.eye(arms)[self.arm] if self.chances is None else self.chances

    def take(self, rows: Rows) -> Self:
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if each is not None})


class PredictedEffect(NamedTuple):
    """Each held-out unit's predicted effect of one choice against another, from some stage on.

    Attributes
    ----------
    values
        In the outcome's own units and sign.
    stage
        Where the two choices part.
    arms
        The two choices: an arm each, or for each a list of arms from that stage on.
    labels
        What the user calls them.
    """

    values: Floats
    stage: int
    arms: tuple[Any, Any]
    labels: tuple[Label, Label]


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOut(ABC):
    """A policy on held-out units. Arrays have a row for each of these units, and arm 0 is the control.

    It is a `HeldOutDecision` or, for a metric that sets `supports_regimes`, may be a `HeldOutRegime`.

    Attributes
    ----------
    name
        The policy's name.
    units
        These units, with their scores, costs and guardrails.
    choices
        For each stage, the units' `arm` with no budget, and their predicted `effects` if there are any.
    by_fold
        What each fold's rule predicts for the probe. None unless the policy is cross-validated.
    repeats
        The same policy under each further division into folds.
    deployed
        The rule that was refitted on all rows, on these same units. It has seen their outcomes, and its
        `choices` keep no `effects`.
    baseline
        A fixed comparator, such as today's policy: others get a gain over it, and it enters no verdict.
    ranks
        Whether it says who comes first, and not only who gets what.
    budget
        The budget at which it is measured.
    limit
        What that budget allows on the average unit.
    """

    name: str
    units: Units
    choices: tuple[Choice, ...]
    by_fold: Floats | None = None
    repeats: tuple[Self, ...] = ()
    deployed: Self | None = None
    baseline: bool = False
    ranks: bool = False
    budget: Budget | None = None
    limit: float = np.inf
    _whole: Self | None = None
    _cache: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def scores(self) -> Scores:
        """The whole study's held-out scores. `units.take` selects these units' rows from its arrays."""
        return self.units.scores

    @property
    def whole(self) -> Self:
        """This policy on all held-out units, for a figure that must be the same in every fold."""
        return self if self._whole is None else replace(self._whole, budget=self.budget, limit=self.limit)

    @property
    def in_every_repeat(self) -> list[Self]:
        """This policy, followed by its `repeats`."""
        return [self, *self.repeats]

    @property
    def gamma(self) -> Floats:
        """Doubly robust scores of utility, a column an arm. With stages, a column a fixed sequence."""
        return self.units.utility.matrix

    def mean(self, values: ArrayLike) -> Quantity:
        """The weighted mean over these units, with its error.

        Parameters
        ----------
        values
            One number a unit.

        Returns
        -------
        Quantity
        """
        return self.units.mean(values)

    def quantity(self, value: float, influence: ArrayLike) -> Quantity:
        """A statistic that is not a mean, with its error.

        Parameters
        ----------
        value
            The statistic on these units.
        influence
            Each unit's influence value.

        Returns
        -------
        Quantity
        """
        return Quantity(value, self.units.mean(influence).terms)

    def value(self) -> Quantity:
        """The mean utility under the policy, within its budget.

        Returns
        -------
        Quantity
        """
        return self.under(self.units.utility)

    @abstractmethod
    def under(self, by_arm: ByArm) -> Quantity:
        """The mean of something under the arms that the policy gives, within its budget.

        Parameters
        ----------
        by_arm
            Something that each unit would have under each arm, such as `units.utility`.

        Returns
        -------
        Quantity
        """

    @abstractmethod
    def by_unit(self, by_arm: ByArm) -> Floats:
        """Each unit's part in `under`. A budget's threshold counts as fixed.

        Parameters
        ----------
        by_arm
            Something that each unit would have under each arm, such as `units.utility`.

        Returns
        -------
        ndarray
        """

    def one_for_all(self, by_arm: ByArm, arm: int, otherwise: int = 0, *further: int) -> Quantity:
        """The mean of something if everyone got one arm or, under a budget, as many as it affords.

        Parameters
        ----------
        by_arm
            Something that each unit would have under each arm, such as `units.utility`.
        arm
            An arm's position; 0 is the control.
        otherwise
            The arm of those whom the budget leaves out.
        *further
            With a cap for each arm, the arms of those who are still left, in turn.

        Returns
        -------
        Quantity
        """
        if self.budget is None:
            return by_arm.mean(arm)
        if self.budget.caps:
            mean, left = by_arm.mean(0), Quantity(1.0)
            for each in filter(None, (arm, otherwise, *further)):
                reach = self.units.treated.mean(each)
                share = self.caps[each] / reach if self.caps[each] < left.value * reach.value else left
                mean, left = mean + share * (by_arm.mean(each) - by_arm.mean(0)), left - share
            return mean
        most = self._get_mean_price(arm)
        least = self._get_mean_price(otherwise)
        if most.value <= self.limit:
            return by_arm.mean(arm)
        share = (self.limit - least) / (most - least) if least.value < self.limit else 0.0
        return by_arm.mean(otherwise) + share * (by_arm.mean(arm) - by_arm.mean(otherwise))

    def _get_mean_price(self, arm: int) -> Quantity:
        return self.price.mean(arm)

    @property
    def has_known_costs(self) -> bool:
        """Whether the costs were known before treatment. If not, they are an outcome."""
        return True

    @property
    def caps(self) -> Floats:
        """The share of the units that the budget allows each arm by itself; infinite if it sets none."""
        caps = self.budget.by_arm(self.scores.arms) * self.limit if self.budget and self.budget.caps else None
        return np.full(len(self.scores.arms), np.inf) if caps is None else caps

    @property
    def price(self) -> ByArm:
        """How much of the budget each arm uses."""
        return self.units.spend if self.budget and self.budget.kind == "spend" else self.units.treated

    @abstractmethod
    def predicted_gain(self, arm: int) -> Floats | None:
        """The utility that the policy's models expect it to gain over one arm, or one fixed sequence.

        Parameters
        ----------
        arm
            An arm's position; 0 is the control.

        Returns
        -------
        ndarray or None
            One number a unit; None if the policy predicts no effects.
        """

    def predicted_effects(self) -> Iterator[PredictedEffect]:
        """The effects that the policy predicts, for all held-out units: one for each stage and arm.

        Returns
        -------
        iterator of PredictedEffect
        """
        for number, (stage, choice) in enumerate(zip(self.scores.stages, self.whole.choices, strict=True)):
            for arm, effect in enumerate(() if choice.effects is None else choice.effects.T, start=1):
                allowed = (
                    np.ones((1, len(stage.arms)), bool)
                    if stage.allowed is None
                    else stage.allowed[stage.arm >= 0]
                )
                if (compared := allowed[allowed[:, arm] & (allowed.argmax(axis=1) != arm)]).size:
                    versus = " or ".join(str(stage.arms[each]) for each in np.unique(compared.argmax(axis=1)))
                    labels = stage.arms[arm], stage.arms[0] if compared[:, 0].all() else versus
                    yield PredictedEffect(effect, number, (arm, 0), labels)

    def matched_pairs(self, effect: PredictedEffect, draws: int = MATCHING_DRAWS) -> Pairs:
        """Pair units that followed one of an effect's two choices with similar ones that followed the other.

        Parameters
        ----------
        effect
            One of `predicted_effects`.
        draws
            The most pairs to form.

        Returns
        -------
        Pairs
        """
        return Matcher(self.scores, effect.stage, draws).between(*effect.arms)

    # The rest is how the core moves a policy between folds and budgets. A metric has no need of it.

    def on(self, units: Units, fold: int | None = None) -> Self:
        """This policy on some of its units.

        Parameters
        ----------
        units
            One fold, the probe or all.
        fold
            On the probe, the fold whose rule to apply.

        Returns
        -------
        HeldOut
        """
        choices = tuple(choice.take(units.rows) for choice in self.choices)
        return replace(self, units=units, choices=choices, _whole=self, _cache={})

    def at_budget(self, budget: Budget | None, population: int) -> Self:
        """Return this policy under a budget.

        Parameters
        ----------
        budget
            The budget, or None for no limit.
        population
            The number of units that a count or a spend is for.
        """
        return replace(self, budget=budget, limit=self.get_limit(budget, population) if budget else np.inf)

    def get_limit(self, budget: Budget, population: int) -> float:
        """Return what a budget allows on the average unit, beyond what the control uses.

        Parameters
        ----------
        budget
            The budget.
        population
            The number of units that a count or a spend is for.
        """
        limit = budget.per_unit(population)
        if budget.kind != "spend":
            return limit
        committed = np.average(budget.get_committed(self.scores.costs), weights=self.scores.weights)
        return budget.subtract_committed(limit, float(committed))

    def get_committed(self, budget: Budget, population: int) -> float | None:
        """Return `Threshold.committed` for the deployed policy, or None if its predicted costs suffice.

        Parameters
        ----------
        budget
            The budget.
        population
            The number of units that a count or a spend is for.
        """
        return None

    def with_deployed(self, deployed: Any) -> Self:
        """Return this policy with its `deployed` form.

        Parameters
        ----------
        deployed
            The rule that was refitted on all rows, on the same units.
        """
        return replace(self, deployed=deployed)

    def for_budget(self, budget: Budget | None) -> Self:
        """What is measured at a budget: the policy without any budget that it stores.

        Parameters
        ----------
        budget
            The budget, or None for the policy as it is.

        Returns
        -------
        HeldOut
        """
        return self

    def for_everyone(self, name: str, arm: int, ranked: bool) -> Self:
        """The policy that gives all these units one arm, or one fixed sequence.

        Parameters
        ----------
        name
            What to call it.
        arm
            The arm's position.
        ranked
            Whether a budget goes first to the units that this policy ranks highest, and not by lottery.

        Returns
        -------
        HeldOut
        """
        first, *later = (each._with_one_arm(arm, ranked) for each in self.in_every_repeat)
        deployed = self.deployed and self.deployed.for_everyone(name, arm, ranked)
        return replace(first, name=name, repeats=tuple(later), deployed=deployed, baseline=False, _cache={})

    @property
    def is_constant(self) -> bool:
        """Whether no fold's rule tells any two units apart by their score."""
        return False

    @abstractmethod
    def _with_one_arm(self, arm: int, ranked: bool) -> Self: ...

    @abstractmethod
    def on_noise(self, units: Units) -> Self:
        """This policy on scores that are pure noise, which set a floor under its variance.

        Parameters
        ----------
        units
            The same units, with those scores.

        Returns
        -------
        HeldOut
        """
