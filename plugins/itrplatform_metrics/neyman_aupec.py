"""The terms of AUPEC on one fold, from one sort and cumulative sums."""

from typing import NamedTuple

import numpy as np

from itrplatform import Floats
from itrplatform_metrics.neyman_terms import Fold


class Area(NamedTuple):
    estimate: float
    within: float
    """The paper's variance, but for the part that comes from how many scores are positive."""
    level: float
    """The mean, over that number, of the area given that number."""
    level_variance: float
    squares: float
    """The whole variance as a sum of squares."""


def area(part: Fold, score: Floats) -> Area:
    order = np.argsort(-score)
    score, treated, outcome = score[order], part.treated[order], part.outcome[order]
    ranked = Fold(part.number, order, treated, outcome)
    n, positive = len(score), int((score > 0).sum())
    starts = np.flatnonzero(np.append(True, score[1:] != score[:-1]))
    sizes = np.diff(starts, append=n)

    def shared(values: Floats) -> Floats:
        """What each rank holds on average when ties are broken at random."""
        return values if len(starts) == n else np.repeat(np.add.reduceat(values, starts) / sizes, sizes)

    arms = [(shared(arm.astype(float)), shared(arm * outcome)) for arm in (treated, ~treated)]
    above = _running_effect(arms)
    below = _running_effect([(count[::-1], total[::-1]) for count, total in arms])[::-1]
    below = np.append(below[1:], below[-1])

    rank = np.arange(1.0, n + 1)
    untied = np.where(score > 0, (n - rank + 1) / n, 0.0)
    weight = shared(untied) - 0.5
    # The paper subtracts the spread of the ranks' weights, of which ties have already removed this much.
    ties = np.mean((above * (untied - 0.5 - weight)) ** 2) / (n - 1)
    gained = rank * above / n
    gained[positive:] = gained[positive - 1] if positive else 0.0
    ranks, level, level_variance = _rank_terms(above, below, positive)
    return Area(
        estimate=ranked.contrast(weight * outcome),
        within=ranked.noise(weight) + ranks + ties,
        level=level,
        level_variance=level_variance,
        squares=ranked.noise(weight, shared(gained)),
    )


def _running_effect(arms: list[tuple[Floats, Floats]]) -> Floats:
    """The average effect among the first 1, 2, ... units, reaching on to where both arms have appeared."""
    first = max(int(np.argmax(count > 0)) for count, _ in arms)
    treated, control = (total.cumsum()[first:] / count.cumsum()[first:] for count, total in arms)
    return np.pad(treated - control, (first, 0), mode="edge")


def _rank_terms(k1: Floats, k0: Floats, positive: int) -> tuple[float, float, float]:
    """The mean of `h`, and the mean and variance of `g`, over how many scores are positive."""
    from scipy.special import gammaln, xlog1py, xlogy

    if not positive:
        return 0.0, 0.0, 0.0
    n = float(len(k1))
    z = np.arange(1.0, n + 1)
    r = n - z
    a = np.cumsum(z * k1)
    h = (
        -(np.cumsum(z * r * k1 * k0) + z * r**2 * k1 * k0) / (n**3 * (n - 1))
        - (2 * np.cumsum(r * k1 * (a - z * k1)) + (z * r * k1) ** 2 + 2 * r**2 * k1 * a) / (n**4 * (n - 1))
        + np.cumsum(z * r * k1**2) / n**4
    )
    g = (a + r * z * k1) / n**2
    log_mass = xlogy(z, positive / n) + xlog1py(r, -positive / n) - gammaln(z + 1) - gammaln(r + 1)
    mass = np.exp(log_mass - log_mass.max())
    mass /= mass.sum()
    level = float(mass @ g)
    return float(mass @ h), level, float(mass @ (g - level) ** 2)
