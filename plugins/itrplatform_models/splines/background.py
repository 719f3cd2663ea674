"""Many small effects at once: a ridge over all lines, and one over the levels of each category.

A short sum cannot hold these. Each ridge's variance is learned from what the sum leaves, and is often nil.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from itrplatform import Floats, Ints

from .regression import Regression
from .terms import Ramp, Term

_MOST_TERMS_WITH_ARMS = 150
"""With more products of an arm and a line than this, they are left to the sum."""
_MOST_SPARSE, _SPARSE_VARIANCE = 5, 40.0
"""The rival explanation of a group: up to five members, with z-scores of about 6, and nothing in the rest."""
_VARIANCES = np.r_[1e-3, np.geomspace(0.1, 1e5, 19)]
"""The prior variances of a group's coefficients that are tried, in squared standard errors."""
_LOG_CHANCES = np.log(np.r_[40.0, np.full(9, 0.5), np.full(10, 0.1)])
"""Their prior weights. Seven eighths are on the first, which stands for no background at all."""


class Background:
    """Its terms, which come first in every regression, are the columns and their products with the arms."""

    def __init__(self, lines: list[Ramp], feature: Ints, arm_columns: Ints) -> None:
        several_levels = np.bincount(feature)[feature] > 2
        family = np.where(several_levels, feature + 1, 0).tolist()
        groups: dict[Term, int] = {(line,): family[line.column] for line in lines}
        if len(lines) * (1 + len(arm_columns)) <= _MOST_TERMS_WITH_ARMS:
            for arm, line in product(arm_columns, lines):
                if feature[arm] != feature[line.column]:
                    groups[tuple(sorted((lines[arm], line)))] = -1 - family[line.column]
        self.terms = list(groups)
        self.group = np.unique(list(groups.values()), return_inverse=True)[1]
        self.variances: Floats = np.ones(self.group.max() + 1)

    def learn(self, regression: Regression, held: Ints, held_ridge: Floats) -> None:
        """Give each group its posterior mean shrinkage, given the other groups and the sum's terms."""
        terms = np.r_[np.arange(len(self.group)), held]
        ridge = np.r_[self._ridge(regression), held_ridge]
        covariance = np.linalg.inv(regression.correlation[np.ix_(terms, terms)] + np.diag(ridge))
        coefficients = covariance @ regression.moments[terms]
        for group, variance in enumerate(self.variances):
            members = np.flatnonzero(self.group == group)
            precision = np.linalg.inv(covariance[np.ix_(members, members)])
            root = (ridge[members] * variance) ** -0.5
            information = (precision - np.diag(ridge[members])) * np.outer(root, root)
            noise = np.median(regression.inflation[members])
            log_odds = _log_odds(information, precision @ coefficients[members] * root / noise**0.5)
            odds = np.exp(log_odds - log_odds.max()) / (1 + _VARIANCES)
            self.variances[group] = odds @ _VARIANCES / odds.sum()

    def switch_off(self) -> None:
        self.variances[:] = _VARIANCES[0]

    def remove_from(self, regression: Regression) -> Regression:
        """The regression with the background's coefficients integrated out."""
        shared = regression.correlation[: len(self.group)]
        projection = self._solve(regression, shared)
        return replace(
            regression,
            correlation=regression.correlation - shared.T @ projection,
            moments=regression.moments - regression.moments[: len(self.group)] @ projection,
        )

    def add_to(self, regression: Regression, coefficients: Floats) -> Floats:
        """The coefficients of a sum, plus those that the background takes beside it."""
        left = (regression.moments - regression.correlation @ coefficients)[: len(self.group)]
        return coefficients + np.pad(self._solve(regression, left), (0, len(coefficients) - len(left)))

    def _ridge(self, regression: Regression) -> Floats:
        count = len(self.group)
        return regression.inflation[:count] / (regression.spreads[:count] ** 2 * self.variances[self.group])

    def _solve(self, regression: Regression, right: Floats) -> Floats:
        own = regression.correlation[: len(self.group), : len(self.group)]
        return np.asarray(np.linalg.inv(own + np.diag(self._ridge(regression))) @ right)


def _log_odds(information: Floats, moments: Floats) -> Floats:
    """Of each variance of one group. The first stands for none."""
    spectrum, axes = np.linalg.eigh(information)
    growth = 1 + _VARIANCES[:, None] * np.maximum(spectrum, 0)
    evidence = (_VARIANCES[:, None] * (moments @ axes) ** 2 / growth - np.log(growth)).sum(axis=1) / 2
    evidence[0] += _sparse_evidence(information, moments)
    return np.asarray(_LOG_CHANCES + evidence)


def _sparse_evidence(information: Floats, moments: Floats) -> float:
    """The log evidence that a few members explain the group, in which case they are left to the sum."""
    ridge = np.maximum(np.diag(information), 1e-9) / _SPARSE_VARIANCE
    evidence = best = 0.0
    for count in range(1, min(_MOST_SPARSE, len(moments) // 2) + 1):
        precision = np.maximum(np.diag(information), 0) + ridge
        gains = moments**2 / precision / 2 - np.log(precision / ridge) / 2
        at = gains.argmax()
        evidence += gains[at] + np.log(count / len(moments) / 2)
        best = max(best, evidence)
        share = information[at] / precision[at]
        information, moments = information - np.outer(share, information[at]), moments - share * moments[at]
    return best
