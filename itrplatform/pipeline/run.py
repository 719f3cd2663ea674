"""Runs an evaluation in memory, phase by phase."""

import copy
from dataclasses import dataclass

from itrplatform.crossfit.workers import Workers
from itrplatform.diagnostics.drivers import Drivers, find_drivers
from itrplatform.evaluation.findings import Findings
from itrplatform.evaluation.metric import list_metric_types
from itrplatform.pipeline.contenders import Learned
from itrplatform.pipeline.cross_fitting import cross_fit
from itrplatform.pipeline.evaluation import ScoredUnits, evaluate, score_held_out_units
from itrplatform.pipeline.evaluation_plan import plan_evaluation
from itrplatform.pipeline.job import EvaluationJob
from itrplatform.pipeline.phases import log_phase
from itrplatform.pipeline.policies import (
    FittedPolicies,
    blank_spec,
    build_policies,
    build_thresholds,
    mean_spent,
)
from itrplatform.pipeline.preparation import prepare
from itrplatform.pipeline.record import about, notes
from itrplatform.pipeline.run_events import Run, observe_run, publish_result
from itrplatform.policy.policy import Policy
from itrplatform.recommendation.gate import GateResult
from itrplatform.recommendation.gate_checks import check_gates
from itrplatform.recommendation.recommendation import Recommendation, build_recommendation
from itrplatform.results.result import Result
from itrplatform.results.rows import HeldOutRows
from itrplatform.study.study import Study


def run_in_memory(study: Study, job: EvaluationJob, workers: Workers) -> Result:
    prepared = prepare(study, job)
    plan = plan_evaluation(prepared, job)
    with observe_run(study, job) as run:
        fitted = cross_fit(prepared, workers)
        policies = build_policies(fitted)
        scored = score_held_out_units(fitted, job, plan, workers)
        del fitted  # releases the predictions, which the scores replace
        findings = evaluate(scored, prepared.study, job)
        decision = recommend(findings, prepared.study, job)
        result = build_result(run, job, policies, scored, findings, decision, keeps_rows=True)
        return publish_result(run, result, job.registry)


@dataclass(frozen=True)
class GatedRecommendation:
    recommendation: Recommendation
    gate: GateResult | None


@log_phase
def recommend(findings: Findings, study: Study, job: EvaluationJob) -> GatedRecommendation:
    """Phase 5: check the gates, and decide the recommendation."""
    budget = job.deployment_budget
    gate = check_gates(job.settings.gate, findings, study.spec.outcome, budget)
    return GatedRecommendation(build_recommendation(findings, gate, budget, study.spec.outcome), gate)


@log_phase
def build_result(
    run: Run,
    job: EvaluationJob,
    policies: FittedPolicies,
    scored: ScoredUnits,
    findings: Findings,
    decision: GatedRecommendation,
    *,
    keeps_rows: bool,
) -> Result:
    """Phase 6: set the thresholds, describe the policies, and assemble the result."""
    study = policies.prepared.study
    nuisances = policies.nuisances
    scores = scored.held_out[0].scores
    deployable = dict(policies.policies)
    blank = None
    if not job.learned:
        # A constant policy is built on a learned one. Without any, it is built on a policy with no rule.
        spent = mean_spent(scores, study.sample.stages[0].costs[nuisances.folds.held_out])
        blank = blank_spec(study, nuisances, spent=spent)
        if any(each.is_one_for_all for each in (findings.verdict, *findings.verdict.by_budget)):
            deployable[blank.name] = Policy.blank(blank)
    samples = {}
    if len(study.sample.stages) == 1:
        samples = {
            name: policies.build_threshold_sample(each, scored.population)
            for name, each in deployable.items()
        }
    views = {name: each.view for name, each in list_metric_types(job.registry).items()}
    return Result(
        findings=findings,
        recommendation=decision.recommendation,
        diagnostics=scored.diagnostics,
        drivers=_find_drivers(job, policies, scored, findings),
        policies=policies.policies,
        thresholds=build_thresholds(job.budgets, samples, scored.held_out, findings.verdict),
        settings=copy.deepcopy(run.settings),
        about=about(study, job, scored.counts, scored.population, len(policies.prepared.scorers)),
        rows=HeldOutRows.of(study, nuisances.folds, scored.held_out, samples) if keeps_rows else None,
        gate=decision.gate,
        notes=[*notes(study, scored.counts), *scored.notes],
        blank=blank,
        views=views | {metric.name: metric.view for metric in scored.metrics},
    )


def _find_drivers(
    job: EvaluationJob, policies: FittedPolicies, scored: ScoredUnits, findings: Findings
) -> Drivers:
    # Importance is measured on held-out units, so it needs the rules of the folds.
    learners = policies.prepared.learned if policies.prepared.job.cross_validates else []
    rules = {
        each.name: list(policies.rules[each.name].values())
        for each in learners
        if isinstance(each, Learned) and not each.static
    }
    return find_drivers(
        policies.nuisances,
        scored.held_out[1:] if job.is_readout else scored.held_out,
        rules,
        [findings.verdict, *findings.verdict.by_budget],
        job.budgets,
        job.deployment_budget,
        scored.population,
    )
