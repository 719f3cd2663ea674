"""Planning a new experiment, which will judge one fixed policy."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, exp

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from itrplatform.errors import ItrError

_HALVINGS = 60


@dataclass(frozen=True)
class SampleSize:
    """A new experiment of this study's design, and what it can show.

    Attributes
    ----------
    units
        How many units it has.
    gain
        The policy's true gain on the average unit.
    power
        The chance that it shows a gain.
    versus
        The baseline to beat; None for every one-for-all choice.
    budget
        The label of the policy's budget, if it has one.
    """

    units: int
    gain: float
    power: float
    versus: str | None = None
    budget: float | str | None = None

    def __str__(self) -> str:
        rival = "one-for-all" if self.versus is None else repr(self.versus)
        within = "" if self.budget is None else f", at budget {self.budget},"
        return (
            f"A new experiment of {self.units:,} units would show a gain of {self.gain:.3g} a unit "
            f"over {rival}{within} with {self.power:.0%} power."
        )


def plan_experiment(
    margins: pd.DataFrame,
    confidence: float,
    power: float = 0.8,
    gain: float | None = None,
    units: int | None = None,
) -> SampleSize:
    """Find the units for a gain, the gain for some units, or the power for both.

    `margins` are the rows of `Findings.margins` for the rivals that must all be beaten. Their tests count as
    independent, which they are with two arms, and which errs on the safe side with more.
    """
    if not 1 - confidence < power < 1:
        raise ItrError(f"Bad power {power!r}. Give a chance such as 0.8.")
    if any(each is not None and not 0 < each < np.inf for each in (gain, units)):
        raise ItrError("`gain` and `units` must be above 0.")
    estimates, deviations = margins.estimate.to_numpy(), margins.deviation.to_numpy()
    if not (deviations > 0).all():
        raise ItrError("The outcome does not vary, so there is nothing to plan with.")
    min_gain = np.nan_to_num(margins.min_gain.iloc[0])
    if gain is None and estimates.min() <= min_gain:
        # Such a gain takes another rule than this one, which may change almost no unit's arm.
        deviations = np.maximum(deviations, margins.noise.to_numpy())
        if units is None and not min_gain:
            # With no gain to plan for, report the gain that an experiment of the same size can show.
            units = round((margins.deviation / margins.std_error).iloc[0] ** 2)
    leads, versus = estimates - estimates.min(), margins.versus.iloc[0]
    if gain or units:
        # Level rivals seem to lag by chance. The estimated gain is the least of theirs, which makes up for
        # that, but no other gain does.
        errors = margins.std_error.to_numpy()
        leads = np.maximum(leads - np.hypot(errors, errors[estimates.argmin()]), 0)

    def chance(gain: float, units: float) -> float:
        return float(ndtr((gain + leads) * units**0.5 / deviations - ndtri(confidence)).prod())

    if units is None:
        wanted = gain or float(max(estimates.min(), min_gain))
        return SampleSize(ceil(_least(lambda size: chance(wanted, size) >= power)), wanted, power, versus)
    if gain is None:
        return SampleSize(int(units), _least(lambda each: chance(each, units) >= power), power, versus)
    return SampleSize(int(units), gain, chance(gain, units), versus)


def _least(enough: Callable[[float], bool]) -> float:
    """The smallest positive number that is enough, by bisection on its logarithm."""
    low, high = -100.0, 100.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if enough(exp(middle)) else (middle, high)
    return exp(high)
