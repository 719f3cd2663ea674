"""Finds the table inside a sheet or a text file that people laid out for reading."""

import csv
import io
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from itrplatform import ItrWarning
from itrplatform_connectors.numbers import Mark
from itrplatform_connectors.stored import present

SAMPLE_ROWS = 500
_TITLE_ROWS = 50


@dataclass(frozen=True)
class TextLayout:
    """What the first lines of a delimited file show."""

    encoding: str
    delimiter: str
    headers: list[str]
    lines_above_data: int
    sample: list[list[str]]
    mark: Mark | None
    spaced_quotes: bool

    @property
    def points_are_decimal(self) -> bool:
        """Semicolons come from countries where a point may stand between thousands."""
        return self.delimiter != ";"


def split_lines(text: str, delimiter: str) -> tuple[list[list[str]], list[int]]:
    """The first rows of a text, and the line on which each ends."""
    reader = csv.reader(
        io.StringIO(text[: csv.field_size_limit()], newline=""), delimiter=delimiter, skipinitialspace=True
    )
    found = [(row, reader.line_num) for row in islice(reader, SAMPLE_ROWS)]
    if len(text) > csv.field_size_limit():
        found = found[:-1] or found
    return [row for row, _ in found], [line for _, line in found]


def usual_width(rows: Sequence[Sequence[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    widths = Counter(len(row) for row in rows if any(map(str.strip, row)))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def find_delimiter(text: str) -> str:
    """The delimiter that cuts the most rows into the same number of cells."""

    def regularity(delimiter: str) -> tuple[int, int]:
        width, rows = usual_width(split_lines(text, delimiter)[0])
        return (rows, width) if width > 1 else (0, 0)

    return max(",;\t|", key=regularity)


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Sequence[str]], columns: Sequence[str] | None) -> int:
    """The row that names most of `columns`, or else the first that is nearly as full as the table's rows."""
    top = rows[:_TITLE_ROWS]
    named = [len(present(row, columns or ())) for row in top]
    # A few rows with too many cells are faults of the table, and not where it starts.
    width, regular = usual_width(top)
    faulty = width > 1 and regular > 2 * sum(len(row) > width for row in top)
    fullest = min(max(map(filled, top)), width) if faulty else max(map(filled, top))
    # Data frames are saved with no name over their index.
    counts = [filled(row) + (len(row) > 1 and not row[0].strip() and bool(row[1].strip())) for row in top]
    return max(range(len(top)), key=lambda at: (named[at], counts[at] > 2 * fullest / 3))


def report_empty_rows(count: int, path: str) -> None:
    if count:
        warnings.warn(f"Skipped {count:,} empty row{'s' * (count > 1)} of {path}.", ItrWarning, stacklevel=2)
