"""The effect of any regime against any other."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import ConfigDict, Field

from itrplatform import defaults
from itrplatform.crossfit.workers import Progress
from itrplatform.diagnostics.checks import build_diagnostics
from itrplatform.errors import ItrError
from itrplatform.evaluation.matching import MATCHING_DRAWS
from itrplatform.evaluation.measurer import Measurer, Request, requests_of, rows_of
from itrplatform.evaluation.metric import Metric
from itrplatform.extension.options import Options
from itrplatform.extension.registry import Registry, default_registry
from itrplatform.inference.units import Units
from itrplatform.learn.learner import Learner
from itrplatform.learn.model import ModelOption
from itrplatform.pipeline.api import checked
from itrplatform.pipeline.contenders import Learned
from itrplatform.pipeline.contrast import Contrast
from itrplatform.pipeline.cross_fitting import cross_fit
from itrplatform.pipeline.fixed import Fixed
from itrplatform.pipeline.job import Job
from itrplatform.pipeline.preparation import prepare
from itrplatform.pipeline.settings import LearnerOption, Settings
from itrplatform.pipeline.validation import validate_design
from itrplatform.policy.policy import Policy
from itrplatform.results.effect import RegimeEffect
from itrplatform.scores.scoring import bare_scores
from itrplatform.study.study import Study


class EffectSettings(Settings):
    model_config = ConfigDict(title="regime effect")

    stage: int = Field(0, ge=0)
    model: ModelOption = Field(defaults.EFFECT_MODEL)  # type: ignore[assignment]
    folds: int | str | None = None
    draws: int = Field(MATCHING_DRAWS, ge=1)


class _LearnerChoice(Options):
    model_config = ConfigDict(title="learned regime")

    learner: LearnerOption
    regime: Literal["dynamic", "static"] = "dynamic"


def regime_effect(
    study: Study,
    regime: object,
    versus: object,
    *,
    stage: int = 0,
    model: object = None,
    method: str = "doubly_robust",
    folds: int | str | None = None,
    seed: int = 0,
    propensity: object = None,
    outcome_model: object = None,
    draws: int | None = None,
    n_jobs: int = -1,
    scheduler: object = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
    **misspelt: Any,
) -> RegimeEffect:
    """What following `regime` from `stage` on does to the outcome, against following `versus`.

    Each is a list with an arm, a column or a function of the table for every stage from there; a policy or
    its address; or `{"learner": ..., "regime": "dynamic" | "static"}`, which is learned anew in each fold.
    The difference of their scores is regressed on the history at `stage` with `model`.

    Parameters
    ----------
    study
        The data, and what its columns mean.
    regime
        The regime whose effect is wanted.
    versus
        The regime that it is compared with.
    stage
        The decision from which the two are followed.
    model
        The base model that predicts the effect.
    method
        How outcomes are scored, for training and for evaluation; "weighting" uses no outcome model.
    folds
        How many folds (5 if not given), or a column of fold labels.
    seed
        One seed gives one result, whatever the row order or the number of workers.
    propensity
        The propensity model, or one for each stage. By default the design's own where it is known.
    outcome_model
        The model of the outcome under each arm, shared by all learners.
    draws
        The most pairs to form for the matching loss.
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
    RegimeEffect
        The average effect, and a model of how it varies.
    """
    settings = EffectSettings.from_arguments(locals(), misspelt, registry)
    registry, stage = registry or default_registry(), settings.stage
    if stage >= len(checked(study).spec.decisions):
        raise ItrError(f"The study has no stage {stage}. Choose from 0 to {len(study.spec.decisions) - 1}.")
    regimes = tuple(
        _interpret(*each, study, stage, registry) for each in (("regime", regime), ("versus", versus))
    )
    contrast, fixed = (
        Contrast("effect", regimes, stage, settings.model),
        [each for each in regimes if isinstance(each, Fixed)],
    )
    job = Job(
        settings, registry, [contrast], fixed, folds=settings.folds, cross_validates=True, refits=False,
        scores_sequences=len(fixed) < len(regimes), extra_features=["regime_effect"],
    )  # fmt: skip
    with job.open_workers(progress) as workers:
        fitted = cross_fit(prepare(study, job), workers)
        checks = fitted.check_design(workers)
        validate_design(checks, allows_extrapolation=False)
        study = fitted.prepared.study
        fits = fitted.repeats[0].by_fold(contrast.name)
        judge = fitted.repeats[0].judge
        differences = judge.nuisances.folds.merge([fit.regime["values"] for fit in fits])
        predictor = contrast.regress(judge, differences)
        diagnostics = build_diagnostics(checks)

    scores = bare_scores(
        judge.nuisances, study.spec.outcome, ("difference",), differences[:, None], fitted.repeats[0].probe
    )
    held_out, deciding = contrast.held_out(judge, Units(scores), fits), scores.stages[stage].arm >= 0
    loss = registry.resolve(Metric, {"name": defaults.MATCHING_LOSS, "draws": settings.draws})
    requests = [
        Request(lambda own: own.value() / own.mean(own.units.take(deciding)), (held_out,)),
        *requests_of(loss, [held_out], []),
    ]
    answers = Measurer(held_out.units, len(deciding), job.variance_method).answer(requests)
    average, matching_loss = (rows_of(answers[request])[0].value for request in requests)
    (effect,), position = held_out.predicted_effects(), study.sample.position[deciding]
    columns = {
        "fold": pd.Index(judge.nuisances.folds.labels)[scores.folds],
        "effect": effect.values,
        "score": differences,
    }
    rows = pd.DataFrame(columns)[deciding].set_axis(study.frame.index[position]).iloc[np.argsort(position)]
    schemas = tuple(each.schema for each in study.sample.stages[: stage + 1])
    return RegimeEffect(
        average, matching_loss.value, diagnostics, rows, predictor, schemas, scores, effect, settings.draws
    )


def _interpret(name: str, given: Any, study: Study, stage: int, registry: Registry) -> Fixed | Learned:
    stages = study.sample.stages
    given = {"learner": given} if isinstance(given, Learner) else given
    if isinstance(given, Mapping) and "policy" not in given:
        learned = _LearnerChoice.model_validate(given, context=registry)
        static = learned.regime == "static" and len(stages) > 1
        return Learned(name, learned.learner, static)
    fixed, remaining = Fixed(name, given, is_score=False).loaded(True, registry), len(stages) - stage
    if isinstance(fixed.given, Policy):
        return fixed
    listed = isinstance(given, list | tuple) and len(given) in (remaining, len(stages))
    if not listed and remaining > 1:
        raise ItrError(
            f"`{name}` must be a list with an entry for each of the {remaining} stages from stage {stage}, a "
            f'policy, or a learner as in {{"learner": "auto"}}; not {given!r:.60}.'
        )
    parts = [*(each.schema.arms[0] for each in stages[:stage]), *(given[-remaining:] if listed else [given])]
    return Fixed(name, parts if stages[1:] else parts[0], is_score=False)
