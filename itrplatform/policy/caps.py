"""A cap for each arm.

Each capped arm gets the price at which no more units want it than its cap allows, and every unit takes the
arm that is best after prices. That solves the linear programme. Choices are softened a little, so that tied
units share a cap by lottery.
"""

from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from itrplatform.arrays import Floats, Ints
from itrplatform.extension.options import Options

_SOFTENING = (0.1, 0.01, 0.001)
"""As parts of the typical gain. Each search starts where the one before it ended."""
_CLEAR_GAIN = 20
"""In steps of softening. Any gain counts as at least this, so that a free place is never turned down."""


class Prices(Options):
    """What a unit must gain from each arm to get it."""

    by_arm: tuple[float | None, ...]
    """None for an arm that nobody may get."""
    softening: float

    @classmethod
    def clearing(cls, net: Floats, caps: Floats, weights: Floats) -> Self:
        """`caps` are shares of the units, and infinite for an arm that has none."""
        from scipy.optimize import minimize

        best, shares = net.max(axis=1), weights / weights.sum()
        scale = float(np.average(best[best > 0], weights=weights[best > 0])) if (best > 0).any() else 1.0
        gains, limits = (
            _gains(np.where(caps > 0, net / scale, -np.inf), _SOFTENING[-1]),
            np.minimum(caps, 1.0),
        )

        def dual(prices: Floats, softening: float) -> tuple[float, Floats]:
            surplus = (gains - prices) / softening
            level = logsumexp(surplus, axis=1, keepdims=True)
            value = softening * shares @ level[:, 0] + prices @ limits
            return float(value), limits - shares @ np.exp(surplus - level)

        prices, bounds = np.zeros(len(caps)), [(0, None if 0 < cap < 1 else 0) for cap in caps]
        for softening in _SOFTENING:
            prices = minimize(dual, prices, (softening,), "L-BFGS-B", True, bounds=bounds, tol=1e-12).x
        by_arm = (price * scale if cap else None for price, cap in zip(prices, caps, strict=True))
        return cls(by_arm=tuple(by_arm), softening=_SOFTENING[-1] * scale)

    def chances(self, net: Floats, softening: float = 0.0) -> Floats:
        """Each unit's chance of each arm. It is 0 or 1 unless the unit is all but tied."""
        prices = np.nan_to_num(np.array(self.by_arm, float), nan=np.inf)
        return np.asarray(
            softmax((_gains(net, self.softening) - prices) / (softening or self.softening), axis=1)
        )

    def marginal_values(self, net: Floats, values: Floats, weights: Floats) -> Floats:
        """What one more place in each arm would add to the sum of `values`, from the units near the cuts."""
        binding, best = np.array(self.by_arm, float) > 0, net.max(axis=1)
        near = self.chances(
            net, max(best[best > 0].std() * len(net) ** -0.3, self.softening) if binding.any() else 0
        )
        weighted = near.T * weights
        places = np.diag(weighted.sum(axis=1)) - weighted @ near
        worth = np.vecdot(weighted, values.T - np.vecdot(near, values))
        marginal = np.zeros(len(binding))
        marginal[binding] = np.linalg.lstsq(places[np.ix_(binding, binding)], worth[binding], rcond=1e-9)[0]
        return marginal


def draw(chances: Floats, tickets: Floats) -> Ints:
    """Each unit's arm, given a uniform number for it."""
    reach = chances.cumsum(axis=1)
    return np.asarray((reach > tickets[:, None] * reach[:, -1:]).argmax(axis=1))


def within_caps(net: Floats, counts: Floats, tickets: Floats) -> Ints:
    """Arms for one batch that never pass a count, and that leave no place empty which some unit would gain
    by.
    """
    if not len(net):
        return np.zeros(0, int)
    arm = draw(Prices.clearing(net, counts / len(net), np.ones(len(net))).chances(net), tickets)
    units, uncapped = np.arange(len(net)), np.where(counts < np.inf, -np.inf, net).argmax(axis=1)
    # The lottery among ties meets a cap only on average.
    for capped in np.flatnonzero(counts < np.inf):
        gain, holds = net[:, capped] - net[units, uncapped], arm == capped
        queue = np.lexsort((tickets, -gain, ~holds))
        queue = queue[((holds | (arm == uncapped)) & (gain > 0))[queue]]
        arm[holds] = uncapped[holds]
        arm[queue[: int(counts[capped])]] = capped
    return arm


def _gains(net: Floats, softening: float) -> Floats:
    gains = np.where(net > 0, np.maximum(net, _CLEAR_GAIN * softening), -np.inf)
    gains[:, 0] = 0.0
    return gains
