"""Influence values of many quantities, built a batch of units at a time, and their sums of squares."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints, runs
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import Units

_BATCH_NUMBERS = 2**20
_BATCH_ROWS = (3_000, 12_000)
"""The least and the most: enough to be worth a call, yet within the processor's cache."""
_ROOT_OF_ROUNDING = 3e-7


class Quantities(NamedTuple):
    """The same list of quantities comes from each fold, and from each fold's rule on the probe."""

    units: Units
    quantities: list[Quantity]

    @property
    def values(self) -> list[float]:
        return [quantity.value for quantity in self.quantities]


class InfluenceValues:
    """A row for each quantity: its influence values, centred on `shift`."""

    def __init__(self, units: Units, quantities: Sequence[Quantity], shift: Floats | float = 0.0) -> None:
        self.units = units
        self._terms = list(dict.fromkeys(term for quantity in quantities for term in quantity.terms))
        column = {term: at for at, term in enumerate(self._terms)}
        # The last column weighs a term that is 1 for every unit.
        self._weights = np.zeros((len(quantities), len(column) + 1))
        for row, quantity in zip(self._weights, quantities, strict=True):
            for term, weight in quantity.terms.items():
                row[column[term]] = weight
        self._weights[:, -1] = shift
        self._largest = np.abs([*(term.mean for term in self._terms), 1.0])
        self.batch_size = int(np.clip(_BATCH_NUMBERS // len(self._largest), *_BATCH_ROWS))

    def batches(self) -> Iterator[tuple[Ints | slice, Ints | None]]:
        """A few thousand rows at a time, with clusters kept whole, and where each cluster starts."""
        clusters, size, count = self.units.clusters, self.batch_size, len(self.units)
        if clusters is None:
            yield from ((rows, None) for rows in runs(count, size))
            return
        order = np.argsort(clusters, kind="stable")
        starts = np.concatenate([[0], np.flatnonzero(np.diff(clusters[order])) + 1, [count]])
        firsts = np.unique(np.searchsorted(starts[:-1], np.arange(0, count, size), side="right") - 1)
        for first, last in zip(firsts, [*firsts[1:], len(starts) - 1], strict=True):
            yield order[starts[first] : starts[last]], starts[first:last] - starts[first]

    def of_draws(self, rows: Ints | slice, starts: Ints | None) -> Floats:
        """Weighted, and summed within the clusters that begin at `starts`: a column an independent draw."""
        return self._weights @ self._terms_of_draws(rows, starts)

    def condensed(self) -> Floats:
        """A few columns with the same sums of squares and products as all draws have."""
        products = np.zeros((len(self._largest),) * 2)
        for rows, starts in self.batches():
            terms = self._terms_of_draws(rows, starts)
            products += terms @ terms.T
        sizes = np.sqrt(products.diagonal())
        scale = np.where(sizes > 0, sizes, 1.0)
        variances, axes = np.linalg.eigh(products / np.outer(scale, scale))
        draws: Floats = (self._weights * sizes) @ (axes * np.sqrt(np.maximum(variances, 0)))
        draws[np.linalg.norm(draws, axis=1) <= _ROOT_OF_ROUNDING * (np.abs(self._weights) @ sizes)] = 0.0
        return draws

    def _terms_of_draws(self, rows: Ints | slice, starts: Ints | None) -> Floats:
        weights = self.units.variance_weights[rows]
        terms = np.empty((len(self._terms) + 1, len(weights)))
        for row, term in zip(terms, self._terms, strict=False):
            np.subtract(term.values(rows), term.mean, out=row)
        terms[-1] = 1.0
        self._largest = np.maximum(self._largest, np.abs(terms[:, :16]).max(axis=1))
        if self.units.weighted or self.units.clusters is not None:
            terms *= weights
        return terms if starts is None else np.add.reduceat(terms, starts, axis=1)

    @property
    def magnitude(self) -> Floats:
        """How large the numbers behind each quantity are, to tell rounding error from variation."""
        return np.abs(self._weights) @ self._largest


def averaged_draws(influences: Sequence[InfluenceValues], repeats: int) -> Iterator[Floats]:
    """Batches of draws, each averaged over the repeats. `influences` are those of every fold of them all."""
    if repeats == 1:
        yield from (each.of_draws(*batch) for each in influences for batch in each.batches())
        return
    everyone = Units(influences[0].units.scores)
    positions = [np.full(len(everyone), -1) for _ in influences]
    for position, each in zip(positions, influences, strict=True):
        position[each.units.rows] = np.arange(len(each.units))
    for rows, starts in InfluenceValues(everyone, []).batches():
        draws = np.zeros((len(influences[0].magnitude), len(positions[0][rows])))
        for position, each in zip(positions, influences, strict=True):
            if (inside := position[rows] >= 0).any():
                draws[:, inside] += each.of_draws(position[rows][inside], None) / repeats
        yield draws if starts is None else np.add.reduceat(draws, starts, axis=1)


class Covariances:
    """Sums of squares of every quantity, and of products within groups. Draws cover those that vary."""

    def __init__(self, varies: Flags, groups: Sequence[slice]) -> None:
        self.varies, self.groups = varies, groups
        position = np.concatenate([[0], np.cumsum(varies)])
        self._rows = [slice(position[group.start], position[group.stop]) for group in groups]
        self._cells = [np.ix_(varies[group], varies[group]) for group in groups]
        self.diagonal: Floats = np.zeros(len(varies))
        self.blocks = [np.zeros((group.stop - group.start,) * 2) for group in groups]

    def add(self, draws: Floats) -> None:
        for block, rows, cells in zip(self.blocks, self._rows, self._cells, strict=True):
            block[cells] += draws[rows] @ draws[rows].T
        self.diagonal[self.varies] += np.vecdot(draws, draws)

    def rescale(self, diagonal: Floats) -> None:
        """Take these variances, and keep the correlations."""
        factors = np.divide(diagonal, self.diagonal, out=np.zeros(len(diagonal)), where=self.diagonal > 0)
        self.diagonal = diagonal
        for block, group in zip(self.blocks, self.groups, strict=True):
            block *= np.sqrt(np.outer(factors[group], factors[group]))
            np.fill_diagonal(block, diagonal[group])

    def raise_to(self, least: Self, raised: Flags) -> None:
        """Take the variances of `least` where `raised`, with its correlations for what is added."""
        added = np.where(raised, least.diagonal - self.diagonal, 0.0)
        least.rescale(added)
        self.__iadd__(least)

    def __iadd__(self, other: Self) -> Self:
        self.diagonal = self.diagonal + other.diagonal
        for block, addition in zip(self.blocks, other.blocks, strict=True):
            block += addition
        return self
