"""Hashes of rows. Saved policies depend on these values, so they never change."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from itrplatform.arrays import Flags, Floats, runs
from itrplatform.table.cells import to_label
from itrplatform.table.columns import refuse_rounded

Hashes = NDArray[np.uint64]

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_CELLS_AT_ONCE = 1 << 14
_LARGEST_EXACT_FLOAT = 2.0**53
_NEARLY_ZERO = 1e-4
_BITS_DROPPED = 11


def mix(keys: Hashes) -> Hashes:
    """Scatter nearby keys over the whole range (the SplitMix64 finalizer)."""
    keys = keys + _GOLDEN_RATIO
    keys ^= keys >> np.uint64(30)
    keys *= np.uint64(0xBF58476D1CE4E5B9)
    keys ^= keys >> np.uint64(27)
    keys *= np.uint64(0x94D049BB133111EB)
    keys ^= keys >> np.uint64(31)
    return keys


def hash_rows(values: Floats | Flags) -> Hashes:
    """One hash for each row of a matrix, or each item of a vector."""
    matrix = values[:, None] if values.ndim == 1 else values
    salts = mix(np.arange(matrix.shape[1], dtype=np.uint64))
    hashes = np.empty(len(matrix), np.uint64)
    step = max(1, _CELLS_AT_ONCE // max(1, matrix.shape[1]))
    for rows in runs(len(matrix), step):
        cells = np.add(matrix[rows], 0.0, dtype=np.float64)  # one zero, not two
        cells[np.isnan(cells)] = np.inf  # NaN has many bit patterns
        hashes[rows] = mix(cells.view(np.uint64) ^ salts).sum(axis=1)
    return hashes


def hash_rounded_rows(values: Floats) -> Hashes:
    """As `hash_rows`, from about four digits of each value, which survive JSON, CSV and single precision."""
    hashes = np.empty(len(values), np.uint64)
    step = max(1, _CELLS_AT_ONCE // max(1, values.shape[1]))
    for rows in runs(len(values), step):
        with np.errstate(over="ignore"):
            cells = values[rows].astype(np.float32)
        cells[np.abs(cells) < _NEARLY_ZERO] = 0.0
        cells[np.isnan(cells)] = np.inf
        hashes[rows] = hash_rows((cells.view(np.uint32) >> _BITS_DROPPED).astype(float))
    return hashes


def hash_ids(ids: pd.Series) -> Hashes:
    """The same for 17, 17.0 and "17", and exact however long the id. A missing id gives 0."""
    refuse_rounded(ids)
    ids = ids.astype(object) if isinstance(ids.dtype, pd.CategoricalDtype) else ids
    numbers = pd.to_numeric(ids, errors="coerce").to_numpy(float, na_value=np.nan)
    hashes, as_text = hash_rows(numbers), ~(np.abs(numbers) < _LARGEST_EXACT_FLOAT)
    others = ids[as_text]
    if others.dtype == object:
        others = pd.Series(map(to_label, others), dtype=object)
    texts = others.astype(object).astype("string").str.strip()
    # A long number may have gained a sign, leading zeros or a decimal point on its way here.
    texts = texts.str.replace(r"^\+?0*(\d{16,})(\.0*)?$", r"\1", regex=True)
    cells = texts.to_numpy(object, na_value="")
    hashes[as_text] = np.where(cells == "", 0, pd.util.hash_array(cells))
    return hashes


def turns(keys: Hashes) -> Hashes:
    """How many earlier items have the same key."""
    return np.asarray(pd.Series(keys).groupby(keys, sort=False).cumcount(), np.uint64)


def uniform(keys: Hashes, seed: int) -> Floats:
    """A number in [0, 1) for each key, as if drawn at random."""
    return (mix(keys ^ mix(np.array([seed], np.uint64))) >> np.uint64(11)) * 2.0**-53


def fingerprint(features: Floats, *others: Floats | Flags) -> str:
    """Identifies a set of rows, whatever their order. Large tables are read in single precision."""
    rows = hash_rows(features.astype(np.float32, copy=False))
    for column in others:
        rows = mix(rows) ^ hash_rows(column)
    return f"{int(mix(rows).sum()):016x}"


def combine_fingerprints(parts: Iterable[str]) -> str:
    """The fingerprint of all the parts' rows together."""
    return f"{sum(int(part, 16) for part in parts) % 2**64:016x}"
