"""Outcome models that share strength between arms."""

from dataclasses import replace

import numpy as np

from itrplatform import ArmPredictor, Column, Examples, Features, Ints, sample_rows

from .fitted import ArmAsFeature
from .pooling import PoolsLevels

# Adding the arm copies the features, and more rows than this no longer improve an outcome model much.
_MOST_ROWS = 500_000


class SharedAcrossArms(PoolsLevels):
    """As an outcome model, it is fitted once, with the arm as one more feature."""

    def fit_by_arm(self, examples: Examples, arm: Ints, arms: int, seed: int) -> ArmPredictor:
        rows = sample_rows(len(arm), _MOST_ROWS, seed)
        examples, arm = examples.take(rows), arm[rows]
        # Arms are coded in order of appearance, so that their names and order do not matter.
        codes = np.argsort(np.argsort([np.argmax(arm == each) for each in range(arms)], kind="stable"))
        values = examples.features.values
        features = Features(
            np.column_stack([values, codes[arm].astype(values.dtype)]),
            (*examples.features.columns, Column(name="arm", kind="arm")),
        )
        return ArmAsFeature(self.fit(replace(examples, features=features), seed), codes)
