"""How a metric's rows appear in the terminal, the HTML report and the plots."""

from collections.abc import Sequence
from typing import Any, Literal

import pandas as pd

from itrplatform.presentation.chart import Axis, Chart, build_interval_marks
from itrplatform.presentation.context import ReportContext
from itrplatform.presentation.formatting import (
    format_arm,
    format_budget,
    format_interval,
    format_number,
    format_p_value,
)
from itrplatform.presentation.table import RowLabel, Table

_MAX_CHART_ROWS = 40


class MetricView:
    """Lists a metric's rows in the summary tables, and draws a forest plot of any rows that have a `group`.

    Subclass it to change either, and assign an instance to the metric's `view`. A `row` has the columns of
    the result's table as attributes, and `keys`.

    Attributes
    ----------
    section
        Where the report puts the charts and tables. In "policy" they are built once for each policy.
    """

    section: Literal["overview", "heterogeneity", "policy", "design"] = "policy"

    def label_row(self, row: Any, context: ReportContext) -> RowLabel | None:
        """Return the row's label in the summary tables, or None to omit it there.

        Parameters
        ----------
        row
            One of the metric's rows.
        context
            The study and the recommendation.
        """
        sections = []
        if pd.notna(row.budget):
            sections.append(f"Budget {format_budget(row.budget)}")
        elif pd.notna(row.policy) and context.budget is not None:
            sections.append("No budget, for comparison")
        if pd.notna(row.stage) and context.stage_names:
            sections.append(f"Stage {row.stage} ({context.stage_names[row.stage]})")
        if context.is_guardrail(row):
            sections.append(f"Guardrail {row.outcome}")
        return RowLabel(" / ".join(sections), self.name_row(row, context))

    def name_row(self, row: Any, context: ReportContext) -> str:
        """Return what the row measures, apart from its policy, budget, stage and outcome.

        Parameters
        ----------
        row
            One of the metric's rows.
        context
            The study and the recommendation.
        """
        name = context.titles[row.metric]
        if pd.notna(row.group):
            name += f" ({row.group})"
        if pd.notna(row.arm):
            name += f", {format_arm(row.arm)}"
        if pd.notna(row.versus):
            name += f" over {format_arm(row.versus)}"
        return name

    def format_row(self, row: Any) -> str:
        """Return the row's estimate with its interval, or the p-value of a test.

        Parameters
        ----------
        row
            One of the metric's rows.
        """
        if pd.notna(row.ci_low):
            return format_interval(row.estimate, row.ci_low, row.ci_high)
        return format_p_value(row.p_value) or format_number(row.estimate)

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        """Return the metric's charts.

        Parameters
        ----------
        rows
            The metric's rows on the study's outcome, at every budget. There is at least one.
        context
            The study and the recommendation.
        """
        has_budget = rows.budget == context.budget
        rows = rows[has_budget if has_budget.any() else rows.budget.isna()]
        rows = rows[rows.group.notna() & rows.ci_low.notna()]
        if len(rows) < 2:
            return []
        title = context.titles[rows.metric.iloc[0]]
        return [self.build_forest_plot(rows, title, f"The intervals are at {context.level}.", title)]

    def build_tables(self, rows: pd.DataFrame, context: ReportContext) -> list[Table]:
        """Return the metric's tables, besides its rows in the summary tables.

        Parameters
        ----------
        rows
            The metric's rows on the study's outcome, at every budget. There is at least one.
        context
            The study and the recommendation.
        """
        return []

    def summarize_rows(self, rows: pd.DataFrame, context: ReportContext) -> list[str]:
        """Return sentences to print after the verdict.

        Parameters
        ----------
        rows
            The metric's rows on the study's outcome, for every policy and budget. There is at least one.
        context
            The study and the recommendation.
        """
        return []

    def build_forest_plot(
        self, rows: pd.DataFrame, title: str, caption: str, x_label: str, guides: Sequence[float] = ()
    ) -> Chart:
        """Return a chart with each row's estimate and interval, labelled by its group, arm and stage.

        Parameters
        ----------
        rows
            The rows to draw. Beyond 40, the caption states how many are omitted.
        title
            The heading.
        caption
            How to read the chart.
        x_label
            The title of the x axis.
        guides
            Reference values besides zero.
        """
        if len(rows) > _MAX_CHART_ROWS:
            caption += f" The first {_MAX_CHART_ROWS} of {len(rows):,} are shown."
        has_stages = rows.stage.nunique() > 1
        has_arms = rows.arm.nunique() > 1 or rows.group.isna().all()
        rows = rows.head(_MAX_CHART_ROWS)
        labels = []
        for row in list[Any](rows.itertuples()):
            parts = [f"Stage {row.stage}"] if has_stages else []
            parts += [format_arm(row.arm)] if has_arms else []
            parts += [str(row.group)] if pd.notna(row.group) else []
            labels.append(": ".join(parts))
        return Chart(
            title,
            caption,
            Axis(x_label),
            Axis(categories=tuple(labels), annotations=tuple(map(self.format_row, rows.itertuples()))),
            build_interval_marks(rows, (rows.ci_low > 0) | (rows.ci_high < 0)),
            x_guides=(0, *guides),
        )
