"""How each design is estimated: its folds, the weights of its scores, and its variance."""

from dataclasses import replace

import numpy as np

from itrplatform.crossfit.folding import DEFAULT_FOLDS, choose_folds
from itrplatform.crossfit.folds import Folds
from itrplatform.crossfit.sequential_folds import choose_sequential_folds
from itrplatform.evaluation.adaptive import AdaptiveMeasurer, apply_batch_weights
from itrplatform.evaluation.measurer import Measurer
from itrplatform.scores.scorer import Scorer
from itrplatform.scores.scores import Scores
from itrplatform.study.batches import batches_of
from itrplatform.study.design import Adaptive, Design
from itrplatform.study.study import Study


class DesignEstimator:
    """For exchangeable units or clusters: random folds, and sampling weights only."""

    measurer_type: type[Measurer] = Measurer

    def choose_folds(
        self,
        study: Study,
        folds: int | str | None,
        test: float | str | None,
        seed: int,
        *,
        testing: bool,
        known: bool,
    ) -> Folds:
        return choose_folds(study, folds, test, seed, testing=testing, known=known)

    def weight_scores(self, scores: Scores, scorer: Scorer) -> Scores:
        """Return `scores`, which `scorer` made, with the design's weights and variance floors."""
        return scores


class _AdaptiveEstimator(DesignEstimator):
    measurer_type = AdaptiveMeasurer

    def choose_folds(
        self,
        study: Study,
        folds: int | str | None,
        test: float | str | None,
        seed: int,
        *,
        testing: bool,
        known: bool,
    ) -> Folds:
        assert not isinstance(folds, str) and not isinstance(test, str), "the allowlist rejects columns"
        return choose_sequential_folds(study.sample, folds or DEFAULT_FOLDS, test, seed, testing)

    def weight_scores(self, scores: Scores, scorer: Scorer) -> Scores:
        """A rare arm may never have been drawn, so every outcome gets a floor of its pooled variance."""
        sample = scorer.sample
        rows = scorer.nuisances.folds.held_out
        pooled = {
            key: np.full(len(scores.arms), np.mean(scorer.last_step(key).residuals[rows] ** 2))
            for key in (None, *sample.guardrails)
        }
        batches = batches_of(np.asarray(sample.time)[rows])
        return apply_batch_weights(replace(scores, floors=pooled | dict(scores.floors), batches=batches))


def get_design_estimator(design: Design) -> DesignEstimator:
    return _AdaptiveEstimator() if isinstance(design, Adaptive) else DesignEstimator()
