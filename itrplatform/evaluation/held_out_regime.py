"""A regime, on units that it has not seen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.errors import ItrError
from itrplatform.evaluation.held_out import Choice, HeldOut, PredictedEffect
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import ByArm, Units
from itrplatform.scores.few_events import noise_values


@dataclass(frozen=True, eq=False, kw_only=True)
class HeldOutRegime(HeldOut):
    """A rule for each of several decisions. It takes no budget.

    Attributes
    ----------
    values
        Each unit's doubly robust score of utility under the regime.
    spend
        Each unit's unbiased score of the total cost under it.
    guardrails
        The same of each guardrail, a column each.
    predicted_gains
        For a learned regime, the utility that its models predict over each fixed sequence.
    """

    values: Floats
    spend: Floats
    guardrails: Floats | None = None
    predicted_gains: Floats | None = None

    def under(self, by_arm: ByArm) -> Quantity:
        return self.mean(self.by_unit(by_arm))

    def by_unit(self, by_arm: ByArm) -> Floats:
        if by_arm not in self.units.measured:
            raise ItrError("A regime has scores only of its utility, its costs and the guardrails.")
        own = self.values, self.spend, *(() if self.guardrails is None else self.guardrails.T)
        return own[self.units.measured.index(by_arm)]

    def predicted_gain(self, arm: int) -> Floats | None:
        return None if self.predicted_gains is None else self.predicted_gains[:, arm]

    def predicted_effects(self) -> Iterator[PredictedEffect]:
        scores, gains = self.scores, self.whole.predicted_gains
        yield from super().predicted_effects()
        if gains is not None and self.choices[0].effects is None:
            # A static regime predicts the effect of each whole sequence.
            fixed = list(map(scores.arms_under, range(len(scores.arms))))
            costs = np.average(scores.costs, axis=0, weights=scores.weights)
            for arm in range(1, len(fixed)):
                effect = (gains[:, 0] - gains[:, arm] + costs[arm] - costs[0]) / scores.outcome_value
                yield PredictedEffect(effect, 0, (fixed[arm], fixed[0]), (scores.arms[arm], scores.arms[0]))

    def on(self, units: Units, fold: int | None = None) -> Self:
        arrays = {name: getattr(self, name) for name in ("values", "spend", "guardrails", "predicted_gains")}
        own: dict[str, Any] = {name: units.take(each) for name, each in arrays.items() if each is not None}
        if fold is not None and self.by_fold is not None:
            own |= {"values": self.by_fold[fold, :, 0], "guardrails": self.by_fold[fold, :, 1:]}
        return replace(super().on(units), **own)

    def on_noise(self, units: Units) -> Self:
        arms = [choice.arm for choice in self.choices]
        guardrails = self.guardrails
        if guardrails is not None and guardrails.size:
            columns = zip(self.scores.guardrails, guardrails.T, strict=True)
            guardrails = np.column_stack(
                [noise_values(self.scores, each, arms, key) for key, each in columns]
            )
        values = noise_values(self.scores, self.values, arms, None)
        return replace(self, units=units, values=values, guardrails=guardrails)

    def _with_one_arm(self, arm: int, ranked: bool) -> Self:
        scores = self.scores
        given = zip(self.choices, scores.arms_under(arm), strict=True)
        choices = tuple(Choice(np.where(choice.arm < 0, -1, own)) for choice, own in given)
        values, spend = scores.gamma[:, arm], scores.costs[:, arm]
        guardrails = (
            np.array([each[:, arm] for each in scores.guardrails.values()]).reshape(-1, len(values)).T
        )
        return replace(
            self,
            choices=choices,
            values=values,
            spend=spend,
            guardrails=guardrails,
            by_fold=None,
            predicted_gains=None,
        )
