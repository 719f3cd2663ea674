"""From held-out policies to the table, the curves and the verdict."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.evaluation.findings import (
    BOUND_COLUMNS,
    CURVE_COLUMNS,
    GAIN_COLUMNS,
    NO_RULE,
    Findings,
    Verdict,
    at_budget,
    labelled_frame,
)
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.measurer import Measurer, Request, requests_of, rows_of
from itrplatform.evaluation.metric import Joint, Metric
from itrplatform.evaluation.metric_tables import GainBetween, omissions_of, tables_of
from itrplatform.evaluation.plans import (
    Plan,
    build_action_policy,
    measure_margins,
    measure_plans,
    with_ranking,
)
from itrplatform.evaluation.questions import Questions
from itrplatform.evaluation.sample_size import plan_experiment
from itrplatform.evaluation.sensitivity import confounding_sentence
from itrplatform.evaluation.sentences import describe_min_gain, describe_verdict, withhold_verdict
from itrplatform.evaluation.verdict import Conclusion, GainOverBest
from itrplatform.inference.estimate import Estimates
from itrplatform.inference.quantity import Quantity
from itrplatform.policy.budget import ANY_SHARE, Budget

_CURVE_SHARES = tuple(step / 20 for step in range(21))


@dataclass(frozen=True)
class VerdictOptions:
    """What a verdict depends on besides the estimates."""

    confidence: float = 0.95
    min_gain: float | None = None
    contradictions: Sequence[str] = ()
    """Any contradiction of the stated design withholds the verdict."""
    is_learned: bool = False
    """Whether the policies were learned, so that their ranking can be deployed."""
    caveat: str = ""
    """Appended to the text of every verdict."""


def assess(
    measurer: Measurer,
    policies: Sequence[HeldOut],
    metrics: Sequence[Metric],
    budgets: Sequence[Budget] = (),
    options: VerdictOptions = VerdictOptions(),
    *,
    curves: bool = True,
    extra_plans: Sequence[Plan] = (),
) -> Findings:
    """Measure `metrics` for `policies`, and give a verdict with no budget and at each of `budgets`."""
    scores = measurer.units.scores
    confidence = options.confidence
    baselines = [each for each in policies if each.baseline]
    for budget in budgets:
        budget.check(scores.arms, scores.costs)
    between = [GainBetween()] if len(policies) > 1 else []
    requests = [each for metric in (*metrics, *between) for each in requests_of(metric, policies, budgets)]
    # A readout has only a placeholder policy, for which only the study's own metrics are reported.
    requests = [each for each in requests if _is_reported(each)]
    over_best = [GainOverBest(measurer, policies, budget, confidence) for budget in (None, *budgets)]
    questions = Questions(measurer, [each for each in policies if not each.baseline])
    shares = sorted({*_CURVE_SHARES, *(budget.amount for budget in budgets if budget.kind == "share")})
    ranked = [policy.for_budget(ANY_SHARE) for policy in policies if policy.ranks and curves]
    by_budget = [Request(partial(_value_curve, shares, confidence), (policy,)) for policy in ranked]
    for_verdict = [*(request for each in over_best for request in each.requests), *questions.requests]
    # The verdict's tests take the most memory, so they go before any ranking is held.
    answers = measurer.answer([*for_verdict, *requests, *by_budget])

    table, comparisons = tables_of(requests, answers, scores.outcome_name, confidence)
    p_values = questions.conclude(answers)
    effects_differ = (p_value := p_values["effects_differ_p"]) is not None and p_value < 1 - confidence
    conclusions = [each.conclude(answers, effects_differ) for each in over_best]
    if options.is_learned:
        conclusions = [with_ranking(measurer, each, confidence) for each in conclusions]
    actions = [
        Plan("action", build_action_policy(each), each.budget, each.action_gain) for each in conclusions
    ]
    plans = [*actions, *(Plan("baseline", each) for each in baselines), *extra_plans]
    findings = Findings(
        table=table,
        comparisons=comparisons,
        curves=pd.DataFrame(
            [row for each in by_budget for row in rows_of(answers[each])], columns=CURVE_COLUMNS
        ),
        gains=labelled_frame([row for each in conclusions for row in _list_gains(each)], GAIN_COLUMNS),
        verdict=conclusions[0].verdict,
        omissions=omissions_of(requests, answers, set(table.metric)),
        glossary={metric.name: (metric.title or metric.name, metric.meaning) for metric in metrics},
        confidence=confidence,
        actions=_measure_actions(measurer, actions, metrics, policies, confidence),
        plans=measure_plans(measurer, plans, confidence),
        margins=measure_margins(measurer, conclusions, baselines, comparisons, options.min_gain),
        bounds=labelled_frame([row for each in conclusions for row in _list_bounds(each)], BOUND_COLUMNS),
    )
    overall, *verdicts = (
        _complete_verdict(each, measurer, findings, p_values, options) for each in conclusions
    )
    return replace(findings, verdict=overall.model_copy(update={"by_budget": tuple(verdicts)}))


def _list_gains(conclusion: Conclusion) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `GAIN_COLUMNS` for each policy."""
    for each in conclusion.gains:
        gain = each.overall
        arm = each.policy.scores.arms[conclusion.rivals[each.closest][0]]
        labels = (each.policy.name, conclusion.verdict.budget, arm)
        yield *labels, gain.value, gain.ci_low, gain.ci_high, gain.lower_bound, gain.upper_bound


def _list_bounds(conclusion: Conclusion) -> Iterator[tuple[Any, ...]]:
    """Yield a row of `BOUND_COLUMNS` for each policy over each arm, and for a constant action."""
    verdict = conclusion.verdict
    arms = conclusion.best.policy.scores.arms
    for each in conclusion.gains:
        for arm, gain in zip(arms, each.by_rival, strict=False):
            yield each.policy.name, verdict.budget, arm, *astuple(gain)
    if verdict.is_one_for_all:
        yield verdict.recommended, verdict.budget, arms[0], *astuple(conclusion.constant.gain)


def _complete_verdict(
    conclusion: Conclusion,
    measurer: Measurer,
    findings: Findings,
    p_values: dict[str, float | None],
    options: VerdictOptions,
) -> Verdict:
    """Return the verdict of `conclusion` with its text, its p-values and whether it is conclusive."""
    verdict = conclusion.verdict
    if options.contradictions:
        return withhold_verdict(verdict, options.contradictions)
    rows = at_budget(findings.comparisons if verdict.personalize else findings.actions, verdict.budget)
    baselines = [each.policy.name for each in conclusion.gains if each.policy.baseline]
    rows = rows[(rows.policy == verdict.recommended) & rows.arm.isna() & rows.versus.isin(baselines)]
    text = describe_verdict(conclusion, measurer.held_out(conclusion.best.policy, conclusion.budget), rows)
    changes: dict[str, Any] = dict(p_values)
    if options.min_gain is not None:
        changes["conclusive"], sentences = _compare_with_min_gain(
            conclusion, findings, options.min_gain, measurer.units.size
        )
        text += sentences
    if verdict.policy == NO_RULE:
        changes |= dict.fromkeys(("gain", "lower_bound", "upper_bound"))
    text += confounding_sentence(verdict, pd.concat([findings.table, findings.actions])) + options.caveat
    return verdict.model_copy(update={"text": text, **changes})


def _compare_with_min_gain(
    conclusion: Conclusion, findings: Findings, min_gain: float, unit_count: int
) -> tuple[bool, str]:
    """Return whether the verdict is conclusive, and the sentences that say so."""
    verdict = conclusion.verdict
    next_size = None
    if verdict.personalize:
        is_conclusive = True
    elif verdict.policy == NO_RULE:
        is_conclusive = verdict.action == "one_arm" or conclusion.constant.upper_bound < min_gain
    else:
        # A learner that found nothing has an upper bound of 0, so the study must also have had the power.
        margins = at_budget(findings.margins[findings.margins.versus.isna()], verdict.budget)
        size = plan_experiment(margins, findings.confidence) if (margins.deviation > 0).all() else None
        next_size = size if size and size.units > unit_count else None
        is_ruled_out = all(
            each.overall.upper_bound < min_gain for each in conclusion.gains if not each.policy.baseline
        )
        is_conclusive = is_ruled_out and next_size is None and verdict.lower_bound is not None
    return is_conclusive, describe_min_gain(verdict, min_gain, is_conclusive, next_size)


def _is_reported(request: Request) -> bool:
    about_study = request.metric is not None and request.metric.scope == "study"
    return about_study or all(policy.name != NO_RULE for policy in request.policies)


def _measure_actions(
    measurer: Measurer,
    actions: Sequence[Plan],
    metrics: Sequence[Metric],
    policies: Sequence[HeldOut],
    confidence: float,
) -> pd.DataFrame:
    """For gates and baselines: each one-for-all action's means, and its gain over each policy."""
    means, requests = [metric for metric in metrics if metric.supports_constant_policies], []
    for _, action, budget, _ in actions:
        if action not in policies:
            subjects = [(metric, [action]) for metric in means]
            subjects += [(GainBetween(), [action, each]) for each in policies if each.name != NO_RULE]
            requests += [list(requests_of(*each, [budget] if budget else []))[-1] for each in subjects]
    table, between = tables_of(
        requests, measurer.answer(requests), measurer.units.scores.outcome_name, confidence
    )
    # Each gain between two policies comes both ways round, and one over a baseline is in the table too.
    return pd.concat([table[table.arm.notna() | table.versus.isna()], between[::2]], ignore_index=True)


def _value_curve(shares: Sequence[float], confidence: float, held_out: HeldOutDecision) -> Joint:
    """The policy's value as its budget grows. It concludes with a row of `CURVE_COLUMNS` for each share."""
    ranking, control = held_out.ranking, held_out.units.utility.mean(0).value
    sign = float(np.sign(held_out.scores.outcome_value))
    values = [sign * replace(held_out, budget=ANY_SHARE, limit=share).value() for share in shares]
    random = [control + held_out.at_random(partial(ranking.added, limit=share)).value for share in shares]
    # These two have no influence values, so they are only averaged over the folds.
    plain = [*(sign * value for value in random), *(min(share, ranking.wanted) for share in shares)]
    return Joint([*values, *map(Quantity, plain)], partial(_curve_rows, held_out.name, shares, confidence))


def _curve_rows(
    policy: str, shares: Sequence[float], confidence: float, pooled: Estimates
) -> list[tuple[Any, ...]]:
    """With a band that holds at all budgets at once."""
    curve = pooled.take(np.arange(len(shares)))
    tail = curve.joint_tail(1 - confidence, two_sided=True)
    _, random, treated = pooled.values.reshape(3, len(shares))
    return [
        (policy, share, estimate.value, *estimate.interval(1 - 2 * tail), *plain)
        for share, estimate, *plain in zip(shares, curve.each, random, treated, strict=True)
    ]
