"""The recommendation, which is decided once from the verdict and the gates."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import pandas as pd

from itrplatform import defaults
from itrplatform.arrays import Label
from itrplatform.evaluation.findings import NO_RULE, Findings, Verdict, at_budget
from itrplatform.extension.options import Options
from itrplatform.policy.budget import Budget
from itrplatform.recommendation.gate import GateResult


class GuardrailChange(Options):
    """The change in a guardrail that the recommended policy is shown to cause.

    Attributes
    ----------
    name
        The guardrail's name.
    change
        The change on the average unit from the control or, in a test of two policies, from the other policy.
    ci_low
        The low end of its interval, which excludes 0.
    ci_high
        The high end.
    """

    name: str
    change: float
    ci_low: float
    ci_high: float


class Recommendation(Options):
    """What to deploy. Every output of a result follows it.

    Attributes
    ----------
    status
        "approved", "gate_failed" or "withheld". Only an approved policy is deployed without naming it.
    action
        "personalize", "one_arm", "control" or "baseline". None if the status is "withheld".
    policy_name
        The policy that carries out the action. After a failed gate, the policy that was rejected.
    budget
        The budget that the policy stores: the gates', or else the study's if it has exactly one.
    arm
        The arm that a constant policy assigns.
    versus
        The alternative that `gain` is over. A personalized policy is compared with the best constant policy,
        and a constant policy with the control. In a test of two policies it is the other policy.
    gain
        The gain on the average unit, adjusted for selecting the policy.
    ci_low
        The low end of its two-sided interval, adjusted in the same way.
    ci_high
        The high end.
    lower_bound
        The one-sided bound on the gain that the verdict and the gates test.
    guardrail_changes
        Each guardrail that the policy is shown to change.
    reasons
        The sentences that explain the status.
    """

    status: Literal["approved", "gate_failed", "withheld"]
    action: Literal["personalize", "one_arm", "control", "baseline"] | None = None
    policy_name: str | None = None
    budget: Budget | None = None
    arm: Label | None = None
    versus: Label | None = None
    gain: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    lower_bound: float | None = None
    guardrail_changes: tuple[GuardrailChange, ...] = ()
    reasons: tuple[str, ...] = ()

    @classmethod
    def from_objections(cls, reasons: Sequence[str], budget: Budget | None) -> Self:
        """Return a withheld recommendation.

        Parameters
        ----------
        reasons
            Why it is withheld.
        budget
            The budget that it would have applied to.
        """
        return cls(status="withheld", budget=budget, reasons=tuple(reasons))

    @property
    def is_approved(self) -> bool:
        """Whether the policy may be deployed."""
        return self.status == "approved"

    @property
    def budget_label(self) -> float | str | None:
        """The `budget` as the result's table shows it."""
        return self.budget.label if self.budget else None

    def __str__(self) -> str:
        return " ".join(self.reasons)


def build_recommendation(
    findings: Findings,
    gate: GateResult | None,
    budget: Budget | None,
    outcome: str,
    fallback_policy: str | None = None,
) -> Recommendation:
    """Combine the verdict at `budget` with `gate`. `fallback_policy` is used if the verdict has no action."""
    verdict = findings.verdict.at(budget.label if budget else None)
    policy = verdict.recommended if verdict.action else fallback_policy
    # In format 2, the gate of a readout named its placeholder policy.
    if gate and gate.policy != NO_RULE and (policy or gate.passed):
        policy = gate.policy
    if verdict.withheld or policy is None:
        return Recommendation.from_objections([verdict.text], budget)

    action = verdict.action if verdict.action and policy == verdict.recommended else "personalize"
    is_rejected = gate is not None and not gate.passed
    gain = _get_gain(findings, verdict, policy, action)
    changes = (
        []
        if action in ("control", "baseline")
        else _find_guardrail_changes(findings, verdict, policy, outcome)
    )
    return Recommendation(
        status="gate_failed" if is_rejected else "approved",
        action=action,
        policy_name=policy,
        budget=budget,
        arm=verdict.arm if action in ("one_arm", "control") else None,
        guardrail_changes=tuple(changes),
        reasons=(*([] if gate is None else [gate.text]), *([] if is_rejected else [verdict.text])),
        **{name: None if pd.isna(value) else value for name, value in gain.items()},
    )


def _get_gain(findings: Findings, verdict: Verdict, policy: str, action: str) -> dict[str, Any]:
    """Return the fields of `Recommendation` that describe the gain of `policy`."""
    if action == "baseline":
        return {"versus": policy, "gain": 0.0, "ci_low": 0.0, "ci_high": 0.0, "lower_bound": 0.0}
    if action == "personalize":
        rows = findings.gains_at(verdict.budget)
        row = rows[rows.policy == policy].to_dict("records")[0]
        versus = verdict.arm if row["arm"] is None and policy == verdict.policy else row["arm"]
        lower_bound = row["lower_bound"]
    else:
        rows = at_budget(findings.plans, verdict.budget)
        row = rows[rows.plan == policy].to_dict("records")[0]
        versus = findings.control
        bounds = at_budget(findings.bounds, verdict.budget)
        lower_bound = next(iter(bounds.lower_bound[bounds.policy == policy]), None)
    return {
        "versus": versus,
        "gain": row["estimate"],
        "ci_low": row["ci_low"],
        "ci_high": row["ci_high"],
        "lower_bound": lower_bound,
    }


def _find_guardrail_changes(
    findings: Findings, verdict: Verdict, policy: str, outcome: str
) -> list[GuardrailChange]:
    if findings.control is None:
        rows = findings.comparisons[findings.comparisons.versus == verdict.arm]
    else:
        rows = pd.concat([findings.table, findings.actions])
        rows = rows[rows.arm == findings.control]
    rows = at_budget(rows, verdict.budget)
    rows = rows[(rows.policy == policy) & (rows.metric == defaults.GAIN_METRIC) & (rows.outcome != outcome)]
    # A change without a standard error is the same for every unit, so it needs no test.
    rows = rows.assign(ci_low=rows.ci_low.fillna(rows.estimate), ci_high=rows.ci_high.fillna(rows.estimate))
    return [
        GuardrailChange(
            name=row["outcome"], change=row["estimate"], ci_low=row["ci_low"], ci_high=row["ci_high"]
        )
        for row in rows[(rows.ci_low > 0) | (rows.ci_high < 0)].to_dict("records")
    ]
