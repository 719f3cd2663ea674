"""The means of many small groups, each shrunk by as much as it is noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from itrplatform import Floats, Ints

_SMALLEST_Z = 2.5


@dataclass(frozen=True)
class Groups:
    """Independent units in groups. The matrices have a row for each unit and a column for each arm.

    How much groups truly differ is read from the products of different units in one group. Noise adds
    nothing to those on average, however uneven its size or the weights.
    """

    group: Ints
    count: int
    errors: Floats
    """Residuals times their weights."""
    weights: Floats

    def effects(self) -> Floats | None:
        """The posterior means, by group and arm; None if the groups differ by no more than chance."""
        arms = self.errors.shape[1]
        pairs = self._pairs(self.weights, self.weights)
        divisor = np.where(pairs > 1e-12 * (self.weights**2).sum(), pairs, np.inf)
        # A few heavy units can pull the mean away from all others, which would then seem to agree.
        errors = self.errors - self.weights * np.diag(self._pairs(self.errors, self.weights) / divisor)
        products = self._pairs(errors, errors)
        overall, shares = errors.sum(axis=1), self.weights.sum(axis=0) / self.weights.sum()
        if arms > 1 and any(map(self._agree, (errors - overall[:, None] * shares).T)):
            spectrum, axes = np.linalg.eigh(products / divisor)
            between = (axes * spectrum.clip(0)) @ axes.T
        elif self._agree(overall):
            between = np.full((arms, arms), products.sum() / pairs.sum())
        else:
            return None
        squares = (self.errors**2).sum(axis=0)
        within = squares - np.diag(between) * (self.weights**2).sum(axis=0)
        noise = np.maximum(within, 0.01 * squares.mean()) / self.weights.sum(axis=0).clip(1e-100)
        precision = self._totals(self.weights) / noise
        system = np.eye(arms) + precision[:, :, None] * between
        solved = np.linalg.solve(system, (self._totals(self.errors) / noise)[:, :, None])
        return np.asarray(solved[:, :, 0] @ between)

    def _agree(self, errors: Floats) -> bool:
        """Whether units of one group err in the same direction more than by chance."""
        unit = np.abs(errors).max() or 1.0
        scaled = errors[:, None] / unit
        variance = 2 * self._pairs(scaled**2, scaled**2, power=2).item()
        return bool(self._pairs(scaled, scaled).item() > _SMALLEST_Z * np.sqrt(max(variance, 1e-12)))

    def _pairs(self, first: Floats, second: Floats, power: int = 1) -> Floats:
        """The sum of products over all pairs of units in one group, for each two columns."""
        say = self._say**power
        everything = (self._totals(first).T * say) @ self._totals(second)
        return np.asarray(everything - (first.T * say[self.group]) @ second)

    @cached_property
    def _say(self) -> Floats:
        """Pairs grow with the square of a group's size, so a few large groups would drown the others."""
        sizes = self._totals(self.weights).sum(axis=1)
        return np.asarray(1 / (1 + sizes * len(self.group) / sizes.sum()))

    def _totals(self, values: Floats) -> Floats:
        return np.column_stack([np.bincount(self.group, column, self.count) for column in values.T])
