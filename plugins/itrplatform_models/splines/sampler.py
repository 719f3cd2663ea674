"""Gibbs sampling over which terms a sum holds, with their coefficients integrated out.

A sum has a fixed number of slots, each empty or holding one term. A term's coefficient has a normal prior
with mean 0 and one of four variances, its "size". Each step empties one slot, and draws its new content given
all the others. With `r` the candidate's z-score against what the other terms leave, `d` the share of its
variance that they do not explain, and `k` its prior precision, the odds of a candidate against an empty slot
are

    prior odds * sqrt(k / (d + k)) * exp(r^2 / (2 (d + k)))

The prior odds come from Polya urns: one each for features, shapes, numbers of factors and sizes. An urn
starts with the counts below and gains a ball for each use, so what the sum already uses is likelier to be
used again. That is how a few relevant features stand out among many.

The starting counts were chosen on the tuning studies of `benchmarks/learners`.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from itrplatform import Floats, Ints

from .regression import Regression
from .terms import MOST_FACTORS, Shape, TermArrays

_SLOTS = 80
"""The most terms in a sum."""
_ALL_FEATURES, _AN_ARM = 4.0, 2.0
"""The features share the first count equally. An arm gets the second on top, since it likely matters."""
_SHAPES = (1.2, 0.9, 0.9)
"""Lines, bends and steps."""
_ORDERS = (1.2, 0.5, 0.1)
"""How many terms of one, two and three factors are expected before seeing the data."""
_SIZES = (1.0, 1.0, 0.3, 0.05)
"""For each of `size_variances`: small coefficients are the likeliest."""
_REINFORCEMENT = 0.6
"""The part of a ball that a term adds to its order's count. At 1, useless terms would keep each other in."""

SizedTerm = tuple[int, int]
"""A term, and the size of its coefficient's prior."""


def size_variances(moments: Floats) -> Floats:
    """The prior variance of a coefficient of each size, in squared standard errors.

    The first three suit z-scores of about 3, 7 and 20. The last follows the strongest term.
    """
    return np.array([8.0, 50.0, 400.0, np.clip((moments**2).max() / 4, 1e4, 2e5)])


@dataclass(frozen=True)
class Prior:
    """A term's log prior is `base + signs @ log(initial + the draws of the other terms)`."""

    base: Floats
    signs: Floats
    draws: Floats
    initial: Floats

    @classmethod
    def of(cls, table: TermArrays, feature: Ints, arm_columns: Ints, share_kept: float = 1.0) -> Self:
        orders, features = table.orders, feature.max() + 1
        term = np.repeat(np.arange(len(orders)), orders)
        by_feature, by_shape = np.zeros((len(orders), features)), np.zeros((len(orders), len(Shape)))
        np.add.at(by_feature, (term, feature[table.field("column").astype(int)]), 1)
        np.add.at(by_shape, (term, table.field("shape").astype(int)), 1)
        by_shape, by_order = by_shape[:, : Shape.FLAG], np.eye(MOST_FACTORS)[orders - 1]
        first = np.full(features, share_kept * _ALL_FEATURES / features)
        first[feature[arm_columns]] += _AN_ARM
        # A product has a spelling for each order of its factors, and each factor a choice of zeros.
        spellings = np.log([1, 2, 6])[orders - 1]
        zeros = (orders > 1) * (orders * np.log(2) + by_shape[:, Shape.LINE] * np.log(1.5))
        signs = np.column_stack([by_feature, -orders, by_shape, -by_shape.sum(axis=1), by_order]).astype(
            float
        )
        draws = np.abs(signs)
        draws[:, -MOST_FACTORS:] *= _REINFORCEMENT
        base = np.bincount(term, table.field("log_chance")) + spellings - zeros
        return cls(
            base,
            signs,
            draws,
            np.r_[first, first.sum() + (1 - share_kept) * _ALL_FEATURES, _SHAPES, sum(_SHAPES), _ORDERS],
        )

    def given(self, terms: Ints) -> Floats:
        return np.asarray(self.base + self.signs @ np.log(self.initial + self.draws[terms].sum(axis=0)))


class _Conditional(NamedTuple):
    """The sum of some terms, and what one more slot might hold."""

    terms: Ints
    coefficients: Floats
    cumulative: Floats
    """The chance of each size and term in turn."""
    filled: float
    """The chance of any term at all."""


class Sampler:
    def __init__(self, regression: Regression, prior: Prior, variances: Floats) -> None:
        self.regression, self.prior = regression, prior
        self.diagonal = np.diag(regression.correlation).copy()
        self.ridge = regression.inflation / variances[:, None]
        self._twice_inflation = 2 * regression.inflation
        self._seen: dict[frozenset[SizedTerm], _Conditional] = {}

    def run(
        self, start: list[SizedTerm], draws: int, rng: np.random.Generator
    ) -> tuple[list[SizedTerm], Floats]:
        """The last sum, and the average coefficients after the first sweep of the slots."""
        slots = dict(zip(rng.permutation(_SLOTS).tolist(), start, strict=False))
        visited: list[_Conditional] = []
        whole, sweeps = None, 0
        while draws > 0 or sweeps < 2:
            for slot, uniform in enumerate(rng.random(_SLOTS).tolist()):
                held = slots.pop(slot, None)
                if held or whole is None:
                    options, draws = self._conditional(slots), draws - 1
                else:
                    options = whole
                if uniform < options.filled:
                    size, term = divmod(int(options.cumulative.searchsorted(uniform)), len(self.diagonal))
                    slots[slot] = term, size
                    whole = whole if held == slots[slot] else None
                else:
                    whole = options
                if sweeps and not held:
                    visited.append(options)
            sweeps, draws = sweeps + 1, draws - 1
        visited.append(whole or self._conditional(slots))
        terms = np.concatenate([state.terms for state in visited])
        coefficients = np.concatenate([state.coefficients for state in visited])
        return list(slots.values()), np.bincount(terms, coefficients, len(self.diagonal)) / len(visited)

    def _conditional(self, slots: dict[int, SizedTerm]) -> _Conditional:
        # A chain over short sums keeps coming back to the same ones.
        if (held := frozenset(slots.values())) not in self._seen:
            self._seen[held] = self._given(*np.array(list(slots.values()), int).reshape(-1, 2).T)
        return self._seen[held]

    def _given(self, terms: Ints, sizes: Ints) -> _Conditional:
        rows = self.regression.correlation[terms]
        own = rows[:, terms]
        own.flat[:: len(terms) + 1] += self.ridge[sizes, terms]
        covariance, moments = np.linalg.inv(own), self.regression.moments
        coefficients, projection = covariance @ moments[terms], covariance @ rows
        remaining = moments - coefficients @ rows
        precision = np.maximum(self.diagonal - np.vecdot(projection.T, rows.T), 0) + self.ridge
        log_odds = remaining**2 / self._twice_inflation / precision + self.prior.given(terms)
        log_odds[:, terms] = -np.inf
        top = max(log_odds.max(), 0.0)
        by_size = np.bincount(sizes, minlength=len(_SIZES)) + _SIZES
        odds = np.exp(log_odds - top) * np.sqrt(self.ridge / precision) * (by_size / by_size.sum())[:, None]
        cumulative = odds.cumsum()
        cumulative /= cumulative[-1] + (_SLOTS - len(terms)) * np.exp(-top)
        return _Conditional(terms, coefficients, cumulative, float(cumulative[-1]))
