from dataclasses import dataclass

from pydantic import Field
from sklearn.tree import DecisionTreeRegressor

import itrplatform as itr
from itr_example.inputs import padded


@dataclass(frozen=True)
class SegmentEffects:
    tree: DecisionTreeRegressor

    def effects(self, values: itr.Floats) -> itr.Floats:
        return self.tree.predict(padded(values)).reshape(len(values), -1)


class Segments(itr.Learner):
    """Splits units into a few segments, and gives each its average effect."""

    name = "segments"
    count: int = Field(6, ge=2)
    """The most segments."""

    def fit(self, decision: itr.Decision, seed: int) -> SegmentEffects:
        effects = decision.gamma[:, 1:] - decision.gamma[:, :1]
        tree = DecisionTreeRegressor(max_leaf_nodes=self.count, min_samples_leaf=0.05, random_state=seed)
        return SegmentEffects(tree.fit(padded(decision.features.values), effects, decision.weights))
