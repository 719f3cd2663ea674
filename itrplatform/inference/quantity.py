"""A statistic with its influence values, closed under arithmetic by the delta method."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from itrplatform.arrays import Floats, Ints
from itrplatform.errors import ItrError


@dataclass(frozen=True, eq=False, slots=True)
class Term:
    """One influence value a unit, computed for a batch of units when it is needed."""

    values: Callable[[Ints | slice], Floats]
    mean: float
    is_area: bool = False
    """Whether it weighs every unit by its rank."""
    reciprocity: float = 1.0
    """The part of the bound on the folds' covariance that can be covariance."""


class Quantity:
    """A value, and its influence values as a weighted sum of terms.

    Arithmetic touches only the weights, so it costs the same on ten rows as on ten million.

    Parameters
    ----------
    value
        The statistic.
    terms
        The weight of each term. A quantity with none has no error.
    """

    __slots__ = ("terms", "value")
    __array_ufunc__ = None  # so that a NumPy number on the left defers to this class

    def __init__(self, value: float, terms: dict[Term, float] | None = None) -> None:
        self.value = float(value)
        self.terms = terms or {}

    @classmethod
    def of(cls, given: Quantity | float) -> Quantity:
        """A number as a quantity with no error.

        Parameters
        ----------
        given
            A number, or a quantity, which is returned as it is.

        Returns
        -------
        Quantity
        """
        return given if isinstance(given, Quantity) else cls(given)

    def __add__(self, other: Quantity | float) -> Quantity:
        other = Quantity.of(other)
        return self._with(other, self.value + other.value, 1.0, 1.0)

    def __sub__(self, other: Quantity | float) -> Quantity:
        other = Quantity.of(other)
        return self._with(other, self.value - other.value, 1.0, -1.0)

    def __mul__(self, other: Quantity | float) -> Quantity:
        other = Quantity.of(other)
        return self._with(other, self.value * other.value, other.value, self.value)

    def __truediv__(self, other: Quantity | float) -> Quantity:
        other = Quantity.of(other)
        if not other.value:
            raise ItrError("It divides by a quantity that is zero on some held-out units.")
        ratio = self.value / other.value
        return self._with(other, ratio, 1 / other.value, -ratio / other.value)

    def __neg__(self) -> Quantity:
        return self * -1.0

    def __rsub__(self, other: float) -> Quantity:
        return Quantity(other) - self

    def __rtruediv__(self, other: float) -> Quantity:
        return Quantity(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def _with(self, other: Quantity, value: float, slope: float, other_slope: float) -> Quantity:
        """A function of two quantities, given its value and its slope in each."""
        terms = {term: slope * weight for term, weight in self.terms.items()} if slope else {}
        if other_slope:
            for term, weight in other.terms.items():
                terms[term] = terms.get(term, 0.0) + other_slope * weight
        return Quantity(value, terms)
