"""Writes a table a batch at a time."""

import json
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from itrplatform.addresses import locate
from itrplatform.errors import ItrError
from itrplatform.files import atomic_file, shown
from itrplatform.table.cells import FORMULA

_ENDINGS = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet")
_HARMLESS = r"^[-+]?[\d.,]*([eE][-+]?\d+)?$"


@contextmanager
def table_writer(destination: str | IO[bytes]) -> Iterator[Callable[[pa.Table], None]]:
    """Gives a function that appends a batch. A file appears only once it is whole."""
    if not isinstance(destination, str):
        with _appending(destination, ".csv") as append:
            yield append
        return
    name = locate(destination).name.lower()
    if not name.endswith(_ENDINGS):
        raise ItrError(f"Cannot write {shown(destination)}. Name a file that ends in {', '.join(_ENDINGS)}.")
    with (
        atomic_file(destination) as draft,
        pa.output_stream(draft, compression="gzip" if name.endswith(".gz") else None) as stream,
        _appending(stream, name) as append,
    ):
        yield append


@contextmanager
def _appending(stream: Any, name: str) -> Iterator[Callable[[pa.Table], None]]:
    writer = schema = None
    parquet = name.endswith(".parquet")

    def append(table: pa.Table) -> None:
        nonlocal writer, schema
        try:
            table = table if parquet else _for_spreadsheets(table)
        except pa.ArrowException as error:
            raise ItrError(f"A column has no form as text: {error}. Write Parquet, or use --keep.") from None
        if writer is None:
            schema = table.schema
            options = pyarrow.csv.WriteOptions(delimiter="\t" if ".tsv" in Path(name).suffixes else ",")
            writer = stack.enter_context(
                pyarrow.parquet.ParquetWriter(stream, schema)
                if parquet
                else pyarrow.csv.CSVWriter(stream, schema, write_options=options)
            )
        try:
            writer.write_table(table.cast(schema))
        except pa.ArrowInvalid as error:
            raise ItrError(
                f"A column changes its type part-way: {error}. Leave it out with --keep."
            ) from None

    with ExitStack() as stack:
        yield append


def _for_spreadsheets(table: pa.Table) -> pa.Table:
    """All cells as text, with an apostrophe before any that a spreadsheet would run as a formula."""

    def guard(cells: Any) -> Any:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if pa.types.is_nested(cells.type):
            return pa.array(
                [None if cell is None else json.dumps(cell, default=str) for cell in cells.to_pylist()],
                pa.string(),
            )
        if pa.types.is_primitive(cells.type) or pa.types.is_decimal(cells.type):
            return cells
        cells = cells.cast(pa.large_string())
        risky = pc.and_not(*(pc.match_substring_regex(cells, p) for p in (f"^{FORMULA}", _HARMLESS)))
        return pc.if_else(risky, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)

    return pa.table(list(map(guard, table.columns)), names=guard(pa.array(table.column_names)).to_pylist())
