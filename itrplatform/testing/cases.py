"""Small, easy data on which any sound component does well."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Floats
from itrplatform.study.study import Study
from itrplatform.table.encoder import Column, Features

ROWS = 600
ARMS = ("usual", "new", "other")
"""The control comes first, and not first in the alphabet."""
QUICK: dict[str, Any] = {"outcome_model": "linear", "n_jobs": 1}
"""Settings for the parts of a job that are not under test."""


def trial(arms: int = 2, seed: int = 0) -> pd.DataFrame:
    """The arm "new" helps where x is positive and harms elsewhere; "other" does the opposite."""
    random = np.random.default_rng(seed)
    x, arm = random.uniform(-1, 1, ROWS), random.integers(arms, size=ROWS)
    effect = np.choose(arm, [0, 3 * x, -3 * x])
    return pd.DataFrame(
        {
            "x": x,
            "z": random.normal(size=ROWS),
            "arm": np.array(ARMS)[arm],
            "y": effect + random.normal(scale=0.3, size=ROWS),
        }
    )


def study(data: object, **options: Any) -> Study:
    roles = {"treatment": "arm", "control": ARMS[0], "outcome": "y", "features": ["x", "z"]}
    return Study(data, **{"design": "randomized", **roles, **options})


def features(*, messy: bool = False, seed: int = 0) -> Features:
    """The first column matters. Messy ones add gaps, a category, a constant and a column with no values."""
    random = np.random.default_rng(seed)
    values, columns = random.uniform(-1, 1, (ROWS, 2)), [Column(name="x"), Column(name="z")]
    if messy:
        extra: Sequence[Floats] = [random.integers(3, size=ROWS) * 1.0, np.ones(ROWS), np.full(ROWS, np.nan)]
        values = np.column_stack([values, *extra])
        values[:, 1:3][random.random((ROWS, 2)) < 0.15] = np.nan
        columns.append(Column(name="region", kind="category", levels=("east", "north", "west")))
        columns += [Column(name="constant"), Column(name="blank", blank=True)]
    return Features(values, tuple(columns))


def heavy_minority() -> tuple[Flags, Floats]:
    """A third of the rows, and weights under which they outweigh the rest many times."""
    minority = np.arange(ROWS) % 3 == 0
    weights = np.where(minority, 20.0, 1.0)
    return minority, weights / weights.mean()
