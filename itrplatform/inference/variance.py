"""From influence values to covariances, with weights, clusters and folds."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.inference.estimate import Estimate, Estimates
from itrplatform.inference.influence import Covariances, InfluenceValues, Quantities, averaged_draws

_ROUNDING = 1e-15
"""Rounding error, relative to the numbers behind a quantity. Any coarser would hide 1 in 1e12."""
_SUMMING = 1000
"""How much a long sum may add to it."""
_MANY_DRAWS = 100_000
"""Beyond this, heavy tails are not looked for, which spares a pass over the units for each quantity."""
_CAP_OF_AREAS = 3
"""The folds' covariance is at most the sampling variance, and that of an area can reach it.

Its estimate scatters around that limit, so cutting it off there would leave it too small on average.
"""


class Repeat(NamedTuple):
    """One list of quantities, measured under one division into folds."""

    folds: Sequence[Quantities]
    """On each fold, under the rule that did not see it. Fixed rules have one fold."""
    probes: Sequence[Quantities]
    """On the probe, under each fold's rule. Empty unless cross-validated."""
    noise: Sequence[Quantities]
    """On each fold's `noise_scores`, if the outcome rests on few events."""


class Measured(NamedTuple):
    """What a variance method gets."""

    repeats: Sequence[Repeat]
    groups: Sequence[slice]
    """The runs of quantities whose covariance is wanted."""


def pool(measured: Measured) -> tuple[list[Estimate], list[Estimates]]:
    """Each quantity's estimate over all folds, and each group's estimates with their covariance."""
    repeats, groups = measured
    folds = repeats[0].folds
    total, count = sum(fold.units.total for fold in folds), sum(fold.units.draws for fold in folds)
    values, squares, fourths, magnitude = _sum_squares([each.folds for each in repeats], groups)
    scale = count / max(count - 1, 1) / total**2
    if repeats[0].noise:
        _, least, least_fourths, _ = _sum_squares([each.noise for each in repeats], groups)
        raised = (least.diagonal > squares.diagonal) & squares.varies
        squares.raise_to(least, raised)
        # The floor does not rest on a few large values, so they cost it no degrees of freedom.
        fourths = np.where(raised, least_fourths, fourths)
    degrees = _degrees_of_freedom(squares.diagonal, fourths, count)
    degrees = np.minimum(degrees, folds[0].units.degrees_of_freedom)
    sampling = squares.diagonal * scale
    moves = (sampling > (_ROUNDING * magnitude) ** 2) & (count > 1)
    values[np.abs(values) <= _ROUNDING * np.where(moves, 1, _SUMMING) * magnitude] = 0.0
    squares.rescale(sampling * moves)
    if repeats[0].probes:
        dependence = _disagreement([each.probes for each in repeats], squares, total)
        by_quantity = zip(*(fold.quantities for fold in folds), strict=True)
        terms = [[term for each in own for term in each.terms] for own in by_quantity]
        cap = [_CAP_OF_AREAS if any(term.is_area for term in own) else 1 for own in terms]
        reciprocity = [max((term.reciprocity for term in own), default=1.0) for own in terms]
        dependence.rescale(np.minimum(dependence.diagonal * reciprocity, squares.diagonal * cap))
        squares += dependence
    each = list(map(Estimate.from_variance, values, squares.diagonal, degrees))
    together = zip(groups, squares.blocks, strict=True)
    return each, [Estimates(each[at], block, float(degrees[at].min())) for at, block in together]


def _sum_squares(
    repeats: Sequence[Sequence[Quantities]], groups: Sequence[slice]
) -> tuple[Floats, Covariances, Floats, Floats]:
    """Each quantity's mean, its draws' sums of squares and of fourth powers, and its magnitude."""
    folds, count = [fold for each in repeats for fold in each], sum(fold.units.draws for fold in repeats[0])
    by_fold, totals = (
        np.array([fold.values for fold in folds]),
        np.array([fold.units.total for fold in folds]),
    )
    values = totals / totals.sum() @ by_fold
    by_quantity = zip(*(fold.quantities for fold in folds), strict=True)
    varies = np.array([any(each.terms for each in own) for own in by_quantity], bool)
    influences = [
        InfluenceValues(units, list(compress(quantities, varies)), shift=(own - values)[varies])
        for (units, quantities), own in zip(folds, by_fold, strict=True)
    ]
    squares, fourths = Covariances(varies, groups), np.zeros(len(values))
    if len(repeats) == 1 and (folds[0].units.stands_in or count > _MANY_DRAWS):
        for influence in influences:
            squares.add(influence.condensed())
    else:
        for draws in averaged_draws(influences, len(repeats)):
            squares.add(draws)
            fourths[varies] += np.vecdot(np.square(draws, out=draws), draws)
    magnitude = np.abs(by_fold).max(axis=0)
    magnitude[varies] = np.max([magnitude[varies], *(each.magnitude for each in influences)], axis=0)
    return values, squares, fourths, magnitude


def _degrees_of_freedom(squares: Floats, fourths: Floats, count: int) -> Floats:
    """Satterthwaite's: a variance that rests on a few large values is itself uncertain."""
    with np.errstate(divide="ignore", invalid="ignore"):
        degrees: Floats = np.fmin(2 / np.maximum(fourths / squares**2 - 1 / count, 0), max(count - 1, 1))
    return degrees


def _disagreement(
    repeats: Sequence[Sequence[Quantities]], like: Covariances, total_weight: float
) -> Covariances:
    """A bound on the covariance between folds, which arises because each one's rule learned from the others.

    It is half the summed squared differences between a unit's influence under each other fold's rule and
    under its own, averaged over the repeats. `docs/methods.md` derives it.
    """
    squares = Covariances(like.varies, like.groups)
    for probes in repeats:
        units = probes[0].units
        influences = [InfluenceValues(units, list(compress(each.quantities, like.varies))) for each in probes]
        own_fold = units.take(units.scores.folds)
        for rows, starts in influences[0].batches():
            own = own_fold[rows] if starts is None else own_fold[rows][starts]
            draws = np.array([influence.of_draws(rows, starts) for influence in influences])
            draws -= np.take_along_axis(draws, own[None, None], axis=0)
            for differences in draws:
                squares.add(differences)
    # The probe's sum is scaled up to all units, and then divided by their squared weight.
    squares.rescale(squares.diagonal / (2 * len(repeats) * units.total * total_weight))
    return squares
