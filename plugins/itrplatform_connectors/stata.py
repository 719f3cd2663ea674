"""Stata files."""

import io
import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import ClassVar

import pandas as pd
import pyarrow as pa
from pandas.io.stata import StataReader

from itrplatform.connectors import locate
from itrplatform_connectors.stored import File
from itrplatform_connectors.values import to_table


class Stata(File):
    """A Stata data file. Values come with their labels."""

    name: ClassVar[str] = "stata"
    suffixes: ClassVar[tuple[str, ...]] = (".dta",)

    value_labels: bool = True
    """False reads the stored numbers instead."""

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        return next(self.finish([self._load(columns)]))

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        stored = self._load(None)
        table = to_table(stored)
        frame = stored.iloc[:, self.choose(table.column_names, columns)]
        yield next(self.finish([frame])), pa.table(list(map(_as_stored, table.columns)), table.column_names)

    def _load(self, columns: Sequence[str] | None) -> pd.DataFrame:
        with self.reading(struct.error):
            data = locate(self.path).read_bytes()
            with StataReader(io.BytesIO(data)) as reader:
                headers = list(reader.variable_labels())
            names = [headers[position] for position in self.choose(headers, columns)]
            frame = pd.read_stata(io.BytesIO(data), columns=names, convert_categoricals=self.value_labels)
        for name, column in frame.select_dtypes("category").items():
            # An age with one labelled value, such as 99 for "refused", is not a category.
            if not all(isinstance(level, str) for level in column.cat.categories):
                frame[name] = column.astype(object)
        return frame


def _as_stored(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """pandas widens integers that have gaps to floats, and dates to times."""
    if column.type in (pa.timestamp("s"), pa.timestamp("ns")) and (days := column.cast(pa.date32())).cast(
        column.type
    ).equals(column):
        return days
    if column.type == pa.float64() and column.null_count:
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    return column
