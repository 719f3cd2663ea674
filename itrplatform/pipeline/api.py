"""The three calls that users start with."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from itrplatform.crossfit.workers import Progress
from itrplatform.errors import ItrError
from itrplatform.extension.registry import Registry, default_registry
from itrplatform.pipeline.contenders import Learned
from itrplatform.pipeline.cross_fitting import cross_fit
from itrplatform.pipeline.job import EvaluationJob, Job
from itrplatform.pipeline.partitioned.driver import is_partitioned, run_partitioned
from itrplatform.pipeline.policies import build_policies
from itrplatform.pipeline.preparation import prepare
from itrplatform.pipeline.run import run_in_memory
from itrplatform.pipeline.settings import EvaluateSettings, FitSettings, RunSettings
from itrplatform.pipeline.validation import validate_design
from itrplatform.policy.policy import Policy
from itrplatform.results.result import Result
from itrplatform.study.study import Study


def run(
    study: Study,
    learners: object = None,
    *,
    budgets: object = None,
    folds: int | str | None = None,
    repeats: int | None = None,
    test: float | str | None = None,
    train_rows: int | None = None,
    seed: int = 0,
    regime: Literal["dynamic", "static", "both"] = "dynamic",
    metrics: Sequence[object] | None = None,
    segments: object = None,
    projection: Sequence[str] | None = None,
    inference: str = "influence",
    confidence: float = 0.95,
    min_gain: float | None = None,
    propensity: object = None,
    outcome_model: object = None,
    method: str = "doubly_robust",
    baselines: Mapping[str, object] | None = None,
    gate: object = None,
    tracking: object = True,
    n_jobs: int = -1,
    scheduler: object = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
    **misspelt: Any,
) -> Result:
    """Cross-validate each learner, refit it on all rows, and say whether personalizing helps.

    Parameters
    ----------
    study
        The data, and what its columns mean.
    learners
        One learner or a list. Each is a name such as "policy_tree", a mapping with `name` and options, or an
        instance. The default is "auto".
    budgets
        Limits at which every policy is also judged. Each is a share of the units (0.2), {"count": n} or
        {"spend": x}.
    folds
        How many folds (5 if not given), or a column of fold labels.
    repeats
        How many times the folds are drawn. By default 3 for up to 20,000 units, and else 1.
    test
        One holdout in place of folds: a share, or a true/false column.
    train_rows
        Fit on a seeded sample of this many rows, and evaluate on all the rest.
    seed
        One seed gives one result, whatever the row order or the number of workers.
    regime
        With stages: decide each on its history, pick the whole sequence at baseline, or compare the two.
    metrics
        The metrics to report, besides ate, pav, gain and share.
    segments
        Columns to report effects and gains by. Numbers may be given their cuts, as in {"age": [40, 65]}.
    projection
        Features on which to project the effects linearly. Their means by GATES group are reported too.
    inference
        The variance method. "neyman" keeps Imai and Li's formulas, for two completely randomized arms.
    confidence
        The level of every interval, and of the one-sided bounds of the verdict and the gates.
    min_gain
        The smallest gain on the average unit that matters. Without it, `verdict.conclusive` is None.
    propensity
        The propensity model, or one for each stage. By default the design's own where it is known.
    outcome_model
        The model of the outcome under each arm, shared by all learners.
    method
        How outcomes are scored, for training and for evaluation; "weighting" uses no outcome model.
    baselines
        Fixed rules, such as today's policy, over which every other policy's gain is reported.
    gate
        Conditions that approve or reject the recommendation: True for "personalizing is shown to help", or
        one or more `Gate`s.
    tracking
        False for none, or the tracker's settings, such as {"experiment": "offers"}.
    n_jobs
        How many fits run at once; -1 uses every core.
    scheduler
        A Dask scheduler's address, or a client, on whose workers the fits run. `evaluate` then reads a
        Parquet folder by partition, with models fitted on a sample.
    progress
        Called with what is being done, how many tasks are finished, and how many there are.
    registry
        Where names are looked up, if not in the default registry.
    **misspelt
        Refused, with the nearest real option.

    Returns
    -------
    Result
        The verdict, every estimate with its interval, and each learner's policy.

    Examples
    --------
    >>> import itrplatform as itr
    >>> study = itr.datasets.trial(2000, heterogeneity=1).study()
    >>> result = itr.run(study, {"name": "dr", "model": "linear"}, budgets=0.2, tracking=False)
    >>> result.verdict.personalize
    True
    """
    return _run_evaluation_job(
        study, RunSettings.from_arguments(locals(), misspelt, registry), progress, registry
    )


def evaluate(
    study: Study,
    *,
    scores: Mapping[str, object] | Sequence[str] | None = None,
    rules: Mapping[str, object] | Sequence[str] | None = None,
    budgets: object = None,
    folds: int | str | None = None,
    test: float | str | None = None,
    train_rows: int | None = None,
    seed: int = 0,
    metrics: Sequence[object] | None = None,
    segments: object = None,
    projection: Sequence[str] | None = None,
    inference: str = "influence",
    confidence: float = 0.95,
    min_gain: float | None = None,
    propensity: object = None,
    outcome_model: object = None,
    method: str = "doubly_robust",
    baselines: Mapping[str, object] | None = None,
    gate: object = None,
    tracking: object = True,
    n_jobs: int = -1,
    scheduler: object = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
    **misspelt: Any,
) -> Result:
    """Evaluate scores and rules that were not learned from these rows.

    Each is a column, an array, a function of the table, a policy or a policy's address. A score treats where
    it is positive; a rule gives the arm. With neither, this is a plain readout of the arms.

    Parameters
    ----------
    study
        The data, and what its columns mean.
    scores
        By name, what ranks the units and treats where positive: a column (one an arm) or a policy.
    rules
        By name, what gives each unit's arm: a column, an arm or a policy; with stages, a list of them.
    budgets
        Limits at which every policy is also judged. Each is a share of the units (0.2), {"count": n} or
        {"spend": x}.
    folds
        How many folds (5 if not given), or a column of fold labels.
    test
        One holdout in place of folds: a share, or a true/false column.
    train_rows
        Fit on a seeded sample of this many rows, and evaluate on all the rest.
    seed
        One seed gives one result, whatever the row order or the number of workers.
    metrics
        The metrics to report, besides ate, pav, gain and share.
    segments
        Columns to report effects and gains by. Numbers may be given their cuts, as in {"age": [40, 65]}.
    projection
        Features on which to project the effects linearly. Their means by GATES group are reported too.
    inference
        The variance method. "neyman" keeps Imai and Li's formulas, for two completely randomized arms.
    confidence
        The level of every interval, and of the one-sided bounds of the verdict and the gates.
    min_gain
        The smallest gain on the average unit that matters. Without it, `verdict.conclusive` is None.
    propensity
        The propensity model, or one for each stage. By default the design's own where it is known.
    outcome_model
        The model of the outcome under each arm, shared by all learners.
    method
        How outcomes are scored, for training and for evaluation; "weighting" uses no outcome model.
    baselines
        Fixed rules, such as today's policy, over which every other policy's gain is reported.
    gate
        Conditions that approve or reject the recommendation: True for "personalizing is shown to help", or
        one or more `Gate`s.
    tracking
        False for none, or the tracker's settings, such as {"experiment": "offers"}.
    n_jobs
        How many fits run at once; -1 uses every core.
    scheduler
        A Dask scheduler's address, or a client, on whose workers the fits run. `evaluate` then reads a
        Parquet folder by partition, with models fitted on a sample.
    progress
        Called with what is being done, how many tasks are finished, and how many there are.
    registry
        Where names are looked up, if not in the default registry.
    **misspelt
        Refused, with the nearest real option.

    Returns
    -------
    Result
        The verdict, and every estimate with its interval.

    Examples
    --------
    >>> import itrplatform as itr
    >>> study = itr.datasets.trial(2000, heterogeneity=1).study()
    >>> result = itr.evaluate(study, scores={"today": "x1"}, outcome_model="linear", tracking=False)
    >>> result.verdict.policy
    'today'
    """
    return _run_evaluation_job(
        study, EvaluateSettings.from_arguments(locals(), misspelt, registry), progress, registry
    )


def fit(
    study: Study,
    learner: object = None,
    *,
    budget: object = None,
    seed: int = 0,
    regime: Literal["dynamic", "static"] = "dynamic",
    propensity: object = None,
    outcome_model: object = None,
    method: str = "doubly_robust",
    n_jobs: int = -1,
    scheduler: object = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
    **misspelt: Any,
) -> Policy:
    """Learn a policy from all rows, with no evaluation and no tracking.

    Data that contradict the stated design raise an `ItrError`.

    Parameters
    ----------
    study
        The data, and what its columns mean.
    learner
        A name, a mapping with `name` and options, or an instance. The default is "auto".
    budget
        A share, {"count": n} or {"spend": x}, stored in the policy as a threshold.
    seed
        One seed gives one result, whatever the row order or the number of workers.
    regime
        With stages: "dynamic" decides each on its history, and "static" picks the whole sequence at baseline.
    propensity
        The propensity model, or one for each stage. By default the design's own where it is known.
    outcome_model
        The model of the outcome under each arm, shared by all learners.
    method
        How outcomes are scored, for training and for evaluation; "weighting" uses no outcome model.
    n_jobs
        How many fits run at once; -1 uses every core.
    scheduler
        A Dask scheduler's address, or a client, on whose workers the fits run. `evaluate` then reads a
        Parquet folder by partition, with models fitted on a sample.
    progress
        Called with what is being done, how many tasks are finished, and how many there are.
    registry
        Where names are looked up, if not in the default registry.
    **misspelt
        Refused, with the nearest real option.

    Returns
    -------
    Policy
        Ready to assign new units.

    Examples
    --------
    >>> import itrplatform as itr
    >>> trial = itr.datasets.trial(1000, heterogeneity=1)
    >>> policy = itr.fit(trial.study(), {"name": "t", "model": "linear"})
    >>> int(policy.assign(trial.frame, budget={"count": 50}).sum())
    50
    """
    settings = FitSettings.from_arguments(locals(), misspelt, registry)
    static = len(checked(study).spec.decisions) > 1 and settings.regime == "static"
    contender = Learned(settings.learner.label or settings.learner.name, settings.learner, static)
    job = Job(
        settings,
        registry or default_registry(),
        [contender],
        budgets=[settings.budget] if settings.budget else [],
    )
    with job.open_workers(progress) as workers:
        fitted = cross_fit(prepare(study, job), workers)
        validate_design(fitted.check_design(workers), allows_extrapolation=True)
        policies = build_policies(fitted)
        policy = policies.policies[contender.name]
        if settings.budget is None:
            return policy
        sample = policies.build_threshold_sample(policy, study.population)
        return policy.with_threshold(sample.threshold(settings.budget))


def checked(study: object) -> Study:
    if not isinstance(study, Study):
        raise ItrError(
            f"Expected an itr.Study, not {type(study).__name__}. Wrap the data: itr.Study(data, ...)."
        )
    return study


def _run_evaluation_job(
    study: Study,
    settings: RunSettings | EvaluateSettings,
    progress: Progress | None,
    registry: Registry | None,
) -> Result:
    job = EvaluationJob.from_settings(
        settings, len(checked(study).spec.decisions), registry or default_registry()
    )
    run_evaluation = run_partitioned if is_partitioned(study, job) else run_in_memory
    with job.open_workers(progress) as workers:
        return run_evaluation(study, job, workers)
