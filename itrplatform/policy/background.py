"""The made-up typical units that an explanation compares a unit with. A policy keeps no real row."""

import numpy as np

from itrplatform.arrays import Floats, Rows
from itrplatform.study.sample import StageSample
from itrplatform.table.encoder import SMALLEST_GROUP, Column

type Background = tuple[tuple[float | None, ...], ...]
"""For each column, equally likely values in rising order. None is a gap."""

_VALUES = 64
_ROWS = 20_000


def background_of(stage: StageSample, weights: Floats, training: Rows, seed: int) -> Background:
    units = np.arange(len(weights))[training]
    units = units[stage.arm[units] >= 0]
    units = np.random.default_rng(seed).choice(units, min(len(units), _ROWS), replace=False)
    columns = zip(stage.features.columns, stage.features.values[units].T, strict=True)
    return tuple(_typical(column, values.astype(float), weights[units]) for column, values in columns)


def typical_rows(background: Background) -> Floats:
    """Each column in an order of its own, so that the features are independent."""
    columns = np.array(background, float).reshape(-1, _VALUES)
    return np.random.default_rng(0).permuted(columns, axis=1).T


def _typical(column: Column, values: Floats, weights: Floats) -> tuple[float | None, ...]:
    """Common values, or else the means of equal slices. Each rests on enough units to give nobody away."""
    known = ~np.isnan(values)
    count = round(_VALUES * weights[known].sum() / weights.sum())
    if not count or known.sum() < SMALLEST_GROUP:
        return (None,) * _VALUES
    order = np.argsort(values[known])
    values, weights = values[known][order], weights[known][order]
    means, group, sizes = np.unique(values, return_inverse=True, return_counts=True)
    if sliced := not column.categorical and (sizes.min() < SMALLEST_GROUP or len(sizes) > count):
        group = np.arange(len(values)) * min(len(values) // SMALLEST_GROUP, count) // len(values)
        means = np.bincount(group, values) / np.bincount(group)
    shares = np.bincount(group, weights).cumsum() / weights.sum()
    typical = means[shares.searchsorted((np.arange(count) + 0.5) / count)]
    if sliced:
        typical += np.average(values, weights=weights) - typical.mean()
    return (*typical.tolist(), *[None] * (_VALUES - count))
