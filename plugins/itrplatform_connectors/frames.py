"""Tables that are already in memory."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

import pandas as pd
import pyarrow as pa
from pydantic import Field

from itrplatform import Connector, ItrError
from itrplatform_connectors.arrow import to_frame
from itrplatform_connectors.stored import needed
from itrplatform_connectors.values import columns_of, to_array, to_table, unrounded

_COPIES_ON_WRITE = not pd.__version__.startswith("2.")


class Frame(Connector):
    """A pandas, Polars or Arrow table, a mapping of columns, or a list of records."""

    name: ClassVar[str] = "frame"

    frame: Any = Field(repr=False)
    """The table. It is never changed, and never logged."""

    @classmethod
    def recognize(cls, source: object) -> Self | None:
        records = isinstance(source, list) and all(isinstance(row, Mapping) for row in source)
        if records or isinstance(source, pd.DataFrame | Mapping):
            return cls(frame=source)
        if isinstance(source, pd.Series):  # one row of a frame
            return cls(frame=source.to_frame().T)
        is_table = hasattr(source, "__arrow_c_stream__") or hasattr(type(source), "collect_schema")
        return cls(frame=source) if is_table else None

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        if isinstance(self.frame, pd.DataFrame):
            if _COPIES_ON_WRITE:  # the data are shared, but a change does not reach the caller's frame
                return self.frame.copy(deep=False)
            return self.frame.take(needed(self.headers(), columns), axis=1)
        if isinstance(self.frame, list | Mapping):
            return self._from_python()
        return _some_columns(self._arrow(columns), columns)

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        if isinstance(self.frame, pd.DataFrame):
            yield self.read(), to_table(self.frame)
        elif isinstance(self.frame, list | Mapping):
            frame = self.read()
            table = to_table(frame)
            for position, (name, cells) in enumerate(self._columns().items()):
                if isinstance(cells, list | tuple):
                    table = table.set_column(position, str(name), to_array(cells))
            yield frame, table
        else:
            table = self._arrow(None)
            yield _some_columns(table, columns), table

    def headers(self, columns: Sequence[str] = ()) -> list[str]:
        if isinstance(self.frame, pd.DataFrame):
            return list(map(str, self.frame.columns))
        if hasattr(type(self.frame), "collect_schema"):
            return list(self.frame.collect_schema().names())
        return list(self.frame.schema.names) if isinstance(self.frame, pa.Table) else super().headers(columns)

    def spec(self) -> dict[str, Any]:
        return {"name": self.name}

    def _arrow(self, columns: Sequence[str] | None) -> pa.Table:
        if not hasattr(self.frame, "collect_schema"):
            return pa.table(self.frame)
        headers = self.headers()  # Polars, eager or lazy
        return self.frame.lazy().select(headers[at] for at in needed(headers, columns)).collect().to_arrow()

    def _columns(self) -> Mapping[Any, Any]:
        if isinstance(self.frame, list):
            return columns_of(self.frame)
        one_record = all(map(pd.api.types.is_scalar, self.frame.values()))
        return columns_of([self.frame]) if one_record else dict(self.frame)

    def _from_python(self) -> pd.DataFrame:
        columns = {
            name: unrounded(cells) if isinstance(cells, list | tuple) else cells
            for name, cells in self._columns().items()
        }
        if not columns:
            return pd.DataFrame(self.frame if isinstance(self.frame, list) else [{}])
        try:
            return pd.DataFrame(columns)
        except ValueError as error:
            raise ItrError(f"These columns do not form a table: {error}.") from None


def _some_columns(table: pa.Table, columns: Sequence[str] | None) -> pd.DataFrame:
    return to_frame(table.select(needed(table.column_names, columns)))
