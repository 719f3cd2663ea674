"""Skewed outcomes, such as spend or wealth, on a scale where their long tail is short.

An arm that multiplies such an outcome has a plain effect on that scale, with far less noise. One that changes
only the tail has not, so what is learned there is one estimate among others, and is judged on the outcome.
"""

from dataclasses import replace

import numpy as np

from itrplatform import Decision

from .contrasts import received, residuals_of
from .ensemble import Compression
from .outliers import skew_of

_UNCAPPED = 0.97
"""The share of units whose effect grows with their baseline. Beyond it, errors would grow without bound."""
_SHORT_END = 0.1
"""The share of the outcomes beyond the point from which they are compressed."""


def compressed(decision: Decision) -> tuple[Decision, Compression] | None:
    """The decision with its outcomes compressed, if its noise is skewed."""
    outcome, arm = decision.outcome, decision.arm
    if decision.binary or not (skew := skew_of(residuals_of(decision))):
        return None
    origin = float(np.quantile(outcome, _SHORT_END if skew > 0 else 1 - _SHORT_END))
    compression = Compression(origin, float(outcome.std()) / 2)
    shortened, expected = compression.of(outcome), compression.of(decision.mu)
    # The mean of the compressed outcomes is less than their compressed mean.
    ratio = shortened.mean() / (received(decision, expected).mean() or 1.0)
    powers = expected[:, :, None] ** np.arange(3)
    fitted = powers @ np.linalg.lstsq(powers[np.arange(len(arm)), arm], shortened)[0]
    compression = replace(compression, ratio=float(np.clip(ratio, 0.1, 1)))
    largest = float(np.quantile(compression.unit(decision.mu), _UNCAPPED))
    return (
        replace(decision, outcome=shortened, expected_outcomes=lambda: fitted),
        replace(compression, largest_unit=largest),
    )
