"""Refuses what is laid out as a row but is no unit, and rows that a stray quote has made into one cell.

Tables here hold every cell as text, with null for an empty one.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from itrplatform import ItrError
from itrplatform.connectors import MISSING_SPELLINGS
from itrplatform_connectors.numbers import ColumnReader, Mark, may_hold, raw_bytes

_SUMS = (
    r"(grand |sub[- ]?|sous-)?tota(ls?|al|le|ux)|sums?|somme|suma|gesamt|(gesamt|zwischen)?(summe|ergebnis)"
)
_MEANS = r"averages?|avg|means?|median|mittelwert|durchschnitt|moyenne|promedio|count|overall"
SUMMARY_WORD = rf"\b({_SUMS}|{_MEANS})\b"
_SUMMARY = rf"^\s*(.+ (sub)?total|(sub)?total .+|{SUMMARY_WORD}( ?[(\[:].*|[^a-z]*| (for|of|all)\b.*))\W*$"
_FIGURE = re.compile(r"\s*[-+\u2212(]?[$€£¥]?[.,]?\d")
_CODED = re.compile(r"\s*[^\s\d]*\d\S*(\s+[^\s\d]*\d\S*)*\s*")
_UNSTATED = MISSING_SPELLINGS | {"none"}
LABEL_COLUMNS = 2
"""Above the footer, the label of a totals row is looked for in this many columns."""
FOOTER_ROWS = 10


def _stated(cell: str | None) -> bool:
    return cell is not None and cell.strip().lower() not in _UNSTATED


def _figures(cells: Sequence[str | None]) -> bool:
    """Whether nearly all of a column's cells are numbers, amounts or dates."""
    found = [bool(_FIGURE.match(str(cell))) for cell in cells if _stated(cell)]
    return bool(found) and sum(found) >= 0.8 * len(found)


def _shown(row: Sequence[str | None]) -> str:
    return f"{', '.join(cell or '' for cell in row)!r:.100}"


def refuse_units(table: pa.Table, path: str) -> None:
    """A first row with words of its own where the rows below have numbers, such as "kg" or "years"."""
    columns = [column.to_pylist() for column in table[:500].columns]
    words = 0
    for first, *below in columns if len(table) > 2 else ():
        if not _stated(first):
            continue
        if not _figures(below):
            # A label that other rows have, such as an arm, counts against it.
            words -= first in below
        elif _FIGURE.match(first):
            words -= 1
        else:
            words += first not in below and not first.startswith(("#", "<", ">"))
    row = [column[0] for column in columns if column]
    # A dash stands for a quantity that has no unit.
    dashes = "-" in row and not any(map(_stated, row)) and len(row) > 1
    if words > 0 or dashes:
        raise ItrError(
            f"Data row 1 of {path} holds units of measure or a second header, where the other rows have "
            f"numbers: {_shown(row)}. Remove it."
        )


def summary_labels(column: pa.ChunkedArray) -> list[int]:
    """The rows whose cell is such as "Total", "Total (200)", "North subtotal" or "Average"."""
    # One search of all the text takes a tenth of the time of a search of each cell.
    texts = pa.array(
        [text.tobytes() for text in raw_bytes(column) if text.max(initial=0) >= ord("A")], pa.binary()
    )
    if not pc.any(pc.match_substring_regex(texts, f"{_SUMS}|{_MEANS}", ignore_case=True)).as_py():
        return []
    found: list[int] = pc.indices_nonzero(
        pc.match_substring_regex(column, _SUMMARY, ignore_case=True)
    ).to_pylist()
    return found


def refuse_totals(
    table: pa.Table, path: str, mark: Mark | None, categories: Collection[int], first_row: int = 0,
    ends: bool = True,
) -> None:  # fmt: skip
    """`ends` says whether the table's last row is the file's. In `categories`, any label is a category."""
    footer = max(len(table) - FOOTER_ROWS, 0) if ends else len(table)
    labelled: dict[tuple[int, str], list[int]] = {}
    for position, column in enumerate(table.columns):
        start = 0 if position < LABEL_COLUMNS else footer
        if position not in categories and (start < len(table)) and summary_labels(column[start:]):
            rows = summary_labels(column)
            for row, label in zip(rows, column.take(rows).to_pylist(), strict=True):
                labelled.setdefault((position, label), []).append(row)
    if (
        ends
        and len(table) > FOOTER_ROWS
        and not any(rows[-1] == len(table) - 1 for rows in labelled.values())
    ):
        _refuse_unlabelled_totals(table, path, mark, first_row)
    if not labelled:
        return
    suspects = _Suspects(table, np.zeros(len(table), bool), mark, ends)
    suspects.flagged[np.concatenate(list(labelled.values()))] = True
    for (position, label), rows in labelled.items():
        if suspects.sum_up(position, label, np.array(rows)):
            cells = [column[rows[0]].as_py() for column in table.columns]
            raise ItrError(
                f"Data row {first_row + rows[0] + 1} of {path}, {label!r}, holds totals and is not a unit: "
                f"{_shown(cells)}. Remove it or, if that is a category, list its column under the "
                "connector's `categories`."
            )


def _refuse_unlabelled_totals(table: pa.Table, path: str, mark: Mark | None, first_row: int) -> None:
    """A last row that starts unlike those above it, and holds their sums."""
    *above, label = table.column(0)[-FOOTER_ROWS:].to_pylist()
    unlike = label not in above and not _CODED.fullmatch(label or "")
    last = len(table) - 1
    if unlike and _Suspects(table, np.arange(len(table)) == last, mark, True).adds_up(last, mean=False):
        cells = [column[last].as_py() for column in table.columns]
        raise ItrError(f"Data row {first_row + last + 1} of {path} holds totals: {_shown(cells)}. Remove it.")


@dataclass
class _Suspects:
    """The rows with a label such as "total", which may also be a name or a category."""

    table: pa.Table
    flagged: np.ndarray
    mark: Mark | None
    ends: bool

    def sum_up(self, position: int, label: str, rows: np.ndarray) -> bool:
        """Whether the rows that have this label summarize others."""
        if not self._ordinary[0]:
            return False
        if self._numeric[position]:
            return True
        if len(rows) > self._count / 2 and len(rows) > 1:
            return False
        cells = [column.take(rows[:100]).to_pylist() for column in self.table.columns]
        # A unit has its arm and its region, where a totals row has nothing or a word of its own.
        unit_like = any(
            not numeric and not set(filter(_stated, own)).isdisjoint(ordinary)
            for numeric, own, ordinary in zip(self._numeric, cells, self._ordinary, strict=True)
        )
        gaps = any(
            not any(map(_stated, own)) and all(map(_stated, ordinary))
            for own, ordinary in zip(cells, self._ordinary, strict=True)
        )
        footer = self.ends and len(rows) == 1 and self.flagged[rows[0] :].all()
        mean = bool(re.search(_MEANS, label, re.IGNORECASE))
        # "Average" is a usual rating, so it takes more rows without it to show that it is not one here.
        alone = self._count >= (50 if mean else 10)
        if (alone and not unit_like and (footer or gaps)) or (footer and gaps and (alone or not mean)):
            return True
        return all(self.adds_up(row, mean) for row in rows[:100])

    def adds_up(self, row: int, mean: bool) -> bool:
        """Whether most of its numbers are the sums, or means, of the rows above or of their last run."""
        above = np.flatnonzero(~self.flagged[:row])
        run = above[above > np.flatnonzero(self.flagged[:row]).max(initial=-1)]
        for part in above, run:
            agree = []
            for numbers in self._numbers:
                terms = numbers[part][np.isfinite(numbers[part])]
                if len(terms) > 2 and np.isfinite(numbers[row]):
                    expected = terms.mean() if mean else terms.sum()
                    # A number that other rows have too may agree by chance.
                    if not (numbers[~self.flagged] == numbers[row]).any():
                        agree.append(abs(numbers[row] - expected) <= 1e-3 * abs(expected))
            if sum(agree) > len(agree) / 2:
                return True
        return False

    @cached_property
    def _count(self) -> int:
        return int(np.count_nonzero(~self.flagged))

    @cached_property
    def _ordinary(self) -> list[list[str | None]]:
        """Each column's cells in the last of the other rows."""
        return [
            column.to_pylist() for column in self.table.take(np.flatnonzero(~self.flagged)[-500:]).columns
        ]

    @cached_property
    def _numeric(self) -> list[bool]:
        return list(map(_figures, self._ordinary))

    @cached_property
    def _numbers(self) -> list[np.ndarray]:
        found = []
        for column in compress(self.table.columns, self._numeric):
            with suppress(ItrError):
                cells = ColumnReader(self.mark).read(column.to_pandas())
                found.append(pd.to_numeric(cells, errors="coerce").to_numpy(float))
        return found


def refuse_stray_quotes(table: pa.Table, delimiter: str, sample: Sequence[Sequence[str]], path: str) -> None:
    """A cell may hold line breaks, but not the rest of its row and then the start of another."""
    width, shapes = table.num_columns, None
    for position, column in enumerate(table.columns):
        if not may_hold(column, b"\r\n"):
            continue
        shapes = shapes or [_coded([row[at] for row in sample if len(row) == width]) for at in range(width)]
        for cell in column.filter(pc.match_substring_regex(column, r"[\r\n]")).to_pylist():
            first, *rest = (line.split(delimiter) for line in re.split(r"[\r\n]+", cell))
            if _swallows(first, [line for line in rest if line != [""]], position, shapes):
                raise _open_quote(cell, path)


def refuse_rows_in_header(top: Sequence[Sequence[str]], delimiter: str, width: int, path: str) -> None:
    """`top` is the header and the rows above it."""
    for number, row in enumerate(top, start=1):
        for cell in row:
            lines = cell.splitlines()
            # A title's first line is free text.
            held = cell if number == len(top) else "".join(lines[1:])
            if len(lines) > 1 and held.count(delimiter) >= width - 1:
                raise _open_quote(cell, path)


def _open_quote(cell: str, path: str) -> ItrError:
    return ItrError(
        f"In {path}, the quote before {cell.splitlines()[0]!r:.60} is never closed in its row, so the rows "
        "after it would become part of one cell. Close or remove it. If the cell does hold such lines, save "
        "the table as Parquet."
    )


def _coded(cells: Sequence[str]) -> bool:
    """Whether the column holds numbers, dates or ids, which a piece of prose does not resemble."""
    found = [bool(_CODED.fullmatch(cell)) for cell in cells if _stated(cell)]
    return 2 * sum(found) > len(found)


def _swallows(first: list[str], rest: list[list[str]], position: int, coded: list[bool]) -> bool:
    """Whether a cell's first line ends as its row would, and a later line starts as a row does."""
    width = len(coded)
    after = width - 1 - position
    if len(first) <= after or not rest:
        return False
    ending = first[len(first) - after :]
    for line in rest:
        if len(line) < (position + 1 if line is rest[-1] else width):
            continue
        pieces = [*line[:position], "", *ending]
        cells = list(filter(_stated, compress(pieces, coded)))
        if not cells:
            # With text alone to go by, the counts must be exact.
            if len(line) == width or (len(line) == position + 1 and len(first) == after + 1):
                return True
        elif 2 * sum(bool(_CODED.fullmatch(cell)) for cell in cells) >= len(cells):
            return True
    return False
