"""The best first split of a tree of depth 1 or 2, from histograms of one and two features."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from itrplatform import Flags, Floats, Ints
from itrplatform_learners.tree.bins import Bins

_ROUNDING = 1e-11


class Cut(NamedTuple):
    feature: int
    left: Flags
    """Which of the feature's bins go left."""
    counts: Floats
    """The units in each bin."""


@dataclass(frozen=True)
class _Candidate:
    """One feature among a node's units."""

    feature: int
    codes: Ints
    sums: Floats
    sides: Floats
    """Sides by bins: the left side of every split, then the right side of every split."""


@dataclass(frozen=True)
class TreeSearch:
    bins: Sequence[Bins]
    gains: Floats
    """Each unit's weighted reward over the control: a row for each other arm."""
    min_leaf: int
    most_paired: int
    """How many features the search two levels deep may take."""

    def best_split(self, rows: Ints, look_ahead: bool) -> Cut | None:
        """The split whose sides earn most, with `look_ahead` after one more split each. Simpler wins ties."""
        gains = self.gains.take(rows, axis=1)
        candidates = self._candidates(rows, gains)
        leaves = [self._earned(each.sums @ each.sides.T) for each in candidates]
        options = [(candidates, leaves)]
        if look_ahead:
            paired = self._most_promising(candidates)
            chosen = [candidates[each] for each in paired]
            options.append((chosen, self._subtrees(chosen, [leaves[each] for each in paired], gains)))
        best, to_beat = None, max(gains.sum(axis=1).max(), 0.0)
        margin = _ROUNDING * np.abs(gains).sum()
        for features, sides in options:
            for each, earned in zip(features, sides, strict=True):
                total = earned.reshape(2, -1).sum(axis=0)
                if total.max() > to_beat + margin:
                    split = int(np.argmax(total >= total.max() - margin / 2))
                    best, to_beat = Cut(each.feature, each.sides[split] > 0, each.sums[0]), total.max()
        return best

    def _candidates(self, rows: Ints, gains: Floats) -> list[_Candidate]:
        found = []
        for feature, bins in enumerate(self.bins):
            codes = bins.codes[rows]
            sums = _histogram(codes.astype(np.intp), gains, bins.size)
            left = bins.splits(sums)
            size = left @ sums[0]
            left = left[np.minimum(size, len(rows) - size) >= self.min_leaf]
            if len(left):
                found.append(_Candidate(feature, codes, sums, np.vstack([left, ~left]).astype(float)))
        return found

    def _earned(self, sums: Floats) -> Floats:
        """What leaves with these sums earn under their best arm; -inf for one that is too small."""
        earned: Floats = sums[1:].max(axis=0, initial=0.0)
        earned[sums[0] < self.min_leaf] = -np.inf
        return earned

    def _subtrees(self, features: list[_Candidate], leaves: list[Floats], gains: Floats) -> list[Floats]:
        """The most that each side of each split earns as a leaf or with one more split."""
        best = [earned.copy() for earned in leaves]
        for (i, first), (j, second) in combinations_with_replacement(enumerate(features), 2):
            shape = first.sums.shape[1], second.sums.shape[1]
            cells = first.codes * np.uint16(shape[1]) + second.codes
            joint = _histogram(cells.astype(np.intp), gains, shape[0] * shape[1]).reshape(-1, *shape)
            # Two splits make four leaves, whichever of them comes first.
            earned = self._earned(first.sides @ joint @ second.sides.T)
            down, across = len(first.sides) // 2, len(second.sides) // 2
            np.maximum(best[i], (earned[:, :across] + earned[:, across:]).max(axis=1), out=best[i])
            np.maximum(best[j], (earned[:down] + earned[down:]).max(axis=0), out=best[j])
        return best

    def _most_promising(self, candidates: list[_Candidate]) -> list[int]:
        """All features or, if they are too many, those along which the gains differ most."""
        if len(candidates) <= self.most_paired:
            return list(range(len(candidates)))
        explained = []
        for each in candidates:
            sums = each.sums @ each.sides.T
            explained.append(((sums[1:] ** 2).sum(axis=0) / sums[0]).reshape(2, -1).sum(axis=0).max())
        return sorted(np.argsort(explained)[-self.most_paired :].tolist())


def _histogram(cells: Ints, gains: Floats, size: int) -> Floats:
    """For each cell, the count of units and then each arm's summed gain."""
    return np.array([np.bincount(cells, weights, size) for weights in (None, *gains)], float)
