import numpy as np
from pydantic import Field
from sklearn.tree import DecisionTreeRegressor

import itrplatform as itr
from itr_example.inputs import padded


class Cells(itr.PropensityModel):
    """Each arm's share among similar units."""

    name = "cells"
    smallest: int = Field(100, ge=1)
    """The fewest units in a cell."""

    def probabilities(self, training: itr.Assignments, new: itr.Assignments, seed: int) -> itr.Floats:
        received = np.eye(training.arms)[training.arm]
        tree = DecisionTreeRegressor(min_samples_leaf=self.smallest, random_state=seed)
        tree.fit(padded(training.features.values), received, training.weights)
        return tree.predict(padded(new.features.values))
