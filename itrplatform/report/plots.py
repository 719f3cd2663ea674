"""The report's figures on Matplotlib axes."""

from __future__ import annotations

import re
import textwrap
from typing import TYPE_CHECKING, Any

from itrplatform.arrays import Label
from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import best_policy
from itrplatform.policy.budget import Budget
from itrplatform.presentation.chart import GREY, Chart, Mark
from itrplatform.presentation.formatting import shorten_text
from itrplatform.report import charts, design_charts
from itrplatform.report.report_data import ReportData, ResultView

# Matplotlib is slow to import, so it waits for the first plot.
if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LABEL_LINES = 4
_STYLES: dict[str, dict[str, Any]] = {
    "dots": {"marker": "o", "linestyle": "none"},
    "rings": {"marker": "o", "linestyle": "none", "fillstyle": "none", "markersize": 8},
    "line": {"linewidth": 2},
    "dashes": {"linestyle": "--"},
}


class Plots:
    """Each method draws on `ax`, or on a new pyplot figure, and returns the axes.

    Where no policy is named, the best one is shown.
    """

    def __init__(self, result: ResultView) -> None:
        self._data = ReportData(result)

    def policies(self, budget: object = None, *, ax: Axes | None = None) -> Axes:
        """Each policy's gain over the best one-for-all choice or, at a budget, the best random one.

        Parameters
        ----------
        budget
            One of the run's budgets.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(
            charts.build_gains_chart(self._data, None if budget is None else Budget.of(budget).label), ax
        )

    def average_effects(self, *, ax: Axes | None = None) -> Axes:
        """Each arm's, or fixed sequence's, average effect over the control.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("ate")[0], ax)

    def budget_curve(self, policy: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The value by budget, with its simultaneous band and the random baseline.

        Parameters
        ----------
        policy
            A policy's name; by default the best one.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(charts.build_budget_curve(self._data, self._policy(policy)), ax)

    def gates(self, policy: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The average effect in each quantile group of the score.

        Parameters
        ----------
        policy
            A policy's name; by default the best one.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("gates", self._policy(policy))[0], ax)

    def assignments(self, *, stage: int = 0, ax: Axes | None = None) -> Axes:
        """The share of units that each policy gives each arm.

        Parameters
        ----------
        stage
            Which decision, from 0.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        best_policy(self._data.result.findings.verdict)  # raises for a readout
        return draw(self._build_metric_charts("share")[self._stage(stage)], ax)

    def importance(self, policy: str | None = None, *, stage: int = 0, ax: Axes | None = None) -> Axes:
        """What the policy loses when each feature is shuffled.

        Parameters
        ----------
        policy
            A policy's name; by default the best one.
        stage
            Which decision, from 0.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(charts.build_importance_chart(self._data, self._policy(policy), self._stage(stage)), ax)

    def segments(self, *, ax: Axes | None = None) -> Axes:
        """A forest plot of the effect in each group of the run's `segments`.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("segment_effect")[0], ax)

    def moderators(self, policy: str | None = None, *, ax: Axes | None = None) -> Axes:
        """How much each feature changes the effect.

        Parameters
        ----------
        policy
            A policy's name; by default the one whose effects explain most.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("moderator", policy and self._policy(policy))[0], ax)

    def projection(self, *, ax: Axes | None = None) -> Axes:
        """The slopes of the run's `projection`.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("projection")[0], ax)

    def gates_means(self, policy: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The means of the `projection`'s features in each quantile group of the score.

        Parameters
        ----------
        policy
            A policy's name; by default the best one.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("gates_mean", self._policy(policy))[0], ax)

    def leaves(self, policy: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The effect in each leaf of a policy tree.

        Parameters
        ----------
        policy
            A policy's name; by default the best one.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("leaf_effect", self._policy(policy))[0], ax)

    def sensitivity(self, *, ax: Axes | None = None) -> Axes:
        """The strengths of a hidden confounder that could erase each estimate, beside a measured one's.

        Parameters
        ----------
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(self._build_metric_charts("sensitivity")[0], ax)

    def overlap(self, arm: Label | None = None, *, stage: int = 0, ax: Axes | None = None) -> Axes:
        """An arm's propensity among those who got it and those who did not.

        Parameters
        ----------
        arm
            The arm to show.
        stage
            Which decision, from 0.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(design_charts.build_overlap_chart(self._data, self._stage(stage), arm), ax)

    def balance(self, *, stage: int = 0, ax: Axes | None = None) -> Axes:
        """Standardized differences from the control, before and after weighting.

        Parameters
        ----------
        stage
            Which decision, from 0.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        return draw(design_charts.build_balance_chart(self._data, self._stage(stage)), ax)

    def metric(self, name: str, policy: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The first chart of any metric, including a plugin's.

        Parameters
        ----------
        name
            The metric's name.
        policy
            A policy's name; by default the best one, if the metric has a chart for each policy.
        ax
            The Matplotlib axes to draw on; by default new ones.

        Returns
        -------
        matplotlib.axes.Axes
        """
        rows = self._data.metric_rows.get(name)
        is_by_policy = (
            self._data.get_view(name).section == "policy" and rows is not None and rows.policy.notna().any()
        )
        return draw(
            self._build_metric_charts(name, self._policy(policy) if policy or is_by_policy else None)[0], ax
        )

    def _build_metric_charts(self, metric: str, policy: str | None = None) -> list[Chart]:
        rows = self._data.metric_rows.get(metric, self._data.context.table[:0])
        rows = rows if policy is None else rows[rows.policy == policy]
        built = [] if rows.empty else self._data.get_view(metric).build_charts(rows, self._data.context)
        if not built:
            scope = "" if policy is None else f" for {policy!r}"
            raise ItrError(
                f"This result has no chart of `{metric}`{scope}. The run may need `metrics`, `segments` or "
                "`projection`; print(result) shows what it has."
            )
        return built

    def _policy(self, name: str | None) -> str:
        names = self._data.result.findings.table.policy.dropna().unique()
        if name is not None and name not in names:
            raise ItrError.unknown("policy", name, names)
        return best_policy(self._data.result.findings.verdict) if name is None else name

    def _stage(self, stage: int) -> int:
        if stage not in self._data.stages:
            raise ItrError(f"The study has no stage {stage!r}. Choose from 0 to {self._data.stages[-1]}.")
        return stage


def draw(chart: Chart, ax: Axes | None) -> Axes:
    from matplotlib.ticker import PercentFormatter

    if ax is None:
        from matplotlib import pyplot

        line_count = max((_literal(name, 36).count("\n") + 1 for name in chart.y.categories), default=0)
        height = 1.8 + (0.12 + 0.18 * line_count) * len(chart.y.categories) if line_count else 4.2
        ax = pyplot.figure(figsize=(7, height), layout="constrained").add_subplot()
    for guides, draw_guide in ((chart.x_guides, ax.axvline), (chart.y_guides, ax.axhline)):
        for guide in guides:
            draw_guide(guide, color=GREY, linewidth=0.8, linestyle=":" if guide else "-")
    for mark in chart.marks:
        _draw_mark(mark, ax)
    ax.locator_params(nbins=6)
    for axis, drawn, limit in ((chart.x, ax.xaxis, ax.set_xlim), (chart.y, ax.yaxis, ax.set_ylim)):
        drawn.set_label_text(_literal(axis.label, 70))
        if axis.percent:
            drawn.set_major_formatter(PercentFormatter(1))
        if axis.span:
            limit(*axis.span)
        if axis.categories:
            drawn.set_ticks(range(len(axis.categories)), [_literal(name, 36) for name in axis.categories])
            limit(*sorted((-0.5, len(axis.categories) - 0.5), reverse=axis is chart.y))
    if chart.y.annotations:
        figures = ax.secondary_yaxis("right")
        figures.set_ticks(range(len(chart.y.annotations)), chart.y.annotations)
        figures.tick_params(length=0, labelcolor=GREY)
        figures.spines["right"].set_visible(False)
    ax.set_title(_literal(chart.title, 70), loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    if any(mark.label for mark in chart.marks):
        # Rows of bars or dots leave no empty corner.
        beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if chart.y.categories else {}
        ax.legend(frameon=False, **beside)
    return ax


def _draw_mark(mark: Mark, ax: Axes) -> None:
    from matplotlib.collections import PolyCollection

    look: dict[str, Any] = {"color": mark.color, "alpha": mark.opacity, "label": _literal(mark.label, 36)}
    if mark.kind == "area":
        shapes = PolyCollection([shape.tolist() for shape in mark.paths], linewidth=0, **look)
        ax.add_collection(shapes)
        ax.autoscale_view()
    else:
        ax.plot(*mark.points.T, **_STYLES[mark.kind], **look)


def _literal(text: str, width: int) -> str:
    """Wrap and escape `text`. Matplotlib parses `$...$` as mathematics, and hides labels like `_x`."""
    wrapped = textwrap.fill(shorten_text(text, _MAX_LABEL_LINES * width), width)
    return re.sub("^_", " _", wrapped).replace("$", r"\$")
