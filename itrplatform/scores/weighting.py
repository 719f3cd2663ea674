"""Inverse-probability weighting, which is Pham's transformed outcome."""

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.scores.scorer import Scorer, Step


class Weighting(Scorer):
    """Takes residuals around the mean outcome, and so needs no outcome model."""

    uses_outcome_model = False

    def baseline(self, step: Step) -> Floats:
        mean = self.training_mean(
            self.nuisances.outcome(step.outcome), self.sample.outcomes[step.outcome].is_observed
        )
        return np.broadcast_to(mean, step.stage.costs.shape)
