"""Lists the features that a job uses, for the allowlist in `study/combinations.py`."""

from collections.abc import Sequence
from os import PathLike

from itrplatform.arrays import Label
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.pipeline.fixed import Fixed
from itrplatform.pipeline.job import Job
from itrplatform.policy.policy import Policy
from itrplatform.study.combinations import list_study_features
from itrplatform.study.spec import StudySpec


def list_features(spec: StudySpec, job: Job) -> list[str]:
    """Return the features that are known before any data are read."""
    is_used = {
        "budget": bool(job.budgets),
        "caps": any(budget.caps for budget in job.budgets),
        "folds": job.folds is not None or job.test is not None,
        "fold_column": isinstance(job.folds, str) or isinstance(job.test, str),
        "holdout": job.test is not None or bool(job.train_rows),
        "repeats": (job.repeats or 1) > 1,
        "array_rules": _has_arrays(job.fixed),
        "neyman": job.variance_method.needs_complete_randomization,
    }
    used = [feature for feature, value in is_used.items() if value]
    return [*list_study_features(spec), *used, *job.extra_features]


def list_data_features(nuisances: Nuisances) -> list[str]:
    """Return the features that depend on the sample."""
    first = nuisances.sample.stages[0]
    is_used = {
        "several_arms": first.arms > 2,
        "unequal_probabilities": (first.probabilities != first.probabilities[0]).any(),
        "estimated_propensity": ("propensity", 0) in nuisances.shared,
    }
    return [feature for feature, value in is_used.items() if value]


def _has_arrays(fixed: Sequence[Fixed]) -> bool:
    parts = [
        part
        for each in fixed
        for part in (each.given.values() if isinstance(each.given, dict) else [each.given])
    ]
    return not all(callable(part) or isinstance(part, Label | Policy | PathLike | None) for part in parts)
