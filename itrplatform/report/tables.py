"""The tables that belong to no single metric. Each has no cells if the result has no data for it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.evaluation.findings import at_budget
from itrplatform.presentation.formatting import (
    format_arm,
    format_budget,
    format_number,
    format_p_value,
    format_percent,
)
from itrplatform.presentation.table import RowLabel, Table
from itrplatform.report.report_data import MAX_SHOWN, ReportData, to_records

_MAX_PROFILE_ROWS = 10
_DATE_LEVEL = "days since 1970"
_CHECK_FORMATS = {
    "sample_ratio": ("Units, observed over expected", "{:.3f}"),
    "predictability": ("Predictable from features (AUC)", "{:.2f}"),
    "effective_size": ("Effective number of units", "{:,.0f}"),
    "clipped_share": ("Units with a clipped propensity", "{:.1%}"),
    "clipped_weight": ("Weight removed by clipping", "{:z.1%}"),
}


def build_policy_table(data: ReportData) -> Table:
    """Return the summary of every metric, with a column for each policy."""
    cells: dict[RowLabel, dict[str, str]] = defaultdict(dict)
    for cell in data.summary_cells:
        if cell.policy is not None:
            cells[cell.label][cell.policy] = cell.text
    scope = " Rows under no heading are with no budget." if data.budgets and data.budget is None else ""
    caption = f"{data.units_sentence} Each comes from units that the policy did not learn from.{scope}"
    return Table("Each policy", caption, data.policies, cells)


def build_study_table(data: ReportData) -> Table:
    """Return the summary of the metrics that belong to no policy, such as the average effects."""
    cells = {cell.label: {"": cell.text} for cell in data.summary_cells if cell.policy is None}
    caption = f"Averages before costs, with {data.context.level} intervals and no adjustment for selection."
    return Table("Without personalizing", caption, [""], cells)


def build_comparison_table(data: ReportData) -> Table:
    rows = data.result.findings.comparisons
    # A gain over a baseline is already in the summary of each policy.
    table = data.result.findings.table
    baselines = table.versus[table.arm.isna() & table.metric.isin(rows.metric)]
    rows = rows[rows.versus.isin(data.policies) & ~rows.versus.isin(baselines)]
    # The winner of a test of two policies has its gain in the verdict.
    rows = rows[(rows.outcome != data.outcome.column) | (not data.result.findings.plans.empty)]
    cells = {}
    for budget, best in data.context.best_policies.items():
        for row in to_records(at_budget(rows[rows.policy == best], budget)):
            view = data.get_view(row.metric)
            label = view.label_row(row, data.context) or RowLabel("", "")
            cells[label._replace(name=f"{row.policy} over {row.versus}")] = {"Gain": view.format_row(row)}
    caption = (
        "The policies are compared on the same units; an interval that spans zero cannot tell them apart."
    )
    return Table("The best policy against the others", caption, ["Gain"], cells)


def build_profile_table(data: ReportData, policy: str, stage: int) -> Table:
    """The most important features come first; of a category, the levels that differ most between arms."""
    rows = data.result.drivers.profile
    rows = at_budget(rows[(rows.policy == policy) & (rows.stage == stage)], data.budget)
    all_arms = list(rows.arm.unique())
    arms = all_arms[: MAX_SHOWN["arms"]]
    importance = data.result.drivers.importance
    important = importance[(importance.policy == policy) & (importance.stage == stage)].feature
    features = list(dict.fromkeys([*important, *rows.feature.unique()]))[:_MAX_PROFILE_ROWS]
    means: dict[str, dict[Any, dict[Any, float]]] = {feature: {} for feature in features}
    for row in to_records(rows[rows.feature.isin(features)]):
        level = None if pd.isna(row.level) else row.level
        means[row.feature].setdefault(level, {None: row.overall})[row.arm] = row.value
    columns = [*map(format_arm, arms), "All units"]
    cells = {}
    for feature, by_level in means.items() if len(arms) > 1 else ():
        levels = sorted(by_level, key=lambda level: -np.ptp(list(by_level[level].values())))
        for level in levels[: 1 if len(by_level) == 2 else 2]:
            texts = _format_means([by_level[level].get(arm, np.nan) for arm in (*arms, None)], level)
            name = feature if level in (None, _DATE_LEVEL) else f"{feature}: {level}"
            cells[RowLabel("", name)] = dict(zip(columns, texts, strict=True))
    budget = "" if data.budget is None else f" at budget {format_budget(data.budget)}"
    return Table(
        f"Who gets each arm under {policy!r}{budget}{data.context.format_stage_suffix(stage)}",
        "Means and shares of the main features, by the arm that the deployed policy would give."
        + _describe_omitted_arms(len(all_arms)),
        columns,
        dict(list(cells.items())[:_MAX_PROFILE_ROWS]),
    )


def build_checks_table(data: ReportData, stage: int) -> Table:
    rows = data.result.diagnostics.checks
    rows = rows[rows.stage == stage].dropna(subset="value")
    cells: dict[RowLabel, dict[str, str]] = defaultdict(dict)
    for check, (name, number_format) in _CHECK_FORMATS.items():
        selected = rows[rows.check == check]
        if check.startswith("clipped") and not data.is_observational and selected.value.max() < 1e-9:
            continue
        for row in to_records(selected):
            p_value = "" if pd.isna(row.p_value) else f" [{format_p_value(row.p_value)}]"
            cells[RowLabel("", name)][format_arm(row.arm)] = number_format.format(row.value) + p_value
    arms = data.result.about["arms"][stage]
    caption = "Fewer effective units mean wider intervals."
    if not data.is_observational:
        caption += " Under randomization, features do not predict the arm: the AUC is near 0.5."
    return Table(
        f"Checks by arm{data.context.format_stage_suffix(stage)}",
        caption + _describe_omitted_arms(len(arms)),
        list(map(format_arm, arms[: MAX_SHOWN["arms"]])),
        cells,
    )


def list_settings(data: ReportData) -> Iterator[tuple[str, str]]:
    """Yield the name and value of everything that is needed to repeat the run."""
    result = data.result
    facts = {
        **result.settings,
        "features read as": result.about.get("features"),
        "fingerprint": result.about["fingerprint"],
        "versions": result.about["versions"],
        "run": result.run_id,
    }
    for name, value in facts.items():
        if value is not None:
            yield (
                name,
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str),
            )


def _describe_omitted_arms(arm_count: int) -> str:
    shown_count = MAX_SHOWN["arms"]
    return f" The first {shown_count} of {arm_count} arms are shown." if arm_count > shown_count else ""


def _format_means(values: list[float], level: str | None) -> list[str]:
    if level == _DATE_LEVEL:
        return ["" if np.isnan(days) else str(date(1970, 1, 1) + timedelta(days)) for days in values]
    if level is not None:
        return list(map(format_percent, values))
    return [format_number(value, np.nanmax(np.abs(values)) / 10) for value in values]
