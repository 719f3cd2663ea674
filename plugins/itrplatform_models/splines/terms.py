"""The terms that a sum may hold: ramps of single columns, and products of up to three."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain
from math import log
from typing import NamedTuple

import numpy as np

from itrplatform import Floats, Ints, sample_rows

MOST_FACTORS = 3

# The ends of ramps, as ranks out of 256.
_RANKS, _SORTED_ROWS = 256, 16_000
_KNOTS = (32, 80, 128, 176, 224)
_BENDS = (
    *((0, knot) for knot in _KNOTS),
    *((knot, _RANKS) for knot in _KNOTS),
    *((16, 240), (64, 192), (32, 128), (128, 224), (96, 160)),
)
_WIDE, _NARROW, _SHARP = 32, 8, 2


class Shape(IntEnum):
    LINE = 0
    BEND = 1
    STEP = 2
    FLAG = 3


class Ramp(NamedTuple):
    """A column clipped to `low` and `high`, less `zero`."""

    column: int
    low: float
    high: float
    zero: float
    mean: float
    shape: Shape
    log_chance: float
    """Of this ramp, among those of its feature and shape."""

    def at(self, zero: float) -> "Ramp":
        return Ramp(self.column, self.low, self.high, zero, self.mean, self.shape, self.log_chance)

    def anchored(self) -> list["Ramp"]:
        """In a product it matters where a factor is zero: at either end, or for a line also at its mean."""
        zeros = (self.low, self.high, self.mean) if self.shape == Shape.LINE else (self.low, self.high)
        return [self.at(zero) for zero in zeros]


Term = tuple[Ramp, ...]


class TermArrays(NamedTuple):
    """Terms as arrays: the fields of all their factors, a row each, and how many each term takes."""

    factors: Floats
    orders: Ints

    @classmethod
    def of(cls, terms: Sequence[Term]) -> "TermArrays":
        fields = np.fromiter(chain.from_iterable(chain.from_iterable(terms)), float)
        return cls(fields.reshape(-1, len(Ramp._fields)), np.fromiter(map(len, terms), int))

    def field(self, name: str) -> Floats:
        return self.factors[:, Ramp._fields.index(name)]

    @property
    def ramps(self) -> Floats:
        return self.factors[:, :4]

    @property
    def reach(self) -> Floats:
        """The furthest from zero that each term can get."""
        each = np.maximum(self.field("high") - self.field("zero"), self.field("zero") - self.field("low"))
        return np.multiply.reduceat(each, np.cumsum(self.orders) - self.orders)


class Dictionary:
    """The ramps of some standardized columns. Steps start out wide, and are sharpened where they are used."""

    def __init__(self, columns: Floats, feature: Ints) -> None:
        ordered = np.sort(columns[:, sample_rows(columns.shape[1], _SORTED_ROWS, seed=0)], axis=1)
        self.quantiles = ordered[:, np.linspace(0, ordered.shape[1] - 1, _RANKS + 1).astype(int)].astype(
            float
        )
        self.quantiles[:, 0], self.quantiles[:, -1] = columns.min(axis=1), columns.max(axis=1)
        siblings = np.bincount(feature)[feature]
        self.by_column = [self._coarse(column, siblings[column]) for column in range(len(columns))]
        self.lines = [ramps[0] for ramps in self.by_column]

    def neighbours(self, term: Term) -> Iterator[Term]:
        """The term with one factor dropped, reshaped or sharpened; and for a line, its square."""
        for position, ramp in enumerate(term):
            others = term[:position] + term[position + 1 :]
            sharper = self._sharper(ramp) if ramp.shape == Shape.STEP else []
            if not others:
                yield from ((step,) for step in sharper)
                if ramp.shape in (Shape.LINE, Shape.BEND):
                    yield (self.lines[ramp.column],) * 2
                continue
            yield others if len(others) > 1 else (others[0].at(others[0].mean),)
            for other in (*sharper, *self.by_column[ramp.column]):
                if ramp.zero != ramp.mean:
                    yield (*others, other.at(other.low if ramp.zero == ramp.low else other.high))
                elif other.shape != Shape.STEP:
                    yield (*others, other)

    def _coarse(self, column: int, siblings: int) -> list[Ramp]:
        low, high = self.quantiles[column, [0, -1]].tolist()
        if ((self.quantiles[column] == low) | (self.quantiles[column] == high)).all():
            return [Ramp(column, low, high, 0.0, 0.0, Shape.FLAG, -log(siblings))]
        ramps = [
            Ramp(column, low, high, 0.0, 0.0, Shape.LINE, 0.0),
            *self._steps(column, range(0, _RANKS, _WIDE)),
            *self._ramps(column, _BENDS, Shape.BEND, 1 / len(_BENDS)),
        ]
        distinct: dict[tuple[float, float], Ramp] = {}
        for ramp in ramps:
            distinct.setdefault((ramp.low, ramp.high), ramp)
        return list(distinct.values())

    def _sharper(self, step: Ramp) -> list[Ramp]:
        quantiles = self.quantiles[step.column]
        start, end = (
            int(quantiles.searchsorted(step.low, "right")) - 1,
            int(quantiles.searchsorted(step.high)),
        )
        width = _NARROW if end - start > _NARROW else _SHARP
        around = range(max(start // width - 2, 0) * width, min(end + 2 * width, _RANKS), width)
        return self._steps(step.column, around)

    def _steps(self, column: int, starts: range) -> list[Ramp]:
        # Each of the three widths has a third of the chance.
        ranks = [(start, start + starts.step) for start in starts]
        return self._ramps(column, ranks, Shape.STEP, starts.step / _RANKS / 3)

    def _ramps(
        self, column: int, ranks: Sequence[tuple[int, int]], shape: Shape, chance: float
    ) -> list[Ramp]:
        ends = self.quantiles[column, np.array(ranks)]
        means = self.quantiles[column, 1:-1].clip(ends[:, :1], ends[:, 1:]).mean(axis=1)
        return [
            Ramp(column, low, high, mean, mean, shape, log(chance))
            for (low, high), mean in zip(ends.tolist(), means.tolist(), strict=True)
            if low < high
        ]
