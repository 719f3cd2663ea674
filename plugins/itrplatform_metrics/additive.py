"""Least squares on a curve for each column, and the same with any one column left out."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from itrplatform import Column, Features, Floats, in_parallel

_MOST_LEVELS = 12
_KNOTS = (0, 0.02, 0.2, 0.4, 0.6, 0.8, 0.98, 1)
_MOST_COLUMNS, _ROWS_A_COLUMN = 40, 50
_RANKING_ROWS, _ROWS_AT_ONCE = 5_000, 2_048


class AdditiveFit:
    """Of a wide table, it keeps the `needed` columns and those that go most with `guide`."""

    def __init__(
        self, features: Features, weights: Floats, guide: Floats, needed: Iterable[int] = ()
    ) -> None:
        self.weights, kept = weights / weights.sum(), list(needed)
        most = int(np.clip(len(weights) // _ROWS_A_COLUMN, 5, _MOST_COLUMNS))
        ranked = range(len(features.columns)) if len(features.columns) <= most else _ranked(features, guide)
        self.columns = list(dict.fromkeys([*kept, *ranked]))[: max(most, len(kept))]
        curves = in_parallel(
            lambda at: _curves(features.columns[at], features.values[:, at], self.weights), self.columns
        )
        self._basis = np.vstack([np.ones(len(weights)), *curves])
        self._source = np.repeat([-1, *self.columns], [1, *map(len, curves)])
        self._products = 1e-8 * np.eye(len(self._source))
        for start in range(0, len(weights), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            rooted = self._basis[:, rows] * np.sqrt(self.weights[rows])
            self._products += rooted @ rooted.T

    def residuals(self, targets: Floats) -> Floats:
        """What the fit leaves of each column of `targets`."""
        return self.residuals_without({None: targets})[0]

    def residuals_without(self, targets: Mapping[Any, Floats]) -> list[Floats]:
        """The same for several tables of one shape, each with the column of its key left out."""
        together = np.hstack(list(targets.values()))
        slopes = self._basis @ (together * self.weights[:, None])
        for without, own in zip(targets, np.hsplit(slopes, len(targets)), strict=True):
            used = self._source != without
            own[used], own[~used] = np.linalg.solve(self._products[np.ix_(used, used)], own[used]), 0
        return np.hsplit(together - self._basis.T @ slopes, len(targets))

    def share_left(self, without: int) -> float:
        """The part of pure noise's variance that stays in the residuals."""
        return max(1 - int(np.count_nonzero(self._source != without)) / len(self.weights), 0.2)


def _ranked(features: Features, guide: Floats) -> list[int]:
    rows = slice(None, None, len(guide) // _RANKING_ROWS + 1)
    guide = guide[rows] - guide[rows].mean(axis=0)
    guide, equal = guide / (guide.std(axis=0) + 1e-300), np.ones(len(guide))
    columns = zip(features.columns, features.values[rows].T, strict=True)
    strength = [np.abs(_curves(*each, equal) @ guide).max(initial=0) for each in columns]
    return sorted(range(len(strength)), key=lambda at: -strength[at])


def _curves(column: Column, values: Floats, weights: Floats) -> Floats:
    """Standardized functions of a column, a row each: straight pieces or common levels, and gaps."""
    values = values.astype(float)
    known = np.sort(values[~np.isnan(values)])
    if column.categorical or not len(known):
        parts = values == np.argsort(-np.bincount(known.astype(int)))[:_MOST_LEVELS, None]
    else:
        knots = np.unique(np.interp(_KNOTS, np.linspace(0, 1, len(known)), known))[:, None]
        parts = np.minimum(np.fmax(values, knots[:-1]), knots[1:]) - knots[:-1]
    curves = np.vstack([parts, np.isnan(values)], dtype=float)
    curves = curves[np.ptp(curves, axis=1) > 0]
    curves -= (curves @ weights / weights.sum())[:, None]
    return np.asarray(curves / np.sqrt(curves**2 @ weights / weights.sum())[:, None])
