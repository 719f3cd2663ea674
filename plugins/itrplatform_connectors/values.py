"""Columns of Python values, as databases, JSON, workbooks and records give them, without rounding any."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

EXACT = 2**53
"""From this size on, a float cannot hold every whole number."""
PIECE_ROWS = 1_000
"""Python values are large, so few rows are held as such. They then also stay in the processor's cache."""

_MERGED = 70
_NULL = type(None)
_TEXT = pa.large_string()
_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)
_TYPES = {_NULL: pa.null(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), str: _TEXT}
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def columns_of(records: Sequence[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    """An absent key is a missing value."""
    names = dict.fromkeys(chain.from_iterable(records))
    return {name: [record.get(name) for record in records] for name in names}


def compact(cells: Sequence[Any]) -> pa.Array | Sequence[Any]:
    """The cells in Arrow, if one of its plain types holds them all. Otherwise they stay as they are."""
    kinds = set(map(type, cells)) - {_NULL} or {_NULL}
    with suppress(*_UNFIT):
        if len(kinds) == 1 and kinds <= _TYPES.keys():
            return pa.array(cells, _TYPES[kinds.pop()])
        if kinds == {datetime} and (kind := exact_type(extremes(cells))) != _TEXT:
            return pa.array(cells, kind)
        if kinds <= {int, float, Decimal} and unrounded(cells) is cells:
            return pa.array(np.fromiter(cells, float, len(cells)))
    return cells


def append(pieces: list[Any], cells: Sequence[Any]) -> None:
    """Add cells to a column's pieces."""
    pieces.append(compact(cells))
    # The memory of small pieces cannot be reused for a whole column, but it can for the next pieces.
    if len(pieces) >= _MERGED and len(pieces[-_MERGED]) <= PIECE_ROWS:
        pieces[-_MERGED:] = [_merge(pieces[-_MERGED:])]


def _merge(pieces: Sequence[Any]) -> Any:
    kinds = {getattr(piece, "type", None) for piece in pieces} - {pa.null()} or {pa.null()}
    if len(kinds) == 1 and (kind := kinds.pop()):
        return pa.concat_arrays([p if p.type == kind else pa.nulls(len(p), kind) for p in pieces])
    # Arrow and pandas would join integers to floats by rounding the long ones.
    return compact([cell for p in pieces for cell in (p.to_pylist() if isinstance(p, pa.Array) else p)])


def join(pieces: Sequence[Any]) -> pd.Series:
    """One column from its `compact` pieces. Cells of mixed types are passed on for the study to judge."""
    if isinstance(whole := _merge(pieces), pa.Array):
        # With a mapper, text would pass through Python's strings.
        column: pd.Series = whole.to_pandas(types_mapper=_NULLABLE.get if whole.type in _NULLABLE else None)
        return column.copy()  # Arrow's own memory is read-only
    exact = unrounded(whole)
    return pd.Series(np.fromiter(whole, object, len(whole)) if exact is whole else exact, copy=False)


def unrounded(cells: Sequence[Any]) -> Any:
    """The cells, for pandas to type. Long whole numbers, which it would round, become integers or text."""
    whole = (int, np.int64, np.uint64, Decimal)
    if set(map(type, cells)).isdisjoint(whole):
        return cells
    if not any(type(cell) in whole and cell == cell and not -EXACT < cell < EXACT for cell in cells):
        return cells
    plain = [int(cell) if _is_whole(cell) else cell for cell in _plain(cells)]
    if set(map(type, plain)) <= {int, _NULL}:
        with suppress(OverflowError):
            return pa.array(plain, pa.int64()).to_pandas(types_mapper=_NULLABLE.get).array
    return pa.array(list(map(_spell, plain)), pa.string()).to_pandas().array


def _is_whole(cell: object) -> bool:
    if isinstance(cell, Decimal):
        return cell.is_finite() and cell == cell.to_integral_value()
    return isinstance(cell, float) and cell.is_integer()


def to_array(cells: Sequence[Any], kind: pa.DataType | None = None) -> pa.Array:
    """The cells in `kind`, which by default is their `exact_type`."""
    cells = _plain(cells)
    if kind is None and set(map(type, cells)) - {_NULL} in ({list}, {dict}, {np.ndarray}):
        with suppress(*_UNFIT):
            # Parquet cannot store an object with no keys.
            if "struct<>" not in str((nested := pa.array(cells)).type):
                return nested
    kind = kind or exact_type(extremes(cells))
    if kind == _TEXT:
        cells = list(map(_spell, cells))
    elif pa.types.is_timestamp(kind):
        cells = [datetime.combine(cell, time()) if type(cell) is date else cell for cell in cells]
    return pa.array(cells, kind)


def extremes(cells: Sequence[Any]) -> list[Any]:
    """A few of the cells, such that a type that holds them holds them all."""
    cells, found = _plain(cells), []
    for kind in sorted(set(map(type, cells)) - {_NULL}, key=str):
        some: list[Any] = [cell for cell in cells if type(cell) is kind]
        if kind is int:
            found += [min(some), max(some)]
        elif kind is Decimal:
            found += [max(some, key=Decimal.copy_abs), min(some, key=_exponent)]
        elif issubclass(kind, datetime | time):
            found += {cell.tzinfo is None: cell for cell in some}.values()
        else:
            found.append(some[0])
    return found


def _exponent(number: Decimal) -> int:
    return int(number.as_tuple().exponent) if number.is_finite() else 0


def exact_type(cells: Sequence[Any]) -> pa.DataType:
    """The Arrow type that changes none of the cells. Where there is none, it is text."""
    kinds = set(map(type, cells))
    with suppress(*_UNFIT):
        if kinds == {int} and all(-(2**63) <= cell < 2**63 for cell in cells):
            return pa.int64()
        if kinds and kinds <= {int, Decimal}:
            return pa.array(map(Decimal, cells)).type
        if kinds and kinds <= {int, float}:
            return pa.array(cells, pa.float64()).type
        if kinds in ({bool}, {bytes}, {date}, {timedelta}) or (kinds == {time} and not _zoned(cells)):
            return pa.array(cells).type
        if kinds and kinds <= {date, datetime, pd.Timestamp} and _zoned(cells) in (0, len(cells)):
            return pa.timestamp("us", "UTC" if _zoned(cells) else None)
    return _TEXT


def _zoned(cells: Iterable[Any]) -> int:
    return sum(getattr(cell, "tzinfo", None) is not None for cell in cells)


def _plain(cells: Sequence[Any]) -> Sequence[Any]:
    """With None for every sort of missing value, and Python's scalars for NumPy's."""
    if set(map(type, cells)) <= {str, int, bool, date, datetime, _NULL}:
        return cells
    objects = np.fromiter(cells, object, len(cells))
    objects[pd.isna(objects)] = None
    return [cell.item() if isinstance(cell, np.number | np.bool_ | np.str_) else cell for cell in objects]


def _spell(cell: object) -> str | None:
    if isinstance(cell, dict | list):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None else format(cell, "f") if isinstance(cell, Decimal) else str(cell)


def to_table(frame: pd.DataFrame) -> pa.Table:
    """The frame's columns in Arrow, also those that mix types."""

    def convert(column: pd.Series) -> pa.Array:
        if column.dtype != object:
            with suppress(*_UNFIT):
                return pa.array(column)
        return to_array(column.tolist())

    return pa.table([convert(column) for _, column in frame.items()], names=list(map(str, frame.columns)))
