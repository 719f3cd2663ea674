"""The equations behind a simulation, and what follows from them exactly."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.policy.caps import draw

type Columns = dict[str, NDArray[Any]]
"""Columns by name. Treatments hold the arm's position."""


class World(ABC):
    """Baseline features, then for each stage an arm and a result. The last result is the outcome."""

    title: str
    arms: tuple[Label, ...] = (0, 1)
    treatments: tuple[str, ...]
    results: tuple[str, ...]
    features: tuple[str, ...]
    design: Literal["randomized", "observational", "adaptive"] = "randomized"
    id: str | None = None
    guardrails: tuple[str, ...] = ()
    besides: tuple[str, ...] = ()
    """Baseline columns that bear on the results, but are not features."""
    noise: float = 1.0
    """The standard deviation of each result around its mean."""
    resolution: float = 0.2
    """The step, in standard deviations, at which that noise is integrated out."""

    @property
    def draws(self) -> int:
        """How many uniform numbers make one unit's baseline."""
        return len(self.features) + len(self.besides)

    @property
    def roles(self) -> dict[str, Any]:
        """Further options of `Study`."""
        return {}

    def baseline(self, uniform: Floats) -> Columns:
        """The features, from `draws` rows of uniform numbers."""
        return dict(zip((*self.features, *self.besides), uniform, strict=True))

    @abstractmethod
    def mean(self, stage: int, units: Columns) -> Floats:
        """The expected result of a stage, given the history and the stage's arm."""

    def other_means(self, units: Columns) -> Columns:
        """With one decision, the expected values of other columns than the outcome, given the arm."""
        return {}

    def chances(self, stage: int, units: Columns) -> Floats:
        """Each arm's probability, for each unit or for all."""
        return np.full((1, len(self.arms)), 1 / len(self.arms))

    def observe(self, stage: int, units: Columns, uniform: Floats) -> Columns:
        """What becomes known after a stage, from two rows of uniform numbers."""
        return {self.results[stage]: self.mean(stage, units) + self.noise * ndtri(uniform[0])}

    def simulate(self, uniform: Floats, lottery: np.random.Generator) -> Columns:
        """The study's rows, with arms given out by its design."""

        def choose(stage: int, units: Columns) -> Ints:
            return draw(self.chances(stage, units), lottery.random(uniform[0].shape))

        return self.unfold(uniform, choose)

    def unfold(self, uniform: Floats, choose: Callable[[int, Columns], Ints]) -> Columns:
        """Whole histories, with the arms that `choose` picks at each stage."""
        units = self.baseline(uniform[: self.draws])
        if self.id:
            units = {self.id: np.arange(uniform.shape[1]) + 100_001, **units}
        for stage, treatment in enumerate(self.treatments):
            units[treatment] = choose(stage, units)
            units |= self.observe(stage, units, uniform[self.draws + 2 * stage :][:2])
        return units

    def expected(self, stage: int, units: Columns, arm: int, later: Sequence[int] | None) -> Floats:
        """The mean outcome after `arm`, and then the arms `later`, or else the best for each history."""
        units = {**units, self.treatments[stage]: np.asarray(arm)}
        mean = self.mean(stage, units)
        if stage == len(self.treatments) - 1:
            return mean
        # The trapezoid rule converges geometrically under a normal density.
        nodes = np.arange(-6, 6 + self.resolution / 2, self.resolution)
        density = np.exp(-(nodes**2) / 2)
        options = later[:1] if later else range(len(self.arms))
        total = np.zeros_like(mean)
        for node, weight in zip(nodes, density / density.sum(), strict=True):
            after = {**units, self.results[stage]: mean + self.noise * node}
            futures = [self.expected(stage + 1, after, each, later and later[1:]) for each in options]
            total += weight * np.max(futures, axis=0)
        return total


def two_arms(chance_of_treatment: Floats) -> Floats:
    return np.column_stack([1 - chance_of_treatment, chance_of_treatment])
