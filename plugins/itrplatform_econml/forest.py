"""EconML's causal forest, on the nuisance models that all learners share."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from itrplatform import Decision, Floats

from .base import EconMLLearner, dense_encoder


@dataclass(frozen=True)
class Forests:
    encoder: Any
    forests: tuple[Any, ...]

    def effects(self, values: Floats) -> Floats:
        inputs = self.encoder.transform(values)
        return np.column_stack([forest.predict(inputs) for forest in self.forests])


class CausalForest(EconMLLearner):
    """EconML's honest causal forest, one for each arm. Needs the `econml` extra."""

    name = "causal_forest"

    trees: PositiveInt = 100
    min_leaf: PositiveInt = 5
    """The fewest rows in a leaf."""
    max_depth: PositiveInt | None = None
    row_share: Annotated[float, Field(gt=0, le=1)] = 0.45
    """The share of the rows that each tree sees."""

    def fit_features(self, decision: Decision, seed: int) -> Forests:
        encoder = dense_encoder(decision.features)
        inputs = encoder.transform(decision.features.values)
        return Forests(
            encoder, tuple(self._grow(decision, inputs, arm, seed) for arm in range(1, decision.arms))
        )

    def _grow(self, decision: Decision, inputs: Floats, arm: int, seed: int) -> Any:
        from econml.grf import CausalForest

        rows = np.flatnonzero(np.isin(decision.arm, [0, arm]) & (decision.propensity[:, arm] > 0))
        received, weights = decision.arm[rows], np.ones(len(rows))
        if decision.arms == 2 and decision.adjustment is decision.features:
            share = decision.propensity[rows, arm]
        else:
            # Reweighted into a trial with one treated share, which needs only the received arm's propensity.
            share = np.full(len(rows), np.mean(received == arm))
            weights = np.where(received == arm, share, 1 - share) / decision.propensity[rows, received]
        expected = share * decision.mu[rows, arm] + (1 - share) * decision.mu[rows, 0]
        # EconML scales each leaf's weights to one total, so in small leaves a study's weights would hardly
        # count. Their roots, as factors of both residuals, weigh the same regression across all the trees.
        sampling = decision.weights[rows]
        root = np.sqrt(sampling / sampling.mean())
        forest = CausalForest(
            n_estimators=self.trees,
            min_samples_leaf=self.min_leaf,
            max_depth=self.max_depth,
            max_samples=self.row_share,
            fit_intercept=not np.ptp(sampling),
            inference=False,
            n_jobs=1,
            random_state=seed,
        )
        treatment, outcome = (received == arm) - share, decision.outcome[rows] - expected
        return forest.fit(
            inputs[rows], root * treatment, root * outcome, sample_weight=weights / weights.mean()
        )
