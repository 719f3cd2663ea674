"""Taming noise that is heavy-tailed or uneven, in ways that leave effects unbiased."""

from dataclasses import replace

import numpy as np

from itrplatform import Examples, Floats, Model, sample_rows

from .fitted import OnColumns

_SHARES_KEPT = (0.8, 0.9, 0.96, 0.99)
_MOST_TIES = 0.2
_MOST_SKEW = 0.25
_VARIANCE_WORTH_IT = 0.85
_FEWEST_ROWS = 200
_NOISE_ROWS, _NOISE_FEATURES = 20_000, 100
_PRECISION_WORTH_IT = 1.5


def skew_of(residual: Floats) -> int:
    """The side on which the noise has a much longer tail: 1, -1, or 0 for neither."""
    low, middle, high = np.quantile(residual, [0.01, 0.5, 0.99])
    lean = low + high - 2 * middle
    return (
        int(np.sign(lean)) if len(residual) >= _FEWEST_ROWS and abs(lean) > _MOST_SKEW * (high - low) else 0
    )


def winsorized(residual: Floats, outcome: Floats) -> Floats:
    """Huber's clipped and rescaled residuals, if they are much less noisy; else the residuals themselves.

    Clipping keeps a symmetric distribution's mean. In skewed outcomes such as spend, and in those that are
    mostly one value, the effect often lies in the tail, so these are left alone.
    """
    ties = np.mean(outcome == np.quantile(outcome, 0.5, method="lower"))
    if len(residual) < _FEWEST_ROWS or ties > _MOST_TIES or skew_of(residual) or skew_of(outcome):
        return residual
    best, least = residual, _VARIANCE_WORTH_IT * residual.var()
    for share, limit in zip(_SHARES_KEPT, np.quantile(np.abs(residual), _SHARES_KEPT), strict=True):
        clipped = residual.clip(-limit, limit) / share
        if clipped.var() < least:
            best, least = clipped, clipped.var()
    return best


def precision(residuals: Examples, model: Model, seed: int) -> Floats | None:
    """One over each unit's predicted variance, if weighting by that would shrink errors much.

    Spend and wealth vary most where they are largest, and a few such units would otherwise decide the fit.
    The weights depend only on the features, so the effect at given features stays the same.
    """
    size = np.abs(residuals.target)
    if len(size) < _FEWEST_ROWS or not size.any():
        return None
    logs = replace(residuals, target=np.log(size + size.mean() / 4))
    logs = logs.take(sample_rows(len(size), _NOISE_ROWS, seed))
    used = logs.take(slice(0, None, 2)).strongest(_NOISE_FEATURES)
    if len(used) < len(logs.features.columns):  # the rows that chose them would overrate them
        logs = logs.take(slice(1, None, 2))
    predicted = OnColumns(used, model.fit(logs.keep(used), seed)).predict(residuals.features.values)
    variance = np.exp(2 * (predicted.clip(*np.quantile(predicted, [0.05, 0.999])) - predicted.mean()))
    return np.asarray(1 / variance) if variance.mean() * (1 / variance).mean() > _PRECISION_WORTH_IT else None
