"""Any scikit-learn estimator as a base model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from pydantic import field_validator
from threadpoolctl import ThreadpoolController

from itrplatform import Examples, Floats, ItrError, Predictor

from .basis import choose_basis
from .by_name import ByName, selects_by_name
from .fitted import Basis, blocks
from .linear import Linear
from .pooling import PoolsLevels
from .reweighting import reweighting
from .targets import constant, is_binary, learnable

_LARGEST_MEAN_IN_SPREADS = 1e3


@dataclass(frozen=True)
class FittedEstimator:
    basis: Basis | ByName
    estimator: Any
    classifier: bool
    binary: bool
    offset: float = 0.0

    def predict(self, values: Floats) -> Floats:
        predicted = np.empty(len(values))
        with _one_thread(), _explained(self.basis):
            for rows in blocks(len(values)):
                inputs = _inputs(self.basis, values[rows])
                if self.classifier:
                    predicted[rows] = self.estimator.predict_proba(inputs)[:, 1]
                else:
                    predicted[rows] = np.ravel(self.estimator.predict(inputs))
        return predicted.clip(0, 1) if self.binary else predicted + self.offset


class Sklearn(PoolsLevels):
    """A scikit-learn estimator or pipeline, on standardized numbers and indicators of levels and gaps.

    One that selects columns by name or type gets the features as a data frame instead.
    """

    name = "sklearn"

    estimator: Any
    """A regressor; or, for a 0/1 target, a classifier with `predict_proba`. It is cloned for each fit."""
    frame: bool | None = None
    """Whether it gets a data frame. By default only if a column transformer in it selects by name or type."""

    @field_validator("estimator")
    @classmethod
    def _check_estimator(cls, estimator: Any) -> Any:
        from sklearn.base import is_classifier

        # Until it is fitted, only a stack's class says that it can predict.
        if isinstance(estimator, type) or not all(
            hasattr(estimator, it) or hasattr(type(estimator), it) for it in ("get_params", "fit", "predict")
        ):
            raise ItrError(
                f"{estimator!r:.80} is not a scikit-learn estimator. Give an instance, such as Ridge()."
            )
        if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
            raise ItrError(
                f"{type(estimator).__name__} gives no probabilities. Use a classifier with `predict_proba`, "
                "or a regressor."
            )
        if option := next(reweighting(estimator), None):
            raise ItrError(
                f"{type(estimator).__name__} reweighs the classes ({option}), so its probabilities, and the "
                "effects computed from them, would be wrong. Remove that option, which a rare outcome does "
                "not need here, or wrap the classifier in CalibratedClassifierCV."
            )
        return estimator

    def stand_in(self) -> Linear:
        return Linear()

    @property
    def takes_frame(self) -> bool:
        return selects_by_name(self.estimator) if self.frame is None else self.frame

    def fit(self, examples: Examples, seed: int) -> Predictor:
        return self.fit_unpooled(examples, seed) if self.takes_frame else super().fit(examples, seed)

    def fit_unpooled(self, examples: Examples, seed: int) -> Predictor:
        from sklearn.base import clone, is_classifier

        estimator, classifier, columns = (
            clone(self.estimator),
            is_classifier(self.estimator),
            examples.features.columns,
        )
        if not learnable(examples):
            return constant(examples)
        basis = (
            ByName.for_estimator(estimator, columns) if self.takes_frame else choose_basis(examples.features)
        )
        if not len(basis):
            return constant(examples)
        if classifier and not is_binary(examples.target):
            raise ItrError(
                f"{type(estimator).__name__} is a classifier, but its target here is not 0 or 1. Use a "
                "regressor. A classifier suits the `s` and `t` learners and the outcome model, on a yes/no "
                "outcome."
            )
        for option, value in estimator.get_params().items():
            if option.endswith("random_state") and value is None:
                estimator.set_params(**{option: seed % 2**31})
            elif option.endswith("n_jobs") and (value is not None or not _from_sklearn(estimator, option)):
                estimator.set_params(**{option: 1})
        weights = {}
        if np.ptp(examples.weights) > 1e-9 * examples.weights.max():
            weights[_weight_argument(estimator)] = examples.weights / examples.weights.mean()
        offset = 0.0 if classifier else _offset(examples.target)
        with _one_thread(), _explained(basis):
            estimator.fit(_inputs(basis, examples.features.values), examples.target - offset, **weights)
        return FittedEstimator(
            basis, _without_search(estimator), classifier, is_binary(examples.target), offset
        )


def _offset(target: Floats) -> float:
    """What to take from a target whose size would drown its differences. What is left is positive."""
    spread = target.std()
    return float(target.min() - spread) if abs(target.mean()) > _LARGEST_MEAN_IN_SPREADS * spread else 0.0


@contextmanager
def _explained(basis: Basis | ByName) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not isinstance(basis, ByName):
            raise
        raise ItrError(
            f"The pipeline cannot take these rows: {str(error).splitlines()[0].rstrip('.')}. It gets "
            "categories as text, and gaps and new categories as missing. Add an imputer, and "
            'handle_unknown="ignore" to an encoder.'
        ) from error


def _one_thread() -> Any:
    # OpenMP keeps this limit for each thread, so fits in other threads are not disturbed.
    return _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> Any:
    return ThreadpoolController().select(user_api="openmp")


def _inputs(basis: Basis | ByName, values: Floats) -> Any:
    return basis.frame(values) if isinstance(basis, ByName) else basis.expand(values).T


def _without_search(estimator: Any) -> Any:
    """A search predicts by its best estimator. Its other parts could be saved only with pickle."""
    if hasattr(estimator, "steps"):
        estimator.steps = [(name, _without_search(step)) for name, step in estimator.steps]
    return _without_search(estimator.best_estimator_) if hasattr(estimator, "best_estimator_") else estimator


def _from_sklearn(estimator: Any, option: str) -> bool:
    """Whether `n_jobs=None` means one thread to the option's owner. To LightGBM, it means all."""
    owner = estimator.get_params().get(option.rpartition("__")[0], estimator)
    return type(owner).__module__.startswith("sklearn.")


def _weight_argument(estimator: Any) -> str:
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        return f"{step}__{_weight_argument(last)}"
    # A search hands the weights on to the estimator that it tunes.
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):
        return _weight_argument(estimator.estimator)
    if members := getattr(estimator, "estimators", ()):  # a vote or a stack hands them to each member
        for _, member in members:
            if member != "drop" and _weight_argument(member) != "sample_weight":
                raise ItrError(
                    f"{type(estimator).__name__} cannot hand weights to a pipeline. Put it in the pipeline."
                )
    elif not has_fit_parameter(estimator, "sample_weight"):
        raise ItrError(
            f"{type(estimator).__name__} takes no `sample_weight`, which the study's weights or this learner "
            "need. Use an estimator that does, or an unweighted study with the `dr` learner."
        )
    return "sample_weight"
