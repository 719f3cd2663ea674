"""What each plan is worth to the study's population."""

from math import floor, log10
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import at_budget
from itrplatform.presentation.formatting import (
    compute_precision,
    format_budget,
    format_interval,
    format_number,
    format_percent,
)
from itrplatform.presentation.table import RowLabel, Table
from itrplatform.report.report_data import ReportData, to_records

_MAX_PLANS = 16


def select_plans(data: ReportData) -> pd.DataFrame:
    """Return the rows of `Findings.plans` with their display names, the recommendation's first."""
    plans = data.result.findings.plans
    policy_name = data.result.recommendation.policy_name
    if policy_name is None:
        plans = plans[plans.kind != "action"]
    recommended = at_budget(plans[plans.plan == policy_name], data.budget)
    plans = pd.concat([recommended, plans[plans.kind != "gated"]])
    names = [
        row.plan if row.budget is None else f"{row.plan}, budget {format_budget(row.budget)}"
        for row in to_records(plans)
    ]
    return plans.assign(plan=names).drop_duplicates("plan").reset_index(drop=True)


def compute_impact(data: ReportData) -> pd.DataFrame:
    """See `Result.impact`."""
    if data.result.findings.plans.empty:
        raise ItrError(
            "This result has no plans: it compares policies only with each other, or is in format 1."
        )
    plans = select_plans(data)
    totals = plans[["treated", "spend", "estimate", "ci_low", "ci_high"]] * (data.population or np.nan)
    table = pd.concat(
        [plans[["plan"]], totals.rename(columns={"estimate": "gain"}), plans[["lift", "outcome"]]], axis=1
    )
    return table.assign(gain_per_unit=plans.estimate)


def build_plans_table(data: ReportData) -> Table:
    """Return the formatted plans. The table is empty if the recommendation is withheld."""
    recommendation = data.result.recommendation
    plans = [] if recommendation.status == "withheld" else to_records(select_plans(data))
    cells = {
        RowLabel("", row.plan): {
            "Treated": format_treated(data, row),
            "Spend": format_money(data, row.spend * (data.population or 1)),
            "Gain over the control": format_gain(data, row),
            "Lift": "" if np.isnan(row.lift) else f"{row.lift:+z.1%}",
        }
        for row in plans[:_MAX_PLANS]
    }
    columns = ["Treated", "Gain over the control"]
    if any(row.spend for row in plans):
        columns.insert(1, "Spend")
    if any(each["Lift"] for each in cells.values()):
        columns.append("Lift")
    scope = f"Totals for {data.population:,} units" if data.population else "Means per unit"
    status = "is recommended" if recommendation.is_approved else "failed its gate"
    caption = f"{scope}, with {data.context.level} intervals. The first {status}."
    if len(plans) > _MAX_PLANS:
        caption += f" The first {_MAX_PLANS} of {len(plans)} plans are shown; result.impact() has them all."
    return Table("What each plan is worth", caption, columns, cells)


def format_treated(data: ReportData, plan: Any) -> str:
    return f"{plan.treated * data.population:,.0f}" if data.population else format_percent(plan.treated)


def format_gain(data: ReportData, plan: Any) -> str:
    """Format a plan's gain over the control: the population's total, or else the mean per unit."""
    if data.population is None:
        return format_interval(plan.estimate, plan.ci_low, plan.ci_high)
    margin = data.population * (plan.ci_high - plan.ci_low) / 2
    texts = []
    for per_unit in (plan.estimate, plan.ci_low, plan.ci_high):
        total = data.population * per_unit
        precision = compute_precision(total, margin)
        rounded = round(total, 1 - floor(log10(precision))) if precision else total
        texts.append(format_money(data, rounded, precision))
    return f"{texts[0]} [{texts[1]}, {texts[2]}]" if margin else texts[0]


def format_money(data: ReportData, amount: float, margin: float = 0.0) -> str:
    """Format `amount` with the study's currency. Without a `value`, nothing is measured in money."""
    currency = data.result.settings.get("currency", "") if data.outcome.value else ""
    number = format_number(abs(amount), margin)
    text = f"{number} {currency}" if currency.isalpha() else currency + number
    return f"-{text}" if amount < 0 else text
