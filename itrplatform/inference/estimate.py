"""A number with its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import inf, isnan, nan

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from itrplatform.arrays import Floats, Ints
from itrplatform.errors import ItrError

_DRAWS = 20_000


@dataclass(frozen=True)
class Estimate:
    """A number with its uncertainty.

    Attributes
    ----------
    value
        The estimate.
    std_error
        NaN where nothing varies, as between two rules that agree on every unit.
    degrees_of_freedom
        Few when there are few clusters, or when a few units carry most of the variance.
    """

    value: float
    std_error: float = nan
    degrees_of_freedom: float = field(default=inf, repr=False)

    @classmethod
    def from_variance(cls, value: float, variance: float, degrees_of_freedom: float = inf) -> "Estimate":
        """An estimate whose variance is known.

        Parameters
        ----------
        value
            The estimate.
        variance
            Its sampling variance.
        degrees_of_freedom
            Of the t distribution behind its interval.

        Returns
        -------
        Estimate
        """
        return cls(float(value), float(variance) ** 0.5 if variance > 0 else nan, float(degrees_of_freedom))

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """A two-sided confidence interval.

        Parameters
        ----------
        level
            The confidence, such as 0.95.

        Returns
        -------
        tuple of float
            The low and the high end.
        """
        if not 0 < level < 1:
            raise ItrError(f"Bad level {level!r}. Give a number between 0 and 1, such as 0.95.")
        margin = self._margin((1 - level) / 2)
        return self.value - margin, self.value + margin

    def bounds(self, tail: float) -> tuple[float, float]:
        """One-sided bounds. What does not vary is its own bound.

        Parameters
        ----------
        tail
            The probability that each is wrong.

        Returns
        -------
        tuple of float
            The lower and the upper bound.
        """
        margin = 0.0 if isnan(self.std_error) else self._margin(tail)
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float:
        """Two-sided, against a true value of zero."""
        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.value / self.std_error)))

    @property
    def one_sided_p_value(self) -> float:
        """Against a true value of zero or less. What does not vary is no evidence."""
        return (
            1.0
            if isnan(self.std_error)
            else float(stdtr(self.degrees_of_freedom, -self.value / self.std_error))
        )

    def _margin(self, tail: float) -> float:
        return -float(stdtrit(self.degrees_of_freedom, tail)) * self.std_error


@dataclass(frozen=True)
class Estimates:
    """Several estimates from the same units.

    Attributes
    ----------
    each
        The estimates.
    covariance
        Their sampling covariance.
    degrees_of_freedom
        How well the covariance is known.
    """

    each: Sequence[Estimate]
    covariance: Floats
    degrees_of_freedom: float = inf

    @property
    def values(self) -> Floats:
        """The estimates as an array."""
        return np.array([estimate.value for estimate in self.each])

    def take(self, positions: Ints) -> "Estimates":
        """Some of the estimates.

        Parameters
        ----------
        positions
            Which ones.

        Returns
        -------
        Estimates
        """
        each = [self.each[position] for position in positions]
        return replace(self, each=each, covariance=self.covariance[np.ix_(positions, positions)])

    def joint_tail(self, tail: float, *, two_sided: bool) -> float:
        """How often each bound may be wrong, so that any of them is wrong with probability `tail`.

        Parameters
        ----------
        tail
            The probability that any bound is wrong.
        two_sided
            Whether each estimate gets two bounds.

        Returns
        -------
        float
        """
        errors = np.sqrt(self.covariance.diagonal())
        varies = errors > 0
        alone = tail / 2 if two_sided else tail
        if varies.sum() < 2:
            return alone
        draws = self.noise()[varies] / errors[varies, None]
        largest = (np.abs(draws) if two_sided else draws).max(axis=0)
        rank = int((1 - tail) * len(largest))
        return float(np.clip(ndtr(-np.partition(largest, rank)[rank]), alone / varies.sum(), alone))

    def joint_p_value(self, smallest: float) -> float:
        """The chance that any of these estimates has so small a one-sided p-value, if all are truly zero.

        Parameters
        ----------
        smallest
            The smallest of their own p-values.

        Returns
        -------
        float
        """
        errors = np.sqrt(self.covariance.diagonal())
        if (varies := errors > 0).sum() < 2:
            return smallest
        simulated = np.mean(ndtr(-(self.noise()[varies] / errors[varies, None]).max(axis=0)) <= smallest)
        # The simulation cannot resolve a tiny chance, for which Bonferroni's bound serves.
        most = min(smallest * varies.sum(), 1.0)
        return float(np.clip(simulated, smallest, most) if simulated > 10 / _DRAWS else most)

    def noise(self, draws: int = _DRAWS) -> Floats:
        """Normal draws with this covariance, a column a draw; the same ones on every call.

        Parameters
        ----------
        draws
            How many.

        Returns
        -------
        ndarray
        """
        variances, axes = np.linalg.eigh(self.covariance)
        root: Floats = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T
        return root @ _standard_normal(len(root))[:, :draws]


@lru_cache(maxsize=8)
def _standard_normal(rows: int) -> Floats:
    return np.random.default_rng(0).standard_normal((rows, _DRAWS))
