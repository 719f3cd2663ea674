"""Imai and Li's estimates and variances, for two arms under complete randomization.

`treatment` is 0 or 1, and a rule treats where its score is positive. With `folds` (each unit's fold,
from 0) a score is a matrix whose column k comes from the rule that did not see fold k. Only PAV and
unbudgeted PAPE read more of it than each unit's own column, so the others also take that as a vector.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from itrplatform import Flags, Floats, Ints
from itrplatform_metrics.neyman_aupec import area
from itrplatform_metrics.neyman_terms import Fold, Moments, credible, mean_effect, over_folds, split, top


class Probe(NamedTuple):
    """Every fold's scores for a random part of the units, which stands in for the whole matrix."""

    rows: Ints | slice
    scores: Floats


class GroupEffects(NamedTuple):
    values: Floats
    """From the lowest scores to the highest."""
    covariance: Floats


def pav(
    treatment: Flags | Ints,
    score: Floats,
    outcome: Floats,
    *,
    folds: Ints | None = None,
    probe: Probe | None = None,
    centre: bool = True,
) -> Moments:
    """The mean outcome under the rule. Without `centre` it depends on where the outcome's zero lies."""
    centred = outcome - outcome.mean() if centre else outcome
    parts = split(treatment, centred, folds)
    weights = [(part.own(score) > 0) + (part.treated - 1.0) for part in parts]
    variance = squares = _mean_noise(parts, weights)
    if len(parts) > 1:
        variance += _disagreement(treatment, centred, probe or Probe(slice(None), score))[2]
    estimates = [
        part.estimate(weight) if centre else part.contrast(weight * part.outcome)
        for part, weight in zip(parts, weights, strict=True)
    ]
    value, variance = over_folds(estimates, credible(variance, squares))
    level = np.mean([outcome[part.rows].mean() for part in parts]) if centre else 0.0
    return Moments(value + float(level), variance)


def pape(
    treatment: Flags | Ints,
    score: Floats,
    outcome: Floats,
    budget: float | None = None,
    *,
    folds: Ints | None = None,
    probe: Probe | None = None,
) -> Moments:
    """The rule's value over treating the same share at random. A budget treats that share of top scores."""
    centred = outcome - outcome.mean()
    parts = split(treatment, centred, folds)
    if budget is not None:
        return _budgeted_pape(parts, score, budget)
    rules = [(part.own(score) > 0).astype(float) for part in parts]
    weights = [rule - rule.mean() for rule in rules]
    estimates = [
        part.estimate(weight) * len(part) / (len(part) - 1)
        for part, weight in zip(parts, weights, strict=True)
    ]
    probe = probe or Probe(slice(None), score)
    n, e, q = len(outcome) / len(parts), np.mean(estimates), np.mean(probe.scores > 0)
    a = split(treatment, centred)[0].contrast(centred)
    share = (e**2 + 2 * (n - 1) * (2 * q - 1) * e * a - n * q * (1 - q) * a**2) / n**2
    variance = (n / (n - 1)) ** 2 * (_mean_noise(parts, weights) + share)
    if len(parts) > 1:
        factors = np.array([(n - 2) * (n - 3) * a**2, -2 * (n - 2) ** 2 * a, n**2 - 2 * n + 2])
        variance += factors @ _disagreement(treatment, centred, probe) / (n - 1) ** 2
    squares = _mean_noise(parts, weights, [-a * weight for weight in weights])
    return over_folds(estimates, credible(variance, squares))


def papd(
    treatment: Flags | Ints,
    score: Floats,
    other: Floats,
    outcome: Floats,
    budget: float,
    *,
    folds: Ints | None = None,
) -> Moments:
    """The value of the top of `score` over the top of `other`. The variance is an upper bound."""
    parts = split(treatment, outcome - outcome.mean(), folds)
    f, g = _Top.of(parts, score, budget), _Top.of(parts, other, budget)
    pairs = list(zip(f.rules, g.rules, strict=True))
    weights = [first - second for first, second in pairs]
    if not any(weight.any() for weight in weights):
        return Moments(0.0, 0.0)
    share = np.mean([rule.mean() for rule in f.rules])
    overlap = 2 * np.sqrt(f.spread * g.spread) * max(share / (1 - share), 1)
    cuts = overlap * abs(f.effect * g.effect) - f.spread * f.effect**2 - g.spread * g.effect**2
    squares = _mean_noise(parts, weights, [g.effect * second - f.effect * first for first, second in pairs])
    return over_folds(_estimates(parts, weights), credible(_mean_noise(parts, weights) + cuts, squares))


def aupec(treatment: Flags | Ints, score: Floats, outcome: Floats, *, folds: Ints | None = None) -> Moments:
    """The area, over all budgets, between the value of treating by positive score and at random."""
    areas = [area(part, part.own(score)) for part in split(treatment, outcome - outcome.mean(), folds)]
    estimates, within, level, level_variance, squares = np.array(areas).T
    variance = within.mean() + level_variance.mean() + level.var()
    return over_folds(estimates.tolist(), credible(variance, squares.mean()))


def gates(
    treatment: Flags | Ints, score: Floats, outcome: Floats, groups: int = 5, *, folds: Ints | None = None
) -> GroupEffects:
    """The average effect in each quantile group of the score. A unit on a boundary is shared."""
    parts = split(treatment, outcome - outcome.mean(), folds)
    members = [_members(part.own(score), groups) for part in parts]
    effects, moments = np.empty(groups), []
    for group in range(groups):
        weights = [groups * member[group] for member in members]
        effect = mean_effect(parts, weights, f"in group {group + 1} of {groups}", "Use fewer groups.")
        variance = _mean_noise(parts, weights) - _spread(weights) * effect**2
        squares = _mean_noise(parts, weights, [-effect * weight for weight in weights])
        moments.append(over_folds(_estimates(parts, weights), credible(variance, squares)))
        effects[group] = effect
    values, variances = np.array(moments).T
    # Correlations come from the sum of squares, so the matrix is a valid covariance in any sample.
    joint = sum(part.noise(each, -effects[:, None] * each) for part, each in zip(parts, members, strict=True))
    diagonal = np.atleast_2d(joint).diagonal()
    scale = np.sqrt(np.divide(variances, diagonal, out=np.zeros(groups), where=diagonal > 0))
    return GroupEffects(values, joint * np.outer(scale, scale))


class _Top(NamedTuple):
    """The units that a budget treats in each fold."""

    rules: list[Floats]
    effect: float
    spread: float

    @classmethod
    def of(cls, parts: Sequence[Fold], score: Floats, budget: float) -> "_Top":
        # 0.29 * 100 is 28.999..., yet allows 29.
        rules = [top(part.own(score), np.floor(len(part) * budget * (1 + 1e-12))) for part in parts]
        effect = mean_effect(parts, rules, f"among the top scores at budget {budget:g}", "Raise the budget.")
        return cls(rules, effect, _spread(rules))


def _budgeted_pape(parts: Sequence[Fold], score: Floats, p: float) -> Moments:
    rules, k1, spread = _Top.of(parts, score, p)
    rest = [1 - rule for rule in rules]
    k0 = mean_effect(parts, rest, f"outside the top scores at budget {p:g}", "Lower the budget.")
    # Units tied at the cut-off are partly treated, which takes their part of the spread away.
    tied = [rule * (1 - rule) for rule in rules]
    lost = np.array([each.mean() / (len(each) - 1) for each in tied])
    at_cut = np.nan_to_num([part.effect_among(each) for part, each in zip(parts, tied, strict=True)], nan=k1)
    cut = (spread + lost.mean()) * ((2 * p - 1) * k1**2 - 2 * p * k1 * k0)
    cut += np.mean(lost * k1 * (2 * at_cut - k1))
    weights = [rule - p for rule in rules]
    squares = _mean_noise(parts, weights, [-k1 * weight for weight in weights])
    return over_folds(_estimates(parts, weights), credible(_mean_noise(parts, weights) + cut, squares))


def _members(score: Floats, groups: int) -> Floats:
    """Groups by units: how much of each unit falls in each quantile group, the lowest first."""
    return np.diff([top(-score, len(score) * edge / groups) for edge in range(groups + 1)], axis=0)


def _estimates(parts: Sequence[Fold], weights: Sequence[Floats]) -> list[float]:
    return [part.estimate(weight) for part, weight in zip(parts, weights, strict=True)]


def _mean_noise(
    parts: Sequence[Fold], weights: Sequence[Floats], rankings: Sequence[Floats] | None = None
) -> float:
    each = [part.noise(weights[k], rankings[k] if rankings else 0.0) for k, part in enumerate(parts)]
    return float(np.mean(each))


def _spread(weights: Sequence[Floats]) -> float:
    """The variance of the weights' mean, had the cut-offs been fixed: the paper's `m(n-m) / (n^2 (n-1))`."""
    return float(np.mean([weight.var(ddof=1) / len(weight) for weight in weights]))


def _disagreement(treatment: Flags | Ints, outcome: Floats, probe: Probe) -> Floats:
    """How the folds' rules covary in treated share, in share and effect gained, and in effect gained."""
    (units,) = split(treatment[probe.rows], outcome[probe.rows])
    n = len(units)

    def pair_means(rule: Floats) -> Floats:
        gained = rule * units.outcome
        u, v = gained[units.treated], gained[~units.treated]
        shares = units.contrast((rule.sum() - rule) * gained) / (n - 1)
        return np.array([_pairs(rule), shares, _pairs(u) - 2 * u.mean() * v.mean() + _pairs(v)])

    rules = probe.scores > 0
    each = np.mean([pair_means(rule.astype(float)) for rule in rules.T], axis=0)
    covariances: Floats = each - pair_means(rules.mean(axis=1))
    return covariances


def _pairs(values: Floats) -> float:
    """The mean product of two different entries."""
    return float((values.sum() ** 2 - values @ values) / (len(values) * (len(values) - 1.0)))
