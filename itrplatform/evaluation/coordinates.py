"""Features as points, between which Euclidean distance makes sense."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.table.encoder import Features

_MOST_LEVELS = 256


@dataclass(frozen=True)
class Coordinates:
    """Each feature is centred and has variance 1.

    A category has an axis for each common level, which share that variance. A missing number sits at the
    mean, and an axis of its own says that it is missing. A constant feature has no axis.
    """

    feature: Ints
    """Which feature each axis comes from."""
    level: Floats
    """The value that the axis indicates (NaN for missing), or infinity for the number itself."""
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Features) -> Self:
        axes: list[tuple[float, ...]] = []
        for number, (column, values) in enumerate(zip(features.columns, features.values.T, strict=True)):
            if column.categorical:
                levels, counts = np.unique(values, return_counts=True)
                common = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
                axes += _indicators(number, levels[common], counts[common] / len(values))
                continue
            present = values[~np.isnan(values)].astype(float)
            if len(present) and np.ptp(present) > 0:
                axes.append((number, np.inf, present.mean(), present.std()))
            axes += _indicators(number, np.array([np.nan]), np.array([1 - len(present) / len(values)]))
        feature, level, centre, scale = np.reshape(axes, (-1, 4)).T
        return cls(feature.astype(int), level, centre, scale)

    def place(self, values: Floats) -> Floats:
        """A point for each row of encoded features."""
        points = values[:, self.feature].astype(float, order="C", copy=False)
        indicates = ~np.isinf(self.level)
        cells, levels = points[:, indicates], self.level[indicates]
        points[:, indicates] = (cells == levels) | (np.isnan(cells) & np.isnan(levels))
        points -= self.centre
        points /= self.scale
        points[np.isnan(points)] = 0.0
        return points


def _indicators(feature: int, levels: Floats, shares: Floats) -> list[tuple[float, ...]]:
    spread = float(np.sqrt(shares @ (1 - shares)))
    return [(feature, *each, spread) for each in zip(levels, shares, strict=True)] if spread else []
