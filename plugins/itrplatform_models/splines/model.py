"""Bayesian regression splines, in the manner of Bayesian MARS (Denison, Mallick and Smith, 1998).

The model of the target, or of its log-odds if it is 0 or 1, is

    f(x) = intercept + background(x) + sum over t of b[t] * term[t](x)

A term is a product of one to three ramps, and a ramp is one feature clipped to an interval (`terms.py`).
The background is a ridge regression on all features, for effects that are many and small (`background.py`).
Which terms the sum holds is unknown, and the prediction is the posterior mean over such sums (`sampler.py`).

There are far too many terms to sample among all of them. So each round first finds a few hundred that match
the current residuals (`search.py`), reduces the data to their correlations (`regression.py`), and samples
among those.
"""

import numpy as np
from pydantic import PositiveInt

from itrplatform import Examples, Floats, sample_rows

from ..arms import SharedAcrossArms
from ..basis import choose_basis
from ..fitted import Basis, Products, Sum, blocks, multiply_ramps
from ..sketch import Sketch
from ..targets import constant, learnable, linearized, step_length
from .background import Background
from .matching import match_terms
from .regression import Regression
from .sampler import Prior, Sampler, size_variances
from .search import TermSearch
from .terms import Term, TermArrays

_EXTRA_NEWTON_STEPS = 5
"""Further rounds that are allowed while Newton's steps still need shortening."""
_SETTLED_GAIN = 8.0
"""Searching stops when a round explains less than this, which is about one term with a z-score of 3."""
_DRAWS_WHILE_SEARCHING = 25
"""A short run is enough to show the next search which terms are in use."""
_LARGEST_SQUARED_Z = 2e6
"""Sums are taken in single precision, which cannot resolve a clearer signal than this."""
_SEARCH_ROWS, _SKETCH_ROWS = 2048, 6144
"""How many rows show the noise of the matches, and the correlations of the terms."""
_MOST_FEATURES = 250
"""The background's time grows with the cube of their number."""
_NEGLIGIBLE_Z = 0.03
"""A term whose average coefficient is under this many standard errors is left out of the fitted model."""


class Splines(SharedAcrossArms):
    """A Bayesian average over short sums of lines, bends, steps, levels and their products."""

    name = "splines"

    searches: PositiveInt = 5
    """The most rounds of search before the last. Each can add a factor to a product, or sharpen a step."""
    draws: PositiveInt = 200
    """The length of the final sampling run."""
    max_rows: PositiveInt = 200_000
    """With more rows than this, a seeded sample is used."""

    def fit_unpooled(self, examples: Examples, seed: int) -> Sum:
        examples = examples.take(sample_rows(len(examples.target), self.max_rows, seed))
        if not learnable(examples):
            return constant(examples)
        if not len(basis := choose_basis(examples.features, among=examples.strongest(_MOST_FEATURES))):
            return constant(examples)
        fit = _SplineFit(examples, basis, seed)
        for done in range(1, self.searches + _EXTRA_NEWTON_STEPS + 1):
            gain, step = fit.improve(_DRAWS_WHILE_SEARCHING)
            # The first round sees no products, so it cannot tell that there is nothing to find.
            if step == 1 and (done >= self.searches or (done > 1 and gain < _SETTLED_GAIN)):
                break
        fit.improve(self.draws)
        return fit.model()


class _SplineFit:
    def __init__(self, examples: Examples, basis: Basis, seed: int) -> None:
        self.examples, self.basis, self.rng = examples, basis, np.random.default_rng(seed)
        self.columns = basis.expand_all(examples.features.values)
        self.feature = np.unique(basis.source, return_inverse=True)[1]
        self.arm_columns = np.flatnonzero(
            [examples.features.columns[at].kind == "arm" for at in basis.source]
        )
        self.search = TermSearch(self.columns, self.feature, self.arm_columns)
        self.background = Background(self.search.dictionary.lines, self.feature, self.arm_columns)
        self.share_kept = min(_MOST_FEATURES / len(examples.features.columns), 1)
        """Features that were chosen for their match seem to have many small effects, and have not."""
        start = constant(examples)
        self.intercept, self.log_odds = start.intercept, start.log_odds
        self.score: Floats = np.full(len(examples.target), start.intercept)
        self.column_leverage = _leverage(self.columns, self.columns.std(axis=1))
        self.term_leverage: Floats = np.ones(len(self.score), np.float32)
        self.coefficients: dict[Term, float] = {}
        self.held: dict[Term, int] = {}
        """The sampler's last sum, with the size of each term's prior."""

    def improve(self, draws: int) -> tuple[float, float]:
        """One round, which for a 0/1 target is also a Newton step.

        Gives the fall in the squared error, in squared standard errors, and the share of the step taken.
        """
        problem = linearized(self.examples, self.score, self.log_odds)
        weights = problem.weights / problem.weights.sum()
        mean = float(weights @ problem.target)
        target, errors = problem.target - mean, weights * (problem.target - self.score)
        variance = errors @ errors * len(errors) / max(len(errors) - len(self.held) - 1, 1)
        unit = np.sqrt(max(variance, weights @ target**2 / _LARGEST_SQUARED_Z))
        errors = ((errors - weights * errors.sum()) / unit).astype(np.float32)

        # Halfway between each unit's own squared error and the average one, so that outliers count for less.
        variances = (errors**2 + weights.astype(np.float32)) / 2
        # The few rows of a rare level or product must all be in a sketch.
        leverages = (weights * each / (weights @ each) for each in (self.column_leverage, self.term_leverage))
        importance = variances + sum(leverages) / 4
        sketch = Sketch.of(importance, _SEARCH_ROWS, self.rng)
        found = (
            term if len(term) == 1 else tuple(sorted(term))
            for term in self.search.candidates(errors, variances, sketch, list(self.held))
        )
        pool = list(dict.fromkeys([*self.background.terms, *self.held, *self.coefficients, *found]))
        table = TermArrays.of(pool)
        # Agreement within clusters shows only in whole ones.
        sketch = Sketch.of(importance, _SKETCH_ROWS if problem.clusters is None else len(errors), self.rng)
        slopes = np.array([self.coefficients.get(term, 0.0) for term in pool]) / unit
        matches = match_terms(self.columns, pool, errors)
        regression = Regression.of(
            table, self.columns, sketch, weights, errors, problem.clusters, slopes, matches
        )
        z = self._sample(pool, table, regression, draws)

        kept = np.flatnonzero(np.abs(z) > _NEGLIGIBLE_Z)
        slopes = z[kept] * unit / regression.spreads[kept]
        before = weights @ (problem.target - self.score) ** 2
        step = self._move(mean, weights, [pool[at] for at in kept], slopes, regression.spreads[kept])
        return float(before - weights @ (problem.target - self.score) ** 2) / unit**2, step

    def model(self) -> Sum:
        if not self.coefficients:
            return Sum(self.intercept, (), self.log_odds)
        table = TermArrays.of(list(self.coefficients))
        used, column = np.unique(table.field("column").astype(int), return_inverse=True)
        ramps = np.column_stack([column.astype(float), table.ramps[:, 1:]])
        slopes = np.array([*self.coefficients.values()])
        return Sum(
            self.intercept, (Products(self.basis.select(used), ramps, table.orders, slopes),), self.log_odds
        )

    def _sample(self, pool: list[Term], table: TermArrays, regression: Regression, draws: int) -> Floats:
        position = {term: at for at, term in enumerate(pool)}
        start = [(position[term], size) for term, size in self.held.items()]
        terms, sizes = np.array(start, int).reshape(-1, 2).T
        variances = size_variances(regression.moments)
        if self.share_kept == 1:
            self.background.learn(regression, terms, regression.inflation[terms] / variances[sizes])
        else:
            self.background.switch_off()
        prior = Prior.of(table, self.feature, self.arm_columns, self.share_kept)
        sampler = Sampler(self.background.remove_from(regression), prior, variances)
        last, average = sampler.run(start, draws, self.rng)
        self.held = {pool[term]: size for term, size in last}
        return self.background.add_to(regression, average)

    def _move(
        self, mean: float, weights: Floats, terms: list[Term], slopes: Floats, spreads: Floats
    ) -> float:
        table, score = TermArrays.of(terms), np.empty(len(self.score))
        for rows in blocks(len(score)):
            products = multiply_ramps(self.columns[:, rows], table.ramps, table.orders)
            score[rows] = slopes.astype(np.float32) @ products
            self.term_leverage[rows] = _leverage(products, spreads)
        intercept = mean - weights @ score
        score += intercept
        step = step_length(self.examples, self.score, score, self.log_odds)
        self.score += step * (score - self.score)
        self.intercept += step * float(intercept - self.intercept)
        previous = self.coefficients if step < 1 else {}
        self.coefficients = {term: (1 - step) * slope for term, slope in previous.items()}
        for term, slope in zip(terms, slopes.tolist(), strict=True):
            self.coefficients[term] = self.coefficients.get(term, 0.0) + step * slope
        return step


def _leverage(values: Floats, spreads: Floats) -> Floats:
    """For each unit, the square of its furthest value in spreads, and at least 1."""
    scaled = values * (1 / np.maximum(spreads, 1e-6)).astype(np.float32)[:, None]
    return np.asarray(np.square(scaled, out=scaled).max(axis=0, initial=1))
