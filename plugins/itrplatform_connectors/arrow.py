"""From Arrow to pandas."""

from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from itrplatform_connectors.values import EXACT, unrounded


def to_frame(table: pa.Table, nullable: bool = False) -> pd.DataFrame:
    """With `nullable`, a column's type does not depend on whether this piece of it has gaps."""
    exact = {at: _exact(column) for at, column in enumerate(table.columns) if _would_round(column)}
    fields = [f.with_type(pa.float64()) if pa.types.is_decimal(f.type) else f for f in table.schema]
    # The cast makes a table of our own, whose columns can be let go as they are converted.
    table = table.cast(pa.schema(fields))
    frame: pd.DataFrame = table.to_pandas(
        split_blocks=True,
        self_destruct=True,
        date_as_object=False,
        types_mapper=_nullable_type if nullable else None,
    )
    for position, column in exact.items():
        frame.isetitem(position, column.array)
    return frame


def _would_round(column: pa.ChunkedArray) -> bool:
    if not pa.types.is_decimal(column.type) and not (pa.types.is_integer(column.type) and column.null_count):
        return False
    ends = pc.min_max(column.cast(pa.float64(), safe=False)).as_py().values()
    return any(abs(end or 0) >= EXACT for end in ends)


def _exact(column: pa.ChunkedArray) -> pd.Series:
    with suppress(pa.ArrowInvalid):
        integers: pd.Series = column.cast(pa.int64()).to_pandas(types_mapper=_nullable_type)
        return integers
    return pd.Series(unrounded(column.to_pylist()))


def _nullable_type(kind: pa.DataType) -> object:
    if pa.types.is_integer(kind):
        return pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None
