"""Pham's kernel variance: the mean squared error of the matched pairs that lie near a point."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itrplatform.arrays import Floats, runs
from itrplatform.errors import ItrError
from itrplatform.evaluation.coordinates import Coordinates
from itrplatform.evaluation.held_out import PredictedEffect
from itrplatform.evaluation.matching import Matcher, Pairs
from itrplatform.scores.scores import Scores
from itrplatform.study.schema import StageSchema, open_rows, read_history
from itrplatform.table.encoder import Features

type Bandwidth = float | Mapping[str, float] | ArrayLike | None
"""In standard deviations: one number, a number by feature (the others are ignored), or a matrix."""

_CELLS_AT_ONCE = 1 << 20
_BINS = 6
_BANDWIDTHS_TRIED = (np.inf, 2.0, 1.2, 0.8, 0.55, 0.4, 0.28, 0.2, 0.14, 0.1)
_PAIRS_HELD_OUT = 1_000


@dataclass(frozen=True)
class KernelVariance:
    """A Gaussian kernel on the pairs' midpoints."""

    coordinates: Coordinates
    inverse_bandwidth: Floats
    midpoints: Floats
    squares: Floats
    weights: Floats

    @classmethod
    def fit(cls, features: Features, pairs: Pairs, errors: Floats, bandwidth: Bandwidth = None) -> Self:
        coordinates, squares = Coordinates.of(features), errors**2
        ends = (coordinates.place(features.values[units]) for units in (pairs.drawn, pairs.partner))
        midpoints = np.add(*ends) / 2
        if bandwidth is None:
            inverse = _cross_validated(midpoints, squares, pairs)
        else:
            inverse = _stated(bandwidth, features, coordinates)
        return cls(coordinates, inverse, midpoints, squares, pairs.weights)

    def at(self, values: Floats) -> Floats:
        """The variance at each row of encoded features."""
        centres, variances = self.midpoints @ self.inverse_bandwidth.T, np.empty(len(values))
        step = max(_CELLS_AT_ONCE // len(centres), 1)
        for rows in runs(len(values), step):
            points = self.coordinates.place(values[rows]) @ self.inverse_bandwidth.T
            variances[rows] = _smooth(_closeness(points, centres), self.squares, self.weights)
        return variances


def _closeness(points: Floats, centres: Floats) -> Floats:
    """The logarithm of the kernel, up to a constant for each point."""
    return np.asarray(points @ centres.T - np.vecdot(centres, centres) / 2)


def _smooth(closeness: Floats, squares: Floats, weights: Floats) -> Floats:
    # Relative to the nearest pair, so that the weights of a far point do not all round to 0.
    kernel = np.exp(closeness - closeness.max(axis=1, keepdims=True))
    return np.asarray(kernel @ (weights * squares) / (kernel @ weights))


def _cross_validated(midpoints: Floats, squares: Floats, pairs: Pairs) -> Floats:
    """Narrow only along the axes that the errors vary with, and as far as helps on held-out pairs.

    A rule of thumb treats all axes alike, and with ten of them leaves a few dozen pairs near a typical point.
    """
    relevance = np.array([_relevance(axis, squares) for axis in midpoints.T])
    if not relevance.any():
        return np.zeros((0, len(relevance)))
    shape = np.diag(relevance / relevance.max())[relevance > 0]
    centres = midpoints @ shape.T
    held = np.unique(np.linspace(0, len(centres) - 1, _PAIRS_HELD_OUT).astype(int))
    related = (pairs.drawn[held, None] == pairs.drawn) | (pairs.partner[held, None] == pairs.partner)
    usable = ~related.all(axis=1)
    held, barred = held[usable], np.where(related[usable], -np.inf, 0.0)
    closeness = _closeness(centres[held], centres)

    def risk(width: float) -> float:
        predicted = _smooth(closeness / width**2 + barred, squares, pairs.weights)
        return float(pairs.weights[held] @ (predicted - squares[held]) ** 2)

    return np.asarray(shape / min(_BANDWIDTHS_TRIED, key=risk))


def _relevance(axis: Floats, squares: Floats) -> float:
    """How much the errors' size differs between bins of one axis, beyond what chance would give."""
    size = np.sqrt(squares)  # lighter-tailed than the squares
    edges = np.quantile(axis, np.arange(1, _BINS) / _BINS)
    bins = np.searchsorted(edges, axis, "left") + np.searchsorted(edges, axis, "right")  # ties get their own
    counts, totals = np.bincount(bins), np.bincount(bins, size - size.mean())
    between = (totals[counts > 0] ** 2 / counts[counts > 0]).sum()
    # Pairs that share a partner are not independent, hence the wide margin.
    return float(np.sqrt(max(between - 5 * np.count_nonzero(counts) * size.var(), 0.0)))


def _stated(bandwidth: Bandwidth, features: Features, coordinates: Coordinates) -> Floats:
    names = [column.name for column in features.columns]
    if isinstance(bandwidth, Real):
        bandwidth = dict.fromkeys(names, float(bandwidth))
    if isinstance(bandwidth, Mapping):
        for name, width in bandwidth.items():
            if name not in names:
                raise ItrError.unknown("feature in `bandwidth`", name, names)
            if not (isinstance(width, Real) and float(width) > 0):
                raise ItrError(f"The `bandwidth` of {name!r} must be a number above 0, not {width!r}.")
        return np.diag([1 / bandwidth.get(names[feature], np.inf) for feature in coordinates.feature])
    if not np.array_equal(coordinates.feature, np.arange(len(names))):
        raise ItrError(
            "A `bandwidth` matrix needs features that are all numbers, vary and are never missing. "
            "Give a number for each feature instead."
        )
    try:
        return np.linalg.solve(np.asarray_chkfinite(bandwidth, float), np.eye(len(names)))
    except (TypeError, ValueError):
        raise ItrError(
            f"`bandwidth` must be a number, a number by feature, or an invertible matrix over {names}."
        ) from None


def kernel_variances(
    rows: object,
    schemas: Sequence[StageSchema],
    scores: Scores,
    effects: Iterable[PredictedEffect],
    bandwidth: Bandwidth,
    draws: int,
) -> pd.DataFrame:
    """At the user's own rows, a column for each predicted effect. `schemas` end at their stage."""
    frame, stage = open_rows(rows, schemas[-1]), len(schemas) - 1
    (values, eligible), matcher, variances = read_history(frame, schemas), Matcher(scores, stage, draws), {}
    for effect in effects:
        pairs = matcher.between(*effect.arms)
        errors = pairs.difference(scores.outcome) - pairs.midpoint(effect.values)
        kernel = KernelVariance.fit(scores.stages[stage].features, pairs, errors, bandwidth)
        variances[effect.labels[0]] = column = np.full(len(frame), np.nan)
        column[eligible] = kernel.at(values[eligible])
    return pd.DataFrame(variances, index=frame.index)
