"""Which units each model may see.

To judge a rule on fold k, nothing that trained it may have seen fold k, and that includes the nuisance models
behind its training scores. Those scores also need models that did not see their own unit. So units are cut
into parts (the folds, or pieces of them), and a nuisance model is known by the parts that it leaves out. The
model that leaves out folds j and k scores fold j for rule k, and fold k for rule j.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from itrplatform.arrays import Flags, Ints, Label
from itrplatform.learn.model import split_rows
from itrplatform.study.sample import Sample

Parts = frozenset[int]

# With these many folds, leaving out pairs of them takes fewer fits than inner folds, on about as many rows.
_FOLDS_THAT_PAIR_UP = range(4, 8)
_INNER_FOLDS = 3


@dataclass(frozen=True)
class Split:
    """One division into training and test units."""

    test: Parts
    sources: tuple[tuple[Parts, ...], ...]
    """For each part, the models whose predictions are averaged. None saw that part, or the test."""
    later: Parts = frozenset()
    """In an adaptive experiment, the parts that came after the test. They neither train nor test."""

    @property
    def unseen(self) -> Parts:
        return self.test | self.later

    @property
    def models(self) -> list[Parts]:
        return list(dict.fromkeys(left_out for sources in self.sources for left_out in sources))


@dataclass(frozen=True)
class Folds:
    """All the splits of a sample."""

    part: Ints
    """Each unit's part."""
    splits: tuple[Split, ...]
    """One for each held-out fold."""
    whole: Split
    """Trains on every unit."""
    labels: tuple[Label, ...] = (0,)
    """What the user calls each held-out fold."""

    @classmethod
    def without_test(cls, fold: Ints) -> Self:
        """For when only nuisance models need cross-fitting."""
        whole = Split(Parts(), tuple((Parts({part}),) for part in range(int(fold.max()) + 1)))
        return cls(fold, (), whole)

    @classmethod
    def testing(cls, sample: Sample, fold: Ints, tested: int, seed: int, ample: bool = False) -> Self:
        """Hold out, in turn, each of the first `tested` folds.

        With `ample` data, each nuisance model learns from one fold alone, at a sixth of the cost, and
        predicts two others, so that each fold has a model left whichever fold is tested.
        """
        folds = int(fold.max()) + 1
        if folds in _FOLDS_THAT_PAIR_UP:
            part, fold_of, group_of = fold, np.arange(folds), np.arange(folds)
        else:
            part = fold * _INNER_FOLDS
            fold_of, group_of = np.divmod(np.arange(folds * _INNER_FOLDS), _INNER_FOLDS)
            for number in range(folds):
                rows = np.flatnonzero(fold == number)
                clusters = None if sample.clusters is None else sample.clusters[rows]
                inner = split_rows(sample.sequence[rows], _INNER_FOLDS, seed, clusters)
                # Rotated, so that folds of one or two clusters do not all fill the same inner folds.
                part[rows] += (inner + number) % _INNER_FOLDS
        singly = ample and folds in _FOLDS_THAT_PAIR_UP
        splits = tuple(
            _from_single_folds(n, folds) if singly else _split(fold_of == n, group_of) for n in range(tested)
        )
        sources = (splits[min(int(number), tested - 1)].sources[each] for each, number in enumerate(fold_of))
        return cls(part, splits, Split(Parts(), tuple(sources)))

    @classmethod
    def in_sequence(cls, part: Ints, tested: int) -> Self:
        """Each part is predicted from those before it, and the last `tested` are held out in turn.

        The first two parts are random halves of the earliest units, and predict each other.
        """
        count = int(part.max()) + 1
        every = Parts(range(count))
        models = [every - {1}, every - {0}, *(Parts(range(each, count)) for each in range(2, count))]
        splits = tuple(
            Split(
                Parts({test}),
                tuple((models[min(each, test)],) for each in range(count)),
                models[test] - {test},
            )
            for test in range(count - tested, count)
        )
        return cls(
            part, splits, Split(Parts(), tuple((each,) for each in models)), tuple(range(max(tested, 1)))
        )

    @property
    def models(self) -> list[Parts]:
        return list(dict.fromkeys(model for split in (*self.splits, self.whole) for model in split.models))

    def served_by(self, left_out: Parts) -> list[int]:
        """The parts that a model predicts."""
        splits = (*self.splits, self.whole)
        return [part for part in sorted(left_out) if any(left_out in split.sources[part] for split in splits)]

    @cached_property
    def held_out(self) -> Ints | slice:
        """The units on which policies are judged: all, unless there is a single holdout."""
        tested = self.within(Parts().union(*(split.test for split in self.splits)))
        return slice(None) if tested.all() or not self.splits else np.flatnonzero(tested)

    @cached_property
    def fold(self) -> Ints:
        """Each held-out unit's fold, from 0."""
        fold_of_part = np.zeros(len(self.whole.sources), np.int16)
        for number, split in enumerate(self.splits):
            fold_of_part[list(split.test)] = number
        return fold_of_part[self.part[self.held_out]]

    def merge(self, by_fold: Sequence[NDArray[Any]]) -> NDArray[Any]:
        """One array over the held-out units, from each fold's array over its own."""
        merged = np.empty((len(self.fold), *by_fold[0].shape[1:]), by_fold[0].dtype)
        for number, values in enumerate(by_fold):
            merged[self.fold == number] = values
        return merged

    def members(self, part: int) -> Ints:
        return np.flatnonzero(self.part == part)

    def within(self, parts: Parts) -> Flags:
        return np.isin(np.arange(len(self.whole.sources)), list(parts))[self.part]


def _split(tested: Flags, group_of: Ints) -> Split:
    left_out = {
        group: Parts(np.flatnonzero(tested | (group_of == group)).tolist())
        for group in np.unique(group_of[~tested])
    }
    sources = (
        tuple(left_out.values()) if is_tested else (left_out[group],)
        for is_tested, group in zip(tested, group_of, strict=True)
    )
    return Split(Parts(np.flatnonzero(tested).tolist()), tuple(sources))


def _from_single_folds(tested: int, folds: int) -> Split:
    every = Parts(range(folds))
    neighbours = ([(part + 1) % folds, (part + 2) % folds] for part in range(folds))
    sources = (tuple(every - {seen} for seen in pair if seen != tested) for pair in neighbours)
    return Split(Parts({tested}), tuple(sources))
