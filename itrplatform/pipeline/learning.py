"""Learning a policy on one split. A learner solves one decision, and a regime is built from several."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from itrplatform import defaults
from itrplatform.arrays import Flags, Floats, Ints, Rows
from itrplatform.crossfit.models import two_values
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.diagnostics.groups import sample_groups
from itrplatform.errors import ItrError
from itrplatform.extension.registry import default_registry
from itrplatform.learn.learner import Decision, Learner
from itrplatform.learn.model import Examples, Model
from itrplatform.pipeline.menus import Menus
from itrplatform.policy.rule import FittedRule, NoRule, OutcomeModel, Rule, SpendModel
from itrplatform.scores.scorer import Scorer, Step
from itrplatform.scores.sequences import SequenceScores, score_sequences
from itrplatform.scores.weighting import Weighting
from itrplatform.study.outcomes import SPENT
from itrplatform.study.sample import Sample, StageSample
from itrplatform.study.sequences import arms_by_sequence

_ROWS_FOR_OUTCOMES = 40_000


def learn_dynamic(
    scorer: Scorer, learner: Learner, deploys: bool
) -> tuple[tuple[FittedRule, ...], list[Step]]:
    """Backward induction: solve the last stage, then each earlier one given the rules already learned.

    A single decision is the case of one stage. Gives the rules, and each stage's step under the later ones.
    """
    steps = [scorer.last_step()]
    rules = [_solve(steps[0], learner, deploys)]
    while steps[0].number:
        steps.insert(0, steps[0].before(apply_rule(rules[0], steps[0].stage)[0].argmax(axis=1)))
        rules.insert(0, _solve(steps[0], learner, deploys))
    return tuple(rules), steps


def learn_static(scorer: Scorer, learner: Learner, scores: SequenceScores, deploys: bool) -> FittedRule:
    """One decision, from baseline features, whose arms are the whole sequences.

    Regressing raw outcomes on a sequence's followers is biased once later arms react to earlier results. So a
    learner that reads outcomes gets a trial in which every unit received every sequence, with the unit's
    score for that sequence as its outcome.
    """
    sample, scale = scorer.sample, abs(scorer.sample.outcome_value)
    training = _at_most(scorer.nuisances.training, learner.max_rows, scorer.nuisances.seed)
    units, arms = np.flatnonzero(training), scores.gamma.shape[1]
    copies = 1 if learner.uses_only_scores else arms
    rows, arm = np.repeat(units, copies), np.arange(len(units) * copies) % arms
    features, shape = sample.stages[0].features.take(rows), (len(arm), arms)
    clusters = sample.clusters if sample.clusters is not None or copies == 1 else np.arange(len(sample))
    decision = Decision(
        features=features,
        adjustment=features,
        arm=arm,
        outcome=scores.gamma[rows, arm] / scale,
        weights=sample.weights[rows],
        clusters=None if clusters is None else clusters[rows],
        propensity=np.broadcast_to(1 / arms, shape),
        costs=np.broadcast_to(0.0, shape),
        allowed=np.broadcast_to(True, shape),
        expected_outcomes=lambda: scores.expected[rows] / scale,
    )
    if learner.uses_only_scores:
        weighted = score_sequences(Weighting(scorer.nuisances)).gamma
        decision = _ScoredDecision(
            **vars(decision), scores=scores.gamma[rows] / scale, weighted=weighted[rows] / scale
        )
    rule, outcomes = _fit_rule(learner, decision, scorer.nuisances, 0.0, deploys)
    return FittedRule(rule, learner.name, arms, scale, False, outcomes)


def apply_rule(
    rule: FittedRule, stage: StageSample, rows: Rows = slice(None)
) -> tuple[Floats, Floats | None, Floats | None]:
    """Each arm's gain over the control after costs; the same before them, if the rule predicts effects; and
    the costs, if it predicts those.
    """
    values, value = stage.features.values[rows], None if stage.value is None else stage.value[rows]
    costs = rule.costs(values, stage.costs[rows])
    return *rule.net(values, costs, stage.allowed[rows], value), costs if rule.spend_model else None


def apply_static(rule: FittedRule, sample: Sample) -> tuple[Ints, Floats | None, list[Ints]]:
    """Each unit's sequence, every sequence's predicted gain over the first, and its arm at each stage."""
    shape = len(sample), rule.arms
    net, gains = rule.net(
        sample.stages[0].features.values, np.broadcast_to(0.0, shape), np.broadcast_to(True, shape)
    )
    sequence = net.argmax(axis=1)
    stages = enumerate(sample.stages)
    return (
        sequence,
        gains,
        [arms_by_sequence(sample.sequences, sequence, at, each.allowed) for at, each in stages],
    )


@dataclass(frozen=True, kw_only=True)
class _ScoredDecision(Decision):
    """A decision whose scores come from the whole history, not from one arm and outcome."""

    scores: Floats
    weighted: Floats

    @cached_property
    def gamma(self) -> Floats:
        return self.scores

    @cached_property
    def transformed(self) -> Floats:
        return self.weighted


def _solve(step: Step, learner: Learner, deploys: bool) -> FittedRule:
    nuisances, sample = step.scorer.nuisances, step.scorer.sample
    training = _at_most(nuisances.training & (step.stage.arm >= 0), learner.max_rows, nuisances.seed)
    menus = Menus.of(step.stage, training, later=step.number > 0)
    if len(menus.learned) == 1:
        return FittedRule(NoRule(), learner.name, step.stage.arms, 1.0, False)
    # A copy even of every row: a learner that fills gaps in place must not reach the other folds.
    rows = menus.rows
    stage, outcome, propensity = (
        step.stage.take(rows),
        step.uncensored[rows],
        nuisances.propensity(step.number)[rows],
    )
    levels = two_values(outcome)
    low, scale = (levels[0], levels[1] - levels[0]) if levels else (0.0, abs(sample.outcome_value))
    decision = Decision(
        features=stage.features,
        adjustment=stage.adjustment,
        arm=menus.arm(stage.arm),
        outcome=(outcome - low) / scale,
        weights=sample.weights[rows],
        clusters=None if sample.clusters is None else sample.clusters[rows],
        propensity=menus.propensity(propensity, stage.allowed),
        costs=menus.columns(stage.costs),
        allowed=menus.allowed(stage.allowed).copy(),  # it may be one read-only row
        expected_outcomes=lambda: (menus.columns(step.expected[rows]) - low) / scale,
        formula=step.scorer.formula,
        value=stage.value,
    )
    spend = None
    if SPENT in sample.outcomes:
        spend = _fit_spend(decision, step.scorer.last_step(SPENT).uncensored[rows], nuisances.seed)
    costs = decision.costs + spend.predict(stage.features.values) if spend else decision.costs
    decision = replace(
        decision, costs=costs / (scale if stage.value is None else scale * stage.value[:, None])
    )
    rule, outcomes = _fit_rule(learner, decision, nuisances, low, deploys)
    return FittedRule(
        rule, learner.name, stage.arms, scale, levels is not None, outcomes, spend, menus.learned
    )


def _at_most(rows: Flags, most: int | None, seed: int) -> Flags:
    count = np.count_nonzero(rows)
    if most is None or count <= most:
        return rows
    return rows & (np.random.default_rng(seed).random(len(rows), np.float32) < most / count)


def _fit_spend(decision: Decision, spent: Floats, seed: int) -> SpendModel:
    """Each arm has a model of its own, since what one arm spends says little of another."""
    scale = float(np.abs(spent).max()) or 1.0
    model, examples, arm = _for_policy(decision, spent / scale, seed)
    by_arm = Model.fit_by_arm(model, examples, arm, decision.arms, seed)
    means = scale * np.average(by_arm.predict(examples.features.values), axis=0, weights=examples.weights)
    return SpendModel(by_arm, scale, means if spent[decision.arm == 0].any() else means - means[0])


def _for_policy(decision: Decision, target: Floats, seed: int) -> tuple[Model, Examples, Ints]:
    """Always the built-in model, since the study's own may be one that cannot be saved without pickle."""
    rows, _ = sample_groups(decision.arm, decision.arms, _ROWS_FOR_OUTCOMES, seed)
    arm, shares = decision.arm[rows].astype(np.intp), np.bincount(decision.arm) / len(decision.arm)
    # Given only the rule's features, the arms may differ in their confounders.
    weights = decision.weights[rows] * shares[arm] / decision.propensity[rows, arm]
    clusters = None if decision.clusters is None else decision.clusters[rows]
    examples = Examples(decision.features.take(rows), target[rows], weights, clusters)
    return default_registry().resolve(Model, defaults.POLICY_OUTCOME_MODEL), examples, arm


def _fit_rule(
    learner: Learner, decision: Decision, nuisances: Nuisances, low: float, deploys: bool
) -> tuple[Rule, OutcomeModel | None]:
    """The learner's rule and, if it `deploys`, the outcomes that its effects are added to."""
    counts, seed = np.bincount(decision.arm, minlength=decision.arms), nuisances.seed
    # These rows are copied before the learner runs, since it may change the arrays that it gets.
    for_outcomes = _for_policy(decision, decision.outcome, seed) if deploys and counts.all() else None
    # Each fold has its own seed, so that the folds show how much a rule owes to chance.
    rule = learner.fit(decision, (seed + 1 + min(nuisances.split.test, default=-1)) % 2**31)
    if not hasattr(rule, "effects") and not hasattr(rule, "assign"):
        raise ItrError(
            f"Learner {learner.name!r} returned {type(rule).__name__}. "
            "Its fit() must return an object with effects(values) or assign(values)."
        )
    if for_outcomes is None:
        return rule, None
    model, examples, arm = for_outcomes
    has_own = callable(getattr(rule, "expected_outcomes", None))
    by_arm = None if has_own else model.fit_by_arm(examples, arm, decision.arms, seed)
    return rule, OutcomeModel(by_arm, counts / counts.sum(), low)
