"""Ratios of two estimates from the same units."""

from math import isnan

from itrplatform import Estimate, Estimates


def ratio(estimates: Estimates, top: int, bottom: int) -> Estimate:
    """With the delta method's error. `top` and `bottom` are positions among the estimates."""
    first, second, covariance = estimates.each[top], estimates.each[bottom], estimates.covariance
    value = first.value / second.value
    variance = (
        covariance[top, top] - 2 * value * covariance[top, bottom] + value**2 * covariance[bottom, bottom]
    )
    return Estimate.from_variance(value, variance / second.value**2, first.degrees_of_freedom)


def fieller(estimates: Estimates, top: int, bottom: int, confidence: float) -> tuple[float, float] | None:
    """Fieller's interval, which holds for a noisy denominator too. None if that might be 0."""
    first, second, covariance = estimates.each[top], estimates.each[bottom], estimates.covariance
    if isnan(first.std_error):
        return None
    squared = Estimate(0.0, 1.0, first.degrees_of_freedom).interval(confidence)[1] ** 2
    curvature = second.value**2 - squared * covariance[bottom, bottom]
    if curvature <= 0:
        return None
    middle = (first.value * second.value - squared * covariance[top, bottom]) / curvature
    margin = max(middle**2 - (first.value**2 - squared * covariance[top, top]) / curvature, 0) ** 0.5
    return middle - margin, middle + margin
