"""The doubly robust scorer, and the backward recursion that takes any scorer through several stages.

A unit's score for an arm is unbiased for its outcome under that arm, whichever arm it got. With several
stages, the score of the later stages takes the place of the outcome at the earlier one. `docs/regimes.md` has
the formula.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar, Self

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints, Rows
from itrplatform.crossfit.folds import Split
from itrplatform.crossfit.models import Predict, fit_lines_by_arm
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.learn.learner import doubly_robust
from itrplatform.learn.model import Examples, Model
from itrplatform.scores.groups import impute_block_levels, predict_stratum_levels
from itrplatform.study.missingness import list_auxiliary_outcomes
from itrplatform.study.outcomes import OutcomeKey
from itrplatform.study.sample import Sample, StageSample


@dataclass(frozen=True)
class Scorer:
    """Scores outcomes on one split. A subclass overrides any of its first four methods.

    Every learner trains on its `outcomes`, and one that reads `Decision.gamma` also on its `formula`.
    """

    nuisances: Nuisances

    uses_outcome_model: ClassVar[bool] = True

    @classmethod
    def outcomes(cls, sample: Sample) -> dict[OutcomeKey, Floats]:
        """What the arms are compared on, a number a unit: utility under None, and each guardrail by name.

        Outcome models are fitted to these. They are NaN for a unit that dropped out. Each may depend only on
        the unit's own row, since other rows include the test fold's.
        """
        return {key: each.values for key, each in sample.outcomes.items()} | {None: sample.utility}

    def baseline(self, step: Step) -> Floats:
        """What residuals are taken around, a column an arm."""
        sample = self.sample
        is_adjustable = (
            self.nuisances.for_evaluation and sample.design.is_exchangeable and len(sample.stages) == 1
        )
        if sample.strata is None or not is_adjustable:
            return step.expected
        is_held_out = np.zeros(len(sample), bool)
        is_held_out[self.nuisances.folds.held_out] = True
        residuals = step.future - pick(step.expected, step.stage.arm)
        levels = predict_stratum_levels(
            residuals, sample.strata, step.stage.arm, sample.clusters, is_held_out
        )
        return step.expected + levels[:, None].astype(step.expected.dtype)

    def uncensored(self, step: Step) -> Floats:
        """The step's `future`, completed for dropouts by doubly robust inverse-censoring weighting."""
        stage, nuisances, number = step.stage, self.nuisances, step.number
        if not stage.has_dropout:
            return step.future
        ineligible = stage.uncensored & (stage.arm < 0)
        among = ineligible if (ineligible & nuisances.training).any() else stage.uncensored
        guess = np.where(
            stage.arm < 0, self.training_mean(step.future, among), pick(step.baseline, stage.arm)
        )
        weight = nuisances.censoring_weight(number, step.outcome)
        if number == len(self.sample.stages) - 1:
            guess, weight = self._improve_imputation(step, guess, weight)
        completed: Floats = guess + weight * np.nan_to_num(step.future - guess)
        after = self.sample.stages[number + 1 : number + 2]
        if self.uses_outcome_model and after and (after[0].history_seen != after[0].at_risk).any():
            # Some dropouts left after the next stage's features were recorded. Those improve the guess.
            regression = partial(_fit_on_history, nuisances.outcome_model, number + 1, step.future)
            better = nuisances.cross_fit(regression)[:, 0]
            completed += (nuisances.history_weight(number) - weight) * (better - guess)
        return completed

    def _improve_imputation(self, step: Step, guess: Floats, weight: Floats) -> tuple[Floats, Floats]:
        """Return `guess` corrected by the unit's complete outcomes and by its block, with its `weight`."""
        sample = self.sample
        stage = step.stage
        if auxiliaries := list_auxiliary_outcomes(sample, step.outcome):
            weights = sample.weights * self.nuisances.training * weight
            lines = fit_lines_by_arm(step.future - guess, auxiliaries, stage.arm + 1, weights)[stage.arm + 1]
            guess = guess + lines[:, 0] + np.vecdot(lines[:, 1:], np.column_stack(auxiliaries))
        if sample.blocks is None:
            return guess, weight
        level, weight = impute_block_levels(
            step.future - guess, weight, sample.blocks, stage.arm, self.nuisances.training
        )
        return guess + level, weight

    @staticmethod
    def formula(baseline: Floats, arm: Ints, outcome: Floats, propensity: Floats) -> Floats:
        """Each unit's score under each arm. `baseline` and `propensity` have a column an arm."""
        return doubly_robust(baseline, arm, outcome, propensity)

    @property
    def sample(self) -> Sample:
        return self.nuisances.sample

    def on(self, split: Split, for_evaluation: bool = False) -> Self:
        """This scorer with the nuisance models of another split."""
        return replace(self, nuisances=replace(self.nuisances, split=split, for_evaluation=for_evaluation))

    def last_step(self, outcome: str | None = None, gross: bool = False) -> Step:
        """Where the recursion starts. `gross` leaves costs out, as they always are for a guardrail."""
        future = self.nuisances.outcome(outcome)
        return Step(self, len(self.sample.stages) - 1, future, outcome, gross or outcome is not None)

    def training_mean(self, values: Floats, among: Flags) -> float:
        rows = among & self.nuisances.training
        return float(np.average(values[rows], weights=self.sample.weights[rows]))


@dataclass(frozen=True)
class Step:
    """One stage of the recursion, given what is done at the later ones."""

    scorer: Scorer
    number: int
    future: Floats
    """Each unit's score from the next stage on or, at the last stage, its outcome. NaN for those who left."""
    outcome: str | None
    gross: bool

    @cached_property
    def stage(self) -> StageSample:
        """After the last stage, the units that are `uncensored` are those that have this step's outcome."""
        return self.scorer.sample.for_outcome(self.outcome).stages[self.number]

    @cached_property
    def expected(self) -> Floats:
        """The outcome model's prediction of `future` under each arm."""
        return self.scorer.nuisances.expected(self.number, self.future, self.outcome)

    @cached_property
    def baseline(self) -> Floats:
        return self.scorer.baseline(self)

    @cached_property
    def uncensored(self) -> Floats:
        return self.scorer.uncensored(self)

    @cached_property
    def gamma(self) -> Floats:
        """Each unit's score under each arm, after its cost. An ineligible unit has `future` under all."""
        stage, propensity = self.stage, self.scorer.nuisances.scoring_propensity(self.number)
        rows: Rows = slice(None) if stage.arm.min() >= 0 else stage.arm >= 0
        gamma = np.tile(np.where(stage.at_risk, self.uncensored, np.nan)[:, None], stage.arms)
        gamma[rows] = self.scorer.formula(
            self.baseline[rows], stage.arm[rows], self.uncensored[rows], propensity[rows]
        )
        if not self.gross:
            gamma[rows] -= stage.costs[rows]
        return gamma

    @property
    def residuals(self) -> Floats:
        """What `baseline` leaves unexplained of the completed `future`; NaN for those who left earlier."""
        arm = self.stage.arm
        expected = pick(self.baseline, arm)
        if (ineligible := (arm < 0) & self.stage.uncensored).any():
            expected = np.where(arm < 0, self.future[ineligible].mean(), expected)
        return np.where(self.stage.at_risk, self.uncensored - expected, np.nan)

    def before(self, arm: Ints) -> Step:
        """The previous stage, given that each unit gets `arm` at this one."""
        return replace(self, number=self.number - 1, future=pick(self.gamma, arm))

    def back_to(self, stage: int, arms: Sequence[Ints]) -> list[Step]:
        """The steps from `stage` to this one, each given a regime's later `arms`."""
        steps = [self]
        while steps[0].number > stage:
            steps.insert(0, steps[0].before(arms[steps[0].number]))
        return steps

    def value(self, arms: Sequence[Ints], stage: int = 0) -> Floats:
        """Each unit's score of following a regime from `stage` on. `arms` has an entry for every stage."""
        return pick(self.back_to(stage, arms)[0].gamma, arms[stage])


def pick(by_arm: Floats, arm: Ints) -> Floats:
    """Each row's entry for its own arm."""
    return by_arm[np.arange(len(arm)), arm]


def _fit_on_history(
    model: Model, number: int, target: Floats, sample: Sample, training: Flags, seed: int
) -> Predict:
    """The mean of `target` given a stage's history alone, among the units that faced its decision."""
    stage = sample.stages[number]
    examples = Examples(stage.adjustment, target, sample.weights, sample.clusters)
    predictor = model.fit(examples.take(training & (stage.arm >= 0)), seed)
    return lambda _, new: np.asarray(predictor.predict(stage.adjustment.values[new]), float)[:, None]
