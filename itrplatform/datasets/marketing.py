"""A shop's e-mail test, in which each message suits other customers and some are best left alone."""

import numpy as np
from scipy.special import expit, ndtri

from itrplatform.arrays import Floats
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.world import Columns, World
from itrplatform.errors import ItrError

_ARMS = ("no email", "discount", "newsletter")


class _Campaign(World):
    title = "E-mail campaign"
    treatments = ("email",)
    results = ("purchased",)
    guardrails = ("unsubscribed",)
    id = "customer_id"
    features = (
        "days_since_purchase", "orders_last_year", "average_basket", "open_rate", "age", "channel", "region",
        "loyalty_member",
    )  # fmt: skip

    @property
    def draws(self) -> int:
        return len(self.features) + 2

    def baseline(self, uniform: Floats) -> Columns:
        recency, orders, basket, opens, age, channel, region, member, untracked, private = uniform
        activity = 0.8 * ndtri(orders) - 0.6 * ndtri(recency)
        return {
            "days_since_purchase": np.ceil(np.exp(4.2 + 0.9 * ndtri(recency))).clip(max=365).astype(int),
            "orders_last_year": np.ceil(np.exp(1 + 0.7 * activity)).astype(int),
            "average_basket": np.exp(3.9 + 0.5 * ndtri(basket)).round(2),
            "open_rate": np.where(untracked < 0.08, np.nan, expit(1.2 * ndtri(opens) - 0.6).round(2)),
            "age": np.where(private < 0.15, np.nan, (18 + 62 * age**1.4).round()),
            "channel": np.array(["web", "app", "store"])[np.digitize(channel, [0.45, 0.75])],
            "region": np.array(["north", "east", "south", "west"])[np.digitize(region, [0.2, 0.5, 0.85])],
            "loyalty_member": member < expit(activity - 0.8),
        }

    def mean(self, stage: int, units: Columns) -> Floats:
        lapsed, frequency = expit((units["days_since_purchase"] - 80) / 15), np.log(units["orders_last_year"])
        thrifty, reader = expit((50 - units["average_basket"]) / 10), _reader(units)
        untreated = -1.9 + 0.45 * frequency - 0.4 * lapsed + 0.4 * units["loyalty_member"]
        discount = lapsed * (1.1 + 0.9 * thrifty) - 0.1
        newsletter = (1 - lapsed) * reader * (1.3 + 0.5 * (units["channel"] == "app"))
        effect = np.choose(units["email"], [0, discount, newsletter]) - 1.4 * _annoyed(units)
        return np.asarray(expit(untreated + effect))

    def observe(self, stage: int, units: Columns, uniform: Floats) -> Columns:
        unsubscribing = 0.002 + 0.006 * (units["email"] > 0) + 0.06 * _annoyed(units)
        return {
            "purchased": (uniform[0] < self.mean(stage, units)).astype(int),
            "unsubscribed": (uniform[1] < unsubscribing).astype(int),
        }


def _reader(units: Columns) -> Floats:
    return np.asarray(np.nan_to_num(expit((units["open_rate"] - 0.3) / 0.04), nan=0.5))


def _annoyed(units: Columns) -> Floats:
    """Recent buyers who rarely open a message are put off by getting one."""
    recent = expit((80 - units["days_since_purchase"]) / 15)
    return np.asarray((units["email"] > 0) * recent * (1 - _reader(units)))


def campaign(n: int = 10_000, seed: int = 0, *, arms: int = 3) -> Simulation:
    """A simulated test of `email`: "no email", "discount" and, with three arms, "newsletter".

    The outcome is `purchased` and the guardrail `unsubscribed`. The discount wins back lapsed customers, the
    newsletter works on recent buyers who read their mail, and both put off recent buyers who do not.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.
    arms
        2 or 3.

    Returns
    -------
    Simulation
    """
    if arms not in (2, 3):
        raise ItrError(f"The simulated campaign has 2 or 3 arms, not {arms!r}.")
    world = _Campaign()
    world.arms = _ARMS[:arms]
    return Simulation.draw(world, n, seed)
