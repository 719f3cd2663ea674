"""How well predicted effects fit the held-out scores, and which features that fit rests on."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from itrplatform import (
    Column,
    Estimates,
    Floats,
    FoldRules,
    HeldOutDecision,
    Ints,
    ItrError,
    JobTraits,
    Joint,
    Metric,
    Quantity,
    Row,
    in_parallel,
    sample_rows,
)
from itrplatform_metrics.additive import AdditiveFit
from itrplatform_metrics.heterogeneity_views import ModeratorView
from itrplatform_metrics.ratios import ratio

Predict = Callable[[Floats], Floats]

_MOST_UNITS, _SCREENED_UNITS = 60_000, 400
_MOST_FOLLOWED, _MOST_REPORTED = 12, 20
_NEGLIGIBLE = 3e-4
"""A feature is dropped if it moves predictions by less than this part of what the strongest does, squared."""
_UNEVEN = 2.0
"""How many times more precise a mean would be with the best weights."""
_PREDICTIONS, _MOST_DONORS = 100_000, 4


class Calibration(Metric):
    """The slope of the effect's scores on the predicted effects, pooled over the arms."""

    name = "calibration"
    title = "Calibration slope"
    meaning = "1 if predicted differences in effect come true in full, and 0 if they are noise."
    needs_ranking = "always"
    needs_varying_score = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and not job.is_regime

    def measure(self, held_out: HeldOutDecision) -> Joint:
        predicted, scores = map(held_out.units.centred, (held_out.effects, held_out.units.effects))
        return Joint([held_out.mean(np.vecdot(predicted, each)) for each in (scores, predicted)], _slope)


class Moderator(Metric):
    """The covariance of predicted and true effects that rests on a feature, and that no other could supply.

    It is 0 for a feature that does not change the effect, whatever was learned. If the predictions are right,
    it is the variance of the effect that is lost without the feature.
    """

    name = "moderator"
    view = ModeratorView()
    title = "Moderator"
    meaning = (
        "How much of the variation in effects rests on a feature. The intervals hold for all features "
        "at once."
    )
    by_fold = False

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and not job.is_regime

    def measure(self, held_out: HeldOutDecision) -> list[Joint]:
        units, rules = held_out.units, held_out.rules
        if rules is None or not held_out.ranks or not rules.features.columns:
            return []
        sampled = np.arange(len(units))[sample_rows(len(units), _MOST_UNITS, held_out.scores.seed)]
        lost = _lost_products(held_out, rules, sampled)
        importances = [Quantity(0.0)] * len(rules.features.columns)
        # Each fold's rule learned from the others. That adds at most as much again to the variance.
        widening = 2**0.5 if rules.fitted[1:] else 1.0
        for feature, products in lost.items():
            mean = units.mean_from_sample(products, sampled)
            importances[feature] = mean.value + widening * (mean - mean.value)
        return [Joint(importances, partial(_ranked, rules.features.columns, held_out.scores.confidence))]


def _slope(both: Estimates) -> Row:
    if not both.each[1].value:
        raise ItrError("Every unit has the same predicted effects, so this is not testable.")
    return Row(ratio(both, 0, 1))


def _lost_products(held_out: HeldOutDecision, rules: FoldRules, sampled: Ints) -> dict[int, Floats]:
    """By feature: its contribution to each prediction times the unit's score, both net of the other features.

    Without that, a feature would get credit for the effect of any other that it is correlated with.
    """
    units, features = held_out.units, rules.features.take(sampled)
    if not (contributions := _contributions(held_out, rules, features.values, sampled)):
        return {}
    scores, allowed = units.centred(units.effects)[sampled], held_out.scores.allowed[sampled, 1:]
    guide = np.column_stack([each.sum(axis=1) for each in contributions.values()])
    fit = AdditiveFit(features, units.weights[sampled], guide, contributions)
    emphasis: Floats = np.ones(len(sampled))
    if None not in held_out.scores.binary and (steady := _steadiness(fit, scores)) is not None:
        fit, emphasis = AdditiveFit(features, fit.weights * steady, guide, contributions), steady
    both = {feature: np.hstack([own * allowed, scores]) for feature, own in contributions.items()}
    return {
        feature: emphasis * np.vecdot(*np.hsplit(left, 2)) / fit.share_left(feature)
        for feature, left in zip(both, fit.residuals_without(both), strict=True)
    }


def _steadiness(fit: AdditiveFit, scores: Floats) -> Floats | None:
    """One over the scores' expected size, with mean 1, if that differs much between kinds of unit.

    With spend or wealth, the few units that vary most would otherwise decide the order.
    """
    size = np.linalg.norm(fit.residuals(scores), axis=1, keepdims=True)
    logs = np.log(size + fit.weights @ size / 4 + 1e-300)
    expected = (logs - fit.residuals(logs)).ravel()
    steady = np.exp(-(expected.clip(*np.quantile(expected, [0.05, 0.999])) - fit.weights @ expected))
    is_uneven = (fit.weights @ steady**2) * (fit.weights @ steady**-2) > _UNEVEN
    return np.asarray(steady / (fit.weights @ steady)) if is_uneven else None


def _contributions(
    held_out: HeldOutDecision, rules: FoldRules, features: Floats, sampled: Ints
) -> dict[int, Floats]:
    """By feature, what shuffling it takes from each sampled unit's predicted effects."""
    rng, shape = np.random.default_rng(held_out.scores.seed), (len(sampled), len(held_out.scores.arms) - 1)
    folds = held_out.scores.folds[sampled] % len(rules.fitted)
    members = {fold: rng.permutation(np.flatnonzero(folds == fold)) for fold in np.unique(folds).tolist()}

    def of_fold(fold: int) -> dict[int, Floats]:
        predict, values = partial(rules.effects, fold=fold), features[members[fold]]
        used, predicted = _features_used(predict, values[:_SCREENED_UNITS]), predict(values)
        donors = range(int(np.clip(_PREDICTIONS / (len(sampled) * max(len(used), 1)), 1, _MOST_DONORS)))
        return {
            feature: predicted - np.mean([_shuffled(predict, values, [feature], by + 1) for by in donors], 0)
            for feature in used
        }

    found: dict[int, Floats] = {}
    for rows, own in zip(members.values(), in_parallel(of_fold, members), strict=True):
        for feature, lost in own.items():
            found.setdefault(feature, np.zeros(shape))[rows] = lost
    return found


def _shuffled(predict: Predict, values: Floats, features: Sequence[int] | Ints, by: int) -> Floats:
    """The predictions when each row has the next one's `features`. The rows are in random order."""
    own = values[:, features]
    values[:, features] = np.roll(own, by, axis=0)
    predicted = predict(values)
    values[:, features] = own
    return predicted


def _features_used(predict: Predict, values: Floats) -> list[int]:
    """Those that move the predictions most. In a wide table, blocks are halved until they are single."""
    predicted, count = predict(values), values.shape[1]
    blocks = np.array_split(np.arange(count), min(count, 4 * _MOST_FOLLOWED))
    while True:
        moved = np.array(
            [np.mean((_shuffled(predict, values, block, 1) - predicted) ** 2) for block in blocks]
        )
        least = max(_NEGLIGIBLE * moved.max(), 1e-18 * np.mean(predicted**2))
        kept = [blocks[at] for at in np.argsort(-moved, kind="stable")[:_MOST_FOLLOWED] if moved[at] > least]
        if all(len(block) == 1 for block in kept):
            return [int(block[0]) for block in kept]
        blocks = [half for block in kept for half in np.array_split(block, min(len(block), 2))]


def _ranked(columns: Sequence[Column], confidence: float, importances: Estimates) -> list[Row]:
    level = 1 - (1 - confidence) / len(columns)
    return [
        Row(importances.each[at], group=columns[at].name, interval=importances.each[at].interval(level))
        for at in np.argsort(-importances.values, kind="stable")[:_MOST_REPORTED]
    ]
