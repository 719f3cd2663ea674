"""How each type of outcome is modelled, and completed where it was censored."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from itrplatform.arrays import Flags, Floats
from itrplatform.crossfit.models import Nuisance, Predict, fit_outcome
from itrplatform.crossfit.survival import CensoredPredictions, fit_accrual, fit_survival
from itrplatform.learn.model import Model
from itrplatform.study.outcomes import SPENT, TAKE_UP, Outcome, OutcomeKey
from itrplatform.study.sample import Sample
from itrplatform.study.survival import AccruedOutcome, TimeToEvent

type GetPredictions = Callable[[], Floats]
"""Returns the predictions of `build_model` for every unit. It may have to fit the model."""


@dataclass(frozen=True)
class OutcomeEstimator:
    """For a number or a flag, which is a regression on the adjustment columns and needs no completion."""

    key: OutcomeKey

    def build_model(self, model: Model, target: Floats) -> Nuisance:
        """Return the outcome model of `target`. Its predictions start with a column for each arm."""
        return partial(_fit_regression, model, self.key, target)

    def complete(self, target: Floats, get_predictions: GetPredictions) -> Floats:
        """Return a value for each unit whose conditional mean is that of the uncensored `target`."""
        return target

    def get_follow_up_probability(self, get_predictions: GetPredictions) -> Floats | float:
        """Return each unit's probability of not being censored."""
        return 1.0


class _TimeToEventEstimator(OutcomeEstimator):
    def build_model(self, model: Model, target: Floats) -> Nuisance:
        return partial(fit_survival, model)

    def complete(self, target: Floats, get_predictions: GetPredictions) -> Floats:
        return CensoredPredictions.from_matrix(get_predictions()).completed

    def get_follow_up_probability(self, get_predictions: GetPredictions) -> Floats:
        return CensoredPredictions.from_matrix(get_predictions()).follow_up_probability


class _AccrualEstimator(_TimeToEventEstimator):
    def build_model(self, model: Model, target: Floats) -> Nuisance:
        return partial(fit_accrual, model, self.key)


_ESTIMATORS: dict[type[Outcome], type[OutcomeEstimator]] = {
    Outcome: OutcomeEstimator,
    TimeToEvent: _TimeToEventEstimator,
    AccruedOutcome: _AccrualEstimator,
}


def get_outcome_estimator(sample: Sample, key: OutcomeKey) -> OutcomeEstimator:
    return _ESTIMATORS[type(sample.outcomes[key])](key)


def _fit_regression(
    model: Model, key: OutcomeKey, target: Floats, sample: Sample, training: Flags, seed: int
) -> Predict:
    # Spend and take-up are often always 0 under the control, so their arms share no model.
    apart = key in (SPENT, TAKE_UP)
    return fit_outcome(model, len(sample.stages) - 1, target, sample.for_outcome(key), training, seed, apart)
