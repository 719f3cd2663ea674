"""What the learners return. Saved policies name these classes' fields, which therefore may not be renamed."""

from dataclasses import dataclass

import numpy as np

from itrplatform import ArmPredictor, Flags, Floats, Ints, Predictor, features_read


@dataclass(frozen=True)
class Mixture:
    """A constant plus a weighted sum of predictions."""

    intercept: float
    weights: tuple[float, ...] = ()
    predictors: tuple[Predictor, ...] = ()

    def predict(self, values: Floats) -> Floats:
        total = np.full(len(values), self.intercept)
        for weight, predictor in zip(self.weights, self.predictors, strict=True):
            total += weight * predictor.predict(values)
        return total

    def reads(self, width: int) -> Flags:
        return features_read(width, *self.predictors)


@dataclass(frozen=True)
class OnColumns:
    columns: Ints
    predictor: Predictor

    def predict(self, values: Floats) -> Floats:
        # The positions are in order, so all of them need no copy.
        return self.predictor.predict(
            values if len(self.columns) == values.shape[1] else values[:, self.columns]
        )

    def reads(self, width: int) -> Flags:
        return np.isin(np.arange(width), self.columns[features_read(len(self.columns), self.predictor)])


@dataclass(frozen=True)
class Effects:
    """A regression for the effect of each arm but the control."""

    predictors: tuple[Predictor, ...]
    binary: bool

    def effects(self, values: Floats) -> Floats:
        effects = np.column_stack([predictor.predict(values) for predictor in self.predictors])
        return np.clip(effects, -1, 1) if self.binary else effects

    def reads(self, width: int) -> Flags:
        return features_read(width, *self.predictors)


@dataclass(frozen=True)
class Differences:
    """Effects as differences between expected outcomes."""

    outcomes: ArmPredictor
    binary: bool

    def expected_outcomes(self, values: Floats) -> Floats:
        expected = self.outcomes.predict(values)
        return np.clip(expected, 0, 1) if self.binary else expected

    def effects(self, values: Floats) -> Floats:
        expected = self.expected_outcomes(values)
        return expected[:, 1:] - expected[:, :1]

    def reads(self, width: int) -> Flags:
        return features_read(width, self.outcomes)


@dataclass(frozen=True)
class Stacked:
    """What `auto` saved in release 0.1.0: effect regressions, plus shares of `differences`."""

    regressions: Effects
    differences: Differences
    shares: Floats

    def effects(self, values: Floats) -> Floats:
        effects = self.regressions.effects(values) + self.shares * self.differences.effects(values)
        return np.clip(effects, -1, 1) if self.differences.binary else effects

    def reads(self, width: int) -> Flags:
        return features_read(width, self.regressions, self.differences)


@dataclass(frozen=True)
class ModelOfAllArms:
    """One model whose last feature is the arm."""

    predictor: Predictor
    arms: int

    def predict(self, values: Floats) -> Floats:
        extended = np.pad(values, ((0, 0), (0, 1)))
        expected = np.empty((len(values), self.arms))
        for arm in range(self.arms):
            extended[:, -1] = arm
            expected[:, arm] = self.predictor.predict(extended)
        return expected

    def reads(self, width: int) -> Flags:
        return features_read(width + 1, self.predictor)[:-1]
