"""Checks on the arrays that users pass to `measure`, before any arithmetic."""

from typing import Any

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.errors import ItrError


def align_arrays(given: dict[str, Any]) -> dict[str, Any]:
    """Pandas objects are matched by index, and anything else by position."""
    for name, values in given.items():
        if not hasattr(values, "__len__") or isinstance(values, str):
            raise ItrError(f"`{name}` is {values!r:.40}. Give an array with one entry a unit.")
    lengths = {name: len(values) for name, values in given.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"`{name}` {length:,}" for name, length in lengths.items())
        raise ItrError(f"The arrays differ in length: {listed}. Give one entry a unit in each.")
    indexed = {name: values for name, values in given.items() if isinstance(values, pd.Series | pd.DataFrame)}
    first = next(iter(indexed), "")
    for name, values in indexed.items():
        index = indexed[first].index
        if values.index.equals(index):
            continue
        # Beside a plain array, there is no telling whose order that array is in.
        if len(indexed) < len(given) or not index.is_unique or not index.isin(values.index).all():
            raise ItrError(
                f"The indexes of `{first}` and `{name}` differ, so their rows cannot be matched. "
                "Give every argument the same index, or pass plain arrays in one order."
            )
        given = given | {name: values.reindex(index)}
    return given


def as_numbers(name: str, values: Any, columns: int | None = None) -> Floats:
    """One finite number a unit, or a row of `columns`."""
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ItrError(f"`{name}` must hold numbers, with none missing: {error}.") from None
    if array.shape[1:] != (() if columns is None else (columns,)):
        wanted = (
            "one number a unit, or pass `folds` with a column for each fold"
            if columns is None
            else f"a column for each of the {columns} folds, in the sorted order of their labels"
        )
        raise ItrError(f"`{name}` has shape {array.shape}. Give {wanted}.")
    finite = np.isfinite(array)
    if not finite.all():
        _refuse(
            name,
            ~finite.reshape(len(array), -1).all(axis=1),
            "missing or infinite",
            "Fill them in or drop them.",
        )
    return array


def as_treated(values: Any) -> Flags:
    array = np.asarray(values)
    if array.ndim != 1:
        raise ItrError(f"`treatment` has shape {array.shape}. Give one 0 or 1 a unit.")
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
    flags: Flags = array == 1
    count = np.count_nonzero(flags)
    if count + np.count_nonzero(array == 0) < len(array):
        fix = "Give 1 for treated and 0 for control, or use itr.evaluate, which takes any labels."
        _refuse("treatment", ~flags & (array != 0), "neither 0 nor 1", fix)
    for arm, size in (("treated", count), ("control", len(array) - count)):
        if size < 2:
            raise ItrError(
                f"`treatment` has {size} of the {arm} arm's units, and a variance needs 2. Add data."
            )
    return flags


def as_folds(values: Any) -> Ints:
    fold: Ints = pd.factorize(pd.Series(values), sort=True)[0]
    if (fold < 0).any():
        _refuse("folds", fold < 0, "missing", "Give each unit its fold's label.")
    if fold.max() == 0 or np.bincount(fold).min() < 2:
        raise ItrError("`folds` needs at least two labels, with at least two units each.")
    return fold


def _refuse(name: str, flagged: Flags, problem: str, fix: str) -> None:
    rows = np.flatnonzero(flagged)
    first = ", ".join(map(str, rows[:3]))
    raise ItrError(f"`{name}` is {problem} in {len(rows):,} row(s), first at position {first}. {fix}")
