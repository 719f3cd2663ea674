"""The policy that assigns one arm, or one fixed sequence of arms, to every unit that is allowed it."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import pandas as pd

from itrplatform import defaults
from itrplatform.arrays import Flags, Floats, Label
from itrplatform.errors import ItrError
from itrplatform.extension.registry import default_registry
from itrplatform.policy.constant_gains import to_constant_gains
from itrplatform.policy.decider import Decider
from itrplatform.policy.policy import Policy
from itrplatform.policy.rule import FittedRule, NoRule, favouring
from itrplatform.study.sequences import first_allowed, sequence_labels


@dataclass(frozen=True)
class _ConstantDecider(Decider):
    """Uses the fitted rule only to rank the units under a budget."""

    @property
    def expected_shares(self) -> tuple[float, ...]:
        return self.spec.threshold.shares if self.spec.threshold else ()

    def _predict(
        self, table: pd.DataFrame, values: Floats, eligible: Flags, allowed: Flags, ranking: bool
    ) -> tuple[Floats, Floats | None, Floats]:
        net, gains, costs = super()._predict(table, values, eligible, allowed, ranking)
        preferred_arms = self.spec.everyone[self.stage]
        if len(self.spec.stages) > 1:
            return favouring(first_allowed(preferred_arms, allowed), None, allowed.shape[1]), gains, costs
        return to_constant_gains(net, preferred_arms[0], allowed), gains, costs

    def _is_unranked(self, ranking: bool) -> bool:
        return not (ranking or self.spec.threshold)


@dataclass(frozen=True, repr=False, eq=False)
class ConstantPolicy(Policy):
    """Assigns the arms in `spec.everyone`. Its `rules` predict effects, and rank the units under a budget."""

    _decider_type: ClassVar[type[Decider]] = _ConstantDecider

    @classmethod
    def from_policy(cls, policy: Policy, arm: Label, name: str) -> Self:
        """Return the policy `name` that assigns `arm`, or that fixed sequence, with `policy`'s effects."""
        spec = policy.spec
        labels = sequence_labels(spec.fixed_sequences, spec.stages) if len(spec.stages) > 1 else policy.arms()
        if arm not in labels:
            raise ItrError.unknown("arm", arm, labels)
        sequence = spec.fixed_sequences[labels.index(arm)]
        return cls(
            spec.model_copy(update={"everyone": sequence, "name": name, "threshold": None}), policy.rules
        )

    def __str__(self) -> str:
        stages = zip(self.spec.stages, self.spec.everyone, strict=True)
        arms = (" or ".join(repr(schema.arms[arm]) for arm in preferred) for schema, preferred in stages)
        recipients = "as many as the budget affords" if self.spec.threshold else "everyone"
        return f"{self!r}\ngive {', then '.join(arms)} to {recipients}"

    def _get_explained_rule(self, stage: int) -> FittedRule:
        rule = self.decider(stage).rule
        if rule.ranks:
            return rule
        sequence = self.spec.everyone
        choice = self.spec.fixed_sequences.index(sequence) if self.spec.is_static else sequence[stage][0]
        return replace(rule, rule=NoRule(choice))

    def _get_sql_rule(self, stage: int) -> Any:
        tree: Any = default_registry().components("learner")[defaults.SQL_LEARNER]
        return tree.single_leaf(self.spec.everyone[stage][0], len(self.arms(stage)))
