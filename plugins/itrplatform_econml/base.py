"""What the EconML learners share: the check for the extra, and features that EconML can read."""

from abc import abstractmethod
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from pydantic import model_validator

from itrplatform import Decision, EffectModel, Features, Floats, ItrError, Learner

from .levels import OnLevelEffects, with_level_effects

_MOST_LEVELS = 32


@dataclass(frozen=True)
class AverageEffects:
    averages: Floats

    def effects(self, values: Floats) -> Floats:
        return np.tile(self.averages, (len(values), 1))


class EconMLLearner(Learner):
    @model_validator(mode="before")
    @classmethod
    def _check_installed(cls, options: Any) -> Any:
        if find_spec("econml") is None:
            raise ItrError(f"The {cls.name!r} learner needs EconML: pip install 'itrplatform[econml]'.")
        return options

    def fit(self, decision: Decision, seed: int) -> EffectModel:
        columns = decision.features.columns
        if large := [at for at, column in enumerate(columns) if len(column.levels) > _MOST_LEVELS]:
            decision, tables = with_level_effects(decision, large, seed)
            return OnLevelEffects(self.fit_features(decision, seed % 2**31), large, tables)
        if columns:
            return self.fit_features(decision, seed % 2**31)
        values = np.average(decision.gamma, axis=0, weights=decision.weights)
        return AverageEffects(values[1:] - values[0])

    @abstractmethod
    def fit_features(self, decision: Decision, seed: int) -> EffectModel: ...


def dense_encoder(features: Features) -> Any:
    """A fitted transformer that leaves no gaps and no categories."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.preprocessing import OneHotEncoder

    categorical = np.array([column.categorical for column in features.columns])
    levels = OneHotEncoder(
        handle_unknown="infrequent_if_exist", max_categories=_MOST_LEVELS, sparse_output=False
    )
    numbers = SimpleImputer(add_indicator=True, keep_empty_features=True)
    return make_column_transformer((numbers, ~categorical), (levels, categorical)).fit(features.values)
