"""The opening of a report: the recommendation, who gets what, and the verdict's questions."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from itrplatform import defaults
from itrplatform.evaluation.findings import NO_RULE, at_budget, quoted_arm
from itrplatform.presentation.formatting import (
    format_arm,
    format_budget,
    format_interval,
    format_number,
    format_p_value,
)
from itrplatform.report.impact import format_gain, format_money, format_treated, select_plans
from itrplatform.report.report_data import ReportData, to_records

_MIN_REPORTED_ADJUSTMENT = 0.02
"""As a share of the interval's width. A smaller adjustment for selection is not mentioned."""


class RuleList(NamedTuple):
    """The surrogate rules of one stage."""

    heading: str
    rules: list[str]


def build_headline(data: ReportData) -> list[str]:
    """Return the instruction, followed by the sentences that say what it is worth or why it is refused."""
    recommendation = data.result.recommendation
    if recommendation.status == "withheld":
        caution = (
            ["The estimates below rest on that design. Do not act on them."] if data.verdict.withheld else []
        )
        return ["The recommendation is withheld.", *recommendation.reasons, *caution]
    if recommendation.status == "gate_failed":
        instruction = f"Do not deploy {recommendation.policy_name!r}: its gate failed."
        if recommendation.action != "personalize":
            instruction = "No policy is approved: the gate failed."
        return [instruction, *recommendation.reasons, *_describe_guardrails(data)]
    gate = [data.result.gate.text] if data.result.gate else []
    return [
        _describe_action(data),
        *_describe_value(data),
        *_describe_better_baselines(data),
        *_describe_guardrails(data),
        *gate,
    ]


def list_surrogate_rules(data: ReportData) -> Iterator[RuleList]:
    """Yield a few rules for each stage, if the verdict's personalized policy is approved."""
    recommendation = data.result.recommendation
    if not recommendation.is_approved or recommendation.policy_name != data.verdict.policy:
        return
    rows = at_budget(data.result.drivers.rules, data.budget)
    for stage in dict.fromkeys(rows.stage):
        control = data.result.about["arms"][stage][0]
        leaves = to_records(rows[rows.stage == stage].sort_values("share", ascending=False))
        rules = [f"{format_arm(leaf.arm)}: {leaf.rule}" for leaf in leaves if leaf.arm != control]
        if len(rules) < len(leaves):
            rules.append(f"{format_arm(control)}: everyone else")
        if pd.isna(leaves[0].precision):  # format 2
            accuracy = f"agree with the policy on {leaves[0].agreement:.0%} of units"
        else:
            accuracy = (
                f"agree with the policy on {leaves[0].agreement:.0%} of the units that it treats, and "
                f"{leaves[0].precision:.0%} of those that they treat"
            )
        suffix = data.context.format_stage_suffix(stage)
        yield RuleList(f"Who gets what{suffix} (these simplified rules {accuracy}):", rules)


def list_questions(data: ReportData) -> list[str]:
    """Return the verdict's three questions with their answers, and then the metrics' own sentences."""
    verdict = data.verdict
    if verdict.withheld:
        return []
    summaries = [
        sentence
        for metric, rows in data.metric_rows.items()
        for sentence in data.get_view(metric).summarize_rows(rows, data.context)
    ]
    if verdict.policy == NO_RULE or data.result.findings.plans.empty:
        return summaries

    def format_answer(p_value: float | None) -> str:
        if p_value is None:
            return "Not testable"
        is_significant = p_value < 1 - data.result.findings.confidence
        return f"{'Yes' if is_significant else 'Not shown'} ({format_p_value(p_value)})"

    scope = "" if data.budget is None else " within the budget"
    answer = "Yes" if verdict.personalize else "Not shown"
    return [
        f"Do effects differ? {format_answer(verdict.effects_differ_p)}.",
        f"Does the best arm differ? {format_answer(verdict.best_arm_differs_p)}.",
        f"Does a policy beat every one-for-all choice{scope}? {answer}.",
        *summaries,
    ]


def describe_verdict(data: ReportData) -> str:
    """Return the verdict's text. It is an instruction only if the recommendation is approved."""
    prefix = "" if data.result.recommendation.is_approved else "Not approved, and for information only: "
    return prefix + data.verdict.text


def list_other_verdicts(data: ReportData) -> list[str]:
    return [
        f"With no budget: {each.text}" if each.budget is None else each.text for each in data.other_verdicts
    ]


def _describe_action(data: ReportData) -> str:
    recommendation = data.result.recommendation
    name = recommendation.policy_name
    arm = quoted_arm(recommendation.arm)
    if recommendation.action == "control":
        return f"Keep the control, {arm}."
    if recommendation.action == "baseline":
        return f"Keep {name!r}."
    if recommendation.action == "personalize":
        is_verdict = data.verdict.personalize and data.verdict.policy == name
        action = f"Personalize with {name!r}" if is_verdict else f"Deploy {name!r}"
    elif np.isclose(select_plans(data).treated[0], 1):
        action = f"Give everyone {arm}"
    elif data.budget is None:
        action = f"Give {arm} to everyone allowed it"
    else:
        order = f"in the order of {data.verdict.policy!r}" if data.verdict.ranked else "at random"
        action = f"Give {arm} to as many as possible, {order}"
    budget = "" if data.budget is None else f", within the budget of {format_budget(data.budget)}"
    return f"{action}{budget}{data.target.among if data.target else ''}."


def _describe_value(data: ReportData) -> Iterator[str]:
    plans = data.result.findings.plans
    if plans.empty:
        return
    plan = to_records(select_plans(data))[0]
    outcome = data.outcome
    if data.result.recommendation.action == "control":
        scope = "" if data.budget is None else f" within the budget of {format_budget(data.budget)}"
        yield (
            f"No arm or candidate policy is shown to beat it{scope}: "
            f"{outcome.phrase} is {format_number(plan.outcome)}."
        )
        return
    control_mean = plans.outcome[plans.kind == "arm"].iloc[0]
    before, after = (
        format_number(each, abs(plan.outcome - control_mean)) for each in (control_mean, plan.outcome)
    )
    lift = "" if np.isnan(plan.lift) else f" ({plan.lift:+.1%})"
    treated = format_treated(data, plan)
    usage = f"Of {data.population:,} units it treats {treated}" if data.population else f"It treats {treated}"
    per_unit = "" if data.population else " a unit"
    if plan.spend:
        usage += f", spends {format_money(data, plan.spend * (data.population or 1))}{per_unit}"
    if outcome.value:
        unit = per_unit + (" after costs" if plan.spend else "")
    else:
        unit = f" {outcome.total_unit}" if data.population else f" a unit in {outcome.phrase}"
    yield (
        f"That moves {outcome.phrase} from {before} under the control to {after}{lift}. "
        f"{usage} and {outcome.gain_verb} {format_gain(data, plan)}{unit}."
    )
    if _is_visibly_adjusted(data, plan):
        yield "That gain is adjusted for selecting the winner. The averages further down are not."


def _is_visibly_adjusted(data: ReportData, plan: Any) -> bool:
    findings = data.result.findings
    rows = at_budget(pd.concat([findings.table, findings.actions]), data.budget)
    rows = rows[(rows.policy == data.result.recommendation.policy_name) & (rows.arm == findings.control)]
    rows = rows[(rows.metric == defaults.GAIN_METRIC) & (rows.outcome == data.outcome.column)]
    return bool(
        (rows.estimate - plan.estimate > _MIN_REPORTED_ADJUSTMENT * (plan.ci_high - plan.ci_low)).any()
    )


def _describe_better_baselines(data: ReportData) -> Iterator[str]:
    findings = data.result.findings
    rows = at_budget(pd.concat([findings.table, findings.actions]), data.budget)
    baselines = findings.plans.plan[findings.plans.kind == "baseline"]
    rows = rows[(rows.policy == data.result.recommendation.policy_name) & rows.arm.isna()]
    rows = rows[(rows.metric == defaults.GAIN_METRIC) & (rows.outcome == data.outcome.column)]
    for row in to_records(rows[rows.versus.isin(baselines) & (rows.ci_high < 0)]):
        loss = format_interval(-row.estimate, -row.ci_high, -row.ci_low)
        yield f"The baseline {row.versus!r} is not a candidate, but is shown to be better by {loss} a unit."


def _describe_guardrails(data: ReportData) -> Iterator[str]:
    for each in data.result.recommendation.guardrail_changes:
        direction = "raise" if each.change > 0 else "lower"
        size = format_interval(each.change, each.ci_low, each.ci_high)
        yield f"It is shown to {direction} the guardrail {each.name!r}: the mean changes by {size}."
