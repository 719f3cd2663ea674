"""A job: what a call of `run`, `evaluate`, `fit` or `regime_effect` asks for."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import ClassVar, Self

from itrplatform.crossfit.workers import Progress, Workers, open_workers
from itrplatform.errors import ItrError, without_credentials
from itrplatform.evaluation.metric import VarianceMethod
from itrplatform.extension.registry import Registry
from itrplatform.learn.learner import Learner
from itrplatform.pipeline.contenders import Fitted, Learned
from itrplatform.pipeline.fixed import ControlForAll, Fixed, is_address
from itrplatform.pipeline.settings import EvaluateSettings, EvaluationSettings, RunSettings, Settings
from itrplatform.policy.budget import Budget
from itrplatform.recommendation.gate import Gate
from itrplatform.study.segments import cuts_by_column


@dataclass(frozen=True)
class Job:
    """The policies to fit, and the folds and models to fit them with."""

    settings: Settings
    registry: Registry
    learned: Sequence[Fitted] = ()
    fixed: Sequence[Fixed] = ()
    budgets: Sequence[Budget] = ()
    folds: int | str | None = None
    test: float | str | None = None
    train_rows: int | None = None
    repeats: int | None = 1
    cross_validates: bool = False
    """Whether the learned contenders are fitted on each fold."""
    refits: bool = True
    """Whether they are fitted on all rows."""
    scores_sequences: bool = True
    """Whether every sequence of arms is scored, and so needs units that followed it."""
    variance_method: VarianceMethod = field(default_factory=VarianceMethod)
    extra_features: Sequence[str] = ()
    """Features of the allowlist that only this kind of job has."""

    scores_all_arms: ClassVar[bool] = False
    """Whether every arm is scored on held-out units, which needs the outcome model whatever the learners."""

    @property
    def extra_columns(self) -> list[object]:
        """The options that may name a column besides the study's."""
        return [self.folds, self.test]

    @property
    def compares_fixed_policies(self) -> bool:
        """Whether it can run although some units had no probability of an arm."""
        return False

    def open_workers(self, progress: Progress | None) -> AbstractContextManager[Workers]:
        return open_workers(self.settings.n_jobs, self.settings.scheduler, progress, self.registry)


@dataclass(frozen=True)
class EvaluationJob(Job):
    """The job of `run` or `evaluate`, which ends in a result."""

    settings: EvaluationSettings

    scores_all_arms: ClassVar[bool] = True

    @classmethod
    def from_settings(cls, settings: RunSettings | EvaluateSettings, stages: int, registry: Registry) -> Self:
        """Return the job for a study with this number of `stages`. Policies given by URI are loaded."""
        addresses = [str(gate.versus) for gate in settings.gate if is_address(gate.versus)]
        champions = {without_credentials(address): address for address in addresses}
        settings = settings.model_copy(update={"gate": tuple(map(_as_shown, settings.gate))})
        learned: list[Learned] = []
        fixed = [
            Fixed(name, given, False, baseline=True)
            for name, given in {**champions, **settings.baselines}.items()
        ]
        if isinstance(settings, RunSettings):
            named, regime = _name_learners(settings.learners), settings.regime if stages > 1 else "dynamic"
            learned += [Learned(name, learner, regime == "static") for name, learner in named.items()]
            learned += [
                Learned(f"{name}_static", each, True) for name, each in named.items() if regime == "both"
            ]
        elif settings.scores or settings.rules:
            fixed[:0] = [Fixed(name, given, is_score=False) for name, given in settings.rules.items()]
            fixed[:0] = [Fixed(name, given, is_score=True) for name, given in settings.scores.items()]
        else:
            fixed.insert(0, ControlForAll())
        name, count = Counter(each.name for each in (*learned, *fixed)).most_common(1)[0]
        if count > 1:
            raise ItrError(f"Two policies are named {name!r}. Give each its own name.")
        try:
            fixed = [each.loaded(settings.tracking, registry) for each in fixed]
        except ItrError as error:
            first_run = " If there is no champion yet, gate this run with `gate: true`." if champions else ""
            raise ItrError(f"{error}{first_run}") from error
        budgets = dict.fromkeys([*settings.budgets, *(gate.budget for gate in settings.gate if gate.budget)])
        return cls(
            settings,
            registry,
            learned,
            fixed,
            list(budgets),
            folds=settings.folds,
            test=settings.test,
            train_rows=settings.train_rows,
            repeats=settings.repeats if isinstance(settings, RunSettings) else 1,
            cross_validates=bool(learned),
            refits=not settings.train_rows,
            variance_method=registry.resolve(VarianceMethod, settings.inference),
            extra_features=[name for name in ("segments", "projection") if getattr(settings, name)],
        )

    @property
    def extra_columns(self) -> list[object]:
        return [*super().extra_columns, *cuts_by_column(self.settings.segments)]

    @property
    def compares_fixed_policies(self) -> bool:
        return not self.learned and not self.is_readout and len(self.fixed) > 1

    @property
    def candidate_names(self) -> list[str]:
        """The names of the policies that are not baselines."""
        return [each.name for each in (*self.learned, *(each for each in self.fixed if not each.baseline))]

    @property
    def is_readout(self) -> bool:
        """Whether it only compares the arms."""
        return any(isinstance(each, ControlForAll) for each in self.fixed)

    @property
    def deployment_budget(self) -> Budget | None:
        """The budget that the recommended policy stores: the gates', or else the only one."""
        only_budget = self.budgets[0] if len(self.budgets) == 1 else None
        return next((gate.budget for gate in self.settings.gate if gate.budget), only_budget)


def _name_learners(learners: Sequence[Learner]) -> dict[str, Learner]:
    """A learner goes by its label or name; those that share a name add their base model's, or a number."""
    shared = Counter(learner.label or learner.name for learner in learners)
    named: dict[str, Learner] = {}
    for learner in learners:
        name = learner.label or learner.name
        if shared[name] > 1 and learner.label:
            raise ItrError(f"Two learners are labelled {name!r}. Give each its own label.")
        if shared[name] > 1 and (model := getattr(getattr(learner, "model", None), "name", None)):
            name = f"{name}_{model}"
        numbered = (name, *(f"{name}_{number}" for number in range(2, len(learners) + 2)))
        named[next(each for each in numbered if each not in named)] = learner
    return named


def _as_shown(gate: Gate) -> Gate:
    """A champion goes by its address in every table and log."""
    if not is_address(gate.versus):
        return gate
    return gate.model_copy(update={"versus": without_credentials(str(gate.versus))})
