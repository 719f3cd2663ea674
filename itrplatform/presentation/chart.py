"""A chart as plain geometry, which the report lays out as HTML and `Result.plot` draws with Matplotlib."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from itrplatform.arrays import Floats

GREY = "#7a8491"
"""The color of reference values."""
PALE = "#c5cbd3"
"""The color of the control."""
COLORS = ("#1769aa", "#e08e0b", "#11896b", "#c4568f", "#56b4e9", "#c94f16", "#6f58b0", "#8a7a1e")
"""The colors of data series."""

_HALF_BAR_HEIGHT = 0.34


@dataclass(frozen=True)
class Axis:
    """One axis of a `Chart`.

    Attributes
    ----------
    label
        The axis title, with the unit.
    categories
        Labels at 0, 1, 2 and so on; on the y axis, from the top down. Empty for a numeric axis.
    percent
        Whether ticks are formatted as percentages.
    span
        The range; by default that of the marks.
    annotations
        For categories on the y axis, the text at the end of each row.
    """

    label: str = ""
    categories: tuple[str, ...] = ()
    percent: bool = False
    span: tuple[float, float] | None = None
    annotations: tuple[str, ...] = ()


@dataclass(frozen=True)
class Mark:
    """Points, or the lines or polygons through them.

    Attributes
    ----------
    kind
        How the points are drawn.
    x
        The x coordinates. A NaN ends one line or polygon and starts the next.
    y
        The y coordinates.
    color
        A CSS color.
    label
        The legend entry, if any.
    opacity
        From 0 to 1.
    """

    kind: Literal["dots", "rings", "line", "dashes", "area"]
    x: ArrayLike
    y: ArrayLike
    color: str = COLORS[0]
    label: str = ""
    opacity: float = 1.0

    @classmethod
    def from_segments(
        cls, x: tuple[ArrayLike, ArrayLike], y: tuple[ArrayLike, ArrayLike], color: str = COLORS[0]
    ) -> Self:
        """Return separate line segments.

        Parameters
        ----------
        x
            The x coordinates of the starts and of the ends.
        y
            The y coordinates of the starts and of the ends.
        color
            A CSS color.
        """
        return cls("line", _interleave(*x), _interleave(*y), color)

    @classmethod
    def from_rectangles(
        cls,
        x: tuple[ArrayLike, ArrayLike],
        y: tuple[ArrayLike, ArrayLike],
        color: str = COLORS[0],
        label: str = "",
    ) -> Self:
        """Return filled rectangles.

        Parameters
        ----------
        x
            The left and the right edges.
        y
            The bottom and the top edges.
        color
            A CSS color.
        label
            The legend entry, if any.
        """
        left, right, bottom, top = np.broadcast_arrays(*x, *y)
        return cls(
            "area", _interleave(left, right, right, left), _interleave(bottom, bottom, top, top), color, label
        )

    @classmethod
    def from_bars(cls, left: ArrayLike, right: ArrayLike, color: str = COLORS[0], label: str = "") -> Self:
        """Return one horizontal bar for each category of the y axis.

        Parameters
        ----------
        left
            Where the bars start.
        right
            Where each bar ends.
        color
            A CSS color.
        label
            The legend entry, if any.
        """
        y = np.arange(np.size(right))
        return cls.from_rectangles((left, right), (y - _HALF_BAR_HEIGHT, y + _HALF_BAR_HEIGHT), color, label)

    @property
    def points(self) -> Floats:
        """The x and y coordinates, with a row for each point."""
        return np.column_stack([np.asarray(self.x, float), np.asarray(self.y, float)])

    @property
    def paths(self) -> list[Floats]:
        """The `points` of each line or polygon."""
        points = self.points
        is_finite = np.isfinite(points).all(axis=1)
        edges = np.flatnonzero(np.diff(np.r_[False, is_finite, False]))
        return [points[start:end] for start, end in edges.reshape(-1, 2)]


@dataclass(frozen=True)
class Chart:
    """A figure of the report.

    Attributes
    ----------
    title
        The heading.
    caption
        How to read the chart.
    x
        The horizontal axis.
    y
        The vertical axis.
    marks
        What is drawn.
    x_guides
        Where reference lines, such as zero, cross the x axis.
    y_guides
        Where they cross the y axis.
    """

    title: str
    caption: str
    x: Axis
    y: Axis
    marks: list[Mark]
    x_guides: tuple[float, ...] = ()
    y_guides: tuple[float, ...] = ()


def build_interval_marks(rows: pd.DataFrame, highlighted: ArrayLike) -> list[Mark]:
    """Return a dot and a line for each of `rows`, in color where `highlighted`."""
    is_highlighted = np.asarray(highlighted, bool)
    marks = []
    for is_selected, color in ((~is_highlighted, GREY), (is_highlighted, COLORS[0])):
        y = np.flatnonzero(is_selected)
        selected = rows[is_selected]
        marks.append(Mark.from_segments((selected.ci_low, selected.ci_high), (y, y), color))
        marks.append(Mark("dots", selected.estimate, y, color))
    return marks


def _interleave(*corners: ArrayLike) -> Floats:
    """Return one coordinate of many paths, given that coordinate for each corner in turn."""
    return np.column_stack(
        np.broadcast_arrays(*(np.asarray(each, float) for each in corners), np.nan)
    ).ravel()
