"""Phase 1: read the columns, draw the folds, and reject invalid input before any fitting."""

from dataclasses import dataclass
from itertools import product

from itrplatform import defaults
from itrplatform.crossfit.folding import read_holdout
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.diagnostics.randomization import SAMPLE_RATIO_ALPHA, sample_ratios
from itrplatform.errors import ItrError, check_limit
from itrplatform.learn.model import PropensityModel
from itrplatform.pipeline.contenders import Fitted
from itrplatform.pipeline.designs import get_design_estimator
from itrplatform.pipeline.features import list_features
from itrplatform.pipeline.fixed import Fixed, with_needed_columns
from itrplatform.pipeline.job import Job
from itrplatform.pipeline.phases import log_phase
from itrplatform.pipeline.validation import validate_job, validate_overlap
from itrplatform.scores import SCORERS
from itrplatform.scores.scorer import Scorer
from itrplatform.study.combinations import is_allowed, validate_combination
from itrplatform.study.sequences import with_sequences
from itrplatform.study.study import Study

_MAX_UNITS_REPEATED = 20_000
_DEFAULT_REPEATS = 3
_SEED_STRIDE = 1_000_003
"""Keeps the repeats of one seed apart from those of its neighbours."""


@dataclass(frozen=True)
class PreparedJob:
    """A job that is valid for its study. Nothing is fitted yet."""

    job: Job
    study: Study
    """With the further columns that the job reads."""
    scorers: list[Scorer]
    """The folds and nuisance models of each repeat."""
    learned: list[Fitted]
    fixed: list[Fixed]


@log_phase
def prepare(study: Study, job: Job) -> PreparedJob:
    """Bind `job` to `study`, and run every validity check that needs no fitted model."""
    validate_combination(list_features(study.spec, job))
    extended = _stratify_by_holdout(with_needed_columns(study, job.fixed, job.extra_columns), job.test)
    if job.scores_sequences and len(extended.sample.stages) > 1:
        extended = extended.with_sample(with_sequences(extended.sample))
    scorers = [_build_scorer(extended, job, repeat) for repeat in range(_choose_repeat_count(extended, job))]
    validate_job(extended, job, [each.nuisances for each in scorers])
    learned = [each.prepared(extended) for each in job.learned]
    fixed = [each.prepared(extended) for each in job.fixed]
    validate_overlap(scorers[0].sample, job, fixed)
    return PreparedJob(job, extended, scorers, learned, fixed)


def choose_propensities(study: Study, job: Job) -> tuple[PropensityModel, ...]:
    """A model for each stage."""
    stages, design = study.sample.stages, study.sample.design
    usual = (defaults.KNOWN_PROPENSITY if stage.stated else design.propensity for stage in stages)
    chosen = job.settings.propensity or tuple(job.registry.resolve(PropensityModel, name) for name in usual)
    if len(chosen) not in (1, len(stages)):
        raise ItrError(
            f"Give one `propensity` model or {len(stages)}, one for each stage; not {len(chosen)}."
        )
    chosen *= len(stages) // len(chosen)
    for stage, model in zip(stages, chosen, strict=True):
        if model.name == defaults.KNOWN_PROPENSITY and not (design.by_lottery or stage.stated):
            raise ItrError(
                f"The propensity model {model.name!r} needs a known design, but this study is observational. "
                "Leave `propensity` out to estimate it, or state `probabilities`."
            )
    return chosen


def _stratify_by_holdout(study: Study, test: float | str | None) -> Study:
    """A later period may have split its arms differently. It is then a stratum of its own."""
    if not isinstance(test, str) or not study.sample.design.by_lottery:
        return study
    held = read_holdout(study, test, seed=0)
    for stage, side in product(study.sample.stages, (held, ~held)):
        if not stage.stated and (rows := side & (stage.arm >= 0)).any():
            p_values = [p_value for _, _, p_value in sample_ratios(study.sample, stage, rows)]
            if min(p_values, default=1) < SAMPLE_RATIO_ALPHA:
                return study.stratified_by(test)
    return study


def _get_holdout(study: Study, job: Job) -> float | str | None:
    """The job's `test`, or the share that its `train_rows` leave."""
    if job.folds is not None and (job.test is not None or job.train_rows):
        raise ItrError("Give only one of `folds`, `test` and `train_rows`.")
    if not job.train_rows:
        return job.test
    if job.test is not None or job.train_rows >= len(study.sample):
        raise ItrError(
            f"`train_rows` must be under the study's {len(study.sample):,} rows, and replaces `test`."
        )
    return 1 - job.train_rows / len(study.sample)


def _choose_repeat_count(study: Study, job: Job) -> int:
    """Return `job.repeats`, or by default 3 for a small study, where the fold assignment adds variance."""
    check_limit("repeats", job.repeats or 1, "Ten are enough.")
    if not job.variance_method.supports_repeats and (job.repeats or 1) > 1:
        raise ItrError(f'inference="{job.variance_method.name}" does not support `repeats`. Leave it out.')
    features = list_features(study.spec, job)
    can_repeat = job.variance_method.supports_repeats and all(
        is_allowed("repeats", each) for each in features
    )
    is_small = len(study.sample) <= _MAX_UNITS_REPEATED
    return job.repeats or (_DEFAULT_REPEATS if can_repeat and is_small and job.cross_validates else 1)


def _build_scorer(study: Study, job: Job, repeat: int) -> Scorer:
    """The folds, and the nuisance models that will be fitted across them. Nothing is fitted yet."""
    settings, sample, seed = job.settings, study.sample, (job.settings.seed + repeat * _SEED_STRIDE) % 2**31
    propensities, make_scorer = choose_propensities(study, job), SCORERS[settings.method]
    known = not any(model.estimated for model in propensities)
    folds = get_design_estimator(sample.design).choose_folds(
        study, job.folds, _get_holdout(study, job), seed, testing=job.cross_validates, known=known
    )
    censoring = job.registry.resolve(PropensityModel, defaults.CENSORING_MODEL)
    outcomes = make_scorer.outcomes(sample)
    return make_scorer(
        Nuisances.of(sample, folds, outcomes, settings.outcome_model, propensities, censoring, seed)
    )
