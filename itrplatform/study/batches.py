"""Weights for the batches of an adaptive experiment (Hadad and others, 2021; Zhan and others, 2021).

As a bandit settles, scores of the arms that it has left grow wild. A batch therefore counts by one over the
root of the variance that the batches before it lead one to expect. If the bandit was updated only between
batches, no outcome sets its own weight. The errors then form a martingale, and their sum is close to normal.
"""

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints

_MOST_BATCHES, _FEWEST_UNITS = 100, 20
_MEMORY = 0.5
_JUMP = 2
"""An update can multiply the variance at once.

A batch's own probabilities count where they more than double it.
"""
_HOPELESS = 20
"""Past so many times the least variance so far, a batch's weight falls away faster."""
_TOLERATED_UNEXPLORED = 0.03
"""Past this share of unexplored units, a batch brings bias, and so soon loses its weight."""


def batches_of(time: Floats) -> Ints:
    """Units with the same time stay together."""
    ordered = np.sort(time)
    size = max(len(time) // _MOST_BATCHES, _FEWEST_UNITS)
    return np.asarray(np.unique(ordered[::size]).searchsorted(time, side="right") - 1)


def unexplored(chances: Floats) -> Flags:
    """Where a unit had next to no chance of an arm, so that its score is only the outcome model's guess."""
    return chances < 0.1 / len(chances)


def batch_weights(batches: Ints, chances: Floats, contrast: Floats) -> Floats:
    """Each unit's weight, for a mean that takes so much (`contrast`) of each arm's score."""
    # Smaller probabilities than this are as good as 0 for a study of this size.
    by_unit = (contrast**2 / np.maximum(chances, 1 / len(batches))).sum(axis=1)
    variances = np.bincount(batches, by_unit) / np.bincount(batches)
    expected = variances.copy()
    for batch in range(1, len(expected)):
        expected[batch] = _MEMORY * expected[batch - 1] + (1 - _MEMORY) * variances[batch - 1]
    # Two rules may happen to agree throughout a batch, which says little about the next.
    expected = np.maximum(expected, 1.0)
    expected = np.maximum(expected, variances / _JUMP)
    emphasis = (expected * (1 + (expected / (_HOPELESS * np.minimum.accumulate(expected))) ** 2)) ** -0.5
    unseen = np.bincount(batches, (contrast**2 * unexplored(chances)).sum(axis=1)) / np.bincount(batches)
    return np.asarray((emphasis / (1 + (unseen / _TOLERATED_UNEXPLORED) ** 4))[batches])
