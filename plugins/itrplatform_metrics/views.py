"""How the averages, gains and shares appear in reports."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.presentation import (
    COLORS,
    GREY,
    PALE,
    Axis,
    Chart,
    Mark,
    MetricView,
    ReportContext,
    RowLabel,
    format_arm,
    format_budget,
    format_percent,
)


class UnlistedView(MetricView):
    """For a metric whose rows are too many, or too technical, for the summary tables."""

    def label_row(self, row: Any, context: ReportContext) -> RowLabel | None:
        return None

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        return []


@dataclass
class ByArmView(MetricView):
    """Lists a metric of the whole study by arm, under `heading` and the outcome's name."""

    heading: str

    def label_row(self, row: Any, context: ReportContext) -> RowLabel | None:
        outcome = row.outcome if context.is_guardrail(row) else context.outcome.label
        versus = f" against {format_arm(row.versus)}" if pd.notna(row.versus) else ""
        return RowLabel(f"{self.heading} {outcome}", format_arm(row.arm) + versus)


class AverageEffectView(ByArmView):
    section = "overview"

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        title = f"Average effect against {format_arm(rows.versus.iloc[0])}"
        caption = (
            "Each dot is what giving that choice to everyone would change, before costs and before adjusting "
            f"for selection, with its {context.level} interval."
        )
        return [self.build_forest_plot(rows, title, caption, f"Effect on {context.outcome.label}")]


class LiftView(ByArmView):
    def format_row(self, row: Any) -> str:
        return f"{row.estimate:+z.1%} [{row.ci_low:+z.1%}, {row.ci_high:+z.1%}]"


class ValueView(MetricView):
    def name_row(self, row: Any, context: ReportContext) -> str:
        return "Mean" if context.is_guardrail(row) else super().name_row(row, context)


class GainView(MetricView):
    """Under a budget, only the gain over the best random allocation is listed."""

    def label_row(self, row: Any, context: ReportContext) -> RowLabel | None:
        if pd.notna(row.arm) and pd.notna(row.budget) and row.arm != context.best_arms[row.budget]:
            return None
        return super().label_row(row, context)

    def name_row(self, row: Any, context: ReportContext) -> str:
        if pd.isna(row.arm):
            comparator = str(row.versus)
        else:
            comparator = (
                f"always {format_arm(row.arm)}" if pd.isna(row.budget) else f"{format_arm(row.arm)} at random"
            )
        return f"Change from {comparator}" if context.is_guardrail(row) else f"Gain over {comparator}"

    def format_row(self, row: Any) -> str:
        return "same rule" if row.estimate == 0 and pd.isna(row.ci_low) else super().format_row(row)


class ShareView(MetricView):
    section = "overview"

    def label_row(self, row: Any, context: ReportContext) -> RowLabel | None:
        control = context.arms_by_stage[0 if pd.isna(row.stage) else row.stage][0]
        return None if row.arm == control else super().label_row(row, context)

    def name_row(self, row: Any, context: ReportContext) -> str:
        return f"Share given {format_arm(row.arm)}"

    def format_row(self, row: Any) -> str:
        return format_percent(row.estimate)

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        """Return a chart for each stage, with a bar for each policy and for the best one at each budget."""
        bars = {name: rows[(rows.policy == name) & rows.budget.isna()] for name in context.policies}
        for budget, name in context.best_policies.items():
            if budget is not None and name in context.policies:
                bars[f"{name}, budget {format_budget(budget)}"] = rows[
                    (rows.policy == name) & (rows.budget == budget)
                ]
        return [_build_share_chart(bars, stage, context) for stage in range(len(context.arms_by_stage))]


def _build_share_chart(bars: dict[str, pd.DataFrame], stage: int, context: ReportContext) -> Chart:
    arms = context.arms_by_stage[stage]
    shares = np.zeros((len(bars), len(arms)))
    for index, rows in enumerate(bars.values()):
        selected = rows[rows.stage.isna() | (rows.stage == stage)]
        shares[index, [arms.index(arm) for arm in selected.arm]] = selected.estimate
    common = np.sort(np.argsort(-shares[:, 1:].sum(axis=0), kind="stable")[: len(COLORS)]) + 1
    series = [
        (format_arm(arms[arm]), color, shares[:, arm]) for arm, color in zip(common, COLORS, strict=False)
    ]
    if len(arms) > len(common) + 1:
        series.append(("Other arms", GREY, np.delete(shares, [0, *common], axis=1).sum(axis=1)))
    marks = []
    left = np.zeros(len(bars))
    for label, color, share in [*series, (format_arm(arms[0]), PALE, shares[:, 0])]:
        marks.append(Mark.from_bars(left, left + share, color, label))
        left = left + share
    return Chart(
        f"Who gets what{context.format_stage_suffix(stage)}",
        "Each bar splits the units by the arm that the policy gives them.",
        Axis("Share of units", percent=True, span=(0, 1)),
        Axis(categories=tuple(bars)),
        marks,
    )
