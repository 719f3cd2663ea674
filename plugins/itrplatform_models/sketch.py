"""A few thousand rows that stand in for all, in sums of products.

Fits here take Newton steps. The gradient is summed over every row. The curvature needs only to be near, so
a sample will do, provided that it holds the rows that alone decide some coefficient.
"""

from typing import NamedTuple, Self

import numpy as np

from itrplatform import Floats, Ints


class Sketch(NamedTuple):
    rows: Ints
    counts: Floats
    """How many rows each stands for."""

    @classmethod
    def of(cls, importance: Floats, size: int, rng: np.random.Generator) -> Self:
        """About `size` rows, drawn in proportion to their importance; or all, if that would save little."""
        if len(importance) <= 2 * size:
            return cls(np.arange(len(importance)), np.ones(len(importance), np.float32))
        chance = np.minimum(importance * (size / importance.sum(dtype=float)), 1)
        rows = np.flatnonzero(rng.random(len(chance), np.float32) < chance)
        return cls(rows, (1 / chance[rows]).astype(np.float32))

    def weigh(self, values: Floats) -> Floats:
        """The sampled rows' values, scaled to have about the sum of all."""
        return values[self.rows] * self.counts
