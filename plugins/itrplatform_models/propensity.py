"""Propensity models: the design's own, or a base model for each arm against the rest."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from itrplatform import Assignments, Examples, Floats, Model, Predictor, PropensityModel

from .blend import Blend
from .linear import Linear
from .trees import LightGBM, RandomForest

_SMALLEST = 1e-6


class ByDesign(PropensityModel):
    """The probabilities that the study states, or else each arm's share of the unit's stratum."""

    name = "design"
    estimated = False

    def probabilities(self, training: Assignments, new: Assignments, seed: int) -> Floats:
        return new.design


@dataclass(frozen=True)
class ArmChances:
    """A model of each arm against the rest. Two arms need only one."""

    predictors: tuple[Predictor, ...]

    def probabilities(self, new: Assignments) -> Floats:
        chances = np.column_stack([each.predict(new.features.values) for each in self.predictors])
        chances = chances.clip(_SMALLEST, 1 - _SMALLEST)
        if len(self.predictors) == 1:
            return np.hstack([1 - chances, chances])
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))


class EachArm(PropensityModel):
    base: ClassVar[Model]

    def fit(self, training: Assignments, seed: int) -> ArmChances:
        def fit_arm(arm: int) -> Predictor:
            received = (training.arm == arm).astype(float)
            return self.base.fit(
                Examples(training.features, received, training.weights, training.clusters), seed
            )

        return ArmChances(tuple(map(fit_arm, [1] if training.arms == 2 else range(training.arms))))


class Logistic(EachArm):
    """Logistic regression, with a ridge penalty chosen by cross-validation."""

    name = "logistic"
    base = Linear()


class Forest(EachArm):
    """A random forest whose leaf size is tuned."""

    name = "random_forest"
    base = RandomForest()


class Boosted(EachArm):
    """Boosted trees, stopped early."""

    name = "lightgbm"
    base = LightGBM()


class Blended(EachArm):
    """The `blend` base model, on the log-odds scale."""

    name = "blend"
    base = Blend()
