"""The populations that an observational study can be about, besides all of its units.

Each has a density `h` that depends on the propensities. These are estimated, so a unit weighs `h` plus its
first-order correction by the arm that the unit got. That keeps errors in the propensities second-order.
"""

from abc import ABC, abstractmethod

import numpy as np

from itrplatform.arrays import Floats, Ints

_TRACE = 1e-7
"""The weight of a control among the treated. It is not 0, since the control's residual must still count."""


class Target(ABC):
    among: str
    """Whom a verdict is about, as a clause."""
    has_size = True
    """Whether the population consists of countable units. If not, totals need the study's `population`."""

    @abstractmethod
    def density(self, propensity: Floats) -> Floats:
        """How much the population holds of units with these propensities."""

    @abstractmethod
    def weights(self, propensity: Floats, arm: Ints) -> Floats:
        """Each unit's weight. Given its features, the mean is `density`."""

    @abstractmethod
    def needs_overlap(self, arms: int) -> range:
        """The arms of which the population's units may have too little chance."""

    def size(self, arm: Ints) -> int:
        """How many units totals are for, unless the study says."""
        return len(arm)


class Treated(Target):
    """Those who got any arm but the control."""

    among = ", among the treated"

    def density(self, propensity: Floats) -> Floats:
        return np.asarray(propensity[:, 1:].sum(axis=1))

    def weights(self, propensity: Floats, arm: Ints) -> Floats:
        return np.where(arm > 0, 1.0, _TRACE)

    def needs_overlap(self, arms: int) -> range:
        return range(1 if arms == 2 else arms)

    def size(self, arm: Ints) -> int:
        return int(np.count_nonzero(arm > 0))


class Overlap(Target):
    """Those who might well have got any arm: with two arms, the density is `e (1 - e)` (Li and Li, 2019)."""

    among = ", in the overlap population"
    has_size = False

    def density(self, propensity: Floats) -> Floats:
        return np.asarray(1 / (1 / propensity).sum(axis=1))

    def weights(self, propensity: Floats, arm: Ints) -> Floats:
        return np.asarray((self.density(propensity) / propensity[np.arange(len(arm)), arm]) ** 2)

    def needs_overlap(self, arms: int) -> range:
        return range(0)


TARGETS: dict[str, Target | None] = {"all": None, "treated": Treated(), "overlap": Overlap()}
