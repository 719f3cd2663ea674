"""The plainest study: two arms, normal features and a normal outcome."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

from itrplatform.arrays import Floats
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.world import Columns, World, two_arms
from itrplatform.errors import ItrError


@dataclass
class _Trial(World):
    effect: float
    heterogeneity: float
    confounding: float

    title = "Two-arm study"
    treatments = ("treated",)
    results = ("y",)

    def baseline(self, uniform: Floats) -> Columns:
        return super().baseline(ndtri(uniform))

    def chances(self, stage: int, units: Columns) -> Floats:
        return two_arms(expit(self.confounding * (units["x1"] + units["x3"]) / np.sqrt(2)))

    def mean(self, stage: int, units: Columns) -> Floats:
        effect = self.effect + self.heterogeneity * (0.8 * units["x1"] + 0.6 * units["x2"])
        return np.asarray(0.6 * units["x2"] + 0.8 * units["x3"] + units["treated"] * effect)


def trial(
    n: int = 2_000,
    seed: int = 0,
    *,
    effect: float = 0.2,
    heterogeneity: float = 1.0,
    confounding: float = 0.0,
    features: int = 5,
) -> Simulation:
    """A simulated trial: features `x1`, `x2` and so on, the arm `treated` (0 or 1) and the outcome `y`.

    The effect is linear in `x1` and `x2`, with mean `effect` and standard deviation `heterogeneity`; the
    noise's is 1. With `confounding`, `x1` and `x3` sway who is treated, and the study is observational.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.
    effect
        The average effect.
    heterogeneity
        The effect's standard deviation.
    confounding
        How strongly features sway who is treated.
    features
        How many features there are.

    Returns
    -------
    Simulation
    """
    if features < 3:
        raise ItrError(f"The simulated trial needs at least 3 features, not {features}.")
    world = _Trial(effect, heterogeneity, confounding)
    world.features = tuple(f"x{number + 1}" for number in range(features))
    world.design = "observational" if confounding else "randomized"
    return Simulation.draw(world, n, seed)
