"""Features cut into bins, and the ways of sending a feature's bins left or right."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from itrplatform import Column, Flags, Floats, Ints

_MOST_LEVELS = 64
_ARMS_ORDERED = 4
_PARTS_OF_A_DAY = (1, 24, 24 * 60, 24 * 3600)


@dataclass(frozen=True)
class NumberBins:
    """Bin `b` holds `edges[b - 1] <= value < edges[b]`; the last holds missing values."""

    codes: Ints
    edges: Floats

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def splits(self, sums: Floats) -> Flags:
        """Splits by bins: which bins each split sends left. `sums` starts with the bins' counts."""
        filled = np.flatnonzero(sums[0, :-1])
        last_left = (filled[:-1] + filled[1:] - 1) // 2
        below = np.arange(self.size) <= last_left[:, None]
        if not sums[0, -1]:
            return below
        missing = np.arange(self.size) == self.size - 1
        return np.vstack([below, below | missing, ~missing])


@dataclass(frozen=True)
class LevelBins:
    """Bin `b` holds `levels[b]`; the last holds missing values and every other level."""

    codes: Ints
    levels: Ints
    most_splits: int

    @property
    def size(self) -> int:
        return len(self.levels) + 1

    def splits(self, sums: Floats) -> Flags:
        """Every subset of the levels or, if those are too many, single levels and runs in order of effect."""
        filled = np.flatnonzero(sums[0])
        subsets = 2 ** (len(filled) - 1)
        if subsets <= self.most_splits:
            chosen = np.arange(1, subsets)[:, None] >> np.arange(len(filled)) & 1
        else:
            means = np.vstack([np.zeros(len(filled)), sums[1:, filled] / sums[0, filled]])
            wins = np.bincount(means.argmax(axis=0), sums[0, filled], len(means))
            pairs = combinations(np.argsort(-wins, kind="stable")[:_ARMS_ORDERED], 2)
            ranks = [np.argsort(np.argsort(means[a] - means[b], kind="stable")) for a, b in pairs]
            runs = [rank < np.arange(2, len(filled) - 1)[:, None] for rank in ranks]
            chosen = np.vstack([np.eye(len(filled), dtype=bool), *runs])
        left = np.zeros((len(chosen), self.size), bool)
        left[:, filled] = chosen
        return left


Bins = NumberBins | LevelBins


def cut(values: Floats, column: Column, bins: int, min_leaf: int) -> Bins:
    values = np.ascontiguousarray(values)
    missing = np.isnan(values)
    if column.rare:
        # These levels are stored as digests, which neither a printed rule nor SQL could name.
        missing |= values >= len(column.levels) - column.rare
    if column.categorical or column.kind == "flag":
        return _cut_levels(values, missing, bins, min_leaf)
    edges = _edges(values[~missing], bins, dates=column.kind == "date")
    codes = np.searchsorted(edges.astype(values.dtype), values, side="right").astype(np.uint8)
    codes[missing] = len(edges) + 1
    return NumberBins(codes, edges)


def _cut_levels(values: Floats, missing: Flags, bins: int, min_leaf: int) -> LevelBins:
    position = np.where(missing, -1, values).astype(np.intp)
    counts = np.bincount(position + 1)[1:]
    levels, most_splits = np.flatnonzero(counts), max(4 * bins, 64)
    if 2 ** (len(levels) - 1) > most_splits:
        # Sorting many rare levels by their own noise would beat any real split.
        commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        levels = np.sort(commonest[counts[commonest] >= min_leaf])
    code = np.full(len(counts) + 1, len(levels), np.uint8)
    code[levels] = np.arange(len(levels))
    return LevelBins(code[position], levels, most_splits)


def _edges(values: Floats, bins: int, dates: bool) -> Floats:
    """Round numbers that part all the distinct values or, if those are too many, lie near the quantiles."""
    distinct, counts = np.unique(values, return_counts=True)
    below = counts.cumsum()[:-1]
    first = last = np.arange(len(below))
    if len(distinct) > bins:
        step = len(values) / bins
        nearest = np.searchsorted((below[:-1] + below[1:]) / 2, step * np.arange(1, bins))
        centres = below[np.unique(nearest)]
        first = np.searchsorted(below, centres - step / 3)
        last = np.searchsorted(below, centres + step / 3, side="right") - 1
    between = _round_moment if dates else _round_number
    return np.unique(
        [between(*gap) for gap in zip(distinct[first].tolist(), distinct[last + 1].tolist(), strict=True)]
    )


def _round_number(low: float, high: float) -> float:
    """The shortest number between two. Only a whole number may equal `high`: others may be stored rounded."""
    coarsest = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    margin = (high - low) / 1000
    for digits in range(coarsest, coarsest + 18):
        if high.is_integer() and round(high, digits) == high:
            return high
        if low + margin < (near := round(low / 2 + high / 2, digits)) < high - margin:
            return near + 0.0
    return high


def _round_moment(low: float, high: float) -> float:
    """A midnight in the range of days or else a whole hour, minute or second."""
    for parts in _PARTS_OF_A_DAY:
        near = math.floor((low + high) / 2 * parts)
        for moment in ((near + 1) / parts, near / parts):
            if low < moment <= high:
                return moment
    return moment
