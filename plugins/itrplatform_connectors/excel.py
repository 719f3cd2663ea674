"""Excel and OpenDocument workbooks."""

import io
from collections.abc import Collection, Iterator, Sequence
from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa
from pydantic import Field

from itrplatform import ItrError
from itrplatform.connectors import ROW_NUMBERS, locate
from itrplatform_connectors.layout import SAMPLE_ROWS, filled, find_header, report_empty_rows
from itrplatform_connectors.numbers import ColumnReader, Mark, narrow
from itrplatform_connectors.stored import File, present
from itrplatform_connectors.strays import refuse_totals, refuse_units
from itrplatform_connectors.values import EXACT, to_array


class Excel(File):
    """One sheet of a workbook. Needs the `excel` extra."""

    name: ClassVar[str] = "excel"
    suffixes: ClassVar[tuple[str, ...]] = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")

    sheet: str | int | None = None
    """Its name. By default, the only sheet that has the columns."""
    decimal: Mark | None = None
    """The decimal mark of numbers that are stored as text, if they do not show it."""
    header_row: int | None = Field(None, ge=1, le=500)
    """The row that holds the column names, counting from 1."""
    day_first: bool | None = None
    """Whether 02/11/2024 is 2 November. If given, such dates are read as 2024-11-02 or 2024-02-11."""

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        return self._frame(*self._columns(columns), columns, text)

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        headers, stored = self._columns(columns)
        named = [position for position, header in enumerate(headers) if header]
        table = pa.table([to_array(stored[at]) for at in named], [headers[at] for at in named])
        yield self._frame(headers, stored, columns, text), table

    def headers(self, columns: Sequence[str] = ()) -> list[str]:
        return [header for header in self._table(columns)[0] if header]

    def _columns(self, columns: Sequence[str] | None) -> tuple[list[str], list[list[Any]]]:
        """The header, and the cells under each of its names."""
        headers, rows = self._table(columns)
        kept = [row for row in rows if any(str(cell).strip() for cell in row)]
        report_empty_rows(len(rows) - len(kept), self.shown)
        stored = [[_value(row[position]) for row in kept] for position in range(len(headers))]
        shown = [
            pa.array([None if c is None else str(c) for c in cells], pa.large_string()) for cells in stored
        ]
        refuse_units(pa.table(shown, headers), self.shown)
        refuse_totals(pa.table(shown, headers), self.shown, ".", present(headers, self.categories))
        return headers, stored

    def _frame(
        self,
        headers: list[str],
        stored: list[list[Any]],
        columns: Sequence[str] | None,
        text: Collection[str],
    ) -> pd.DataFrame:
        as_text = present(headers, [*text, *self.categories])
        index = pd.RangeIndex(len(stored[0]), name=ROW_NUMBERS)
        found = []
        for position in self.choose(headers, columns):
            column = pd.Series(stored[position], index, name=headers[position], dtype=object)
            if column.name or column.notna().any():
                found.append(self._typed(column, position in as_text))
        return next(self.finish([pd.concat(found, axis=1)]))

    def _typed(self, cells: pd.Series, as_text: bool) -> pd.Series:
        kinds = set(map(type, cells.dropna()))
        if kinds <= {int, float} and not as_text:
            return narrow(cells.astype(float))
        texts = cells.map(_spell, na_action="ignore").astype("str").where(cells.notna())
        mark = self.decimal or ("." if float in kinds else None)
        return texts if as_text else ColumnReader(mark, day_first=self.day_first).read(texts)

    def _table(self, columns: Sequence[str] | None) -> tuple[list[str], list[list[Any]]]:
        """The header and the rows below it."""
        tables = {}
        for sheet, rows in self._sheets().items():
            top = [list(map(_spell, row)) for row in rows[:SAMPLE_ROWS]]
            if any(map(filled, top[(self.header_row or 1) - 1 :])):
                at = self.header_row - 1 if self.header_row else find_header(top, columns)
                tables[sheet] = [header.strip() for header in top[at]], rows[at + 1 :]
        if not tables:
            raise ItrError(f"{self.shown} holds no table. Check the file and the `sheet`.")
        fitness = {
            sheet: len(present(headers, columns)) if columns else filled(headers)
            for sheet, (headers, _) in tables.items()
        }
        best = [sheet for sheet in tables if fitness[sheet] == max(fitness.values())]
        if len(best) > 1 and fitness[best[0]]:
            raise ItrError(
                f"Several sheets of {self.shown} have the columns: {', '.join(map(repr, best))}. "
                f"Choose one, as in {{name: excel, path: ..., sheet: {best[0]}}}."
            )
        return tables[best[0]]

    def _sheets(self) -> dict[str, list[list[Any]]]:
        try:
            from python_calamine import CalamineError, CalamineWorkbook
        except ImportError:
            raise ItrError("Reading workbooks needs an extra: pip install 'itrplatform[excel]'.") from None
        with (
            self.reading(CalamineError),
            CalamineWorkbook.from_filelike(io.BytesIO(locate(self.path).read_bytes())) as book,
        ):
            if self.sheet is not None and str(self.sheet) not in book.sheet_names:
                raise ItrError.unknown("sheet", self.sheet, book.sheet_names)
            names = book.sheet_names if self.sheet is None else [str(self.sheet)]
            sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in names)
            return {each.name: each.to_python(skip_empty_area=False, preserve_errors=True) for each in sheets}


def _value(cell: Any) -> Any:
    """A workbook stores every number as a float, and an empty cell as empty text."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < EXACT else cell
    return None if cell == "" else getattr(cell, "value", cell)


def _spell(cell: object) -> str:
    """As the sheet shows it: 12 for the stored 12.0, and #DIV/0! for that error."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(getattr(cell, "value", cell))
