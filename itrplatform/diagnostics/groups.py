"""Describing groups of units by their features, cheaply at any size."""

from collections.abc import Iterator

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.table.encoder import Column, Features

_CELLS_SUMMARIZED = 2_000_000
_FEWEST_ROWS_SUMMARIZED = 20_000


def rows_to_summarize(columns: int) -> int:
    return max(_CELLS_SUMMARIZED // max(columns, 1), _FEWEST_ROWS_SUMMARIZED)


def sample_groups(group: Ints, groups: int, most: int, seed: int) -> tuple[Ints, Floats]:
    """About `most` rows at most, favouring small groups, and each group's chance of being drawn.

    Units of group -1 are never drawn.
    """
    counts = np.bincount(group + 1, minlength=groups + 1)[1:]
    if counts.sum() <= most:
        return np.flatnonzero(group >= 0), np.ones(groups)
    chance = np.minimum(most / np.count_nonzero(counts) / np.maximum(counts, 1), 1.0)
    draws = np.random.default_rng(seed).random(len(group))
    return np.flatnonzero(draws < np.append(chance, 0.0)[group]), chance


def totals(
    column: Column, values: Floats, group: Ints, groups: int, weights: Floats
) -> tuple[Floats, Floats]:
    """A feature's weighted sums in each group, and the weights that turn them into means.

    Both have a row a group. A category's sums have a column for each level, and a last one for missing.
    """
    known = np.isfinite(values)
    if column.categorical:
        width = len(column.levels) + 1
        level = np.where(known, values, width - 1).astype(np.intp)
        sums = np.bincount(group.astype(np.intp) * width + level, weights, groups * width)
        mass = np.bincount(group, weights, groups)
    else:
        sums = np.bincount(group, np.where(known, values, 0.0) * weights, groups)
        mass = np.bincount(group, known * weights, groups)
    return np.asarray(sums, float).reshape(groups, -1), np.asarray(mass, float)[:, None]


def standardized_differences(
    features: Features, received: Ints, propensity: Floats, weights: Floats, seed: int
) -> Iterator[tuple[str, int, float, float]]:
    """Each feature's standardized difference between each arm and the control, raw and weighted.

    For a category it is the largest absolute difference among the levels.
    """
    arms = propensity.shape[1]
    rows, _ = sample_groups(received, arms, rows_to_summarize(len(features.columns)), seed)
    arm, sampled = received[rows].astype(np.intp), weights[rows]
    inverse = sampled / propensity[rows, arm]
    for column, values in zip(
        features.columns, np.array(features.values[rows].T, float, order="C"), strict=True
    ):
        with np.errstate(invalid="ignore", divide="ignore"):
            raw, weighted = (np.divide(*totals(column, values, arm, arms, by)) for by in (sampled, inverse))
            if column.categorical:
                variance = raw * (1 - raw)
            else:
                variance = np.divide(*totals(column, (values - raw[arm, 0]) ** 2, arm, arms, sampled))
            gaps = np.array([raw[1:] - raw[0], weighted[1:] - weighted[0]])
            # The floor keeps rounding in a constant feature from passing for a difference.
            spread = np.maximum(np.sqrt((variance[1:] + variance[0]) / 2), 1e-9 * abs(raw).max(axis=0))
            gaps = np.where(abs(gaps) > 1e-12 * abs(raw[0]), gaps / spread, 0.0 * gaps)
        gap = abs(gaps).max(axis=2) if column.categorical else gaps[:, :, 0]
        yield from ((column.name, each, before, after) for each, (before, after) in enumerate(gap.T, 1))
