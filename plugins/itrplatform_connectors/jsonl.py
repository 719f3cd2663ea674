"""JSON Lines."""

import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import batched
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa
from pydantic_core import from_json

from itrplatform import ItrError
from itrplatform_connectors.stored import TextFile, also_compressed
from itrplatform_connectors.values import PIECE_ROWS, append, columns_of, join, to_array


class JsonLines(TextFile):
    """A file with one JSON object on each line, also compressed. An absent key is a missing value."""

    name: ClassVar[str] = "jsonl"
    suffixes: ClassVar[tuple[str, ...]] = also_compressed(".jsonl", ".ndjson")

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        return self._frame(self._records(), columns)

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        records = list(self._records())
        frame = self._frame(records, columns)
        yield frame, pa.table({name: to_array(cells) for name, cells in columns_of(records).items()})

    def _frame(self, records: Iterable[dict[str, Any]], columns: Sequence[str] | None) -> pd.DataFrame:
        pieces: dict[str, list[Any]] = {}
        count = 0
        for some in batched(records, PIECE_ROWS, strict=False):
            found = columns_of(some)
            pieces |= {name: [pa.nulls(count)] for name in found if name not in pieces}
            for name, column in pieces.items():
                append(column, found.get(name) or [None] * len(some))
            count += len(some)
        if not (headers := list(pieces)):
            raise ItrError(f"{self.shown} holds no table. Check the export that wrote it.")
        whole = {headers[at]: join(pieces.pop(headers[at])) for at in self.choose(headers, columns)}
        return next(self.finish([pd.DataFrame(whole, copy=False)]))

    def _records(self) -> Iterator[dict[str, Any]]:
        with self.reading(LookupError), self.open() as stream:
            for number, line in enumerate(io.TextIOWrapper(stream, self.head()[1]), start=1):
                if not (line := line.removeprefix("\ufeff").strip()):
                    continue
                try:
                    # It reads what `json.loads` does, also long whole numbers, several times as fast.
                    record = from_json(line, cache_strings="keys")
                except ValueError:
                    record = None
                if not isinstance(record, dict):
                    raise ItrError(
                        f"Line {number} of {self.shown} is not a JSON object: {line!r:.80}. "
                        "Write one whole object on each line."
                    )
                yield record
