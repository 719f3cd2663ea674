"""Shapley values of any function of the features, against some background rows.

A feature that is left out takes a background row's value. With few features that matter, every subset of them
is tried. With more, each background row gets one random order of them, walked both ways. That is exact for
sums of functions of one or two features, and the contributions always add up.
"""

from collections.abc import Callable
from math import comb

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints

Function = Callable[[Floats], Floats]

_MOST_ENUMERATED = 6
_CELLS_AT_ONCE = 1_000_000
_ROUNDING = 1e-9


def shapley_values(function: Function, values: Floats, background: Floats) -> tuple[Floats, float]:
    """Each row's contributions, a column a feature; and the function's mean over the background."""
    typical, features = function(background), np.arange(values.shape[1])
    average, used = float(typical.mean()), _used(function, background, typical)
    contributions = np.zeros(values.shape)
    contributions[:, used] = _of_players(function, values, background, used)
    # A feature may matter for some rows though it did not in the background. Then their sums are off.
    own = function(values)
    off = np.abs(own - average - contributions.sum(axis=1)) > _ROUNDING * (
        np.abs(own) + np.abs(typical).max()
    )
    if len(used) < len(features) and off.any():
        contributions[off] = _of_players(function, values[off], background, features)
    return contributions, average


def _used(function: Function, background: Floats, typical: Floats) -> Ints:
    used = []
    for feature in range(background.shape[1]):
        changed = np.tile(background, (4, 1))
        changed[:, feature] = np.concatenate([np.roll(background[:, feature], by) for by in (1, 2, 3, 4)])
        if np.abs(function(changed) - np.tile(typical, 4)).max() > _ROUNDING * np.abs(typical).max():
            used.append(feature)
    return np.array(used, int)


def _of_players(function: Function, values: Floats, background: Floats, players: Ints) -> Floats:
    contributions, count = np.zeros((len(values), len(players))), len(players)
    if not count:
        return contributions
    rng = np.random.default_rng(0)
    subsets, weights = _every_subset(count) if count <= _MOST_ENUMERATED else _one_order_both_ways(count)
    batch = max(_CELLS_AT_ONCE // (len(subsets) * values.shape[1]), 1)
    for typical in background:
        order, present = rng.permutation(count), np.zeros((len(subsets), values.shape[1]), bool)
        present[:, players[order]] = subsets
        for start in range(0, len(values), batch):
            mixed = np.where(present, values[start : start + batch, None], typical)
            found = function(mixed.reshape(-1, values.shape[1])).reshape(len(mixed), -1)
            contributions[start : start + batch, order] += found @ weights
    return contributions / len(background)


def _every_subset(count: int) -> tuple[Flags, Floats]:
    """The subsets, a row each; and the weight of each one's value in each player's contribution."""
    subsets = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1
    others = subsets.sum(axis=1, keepdims=True) - subsets
    orders = count * np.array([comb(count - 1, size) for size in range(count)])
    return subsets, np.where(subsets, 1, -1) / orders[others]


def _one_order_both_ways(count: int) -> tuple[Flags, Floats]:
    """Players join one by one, and then leave in the same order."""
    joined = np.tri(count, k=-1, dtype=bool)
    steps = np.roll(np.eye(2 * count), 1, axis=0) - np.eye(2 * count)
    return np.vstack([joined, ~joined]), (steps[:, :count] - steps[:, count:]) / 2
