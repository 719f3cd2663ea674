"""What the table's rows on unmeasured confounding say when put together."""

from typing import Any

import numpy as np
import pandas as pd

from itrplatform.errors import ItrError
from itrplatform.evaluation.findings import Verdict, at_budget, labelled_frame
from itrplatform.inference.confounding import Confounding
from itrplatform.inference.estimate import Estimate

_COLUMNS = (
    "policy", "budget", "arm", "versus", "measured", "estimate", "robustness", "robustness_of_bound",
    "outcome_share", "treatment_share", "low", "high", "ci_low", "ci_high",
)  # fmt: skip
_ESTIMATES = {"sensitivity": "ate", "gain_sensitivity": "gain"}


def sensitivity(
    table: pd.DataFrame, confidence: float, outcome: float | None = None, treatment: float | None = None
) -> pd.DataFrame:
    """See `Result.sensitivity`."""
    if any(
        each is not None and not (isinstance(each, int | float) and 0 <= each < 1)
        for each in (outcome, treatment)
    ):
        raise ItrError("`outcome` and `treatment` are shares, from 0 up to 1, such as 0.03.")
    measured, *shares = strongest_measured(table)
    strength = [
        own if given is None else given for given, own in zip((outcome, treatment), shares, strict=True)
    ]
    rows: dict[tuple[Any, ...], Any] = {
        (row.metric, row.policy, row.budget, row.arm, row.outcome, row.group): row
        for row in list[Any](table.itertuples())
    }
    records = []
    for (metric, *labels, group), scale in rows.items():
        if metric in _ESTIMATES and group == "bias scale":
            row = rows[_ESTIMATES[metric], *labels, None]
            *values, correlation, degrees = (
                rows[metric, *labels, each].estimate
                for each in ("robustness", "robustness of bound", "correlation", "degrees of freedom")
            )
            estimate, size = (Estimate(each.estimate, each.std_error, degrees) for each in (row, scale))
            both = Confounding(estimate, size, correlation)
            low, high = (both.bound(strength[0], strength[1], side) for side in (-1, 1))
            ends = low.value, high.value, low.bounds(1 - confidence)[0], high.bounds(1 - confidence)[1]
            name = measured if outcome is None or treatment is None else None
            records.append((*labels[:3], row.versus, name, row.estimate, *values, *strength, *ends))
    if not records:
        raise ItrError(
            "This result has no sensitivity analysis, which is for observational studies of one decision "
            "that are run in memory."
        )
    return labelled_frame(records, _COLUMNS)


def strongest_measured(table: pd.DataFrame) -> tuple[str | None, float, float]:
    """The column whose omission would bias most, with its shares of the outcome and of the treatment."""
    rows = table[table.metric == "confounder_strength"]
    if rows.empty:
        return None, 0.0, 0.0
    return rows["keys"].iloc[0]["column"], rows.estimate.iloc[0], rows.estimate.iloc[1]


def confounding_sentence(verdict: Verdict, table: pd.DataFrame) -> str:
    """For the end of a verdict. `table` has the rows of its action too."""
    rows = table[(table.group == "robustness") & table.metric.isin(list(_ESTIMATES))]
    gains = at_budget(rows[rows.policy == verdict.recommended], verdict.budget)
    effects = rows[rows.policy.isna()]
    if verdict.personalize:
        what, robustness = "that gain", gains.estimate.min()
    elif verdict.action == "one_arm" and (verdict.budget is None or verdict.ranked):
        what, robustness = "the gain over the control", next(iter(gains.estimate), np.nan)
    else:
        what, robustness = (
            "every average effect" if len(effects) > 1 else "the average effect",
            effects.estimate.max(),
        )
    if np.isnan(robustness):
        return ""
    name, outcome, treatment = strongest_measured(table)
    like = f"; one like the strongest measured, {name!r}, would explain {outcome:.1%} and {treatment:.1%}"
    beside = like if name else ""
    return (
        f" An unmeasured confounder could erase {what} if it explained {robustness:.1%} of what is left of "
        f"both the outcome and the treatment{beside}."
    )
