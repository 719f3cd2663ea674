"""Offers whose worth takes time to show, or whose cost is known only afterwards."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from itrplatform.arrays import Floats
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.world import Columns, World

_LONGEST_FOLLOW_UP = 24.0
_COUPONS = np.array([0.0, 4.0, 9.0])


@dataclass
class _Churn(World):
    horizon: float
    measure: str

    title = "Retention offer"
    arms = ("none", "offer")
    treatments = ("offer",)
    results = ("months",)
    features = ("tenure", "usage", "complaints", "price")

    @property
    def roles(self) -> dict[str, Any]:
        return {"event": "churned", "horizon": self.horizon, "measure": self.measure}

    def baseline(self, uniform: Floats) -> Columns:
        return super().baseline(ndtri(uniform))

    def mean(self, stage: int, units: Columns) -> Floats:
        staying = np.exp(-(rate := self._rate(units)) * self.horizon)
        return np.asarray(staying if self.measure == "survival" else (1 - staying) / rate)

    def observe(self, stage: int, units: Columns, uniform: Floats) -> Columns:
        churn = -np.log1p(-uniform[0]) / self._rate(units)
        # New customers both churn sooner and are lost sight of sooner, and more so after an offer.
        losing_sight = 0.04 * np.exp(0.3 * units["offer"] - 0.6 * units["tenure"])
        lost = np.minimum(-np.log1p(-uniform[1]) / losing_sight, _LONGEST_FOLLOW_UP)
        return {"months": np.minimum(churn, lost), "churned": churn <= lost}

    def _rate(self, units: Columns) -> Floats:
        effect = -0.1 - 0.5 * units["price"] + 0.3 * units["usage"]
        return np.asarray(
            0.07 * np.exp(0.3 * units["complaints"] - 0.5 * units["tenure"] + units["offer"] * effect)
        )


def churn(n: int = 4_000, seed: int = 0, *, horizon: float = 12.0, measure: str = "mean_time") -> Simulation:
    """A simulated retention `offer`. The outcome is `months`, which are censored unless the customer
    `churned`.

    Censoring depends on `tenure` and on the arm. The offer keeps those who pay a high `price` for little
    `usage`.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.
    horizon
        As in `Study`. Nobody is followed for more than 24 months.
    measure
        As in `Study`.

    Returns
    -------
    Simulation
    """
    return Simulation.draw(_Churn(horizon, measure), n, seed)


class _Coupons(World):
    title = "Coupon test"
    arms = ("none", "small", "large")
    treatments = ("coupon",)
    results = ("purchased",)
    features = ("loyalty", "thrift", "basket", "age")
    besides = ("margin",)

    @property
    def roles(self) -> dict[str, Any]:
        ratio = {"name": "order size", "ratio": ["revenue", "purchased"]}
        return {"value": "margin", "spent": "redeemed", "guardrails": [ratio]}

    def baseline(self, uniform: Floats) -> Columns:
        return super().baseline(ndtri(uniform)) | {"margin": (20 + 30 * uniform[-1]).round(2)}

    def mean(self, stage: int, units: Columns) -> Floats:
        effect = np.sqrt(_COUPONS[units["coupon"]]) * 0.8 * expit(2 * units["thrift"])
        return np.asarray(expit(-1 + 1.2 * units["loyalty"] + effect))

    def other_means(self, units: Columns) -> Columns:
        return self._if_bought(units, self.mean(0, units))

    def observe(self, stage: int, units: Columns, uniform: Floats) -> Columns:
        bought = (uniform[0] < self.mean(stage, units)).astype(int)
        found = self._if_bought(units, bought)
        return {"purchased": bought, **found, "revenue": found["revenue"] * (0.5 + uniform[1])}

    def _if_bought(self, units: Columns, bought: Any) -> Columns:
        coupon = _COUPONS[units["coupon"]]
        return {
            "redeemed": coupon * bought,
            "revenue": (80 * np.exp(0.2 * units["basket"]) - coupon) * bought,
        }


def coupons(n: int = 6_000, seed: int = 0) -> Simulation:
    """A simulated `coupon` of "none", "small" or "large", which is `redeemed` by those who `purchased`.

    Loyal customers would have bought anyway, so they cost most. Thrifty ones respond. A purchase is worth the
    customer's `margin`, and the guardrail "order size" is `revenue` for each purchase.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.

    Returns
    -------
    Simulation
    """
    return Simulation.draw(_Coupons(), n, seed)
