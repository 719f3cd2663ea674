"""What evaluation starts from: the held-out units, and their score under each arm.

Utility is `value * outcome - cost`, with the outcome negated under `minimize`, so larger is always better.
Matrices have a row for each unit and a column for each arm, the control first.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.scores.sequences import following_weight
from itrplatform.study.schema import FixedSequence
from itrplatform.study.sequences import every_sequence, first_allowed
from itrplatform.table.encoder import Features

_MAX_RELATIVE_ERROR = 0.1
"""Of the control mean of an outcome that can be negative. Beyond it, a lift is mostly noise."""


@dataclass(frozen=True)
class ObservedStage:
    """One decision as it was observed. A study with a single decision has one."""

    arms: tuple[Label, ...]
    arm: Ints
    """The arm received; -1 for a unit that was not eligible or had dropped out."""
    features: Features
    adjustment: Features
    """The features followed by confounders and strata."""
    propensity: Floats
    """As used in the scores: estimates are clipped. With a target, each unit's are rescaled together."""
    followed: Floats
    """The inverse probability of staying in the study and following one common later regime; 0 if not."""
    censoring_weight: Floats | float = 1.0
    """The inverse probability of staying in the study after this stage; 0 for those who left."""
    allowed: Flags | None = None
    """Which arms each unit may get, unless that is all."""

    def following(self, arm: Ints | int) -> Floats:
        """The inverse probability of receiving `arm` at this stage and staying on; 0 if not."""
        return following_weight(self.arm, arm, self.propensity) * self.censoring_weight


@dataclass(frozen=True)
class Scores:
    """All held-out units. With several stages, the arms are the fixed sequences.

    Attributes
    ----------
    arms
        The labels of the columns, the control first.
    gamma
        Scores of utility. An arm that the unit is not allowed has the control's score.
    outcome
        What the scorer compares arms on, in the user's units and sign; NaN after dropout.
    costs
        What each arm would cost each unit, with the scores of what it adds to any `spent`.
    allowed
        Which arms each unit may get.
    weights
        Sampling weights, times any `target_weights`, with mean 1.
    clusters
        Each unit's cluster, from 0.
    folds
        Which fold's rule judges the unit, from 0. All 0 with one holdout or only fixed rules.
    probe
        The units to which every fold's rule is applied: all, or a sample of whole clusters.
    stages
        Each decision as it was observed.
    outcome_name
        The outcome's column.
    outcome_value
        The utility of one outcome unit: `value`, negative under `minimize`.
    guardrails
        Scores of other outcomes, in their own units and sign.
    assumption
        A clause for the verdict, such as ", assuming no unmeasured confounding". Empty in a trial.
    seed
        The source of all randomness in evaluation.
    floors
        For each outcome that rests on few events (None is utility): the least residual variance, by arm.
    binary
        The outcomes that are only ever 0 or 1 (None is the study's own).
    best_over_repeats
        With several repeats, the `best_arm` of them all together.
    expected
        With one decision, the outcome model's predictions, in the user's units.
    target_weights
        How much each unit counts in the study's `target` population, unless that is all units.
    segments
        The groups to report by: a category for each column of `segments`, NaN for a unit in no group.
    confidence
        The level of intervals.
    value
        Each unit's worth of one outcome unit, if that differs. It multiplies `outcome_value`.
    expected_costs
        Where `costs` are scores of what was spent: what could be expected beforehand.
    take_up
        Scores of whether the treatment was taken up.
    ratios
        For each ratio guardrail, its numerator and denominator among `guardrails`.
    sequences
        With stages, the fixed sequence behind each of `arms`. Read them with `arms_under`.
    batches
        In an adaptive experiment, each unit's batch in order of time.
    batch_weights
        The part of `weights` by which the batches with less exploration count for less.
    """

    arms: tuple[Label, ...]
    gamma: Floats
    outcome: Floats
    costs: Floats
    allowed: Flags
    weights: Floats
    clusters: Ints | None
    folds: Ints
    probe: Ints
    stages: tuple[ObservedStage, ...]
    outcome_name: str = "outcome"
    outcome_value: float = 1.0
    guardrails: Mapping[str, Floats] = field(default_factory=dict)
    assumption: str = ""
    seed: int = 0
    floors: Mapping[str | None, Floats] = field(default_factory=dict)
    binary: tuple[str | None, ...] = ()
    best_over_repeats: int | None = None
    expected: Floats | None = None
    target_weights: Floats | None = None
    segments: Features | None = None
    confidence: float = 0.95
    value: Floats | None = None
    expected_costs: Floats | None = None
    take_up: Floats | None = None
    ratios: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    sequences: tuple[FixedSequence, ...] = ()
    batches: Ints | None = None
    batch_weights: Floats | None = None

    def arms_under(self, choice: int) -> list[Ints]:
        """Every unit's arm at each stage, under a one-for-all choice.

        Parameters
        ----------
        choice
            A position among `arms`.

        Returns
        -------
        list of ndarray
        """
        sequence = (self.sequences or every_sequence([len(stage.arms) for stage in self.stages]))[choice]
        return [
            np.broadcast_to(own[0], len(stage.arm))
            if stage.allowed is None
            else first_allowed(own, stage.allowed)
            for stage, own in zip(self.stages, sequence, strict=True)
        ]

    def supports_lift(self, mean: float, std_error: float) -> bool:
        """Return whether the control's mean outcome is far enough above 0 to divide by.

        Parameters
        ----------
        mean
            The estimated mean.
        std_error
            Its standard error.
        """
        if np.nanmin(self.outcome, initial=0) < 0 and std_error > _MAX_RELATIVE_ERROR * mean:
            return False
        return bool(mean > ndtri((1 + self.confidence) / 2) * np.nan_to_num(std_error))

    @property
    def by_lottery(self) -> bool:
        """Whether chance decided the arms, so that the verdict assumes nothing."""
        return not self.assumption

    @cached_property
    def best_arm(self) -> int:
        """The best one-for-all choice: the arm with the largest mean score."""
        known = self.best_over_repeats
        return int((self.weights @ self.gamma).argmax()) if known is None else known
