"""The options of each job. The same models check Python arguments and study files."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from itrplatform import defaults
from itrplatform.errors import ItrError, without_credentials
from itrplatform.evaluation.metric import Metric
from itrplatform.extension.options import Options
from itrplatform.extension.registry import resolved
from itrplatform.learn.learner import Learner
from itrplatform.learn.model import ModelOption, PropensityModel
from itrplatform.policy.budget import Budget
from itrplatform.recommendation.gate import Gate
from itrplatform.scores import SCORERS
from itrplatform.study.segments import Segmenting
from itrplatform.study.spec import Names, OneOrMore


def _named(given: Any) -> Any:
    """Columns given alone go by their own names."""
    names = [given] if isinstance(given, str) else given
    all_names = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return {without_credentials(name): name for name in names} if all_names else given


def _gates(given: Any) -> Any:
    if isinstance(given, bool):
        return [Gate()] if given else []
    return given


def _scorer_name(name: str) -> str:
    if name not in SCORERS:
        raise ItrError.unknown("`method`", name, SCORERS)
    return name


ScorerName = Annotated[str, AfterValidator(_scorer_name)]
LearnerOption = Annotated[Learner, resolved(Learner)]
Named = Annotated[Mapping[str, Any], BeforeValidator(_named)]


class Settings(Options):
    """What every job takes."""

    outcome_model: ModelOption = Field(defaults.OUTCOME_MODEL)  # type: ignore[assignment]
    """The model of the outcome under each arm, shared by all learners."""
    propensity: Annotated[tuple[Annotated[PropensityModel, resolved(PropensityModel)], ...], OneOrMore] = ()
    """The propensity model, or one for each stage. By default the design's own where it is known."""
    method: ScorerName = "doubly_robust"
    """How outcomes are scored, for training and for evaluation; "weighting" uses no outcome model."""
    seed: int = Field(0, ge=0, lt=2**31)
    """One seed gives one result, whatever the row order or the number of workers."""
    n_jobs: int = -1
    """How many fits run at once; -1 uses every core."""
    scheduler: Any = None
    """A Dask scheduler's address, or a client, on whose workers the fits run. `evaluate` then reads a
    Parquet folder by partition, with models fitted on a sample."""


class FitSettings(Settings):
    model_config = ConfigDict(title="fit")

    learner: LearnerOption = Field(defaults.LEARNER)  # type: ignore[assignment]
    regime: Literal["dynamic", "static"] = "dynamic"
    budget: Budget | None = None


class EvaluationSettings(Settings):
    """What `run` and `evaluate` share."""

    budgets: Annotated[tuple[Budget, ...], OneOrMore] = ()
    """Each a share, `{count: n}` or `{spend: x}`."""
    folds: int | str | None = None
    """How many folds (5 if not given), or a column of fold labels."""
    test: Annotated[float, Field(gt=0, lt=1)] | str | None = None
    """One holdout in place of folds: a share, or a true/false column."""
    train_rows: int | None = Field(None, ge=20)
    """Fit on a seeded sample of this many rows, and evaluate on all the rest."""
    metrics: Annotated[tuple[Annotated[Metric, resolved(Metric)], ...], OneOrMore] | None = None
    """The metrics to report, besides ate, pav, gain and share."""
    segments: Annotated[tuple[Segmenting, ...], OneOrMore] = ()
    """Columns to report effects and gains by. Numbers may be given their cuts, as in {age: [40, 65]}."""
    projection: Names = ()
    """Features on which to project the effects linearly. Their means by GATES group are reported too."""
    inference: str = "influence"
    """The variance method. "neyman" keeps Imai and Li's formulas, for two completely randomized arms."""
    confidence: float = Field(0.95, gt=0.5, lt=1)
    """The level of every interval, and of the one-sided bounds of the verdict and the gates."""
    min_gain: float | None = Field(None, gt=0)
    """The smallest gain on the average unit that matters. It decides `verdict.conclusive`."""
    baselines: Named = Field(default_factory=dict)
    """Fixed rules, such as today's policy, over which every other policy's gain is reported."""
    gate: Annotated[tuple[Gate, ...], OneOrMore, BeforeValidator(_gates)] = ()
    """Conditions that the result must meet."""
    tracking: Any = True
    """False, or the tracker's settings."""


class RunSettings(EvaluationSettings):
    model_config = ConfigDict(title="run")

    learners: Annotated[tuple[LearnerOption, ...], OneOrMore] = Field((defaults.LEARNER,), min_length=1)  # type: ignore[arg-type]
    """Each a name, or a mapping with `name` and options."""
    regime: Literal["dynamic", "static", "both"] = "dynamic"
    """With stages: decide each on its history, pick the whole sequence at baseline, or compare the two."""
    repeats: int | None = Field(None, ge=1)
    """How many times the folds are drawn. By default 3 for up to 20,000 units, and else 1."""


class EvaluateSettings(EvaluationSettings):
    model_config = ConfigDict(title="evaluation")

    scores: Named = Field(default_factory=dict)
    """By name, what ranks the units and treats where positive: a column (one an arm) or a policy."""
    rules: Named = Field(default_factory=dict)
    """By name, what gives each unit's arm: a column, an arm or a policy; with stages, a list of them."""
