"""Meta-learners: ways to estimate effects with any base model."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from itrplatform import (
    ArmPredictor,
    Column,
    Decision,
    EffectModel,
    Examples,
    Features,
    Learner,
    Model,
    ModelOption,
    Predictor,
)

from .contrasts import examples_of, received, residual_contrast, residuals_of, score_contrast
from .fitted import Differences, Effects, Mixture, ModelOfAllArms


class MetaLearner(Learner):
    model: ModelOption = "blend"  # type: ignore[assignment]
    """The base model: a name, a name with options, or a scikit-learn estimator."""


class EffectRegression(MetaLearner):
    def fit(self, decision: Decision, seed: int) -> Effects:
        arms = range(1, decision.arms)
        return Effects(tuple(self.fit_effect(decision, arm, seed) for arm in arms), decision.binary)

    @abstractmethod
    def fit_effect(self, decision: Decision, arm: int, seed: int) -> Predictor: ...


class TransformedOutcome(EffectRegression):
    """Regresses the outcome, weighted by inverse propensities. It needs no outcome model."""

    name = "transformed_outcome"
    uses_only_scores = True
    uses_outcome_model = False

    def fit_effect(self, decision: Decision, arm: int, seed: int) -> Predictor:
        return self.model.fit(score_contrast(decision, decision.transformed, arm), seed)


class DRLearner(EffectRegression):
    """Regresses the difference of doubly robust scores."""

    name = "dr"
    uses_only_scores = True

    def fit_effect(self, decision: Decision, arm: int, seed: int) -> Predictor:
        return self.model.fit(score_contrast(decision, decision.gamma, arm), seed)


class RLearner(EffectRegression):
    """Regresses the outcome's residual on the treatment's, which weighs units by their overlap."""

    name = "r"

    def fit_effect(self, decision: Decision, arm: int, seed: int) -> Predictor:
        return self.model.fit(residual_contrast(decision, arm, residuals_of(decision)), seed)


class XLearner(EffectRegression):
    """Imputes each unit's other outcome, regresses the differences in each arm, and averages the two."""

    name = "x"

    def fit_effect(self, decision: Decision, arm: int, seed: int) -> Predictor:
        treated, control = decision.arm == arm, decision.arm == 0
        imputed = np.where(
            treated, decision.outcome - decision.mu[:, 0], decision.mu[:, arm] - decision.outcome
        )
        examples = examples_of(decision, imputed)
        if decision.adjustment is not decision.features:
            # Given only the rule's features, the arms differ in their confounders.
            examples = replace(examples, weights=decision.weights / received(decision, decision.propensity))
        share = float(treated.sum() / (treated | control).sum())
        # The smaller arm counts for more, because its differences rest on the model of the larger one.
        return Mixture(0.0, (1 - share, share), self.model.fit_each(examples, (treated, control), seed))


class OutcomeRegression(MetaLearner):
    uses_outcome_model = False

    effect_model: ModelOption = "blend"  # type: ignore[assignment]
    """With confounders or strata, regresses the estimated effects on the features that a rule may use."""

    def fit(self, decision: Decision, seed: int) -> EffectModel:
        examples = Examples(decision.adjustment, decision.outcome, decision.weights, decision.clusters)
        differences = Differences(self.fit_outcomes(examples, decision, seed), decision.binary)
        if decision.adjustment is decision.features:
            return differences
        effects = differences.effects(decision.adjustment.values)
        return Effects(
            tuple(self.effect_model.fit(examples_of(decision, effect), seed) for effect in effects.T),
            decision.binary,
        )

    @abstractmethod
    def fit_outcomes(self, examples: Examples, decision: Decision, seed: int) -> ArmPredictor: ...


class SLearner(OutcomeRegression):
    """One outcome model with the arm as a feature."""

    name = "s"

    def fit_outcomes(self, examples: Examples, decision: Decision, seed: int) -> ArmPredictor:
        values = examples.features.values
        features = Features(
            np.column_stack([values, decision.arm.astype(values.dtype)]),
            (*examples.features.columns, Column(name="arm", kind="arm")),
        )
        return ModelOfAllArms(self.model.fit(replace(examples, features=features), seed), decision.arms)


class TLearner(OutcomeRegression):
    """A separate outcome model for each arm."""

    name = "t"

    def fit_outcomes(self, examples: Examples, decision: Decision, seed: int) -> ArmPredictor:
        # The base class's way, since a model may override it to share strength between arms.
        return Model.fit_by_arm(self.model, examples, decision.arm, decision.arms, seed)
