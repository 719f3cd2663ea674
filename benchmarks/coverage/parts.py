"""Learners and nuisance models that fit in microseconds, so that a study can be repeated often."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from sklearn.tree import ExtraTreeRegressor

import itrplatform as itr


def _with_intercept(values):
    return np.column_stack([np.ones(len(values)), values])


def _ridge(values, target, weights, penalty):
    design = _with_intercept(values)
    weighted = design.T * weights
    shrink = np.diag([1e-9] + [penalty] * values.shape[1])
    return Line(np.linalg.solve(weighted @ design + shrink, weighted @ target))


def _effect_scores(decision):
    return decision.gamma[:, 1:] - decision.gamma[:, :1]


@dataclass(frozen=True)
class Line:
    coefficients: np.ndarray

    def predict(self, values):
        return self.coefficients[0] + values @ self.coefficients[1:]

    effects = predict


class LeastSquares(itr.Model):
    def fit(self, examples, seed):
        return _ridge(examples.features.values, examples.target, examples.weights, 1.0)


class Logistic(itr.PropensityModel):
    def probabilities(self, training, new, seed):
        design = _with_intercept(training.features.values)
        coefficients = np.zeros(design.shape[1])
        for _ in range(5):
            chance = expit(design @ coefficients)
            curvature = (design.T * chance * (1 - chance)) @ design
            coefficients += np.linalg.solve(curvature, design.T @ (training.arm - chance))
        chance = expit(Line(coefficients).predict(new.features.values))
        return np.column_stack([1 - chance, chance])


class Ridge(itr.Learner):
    """Stable: a line through the doubly robust scores, on some or all features."""

    columns: tuple[int, ...] = (0, 1, 2)

    def fit(self, decision, seed):
        values = decision.features.values * np.isin(np.arange(3), self.columns)
        return _ridge(values, _effect_scores(decision), decision.weights, 10.0)


@dataclass(frozen=True)
class Leaves:
    tree: ExtraTreeRegressor

    def effects(self, values):
        return self.tree.tree_.predict(np.ascontiguousarray(values, np.float32)).reshape(len(values), -1)


class Tree(itr.Learner):
    """Unstable: one unpruned tree with random cut points."""

    depth: int = 5

    def fit(self, decision, seed):
        tree = ExtraTreeRegressor(max_depth=self.depth, min_samples_leaf=10, random_state=seed)
        values = np.ascontiguousarray(decision.features.values, np.float32)
        return Leaves(tree.fit(values, _effect_scores(decision), decision.weights, check_input=False))


LEARNERS = {"ridge": Ridge(), "tree": Tree(), "constant": Ridge(columns=())}
