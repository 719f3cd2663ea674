"""Inference on an estimate that was selected because it was the largest, and significantly above zero."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri

from itrplatform.inference.estimate import Estimate, Estimates

_MIN_ESTIMATE_SHARE = 0.25
"""The conditional maximum-likelihood estimate diverges at the threshold, so it is kept above this share."""
_MIN_BOUND_SHARE = 0.1
"""The interval ends at or above this share of the one-sided bound, so it excludes 0 when the test does."""
_MAX_Z_SCORE = 30.0
_BISECTION_STEPS = 50
_MIN_WINNING_DRAWS = 100


@dataclass(frozen=True)
class BoundedGain:
    """A gain with a two-sided interval, and one-sided bounds that are each wrong with probability `tail`."""

    value: float
    ci_low: float
    ci_high: float
    lower_bound: float
    upper_bound: float
    tail: float


def bound_gain(estimate: Estimate, tail: float, confidence: float) -> BoundedGain:
    """Return `estimate` with its interval at `confidence` and its bounds at `tail`, with no adjustment."""
    return BoundedGain(estimate.value, *estimate.bounds((1 - confidence) / 2), *estimate.bounds(tail), tail)


def estimate_winner_bias(candidates: Estimates, winner: int) -> float:
    """Return the expected error of the candidate at index `winner`, given that its estimate is the largest.

    This is a parametric bootstrap. Its true values are the estimates, shrunk to their mean until their
    variance excludes the sampling variance.
    """
    count = len(candidates.each)
    values = candidates.values
    if count < 2 or not values.var():
        return 0.0
    sampling_variance = (candidates.covariance.trace() - candidates.covariance.sum() / count) / (count - 1)
    shrinkage = np.sqrt(np.clip(1 - sampling_variance / values.var(ddof=1), 0, 1))
    errors = candidates.noise()
    errors = errors - errors.mean(axis=1, keepdims=True)
    is_winning = (shrinkage * values[:, None] + errors).argmax(axis=0) == winner
    if np.count_nonzero(is_winning) < _MIN_WINNING_DRAWS:
        return 0.0
    return max(float(errors[winner, is_winning].mean()), 0.0)


def adjust_for_selection(
    estimate: Estimate, winner_bias: float, tail: float, confidence: float
) -> BoundedGain:
    """Return the gain and its interval, conditional on the lower bound at `tail` being positive.

    `tail` is the error rate of each candidate's bound, at which all bounds jointly have level `confidence`.
    `docs/methods.md` derives the estimate and the interval.
    """
    unadjusted = bound_gain(estimate, tail, confidence)
    if not (unadjusted.lower_bound > 0 and estimate.std_error > 0):
        return unadjusted
    alpha = 1 - confidence
    z_score = min(-float(ndtri(estimate.one_sided_p_value)), _MAX_Z_SCORE)
    excess = z_score + float(ndtri(tail))
    effective_count = np.log1p(-alpha) / np.log1p(-tail)

    def compute_log_survival(error: float) -> float:
        """Return the log probability that the largest standardized error exceeds `error`."""
        return float(np.log(-np.expm1(effective_count * log_ndtr(error))))

    def is_below_expected_error(error: float) -> bool:
        truncation = error - excess
        return bool(error < np.exp(-(truncation**2) / 2 - log_ndtr(-truncation)) / np.sqrt(2 * np.pi))

    def is_plausible_error(error: float) -> bool:
        return bool(compute_log_survival(error) - compute_log_survival(error - excess) > np.log(alpha / 2))

    bias = winner_bias + estimate.std_error * _find_boundary(is_below_expected_error, z_score)
    low = estimate.bounds(float(ndtr(-_find_boundary(is_plausible_error, z_score))))[0]
    low = max(low, _MIN_BOUND_SHARE * unadjusted.lower_bound)
    value = max(estimate.value - bias, _MIN_ESTIMATE_SHARE * estimate.value, unadjusted.lower_bound, low)
    return replace(unadjusted, value=value, ci_low=low)


def _find_boundary(predicate: Callable[[float], bool], maximum: float) -> float:
    """Return the largest value from 0 to `maximum` at which the decreasing `predicate` is true."""
    low = 0.0
    high = maximum
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        if predicate(middle):
            low = middle
        else:
            high = middle
    return low
