"""Penalized linear and logistic regression, cross-validated on each fold's sums of products.

scikit-learn's solvers go back to the rows for each fold and penalty. On 50,000 rows of 20 features, `RidgeCV`
took 10 times as long as this, `LassoCV` 4 times and `LogisticRegressionCV` 30 times, and a run fits dozens.
"""

from abc import abstractmethod

import numpy as np
from pydantic import PositiveFloat

from itrplatform import Examples, Floats, Ints

from .basis import choose_basis
from .fitted import Basis, Line, Sum, blocks
from .pooling import PoolsLevels
from .targets import constant, learnable, linearized, step_length, tuning_folds

_FOLDS = 5
_NEWTON_STEPS = 12
_SETTLED_LOG_ODDS = 0.02
_LASSO_STEPS = 1000


class Penalized(PoolsLevels):
    penalty: PositiveFloat | None = None
    """The penalty on standardized coefficients; chosen by cross-validation if not given."""

    @abstractmethod
    def candidates(self, moments: Floats) -> Floats:
        """The penalties worth trying, strongest first, given each feature's covariance with the target."""

    @abstractmethod
    def path(self, covariance: Floats, moments: Floats, penalties: Floats) -> Floats:
        """The coefficients under each penalty, a column each."""

    def fit_unpooled(self, examples: Examples, seed: int) -> Sum:
        model = constant(examples)
        if not learnable(examples) or not len(basis := choose_basis(examples.features)):
            return model
        fold = tuning_folds(examples.target, examples.clusters, _FOLDS, seed)
        start, log_odds = model.intercept, model.log_odds
        score: Floats = np.full(len(fold), start)
        solution: Floats = np.zeros(1 + len(basis))

        def model_of(solution: Floats) -> Sum:
            return Sum(start + float(solution[0]), (Line(basis, solution[1:]),), log_odds)

        for _ in range(_NEWTON_STEPS):
            best = self._best(_products(basis, linearized(examples, score, log_odds), start, fold))
            if not log_odds:
                return model_of(best)
            proposed = model_of(best).score(examples.features.values)
            step, change = step_length(examples, score, proposed), proposed - score
            solution, score = solution + step * (best - solution), score + step * change
            if np.abs(change).mean() < _SETTLED_LOG_ODDS:
                break
        return model_of(solution)

    def _best(self, products: Floats) -> Floats:
        total = products.sum(axis=0)
        if self.penalty is not None:
            return self._solve(total, np.array([self.penalty]))[:, 0]
        penalties = self.candidates(_centred(total)[1][:-1, -1])
        loss = np.zeros(len(penalties))
        for held_out in products:
            if 0 < held_out[0, 0] < total[0, 0]:
                errors = np.vstack([self._solve(total - held_out, penalties), -np.ones(len(penalties))])
                loss += (errors * (held_out @ errors)).sum(axis=0)
        return self._solve(total, penalties[[loss.argmin()]])[:, 0]

    def _solve(self, products: Floats, penalties: Floats) -> Floats:
        mean, covariance = _centred(products)
        slopes = self.path(covariance[:-1, :-1], covariance[:-1, -1], penalties)
        return np.vstack([mean[-1] - mean[:-1] @ slopes, slopes])


class Linear(Penalized):
    """Ridge regression; logistic for a 0/1 target."""

    name = "linear"

    def candidates(self, moments: Floats) -> Floats:
        return np.geomspace(1e3, 1e-6, 37)

    def path(self, covariance: Floats, moments: Floats, penalties: Floats) -> Floats:
        spectrum, axes = np.linalg.eigh(covariance)
        return np.asarray(axes @ ((moments @ axes)[:, None] / (spectrum[:, None] + penalties)))


class Lasso(Penalized):
    """Linear regression that drops the features that do not help; logistic for a 0/1 target."""

    name = "lasso"

    def candidates(self, moments: Floats) -> Floats:
        return np.asarray(np.abs(moments).max() * np.geomspace(1.5, 1e-3, 30))

    def path(self, covariance: Floats, moments: Floats, penalties: Floats) -> Floats:
        """Accelerated proximal gradient descent, on all penalties at once."""
        step = 1 / max(np.linalg.eigvalsh(covariance)[-1], 1e-12)
        slopes = ahead = np.zeros((len(moments), len(penalties)))
        for done in range(_LASSO_STEPS):
            moved = ahead + step * (moments[:, None] - covariance @ ahead)
            previous, slopes = slopes, moved - np.clip(moved, -step * penalties, step * penalties)
            if np.abs(slopes - ahead).max() <= 1e-5 * step * np.abs(moments).max():
                break
            ahead = slopes + done / (done + 3) * (slopes - previous)
        return slopes


def _products(basis: Basis, examples: Examples, offset: float, fold: Ints) -> Floats:
    """Each fold's weighted sums of products of a constant, the basis and the target."""
    products = np.zeros((_FOLDS, len(basis) + 2, len(basis) + 2))
    for held_out, total in enumerate(products):
        members = np.flatnonzero(fold == held_out)
        for rows in blocks(len(members)):
            block = examples.take(members[rows])
            stacked = [np.ones(len(block.target)), basis.expand(block.features.values), block.target - offset]
            weighted = np.vstack(stacked) * np.sqrt(block.weights)
            total += weighted @ weighted.T
    return products


def _centred(products: Floats) -> tuple[Floats, Floats]:
    mean = products[0, 1:] / products[0, 0]
    return mean, products[1:, 1:] / products[0, 0] - np.outer(mean, mean)
