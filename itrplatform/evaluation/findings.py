"""What evaluation ends with. Nothing here holds a row of the user's data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, Literal

import numpy as np
import pandas as pd

from itrplatform import defaults
from itrplatform.arrays import Label
from itrplatform.errors import ItrError
from itrplatform.extension.options import Options

NO_RULE = "(no rule)"
"""What stands in for a policy where none was learned or given."""
PUBLIC_TABLE_COLUMNS = (
    "policy", "metric", "outcome", "arm", "budget", "versus", "group", "stage",
    "estimate", "std_error", "ci_low", "ci_high", "p_value",
)  # fmt: skip
TABLE_COLUMNS = (*PUBLIC_TABLE_COLUMNS[:8], "keys", *PUBLIC_TABLE_COLUMNS[8:], "degrees_of_freedom")
GAIN_COLUMNS = ("policy", "budget", "arm", "estimate", "ci_low", "ci_high", "lower_bound", "upper_bound")
BOUND_COLUMNS = ("policy", "budget", "versus", *GAIN_COLUMNS[3:], "tail")
"""`tail` is the probability that each one-sided bound is wrong."""
PLAN_COLUMNS = (
    "plan",
    "kind",
    "budget",
    "estimate",
    "ci_low",
    "ci_high",
    "outcome",
    "treated",
    "spend",
    "lift",
)
"""`estimate` is the gain over the control, and `outcome` the mean outcome before costs."""
MARGIN_COLUMNS = ("budget", "versus", "estimate", "std_error", "deviation", "min_gain", "noise")
"""`versus` is a baseline, or None for a constant policy. `deviation` is of one unit's influence value.

`noise` is the same for a rule that changes the arm of half the units.
"""
CURVE_COLUMNS = ("policy", "budget", "estimate", "band_low", "band_high", "random", "share")


class Verdict(Options):
    """What to do, and whether personalizing is shown to beat the best one-for-all choice."""

    personalize: bool
    text: str
    """The answer in plain sentences."""
    policy: str
    """The policy with the largest lower bound."""
    action: Literal["personalize", "one_arm", "control", "baseline"] | None = None
    """Deploy `policy`, give everyone `arm`, or keep the control. None if the verdict is withheld.

    A test of one policy against another may instead keep the "baseline", whose name is then `arm`.
    """
    arm: Label | None = None
    """The arm that the action gives everyone. If it personalizes, the arm that is hardest to beat."""
    ranked: bool = False
    """Whether a one-for-all action spends its budget by the ranking of `policy`, and not by lottery."""
    gain: float | None = None
    """Of `policy`, over the constant policy that is hardest to beat. A winner's is adjusted for selection."""
    lower_bound: float | None = None
    """One-sided, and joint over the policies tried. None if too few units support a test of `policy`."""
    upper_bound: float | None = None
    """The most that any of these policies could gain."""
    conclusive: bool | None = None
    """Whether a gain is shown, or `min_gain` is ruled out for the policies tried. None without `min_gain`."""
    effects_differ_p: float | None = None
    """Against a constant effect. None where that is not testable, as with a constant score."""
    best_arm_differs_p: float | None = None
    """Against one arm being best for everybody. None where that is not testable."""
    budget: float | str | None = None
    withheld: bool = False
    """The data contradict the stated design, so there is no verdict."""
    by_budget: tuple["Verdict", ...] = ()

    @property
    def is_one_for_all(self) -> bool:
        return self.action in ("one_arm", "control")

    @property
    def recommended(self) -> str:
        """The name of the policy that does the action."""
        if self.action == "baseline":
            return str(self.arm)
        return one_for_all_name(self.arm) if self.is_one_for_all else self.policy

    def at(self, budget: float | str | None) -> "Verdict":
        """The verdict at the budget with this label; this one, if the run had no such budget."""
        return next((each for each in self.by_budget if each.budget == budget), self)

    def __str__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return "".join(
            f'<p class="tex2jax_ignore mathjax_ignore">{escape(each.text)}</p>'
            for each in (self, *self.by_budget)
        )


def best_policy(verdict: Verdict) -> str:
    if verdict.policy == NO_RULE:
        raise ItrError("This result is a plain readout of the arms, with no policy. Learn one with itr.run.")
    return verdict.policy


def quoted_arm(arm: Label | None) -> str:
    return repr(arm) if isinstance(arm, str) else f"arm {arm}"


def one_for_all_name(arm: Label | None) -> str:
    return f"{arm} for all" if isinstance(arm, str) else f"arm {arm} for all"


@dataclass(frozen=True)
class Findings:
    """The tables and the verdict."""

    table: pd.DataFrame
    """In `TABLE_COLUMNS`."""
    comparisons: pd.DataFrame
    """In `TABLE_COLUMNS`: the gain of each policy over each other, without a budget and at each one."""
    curves: pd.DataFrame
    """In `CURVE_COLUMNS`: the deployed rule's PAV by budget share, with a simultaneous band."""
    gains: pd.DataFrame
    """In `GAIN_COLUMNS`: each policy's gain over the best one-for-all choice, with no budget and at each one.

    `lower_bound` and `upper_bound` are one-sided.
    """
    verdict: Verdict
    omissions: tuple[tuple[str, str, str], ...]
    """For each metric that has no meaning in this study: its name, for whom if not for all, and why."""
    glossary: dict[str, tuple[str, str]]
    """Each metric's title and meaning, by name."""
    confidence: float = 0.95
    actions: pd.DataFrame = field(default_factory=lambda: labelled_frame([], TABLE_COLUMNS))
    """In `TABLE_COLUMNS`: the rows of each one-for-all policy that a verdict recommends, at its budget."""
    plans: pd.DataFrame = field(default_factory=lambda: labelled_frame([], PLAN_COLUMNS))
    """In `PLAN_COLUMNS`, on the average unit: each verdict's action, each arm for all, and each baseline."""
    margins: pd.DataFrame = field(default_factory=lambda: labelled_frame([], MARGIN_COLUMNS))
    """In `MARGIN_COLUMNS`: the best policy against each rival and baseline, for planning a new experiment."""
    bounds: pd.DataFrame = field(default_factory=lambda: labelled_frame([], BOUND_COLUMNS))
    """In `BOUND_COLUMNS`: the gains that the verdict tested. A winner's are adjusted for selection."""

    @property
    def control(self) -> Label | None:
        """The control arm, or the first fixed sequence. None in a test of one policy against another."""
        tables = pd.concat([self.table, self.actions])
        return next(iter(tables.arm[tables.metric == defaults.GAIN_METRIC].dropna()), None)

    @property
    def left_out(self) -> tuple[str, ...]:
        """The `omissions` as sentences."""
        return tuple(f"`{metric}` is left out{where}. {why}" for metric, where, why in self.omissions)

    def gains_at(self, budget: float | str | None) -> pd.DataFrame:
        """The `gains` at the budget with this label, or at none."""
        return at_budget(self.gains, budget)


def at_budget(table: pd.DataFrame, budget: float | str | None) -> pd.DataFrame:
    return table[table.budget.isna() if budget is None else table.budget == budget]


def labelled_frame(records: Sequence[Sequence[Any]], columns: Sequence[str]) -> pd.DataFrame:
    """Label columns stay Python objects, so that the arm 1 does not become 1.0 beside a gap."""
    cells, labels = np.array(records, dtype=object).reshape(-1, len(columns)), columns.index("estimate")
    numbers = pd.DataFrame(cells[:, labels:].astype(float), columns=list(columns[labels:]))
    return pd.concat(
        [pd.DataFrame(cells[:, :labels], columns=list(columns[:labels]), dtype=object), numbers], axis=1
    )
