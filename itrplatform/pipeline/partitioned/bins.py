"""Fine bins of a score, and sums over them that partitions of a table can add up."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from itrplatform.arrays import Floats, Ints

_QUANTILES = np.concatenate([np.linspace(0, 1, 2049), np.geomspace(1e-6, 1 / 16, 256)])
"""From the top down. The extra ones serve metrics that weigh the top heavily."""
_EDGES_ABOVE_THE_SAMPLE = 512
_ERRORS_AROUND_A_CUT = 5
_EDGES_AT_A_CUT = 256
_SLICES, _MOST_SLICES = 2**6, 2**14
_FEW_UNITS = 2**17
"""Around a cut with no more units than this, it is cheap to give nearly each one its own bin."""


@dataclass(frozen=True)
class Bins:
    """Each edge is a bin of its own, so heavy ties and the boundary at zero stay exact."""

    edges: Floats
    slices: Ints
    """Into how many bins the gap below each edge is cut."""

    @classmethod
    def around(cls, scores: Floats, usage: Floats, cuts: Iterable[float], population: int) -> Self:
        """Quantiles of a sample, finest where the cumulative `usage` of the top scores may reach each cut."""
        order = np.argsort(-scores)
        order = order[scores[order] > -np.inf]
        finite = np.flatnonzero(np.isfinite(scores[order]))
        fixed, falling = np.array([-np.inf, 0.0, np.inf]), scores[order[finite]]
        if not len(falling):
            return cls(fixed, np.ones(len(fixed), int))
        used, noise = usage[order].cumsum(), np.sqrt(np.square(usage[order]).cumsum())
        ranks = np.minimum(used.searchsorted(list(cuts)), len(order) - 1)
        doubts = _ERRORS_AROUND_A_CUT * noise[ranks] * (ranks + 1) / np.maximum(used[ranks], 1e-300)
        windows = np.interp(np.linspace(ranks + doubts, ranks - doubts, _EDGES_AT_A_CUT).T, finite, falling)
        above = np.linspace(falling[0], 2 * falling[0] - falling[len(falling) // 2], _EDGES_ABOVE_THE_SAMPLE)
        quantiles = np.interp(_QUANTILES * len(order), finite, falling)
        edges = np.unique(np.concatenate([fixed, quantiles, windows.ravel(), above]))
        slices = np.ones(len(edges), int)
        for window, units in zip(windows, 2 * doubts * population / len(scores), strict=True):
            inside = (edges > window[0]) & (edges <= window[-1])
            slices[inside] = np.maximum(slices[inside], _MOST_SLICES if units <= _FEW_UNITS else _SLICES)
        return cls(edges, slices)

    def number(self, scores: Floats) -> Ints:
        """Bins are numbered in the order and with the sign of their scores."""
        above = self.edges.searchsorted(scores)
        between = self.edges[above] != scores
        numbers: Ints = (2 * (above - self.edges.searchsorted(0.0)) - between) * _MOST_SLICES
        fine = np.flatnonzero(between & (self.slices[above] > 1))
        low, high, slices = self.edges[above[fine] - 1], self.edges[above[fine]], self.slices[above[fine]]
        numbers[fine] += np.minimum((scores[fine] - low) / (high - low) * slices, slices - 1).astype(int)
        return numbers

    def score(self, numbers: Ints) -> Floats:
        """A score that ranks as the bin does."""
        return np.where(numbers == self.number(self.edges[:1]), -np.inf, numbers)


class StandIns(NamedTuple):
    """A few rows a cell on which every linear statistic has the same value and variance as on its units."""

    keys: NDArray[Any]
    columns: Floats
    weights: Floats
    spread: Floats


@dataclass(frozen=True)
class Cells:
    """For each combination of keys: sums of the weighted columns, and of their products."""

    sums: pd.DataFrame
    centre: Floats
    """Taken off the columns first, so that a large mean does not drown a small variance."""

    @classmethod
    def of(cls, keys: Sequence[NDArray[Any]], columns: Floats, weights: Floats, centre: Floats) -> Self:
        grouped = pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys))))
        cell = grouped.ngroup().to_numpy()
        weighted = [
            weights,
            *(weights * (column - middle) for column, middle in zip(columns.T, centre, strict=True)),
        ]
        pairs = zip(*np.triu_indices(len(weighted)), strict=True)
        sums = [np.bincount(cell, each) for each in weighted]
        sums += [np.bincount(cell, weighted[first] * weighted[second]) for first, second in pairs]
        return cls(pd.DataFrame(np.column_stack(sums), index=grouped.size().index), centre)

    def __add__(self, other: Self) -> Self:
        both = pd.concat([self.sums, other.sums])
        return type(self)(both.groupby(level=list(range(both.index.nlevels))).sum(), self.centre)

    def stand_ins(self) -> StandIns:
        """One row carries a cell's mean. Two on each principal axis carry its variance, and weigh nothing."""
        cells, width = self.sums[self.sums[0] > 0], len(self.centre)
        first, packed = np.split(cells.to_numpy(), [width + 1], axis=1)
        second = np.empty((len(cells), width + 1, width + 1))
        rows, columns = np.triu_indices(width + 1)
        second[:, rows, columns] = second[:, columns, rows] = packed / packed[:, :1]
        middle = second[:, :1, 1:]
        variances, axes = np.linalg.eigh(second[:, 1:, 1:] - middle.mT * middle)
        reach = (axes * np.sqrt(width * np.maximum(variances, 0))[:, None]).mT
        points = np.concatenate(
            [first[:, None, 1:] / first[:, None, :1], middle + reach, middle - reach], axis=1
        )
        carries_mean = np.arange(2 * width + 1) == 0
        return StandIns(
            keys=cells.index.to_frame().to_numpy(np.int64).repeat(len(carries_mean), axis=0),
            columns=points.reshape(-1, width) + self.centre,
            weights=np.outer(first[:, 0], carries_mean).ravel(),
            spread=np.outer(np.sqrt(packed[:, 0] / (2 * width)), ~carries_mean).ravel(),
        )
