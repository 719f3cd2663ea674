"""The validity checks that every entry point shares."""

import warnings
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from itrplatform import defaults
from itrplatform.crossfit.folding import check_arms
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.diagnostics.checks import StageChecks
from itrplatform.diagnostics.randomization import predictability
from itrplatform.errors import ItrError, ItrWarning, check_limit
from itrplatform.learn.model import PropensityModel
from itrplatform.pipeline.features import list_data_features, list_features
from itrplatform.pipeline.fixed import Fixed, TrainingOverlap, training_overlaps
from itrplatform.pipeline.job import Job
from itrplatform.policy.policy import Policy
from itrplatform.study.combinations import validate_combination
from itrplatform.study.guards import check_costs_precede_arms, check_repeats, count_repeats
from itrplatform.study.leakage import validate_features
from itrplatform.study.missingness import validate_observation
from itrplatform.study.outcomes import SPENT
from itrplatform.study.sample import Sample
from itrplatform.study.study import Study

_PREDICTABILITY_ALPHA = 0.001


def validate_job(study: Study, job: Job, repeats: Sequence[Nuisances]) -> None:
    """Reject options that `study` cannot support, and rows that would give a confident wrong answer."""
    nuisances = repeats[0]
    sample = nuisances.sample
    first = sample.stages[0]
    validate_combination([*list_features(study.spec, job), *list_data_features(nuisances)])
    check_limit("budgets", len(job.budgets), "The value-by-budget curve covers the rest.")
    for budget in job.budgets:
        budget.check(first.schema.arms, first.costs + (SPENT in sample.outcomes) * np.arange(first.arms))
    for each in repeats:
        check_arms(sample, each.folds)
    check_costs_precede_arms(sample, nuisances.known())
    if not study.spec.id and not study.spec.cluster and sample.repeats.any():
        check_repeats(count_repeats(sample), nuisances.known())
    validate_features(sample, nuisances.seed)
    validate_observation(sample)
    validate_unseen_rows(job, training_overlaps(job.fixed, study, nuisances), nuisances)


def validate_unseen_rows(job: Job, overlaps: Mapping[str, TrainingOverlap], nuisances: Nuisances) -> None:
    """Reject a fixed policy of `job` that was trained on some of the study's rows."""
    for each in job.fixed:
        if not isinstance(each.given, Policy):
            continue
        spec = each.given.spec
        overlap = overlaps[each.name]
        if overlap.fingerprint == spec.fingerprint:
            rows = "these very rows"
        elif spec.sketch and spec.sketch.overlaps(overlap.agreement, nuisances.known()):
            _validate_strata(job, nuisances)
            rows = "some of these rows (the same units, with the same arms)"
        else:
            continue
        raise ItrError(
            f"Policy {each.name!r} was trained on {rows}, so its estimated value would be biased upward. "
            "Use a new experiment, or itr.run for a cross-validated estimate. If this is a new experiment "
            "whose groups kept their own splits, name the groups in `strata`."
        )


def _validate_strata(job: Job, nuisances: Nuisances) -> None:
    """Groups with different splits make the arms of two experiments agree, as shared rows would."""
    sample = nuisances.sample
    stage = sample.stages[0]
    if not nuisances.known():
        return
    model = job.registry.resolve(PropensityModel, defaults.BALANCE_MODEL)
    tests = predictability(
        stage.features, stage.arm, stage.probabilities, sample.clusters, sample.weights, model, nuisances.seed
    )
    if any(p_value < _PREDICTABILITY_ALPHA for _, _, p_value in tests):
        raise ItrError(
            "The features predict the arm, which they cannot under one randomization. If groups such as "
            "stores had different splits, name their column in `strata`, or state `probabilities`."
        )


def validate_overlap(sample: Sample, job: Job, fixed: Sequence[Fixed]) -> None:
    """Where an arm had probability 0, accept only fixed policies that agree on those units."""
    stage = next((each for each in sample.stages if each.unreachable.any()), None)
    if stage is None:
        return
    if len(sample.stages) > 1:
        raise ItrError(stage.no_chance)
    if not job.compares_fixed_policies:
        hint = "To test one policy against another, give itr.evaluate the two as a rule and a baseline."
        raise ItrError(f"{stage.no_chance} {hint}")
    for first, second in combinations(fixed, 2):
        differ = (
            np.abs(first.choices[0].as_chances(stage.arms) - second.choices[0].as_chances(stage.arms)) > 1e-9
        )
        if units := np.count_nonzero((differ & stage.unreachable).any(axis=1)):
            raise ItrError(
                f"{first.name!r} and {second.name!r} disagree on {units:,} units that had no chance "
                "of one of their "
                "two arms, so they cannot be compared. Check the rules and `probabilities`."
            )


def validate_design(stages: Sequence[StageChecks], *, allows_extrapolation: bool) -> None:
    """Raise the problems that withhold a verdict, in a job that has no verdict to withhold.

    A job that reports no estimate `allows_extrapolation` to units without overlap, and gets a warning.
    """
    problems = [message for stage in stages for message in stage.contradictions]
    extrapolations = [message for stage in stages for message in stage.extrapolations]
    if not allows_extrapolation:
        problems += extrapolations
    if problems:
        raise ItrError(f"The data contradict the stated design. {' '.join(problems)}")
    for message in extrapolations:
        warnings.warn(message, ItrWarning, stacklevel=3)
