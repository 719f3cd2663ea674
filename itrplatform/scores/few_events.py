"""The least variance that an estimate may claim when its outcome rests on a few events.

A small arm may by luck hold no conversion, or no large order. Its own variance is then near 0, and no
evidence. So each metric is measured a second time, on scores that are pure noise, and keeps the larger of the
two variances. A bandit's logs always get such a floor.

The noise is quasi-Poisson: an arm's variance is its own mean times the size of an event, which all arms
estimate together. One event is added to each arm, as in Agresti and Caffo's (2000) interval for two rates.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats, Ints
from itrplatform.scores.scores import ObservedStage, Scores
from itrplatform.scores.sequences import following_weight

_HEAVY_TAILS = 6.0
"""A kurtosis. A yes/no outcome has more when its rate is under 13%; a normal one has 3."""
_MAX_AMOUNT_EVENTS = 50
"""With more effective events in every arm, Student's t with Satterthwaite's degrees of freedom suffices."""
_MAX_BINARY_EVENTS = 250
"""A floor adds almost no width to a rate, so it is kept for longer, for the metrics of a few units."""
_TRUST_IN_RISKS = 0.8
"""The most of an arm's variance that follows the outcome model. The rest is spread evenly."""
_FEWEST_DRAWS = 5
"""A probability counts as at least so many in the whole study. A smaller one is all but never drawn."""


def compute_variance_floors(
    residuals: Floats, received: Sequence[Ints], is_binary: bool, scale: float = 1.0
) -> Floats | None:
    """Return a lower bound on each arm's residual variance, or None if every arm has enough events.

    `received` holds the arms at each stage. The study has `scale` times as many units as are given here.
    """
    rows = np.isfinite(residuals) if np.isnan(residuals.sum()) else slice(None)
    residuals = residuals[rows]
    squares = np.square(residuals)
    if not squares.any() or squares @ squares / len(squares) / squares.mean() ** 2 < _HEAVY_TAILS:
        return None
    all_groups = _groups(received)
    group = all_groups[rows]
    unit_counts = np.bincount(group, minlength=all_groups.max() + 1)
    tails = [tail for tail in (residuals.clip(min=0), -residuals.clip(max=0)) if tail.any()]
    event_sizes = [tail @ tail / tail.sum() for tail in tails]
    event_rate = min(tail.mean() / size for tail, size in zip(tails, event_sizes, strict=True))
    max_events = _MAX_BINARY_EVENTS if is_binary else _MAX_AMOUNT_EVENTS
    if scale * event_rate * unit_counts[unit_counts > 0].min() > max_events:
        return None
    totals = sum(
        size * (np.bincount(group, tail, len(unit_counts)) + size / scale)
        for tail, size in zip(tails, event_sizes, strict=True)
    )
    return np.asarray(totals / np.maximum(unit_counts, 1))


def noise_scores(scores: Scores) -> Scores:
    """The scores with noise in place of each outcome that has a floor."""
    following = np.column_stack(
        [_following(scores.stages, scores.arms_under(arm)) for arm in range(len(scores.arms))]
    )
    if scores.batches is not None:
        following = _by_design(scores)
    following = np.where(scores.allowed, following, following[:, :1])
    gamma: dict[str | None, Floats] = dict([(None, scores.gamma), *scores.guardrails.items()])
    for name in scores.floors:
        means = np.average(gamma[name], axis=0, weights=scores.weights)
        gamma[name] = np.where(scores.allowed, means, means[0]) + following * _noise(scores, name)[:, None]
    return replace(
        scores,
        gamma=gamma[None],
        costs=scores.costs if scores.expected_costs is None else scores.expected_costs,
        guardrails={name: gamma[name] for name in scores.guardrails},
        floors={},
    )


def noise_values(scores: Scores, values: Floats, arms: Sequence[Ints], outcome: str | None) -> Floats:
    """Return a regime's scores of `outcome` as noise, if that has a floor. `arms` has each stage's."""
    if outcome not in scores.floors:
        return values
    mean = np.average(values, weights=scores.weights)
    return np.asarray(mean + _following(scores.stages, arms) * _noise(scores, outcome))


def _by_design(scores: Scores) -> Floats:
    """A bandit's rare draws may not have happened.

    These weights have the mean square that they would bring.
    """
    chances = scores.stages[0].propensity
    signs = np.random.default_rng(scores.seed).choice([-1.0, 1.0], chances.shape)
    return np.asarray(signs / np.sqrt(np.maximum(chances, _FEWEST_DRAWS / len(chances))))


def _noise(scores: Scores, outcome: str | None) -> Floats:
    """Signs that alternate within each arm give it exactly its variance, and leave its mean alone."""
    group = _groups([stage.arm for stage in scores.stages])
    turn = pd.Series(group).groupby(group).cumcount().to_numpy()
    variances = scores.floors[outcome][group] * (_relative_risk(scores, group) if outcome is None else 1.0)
    worth = 1.0 if outcome or scores.value is None else scores.value
    return np.asarray(worth * np.sqrt(variances) * (1 - 2 * (turn % 2)))


def _relative_risk(scores: Scores, arm: Ints) -> Floats | float:
    """Events fall where the outcome model expects more than the usual value, and so does the variance.

    That is trusted only as far as the residuals bear it out. The mean is 1 in each arm.
    """
    if scores.expected is None:
        return 1.0
    expected = scores.expected[np.arange(len(arm)), arm].astype(float)
    excess = np.abs(expected - np.nanmedian(scores.outcome)) + 1e-300
    relative = excess / (np.bincount(arm, excess) / np.maximum(np.bincount(arm), 1))[arm] - 1
    squares = np.nan_to_num(scores.outcome - expected) ** 2
    slope = relative @ squares / max(relative @ relative * squares.mean(), 1e-300)
    return np.asarray(1 + np.clip(2 * slope, 0, _TRUST_IN_RISKS) * relative)


def _following(stages: Sequence[ObservedStage], arms: Sequence[Ints | int]) -> Floats:
    """The last stage's weight for a missing outcome is omitted, since the floor's residuals include it."""
    weights = (stage.following(arm) for stage, arm in zip(stages[:-1], arms, strict=False))
    return np.asarray(prod(weights) * following_weight(stages[-1].arm, arms[-1], stages[-1].propensity))


def _groups(received: Sequence[Ints]) -> Ints:
    """The arm received or, with stages, the sequence of arms."""
    if len(received) == 1:
        return received[0].astype(np.intp)
    return np.asarray(np.unique(np.column_stack(received), axis=0, return_inverse=True)[1])
