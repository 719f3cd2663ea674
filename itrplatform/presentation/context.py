"""What a metric's view knows about the result that it is part of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from itrplatform.arrays import Label
from itrplatform.presentation.outcomes import OutcomeWording


@dataclass(frozen=True)
class ReportContext:
    """The study and the recommendation, as a `MetricView` needs them.

    Attributes
    ----------
    table
        The result's table, with the column `keys`.
    titles
        Each metric's title, by name.
    outcome
        The unit and wording of the study's outcome.
    confidence
        The level of the intervals.
    arms
        The arms, or fixed sequences, that the report shows, the control first.
    arms_by_stage
        All arms of each stage.
    stage_names
        Each stage's name. Empty for a single decision.
    policies
        The policies that the report shows.
    best_policies
        The policy with the largest lower bound, by budget label. None is no budget.
    best_arms
        The arm of the constant policy that is hardest to beat, by budget label.
    budget
        The label of the recommendation's budget.
    in_sample_policies
        The policies whose deployed rule was fitted on the evaluated units.
    """

    table: pd.DataFrame
    titles: Mapping[str, str]
    outcome: OutcomeWording
    confidence: float
    arms: Sequence[Label]
    arms_by_stage: Sequence[Sequence[Label]]
    stage_names: Sequence[str]
    policies: Sequence[str]
    best_policies: Mapping[float | str | None, str]
    best_arms: Mapping[float | str | None, Label | None]
    budget: float | str | None
    in_sample_policies: Sequence[str]

    @property
    def level(self) -> str:
        """The `confidence` as a percentage."""
        return f"{100 * self.confidence:g}%"

    def select_rows(self, metric: str, budget: float | str | None = None) -> pd.DataFrame:
        """Return the rows of one metric on the study's outcome.

        Parameters
        ----------
        metric
            The metric's name.
        budget
            A budget's label; by default the rows without a budget.
        """
        rows = self.table[self.table.metric == metric]
        rows = rows[rows.outcome.isna() | (rows.outcome == self.outcome.column)]
        return rows[rows.budget.isna() if budget is None else rows.budget == budget]

    def is_guardrail(self, row: Any) -> bool:
        """Return whether a row is about a guardrail.

        Parameters
        ----------
        row
            A row of `table`, with the columns as attributes.
        """
        return bool(pd.notna(row.outcome) and row.outcome != self.outcome.column)

    def format_stage_suffix(self, stage: int) -> str:
        """Return the text to append to a title, which is empty for a single decision.

        Parameters
        ----------
        stage
            The stage's index.
        """
        return f", stage {stage} ({self.stage_names[stage]})" if self.stage_names else ""
