"""Categories of many levels, whose effects are pooled towards the mean (empirical Bayes).

The model proper sees only the commonest levels. Each level then adds its mean residual, shrunk by as much
as that mean is noise. A model of all arms at once gets an effect for each level and arm.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from itrplatform import Column, Examples, Features, Floats, Model, Predictor

from .fitted import LevelEffects, Pooled, commonest_only, level_of, log_odds_of
from .shrinkage import Groups
from .targets import is_binary, learnable

_MOST_LEVELS, _MOST_RARE_LEVELS = 100, 30
_COMMON_SHARE, _COMMON_ROWS = 0.02, 30
_MOST_FALL_IN_CHANCE = 0.95


class PoolsLevels(Model):
    """A model that leaves the levels of large categories to be pooled."""

    @abstractmethod
    def fit_unpooled(self, examples: Examples, seed: int) -> Predictor:
        """Fit on features whose categories have few levels."""

    def stand_in(self) -> "PoolsLevels | None":
        """The model whose residuals show the levels' effects, if this one may fit its rows too closely."""
        return None

    def fit(self, examples: Examples, seed: int) -> Predictor:
        values, columns = examples.features.values, examples.features.columns
        large = [at for at, column in enumerate(columns) if _has_many_levels(column)]
        if not large or not learnable(examples):
            return self.fit_unpooled(examples, seed)
        # Coarse categories go first, so that a fine one explains only what they leave.
        large.sort(key=lambda at: len(columns[at].levels))
        codes = tuple(_codes(values[:, at], len(columns[at].levels)) for at in large)
        reduced = replace(examples, features=Features(commonest_only(values, tuple(large), codes), columns))
        model, stand_in = self.fit_unpooled(reduced, seed), self.stand_in()
        baseline = stand_in.fit_unpooled(reduced, seed) if stand_in else model
        pooled = Pooled(baseline, tuple(large), codes, (), is_binary(examples.target))
        for at in large:
            if effects := _level_effects(examples, at, pooled.predict(values), pooled.binary):
                pooled = replace(pooled, effects=(*pooled.effects, effects))
        return replace(pooled, model=model)


def _has_many_levels(column: Column) -> bool:
    return len(column.levels) > _MOST_LEVELS or column.rare > _MOST_RARE_LEVELS


def _codes(column: Floats, levels: int) -> Floats:
    """A code for each common level, 0 for all the others, and last NaN for a gap."""
    counts = np.bincount(level_of(column) + 1, minlength=levels + 1)[1:]
    common = counts >= max(_COMMON_SHARE * len(column), _COMMON_ROWS)
    return np.append(common * common.cumsum(), np.nan)


def _level_effects(examples: Examples, at: int, fitted: Floats, binary: bool) -> LevelEffects | None:
    """The posterior mean of each level's residual, unless the levels differ by no more than chance."""
    values, columns = examples.features.values, examples.features.columns
    known = ~np.isnan(values[:, at]) & (examples.weights > 0)
    if not known.any():
        return None
    # An earlier stage's arm has levels. The arm that an outcome model adds has none.
    by_arm = columns[-1].kind == "arm" and not columns[-1].levels
    arms = int(values[:, -1].max()) + 1 if by_arm else 1
    arm = values[known, -1].astype(np.intp) if by_arm else np.zeros(known.sum(), np.intp)
    level, levels = level_of(values[known, at]), len(columns[at].levels)
    weights, residual = examples.weights[known] / examples.weights.max(), (examples.target - fitted)[known]
    residual -= (np.bincount(arm, weights * residual) / np.bincount(arm, weights).clip(1e-300))[arm]

    # Rows of one cluster agree whatever their level, so they count as one unit.
    unit, unit_level = np.arange(len(level)), level
    if examples.clusters is not None:
        cluster = np.unique(examples.clusters[known], return_inverse=True)[1]
        pairs, unit = np.unique(cluster * levels + level, return_inverse=True)
        unit_level = pairs % levels
    errors, masses = (
        np.bincount(unit * arms + arm, each, len(unit_level) * arms).astype(float).reshape(-1, arms)
        for each in (weights * residual, weights)
    )
    effects = Groups(unit_level, levels, errors, masses).effects()
    if effects is None:
        return None
    if binary:
        # The step is found between probabilities, because on the log-odds scale a rare outcome overshoots.
        prior = weights.mean()
        chance = (np.bincount(level, weights * fitted[known], levels) + prior * fitted.mean()) / (
            np.bincount(level, weights, levels) + prior
        )
        chance = chance[:, None]
        moved = chance + effects.clip(-_MOST_FALL_IN_CHANCE * chance, _MOST_FALL_IN_CHANCE * (1 - chance))
        effects = log_odds_of(moved) - log_odds_of(chance)
    return LevelEffects(at, np.pad(effects, ((0, 1), (0, 0))))
