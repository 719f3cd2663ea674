"""Choosing the functions of single columns that stand for the features in models other than trees."""

from collections import Counter

import numpy as np

from itrplatform import Features, Ints, sample_rows

from .fitted import Basis
from .strays import fences

_SAMPLED_ROWS = 20_000
_MOST_LEVELS = 400


def choose_basis(features: Features, tail: float = 0.0, among: Ints | None = None) -> Basis:
    """Numbers, with the share `tail` clipped at each end, and indicators of gaps, common levels and codes."""
    among = np.arange(len(features.columns)) if among is None else among
    values = features.values[sample_rows(len(features), _SAMPLED_ROWS, seed=0)]
    ordered = np.sort(values.T[among]).astype(float)  # gaps come last
    counted = len(values) - np.isnan(ordered).sum(axis=1)
    ramps: list[tuple[float, ...]] = []
    indicators: list[tuple[float, ...]] = []
    for position, own, count in zip(among.tolist(), ordered, counted, strict=True):
        column, present = features.columns[position], own[:count]
        if 0 < len(present) < len(values):
            indicators.append((position, np.nan, 1 - len(present) / len(values)))
        if not len(present) or present[0] == present[-1]:
            continue
        if column.categorical:
            levels, counts = np.unique(present, return_counts=True)
            shares = list(zip(levels, counts / len(values), strict=True))
            indicators += [(position, *share) for share in (shares[1:] if len(shares) == 2 else shares)]
        else:
            lowest, highest = fences(present)
            usual = (present >= lowest) & (present <= highest)
            # A stray that recurs is a code, which may say something about the unit.
            codes = Counter(present[~usual].tolist())
            indicators += [
                (position, code, count / len(values)) for code, count in codes.items() if count > 1
            ]
            present = present[usual]
            ends = np.quantile(present, [tail, 1 - tail]) if tail else (-np.inf, np.inf)
            ends = ends if ends[0] < ends[1] else present[[0, -1]]
            clipped = present.clip(ends[0], ends[1])
            ramps.append((position, *ends, clipped.mean(), clipped.std(), lowest, highest))
    column_of_ramp, low, high, mean, spread, *limits = np.reshape(ramps, (-1, 7)).T
    commonest = sorted(indicators, key=lambda indicator: -indicator[2])[:_MOST_LEVELS]
    column_of_level, level, share = np.reshape(commonest, (-1, 3)).T
    source = np.r_[column_of_ramp, column_of_level].astype(int)
    # One scale for all indicators makes a penalty shrink the rare levels most.
    scale = np.r_[spread, np.full(len(share), 0.5)]
    return Basis(source, low, high, level, np.r_[mean, share], scale, np.column_stack(limits))
