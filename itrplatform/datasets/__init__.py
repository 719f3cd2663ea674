"""Simulated studies whose true effects are known. The same seed gives the same rows."""

from itrplatform.datasets.designs import bandit, pairs, policy_test, ramp, take_up
from itrplatform.datasets.marketing import campaign
from itrplatform.datasets.plain import trial
from itrplatform.datasets.school import honours
from itrplatform.datasets.sequential import smart
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.subscribers import churn, coupons
from itrplatform.datasets.two_coins import pham

__all__ = [
    "Simulation",
    "bandit",
    "campaign",
    "churn",
    "coupons",
    "honours",
    "pairs",
    "pham",
    "policy_test",
    "ramp",
    "smart",
    "take_up",
    "trial",
]
