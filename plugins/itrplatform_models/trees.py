"""Boosted trees and random forests, both grown by LightGBM."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from itrplatform import Examples, Floats, sample_rows, spare_threads

from .arms import SharedAcrossArms
from .fitted import Sum, Trees
from .leaves import tabulate
from .linear import Linear
from .pooling import PoolsLevels
from .strays import usual_mean
from .targets import constant, learnable, tuning_folds

if TYPE_CHECKING:
    from lightgbm import Booster, Dataset

Share = Annotated[float, Field(gt=0, le=1)]

_COARSE_BINS = {"max_bin": 63, "bin_construct_sample_cnt": 6_000}
_CELLS_WORTH_THREADS = 500_000
"""On fewer, LightGBM's threads mostly wait for each other, and for very long on a busy machine."""
_TYPICAL_ROWS = 5_000
_FOLDS = 5
_MOST_TUNING_ROWS = 1_000_000
_ROWS_TO_VALIDATE_ON = 1_000


class LightGBM(SharedAcrossArms):
    """Gradient-boosted trees. What is not given is set from the number of rows, or by early stopping."""

    name = "lightgbm"

    trees: PositiveInt | None = None
    """Grow exactly this many trees, with LightGBM's own defaults for the other options."""
    max_trees: PositiveInt = 1000
    """Where early stopping ends at the latest."""
    learning_rate: PositiveFloat = 0.1
    leaves: Annotated[int, Field(ge=2, le=512)] | None = None
    min_leaf: PositiveInt | None = None
    """The fewest rows in a leaf."""
    feature_share: Share = 1.0
    """The share of the features that each split may choose from."""

    def stand_in(self) -> Linear | None:
        return Linear() if self.trees else None

    def fit_unpooled(self, examples: Examples, seed: int) -> Sum:
        return self.improve(constant(examples), examples, seed)

    def improve(self, start: Sum, examples: Examples, seed: int) -> Sum:
        """Add trees to another model, or none if they do not help on rows that they have not seen."""
        if not learnable(examples):
            return start
        settings = self._settings(examples, seed)
        if start.log_odds:
            settings |= {"objective": "binary", "max_delta_step": 3}
        data, scale = _remainder(start, examples, settings)
        count = self.trees or self._stop_early(data, settings, examples, seed)
        if not count:
            return start
        trees = _detach(_grow(data, settings, count), scale, examples)
        return replace(start, parts=(*start.parts, *trees))

    def _settings(self, examples: Examples, seed: int) -> dict[str, Any]:
        rows = len(examples.target)
        settings = {
            "learning_rate": self.learning_rate,
            "feature_fraction_bynode": self.feature_share,
            "boost_from_average": False,
        }
        if self.trees is None:
            settings |= {
                "num_leaves": int(np.clip(rows**0.25, 4, 31)),
                "min_data_in_leaf": int(np.clip(rows**0.5 / 2, 3, 200)),
                **_COARSE_BINS,
                "lambda_l2": 1.0,
                "min_data_per_group": 20,
            }
        given = {"num_leaves": self.leaves, "min_data_in_leaf": self.min_leaf}
        return (
            _common_settings(examples, seed)
            | settings
            | {key: value for key, value in given.items() if value}
        )

    def _stop_early(self, data: Dataset, settings: dict[str, Any], examples: Examples, seed: int) -> int:
        """The number of trees with the least held-out loss. Small samples validate on several folds."""
        from lightgbm import Booster

        rows = np.arange(len(examples.target))[sample_rows(len(examples.target), _MOST_TUNING_ROWS, seed)]
        clusters = None if examples.clusters is None else examples.clusters[rows]
        fold = tuning_folds(examples.target[rows], clusters, _FOLDS, seed)
        boosters = []
        for held_out in range(min(fold.max() + 1, 1 + min(2, _ROWS_TO_VALIDATE_ON // len(fold)))):
            booster = Booster(settings, data.subset(rows[fold != held_out].tolist()))
            boosters.append(booster.add_valid(data.subset(rows[fold == held_out].tolist()), "held out"))
        patience = int(np.clip(1.5 / self.learning_rate, 5, 100))
        best, least = 0, np.inf
        for count in range(self.max_trees + 1):
            if count:
                for booster in boosters:
                    booster.update()
            loss = sum(booster.eval_valid()[0][2] for booster in boosters)
            if loss < least * (1 - 1e-5):
                best, least = count, loss
            elif count >= best + patience:
                break
        return best


class RandomForest(PoolsLevels):
    """Deep trees, each on its own sample of the rows, averaged. The leaf size is tuned if not given."""

    name = "random_forest"

    trees: PositiveInt = 100
    min_leaf: PositiveInt | None = None
    """The fewest rows in a leaf."""
    leaves: Annotated[int, Field(ge=2, le=512)] | None = None
    """The most leaves in a tree. Given this, `min_leaf` is set from the number of rows."""
    feature_share: Share = 0.6
    """The share of the features that each split may choose from."""
    max_rows: PositiveInt | None = None
    """With more rows than this, a seeded sample is used."""

    def stand_in(self) -> Linear | None:
        return Linear() if self.min_leaf else None

    def fit_unpooled(self, examples: Examples, seed: int) -> Sum:
        examples = examples.take(
            sample_rows(len(examples.target), self.max_rows or len(examples.target), seed)
        )
        if not learnable(examples):
            return constant(examples)
        return self._forest(examples, self.trees, self.min_leaf or self._leaf_size(examples, seed), seed)

    def _leaf_size(self, examples: Examples, seed: int) -> int:
        """Shrink the leaves of a small forest until its held-out error rises."""
        if self.leaves:
            return max(int(0.7 * len(examples.target) ** 0.5), 5)
        held_out = tuning_folds(examples.target, examples.clusters, 4, seed) == 0
        training, validation = examples.take(~held_out), examples.take(held_out)
        size = best = max(len(held_out) // 16, 3)
        least = np.inf
        while size >= 3 and learnable(training):
            predicted = self._forest(training, 20, size, seed).predict(validation.features.values)
            loss = float(validation.weights @ (validation.target - predicted) ** 2)
            if loss >= least:
                break
            best, least, size = size, loss, size // 3
        return best

    def _forest(self, examples: Examples, trees: int, min_leaf: int, seed: int) -> Sum:
        # Leaves are means of the target, so those of a 0/1 target are probabilities already.
        mean, scale = (
            float(np.average(examples.target, weights=examples.weights)),
            float(examples.target.std()),
        )
        settings = _common_settings(examples, seed) | {
            "boosting": "rf",
            "bagging_freq": 1,
            "bagging_fraction": 0.6,
            "feature_fraction_bynode": self.feature_share,
            "num_leaves": int(np.clip(len(examples.target) // min_leaf, 2, self.leaves or 512)),
            "min_data_in_leaf": min_leaf,
            "min_data_per_group": min_leaf,
            **_COARSE_BINS,
        }
        booster = _grow(_dataset(examples, (examples.target - mean) / scale, settings), settings, trees)
        return Sum(mean, _detach(booster, scale / booster.num_trees(), examples))


def _common_settings(examples: Examples, seed: int) -> dict[str, Any]:
    return {
        "seed": seed % 2**31,
        "num_threads": spare_threads() if examples.features.values.size >= _CELLS_WORTH_THREADS else 1,
        "verbosity": -1,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "bin_construct_sample_cnt": 20_000,
    }


def _remainder(start: Sum, examples: Examples, settings: dict[str, Any]) -> tuple[Dataset, float]:
    """What `start` leaves to explain, and its unit. LightGBM holds targets in single precision."""
    score = start.score(examples.features.values)
    if start.log_odds:
        return _dataset(examples, examples.target, settings, score), 1.0
    residual = np.subtract(examples.target, score, out=score)
    scale = float(residual.std()) or 1.0
    residual /= scale
    return _dataset(examples, residual, settings), scale


def _dataset(
    examples: Examples, label: Floats, settings: dict[str, Any], offset: Floats | None = None
) -> Dataset:
    from lightgbm import Dataset

    weights = examples.weights
    return Dataset(
        examples.features.values,
        label=label.astype(np.float32),
        weight=(weights / weights.mean()).astype(np.float32) if np.ptp(weights) else None,
        init_score=offset,
        categorical_feature=[at for at, column in enumerate(examples.features.columns) if column.categorical],
        params=settings,
    ).construct()


def _grow(data: Dataset, settings: dict[str, Any], trees: int) -> Booster:
    from lightgbm import Booster

    booster = Booster(settings, data)
    for _ in range(trees):
        booster.update()
    return booster


def _detach(booster: Booster, scale: float, examples: Examples) -> tuple[Trees, ...]:
    sample = examples.features.values[sample_rows(len(examples.target), _TYPICAL_ROWS, seed=0)]
    used = booster.feature_importance() > 0
    typical = np.array([usual_mean(each) if own else 0.0 for each, own in zip(sample.T, used, strict=True)])
    return tuple(tabulate(booster.model_to_string(), scale, typical))


def split_gains(examples: Examples, seed: int) -> Floats:
    """How much each feature helps a few small trees."""
    settings = _common_settings(examples, seed) | {"num_leaves": 6, "feature_fraction_bynode": 0.5}
    data, _ = _remainder(Sum(float(examples.target.mean())), examples, settings)
    return np.asarray(_grow(data, settings, 40).feature_importance("gain"))
