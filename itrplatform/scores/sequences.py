"""Scores of whole sequences of arms, which are the "arms" of a study with several stages."""

from collections.abc import Collection, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.scores.scorer import Scorer, Step, pick
from itrplatform.study.schema import FixedSequence
from itrplatform.study.sequences import first_allowed


class SequenceScores(NamedTuple):
    """Utility under each fixed sequence, a column each."""

    gamma: Floats
    expected: Floats
    """What the scores vary around: the outcome models' prediction, or the mean under plain weighting."""
    guardrails: dict[str, Floats]


def score_sequences(scorer: Scorer, guardrails: Collection[str] = ()) -> SequenceScores:
    steps = _first_steps(scorer, None)
    expected = np.column_stack([pick(step.baseline - step.stage.costs, arm) for step, arm in steps])
    return SequenceScores(
        _picked(steps), expected, {name: _picked(_first_steps(scorer, name)) for name in guardrails}
    )


def following_weight(received: Ints, arm: Ints | int, propensity: Floats) -> Floats:
    """The inverse probability of having received `arm`: 0 if another, and 1 for a unit that had no choice."""
    followed = (received < 0) | (received == arm)
    return np.asarray(followed / np.where(received < 0, 1.0, pick(propensity, received)))


def total_along(nuisances: Nuisances, arms: Sequence[Ints], amounts: Sequence[Floats]) -> Floats:
    """Each unit's unbiased score of the sum of `amounts`, over the stages that it would face under `arms`.

    `amounts` has a matrix for each stage, with a column an arm.
    """
    total, reaching = np.zeros(len(nuisances.sample)), np.ones(len(nuisances.sample))
    for number, (stage, arm, amount) in enumerate(zip(nuisances.sample.stages, arms, amounts, strict=True)):
        total += reaching * np.where(stage.arm < 0, 0.0, pick(amount, arm))
        reaching *= following_weight(stage.arm, arm, nuisances.propensity(number))
        reaching *= nuisances.censoring_weight(number)
    return total


def regime_spend(nuisances: Nuisances, arms: Sequence[Ints]) -> Floats:
    """Each unit's unbiased score of the total cost of following `arms`."""
    costs = [stage.costs for stage in nuisances.sample.stages]
    return total_along(nuisances, arms, costs) if any(map(np.any, costs)) else np.zeros(len(nuisances.sample))


def _first_steps(scorer: Scorer, outcome: str | None) -> list[tuple[Step, Ints]]:
    """For each fixed sequence, the first stage's step and arms. Sequences that end alike share models."""
    sample = scorer.sample
    steps: dict[FixedSequence, Step] = {(): scorer.last_step(outcome)}
    for sequence, number in product(sample.sequences, range(len(sample.stages) - 1, 0, -1)):
        if sequence[number:] not in steps:
            arm = first_allowed(sequence[number], sample.stages[number].allowed)
            steps[sequence[number:]] = steps[sequence[number + 1 :]].before(arm)
    return [(steps[each[1:]], first_allowed(each[0], sample.stages[0].allowed)) for each in sample.sequences]


def _picked(steps: Sequence[tuple[Step, Ints]]) -> Floats:
    return np.column_stack([pick(step.gamma, arm) for step, arm in steps])
