"""How effects by score group, segment, leaf and feature appear in reports."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.presentation import (
    COLORS,
    Axis,
    Chart,
    Mark,
    MetricView,
    ReportContext,
    RowLabel,
    Table,
    format_arm,
    format_number,
    format_p_value,
    format_percent,
)
from itrplatform_metrics.views import UnlistedView

_MAX_TABLE_ROWS = 40
_MAX_MODERATORS = 8
_MAX_GROUP_LABELS = 10
_GROUP_AXIS_LABEL = "Group, from the lowest scores to the highest"


class GatesView(UnlistedView):
    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        x = np.arange(len(rows))
        step = ceil(len(rows) / _MAX_GROUP_LABELS)
        labels = tuple("" if index % step else str(group) for index, group in enumerate(rows.group))
        direction = " (a reduction)" if context.outcome.minimize else ""
        chart = Chart(
            f"Effect by score group (GATES), for {rows.policy.iloc[0]!r}",
            "Dots that climb from left to right, by more than their intervals, mean that the score finds "
            "the units who gain most.",
            Axis(_GROUP_AXIS_LABEL, labels),
            Axis(f"Effect on {context.outcome.utility_label}{direction}"),
            [Mark.from_segments((x, x), (rows.ci_low, rows.ci_high)), Mark("dots", x, rows.estimate)],
            y_guides=(0,),
        )
        return [chart]


class GatesMeanView(UnlistedView):
    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        """Each term is scaled to its own range, since their units differ."""
        terms = _group_by_term(rows)
        marks = []
        for (term, term_rows), color in zip(terms.items(), COLORS, strict=False):
            means = np.array([row.estimate for row in term_rows])
            ends = np.array([(row.ci_low, row.ci_high) for row in term_rows])
            scale = np.nanmax([*np.abs(ends - means.mean()).ravel(), np.ptp(means) / 2]) or 1.0
            marks.append(Mark("line", np.arange(len(means)), (means - means.mean()) / scale, color, term))
        groups = dict.fromkeys(str(keys["score_group"]) for keys in rows["keys"])
        chart = Chart(
            f"Features by score group, for {rows.policy.iloc[0]!r}",
            "A rising line means that units with higher scores have more of that feature."
            + _describe_limit(len(COLORS), len(terms)),
            Axis(_GROUP_AXIS_LABEL, tuple(groups)),
            Axis("Mean, relative to its range"),
            marks,
            y_guides=(0,),
        )
        return [chart]

    def build_tables(self, rows: pd.DataFrame, context: ReportContext) -> list[Table]:
        terms = _group_by_term(rows)
        cells = {
            RowLabel("", term): {
                f"Group {row.keys['score_group']}": format_number(row.estimate, row.std_error)
                for row in term_rows
            }
            for term, term_rows in list(terms.items())[:_MAX_TABLE_ROWS]
        }
        caption = "Means, from the lowest scores to the highest." + _describe_limit(
            _MAX_TABLE_ROWS, len(terms)
        )
        return [Table("Means by score group", caption, list(next(iter(cells.values()))), cells)]


class ModeratorView(UnlistedView):
    """Shows the policy whose predicted effects explain most."""

    section = "heterogeneity"

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        rows = _select_best_fit(rows).dropna(subset="ci_low")
        if rows.empty:
            return []
        caption = (
            "A feature whose line lies right of zero is shown to change the effect, on held-out units. The "
            f"{context.level} intervals hold for all features at once."
            f"{_describe_limit(_MAX_MODERATORS, len(rows))}"
        )
        x_label = "Held-out fit to the effect that is lost without it"
        chart = self.build_forest_plot(
            rows.head(_MAX_MODERATORS), "Which features change the effect", caption, x_label
        )
        return [replace(chart, y=replace(chart.y, annotations=()))]

    def summarize_rows(self, rows: pd.DataFrame, context: ReportContext) -> list[str]:
        rows = _select_best_fit(rows)
        names = ", ".join(map(repr, rows.group[rows.ci_low > 0]))
        return [f"Which features change the effect? {names or 'None is shown to'}."]


class ProjectionView(MetricView):
    section = "heterogeneity"

    def label_row(self, row: Any, context: ReportContext) -> RowLabel | None:
        return RowLabel(
            f"Linear projection of the effect of {format_arm(row.arm)} against {format_arm(row.versus)}",
            row.group,
        )

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        is_slope = rows["keys"].map(lambda keys: not keys["is_intercept"])
        slopes = rows[is_slope & rows.arm.isin(context.arms)]
        caption = (
            "The change in the effect for one unit of each term, the others held fixed, "
            f"with {context.level} intervals."
        )
        x_label = f"Effect on {context.outcome.label}"
        return [] if slopes.empty else [self.build_forest_plot(slopes, "Linear projection", caption, x_label)]


class LeafEffectView(UnlistedView):
    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        is_in_sample = rows.policy.iloc[0] in context.in_sample_policies
        selection = ", and allow for the tree having picked these leaves" if is_in_sample else ""
        caption = f"The intervals are at {context.level}{selection}."
        rows = rows[rows.arm.isin(context.arms)]
        return [self.build_forest_plot(rows, "Effect by leaf", caption, f"Effect on {context.outcome.label}")]


class SegmentView(UnlistedView):
    """Also shows the segment tests, and the best policy's gain and share in each segment."""

    section = "heterogeneity"

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        averages = context.select_rows("ate").estimate.tolist()
        guides = averages if len(averages) == 1 else []
        caption = f"The {context.level} intervals hold for all groups at once."
        if guides:
            caption += " The dotted line is the average effect."
        rows = rows[rows.arm.isin(context.arms)]
        return [
            self.build_forest_plot(
                rows, "Effect by segment", caption, f"Effect on {context.outcome.label}", guides
            )
        ]

    def build_tables(self, rows: pd.DataFrame, context: ReportContext) -> list[Table]:
        tests = context.select_rows("segment_difference")
        p_values = dict(zip(tests.group, tests.p_value, strict=True))
        groups = list(rows.group.unique())
        policy = context.best_policies[context.budget]
        gains, shares = (
            context.select_rows(metric, context.budget) for metric in ("segment_gain", "segment_share")
        )
        columns: list[tuple[str, pd.DataFrame, Callable[[Any], str]]] = [
            *(
                (f"Effect of {format_arm(arm)}", rows[rows.arm == arm], self.format_row)
                for arm in context.arms
            ),
            (f"Gain of {policy}", gains[gains.policy == policy], self._format_gain),
            ("It treats", shares[shares.policy == policy], lambda row: format_percent(row.estimate)),
        ]
        cells: dict[RowLabel, dict[str, str]] = defaultdict(dict)
        for heading, column_rows, format_cell in columns:
            for row in list[Any](column_rows[column_rows.group.isin(groups[:_MAX_TABLE_ROWS])].itertuples()):
                column = row.keys["column"]
                test = f" (effects differ: {format_p_value(p_values[column])})" if column in p_values else ""
                cells[RowLabel(f"By {column}{test}" if column else "", row.group)][heading] = format_cell(row)
        caption = (
            "Effects are before costs. Gains are over the control and after costs, so one below 0 is harm."
        )
        headings = [heading for heading, column_rows, _ in columns if not column_rows.empty]
        return [
            Table("Each segment", caption + _describe_limit(_MAX_TABLE_ROWS, len(groups)), headings, cells)
        ]

    def _format_gain(self, row: Any) -> str:
        return "left out" if row.estimate == 0 and pd.isna(row.ci_low) else self.format_row(row)


def _group_by_term(rows: pd.DataFrame) -> dict[str, list[Any]]:
    terms = defaultdict(list)
    for row in list[Any](rows.itertuples()):
        terms[row.keys["term"]].append(row)
    return terms


def _select_best_fit(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows.policy == rows.groupby("policy", sort=False).estimate.sum().idxmax()]


def _describe_limit(shown_count: int, count: int) -> str:
    return f" The first {shown_count} of {count:,} are shown." if count > shown_count else ""
