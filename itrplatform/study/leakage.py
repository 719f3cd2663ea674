"""Rejects features and confounders that are empty, or that are a copy of an outcome."""

from collections.abc import Iterator

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.errors import ItrError
from itrplatform.study.sample import Sample, StageSample

_MAX_ROWS_PER_GROUP = 1_000
_MIN_VARYING_ROWS = 10
_MAX_TRIAL_ROUGHNESS = 0.013
"""For normal variables, a correlation of about 0.9999. An earlier measurement can reach 0.9997.

In a trial, the checks of the randomization find a rougher copy if the arm changes it.
"""
_MAX_OBSERVATIONAL_ROUGHNESS = 0.08
"""A correlation of about 0.996."""
_MIN_ROUNDED_LEVELS = 5
_MAX_RELATIVE_GAP = 0.05
_MAX_ARM_Z_SCORE = 4.0


def validate_features(sample: Sample, seed: int) -> None:
    """Raise an `ItrError` if a feature or confounder of `sample` has no values, or determines an outcome."""
    max_roughness = _MAX_TRIAL_ROUGHNESS if sample.design.by_lottery else _MAX_OBSERVATIONAL_ROUGHNESS
    columns = [column for key in (None, *sample.guardrails) for column in sample.outcomes[key].list_columns()]
    for stage in sample.stages:
        for column in stage.adjustment.columns:
            if column.blank:
                raise ItrError(
                    f"The feature or confounder {column.name!r} has no values, so it can be neither learned "
                    "from nor adjusted for. Repair the export or join that fills it, or remove it."
                )
        for name, outcome, is_observed in columns:
            rng = np.random.default_rng(seed)
            rows = _sample_rows(outcome, is_observed & (stage.arm >= 0), sample.clusters, rng)
            copy = _find_copy(stage, outcome, rows, max_roughness)
            if copy is not None:
                raise ItrError(
                    f"The feature or confounder {copy!r} determines {name!r} in every arm, so it is a copy "
                    "of that outcome, and adjusting for it would remove the effect. Remove it. If it was "
                    f"measured before treatment, use the change from it in place of {name!r}."
                )


def _sample_rows(
    outcome: Floats, is_included: Flags, clusters: Ints | None, rng: np.random.Generator
) -> Ints:
    """Return row indices in random order. Rows away from the median are oversampled, to keep rare events."""
    rows = np.flatnonzero(is_included)
    if len(rows) == 0:
        return rows
    if clusters is not None:
        _, first, inverse = np.unique(clusters[rows], return_index=True, return_inverse=True)
        # Any cluster-level feature determines a cluster-level outcome, unless each cluster counts once.
        if (outcome[rows] == outcome[rows[first]][inverse]).all():
            rows = rows[first]
    is_median = outcome[rows] == np.median(outcome[rng.choice(rows, _MAX_ROWS_PER_GROUP + 1)])
    groups = (rows[is_median], rows[~is_median])
    sampled = [rng.choice(group, min(len(group), _MAX_ROWS_PER_GROUP), replace=False) for group in groups]
    return rng.permutation(np.concatenate(sampled))


def _find_copy(stage: StageSample, outcome: Floats, rows: Ints, max_roughness: float) -> str | None:
    """Return the name of the first adjustment column that determines `outcome` on `rows`."""
    outcome = outcome[rows]
    _, inverse, counts = np.unique(outcome, return_inverse=True, return_counts=True)
    ranks = (counts.cumsum() - counts / 2)[inverse]
    arm = stage.arm[rows]
    for column, values in zip(stage.adjustment.columns, stage.adjustment.values[rows].T, strict=True):
        for order in () if column.kind == "arm" else _list_row_orders(values):
            if not _has_variation(ranks[order]) or _is_mostly_unchanged(values[order], outcome[order]):
                continue
            is_determined = _is_smooth(ranks[order], max_roughness) or _is_binning(
                values[order], outcome[order]
            )
            if is_determined and not _is_changed_by_arm(ranks[order], arm[order]):
                return column.name
    return None


def _list_row_orders(values: Floats) -> Iterator[Ints]:
    """Yield all rows sorted by `values`, and then without those that a failed join left empty or filled."""
    order = np.argsort(values, kind="stable")
    yield order
    is_known = ~np.isnan(values[order])
    if not is_known.all():
        order = order[is_known]
        yield order
    levels, counts = np.unique(values[order], return_counts=True)
    if len(levels) > _MIN_ROUNDED_LEVELS and counts.max() > 1:
        yield order[values[order] != levels[counts.argmax()]]


def _has_variation(ranks: Floats) -> bool:
    if len(ranks) < 2 * _MIN_VARYING_ROWS:
        return False
    return bool(np.count_nonzero(ranks != np.median(ranks)) >= _MIN_VARYING_ROWS)


def _is_mostly_unchanged(values: Floats, outcome: Floats) -> bool:
    """Return whether a feature looks like the baseline of an outcome that changes for only some units."""
    is_equal = np.isclose(values, outcome, rtol=1e-6, atol=0)
    return bool(0.5 < is_equal.mean() < 1 and len(np.unique(values[~is_equal])) > 1)


def _is_changed_by_arm(ranks: Floats, arm: Ints) -> bool:
    """Return whether the arm shifts or spreads outcome `ranks`, sorted by a feature."""
    differences = np.diff(ranks)
    arm_changes = np.sign(np.diff(arm.astype(int)))
    shift = _compute_z_score(differences, arm_changes)
    spread = _compute_z_score(np.abs(differences), np.abs(arm_changes))
    return max(shift, spread) > _MAX_ARM_Z_SCORE


def _is_smooth(ranks: Floats, max_roughness: float) -> bool:
    """Return whether outcome `ranks`, sorted by a feature, are almost a function of that feature.

    As in Chatterjee's correlation, the roughness is the sum of the rank differences between neighbours. It is
    scaled to be 0 for a monotone function and 1 for an independent feature.
    """
    independent = 2 * np.sort(ranks) @ np.linspace(-1, 1, len(ranks))
    roughness = np.abs(np.diff(ranks)).sum() - np.ptp(ranks)
    return bool(roughness <= max_roughness * (independent - np.ptp(ranks)))


def _is_binning(values: Floats, outcome: Floats) -> bool:
    """Return whether the sorted `values` label disjoint ranges of `outcome`.

    A few ranges that lie far apart may be tiers that were known beforehand, so those must be contiguous.
    """
    _, starts = np.unique(values, return_index=True)
    if not 1 < len(starts) <= len(values) / 3:
        return False
    minima = np.minimum.reduceat(outcome, starts)
    order = np.argsort(minima)
    gaps = minima[order][1:] - np.maximum.reduceat(outcome, starts)[order][:-1]
    is_contiguous = gaps.max() < _MAX_RELATIVE_GAP * outcome.std()
    return bool(gaps.min() > 0 and (is_contiguous or len(starts) >= _MIN_ROUNDED_LEVELS))


def _compute_z_score(first: Floats, second: Ints) -> float:
    """Return the absolute z-score of the covariance of two arrays."""
    products = (first - first.mean()) * (second - second.mean())
    return float(abs(products.sum()) / max(np.linalg.norm(products), np.finfo(float).tiny))
