"""Checks gates against the findings, with the same one-sided bounds as the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isnan
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from itrplatform import defaults
from itrplatform.evaluation.findings import Findings, Verdict, at_budget
from itrplatform.policy.budget import Budget
from itrplatform.recommendation.gate import Gate, GateResult


class _Bounds(NamedTuple):
    lower: float
    upper: float


class _Condition(NamedTuple):
    is_met: bool
    text: str


def check_gates(
    gates: Sequence[Gate], findings: Findings, outcome: str, budget: Budget | None
) -> GateResult | None:
    """Approve or reject the verdict's action at `budget`, or the policy that a gate names."""
    if not gates:
        return None
    verdict = findings.verdict.at(budget.label if budget else None)
    named_policy = next((gate.policy for gate in gates if gate.policy), None)
    policy = named_policy or verdict.recommended
    if verdict.withheld:
        return reject_gates(policy, budget, "the data contradict the stated design")
    if verdict.action is None and named_policy is None:
        return reject_gates(policy, budget, "no policy is shown to be best")
    checker = _GateChecker(findings, verdict, outcome, named_policy)
    conditions = [condition for gate in gates for condition in checker.check_gate(gate)]
    reasons = "; ".join(each.text for each in conditions)
    if not all(each.is_met for each in conditions):
        return reject_gates(policy, budget, reasons)
    return GateResult(
        passed=True, policy=policy, budget=budget, text=f"The gate passed for {policy}: {reasons}."
    )


def reject_gates(policy: str, budget: Budget | None, reason: str) -> GateResult:
    return GateResult(
        passed=False, policy=policy, budget=budget, text=f"The gate failed for {policy}: {reason}."
    )


@dataclass(frozen=True)
class _GateChecker:
    findings: Findings
    verdict: Verdict
    outcome: str
    named_policy: str | None

    def check_gate(self, gate: Gate) -> list[_Condition]:
        subject = " ".join(
            filter(None, [gate.outcome, gate.metric, None if gate.versus is None else f"over {gate.versus}"])
        )
        policy = self.named_policy or self.verdict.recommended
        bounds = self._find_bounds(gate, policy)
        if bounds is None and self.named_policy is None and not self._is_of_guardrail(gate):
            # A constant policy has no ranking, and no gain over itself. The gate then asks about the best
            # candidate, but still only approves or rejects the recommendation.
            bounds = self._find_bounds(gate, self.verdict.policy)
            subject += f" of {self.verdict.policy}" if bounds else ""
        if bounds is None:
            return [_Condition(False, f"the result has no {subject}")]
        if isnan(bounds.lower):
            return [_Condition(False, f"too few units support a test of {subject}")]
        conditions = []
        if gate.above is not None or gate.below is None:
            above = gate.above or 0.0
            text = f"the lower bound of {subject} is {bounds.lower:.4g} (must exceed {above:g})"
            conditions.append(_Condition(bounds.lower > above, text))
        if gate.below is not None:
            text = f"the upper bound of {subject} is {bounds.upper:.4g} (must stay under {gate.below:g})"
            conditions.append(_Condition(bounds.upper < gate.below, text))
        return conditions

    def _is_of_guardrail(self, gate: Gate) -> bool:
        return gate.outcome not in (None, self.outcome)

    def _find_bounds(self, gate: Gate, policy: str) -> _Bounds | None:
        tested = at_budget(self.findings.bounds, self.verdict.budget)
        tested = tested[tested.policy == policy]
        if gate.metric == defaults.GAIN_METRIC and not self._is_of_guardrail(gate):
            gains = self.findings.gains_at(self.verdict.budget)
            rows = gains[gains.policy == policy] if gate.versus is None else _select_versus(tested, gate)
            if not rows.empty:
                return _Bounds(float(rows.lower_bound.iloc[0]), float(rows.upper_bound.iloc[0]))
            if gate.versus is None:
                return None
        rows = self._select_rows(gate, policy)
        if rows.empty or self._has_undefined_rows(gate):
            return None
        if gate.metric == defaults.SHARE_METRIC:
            # The first row of each stage is the control's, and the gate is on its complement.
            rows = rows.groupby("stage", dropna=False).head(1)
            rows = rows.assign(estimate=1 - rows.estimate, ci_low=1 - rows.ci_high, ci_high=1 - rows.ci_low)
        alpha = 1 - self.findings.confidence
        # Unless the gate names its policy, the bound allows for selecting it, as the verdict's does.
        tail = alpha if self.named_policy or tested.empty else tested["tail"].iloc[0]
        scale = stdtrit(rows.degrees_of_freedom, tail) / stdtrit(rows.degrees_of_freedom, alpha / 2)
        lower = rows.estimate - scale * np.nan_to_num(rows.estimate - rows.ci_low)
        upper = rows.estimate + scale * np.nan_to_num(rows.ci_high - rows.estimate)
        return _Bounds(float(lower.min()), float(upper.max()))

    def _has_undefined_rows(self, gate: Gate) -> bool:
        """Return whether a gate on every comparison of a ratio would skip those with a denominator of 0."""
        if gate.versus is not None or gate.metric != defaults.GAIN_METRIC:
            return False
        rows = at_budget(self.findings.table, self.verdict.budget)
        rows = rows[rows.metric == gate.metric]
        arm_counts = rows.groupby("outcome").arm.nunique()
        return bool(arm_counts.get(gate.outcome or self.outcome, 0) < arm_counts.max())

    def _select_rows(self, gate: Gate, policy: str) -> pd.DataFrame:
        """Return the rows of the gate's metric that are about `policy`, or about the whole study."""
        findings = self.findings
        actions = findings.actions
        if gate.versus is None:
            rows = pd.concat([findings.table, actions[actions.arm.notna() | actions.versus.isna()]])
        else:
            rows = _select_versus(pd.concat([findings.table, actions, findings.comparisons]), gate)
        rows = rows[(rows.metric == gate.metric) & (rows.outcome == (gate.outcome or self.outcome))]
        rows = rows[rows.policy.isna() | (rows.policy == policy)]
        # A metric such as AUPEC has no rows by budget.
        rows = at_budget(rows, self.verdict.budget if rows.budget.notna().any() else None)
        is_of_action = rows.policy.isna() & (rows.arm == self.verdict.arm)
        if self.verdict.action == "one_arm" and self.named_policy is None and is_of_action.any():
            return rows[is_of_action]
        return rows


def _select_versus(rows: pd.DataFrame, gate: Gate) -> pd.DataFrame:
    return rows[rows.versus.astype(str) == str(gate.versus)]
