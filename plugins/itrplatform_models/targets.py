"""What all models do with their examples: find the scale of the target, hold rows back, measure noise."""

from dataclasses import replace

import numpy as np

from itrplatform import Examples, Floats, Ints, split_rows

from .fitted import Sum, logistic

_FEWEST_ROWS = 8
_SMALLEST_VARIANCE = 1e-4


def is_binary(target: Floats) -> bool:
    return bool(((target == 0) | (target == 1)).all() and np.ptp(target) > 0)


def constant(examples: Examples) -> Sum:
    """The best prediction without features; on the log-odds scale for a 0/1 target."""
    if not examples.weights.any():
        return Sum(0.0)
    mean = float(np.average(examples.target, weights=examples.weights))
    if 0 < mean < 1 and is_binary(examples.target):
        return Sum(float(np.log(mean / (1 - mean))), log_odds=True)
    return Sum(mean)


def learnable(examples: Examples) -> bool:
    """Whether there is enough to fit more than a constant."""
    counted = slice(None) if examples.weights.all() else examples.weights > 0
    target = examples.target[counted]
    return bool(
        examples.features.columns
        and len(target) >= _FEWEST_ROWS
        and np.ptp(target) > 0
        and (examples.clusters is None or np.ptp(examples.clusters[counted]) > 0)
    )


def linearized(examples: Examples, score: Floats, log_odds: bool) -> Examples:
    """The weighted least-squares problem whose solution is a Newton step from `score`."""
    if not log_odds:
        return examples
    probability = logistic(score)
    variance = np.maximum(probability * (1 - probability), _SMALLEST_VARIANCE)
    target = score + (examples.target - probability) / variance
    return replace(examples, target=target, weights=examples.weights * variance)


def loss(examples: Examples, score: Floats, log_odds: bool) -> float:
    each = (
        np.logaddexp(0, score) - examples.target * score if log_odds else (examples.target - score) ** 2 / 2
    )
    return float(examples.weights @ each)


def step_length(examples: Examples, score: Floats, proposed: Floats, log_odds: bool = True) -> float:
    """The share of a Newton step to take. A whole one overshoots where the curvature was underrated."""
    step, least = 1.0, loss(examples, proposed, log_odds)
    while (halved := loss(examples, score + step / 2 * (proposed - score), log_odds)) < 0.99 * least:
        step, least = step / 2, halved
    return step


def noise_variance(examples: Examples, fitted: Floats) -> float:
    """The variance of a unit of weight one, inflated for uneven weights and for agreement within clusters."""
    errors = examples.weights * (examples.target - fitted)
    total = float(errors @ errors)
    if examples.clusters is not None:
        by_cluster = np.bincount(np.unique(examples.clusters, return_inverse=True)[1], errors)
        total = max(total, float(by_cluster @ by_cluster))
    return float(total / examples.weights.sum())


def tuning_folds(target: Floats, clusters: Ints | None, folds: int, seed: int) -> Ints:
    """Folds that keep clusters whole and spread the rare value of a 0/1 target evenly."""
    balance = (target != target[0]) & is_binary(target)
    return split_rows(balance.astype(np.int8), folds, seed, clusters)
