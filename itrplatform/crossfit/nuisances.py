"""Nuisance models of the outcome, the propensities and censoring, cross-fitted and shared by all learners."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Self

import numpy as np

from itrplatform.arrays import Flags, Floats
from itrplatform.crossfit.folds import Folds, Parts, Split
from itrplatform.crossfit.models import (
    MIN_OBSERVATION_PROBABILITY,
    Nuisance,
    Predict,
    fit_dropout,
    fit_observation,
    fit_outcome,
    fit_propensity,
    with_known_probabilities,
)
from itrplatform.crossfit.outcomes import get_outcome_estimator
from itrplatform.crossfit.workers import Workers
from itrplatform.learn.model import Model, PropensityModel
from itrplatform.study.outcomes import OutcomeKey
from itrplatform.study.sample import Sample

_SMALLEST_PROPENSITY = 0.01
_ALMOST_NO_CHANCE = 1e-6

type Key = tuple[str, str | int | None]
"""Either "outcome" or "observation" with an outcome's key; "propensity" or "dropout" with a stage."""


@dataclass(frozen=True)
class Nuisances:
    """The nuisance models as one split sees them: no prediction comes from the split's test units."""

    sample: Sample
    folds: Folds
    split: Split
    outcomes: dict[OutcomeKey, Floats]
    """What the outcome models predict: utility under None, and each guardrail under its name."""
    outcome_model: Model
    shared: dict[Key, Nuisance]
    seed: int
    for_evaluation: bool = False
    """The predictions only judge rules and train none, so they may pool across folds."""
    only: Parts | None = None
    """The parts that rules may learn from, if not all of the split's training parts."""
    fitted_elsewhere: dict[Key, Predict] = field(default_factory=dict)
    """For a partition of a large table, the models that were fitted on a sample of that table."""
    predictions: dict[tuple[Key, Parts], dict[int, Floats]] = field(default_factory=dict)
    """By shared model and the parts that it left out, its predictions for them. All splits share it."""

    @classmethod
    def of(
        cls,
        sample: Sample,
        folds: Folds,
        outcomes: dict[OutcomeKey, Floats],
        outcome_model: Model,
        propensities: Sequence[PropensityModel],
        censoring: PropensityModel,
        seed: int,
    ) -> Self:
        """Nothing is fitted yet. `propensities` has a model for each stage."""
        sample = with_known_probabilities(sample, propensities, seed)
        shared: dict[Key, Nuisance] = {}
        for number, (stage, model) in enumerate(zip(sample.stages, propensities, strict=True)):
            if model.estimated:
                shared["propensity", number] = partial(fit_propensity, model, number)
            if stage.has_dropout and stage is not sample.stages[-1]:
                shared["dropout", number] = partial(fit_dropout, censoring, number)
        for key in outcomes:
            if sample.for_outcome(key).stages[-1].has_dropout:
                shared["observation", key] = partial(fit_observation, censoring, key)
        nuisances = cls(sample, folds, folds.whole, outcomes, outcome_model, shared, seed)
        return nuisances.with_outcome_model(outcome_model)

    def with_outcome_model(self, model: Model) -> Self:
        """Return these nuisances with `model` for every outcome. Other models keep their predictions."""
        shared = dict(self.shared)
        for key, target in self.outcomes.items():
            shared["outcome", key] = get_outcome_estimator(self.sample, key).build_model(model, target)
        predictions = {task: values for task, values in self.predictions.items() if task[0][0] != "outcome"}
        return replace(self, outcome_model=model, shared=shared, predictions=predictions)

    def fit(self, workers: Workers, outcomes: bool) -> Self:
        """Return these nuisances with the shared models fitted. `outcomes` includes the outcome models."""
        # An observation model is cross-fitted only if a learner asks for it.
        skipped = ("observation",) if outcomes else ("observation", "outcome")
        keys = [key for key in self.shared if key[0] not in skipped]
        tasks = [task for task in product(keys, self.folds.models) if task not in self.predictions]
        predictions = zip(tasks, workers.map("Nuisance models", _fit_shared, self, tasks), strict=True)
        return replace(self, predictions=self.predictions | dict(predictions))

    @cached_property
    def training(self) -> Flags:
        """The split's training units."""
        return self.folds.within(self.only) if self.only else ~self.folds.within(self.split.unseen)

    def known(self, stage: int = 0) -> bool:
        """Whether the stage's `probabilities` are the true ones."""
        by_design = self.sample.design.by_lottery and ("propensity", stage) not in self.shared
        return self.sample.stages[stage].stated or by_design

    def unclipped_propensity(self, stage: int) -> Floats:
        if ("propensity", stage) not in self.shared:
            return self.sample.stages[stage].probabilities
        return self._shared_among_repeats(self.predict(("propensity", stage)))

    def propensity(self, stage: int) -> Floats:
        """Estimates are kept away from 0, less so for an arm that is rare anyway. Known ones never are."""
        unclipped = self.unclipped_propensity(stage)
        if ("propensity", stage) not in self.shared:
            return unclipped if self.for_evaluation else self.sample.design.clip_for_learning(unclipped)
        return np.asarray(np.maximum(unclipped, self._floor(stage)))

    def relative_propensity(self, stage: int) -> Floats:
        """The propensities over the target population's density. Their inverses balance the arms on it."""
        if self.sample.target is None or not self.for_evaluation:
            return self.propensity(stage)
        relative = self._positive_propensity / self.target_density[:, None]
        return np.asarray(
            np.maximum(relative, self._floor(stage)) if ("propensity", 0) in self.shared else relative
        )

    @cached_property
    def target_density(self) -> Floats:
        assert self.sample.target
        return self.sample.target.density(self._positive_propensity)

    @cached_property
    def target_weights(self) -> Floats | None:
        """How much each unit counts in the target population. Rules learn from all units alike."""
        if self.sample.target is None or not self.for_evaluation:
            return None
        return self.sample.target.weights(self._positive_propensity, self.sample.stages[0].arm)

    @property
    def weights(self) -> Floats:
        """The sampling weights, times any `target_weights`."""
        return (
            self.sample.weights if self.target_weights is None else self.sample.weights * self.target_weights
        )

    def scoring_propensity(self, stage: int) -> Floats:
        """What a residual is divided by, so that scores are unbiased under `weights`."""
        relative = self.relative_propensity(stage)
        return relative if self.target_weights is None else relative * self.target_weights[:, None]

    @cached_property
    def _positive_propensity(self) -> Floats:
        return np.asarray(np.maximum(self.unclipped_propensity(0), _ALMOST_NO_CHANCE))

    def _floor(self, stage: int) -> Floats:
        shares = self.sample.stages[stage].probabilities.mean(axis=0)
        return np.asarray(np.minimum(_SMALLEST_PROPENSITY, shares / 10))

    def censoring_weight(self, stage: int, outcome: OutcomeKey = None) -> Floats:
        """Return the inverse probability of staying after `stage`, or after the last of having `outcome`.

        It is 0 for the other units.
        """
        if stage < len(self.sample.stages) - 1:
            return self._inverse_chance(self.sample.stages[stage].uncensored, ("dropout", stage), 0)
        return self._inverse_chance(self.sample.outcomes[outcome].is_observed, ("observation", outcome), 0)

    def history_weight(self, stage: int) -> Floats:
        """The same for showing the next stage's history, which some units do before they leave."""
        return self._inverse_chance(self.sample.stages[stage + 1].history_seen, ("dropout", stage), 1)

    def outcome(self, key: OutcomeKey) -> Floats:
        """Return one of the `outcomes`, completed where it was censored. It is NaN where it is missing."""
        return get_outcome_estimator(self.sample, key).complete(
            self.outcomes[key], partial(self._of_outcome, key)
        )

    def get_follow_up_probability(self, key: OutcomeKey) -> Floats:
        """Return each unit's probability that the final value of the outcome `key` is recorded."""
        estimator = get_outcome_estimator(self.sample, key)
        probability = estimator.get_follow_up_probability(partial(self._of_outcome, key))
        if ("observation", key) in self.shared:
            probability = probability * self._predict_presence(("observation", key))[:, 0]
        return np.broadcast_to(probability, len(self.sample))

    def expected(self, stage: int, future: Floats, outcome: str | None) -> Floats:
        """The mean of `future` under each arm. At the last stage, the future is the outcome itself."""
        sample, regression = self.sample, partial(fit_outcome, self.outcome_model, stage, future)
        if stage == len(sample.stages) - 1:
            return self._of_outcome(outcome)[:, : sample.stages[stage].arms]
        if self._is_plain(stage):
            return self._in_sample(regression)
        if ("dropout", stage) in self.shared:  # who stays may depend on what happened after this stage
            sample = replace(sample, weights=sample.weights * self.censoring_weight(stage))
        return self._shared_among_repeats(replace(self, sample=sample).cross_fit(regression))

    def _of_outcome(self, name: str | None) -> Floats:
        if self._is_plain(-1):
            return self._in_sample(self.shared["outcome", name])
        return self._shared_among_repeats(self.predict(("outcome", name)))

    def _is_plain(self, stage: int) -> bool:
        """With no features, each arm's own mean makes the average effect exactly the difference in means."""
        sample = self.sample
        return (
            self.for_evaluation
            and sample.design.is_exchangeable
            and not sample.stages[stage].adjustment.columns
        )

    def _in_sample(self, nuisance: Nuisance) -> Floats:
        judged = np.zeros(len(self.sample), bool)
        judged[self.folds.held_out] = True
        return nuisance(self.sample, judged, self.seed)(self.sample, np.arange(len(self.sample)))

    def predict(self, key: Key) -> Floats:
        """A shared model's predictions for every unit. It is fitted now, unless it was before."""
        if key in self.fitted_elsewhere:
            return self.fitted_elsewhere[key](self.sample, np.arange(len(self.sample)))
        for left_out in self.split.models:
            if (key, left_out) not in self.predictions:
                self.predictions[key, left_out] = _fit_shared(self, (key, left_out))
        return self._averaged({left_out: self.predictions[key, left_out] for left_out in self.split.models})

    def cross_fit(self, nuisance: Nuisance) -> Floats:
        """The same for a model that only this split needs."""
        return self._averaged({each: self.fit_without(nuisance, each) for each in self.split.models})

    def fit_without(self, nuisance: Nuisance, left_out: Parts) -> dict[int, Floats]:
        """Fit on all parts but these, and predict those of them that some split asks this model for."""
        parts = self.folds.served_by(left_out)
        members = [self.folds.members(part) for part in parts]
        predict = nuisance(self.sample, ~self.folds.within(left_out), self.seed)
        ends = np.cumsum([len(rows) for rows in members[:-1]], dtype=int)
        return dict(zip(parts, np.split(predict(self.sample, np.concatenate(members)), ends), strict=True))

    def _averaged(self, predictions: dict[Parts, dict[int, Floats]]) -> Floats:
        example = predictions[self.split.sources[0][0]][0]
        merged = np.empty((len(self.sample), example.shape[1]), example.dtype)
        for part, sources in enumerate(self.split.sources):
            merged[self.folds.members(part)] = sum(predictions[each][part] for each in sources) / len(sources)
        return merged

    def _inverse_chance(self, event: Flags, key: Key, column: int) -> Floats:
        if key not in self.shared:
            return np.broadcast_to(1.0, len(event)) if event.all() else event.astype(float)
        return np.asarray(
            event / np.maximum(self._predict_presence(key)[:, column], MIN_OBSERVATION_PROBABILITY)
        )

    def _predict_presence(self, key: Key) -> Floats:
        """Return the predictions of a model of dropout or observation.

        For evaluation, an observation model is fitted on the units that it weights. It is parametric, so it
        cannot overfit much, and it balances small groups, which cross-fitting would give extreme weights.
        """
        if not self.for_evaluation or key[0] != "observation":
            return self.predict(key)
        if (key, Parts()) not in self.predictions:
            self.predictions[key, Parts()] = {0: self._in_sample(self.shared[key])}
        return self.predictions[key, Parts()][0]

    def _shared_among_repeats(self, predictions: Floats) -> Floats:
        """Which of several identical rows fell in which fold depends on row order. Their average does not."""
        repeats = self.sample.repeats
        if not self.for_evaluation or self.folds.splits or not repeats.any():
            return predictions
        starts = np.flatnonzero(~repeats)
        sizes = np.diff(starts, append=len(repeats))
        return np.repeat(np.add.reduceat(predictions, starts) / sizes[:, None], sizes, axis=0)


def _fit_shared(nuisances: Nuisances, task: tuple[Key, Parts]) -> dict[int, Floats]:
    return nuisances.fit_without(nuisances.shared[task[0]], task[1])
