"""A table of formatted text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple


class RowLabel(NamedTuple):
    """Identifies a row of a `Table`.

    Attributes
    ----------
    section
        The heading that the row is listed under; empty for none.
    name
        The row's own label.
    """

    section: str
    name: str


@dataclass(frozen=True)
class Table:
    """A table of the report.

    Attributes
    ----------
    title
        The heading.
    caption
        How to read the table.
    columns
        The column headings, in order.
    cells
        The text of each cell, by row and column heading. Absent cells are empty.
    """

    title: str
    caption: str
    columns: Sequence[str]
    cells: Mapping[RowLabel, Mapping[str, str]]

    @property
    def rows(self) -> list[tuple[RowLabel, list[str]]]:
        """Each row's label and cells, with the rows of a section together."""
        sections = list(dict.fromkeys(label.section for label in self.cells))
        labels = sorted(self.cells, key=lambda label: sections.index(label.section))
        return [(label, [self.cells[label].get(column, "") for column in self.columns]) for label in labels]
