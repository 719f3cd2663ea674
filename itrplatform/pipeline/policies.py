"""Phase 3: from fitted rules to policies that can be deployed, at any budget."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from itrplatform.arrays import Floats, Ints, Rows
from itrplatform.crossfit.folds import Split
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.evaluation.findings import NO_RULE, Verdict
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.learn.model import sample_rows
from itrplatform.pipeline.contenders import Learned
from itrplatform.pipeline.cross_fitting import FittedJob
from itrplatform.pipeline.learning import apply_rule, apply_static
from itrplatform.pipeline.phases import log_phase
from itrplatform.pipeline.preparation import PreparedJob
from itrplatform.policy.background import background_of
from itrplatform.policy.budget import Budget
from itrplatform.policy.drift import ColumnProfile, Profile
from itrplatform.policy.policy import Policy
from itrplatform.policy.rule import FittedRule
from itrplatform.policy.spec import PolicySpec
from itrplatform.policy.threshold import FoldRankings, Threshold, ThresholdSample
from itrplatform.scores.scores import Scores
from itrplatform.study.sample import StageSample
from itrplatform.study.sketch import Sketch
from itrplatform.study.study import Study
from itrplatform.table.encoder import Column

_THRESHOLD_UNITS = 100_000
"""Enough to place a threshold within about a thousandth of the population."""
_RANKED_UNITS = _PROFILED_UNITS = 10_000
_JOSTLE = 0.2
"""The furthest that a number moves, as a share of the ranks."""
_MOST_RULES_RANKED = 5

type RulesBySplit = Mapping[Split, tuple[FittedRule, ...]]
"""A learner's rule for each stage, by the split that it was fitted on. The first split's are deployed."""


@dataclass(frozen=True)
class FittedPolicies:
    """The deployable policies of a job. Unlike `FittedJob`, it holds no predictions."""

    prepared: PreparedJob
    policies: dict[str, Policy]
    """The learned policies, and the fixed candidates that are policies."""
    rules: dict[str, RulesBySplit]
    """By learner, for the first repeat."""
    weights: Floats
    """Each unit's weight in the target population."""

    @property
    def nuisances(self) -> Nuisances:
        """The sample and the folds of the first repeat."""
        return self.prepared.scorers[0].nuisances

    def build_threshold_sample(self, policy: Policy, population: int) -> ThresholdSample:
        """Return the net gains from which `policy`'s threshold at any budget follows.

        The table is read as `assign` reads it, so that a threshold reproduces ties exactly.
        """
        study = self.prepared.study
        seed = policy.spec.seed
        units = sample_rows(len(study.sample), _THRESHOLD_UNITS, seed)
        gains = policy.decider().net_gains(study.frame.iloc[study.sample.position[units]], warn=False)
        weights = self.weights[units]
        # A rule that was not refitted on all units has no bias on them to correct.
        rules = self.rules.get(policy.name, {}) if self.prepared.job.refits else {}
        rankings = self._rank_with_fold_rules(policy, rules)
        return ThresholdSample(gains, weights / weights.mean(), population, seed, rankings, policy.arms())

    def _rank_with_fold_rules(self, policy: Policy, rules: RulesBySplit) -> FoldRankings | None:
        nuisances = self.nuisances
        sample = nuisances.sample
        stage = sample.stages[0]
        units = np.arange(len(sample))[sample_rows(len(sample), _RANKED_UNITS, nuisances.seed)]
        splits = [split for split in rules if split.test][:_MOST_RULES_RANKED]
        seen = np.array([~nuisances.folds.within(split.unseen)[units] for split in splits])
        if not splits or not seen.any(axis=1).all():
            return None
        nets = np.stack([apply_rule(rules[split][0], stage, units)[0] for split in splits])
        costs = policy.rules[0].costs(stage.features.values[units], stage.costs[units])
        return FoldRankings(nets, seen, costs, self.weights[units])


@log_phase
def build_policies(fitted: FittedJob) -> FittedPolicies:
    """Turn each learner's deployed rules into a `Policy`."""
    prepared = fitted.prepared
    first = fitted.repeats[0]
    rules: dict[str, RulesBySplit] = {
        name: {split: fit.rules for split, fit in fits.items()} for name, fits in first.fits.items()
    }
    learners = [each for each in prepared.learned if isinstance(each, Learned)]
    policies = (
        _build_learned_policies(prepared.study, first.scorer.nuisances, learners, rules) if learners else {}
    )
    policies |= {
        each.name: each.given
        for each in prepared.fixed
        if isinstance(each.given, Policy) and not each.baseline
    }
    return FittedPolicies(prepared, policies, rules, first.judge.nuisances.weights)


def _build_learned_policies(
    study: Study, nuisances: Nuisances, contenders: Sequence[Learned], fits: Mapping[str, RulesBySplit]
) -> dict[str, Policy]:
    split = next(iter(fits[contenders[0].name]))
    training = ~nuisances.folds.within(split.test)
    common, sample = blank_spec(study, nuisances, training if split.test else slice(None)), nuisances.sample
    units = np.flatnonzero(training)[sample_rows(int(training.sum()), _PROFILED_UNITS, nuisances.seed)]
    first, *later = (_profile(study, stage, units[stage.arm[units] >= 0]) for stage in sample.stages)
    policies = {}
    for each in contenders:
        rules, profile = fits[each.name][split], first
        net = (
            apply_static(rules[0], sample)[0]
            if each.static
            else apply_rule(rules[0], sample.stages[0], units)[0]
        )
        if not each.static:
            nearby = apply_rule(rules[0], _jostled(sample.stages[0].take(units), nuisances.seed))[0]
            weights = sample.weights[units] / sample.weights[units].sum()
            shares = np.max([np.bincount(of.argmax(axis=1), weights, of.shape[1]) for of in (net, nearby)], 0)
            profile = first.model_copy(update={"arms": tuple(shares.round(4).tolist())})
        own = {
            "name": each.name,
            "learner": each.learner.spec(),
            "regime": "static" if each.static else "dynamic",
            "profiles": (profile, *later),
            "fit": hashlib.sha256(net.astype(np.float32).tobytes()).hexdigest()[:12],
        }
        policies[each.name] = Policy(common.model_copy(update=own), rules)
    return policies


def _jostled(stage: StageSample, seed: int) -> StageSample:
    """The units with each number swapped for a nearby one. A rule that overfits meets them as new."""
    values, rng = stage.features.values.copy(), np.random.default_rng(seed)
    nearby = np.argsort(np.arange(len(values)) + _JOSTLE * len(values) * rng.random(len(values)))
    for column, cells in zip(stage.features.columns, values.T, strict=True):
        if not column.categorical:
            order = np.argsort(cells)
            cells[order] = cells[order[nearby]]
    return replace(stage, features=replace(stage.features, values=values))


def _profile(study: Study, stage: StageSample, units: Ints) -> Profile:
    sample, schema = study.sample, stage.schema
    amounts = [Column(name=name) for name in (*schema.costs, schema.value) if isinstance(name, str)]
    columns = {
        each.name: each for each in (*amounts, *schema.columns) if each.kind != "arm" and not each.blank
    }
    table, weights = study.frame[list(columns)].iloc[sample.position[units]], sample.weights[units]
    by_cluster = weights if sample.clusters is None else np.bincount(sample.clusters[units], weights)
    return Profile(
        columns=tuple(ColumnProfile.of(table[name], column, weights) for name, column in columns.items()),
        units=round(float(by_cluster.sum() ** 2 / (by_cluster @ by_cluster)), 1),
        independence=np.count_nonzero(by_cluster) / len(units),
    )


def blank_spec(
    study: Study, nuisances: Nuisances, rows: Rows = slice(None), spent: tuple[float, ...] = ()
) -> PolicySpec:
    """What all policies that rest on some `rows` of the study have in common."""
    sample, spec = nuisances.sample, study.spec
    return PolicySpec(
        name=NO_RULE,
        learner={},
        stages=tuple(stage.schema for stage in sample.stages),
        outcome=spec.outcome,
        outcome_value=spec.outcome_value,
        id=spec.id,
        sequences=sample.sequences,
        spent=spent,
        seed=nuisances.seed,
        backgrounds=tuple(
            background_of(stage, sample.weights, rows, nuisances.seed) for stage in sample.stages
        ),
        fingerprint=study.fingerprint,
        sketch=Sketch.of(sample, study.ids, nuisances.known(), rows),
    )


def mean_spent(scores: Scores, known: Floats) -> tuple[float, ...]:
    """What each arm's `spent` is on average, given the costs that were `known` of the same units."""
    if scores.expected_costs is None:
        return ()
    return tuple(np.average(scores.costs - known, axis=0, weights=scores.weights).clip(0).tolist())


def build_thresholds(
    budgets: Sequence[Budget],
    samples: Mapping[str, ThresholdSample],
    held_out: Sequence[HeldOut],
    verdict: Verdict,
) -> dict[str, tuple[Threshold, ...]]:
    """Return each policy's threshold at each budget, and each constant action's at its own."""
    policies = {each.name: each for each in held_out}
    thresholds = {
        name: tuple(
            sample.threshold(
                each, policies[name].get_committed(each, sample.population) if name in policies else None
            )
            for each in budgets
        )
        for name, sample in samples.items()
    }
    for budget, own in zip(budgets, verdict.by_budget, strict=True):
        if own.action == "one_arm":
            arm = held_out[0].scores.arms.index(own.arm)
            sample = samples[NO_RULE if NO_RULE in samples else own.policy].to_constant(arm)
            threshold = sample.lottery(budget)
            if own.ranked:
                action = policies[own.policy].for_everyone(own.recommended, arm, ranked=True)
                threshold = sample.threshold(budget, action.get_committed(budget, sample.population))
            thresholds[own.recommended] = (*thresholds.get(own.recommended, ()), threshold)
    return thresholds
