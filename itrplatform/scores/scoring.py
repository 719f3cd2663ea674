"""From a scorer to the scores of the held-out units."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.crossfit.folds import Folds, Split
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.policy.rule import floor_spend
from itrplatform.scores.few_events import compute_variance_floors
from itrplatform.scores.scorer import Scorer, Step
from itrplatform.scores.scores import ObservedStage, Scores
from itrplatform.scores.sequences import SequenceScores, regime_spend
from itrplatform.study.outcomes import SPENT, TAKE_UP
from itrplatform.study.sample import Sample
from itrplatform.study.sequences import arms_under, sequence_labels


def choose_probe(sample: Sample, folds: Folds, most: float, seed: int) -> Ints:
    """About `most` held-out units, on which the folds' rules are compared with each other."""
    units = len(folds.fold)
    if units <= most:
        return np.arange(units)
    draw = np.arange(units) if sample.clusters is None else sample.clusters[folds.held_out]
    # With few clusters, a sample of them would be too small.
    share = max(most / units, 500 / (draw.max() + 1))
    return np.flatnonzero(np.random.default_rng(seed).random(draw.max() + 1)[draw] < share)


def score_units(
    scorer: Scorer, outcome: str, probe: Ints, sequence_scores: Mapping[Split, SequenceScores], units: int = 0
) -> Scores:
    """`sequence_scores` are needed with several stages. Of a partitioned table, `units` counts all rows."""
    nuisances, sample = scorer.nuisances, scorer.sample
    rows, steps = (
        nuisances.folds.held_out,
        {name: scorer.last_step(name, gross=True) for name in nuisances.outcomes},
    )
    if len(sample.stages) == 1:
        scores = _of_decision(nuisances, steps, outcome, probe)
    else:
        scores = _of_sequences(nuisances, sequence_scores, outcome, probe)
    received, scale = [stage.arm for stage in scores.stages], units / len(scores.gamma) if units else 1.0
    floors = {
        name: compute_variance_floors(
            steps[name].residuals[rows], received, sample.outcomes[name].is_probability, scale
        )
        for name in (None, *sample.guardrails)
    }
    needed = {name: floor for name, floor in floors.items() if floor is not None}
    binary = tuple(key for key in floors if sample.outcomes[key].is_probability)
    return replace(scores, floors=needed, binary=binary, ratios=sample.ratios)


def _of_decision(nuisances: Nuisances, steps: Mapping[str | None, Step], outcome: str, probe: Ints) -> Scores:
    sample, rows = nuisances.sample, nuisances.folds.held_out
    stage = sample.stages[0]
    allowed, costs, value = (
        stage.allowed[rows],
        stage.costs[rows],
        None if stage.value is None else stage.value[rows],
    )

    def within_allowed(matrix: Floats) -> Floats:
        return np.where(allowed, matrix, matrix[:, :1])

    expected_costs = None
    if spent := steps.get(SPENT):
        expected_costs = costs + floor_spend(spent.expected)[rows]
        costs = costs + spent.gamma[rows]
    gross = steps[None].gamma[rows]
    utility = within_allowed((gross if value is None else gross * value[:, None]) - costs)
    return replace(
        bare_scores(nuisances, outcome, stage.schema.arms, utility, probe),
        costs=costs,
        allowed=allowed,
        guardrails={name: within_allowed(steps[name].gamma[rows]) for name in sample.guardrails},
        expected=_over(steps[None].expected[rows], sample.outcome_value),
        value=value,
        expected_costs=expected_costs,
        take_up=within_allowed(steps[TAKE_UP].gamma[rows]) if TAKE_UP in steps else None,
    )


def _of_sequences(
    nuisances: Nuisances, by_split: Mapping[Split, SequenceScores], outcome: str, probe: Ints
) -> Scores:
    sample, folds = nuisances.sample, nuisances.folds

    def held_out(of: Callable[[SequenceScores], Floats]) -> Floats:
        by_fold = [of(by_split[split])[folds.within(split.test)] for split in folds.splits]
        return folds.merge(by_fold) if by_fold else of(by_split[folds.whole])

    labels = sequence_labels(sample.sequences, [stage.schema for stage in sample.stages])
    costs = [regime_spend(nuisances, arms_under(each, sample))[folds.held_out] for each in sample.sequences]
    return replace(
        bare_scores(nuisances, outcome, labels, held_out(lambda each: each.gamma), probe),
        costs=np.column_stack(costs),
        guardrails={name: held_out(lambda each: each.guardrails[name]) for name in sample.guardrails},  # noqa: B023
        sequences=sample.sequences,
    )


def bare_scores(
    nuisances: Nuisances, outcome: str, arms: tuple[Label, ...], gamma: Floats, probe: Ints
) -> Scores:
    """`Scores` with this `gamma`, no costs, no guardrails, and every arm allowed."""
    sample, rows, stages = nuisances.sample, nuisances.folds.held_out, []
    for number, stage in enumerate(each.take(rows) for each in sample.stages):
        weight, propensity = (
            nuisances.censoring_weight(number)[rows],
            nuisances.scoring_propensity(number)[rows],
        )
        stages.append(
            ObservedStage(
                stage.schema.arms,
                stage.arm,
                stage.features,
                stage.adjustment,
                propensity,
                weight,
                weight,
                None if stage.allowed.all() else stage.allowed,
            )
        )
    weights, clusters, tilt = nuisances.weights[rows], sample.clusters, nuisances.target_weights
    return Scores(
        arms=arms,
        gamma=gamma,
        outcome=_over(nuisances.outcome(None)[rows], sample.outcome_value),
        costs=np.broadcast_to(0.0, gamma.shape),
        allowed=np.broadcast_to(True, gamma.shape),
        weights=_over(weights, float(weights.mean())),
        clusters=None if clusters is None else np.unique(clusters[rows], return_inverse=True)[1],
        folds=nuisances.folds.fold,
        probe=probe,
        stages=tuple(stages),
        outcome_name=outcome,
        outcome_value=sample.outcome_value,
        assumption=(sample.target.among if sample.target else "") + sample.design.assumption,
        target_weights=None if tilt is None else tilt[rows],
        seed=nuisances.seed,
    )


def _over(values: Floats, divisor: float) -> Floats:
    """Mostly the divisor is 1, and the array is not copied. It is then read-only, to protect the study."""
    return np.broadcast_to(values, values.shape) if divisor == 1 else values / divisor


def with_common_regime(scores: Scores, arms: Sequence[Ints]) -> Scores:
    """Models of an earlier stage's effect are all compared on the followers of this one later regime."""
    later = [stage.following(arm) for stage, arm in zip(scores.stages, arms, strict=True)]
    stages = (
        replace(stage, followed=stage.followed * prod(later[number + 1 :]))
        for number, stage in enumerate(scores.stages)
    )
    return replace(scores, stages=tuple(stages))


def alike(repeats: Sequence[Scores]) -> list[Scores]:
    """The scores of several repeats, made to agree on what a metric must see the same in all."""
    best = (
        int(np.sum([each.weights @ each.gamma for each in repeats], axis=0).argmax()) if repeats[1:] else None
    )
    return [replace(each, floors=repeats[0].floors, best_over_repeats=best) for each in repeats]
