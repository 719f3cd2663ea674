"""How the sensitivity to unmeasured confounding appears in reports."""

import numpy as np
import pandas as pd

from itrplatform.presentation import COLORS, GREY, Axis, Chart, Mark, ReportContext, format_arm
from itrplatform_metrics.views import UnlistedView

_POINT_COUNT = 200


class SensitivityView(UnlistedView):
    """Draws the confounder strengths that erase each average effect and the best policy's gain."""

    section = "design"

    def build_charts(self, rows: pd.DataFrame, context: ReportContext) -> list[Chart]:
        effects = rows[rows.group == "robustness"].head(len(COLORS) - 1)
        robustness = {
            f"Effect of {format_arm(arm)}": value
            for arm, value in zip(effects.arm, effects.estimate, strict=True)
        }
        policy = context.best_policies[context.budget]
        gains = context.select_rows("gain_sensitivity", context.budget)
        gains = gains[(gains.policy == policy) & (gains.group == "robustness")]
        if gains.estimate.min() > 0:
            robustness[f"Gain of {policy}"] = gains.estimate.min()
        strongest = context.select_rows("confounder_strength").head(2)
        shares = strongest.estimate.tolist()
        end = min(max(2.5 * max(robustness.values()), 1.2 * max(shares, default=0), 0.01), 0.99)
        treatment_shares = np.linspace(end / _POINT_COUNT, end, _POINT_COUNT)
        marks = []
        for (label, value), color in zip(robustness.items(), COLORS, strict=False):
            outcome_shares = value**2 / (1 - value) * (1 - treatment_shares) / treatment_shares
            marks.append(
                Mark(
                    "line",
                    treatment_shares,
                    np.where(outcome_shares <= end, outcome_shares, np.nan),
                    color,
                    label,
                )
            )
        if shares:
            outcome_share, treatment_share = shares
            label = f"Measured: {strongest['keys'].iloc[0]['column']}"
            marks.append(Mark("dots", [treatment_share], [outcome_share], GREY, label))
        chart = Chart(
            "How strong a hidden confounder would have to be",
            "A confounder above and right of a curve could erase that estimate. "
            "The dot is the strongest measured one.",
            Axis("Share of the treatment explained", percent=True, span=(0, end)),
            Axis("Share of the outcome", percent=True, span=(0, end)),
            marks,
        )
        return [chart]
