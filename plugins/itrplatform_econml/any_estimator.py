"""Any of EconML's estimators as a learner."""

from copy import deepcopy
from dataclasses import dataclass, replace
from inspect import Parameter, signature
from typing import Any, Self

import numpy as np
from pydantic import Field, TypeAdapter, model_validator

from itrplatform import (
    Decision,
    EffectModel,
    Examples,
    Features,
    Floats,
    ItrError,
    ModelOption,
    Predictor,
)

from .base import EconMLLearner, dense_encoder

_LARGEST_MEAN_IN_SPREADS = 1e3
_LARGEST_Z, _LARGEST_CORRELATION = 4.0, 0.1


@dataclass(frozen=True)
class FittedEstimator:
    encoder: Any
    estimator: Any
    arms: int

    def effects(self, values: Floats) -> Floats:
        inputs = self.encoder.transform(values)
        return np.column_stack([self.estimator.effect(inputs, T0=0, T1=arm) for arm in range(1, self.arms)])


@dataclass(frozen=True)
class RegressedEffects:
    predictors: tuple[Predictor, ...]

    def effects(self, values: Floats) -> Floats:
        return np.column_stack([predictor.predict(values) for predictor in self.predictors])


class EconML(EconMLLearner):
    """Any EconML estimator, which fits its own nuisance models. Needs the `econml` extra."""

    name = "econml"
    uses_outcome_model = False

    estimator: Any = "CausalForestDML"
    """An instance, which is copied for each fit, or the name of one of EconML's classes."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The arguments of a class given by name."""
    effect_model: ModelOption = "blend"  # type: ignore[assignment]
    """Regresses effects on the rule's features, for an estimator that takes no separate confounders."""

    @model_validator(mode="after")
    def _check_estimator(self) -> Self:
        for classifier in _classifiers(list(vars(self._build(seed=0)).values())):
            # As a base model, a classifier is refused if its probabilities would be distorted.
            TypeAdapter(ModelOption).validate_python(classifier)
        return self

    def fit_features(self, decision: Decision, seed: int) -> EffectModel:
        estimator = self._build(seed)
        accepted, title = signature(estimator.fit).parameters, f"EconML's {type(estimator).__name__}"
        if decision.arms > 2 and not getattr(estimator, "discrete_treatment", True):
            raise ItrError(f"{title} would read the arms as doses. Build it with discrete_treatment=True.")
        features, given = decision.features if "W" in accepted else decision.adjustment, {}
        if hidden := decision.adjustment.columns[len(features.columns) :]:
            confounders = Features(decision.adjustment.values[:, -len(hidden) :], hidden)
            given["W"] = dense_encoder(confounders).transform(confounders.values)
        if decision.clusters is not None and "groups" in accepted:
            given["groups"] = decision.clusters
        if np.ptp(decision.weights):
            if "sample_weight" not in accepted:
                raise ItrError(f"{title} takes no weights. Use one that does, such as CausalForestDML.")
            if hasattr(estimator, "n_estimators") and _weights_follow_outcome(decision):
                raise ItrError(
                    f"The weights depend on the outcome, and {title} follows weights only within each small "
                    "leaf, so its effects would be biased. Use the `causal_forest` learner, or `auto`."
                )
            given["sample_weight"] = np.array(decision.weights)
        encoder = dense_encoder(features)
        outcome = decision.outcome
        if abs(outcome.mean()) > _LARGEST_MEAN_IN_SPREADS * outcome.std():
            # A shift changes no effect, and sums of squares this large would lose the differences.
            outcome = outcome - outcome.min() + outcome.std()
        try:
            estimator.fit(
                outcome, decision.arm, X=encoder.transform(features.values), inference=None, **given
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise ItrError(f"{title} could not be fitted: {error}") from error
        fitted = FittedEstimator(encoder, estimator, decision.arms)
        if features is decision.features:
            return fitted
        examples = Examples(decision.features, decision.outcome, decision.weights, decision.clusters)
        effects = fitted.effects(features.values).T
        return RegressedEffects(
            tuple(self.effect_model.fit(replace(examples, target=each), seed) for each in effects)
        )

    def _build(self, seed: int) -> Any:
        if isinstance(self.estimator, str):
            estimator = _from_name(self.estimator, self.options, seed)
        elif isinstance(self.estimator, type) or not (
            hasattr(self.estimator, "fit") and hasattr(self.estimator, "effect")
        ):
            raise ItrError(
                f"{self.estimator!r:.80} is not an EconML estimator. Give an instance or a class's name."
            )
        elif self.options:
            raise ItrError(
                "`options` go with an EconML class given by name. Pass them to your instance instead."
            )
        else:
            estimator = deepcopy(self.estimator)
        if getattr(estimator, "random_state", seed) is None:
            estimator.random_state = seed
        if hasattr(estimator, "categories"):
            estimator.categories = "auto"  # it gets the arms as positions, with the study's control first
        if hasattr(estimator, "n_jobs"):
            estimator.n_jobs = 1
        return estimator


def _classifiers(parts: Any) -> list[Any]:
    if isinstance(parts, list | tuple):
        return [classifier for part in parts for classifier in _classifiers(part)]
    return [parts] if hasattr(parts, "predict_proba") and hasattr(parts, "get_params") else []


def _weights_follow_outcome(decision: Decision) -> bool:
    """Whether, in any arm, the weights clearly go with what the features leave of the outcome."""
    for arm in range(decision.arms):
        rows = decision.arm == arm
        pair = np.array([decision.weights[rows], decision.outcome[rows] - decision.mu[rows, arm]])
        weights, residual = pair - pair.mean(axis=1, keepdims=True)
        products = weights * residual
        by_unit = products if decision.clusters is None else np.bincount(decision.clusters[rows], products)
        chance = _LARGEST_Z * np.linalg.norm(by_unit)
        slight = _LARGEST_CORRELATION * np.linalg.norm(weights) * np.linalg.norm(residual)
        if abs(products.sum()) > max(chance, slight):
            return True
    return False


def _from_name(name: str, options: dict[str, Any], seed: int) -> Any:
    """Only these classes can be named, so that a study file cannot import or call anything else."""
    from econml import dml, dr, metalearners, orf

    classes = {
        each: getattr(module, each) for module in (dml, dr, metalearners, orf) for each in module.__all__
    }
    short = name.rpartition(".")[2] if name.startswith("econml.") else name
    if short not in classes:
        raise ItrError.unknown("EconML estimator", name, classes)
    parameters = signature(classes[short]).parameters
    for option in options.keys() - parameters.keys():
        raise ItrError.unknown(f"{short} option", option, parameters)
    required = [each for each, parameter in parameters.items() if parameter.default is Parameter.empty]
    defaults = {each: _default_model(each, seed) for each in required}
    if "discrete_treatment" in parameters:
        defaults["discrete_treatment"] = True
    if "random_state" in parameters:
        defaults["random_state"] = seed
    try:
        return classes[short](**defaults | options)
    except (ValueError, TypeError, AttributeError) as error:
        raise ItrError(f"EconML's {short} refused its options: {error}") from error


def _default_model(argument: str, seed: int) -> Any:
    """For a model that the class requires, and that a study file cannot spell."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    kind = LGBMClassifier if argument == "model_t" else LGBMRegressor
    return kind(num_leaves=8, n_jobs=1, verbose=-1, random_state=seed)
