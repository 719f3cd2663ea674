"""How far an unmeasured confounder could move an estimate (Chernozhukov and others, 2022).

The confounder explains some share of the outcome's remaining variance, and some share of the variance of the
weights that balance the arms. The bias is then at most `scale * sqrt(outcome * treatment / (1 - treatment))`.
"""

from dataclasses import dataclass

import numpy as np

from itrplatform.inference.estimate import Estimate

_HALVINGS = 40


@dataclass(frozen=True)
class Confounding:
    """An estimate from observational data, with what sets its largest bias.

    Attributes
    ----------
    estimate
        An average effect or a gain, assuming no unmeasured confounding.
    scale
        The root of the residuals' mean square times the balancing weights'.
    correlation
        Between the sampling errors of the two.
    """

    estimate: Estimate
    scale: Estimate
    correlation: float

    def bound(self, outcome: float, treatment: float, side: int) -> Estimate:
        """What the estimate could be under a confounder of some strength.

        Parameters
        ----------
        outcome
            The share of the outcome's remaining variance that it explains.
        treatment
            The share of the balancing weights' variance that it explains, under 1.
        side
            -1 for the least, and 1 for the most.

        Returns
        -------
        Estimate
        """
        factor = side * (outcome * treatment / (1 - treatment)) ** 0.5
        own, added = np.nan_to_num([self.estimate.std_error, factor * self.scale.std_error])
        variance = own**2 + added**2 + 2 * self.correlation * own * added
        value = self.estimate.value + factor * self.scale.value
        return Estimate.from_variance(value, variance, self.estimate.degrees_of_freedom)

    def robustness(self, tail: float = 0.5) -> float:
        """The least share, of both kinds at once, that would bring the estimate or its bound to 0.

        Parameters
        ----------
        tail
            The probability that the one-sided bound is wrong. At 0.5 it is the estimate itself.

        Returns
        -------
        float
        """
        sign, low, high = 1 if self.estimate.value > 0 else -1, 0.0, 1.0
        for _ in range(_HALVINGS):
            share = (low + high) / 2
            survives = min(sign * end for end in self.bound(share, share, -sign).bounds(tail)) > 0
            low, high = (share, high) if survives else (low, share)
        return low
