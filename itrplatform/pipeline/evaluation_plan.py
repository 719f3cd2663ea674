"""Selects the metrics and segments of an evaluation, and validates its gates, before any fitting."""

from dataclasses import dataclass

from itrplatform import defaults
from itrplatform.arrays import Flags
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.diagnostics.randomization import SAMPLE_RATIO_ALPHA, sample_ratios
from itrplatform.errors import ItrError
from itrplatform.evaluation.metric import JobTraits, Metric, list_metric_types
from itrplatform.pipeline.features import list_features
from itrplatform.pipeline.job import EvaluationJob
from itrplatform.pipeline.preparation import PreparedJob
from itrplatform.pipeline.settings import EvaluationSettings
from itrplatform.recommendation.gate import Gate
from itrplatform.study.combinations import validate_combination
from itrplatform.study.segments import read_segments
from itrplatform.study.sequences import sequence_labels
from itrplatform.study.study import Study
from itrplatform.table.encoder import Features


@dataclass(frozen=True)
class EvaluationPlan:
    """What an evaluation measures."""

    metrics: list[Metric]
    segments: Features | None
    """The groups of the held-out units."""


def plan_evaluation(prepared: PreparedJob, job: EvaluationJob) -> EvaluationPlan:
    study = prepared.study
    nuisances = prepared.scorers[0].nuisances
    columns = [column.name for column in study.sample.stages[0].adjustment.columns]
    if unknown := [name for name in job.settings.projection if name not in columns]:
        raise ItrError.unknown("feature in `projection`", unknown[0], columns)
    if nuisances.sample.stages[0].unreachable.any():
        _validate_head_to_head(study, job)
    metrics = _select_metrics(study, job)
    _validate_gates(study, job)
    for gate in job.settings.gate:
        _validate_direction(gate, study, metrics)
    return EvaluationPlan(metrics, _read_held_out_segments(study, nuisances, job.settings))


def _select_metrics(study: Study, job: EvaluationJob) -> list[Metric]:
    """Return the default metrics and those that gates check, followed by those in `metrics`."""
    settings = job.settings
    spec = study.spec
    traits = JobTraits(
        uses_default_metrics=settings.metrics is None and not job.is_readout,
        is_readout=job.is_readout,
        is_regime=len(spec.decisions) > 1,
        is_randomized=study.sample.design.by_lottery,
        policy_count=len(job.learned) + len(job.fixed),
        has_costs=bool(spec.spent) or any(stage.costs for stage in spec.decisions),
        has_take_up=bool(spec.received),
        has_segments=bool(settings.segments),
        projection=settings.projection,
    )
    requested = settings.metrics or ()
    types = list_metric_types(job.registry)
    names = [
        *(name for name, each in types.items() if each.is_default(traits)),
        *(gate.metric for gate in settings.gate),
    ]
    added = []
    for name in dict.fromkeys(names):
        if all(name != metric.name for metric in requested):
            options = types[name].get_default_options(traits) if name in types else {}
            added.append(job.registry.resolve(Metric, {"name": name, **options}))
    if study.sample.stages[0].unreachable.any():
        added = [each for each in added if not each.reads_other_arms]
    return [*added, *requested]


def _read_held_out_segments(
    study: Study, nuisances: Nuisances, settings: EvaluationSettings
) -> Features | None:
    """The held-out units' groups. Under a lottery, a column that the arm predicts was measured too late."""
    if not settings.segments:
        return None
    segments, sample = read_segments(study, settings.segments), nuisances.sample
    first = sample.stages[0]

    def least_p_value(rows: Flags) -> float:
        return min((p_value for _, _, p_value in sample_ratios(sample, first, rows)), default=1.0)

    if nuisances.known() and least_p_value(first.arm >= 0) > SAMPLE_RATIO_ALPHA:
        tests = sum(len(column.levels) for column in segments.columns)
        for column, codes in zip(segments.columns, segments.values.T, strict=True):
            for code, label in enumerate(column.levels):
                if tests * least_p_value(codes == code) < SAMPLE_RATIO_ALPHA:
                    raise ItrError(
                        f"The arms have other shares where {label} than in the whole study, beyond "
                        "chance. If "
                        f"the arm could change {column.name!r}, effects within its groups mean nothing: "
                        "remove it from `segments`. If the lottery differed by it, name it in `strata`."
                    )
    return segments.take(nuisances.folds.held_out)


def _validate_head_to_head(study: Study, job: EvaluationJob) -> None:
    validate_combination(["zero_probabilities", *list_features(study.spec, job)])
    for metric in job.settings.metrics or ():
        if metric.reads_other_arms:
            raise ItrError(
                f"Not every unit had a chance of every arm, which rules out the metric `{metric.name}`. "
                "Leave it out."
            )


def _validate_gates(study: Study, job: EvaluationJob) -> None:
    gates = job.settings.gate
    policies = [each.name for each in (*job.learned, *job.fixed)]
    schemas = [stage.schema for stage in study.sample.stages]
    comparators = [
        *(sequence_labels(study.sample.sequences, schemas) or map(str, schemas[0].arms)),
        *(each.name for each in job.fixed),
    ]
    outcomes = [study.spec.outcome, *study.spec.guardrail_names]
    for gate in gates:
        if gate.versus is not None and str(gate.versus) not in [*comparators, *policies]:
            raise ItrError.unknown("`versus` of the gate", gate.versus, comparators)
        if (
            job.is_readout
            and gate.metric == defaults.GAIN_METRIC
            and gate.versus is None
            and gate.outcome is None
        ):
            raise ItrError(
                "A readout has no policy that could beat every arm. Name an arm in the gate's `versus`."
            )
        if gate.policy and gate.policy not in job.candidate_names:
            raise ItrError.unknown("`policy` of the gate", gate.policy, job.candidate_names)
        if gate.outcome and gate.outcome not in outcomes:
            raise ItrError.unknown("`outcome` of the gate", gate.outcome, outcomes)
        if gate.versus in policies and gate.outcome in outcomes[1:] and not study.sample.stages[0].no_chance:
            raise ItrError(
                f"A gate compares the guardrail {gate.outcome!r} with an arm, not with the policy "
                f"{gate.versus!r}. Name an arm in `versus`."
            )
    for option in ("policy", "budget"):
        if len({getattr(gate, option) for gate in gates} - {None}) > 1:
            raise ItrError(f"Gates judge one policy at one budget, but these differ in `{option}`.")


def _validate_direction(gate: Gate, study: Study, metrics: list[Metric]) -> None:
    """The default condition, a lower bound above 0, is meaningful only where higher values are good."""
    if gate.above is not None or gate.below is not None:
        return
    direction = next((each.direction for each in metrics if each.name == gate.metric), "higher")
    if gate.outcome in study.spec.guardrail_names:
        subject = f"the guardrail {gate.outcome!r}"
    elif direction == "none" or (direction == "outcome" and study.spec.minimize):
        subject = f"the metric {gate.metric!r}"
    else:
        return
    raise ItrError(
        f"The gate on {subject} has no direction, and a higher value is not known to be better. Give it "
        "`below` to limit an increase, or `above` to limit a decrease."
    )
