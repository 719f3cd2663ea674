"""Runs an evaluation on a partitioned table: models are fitted on a sample, and every partition is summed."""

from dataclasses import dataclass, replace

from itrplatform.crossfit.workers import Workers
from itrplatform.diagnostics.checks import build_diagnostics
from itrplatform.errors import ItrError
from itrplatform.evaluation.measurer import Measurer
from itrplatform.pipeline.cross_fitting import FittedJob, cross_fit, hold_out
from itrplatform.pipeline.evaluation import ScoredUnits, evaluate
from itrplatform.pipeline.evaluation_plan import EvaluationPlan, plan_evaluation
from itrplatform.pipeline.fixed import Fixed
from itrplatform.pipeline.job import EvaluationJob
from itrplatform.pipeline.partitioned.census import Census, take_census
from itrplatform.pipeline.partitioned.summing import sum_partitions
from itrplatform.pipeline.policies import FittedPolicies, build_policies
from itrplatform.pipeline.preparation import prepare
from itrplatform.pipeline.run import build_result, recommend
from itrplatform.pipeline.run_events import observe_run, publish_result
from itrplatform.results.result import Result
from itrplatform.study.combinations import validate_combination
from itrplatform.study.study import Study


def is_partitioned(study: Study, job: EvaluationJob) -> bool:
    """Return whether `job` reads `study` a partition at a time."""
    evaluates_on_cluster = job.settings.scheduler is not None and not job.learned
    return bool((job.train_rows or evaluates_on_cluster) and study.source.partitions())


def run_partitioned(study: Study, job: EvaluationJob, workers: Workers) -> Result:
    census = take_census(study, job, workers)
    prepared = prepare(census.study, replace(job, train_rows=None, cross_validates=False, refits=True))
    for each in prepared.fixed:
        if each.choices[0].chances is not None:
            raise ItrError(f"{each.name!r} gives arms by chance, which needs a table in memory.")
    if prepared.study.sample.stages[0].unreachable.any():
        validate_combination(["partitions", "zero_probabilities"])
    plan = plan_evaluation(prepared, job)
    with observe_run(study, job) as run:
        fitted = cross_fit(prepared, workers)
        policies = build_policies(fitted)
        scored = _score_partitions(census, fitted, policies, job, plan, workers)
        findings = evaluate(scored, prepared.study, job)
        decision = recommend(findings, prepared.study, job)
        result = build_result(run, job, policies, scored, findings, decision, keeps_rows=False)
        result.about["sampled"] = len(prepared.study.sample)
        return publish_result(run, result, job.registry)


@dataclass(frozen=True, kw_only=True)
class _SummedUnits(ScoredUnits):
    """`held_out` covers only the sample. Estimates come from the sums over all partitions."""

    measurer: Measurer

    def build_measurer(self, study: Study, job: EvaluationJob) -> Measurer:
        return self.measurer


def _score_partitions(
    census: Census,
    fitted: FittedJob,
    policies: FittedPolicies,
    job: EvaluationJob,
    plan: EvaluationPlan,
    workers: Workers,
) -> ScoredUnits:
    prepared = fitted.prepared
    study = prepared.study
    # The rows outside the sample are the test set, and for them the learned policies are fixed.
    learned = [
        Fixed(each.name, policies.policies[each.name], is_score=True).prepared(study)
        for each in prepared.learned
    ]
    fixed = [*learned, *prepared.fixed]
    held_out = hold_out(
        fitted.repeats, fixed, study.spec.outcome, census.judged, confidence=job.settings.confidence
    )
    requested = job.settings.metrics or ()
    metrics = [each for each in plan.metrics if each.supports_summaries or each in requested]
    totals = sum_partitions(census, job, fitted.repeats[0].judge, fixed, held_out, metrics, workers)
    note = (
        "The table was read by partition, because of `train_rows` or `scheduler`. Models, diagnostics and "
        f"profiles come from a sample of {len(study.sample):,} rows."
    )
    return _SummedUnits(
        held_out=held_out,
        metrics=metrics,
        diagnostics=build_diagnostics(fitted.check_design(workers, totals.design_sums)),
        counts=totals.counts,
        population=totals.measurer.population,
        notes=[note],
        measurer=totals.measurer,
    )
