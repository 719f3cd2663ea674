"""Predicts a unit's residual from the other units of its block or stratum."""

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints

_MIN_BLOCK_CORRELATION = 0.3
_MIN_SLOPE_UNITS = 30


def average_other_residuals(
    residuals: Floats, groups: Ints, draws: Ints | None = None
) -> tuple[Floats, Floats]:
    """Return the mean and the count of the `residuals` in each unit's group, outside its own draw.

    A draw is a cluster, or by default the unit. NaN residuals are omitted, and a mean of none is 0.
    """
    is_known = ~np.isnan(residuals)
    cells = None if draws is None else np.unique(draws * (groups.max() + 1) + groups, return_inverse=True)[1]
    total, count = (
        np.bincount(groups, each)[groups] - (each if cells is None else np.bincount(cells, each)[cells])
        for each in (np.nan_to_num(residuals), is_known.astype(float))
    )
    return total / np.maximum(count, 1), count


def predict_stratum_levels(
    residuals: Floats, strata: Ints, arm: Ints, clusters: Ints | None, rows: Flags
) -> Floats:
    """Return what the other draws of each unit's stratum say about its residual. Only `rows` are read.

    An outcome model cannot learn the levels of hundreds of strata. This leave-one-out mean does (Wu and
    Gagnon-Bartsch, 2018). It averages the arms equally, so it does not depend on the unit's own arm. It is
    shrunk by its regression coefficient, which is 0 where the model has already learned the levels.
    """
    means = np.zeros(len(arm))
    arm_counts = np.zeros(len(arm))
    for each in range(arm.max() + 1):
        mean, count = average_other_residuals(
            np.where(rows & (arm == each), residuals, np.nan), strata, clusters
        )
        means += mean
        arm_counts += count > 0
    means /= np.maximum(arm_counts, 1)
    is_known = rows & ~np.isnan(residuals)
    squares = means[is_known] @ means[is_known]
    return means * (np.clip(means[is_known] @ residuals[is_known] / squares, 0, 1) if squares else 0.0)


def impute_block_levels(
    residuals: Floats, weights: Floats, blocks: Ints, arm: Ints, training: Flags
) -> tuple[Floats, Floats]:
    """Return each unit's level by its block's other `residuals`, and its observation weight given that.

    The level cancels from a comparison of arms even if it is why an outcome is missing. A unit that is the
    only observed one of its block says nothing about the arms' difference, so it represents only itself.
    """
    levels, counts = average_other_residuals(residuals, blocks + 1)
    is_observed = ~np.isnan(residuals)
    is_alone = (blocks >= 0) & (counts == 0)
    levels[blocks < 0] = 0.0
    odds = np.where(is_observed & ~is_alone, weights - 1, 0.0)
    # A block with no outcome lacks one difference, which its arms share.
    missing = ~is_observed * np.where(is_alone, 0.5, 1.0)
    for each in np.unique(arm[arm >= 0]):
        is_in_arm = arm == each
        rows = is_in_arm & training & is_observed & (blocks >= 0) & ~is_alone
        levels[is_in_arm] *= _fit_level_slope(levels[rows], residuals[rows], counts[rows])
        if total := odds[is_in_arm & training].sum():
            odds[is_in_arm] *= missing[is_in_arm & training].sum() / total
    return levels, is_observed * (1 + odds)


def _fit_level_slope(levels: Floats, residuals: Floats, counts: Floats) -> float:
    """Return Deming's slope, which unlike least squares is not attenuated by the noise in `levels`."""
    if len(levels) < _MIN_SLOPE_UNITS:
        return 1.0
    (level_variance, covariance), (_, variance) = np.cov(levels, residuals)
    if covariance <= _MIN_BLOCK_CORRELATION * np.sqrt(level_variance * variance):
        return 1.0
    noise_ratio = 1 / np.mean(1 / counts)
    excess = variance - noise_ratio * level_variance
    return float((excess + np.sqrt(excess**2 + 4 * noise_ratio * covariance**2)) / (2 * covariance))
