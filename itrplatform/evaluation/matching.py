"""Pham's matched pairs: a unit that followed one regime, and the most similar one that followed another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.errors import ItrError
from itrplatform.evaluation.coordinates import Coordinates
from itrplatform.scores.scores import Scores
from itrplatform.table.hashing import hash_rows

MATCHING_DRAWS = 10_000

_MOST_AXES_OF_A_TREE = 16  # beyond this, comparing all pairs in blocks is faster
_NUDGE = 1e-9


@dataclass(frozen=True)
class Pairs:
    """Units that followed one choice, each with the most similar unit that followed another.

    Attributes
    ----------
    drawn
        The first unit of each pair, as its position among all held-out units.
    partner
        The second unit.
    weights
        How much each pair counts.
    """

    drawn: Ints
    partner: Ints
    weights: Floats

    def difference(self, values: Floats) -> Floats:
        """The first unit's value less its partner's, for each pair.

        Parameters
        ----------
        values
            One number for each held-out unit.

        Returns
        -------
        ndarray
        """
        return np.asarray(values[self.drawn] - values[self.partner])

    def midpoint(self, values: Floats) -> Floats:
        """The mean of each pair's two values.

        Parameters
        ----------
        values
            One number for each held-out unit.

        Returns
        -------
        ndarray
        """
        return np.asarray((values[self.drawn] + values[self.partner]) / 2)


@dataclass(frozen=True)
class Matcher:
    """Pairs held-out units on their features and confounders at one stage. No prediction bears on a pair."""

    scores: Scores
    stage: int
    draws: int = MATCHING_DRAWS

    def __post_init__(self) -> None:
        if not isinstance(self.draws, int | np.integer) or self.draws < 1:
            raise ItrError(f"`draws` is a number of pairs, so it cannot be {self.draws!r}.")

    def between(self, first: Any, second: Any) -> Pairs:
        """Two regimes, each as the units' arms at this stage and at every later one.

        Or two arms, among the units that went on to follow the common later regime.
        """
        if not isinstance(first, int):
            return self.pair(self._following(first), self._following(second))
        stage = self.scores.stages[self.stage]
        if stage.allowed is None:
            return self.pair((stage.arm == first) * stage.followed, (stage.arm == second) * stage.followed)
        # Where the control is not open, effects are over the first arm that is.
        versus = stage.allowed.argmax(axis=1)
        followed = stage.followed * stage.allowed[:, first] * (versus != first)
        return self.pair((stage.arm == first) * followed, (stage.arm == versus) * followed)

    def pair(self, first: Floats, second: Floats) -> Pairs:
        """Draw units by their weight `first`, and find each a partner whose weight `second` is above 0.

        Partners come from the same fold, because the models of the other folds have seen the unit's outcome.
        """
        scores, rng = self.scores, np.random.default_rng(self.scores.seed)
        drawn, weights = _draw(first * scores.weights, self.draws, rng)
        partner = np.full(len(drawn), -1)
        for fold in np.unique(scores.folds[drawn]):
            here = scores.folds[drawn] == fold
            partner[here] = self._nearest(drawn[here], np.flatnonzero(second * (scores.folds == fold)), rng)
        found = partner >= 0
        if not found.any():
            raise ItrError(f"At stage {self.stage}, no fold holds two followers to pair. Use fewer folds.")
        return Pairs(drawn[found], partner[found], weights[found] * second[partner[found]])

    @cached_property
    def _coordinates(self) -> Coordinates:
        stage = self.scores.stages[self.stage]
        return Coordinates.of(stage.adjustment.take(stage.arm >= 0))

    def _following(self, regime: Sequence[Ints | int]) -> Floats:
        own, *later = self.scores.stages[self.stage :]
        weights: Floats = ((own.arm >= 0) & (own.arm == regime[0])) * own.censoring_weight
        for stage, arm in zip(later, regime[1:], strict=True):
            weights = weights * stage.following(arm)
        return np.asarray(weights, float)

    def _nearest(self, units: Ints, candidates: Ints, rng: np.random.Generator) -> Ints:
        """Each unit's nearest candidate other than itself, or -1. Ties are broken at random."""
        if not len(candidates):
            return np.full(len(units), -1)
        values, place = self.scores.stages[self.stage].adjustment.values, self._coordinates.place
        # Candidates with the same features become one point.
        keys = hash_rows(values[candidates])
        order = np.argsort(keys, kind="stable")
        members = candidates[order]
        _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
        points = place(values[units])
        points += _NUDGE * rng.standard_normal(points.shape)
        own = np.full(len(values), -1)
        own[members] = np.arange(len(members))
        own = own[units]
        # A unit can follow both regimes. Its nearest point is then its own, where it may stand alone.
        count = 2 if (own >= 0).any() and len(starts) > 1 else 1
        closest = _closest(points, place(values[members[starts]]), count)
        point = np.where((own >= 0) & (sizes[closest[:, 0]] == 1), closest[:, -1], closest[:, 0])
        start, size = starts[point], sizes[point]
        inside = (start <= own) & (own < start + size)
        offset = (rng.random(len(units)) * (size - inside)).astype(int)
        partner = members[start + np.where(inside, (own - start + 1 + offset) % size, offset)]
        return np.where(partner == units, -1, partner)


def _draw(weights: Floats, draws: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """A weighted sample, and what weight each draw has left. With enough draws, every unit once."""
    units = np.flatnonzero(weights)
    if len(units) <= draws:
        return units, weights[units]
    reach = np.cumsum(weights[units])  # one draw from each of `draws` equal stretches of weight
    stops = (np.arange(draws) + rng.random(draws)) / draws * reach[-1]
    return units[np.searchsorted(reach[:-1], stops, side="right")], np.ones(draws)


def _closest(points: Floats, candidates: Floats, count: int) -> Ints:
    """The exact `count` nearest candidates of each point, in memory linear in both."""
    if not points.shape[1]:
        return np.zeros((len(points), count), int)
    if points.shape[1] > _MOST_AXES_OF_A_TREE:
        from sklearn.neighbors import NearestNeighbors

        search = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(candidates)
        return np.asarray(search.kneighbors(points, return_distance=False))
    from scipy.spatial import KDTree

    tree = KDTree(candidates, leafsize=32, balanced_tree=False)
    # Points that are close search the same leaves, which then stay in the processor's cache.
    order = KDTree(points).indices
    return np.asarray(tree.query(points[order], list(range(1, count + 1)))[1])[np.argsort(order)]
