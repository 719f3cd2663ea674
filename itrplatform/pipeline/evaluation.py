"""Phase 4: apply the policies to held-out units, measure them, and give the verdict."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from itrplatform.crossfit.workers import Workers
from itrplatform.diagnostics.checks import Diagnostics, build_diagnostics
from itrplatform.errors import ItrWarning
from itrplatform.evaluation.assess import VerdictOptions, assess
from itrplatform.evaluation.findings import Findings
from itrplatform.evaluation.head_to_head import compare
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.measurer import Measurer
from itrplatform.evaluation.metric import Metric
from itrplatform.evaluation.plans import Plan
from itrplatform.evaluation.support import describe_missing_arms
from itrplatform.pipeline.cross_fitting import FittedJob, hold_out
from itrplatform.pipeline.designs import get_design_estimator
from itrplatform.pipeline.evaluation_plan import EvaluationPlan
from itrplatform.pipeline.job import EvaluationJob
from itrplatform.pipeline.phases import log_phase
from itrplatform.pipeline.record import RowCounts, missing_outcomes
from itrplatform.study.study import Study


@dataclass(frozen=True)
class ScoredUnits:
    """The held-out units with their scores, and what each policy assigns them."""

    held_out: list[HeldOut]
    metrics: list[Metric]
    diagnostics: Diagnostics
    counts: RowCounts
    population: int
    notes: Sequence[str] = ()

    def build_measurer(self, study: Study, job: EvaluationJob) -> Measurer:
        """Return a new measurer, which caches a copy of the scores for each fold."""
        units, *repeats = (each.units for each in self.held_out[0].in_every_repeat)
        measurer_type = get_design_estimator(study.sample.design).measurer_type
        return measurer_type(units, self.population, job.variance_method, repeats)


def score_held_out_units(
    fitted: FittedJob, job: EvaluationJob, plan: EvaluationPlan, workers: Workers
) -> ScoredUnits:
    prepared = fitted.prepared
    study = prepared.study
    diagnostics = build_diagnostics(fitted.check_design(workers))
    held_out = hold_out(
        fitted.repeats,
        [*prepared.learned, *prepared.fixed],
        study.spec.outcome,
        segments=plan.segments,
        confidence=job.settings.confidence,
    )
    notes = describe_missing_arms(held_out, job.budgets, study.population)
    for note in notes:
        warnings.warn(note, ItrWarning, stacklevel=2)
    counts = RowCounts(len(study.sample), len(held_out[0].units), study.dropped, study.fingerprint)
    return ScoredUnits(held_out, plan.metrics, diagnostics, counts, study.population, notes)


@log_phase
def evaluate(scored: ScoredUnits, study: Study, job: EvaluationJob) -> Findings:
    """Measure the metrics on `scored`, and give the verdict with no budget and at each budget."""
    settings = job.settings
    measurer = scored.build_measurer(study, job)
    options = VerdictOptions(
        confidence=settings.confidence,
        min_gain=settings.min_gain,
        contradictions=scored.diagnostics.contradictions,
        is_learned=bool(job.learned),
        caveat=missing_outcomes(study, scored.counts),
    )
    if study.sample.stages[0].unreachable.any():
        return compare(measurer, scored.held_out, scored.metrics, options)
    gated_names = {gate.policy for gate in settings.gate}
    gated = [
        Plan("gated", each, job.deployment_budget) for each in scored.held_out if each.name in gated_names
    ]
    return assess(measurer, scored.held_out, scored.metrics, job.budgets, options, extra_plans=gated)
