"""What sources of Arrow batches have in common."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from itrplatform_connectors.arrow import to_frame
from itrplatform_connectors.stored import BATCH_ROWS, File

_WHOLE_ROWS = 1 << 20
_STREAMING = {"batch_readahead": 1, "fragment_readahead": 1, "use_threads": False}


class Columnar(File):
    """A typed table, of which only the needed columns are fetched."""

    @abstractmethod
    def scanner(self, columns: Sequence[str] | None, **options: Any) -> Any:
        """A `pyarrow.dataset.Scanner` of these columns, made with these options."""

    @property
    def first_row(self) -> int:
        return 0

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        with self.reading():
            # pandas need not copy a column that is in one batch.
            frame = to_frame(self.scanner(columns, batch_size=_WHOLE_ROWS).to_table())
            return next(self.finish([frame], self.first_row))

    def batches(
        self, columns: Sequence[str] | None = None, text: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        with self.reading():
            tables = _regroup(self.scanner(columns, **_STREAMING))
            yield from self.finish((to_frame(table, nullable=True) for table in tables), self.first_row)

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        with self.reading():
            first_row = self.first_row
            for table in _regroup(self.scanner(None, **_STREAMING)):
                frame = to_frame(table.select(self.choose(table.column_names, columns)), nullable=True)
                yield next(self.finish([frame], first_row)), table.replace_schema_metadata()
                first_row += len(table)

    def headers(self, columns: Sequence[str] = ()) -> list[str]:
        with self.reading():
            return list(self.scanner(None).projected_schema.names)


def _regroup(scanner: Any) -> Iterator[pa.Table]:
    """Tables of a useful size, however small the row groups are. There is at least one."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in scanner.to_batches():
        if rows >= BATCH_ROWS:
            yield pa.Table.from_batches(held)
            held, rows = [], 0
        held.append(batch)
        rows += len(batch)
    yield pa.Table.from_batches(held, scanner.projected_schema)
