"""CSV and its relatives."""

import csv
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic import Field

from itrplatform import ItrError, in_parallel
from itrplatform.connectors import FORMULA_GUARD, ROW_NUMBERS
from itrplatform_connectors.layout import (
    TextLayout,
    filled,
    find_delimiter,
    find_header,
    report_empty_rows,
    split_lines,
    usual_width,
)
from itrplatform_connectors.numbers import ColumnReader, Mark, may_hold, shown_mark
from itrplatform_connectors.stored import TextFile, ahead, also_compressed, present
from itrplatform_connectors.strays import (
    refuse_rows_in_header,
    refuse_stray_quotes,
    refuse_totals,
    refuse_units,
)

_TEXT = pa.large_string()
BLOCK_BYTES = 1 << 24
_PARSED_BYTES = 1 << 22
"""Parsing is faster in blocks that fit the processor's cache. A row must fit in one."""


class Csv(TextFile):
    """A CSV or TSV file, also compressed. Its delimiter, header row and decimal mark are found."""

    name: ClassVar[str] = "csv"
    suffixes: ClassVar[tuple[str, ...]] = (*also_compressed(".csv", ".tsv", ".tab", ".txt"), ".zip")

    delimiter: str | None = Field(None, pattern=r"^[\t -~]$")
    """One character."""
    decimal: Mark | None = None
    """The decimal mark, for a file whose numbers do not show it."""
    header_row: int | None = Field(None, ge=1, le=500)
    """The row that holds the column names, counting from 1."""
    day_first: bool | None = None
    """Whether 02/11/2024 is 2 November. If given, such dates are read as 2024-11-02 or 2024-02-11."""

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        with self.reading(LookupError, csv.Error):
            layout = self._layout(columns)
            positions = self._positions(layout, columns)
            numbers, texts = self._gather(layout, positions, self._readers(layout, positions, text))
            readers = self._readers(layout, list(texts), text)
            return self._frame(numbers | texts, layout, readers)

    def batches(
        self, columns: Sequence[str] | None = None, text: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        return (frame for frame, _, _ in self._pieces(columns, text))

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        for frame, rows, layout in self._pieces(columns, text):
            copied = self._positions(layout, None)
            cells = [_unquoted(rows.column(at), layout) for at in copied]
            yield frame, pa.table(cells, [layout.headers[at] for at in copied])

    def headers(self, columns: Sequence[str] = ()) -> list[str]:
        with self.reading(LookupError, csv.Error):
            return self._layout(columns).headers

    def _layout(self, columns: Sequence[str] | None) -> TextLayout:
        head, encoding = self.head()
        delimiter = self.delimiter or find_delimiter(head)
        rows, lines = split_lines(head, delimiter)
        if not any(map(filled, rows[(self.header_row or 1) - 1 :])):
            raise ItrError(f"{self.shown} holds no table. Check the export that wrote it.")
        at = self.header_row - 1 if self.header_row else find_header(rows, columns)
        headers, data = [FORMULA_GUARD.sub(r"\1", header.strip()) for header in rows[at]], rows[at + 1 :]
        width = usual_width(data)[0] or len(headers)
        # Some programs end the header, or every row but the header, with a delimiter.
        if not any(filled(row[min(width, len(headers)) :]) for row in [headers, *data]):
            headers = (headers + [""] * width)[:width]
        mark = self.decimal or shown_mark(chain.from_iterable(data[:100]))
        refuse_rows_in_header(rows[: at + 1], delimiter, width, self.shown)
        refuse_units(_table(filter(filled, data), len(headers)), self.shown)
        return TextLayout(encoding, delimiter, headers, lines[at], data[:100], mark, f'{delimiter} "' in head)

    def _positions(self, layout: TextLayout, columns: Sequence[str] | None) -> list[int]:
        positions = self.choose(layout.headers, columns)
        if columns is None and layout.headers[-1] == "" and len(positions) > 1:
            positions.pop()
        return positions

    def _pieces(
        self, columns: Sequence[str] | None, text: Collection[str]
    ) -> Iterator[tuple[pd.DataFrame, pa.Table, TextLayout]]:
        with self.reading(LookupError, csv.Error):
            layout = self._layout(columns)
            positions, readers, first_row = self._positions(layout, columns), None, 0
            for rows, last in self._rows(layout, BLOCK_BYTES):
                readers = readers or self._readers(layout, positions, text, whole=last)
                cells = {at: _cells(rows.column(at), layout) for at in positions}
                yield self._frame(cells, layout, readers, first_row), rows, layout
                first_row += len(rows)

    def _gather(
        self, layout: TextLayout, positions: list[int], readers: dict[int, ColumnReader]
    ) -> tuple[dict[int, pd.Series], dict[int, pd.Series]]:
        """The columns that are numbers in every block, and the text of the others.

        Text is several times as large as its numbers, so it is dropped as they are read.
        """
        numbers: dict[int, list[pd.Series]] = {at: [] for at in readers}
        texts: dict[int, list[pa.Array]] = {at: [] for at in positions if at not in readers}
        late: dict[int, list[pa.Array]] = {}

        def as_numbers(rows: pa.Table, at: int) -> pd.Series | None:
            return readers[at].as_numbers(_cells(rows.column(at), layout))

        # Each column of a block has a fixed cost, so a wide table takes larger blocks.
        for rows, _ in self._rows(layout, BLOCK_BYTES * (1 + len(layout.headers) // 50)):
            parsed = in_parallel(partial(as_numbers, rows), numbers)
            for at, found in zip(list(numbers), parsed, strict=True):
                if found is not None:
                    numbers[at].append(found)
                else:
                    earlier_blocks = numbers.pop(at)
                    (late if earlier_blocks else texts)[at] = []
            for at, chunks in texts.items():
                chunks += rows.column(at).chunks
        # A column that turned out not to be numbers needs the text that was dropped.
        for block in self._blocks(layout) if late else ():
            rows = _filled_rows(block)
            for at, chunks in late.items():
                chunks += rows.column(at).chunks
        return (
            {at: pd.concat(numbers.pop(at), ignore_index=True) for at in list(numbers)},
            {at: _cells(pa.chunked_array(chunks, _TEXT), layout) for at, chunks in (texts | late).items()},
        )

    def _rows(self, layout: TextLayout, size: int) -> Iterator[tuple[pa.Table, bool]]:
        """The rows as text, a block at a time, and whether that block is the last. There is at least one."""
        categories, count, empty = present(layout.headers, self.categories), 0, 0
        held = None
        for block in self._blocks(layout):
            rows = _filled_rows(block)
            empty += len(block) - len(rows)
            refuse_stray_quotes(rows, layout.delimiter, layout.sample, self.shown)
            # A footer is judged by the rows above it, so a short block joins the one before.
            if (
                held is not None
                and len(held)
                and held.get_total_buffer_size() >= size
                and block.nbytes > _parsed_bytes(layout) / 2
            ):
                refuse_totals(held, self.shown, layout.mark, categories, count, ends=False)
                yield held, False
                count, held = count + len(held), None
            held = rows if held is None else pa.concat_tables([held, rows])
        report_empty_rows(empty, self.shown)
        refuse_totals(held, self.shown, layout.mark, categories, count)
        yield held, True

    def _blocks(self, layout: TextLayout) -> Iterator[pa.RecordBatch]:
        schema = pa.schema((str(position), _TEXT) for position in range(len(layout.headers)))
        ragged: list[Any] = []

        def judge(row: Any) -> str:
            if not row.text.replace(layout.delimiter, "").strip():
                return "skip"
            ragged.append(row)
            return "error"

        block = None
        try:
            with self.open() as stream:
                reader = pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        column_names=schema.names,
                        skip_rows=layout.lines_above_data,
                        encoding=layout.encoding,
                        block_size=_parsed_bytes(layout),
                        use_threads=False,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=judge
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=schema, null_values=[""], strings_can_be_null=True
                    ),
                )
                for block in ahead(reader, 4):
                    yield block
        except pa.ArrowInvalid as error:
            if ragged:
                row = ragged[0]
                raise ItrError(
                    f"Row {row.number} of {self.shown} has {row.actual_columns} cells, but the header has "
                    f"{row.expected_columns}: {row.text!r:.100}. Complete or remove the row, and put quotes "
                    f"round any cell that holds {layout.delimiter!r}."
                ) from None
            if "straddl" in str(error):
                raise ItrError(
                    f"{self.shown} has a quote that is never closed, or a row of several megabytes. Close or "
                    "remove the quote. If a row is that long, save the table as Parquet."
                ) from None
            if not str(error).startswith(("Empty CSV file", "Could not skip initial")):
                raise
        if block is None:
            yield pa.RecordBatch.from_pylist([], schema)

    def _readers(
        self, layout: TextLayout, positions: list[int], text: Collection[str], whole: bool = True
    ) -> dict[int, ColumnReader]:
        parsed = set(positions) - present(layout.headers, [*text, *self.categories])
        return {
            at: ColumnReader(layout.mark, layout.points_are_decimal, self.day_first, whole) for at in parsed
        }

    def _frame(
        self, cells: dict[int, pd.Series], layout: TextLayout, readers: dict[int, ColumnReader],
        first_row: int = 0,
    ) -> pd.DataFrame:  # fmt: skip
        columns = {}
        for at, column in sorted(cells.items()):
            column.index = pd.RangeIndex(first_row, first_row + len(column), name=ROW_NUMBERS)
            column.name = layout.headers[at]
            columns[at] = (readers[at].read(column) if at in readers else column).array
        frame = pd.DataFrame(columns, copy=False)
        frame.columns = [layout.headers[at] for at in columns]
        return next(self.finish([frame], first_row))


def _parsed_bytes(layout: TextLayout) -> int:
    """More for a table of hundreds of columns, so that a block still has many rows."""
    return min(BLOCK_BYTES, _PARSED_BYTES * (1 + len(layout.headers) // 100))


def _cells(column: pa.ChunkedArray, layout: TextLayout) -> pd.Series:
    cells: pd.Series = _unquoted(column, layout).to_pandas()
    return cells


def _table(rows: Iterable[Sequence[str]], width: int) -> pa.Table:
    regular = [row for row in rows if len(row) == width]
    columns = [pa.array([row[at] or None for row in regular], _TEXT) for at in range(width)]
    return pa.table(columns, list(map(str, range(width))))


def _unquoted(cells: pa.Array, layout: TextLayout) -> pa.Array:
    if layout.spaced_quotes:
        cells = pc.replace_substring_regex(cells, r'^ +"(.*)"$', r"\1")
    if may_hold(cells, b"'"):
        cells = pc.replace_substring_regex(cells, FORMULA_GUARD.pattern, r"\1")
    return cells


def _filled_rows(block: pa.RecordBatch) -> pa.Table:
    """Without the rows whose cells are all blank."""
    blank = (pc.utf8_is_space(column).fill_null(True) for column in block.columns)
    # With one column, an empty cell is a missing value.
    if block.num_columns > 1 and pc.any(first := next(blank)).as_py():
        empty = reduce(pc.and_, blank, first)
        block = block.filter(pc.invert(empty)) if pc.any(empty).as_py() else block
    return pa.table(block)
