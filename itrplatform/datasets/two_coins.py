"""The simulation of Pham (2016), "The Supervised Learning Approach to Estimating Heterogeneous Causal Regime
Effects". The paper omits the two outcome equations; these reproduce its standard deviations.
"""

import numpy as np
from scipy.special import expit

from itrplatform.arrays import Floats
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.world import Columns, World
from itrplatform.errors import ItrError


def _xi(x: Floats) -> Floats:
    return 2 * expit(12 * (x - 1 / 2))


def _rho(x: Floats) -> Floats:
    return 1 + expit(20 * (x - 1 / 3))


class _Pham(World):
    title = "Pham's study"
    features = tuple(f"x{number}" for number in range(1, 11))
    resolution = 0.05

    def mean(self, stage: int, units: Columns) -> Floats:
        rest = _rho(units["y1"]) * _rho(units["w0"]) if stage else _xi(units["x2"])
        return np.asarray((units[self.treatments[stage]] - 1 / 2) * _xi(units["x1"]) * rest)


def pham(n: int = 50_000, seed: int = 0, *, stages: int = 2) -> Simulation:
    """Pham's simulation: features `x1` to `x10`, a fair coin `w0`, its result `y1`, a coin `w1`, then `y2`.

    With `stages=1` the same rows end at `y1`. The paper's row T=0 is the effect of `w0` in that study, and
    its row T=1 is the effect of `w1` on `y2`.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.
    stages
        1 or 2.

    Returns
    -------
    Simulation
    """
    if stages not in (1, 2):
        raise ItrError(f"Pham's simulation has 1 or 2 stages, not {stages!r}.")
    world = _Pham()
    world.treatments, world.results = ("w0", "w1")[:stages], ("y1", "y2")[:stages]
    return Simulation.draw(world, n, seed)
