"""Lays a chart out in percent of its frame, so that the page can stretch it and keep its text as text."""

from dataclasses import dataclass
from math import ceil, floor, log10

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.presentation.chart import Axis, Chart, Mark
from itrplatform.presentation.formatting import format_number

_MOST_STEPS = 6
_MARGIN = 0.05


@dataclass(frozen=True)
class Scale:
    start: float
    """The value at the left, or at the top."""
    end: float
    ticks: dict[float, str]

    @classmethod
    def of(cls, axis: Axis, values: Floats, upward: bool) -> "Scale":
        if axis.categories:
            return cls(-0.5, len(axis.categories) - 0.5, dict(enumerate(axis.categories)))
        low, high = axis.span or _span(values[np.isfinite(values)])
        rough = (high - low) / _MOST_STEPS
        step = next(step for step in 10.0 ** floor(log10(rough)) * np.array([1, 2, 5, 10]) if step >= rough)
        ticks = step * np.arange(ceil(low / step - 1e-9), floor(high / step + 1e-9) + 1)
        scale, suffix = (100, "%") if axis.percent else (1, "")
        labels = {tick: format_number(scale * tick, 10.01 * scale * step) + suffix for tick in ticks.tolist()}
        return cls(high, low, labels) if upward else cls(low, high, labels)

    def place(self, values: Floats | float) -> Floats:
        return np.asarray(100 * (np.asarray(values, float) - self.start) / (self.end - self.start)).round(2)


@dataclass(frozen=True)
class Drawing:
    chart: Chart
    x: Scale
    y: Scale

    @classmethod
    def of(cls, chart: Chart) -> "Drawing":
        x = np.concatenate([chart.x_guides, *(mark.points[:, 0] for mark in chart.marks)])
        y = np.concatenate([chart.y_guides, *(mark.points[:, 1] for mark in chart.marks)])
        return cls(chart, Scale.of(chart.x, x, upward=False), Scale.of(chart.y, y, upward=True))

    def runs(self, mark: Mark) -> list[list[list[float]]]:
        return [
            np.column_stack([self.x.place(path[:, 0]), self.y.place(path[:, 1])]).tolist()
            for path in mark.paths
        ]

    def path(self, mark: Mark) -> str:
        return "".join("M" + " ".join(f"{x:g},{y:g}" for x, y in run) for run in self.runs(mark))


def _span(values: Floats) -> tuple[float, float]:
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    size = max(abs(low), abs(high))
    margin = max(_MARGIN * (high - low), 1e-5 * size) or 1.0
    return low - margin, high + margin
