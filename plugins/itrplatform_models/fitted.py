"""What the models return. Saved policies name these classes' fields, which therefore may not be renamed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import iand
from typing import Protocol

import numpy as np

from itrplatform import Flags, Floats, Ints, Predictor, features_read, in_parallel

_BLOCK_ROWS = 2048


def blocks(rows: int) -> Iterator[slice]:
    """Runs of rows short enough that their expanded features stay in the processor's cache."""
    return (slice(start, start + _BLOCK_ROWS) for start in range(0, rows, _BLOCK_ROWS))


def by_blocks(predict: Callable[[Floats], Floats], values: Floats) -> Floats:
    """The predictions for all rows, made a block at a time on the spare threads."""
    if len(values) <= _BLOCK_ROWS:
        return predict(values)
    return np.concatenate(in_parallel(predict, (values[rows] for rows in blocks(len(values)))))


def logistic(score: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * score))


def log_odds_of(chance: Floats) -> Floats:
    chance = chance.clip(1e-9, 1 - 1e-9)
    return np.asarray(np.log(chance / (1 - chance)))


@dataclass(frozen=True)
class Basis:
    """Standardized functions of single columns: first the ramps, then the indicators.

    A ramp is its column clipped to `low` and `high`, and takes its mean where the column is missing or
    beyond its fences. An indicator marks one of `levels`, where NaN marks the missing values.
    """

    source: Ints
    low: Floats
    high: Floats
    levels: Floats
    center: Floats
    scale: Floats
    fences: Floats | None = None
    """A row for each ramp, with its lower and upper fence. Older policies have none."""

    def __len__(self) -> int:
        return len(self.source)

    def expand(self, values: Floats) -> Floats:
        """A row for each function and a column for each unit."""
        expanded = np.ascontiguousarray(values.T[self.source], dtype=float)
        ramps, indicators = expanded[: len(self.low)], expanded[len(self.low) :]
        if self.fences is not None:
            ramps[(ramps < self.fences[:, :1]) | (ramps > self.fences[:, 1:])] = np.nan
        np.minimum(np.maximum(ramps, self.low[:, None], out=ramps), self.high[:, None], out=ramps)
        levels = self.levels[:, None]
        indicators[:] = (indicators == levels) | (np.isnan(indicators) & np.isnan(levels))
        expanded -= self.center[:, None]
        expanded *= 1 / self.scale[:, None]
        ramps[np.isnan(ramps)] = 0
        return expanded

    def expand_all(self, values: Floats) -> Floats:
        """Like `expand`, in single precision and with no large temporaries."""
        expanded = np.empty((len(self), len(values)), np.float32)
        for rows in blocks(len(values)):
            expanded[:, rows] = self.expand(values[rows])
        return expanded

    def select(self, kept: Ints) -> Basis:
        """The functions at the given positions, which must be in increasing order."""
        ramps, indicators = kept[kept < len(self.low)], kept[kept >= len(self.low)] - len(self.low)
        return Basis(
            self.source[kept],
            self.low[ramps],
            self.high[ramps],
            self.levels[indicators],
            self.center[kept],
            self.scale[kept],
            None if self.fences is None else self.fences[ramps],
        )


class Part(Protocol):
    def score(self, values: Floats) -> Floats: ...


@dataclass(frozen=True)
class Line:
    basis: Basis
    coefficients: Floats

    def score(self, values: Floats) -> Floats:
        return self.coefficients @ self.basis.expand(values)

    def reads(self, width: int) -> Flags:
        return np.isin(np.arange(width), self.basis.source[self.coefficients != 0])


@dataclass(frozen=True)
class Network:
    basis: Basis
    weights: Floats
    biases: Floats
    outputs: Floats

    def score(self, values: Floats) -> Floats:
        return self.outputs @ np.tanh(self.weights @ self.basis.expand(values) + self.biases[:, None])

    def reads(self, width: int) -> Flags:
        return np.isin(np.arange(width), self.basis.source)


def multiply_ramps(columns: Floats, ramps: Floats, orders: Ints) -> Floats:
    """Products of ramps, a row each. `ramps` has the column, ends and zero of each one's factors in turn."""
    low, high, zero = ramps[:, 1:].T.astype(columns.dtype)[:, :, None]
    factors: Floats = columns[ramps[:, 0].astype(int)]
    np.minimum(np.maximum(factors, low, out=factors), high, out=factors)
    factors -= zero
    if len(factors) == len(orders):
        return factors
    first = np.cumsum(orders) - orders
    products: Floats = factors[first]
    for extra in range(1, orders.max()):
        products[orders > extra] *= factors[first[orders > extra] + extra]
    return products


@dataclass(frozen=True)
class Products:
    basis: Basis
    ramps: Floats
    orders: Ints
    coefficients: Floats

    def score(self, values: Floats) -> Floats:
        columns = self.basis.expand(values).astype(np.float32)
        products = multiply_ramps(columns, self.ramps, self.orders)
        return np.asarray(np.einsum("i,ij->j", self.coefficients, products))

    def reads(self, width: int) -> Flags:
        return np.isin(np.arange(width), self.basis.source[self.ramps[:, 0].astype(int)])


@dataclass(frozen=True)
class Trees:
    """Trees as tables with a bit for each leaf. A row keeps the bits that all its columns' bins allow."""

    columns: Ints
    cuts: tuple[Floats, ...]
    """The upper ends of each column's bins. Gaps sort last, into a bin of their own."""
    masks: tuple[Ints, ...]
    """For each column, the leaves that can be reached, by bin and word."""
    leaves: Floats
    """By word and bit, with a last column of zeros for a word in which no bit is left."""

    def score(self, values: Floats) -> Floats:
        bins = _bins(values.T[self.columns], self.cuts)
        allowed = (masks.take(own, axis=0, mode="clip") for masks, own in zip(self.masks, bins, strict=True))
        reached = reduce(iand, allowed)
        position = np.bitwise_count(reached - 1) + np.arange(0, self.leaves.size, self.leaves.shape[1])
        return np.asarray(self.leaves.take(position).sum(axis=1))

    def reads(self, width: int) -> Flags:
        return np.isin(np.arange(width), self.columns)


def _bins(columns: Floats, cuts: tuple[Floats, ...]) -> Ints:
    """How many of its column's cuts lie below each value. For a gap it is at least their number.

    This is a binary search in all columns at once. It has no branches, and so takes a third of the time of
    `searchsorted`.
    """
    width = 1 << max(map(len, cuts)).bit_length()
    table = np.full((len(cuts), width), np.inf)
    for row, own in zip(table, cuts, strict=True):
        row[: len(own)] = own
    first = np.arange(0, table.size, width)[:, None]
    position, columns = first.repeat(columns.shape[1], axis=1), np.ascontiguousarray(columns, float)
    while width := width // 2:
        beyond = ~(table.ravel()[width - 1 :].take(position, mode="clip") >= columns)
        position += beyond * np.min_scalar_type(width).type(width)
    return position - first


@dataclass(frozen=True)
class Sum:
    """A constant plus some parts: the target itself, or its log-odds."""

    intercept: float
    parts: tuple[Part, ...] = ()
    log_odds: bool = False

    def score(self, values: Floats) -> Floats:
        return by_blocks(self._score_block, values)

    def _score_block(self, values: Floats) -> Floats:
        total = np.full(len(values), self.intercept)
        for part in self.parts:
            total += part.score(values)
        return total

    def predict(self, values: Floats) -> Floats:
        return logistic(self.score(values)) if self.log_odds else self.score(values)

    def reads(self, width: int) -> Flags:
        return features_read(width, *self.parts)


def level_of(column: Floats) -> Ints:
    """A category's positions, with -1 for a gap, which therefore picks the last row of a table."""
    return np.where(np.isnan(column), -1, column).astype(np.intp)


def commonest_only(values: Floats, columns: tuple[int, ...], codes: tuple[Floats, ...]) -> Floats:
    reduced = values.copy()
    for column, code in zip(columns, codes, strict=True):
        reduced[:, column] = code[level_of(values[:, column])]
    return reduced


@dataclass(frozen=True)
class LevelEffects:
    column: int
    effects: Floats
    """A row for each level, then zeros for a gap. With several columns, the last feature is the arm."""

    def score(self, values: Floats) -> Floats:
        arm = level_of(values[:, -1]) if self.effects.shape[1] > 1 else 0
        return np.asarray(self.effects[level_of(values[:, self.column]), arm])

    def reads(self, width: int) -> Flags:
        return np.isin(np.arange(width), [self.column, width - 1][: self.effects.shape[1]])


@dataclass(frozen=True)
class Pooled:
    """A model that knows only the commonest levels of some categories, plus an effect for every level."""

    model: Predictor
    columns: tuple[int, ...]
    codes: tuple[Floats, ...]
    """For each of `columns`, what the model sees in place of each level."""
    effects: tuple[LevelEffects, ...]
    binary: bool
    """Whether the model gives probabilities, and the effects add to their log-odds."""

    def predict(self, values: Floats) -> Floats:
        predicted = self.model.predict(commonest_only(values, self.columns, self.codes))
        if not self.effects:
            return predicted
        shift = np.sum([effects.score(values) for effects in self.effects], axis=0)
        return np.asarray(logistic(log_odds_of(predicted) + shift) if self.binary else predicted + shift)

    def reads(self, width: int) -> Flags:
        return features_read(width, self.model, *self.effects)


@dataclass(frozen=True)
class ArmAsFeature:
    """One model of all arms, whose last feature is the arm's code."""

    model: Predictor
    codes: Ints

    def predict(self, values: Floats) -> Floats:
        return by_blocks(self._predict_block, values)

    def _predict_block(self, values: Floats) -> Floats:
        expected, extended = np.empty((len(values), len(self.codes))), np.pad(values, ((0, 0), (0, 1)))
        for arm, code in enumerate(self.codes):
            extended[:, -1] = code
            expected[:, arm] = self.model.predict(extended)
        return expected

    def reads(self, width: int) -> Flags:
        return features_read(width + 1, self.model)[:-1]
