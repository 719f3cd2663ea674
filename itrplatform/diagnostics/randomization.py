"""Tests of whether the arms were given out as the design says."""

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.diagnostics.groups import sample_groups
from itrplatform.learn.model import Assignments, PropensityModel, split_rows
from itrplatform.study.sample import Sample, StageSample
from itrplatform.table.encoder import Features

SAMPLE_RATIO_ALPHA = 0.001
_ROWS_MODELLED = (2_000, 6_000)
_CELLS_MODELLED = 120_000
_FEWEST_OF_AN_ARM = 10
_ROWS_RANKED = 100_000
_ALMOST_NEVER = 0.01


type ArmTest = tuple[int, float, float]
"""An arm, a figure, and its p-value after adjusting for testing each arm."""


def sample_ratios(sample: Sample, stage: StageSample, rows: Flags) -> list[ArmTest]:
    """Return each arm's weighted count among `rows`, divided by the count that the probabilities imply."""
    return compute_sample_ratio_tests(sum_sample_ratio_terms(sample, stage, rows))


def sum_sample_ratio_terms(sample: Sample, stage: StageSample, rows: Flags) -> Floats:
    """Return, by arm, the surplus count, the expected count and two variances. They add over partitions."""
    arm = stage.arm[rows]
    design = stage.probabilities[rows]
    weights = sample.weights[rows] * _emphasis(design)
    cluster = None if sample.clusters is None else np.unique(sample.clusters[rows], return_inverse=True)[1]
    is_cluster_randomized = cluster is not None and _constant_within(cluster, arm)
    sums = []
    for index, probability in enumerate(design.T):
        scale = np.divide(weights, probability, out=np.zeros(len(arm)), where=probability > 0)
        surplus = scale * ((arm == index) - probability)
        deviation = scale * np.sqrt(probability * (1 - probability))
        design_variance = _sum_of_squares(deviation, cluster if is_cluster_randomized else None)
        empirical_variance = 0.0 if is_cluster_randomized else _sum_of_squares(surplus, cluster)
        sums.append([surplus.sum(), np.sum(scale * probability), design_variance, empirical_variance])
    return np.array(sums)


def compute_sample_ratio_tests(sums: Floats) -> list[ArmTest]:
    """Return the tests of `sample_ratios` from the output of `sum_sample_ratio_terms`."""
    tests = []
    for arm, (surplus, expected, *variances) in enumerate(sums):
        if max(variances) > 0:
            p_value = 2 * _p_value(abs(surplus) / np.sqrt(max(variances)), len(sums))
            tests.append((arm, 1 + surplus / expected, min(p_value, 1.0)))
    return tests


def predictability(
    features: Features,
    arm: Ints,
    design: Floats,
    clusters: Ints | None,
    sampled: Floats,
    model: PropensityModel,
    seed: int,
) -> list[ArmTest]:
    """The held-out AUC with which the features tell each arm from the rest, beyond what the design does."""
    if not features.columns:
        return []
    most = int(np.clip(_CELLS_MODELLED // len(features.columns), *_ROWS_MODELLED))
    rows, chance = sample_groups(arm, design.shape[1], most, seed)
    rows = rows[design[rows].max(axis=1) < 1]
    half = split_rows(arm[rows], 2, seed, None if clusters is None else clusters[rows])
    counts = np.min([np.bincount(arm[rows][half == each], minlength=len(chance)) for each in (0, 1)], axis=0)
    tested = np.flatnonzero(counts >= _FEWEST_OF_AN_ARM)
    if len(tested) < 2:
        return []
    possible = design[rows][:, tested] > 0
    kept = np.isin(arm[rows], tested) & (possible.sum(axis=1) > 1)
    rows, half, possible = rows[kept], half[kept], possible[kept]
    # Under these weights the design alone makes every possible arm equally likely.
    weights = sampled[rows] * _emphasis(design[rows]) / (design[rows, arm[rows]] * chance[arm[rows]])
    units = Assignments(
        features.take(rows),
        np.searchsorted(tested, arm[rows]),
        possible / possible.sum(axis=1, keepdims=True),
        weights / weights.mean(),
        None if clusters is None else clusters[rows],
    )
    halves = []
    for held_out in (half == 0, half == 1):
        new = units.take(held_out)
        predicted = model.fit(units.take(~held_out), seed).probabilities(new)
        halves.append([_auc(predicted[:, each], new, each) for each in range(len(tested))])
    # Each half trains the other's model, so their statistics count as one and not as two.
    return [
        (int(each), auc, min(_p_value(z, len(tested)), 1.0))
        for each, (auc, z) in zip(tested, np.mean(halves, axis=0), strict=True)
    ]


def unreached_share(chance: Floats, received: Flags, clusters: Ints | None) -> float:
    """The largest share of units, from the lowest held-out propensity up, shown to almost never get an arm.

    A regularized model stops short of 0 where the truth is 0, so clipping alone would miss them.
    """
    rows = np.arange(0, len(chance), len(chance) // _ROWS_RANKED + 1)
    if clusters is not None:
        rows = rows[np.unique(clusters[rows], return_index=True)[1]]
    block = np.unique(chance[rows], return_inverse=True)[1]
    units, got = np.bincount(block).cumsum(), np.bincount(block, received[rows]).cumsum()
    rate = min(_ALMOST_NEVER, received.mean() / 10)
    shown = (got <= units * rate / 2) & (got + 2 * np.sqrt(got) + 3 <= units * rate)
    return float(units[shown].max(initial=0) / len(rows))


def _emphasis(design: Floats) -> Floats | float:
    """How much each unit counts: with two arms, little if its arm was all but certain.

    With more, the study may state only the probability of the arm received, so no other is relied on.
    """
    return design[:, 0] * design[:, 1] if design.shape[1] == 2 else 1.0


def _auc(score: Floats, units: Assignments, arm: int) -> tuple[float, float]:
    """The weighted AUC of one arm against the rest, among units that could get it, and its z statistic."""
    received, chance = units.arm == arm, units.design[:, arm]
    surplus = units.weights * (received - chance)
    block = np.unique(score, return_inverse=True)[1]
    ones, zeros = (np.bincount(block, np.abs(surplus) * side) for side in (received, ~received))
    if len(ones) == 1 or not (ones.any() and zeros.any()):
        return 0.5, 0.0
    auc = ones @ (zeros.cumsum() - zeros / 2) / (ones.sum() * zeros.sum())
    both = ones + zeros
    terms = surplus * ((both.cumsum() - both / 2) / both.sum() - 0.5)[block]
    cluster = None if units.clusters is None else np.unique(units.clusters, return_inverse=True)[1]
    return float(auc), float(terms.sum() / np.sqrt(_sum_of_squares(terms, cluster) or np.inf))


def _constant_within(cluster: Ints, arm: Ints) -> bool:
    last = np.empty(cluster.max() + 1, arm.dtype)
    last[cluster] = arm
    return bool((last[cluster] == arm).all())


def _sum_of_squares(terms: Floats, cluster: Ints | None) -> float:
    sums = terms if cluster is None else np.bincount(cluster, terms)
    return float(sums @ sums)


def _p_value(z: float, arms: int) -> float:
    """One-sided, with Bonferroni's factor. Two arms mirror each other, so they make one test."""
    from scipy.special import ndtr

    return float(ndtr(-z)) * (arms if arms > 2 else 1)
