"""The charts that belong to no metric. Each raises an `ItrError` if the result has no data for it."""

import numpy as np

from itrplatform.evaluation.findings import at_budget
from itrplatform.presentation.chart import GREY, Axis, Chart, Mark, build_interval_marks
from itrplatform.presentation.formatting import format_arm, format_budget, format_interval
from itrplatform.report.report_data import ReportData, require_rows, to_records

_MAX_FEATURES = 10
_MIN_IMPORTANCE_Z_SCORE = 2.5
"""Of twenty features without an effect, one exceeds this about one time in ten."""


def build_gains_chart(data: ReportData, budget: float | str | None = None) -> Chart:
    """Return each policy's gain over its closest constant policy, as the summary table shows it."""
    findings = data.result.findings
    gains = findings.gains_at(budget)
    gains = require_rows(gains[gains.policy.isin(data.policies)], "gain at that budget")
    bounds = at_budget(findings.bounds, budget).rename(columns={"versus": "arm"})
    closest = gains[["policy", "arm", "estimate"]].merge(bounds, "left", ["policy", "arm", "estimate"])
    gains = closest[["policy", "arm", "estimate", "ci_low", "ci_high"]].fillna(gains.reset_index(drop=True))
    verdict = findings.verdict.at(budget)
    arm = data.context.best_arms.get(budget, gains.arm.iloc[0])
    if arm is None:
        title = "Gain over the best other policy"
        comparator = "the policies that it was tested against"
    else:
        title = (
            "Gain over the best one-for-all choice"
            if budget is None
            else f"Gain at budget {format_budget(budget)}"
        )
        comparator = (
            f"giving everyone {format_arm(arm)}" if budget is None else f"giving {format_arm(arm)} at random"
        )
    annotations = (format_interval(row.estimate, row.ci_low, row.ci_high) for row in to_records(gains))
    finding = "The policy in color is" if verdict.personalize else "No policy is"
    return Chart(
        title,
        f"{finding} shown to beat {comparator}. The lines are {data.context.level} intervals.",
        Axis(f"Gain in {data.outcome.utility_label} per unit"),
        Axis(categories=tuple(gains.policy), annotations=tuple(annotations)),
        build_interval_marks(gains, (gains.policy == verdict.policy) & verdict.personalize),
        x_guides=(0,),
    )


def build_budget_curve(data: ReportData, policy: str) -> Chart:
    curves = data.result.findings.curves
    curve = require_rows(
        curves[curves.policy == policy], f"budget curve for {policy!r}, which ranks no units"
    )
    shares = curve.budget.to_numpy(float)
    band = np.r_[curve.band_low.fillna(curve.estimate), curve.band_high.fillna(curve.estimate)[::-1]]
    side = "below" if data.outcome.minimize else "above"
    return Chart(
        f"Value by budget, for {policy!r}",
        f"The further the curve lies {side} the dashes, the more targeting beats chance; "
        "it turns flat where nobody else is worth treating.",
        Axis("Most that may be treated", percent=True, span=(0, 1)),
        Axis(f"Mean {data.outcome.utility_label}"),
        [
            Mark("line", shares, curve.estimate, label="Best first"),
            Mark("dashes", shares, curve.random, GREY, "At random"),
            Mark(
                "area",
                np.r_[shares, shares[::-1]],
                band,
                label=f"Joint {data.context.level} band",
                opacity=0.16,
            ),
        ],
        x_guides=tuple(budget for budget in data.budgets if not isinstance(budget, str)),
    )


def build_importance_chart(data: ReportData, policy: str, stage: int = 0) -> Chart:
    rows = data.result.drivers.importance
    rows = rows[(rows.policy == policy) & (rows.stage == stage) & (rows.reassigned > 0)]
    rows = rows[rows.importance > _MIN_IMPORTANCE_Z_SCORE * rows.std_error.fillna(0)]
    rows = require_rows(rows, f"feature that is shown to drive {policy!r}")
    omitted = f" The first {_MAX_FEATURES} of {len(rows)} are shown." if len(rows) > _MAX_FEATURES else ""
    rows = rows.head(_MAX_FEATURES)
    return Chart(
        f"What drives {policy!r}{data.context.format_stage_suffix(stage)}",
        "The further a bar reaches right, the more the policy loses when that feature is shuffled. "
        f"Features whose loss could be noise are left out.{omitted}",
        Axis(
            f"{'Predicted' if len(data.stages) > 1 else 'Held-out'} loss "
            f"in {data.outcome.utility_label} per unit"
        ),
        Axis(categories=tuple(rows.feature)),
        [Mark.from_bars(0, rows.importance)],
        x_guides=(0,),
    )
