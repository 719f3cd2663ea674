"""The array types used throughout, and taking their rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Flags = NDArray[np.bool_]
type Rows = Ints | Flags | slice
# Not a `type` statement, which `isinstance` would refuse.
Label = bool | int | float | str
"""An arm, as the user's table spells it."""


def is_repeated(array: NDArray[Any]) -> bool:
    """Whether one row is stored for all, as it is for costs or weights that the study does not give."""
    return len(array) > 0 and not array.strides[0]


def take_rows[T: np.generic](array: NDArray[T], rows: Rows) -> NDArray[T]:
    """`array[rows]`. A row that is stored once for all stays so, and read-only."""
    if not is_repeated(array):
        return array[rows]
    count = len(np.broadcast_to(False, len(array))[rows])
    return np.broadcast_to(array[0], (count, *array.shape[1:]))


def runs(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `count` rows, `size` at a time."""
    return (slice(start, start + size) for start in range(0, count, size))
