"""Yearly choices between a regular and an honours class, made by schools that look at the last score."""

import numpy as np
from scipy.special import expit, ndtri

from itrplatform.arrays import Floats
from itrplatform.datasets.simulation import Simulation
from itrplatform.datasets.world import Columns, World, two_arms
from itrplatform.errors import ItrError


class _School(World):
    title = "Honours classes"
    arms = ("regular", "honours")
    features = ("entry_score", "attendance", "low_income", "parent_degree")
    design = "observational"
    id = "pupil"
    noise = 7.0

    def baseline(self, uniform: Floats) -> Columns:
        score, attendance, income, degree = uniform
        return {
            "entry_score": 70 + 10 * ndtri(score),
            "attendance": 0.8 + 0.2 * attendance,
            "low_income": income < 0.3,
            "parent_degree": degree < 0.4,
        }

    def chances(self, stage: int, units: Columns) -> Floats:
        standing, prepared = self._last_year(stage, units)
        home = 0.4 * units["parent_degree"] - 0.4 * units["low_income"]
        return two_arms(expit(-0.2 + 0.6 * standing + home + 0.5 * prepared))

    def mean(self, stage: int, units: Columns) -> Floats:
        standing, prepared = self._last_year(stage, units)
        diligence, strength = (units["attendance"] - 0.9) / 0.1, np.tanh(standing)
        regular = 70 + 7 * standing + 3 * diligence + 2.0 * units["parent_degree"] - 3.0 * units["low_income"]
        effect = -3.5 + (12 if stage else 2.5) * strength + diligence + 7 * prepared
        return np.asarray(regular + units[self.treatments[stage]] * effect)

    def _last_year(self, stage: int, units: Columns) -> tuple[Floats, Floats | float]:
        """The last score in standard deviations, and whether it came from an honours class."""
        score = units[("entry_score", *self.results)[stage]]
        return (score - 70) / 10, units[self.treatments[stage - 1]] if stage else 0.0


def honours(n: int = 10_000, seed: int = 0, *, years: int = 2) -> Simulation:
    """Simulated pupils: four features, then each year a class (`class_1`, ...) and a score (`score_1`, ...).

    Stronger pupils are likelier to be put in honours, so the data are confounded at every stage. A first year
    of honours lowers everyone's score. It pays off only by preparing for a second, which suits those whose
    last score was high.

    Parameters
    ----------
    n
        The number of units.
    seed
        The source of all randomness.
    years
        The number of decisions.

    Returns
    -------
    Simulation
    """
    if years not in (1, 2, 3):
        raise ItrError(f"The honours simulation lasts 1, 2 or 3 years, not {years!r}.")
    world = _School()
    world.treatments = tuple(f"class_{year + 1}" for year in range(years))
    world.results = tuple(f"score_{year + 1}" for year in range(years))
    return Simulation.draw(world, n, seed)
