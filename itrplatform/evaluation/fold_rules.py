"""The fitted rules behind a held-out policy."""

from dataclasses import dataclass
from typing import cast

from itrplatform.arrays import Floats, Ints
from itrplatform.policy.rule import FittedRule
from itrplatform.table.encoder import Features


@dataclass(frozen=True)
class FoldRules:
    """What a metric can ask of a policy's rules, besides their choices.

    Attributes
    ----------
    features
        Of all held-out units, as the rules read them.
    fitted
        A rule for each fold, or one for all units.
    outcome_value
        The utility of one outcome unit, where the rules were learned.
    in_sample
        Whether the one rule learned from these very units.
    """

    features: Features
    fitted: tuple[FittedRule, ...]
    outcome_value: float
    in_sample: bool = False

    def effects(self, values: Floats, fold: int) -> Floats:
        """What one rule predicts, in the outcome's units. Only a policy that `ranks` predicts effects.

        Parameters
        ----------
        values
            Any rows of features.
        fold
            Whose rule to ask.

        Returns
        -------
        ndarray
            A column for each arm but the control.
        """
        return cast(Floats, self.fitted[fold].gains(values)) / self.outcome_value

    def leaves(self) -> tuple[Ints, dict[str, int]] | None:
        """If there is one rule and it is a tree: each unit's leaf, and each leaf's depth by its conditions.

        Returns
        -------
        tuple or None
        """
        return None if self.fitted[1:] else self.fitted[0].leaves(self.features)
