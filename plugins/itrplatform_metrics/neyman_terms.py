"""The terms that Imai and Li's formulas are built from: two arms under complete randomization."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from itrplatform import Flags, Floats, Ints, ItrError

_LEAST_CREDIBLE_SHARE = 0.5


class Moments(NamedTuple):
    value: float
    variance: float


@dataclass(frozen=True)
class Fold:
    """The units that one rule is judged on. A fixed rule has a single fold."""

    number: int
    rows: Ints | slice
    treated: Flags
    outcome: Floats

    def __len__(self) -> int:
        return len(self.treated)

    def own(self, score: Floats) -> Floats:
        """These units' scores, from a vector of held-out scores or a matrix with a column a fold."""
        return score[self.rows] if score.ndim == 1 else score[self.rows, self.number]

    def contrast(self, values: Floats) -> float:
        """The mean among the treated less the mean among controls."""
        return float(values[self.treated].mean() - values[~self.treated].mean())

    def estimate(self, weight: Floats) -> float:
        """The contrast of the weighted outcome, centred within the fold."""
        return self.contrast(weight * (self.outcome - self.outcome.mean()))

    def noise(self, weight: Floats, ranking: Floats | float = 0.0) -> Any:
        """The variance of the weighted outcome's contrast; a covariance if `weight` has a row a contrast.

        `ranking` is how each unit moves the estimate by moving the ranks and shares behind the weights.
        """
        values = weight * self.outcome + ranking * (self.treated - 1 + self.treated.mean())
        return sum(np.cov(values[..., arm]) / arm.sum() for arm in (self.treated, ~self.treated))

    def effect_among(self, member: Floats) -> float:
        """The average effect in a group of full or partial members; NaN if it lacks an arm."""
        treated, control = member * self.treated, member * ~self.treated
        with np.errstate(invalid="ignore"):
            return float(treated @ self.outcome / treated.sum() - control @ self.outcome / control.sum())


def split(treatment: Flags | Ints, outcome: Floats, folds: Ints | None = None) -> list[Fold]:
    treated = np.asarray(treatment, bool)
    rows: Sequence[Ints | slice] = (
        [slice(None)] if folds is None else [np.flatnonzero(folds == fold) for fold in range(folds.max() + 1)]
    )
    parts = [Fold(number, each, treated[each], outcome[each]) for number, each in enumerate(rows)]
    for part in parts:
        for arm, count in (("treated", part.treated.sum()), ("control", (~part.treated).sum())):
            if count < 2:
                where = "The data have" if len(parts) == 1 else f"Fold {part.number + 1} of {len(parts)} has"
                remedy = "Add data." if len(parts) == 1 else "Use fewer folds."
                raise ItrError(f"{where} {count} of the {arm} arm's units; a variance needs 2. {remedy}")
    return parts


def mean_effect(parts: Sequence[Fold], members: Sequence[Floats], group: str, remedy: str) -> float:
    """A group's average effect, over the folds in which it has both arms; 0 for an empty group."""
    if not any(member.any() for member in members):
        return 0.0
    effects = [part.effect_among(member) for part, member in zip(parts, members, strict=True)]
    if np.isnan(effects).all():
        part, member = next(pair for pair in zip(parts, members, strict=True) if pair[1].any())
        arm = "control" if member @ part.treated else "treated"
        raise ItrError(f"No unit of the {arm} arm is {group}, so the effect there is unknown. {remedy}")
    return float(np.nanmean(effects))


def top(score: Floats, count: float) -> Floats:
    """Each unit's chance of being among the highest `count` scores when ties are broken at random."""
    if count <= 0:
        return np.zeros(len(score))
    last = len(score) - int(np.ceil(count))
    cut = np.partition(score, last)[last]
    above, tied = score > cut, score == cut
    chance: Floats = above + tied * ((count - above.sum()) / tied.sum())
    return chance


def credible(formula: float, squares: float) -> float:
    """The paper's variance, unless it is far below the same variance written as a sum of squares.

    The formulas subtract large terms from each other. When the effect dwarfs the noise, what is left is
    mostly their sampling error, and can be negative.
    """
    return formula if formula >= _LEAST_CREDIBLE_SHARE * squares > 0 else squares


def over_folds(estimates: Sequence[float], variance: float) -> Moments:
    """The mean of the folds' estimates, given the variance of one."""
    count = len(estimates)
    spread = np.var(estimates, ddof=1) if count > 1 else 0.0
    return Moments(float(np.mean(estimates)), float(variance - (count - 1) / count * min(variance, spread)))
