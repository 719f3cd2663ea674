"""The default learner: several estimates of each effect, stacked on their held-out R-loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil

import numpy as np
from pydantic import PositiveInt
from scipy.special import expit

from itrplatform import (
    ArmPredictor,
    Column,
    Decision,
    Examples,
    Features,
    Floats,
    Ints,
    Learner,
    Model,
    ModelOption,
    Predictor,
    sample_rows,
    split_rows,
)

from .contrasts import examples_of, received, residual_contrast, residuals_of, units_compared
from .ensemble import Compression, Ensemble, Member, OfBaseline, OfFeatures, OfOutcomes, Weighted, baseline_of
from .fitted import Differences, Mixture, OnColumns
from .outliers import precision, winsorized
from .screening import most_used, usage
from .skew import compressed
from .stacking import Stack, mean_variance, stack

_TRIAL_MODEL = {"name": "splines", "searches": 2, "draws": 40}
_EFFECT_MODEL = {"name": "blend", "spline_rows": 200_000, "searches": 6, "draws": 250}
_SCREENING_MODEL = {"name": "mlp", "hidden": 6, "steps": 20, "max_inputs": 24, "max_rows": 30_000}
_SMOOTH_MODEL = {"name": "mlp", "hidden": 8, "steps": 30, "max_rows": 200_000}
_FOREST_MODEL = {"name": "random_forest", "trees": 30, "leaves": 24, "feature_share": 0.5, "max_rows": 30_000}
_BASELINE_MODEL = {"name": "mlp", "hidden": 3, "steps": 15, "max_rows": 200_000}
_OUTCOME_MODEL = {"name": "splines", "searches": 4, "draws": 80}
_NOISE_MODEL = {"name": "linear"}
_PRIOR = {"effect": 0.35, "smooth": 0.3, "forest": 0.1, "baseline": 0.1, "outcomes": 0.3, "compressed": 0.6}
"""The members' Dirichlet counts."""

_FOLDS = 3
_ENOUGH_HELD_OUT, _MOST_STACKING_ROWS = 20_000, 300_000
_FEWEST_ROWS = 30
_MOST_FEATURES = 40
"""For the forest and the screening model."""
_MOST_ROWS_FOR_TWO_STARTS = 30_000
_MOST_OUTCOME_ROWS = 30_000
"""With more, the outcome model only repeats the effect model, unless it works on the log-odds scale."""
_SMALLEST_SHRINKAGE = 1e-3
"""Enough to keep the order of the units through rounding."""


class Auto(Learner):
    """Stacks Bayesian splines, a network, a forest, a curve over the baseline and an outcome model."""

    name = "auto"

    max_rows: PositiveInt | None = 2_000_000
    """With more training rows than this, it gets a seeded sample."""
    effect_model: ModelOption = _EFFECT_MODEL  # type: ignore[assignment]
    """Fitted to the R-loss."""
    trial_model: ModelOption = _TRIAL_MODEL  # type: ignore[assignment]
    """A quicker stand-in for the effect model, while the weights are chosen."""
    screening_model: ModelOption = _SCREENING_MODEL  # type: ignore[assignment]
    """Fitted to the R-loss, to find features that act only together."""
    smooth_model: ModelOption = _SMOOTH_MODEL  # type: ignore[assignment]
    """Fitted to the R-loss, on the features that the trial and screening models use most."""
    forest_model: ModelOption = _FOREST_MODEL  # type: ignore[assignment]
    """Fitted to the R-loss."""
    baseline_model: ModelOption = _BASELINE_MODEL  # type: ignore[assignment]
    """Fitted to the R-loss, on one feature: the unit's expected outcome."""
    outcome_model: ModelOption = _OUTCOME_MODEL  # type: ignore[assignment]
    """Fitted to the outcome itself, so a yes/no outcome is modelled on the log-odds scale."""
    noise_model: ModelOption = _NOISE_MODEL  # type: ignore[assignment]
    """Fitted to the residuals' size. Where that differs much, noisy units count for less."""

    def fit(self, decision: Decision, seed: int) -> Ensemble:
        shared = _Shared(self, decision, seed)
        by_arm = tuple(_ArmFit(shared, arm).fit() for arm in range(1, decision.arms))
        outcomes = shared.differences if any(each.needs_outcomes for each in by_arm) else None
        return Ensemble(by_arm, outcomes, decision.binary)


class _ArmFit:
    """One arm's effect over the control. Its rows are those of the units that compare the two."""

    def __init__(self, shared: _Shared, arm: int) -> None:
        self.shared, self.learner, self.seed, self.arm = shared, shared.learner, shared.seed, arm
        self.units = np.flatnonzero(units_compared(shared.decision, arm))
        self.examples = shared.contrast(arm)

    def fit(self) -> Weighted:
        learns = bool(self.examples.features.columns) and len(self.units) >= _FEWEST_ROWS
        if learns and (precision := self.shared.precision) is not None:
            self.examples = replace(self.examples, weights=self.examples.weights * precision[self.units])
        examples = self.examples
        average = float(np.average(examples.target, weights=examples.weights))
        if not learns or not (trial := self._trial()):
            return Weighted(average)

        found, used = trial
        starts = 1 + (len(self.units) <= _MOST_ROWS_FOR_TWO_STARTS)
        recipes = _Members(self, slice(None), self.learner.effect_model, starts, used).recipes()
        chosen = [
            (weight, fit()) for weight, fit in zip(found.weights, recipes.values(), strict=True) if weight
        ]
        whole, values = Weighted(0.0, *zip(*chosen, strict=True)), examples.features.values
        fitted = whole.effect(
            values, self.shared.fitted_outcomes[self.units] if whole.needs_outcomes else values
        )

        level = float(np.average(fitted, weights=examples.weights))
        spread = float(np.average((fitted - level) ** 2, weights=examples.weights))
        kept = _shrinkage(found.log_evidence, spread, mean_variance(examples, examples.target - average))
        return Weighted(
            average - kept * level, tuple(float(kept * each) for each in whole.weights), whole.members
        )

    def _trial(self) -> tuple[Stack, Ints] | None:
        """The members' weights, from their fits on folds; and the features for the smooth model."""
        examples, fold = self.examples, self.shared.fold[self.units]
        tested, predictions, usages = [], [], []
        for held_out in range(min(_FOLDS, ceil(_ENOUGH_HELD_OUT * _FOLDS / len(fold)))):
            rows, test = np.flatnonzero((fold >= 0) & (fold != held_out)), np.flatnonzero(fold == held_out)
            if not examples.weights[rows].any() or not examples.weights[test].any():
                continue
            members = _Members(self, rows, self.learner.trial_model)
            recipes = members.recipes()
            known = examples.features.values[test], self.shared.held_out_outcomes[self.units[test]]
            predicted = np.column_stack([fit().effect(*known) for fit in recipes.values()])
            predictions.append(predicted - np.average(predicted, axis=0, weights=examples.weights[test]))
            tested.append(test)
            usages.append(members.usage)
        if not tested:
            return None
        prior = np.array([_PRIOR[name] for name in recipes])
        found = stack(examples.take(np.concatenate(tested)), np.vstack(predictions), prior, self.seed)
        return found, most_used(np.sum(usages, axis=0))


@dataclass
class _Members:
    """The members on some rows. Each is fitted only if it is asked for."""

    of: _ArmFit
    rows: Ints | slice
    effect_model: Model
    starts: int = 1
    """How many networks are averaged."""
    used: Ints | None = None
    """Their features, if already chosen."""

    def recipes(self) -> dict[str, Callable[[], Member]]:
        learner, shared = self.of.learner, self.of.shared
        recipes: dict[str, Callable[[], Member]] = {
            "effect": lambda: OfFeatures(self.effect),
            "smooth": lambda: OfFeatures(self._smooth(self.examples)),
            "forest": lambda: OfFeatures(self._on_strongest(learner.forest_model, self.examples)),
            "baseline": self._of_baseline,
            "outcomes": lambda: OfOutcomes(self.of.arm),
        }
        if shared.compressed:
            recipes["compressed"] = partial(self._on_compressed, shared.compressed[1])
        return recipes

    @cached_property
    def examples(self) -> Examples:
        return self.of.examples.take(self.rows)

    @cached_property
    def effect(self) -> Predictor:
        return self.effect_model.fit(self.examples, self.of.seed)

    @cached_property
    def clearest(self) -> tuple[Examples, Predictor]:
        """The R-loss with the least noise, and the effect model's fit to it."""
        if not self.of.shared.compressed:
            return self.examples, self.effect
        decision = self.of.shared.compressed[0]
        examples = residual_contrast(decision, self.of.arm, residuals_of(decision)).take(self.rows)
        return examples, self.effect_model.fit(examples, self.of.seed)

    @cached_property
    def usage(self) -> Floats:
        examples, effect = self.clearest
        screen = self._on_strongest(self.of.learner.screening_model, examples)
        fitted = [effect, screen] if effect is self.effect else [effect, screen, self.effect]
        return np.sum([usage(each, examples.features) for each in fitted], axis=0)

    def _smooth(self, examples: Examples) -> Predictor:
        used = most_used(self.usage) if self.used is None else self.used
        fit = partial(self.of.learner.smooth_model.fit, examples.keep(used))
        return OnColumns(used, _mean([fit(self.of.seed + start) for start in range(self.starts)]))

    def _on_strongest(self, model: Model, examples: Examples) -> Predictor:
        used = examples.strongest(_MOST_FEATURES)
        return OnColumns(used, model.fit(examples.keep(used), self.of.seed))

    def _of_baseline(self) -> Member:
        expected = self.of.shared.held_out_outcomes[self.of.units[self.rows]]
        examples = replace(
            self.examples, features=Features(baseline_of(expected), (Column(name="baseline"),))
        )
        return OfBaseline(self.of.learner.baseline_model.fit(examples, self.of.seed))

    def _on_compressed(self, compression: Compression) -> Member:
        examples, effect = self.clearest
        return OfFeatures(_mean([effect, self._smooth(examples)]), compression)


@dataclass
class _Shared:
    """What all arms of one decision use."""

    learner: Auto
    decision: Decision
    seed: int

    def contrast(self, arm: int) -> Examples:
        """The R-loss with outliers winsorized, unless that moves the average effect by more than chance."""
        plain = residual_contrast(self.decision, arm, self.residual)
        if self.winsorized_residual is self.residual:
            return plain
        robust = residual_contrast(self.decision, arm, self.winsorized_residual)
        change = robust.target - plain.target
        shift = np.average(change, weights=plain.weights)
        return robust if shift**2 < 9 * mean_variance(plain, change - shift) else plain

    @cached_property
    def compressed(self) -> tuple[Decision, Compression] | None:
        return compressed(self.decision)

    @cached_property
    def residual(self) -> Floats:
        return residuals_of(self.decision)

    @cached_property
    def winsorized_residual(self) -> Floats:
        return winsorized(self.residual, self.decision.outcome)

    @cached_property
    def precision(self) -> Floats | None:
        decision = self.decision
        return (
            None
            if decision.binary
            else precision(examples_of(decision, self.residual), self.learner.noise_model, self.seed)
        )

    @cached_property
    def fold(self) -> Ints:
        """Each unit's fold, or -1 for those that a large study leaves out of the stacking."""
        arm = self.decision.arm
        parts = _FOLDS * (len(arm) // (_MOST_STACKING_ROWS * (self.decision.arms - 1)) + 1)
        fold = split_rows(arm, parts, self.seed, self.decision.clusters)
        return np.where(fold < _FOLDS, fold, -1)

    @cached_property
    def differences(self) -> Differences:
        return Differences(self._fit_outcomes(np.arange(len(self.decision.arm))), self.decision.binary)

    @cached_property
    def fitted_outcomes(self) -> Floats:
        return self.differences.expected_outcomes(self.decision.features.values)

    @cached_property
    def held_out_outcomes(self) -> Floats:
        """The shared nuisance fits stand in for the outcome model, unless they saw more than a rule may."""
        decision = self.decision
        if decision.adjustment is decision.features:
            return decision.mu
        expected = np.zeros(decision.mu.shape)
        for held_out in range(_FOLDS):
            test = self.fold % _FOLDS == held_out
            fitted = self._fit_outcomes(np.flatnonzero(~test & (self.fold >= 0)))
            expected[test] = fitted.predict(decision.features.values[test])
        return expected

    def _fit_outcomes(self, rows: Ints) -> ArmPredictor:
        decision = self.decision
        if not decision.binary:
            rows = rows[sample_rows(len(rows), _MOST_OUTCOME_ROWS, self.seed)]
        examples = examples_of(decision, decision.outcome)
        if decision.adjustment is not decision.features:
            examples = replace(examples, weights=decision.weights / received(decision, decision.propensity))
        model = self.learner.outcome_model
        return model.fit_by_arm(examples.take(rows), decision.arm[rows], decision.arms, self.seed)


def _mean(predictors: Sequence[Predictor]) -> Predictor:
    return Mixture(0.0, (1 / len(predictors),) * len(predictors), tuple(predictors))


def _shrinkage(log_evidence: float, spread: float, variance_of_average: float) -> float:
    """The share of the differences between units to keep. Their order is always kept.

    Differences that are well within the error of the average are not worth acting on.
    """
    credible = expit(log_evidence)
    large = (spread / np.hypot(spread, variance_of_average)) ** 2 if spread else 0.0
    return max(float(credible * large), _SMALLEST_SHRINKAGE)
