"""Contenders: the policies that a job learns or judges, and what each does with the units it did not see."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from itrplatform.arrays import Floats, Ints, Rows
from itrplatform.crossfit.folds import Split
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.crossfit.workers import Workers
from itrplatform.errors import ItrError
from itrplatform.evaluation.fold_rules import FoldRules
from itrplatform.evaluation.held_out import Choice, HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.held_out_regime import HeldOutRegime
from itrplatform.evaluation.realized_spend import get_decision_type
from itrplatform.inference.units import Units
from itrplatform.learn.learner import Learner
from itrplatform.pipeline.learning import apply_rule, apply_static, learn_dynamic, learn_static
from itrplatform.policy.rule import FittedRule
from itrplatform.scores.scorer import Scorer, Step, pick
from itrplatform.scores.sequences import (
    SequenceScores,
    regime_spend,
    score_sequences,
    total_along,
)
from itrplatform.study.sample import Sample
from itrplatform.study.sequences import arms_under
from itrplatform.study.study import Study
from itrplatform.table.encoder import Features


@dataclass(frozen=True)
class Fit:
    """A contender on one split: its rules, and what they do with the split's test units."""

    rules: tuple[FittedRule, ...] = ()
    choices: tuple[Choice, ...] = ()
    regime: dict[str, NDArray[Any]] = field(default_factory=dict)
    """With stages, the arrays of a `HeldOutRegime`."""
    on_probe: Floats | None = None


@dataclass(frozen=True)
class Contender(ABC):
    """A policy that takes part in a job."""

    name: str

    @abstractmethod
    def prepared(self, study: Study) -> Self:
        """Ready for this study. Whatever is wrong with it is found here, before any fitting."""

    @abstractmethod
    def held_out(self, scorer: Scorer, units: Units, fits: Sequence[Fit]) -> HeldOut:
        """The policy on all held-out units. A learned one has a fit for each fold."""


@dataclass(frozen=True)
class Fitted(Contender):
    """A contender that is fitted anew on each split."""

    @property
    def uses_outcome_model(self) -> bool:
        return True

    @abstractmethod
    def fit(
        self, scorer: Scorer, sequence_scores: SequenceScores | None, probe: Ints | None, deploys: bool
    ) -> Fit:
        """Learn on the scorer's split. Given a `probe`, apply the rules to it and to the test units.

        `deploys` says that these rules become the policy.
        """


@dataclass(frozen=True)
class Learned(Fitted):
    """The policy of a learner."""

    learner: Learner
    static: bool = False

    @property
    def uses_outcome_model(self) -> bool:
        return self.learner.uses_outcome_model

    def prepared(self, study: Study) -> Self:
        learner = self.learner
        if not learner.supports_several_arms and (
            self.static or any(each.arms > 2 for each in study.sample.stages)
        ):
            cause = "a static regime picks among sequences" if self.static else "this study has more"
            raise ItrError(
                f"Learner {learner.name!r} supports only two arms, but {cause}. Use another, or `arms`."
            )
        if not learner.supports_weights and study.spec.weights:
            raise ItrError(
                f"Learner {learner.name!r} does not support weights, but the study has them. Use another."
            )
        return self

    def fit(
        self, scorer: Scorer, sequence_scores: SequenceScores | None, probe: Ints | None, deploys: bool
    ) -> Fit:
        sample, test = (
            scorer.sample,
            np.flatnonzero(scorer.nuisances.folds.within(scorer.nuisances.split.test)),
        )
        if self.static:
            scores = sequence_scores or score_sequences(scorer)
            rule = learn_static(scorer, self.learner, scores, deploys)
            return Fit((rule,)) if probe is None else _static_fit(scorer, rule, scores, test, probe)
        rules, steps = learn_dynamic(scorer, self.learner, deploys)
        if probe is None:
            return Fit(rules)
        if len(rules) == 1:
            choice = stage_choice(sample, 0, *apply_rule(rules[0], sample.stages[0], test), rows=test)
            return Fit(rules, (choice,), on_probe=apply_rule(rules[0], sample.stages[0], probe)[0])
        stages = enumerate(zip(rules, sample.stages, strict=True))
        choices = [stage_choice(sample, number, *apply_rule(rule, stage)) for number, (rule, stage) in stages]
        return replace(regime_fit(scorer, choices, test, probe, steps), rules=rules)

    def held_out(self, scorer: Scorer, units: Units, fits: Sequence[Fit]) -> HeldOut:
        merge = scorer.nuisances.folds.merge
        choices = [
            Choice.merged(by_fold, merge) for by_fold in zip(*(fit.choices for fit in fits), strict=True)
        ]
        regime = {name: merge([fit.regime[name] for fit in fits]) for name in fits[0].regime}
        on_probe = np.array([fit.on_probe for fit in fits]) if fits[1:] else None
        ranks = all(rule.ranks for fit in fits for rule in fit.rules)
        policy = as_held_out(self.name, units, Fit((), tuple(choices), regime, on_probe), ranks)
        return with_rules(policy, units.scores.stages[0].features, [fit.rules[0] for fit in fits])

    def deployed(self, scorer: Scorer, held_out: HeldOut, refit: Fit) -> HeldOut:
        """What the rules that were fitted on all rows do with the same units."""
        sample, rows = scorer.sample, scorer.nuisances.folds.held_out
        if isinstance(held_out, HeldOutDecision):
            net, _, costs = apply_rule(refit.rules[0], sample.stages[0], rows)
            choice = replace(Choice.best_of(net), costs=costs)
            rules = FoldRules(held_out.scores.stages[0].features, refit.rules, sample.outcome_value, True)
            return replace(held_out, choices=(choice,), by_fold=None, rules=rules, _cache={})
        if self.static:
            arms = apply_static(refit.rules[0], sample)[2]
        else:
            arms = [
                apply_rule(*each)[0].argmax(axis=1) for each in zip(refit.rules, sample.stages, strict=True)
            ]
        arms = [np.where(stage.arm < 0, -1, arm) for stage, arm in zip(sample.stages, arms, strict=True)]
        choices, spend = tuple(Choice(arm[rows]) for arm in arms), regime_spend(scorer.nuisances, arms)[rows]
        assert isinstance(held_out, HeldOutRegime)
        return replace(held_out, choices=choices, spend=spend, by_fold=None)


def fit_contenders(
    contenders: Sequence[Fitted],
    scorer: Scorer,
    splits: Sequence[Split],
    sequence_scores: Mapping[Split, SequenceScores],
    probe: Ints,
    workers: Workers,
    deployed: Split | None,
) -> dict[str, dict[Split, Fit]]:
    """Fit every contender on every split, side by side."""
    tasks = list(product(contenders, splits))
    workers = workers.for_fits_of(scorer.sample.cells, alone=len(tasks) == 1)
    fits = iter(workers.map("Learners", _fit_task, (scorer, sequence_scores, probe, deployed), tasks))
    return {contender.name: {split: next(fits) for split in splits} for contender in contenders}


def stage_choice(
    sample: Sample,
    stage: int,
    net: Floats,
    gains: Floats | None,
    costs: Floats | None = None,
    rows: Rows = slice(None),
) -> Choice:
    effects = None if gains is None else gains / sample.outcome_value
    if len(sample.stages) == 1:
        return replace(Choice.best_of(net, effects), costs=costs)
    no_part = sample.stages[stage].arm[rows] < 0
    effects = None if effects is None else np.where(no_part[:, None], np.nan, effects)
    return Choice(np.where(no_part, -1, net.argmax(axis=1)).astype(np.int16), effects)


def regime_fit(
    scorer: Scorer,
    choices: Sequence[Choice],
    rows: Rows,
    probe: Ints | None = None,
    steps: Sequence[Step] = (),
) -> Fit:
    """From a regime's choices for all units and its `steps`, what a held-out regime needs of some `rows`."""
    sample, nuisances, arms = scorer.sample, scorer.nuisances, [choice.arm for choice in choices]
    steps = steps or scorer.last_step().back_to(0, arms)
    choices = [
        replace(choice, gamma=np.nan_to_num(step.gamma)) for choice, step in zip(choices, steps, strict=True)
    ]
    guardrails = [scorer.last_step(name).value(arms) for name in sample.guardrails]
    return _scored_fit(nuisances, choices, [pick(steps[0].gamma, arms[0]), *guardrails], rows, probe)


def _scored_fit(
    nuisances: Nuisances, choices: Sequence[Choice], scores: Sequence[Floats], rows: Rows, probe: Ints | None
) -> Fit:
    """`scores` are the regime's own, of utility and then of each guardrail."""
    sample, stacked = nuisances.sample, np.column_stack(scores)
    spend = regime_spend(nuisances, [choice.arm for choice in choices])
    arrays = {"values": stacked[:, 0], "spend": spend, "guardrails": stacked[:, 1:]}
    if all(choice.effects is not None for choice in choices):
        # Over a fixed sequence, a regime expects to gain its advantage at every stage along that sequence.
        advantages = []
        for stage, choice in zip(sample.stages, choices, strict=True):
            net = np.insert(sample.outcome_value * np.asarray(choice.effects), 0, 0.0, axis=1) - stage.costs
            advantages.append(pick(net, choice.arm)[:, None] - net)
        gains = [total_along(nuisances, arms_under(each, sample), advantages) for each in sample.sequences]
        arrays["predicted_gains"] = np.column_stack(gains)
    return Fit(
        (),
        tuple(choice.take(rows) for choice in choices),
        {name: each[rows] for name, each in arrays.items()},
        None if probe is None else stacked[probe],
    )


def as_held_out(name: str, units: Units, fit: Fit, ranks: bool) -> HeldOut:
    """From a fit that covers all held-out units."""
    common: dict[str, Any] = {"name": name, "units": units, "choices": fit.choices, "by_fold": fit.on_probe}
    common |= fit.regime
    return HeldOutRegime(**common) if fit.regime else get_decision_type(units.scores)(**common, ranks=ranks)


def with_rules(
    policy: HeldOut, features: Features, rules: Sequence[FittedRule], outcome_value: float | None = None
) -> HeldOut:
    if not isinstance(policy, HeldOutDecision):
        return policy
    return replace(
        policy, rules=FoldRules(features, tuple(rules), outcome_value or policy.scores.outcome_value)
    )


def _static_fit(scorer: Scorer, rule: FittedRule, scores: SequenceScores, test: Ints, probe: Ints) -> Fit:
    sequence, gains, arms = apply_static(rule, scorer.sample)
    choices = [
        Choice(np.where(stage.arm < 0, -1, arm))
        for stage, arm in zip(scorer.sample.stages, arms, strict=True)
    ]
    own = [pick(each, sequence) for each in (scores.gamma, *scores.guardrails.values())]
    fit = _scored_fit(scorer.nuisances, choices, own, test, probe)
    if gains is not None:
        over_first = np.insert(gains, 0, 0.0, axis=1)
        fit.regime["predicted_gains"] = (pick(over_first, sequence)[:, None] - over_first)[test]
    return replace(fit, rules=(rule,))


def _fit_task(
    shared: tuple[Scorer, Mapping[Split, SequenceScores], Ints, Split | None], task: tuple[Fitted, Split]
) -> Fit:
    (scorer, sequence_scores, probe, deployed), (contender, split) = shared, task
    tested = scorer.nuisances.folds.splits
    # A single holdout has no other fold's rule to compare with.
    wanted = None if split not in tested else probe if tested[1:] else probe[:0]
    return contender.fit(scorer.on(split), sequence_scores.get(split), wanted, split == deployed)
