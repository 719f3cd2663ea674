"""What drives each policy: which features its choices rest on, and who gets each arm."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.crossfit.nuisances import Nuisances
from itrplatform.diagnostics.groups import rows_to_summarize, sample_groups, totals
from itrplatform.diagnostics.plain_rules import SurrogateRule, fit_surrogate_rules
from itrplatform.evaluation.findings import Verdict
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.inference.units import Units
from itrplatform.learn.model import sample_rows
from itrplatform.policy.budget import Budget, Ladder
from itrplatform.policy.caps import Prices, draw
from itrplatform.policy.rule import FittedRule
from itrplatform.scores.scores import ObservedStage, Scores
from itrplatform.table.encoder import SMALLEST_GROUP, Column

_ROWS_SHUFFLED = 8_000
_ROWS_SHUFFLED_AGAIN = 2_000
_ROWS_SCREENED = 150
_ROWS_UNDER_A_BUDGET = 50_000
_BUDGETS_PROFILED = 6
_RULE_COLUMNS = ["budget", "stage", *SurrogateRule._fields]
_FEATURES_MEASURED = 20
_CELLS_A_BATCH = 2_000_000
_LEVELS_SHOWN = 12


@dataclass(frozen=True)
class Drivers:
    """What drives each policy, as it would be deployed."""

    importance: pd.DataFrame
    """`policy, stage, feature, importance, std_error, reassigned`: what shuffling the feature changes."""
    profile: pd.DataFrame
    """`policy, budget, stage, arm, feature, level, value, overall`: means and shares by arm."""
    rules: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=_RULE_COLUMNS))
    """For each verdict to personalize, the leaves of a surrogate tree: a `SurrogateRule` in each row."""


def find_drivers(
    nuisances: Nuisances,
    policies: Sequence[HeldOut],
    rules: Mapping[str, Sequence[Sequence[FittedRule]]],
    verdicts: Sequence[Verdict],
    budgets: Sequence[Budget],
    shipping: Budget | None,
    population: int,
) -> Drivers:
    """`rules` are each learner's by split and stage, ending with the folds'. Importance is at `shipping`."""
    importance, profile, plain = [], [], []
    for policy in policies:
        scores, ranked = policy.scores, {}
        for number, (stage, choice) in enumerate(zip(scores.stages, policy.choices, strict=True)):
            if policy.name in rules and stage.features.columns and (choice.arm >= 0).any():
                own, deciding = [each[number] for each in rules[policy.name]], np.flatnonzero(choice.arm >= 0)
                shuffle = partial(_shuffle, nuisances, scores, number, deciding, shipping, population)
                rows = _importance(stage.features.columns, shuffle, own[0], own[-1 - scores.folds.max() :])
                importance += [(policy.name, number, *row) for row in rows]
                ranked[number] = [row[0] for row in rows]
        for budget in dict.fromkeys([None, shipping, *budgets[:_BUDGETS_PROFILED]]):
            label = None if budget is None else budget.label
            ships = any(
                each.personalize and (each.policy, each.budget) == (policy.name, label) for each in verdicts
            )
            for number, (stage, arm) in enumerate(
                zip(scores.stages, _arms(policy, budget, population), strict=True)
            ):
                profile += [
                    (policy.name, label, number, *row)
                    for row in _profile(stage, arm, scores.weights, scores.seed)
                ]
                if ships:
                    found = fit_surrogate_rules(stage, arm, scores.weights, ranked.get(number), scores.seed)
                    plain += [(label, number, *row) for row in found]
    return Drivers(
        pd.DataFrame(
            importance, columns=["policy", "stage", "feature", "importance", "std_error", "reassigned"]
        ),
        pd.DataFrame(
            profile, columns=["policy", "budget", "stage", "arm", "feature", "level", "value", "overall"]
        ),
        pd.DataFrame(plain, columns=_RULE_COLUMNS, dtype=object),
    )


def _arms(policy: HeldOut, budget: Budget | None, population: int) -> list[Ints]:
    """What the deployed policy gives each unit at each stage.

    A budget is spent on a sample; others get -1.
    """
    deployed, scores = (policy.deployed or policy).for_budget(budget), policy.scores
    if budget is None or not isinstance(deployed, HeldOutDecision):
        return [choice.arm for choice in deployed.choices]
    arm = np.full(len(scores.gamma), -1, np.int16)
    units = Units(scores, np.arange(len(arm))[sample_rows(len(arm), _ROWS_UNDER_A_BUDGET, scores.seed)])
    arm[units.rows] = deployed.on(units).at_budget(budget, population).arm
    return [arm]


def _importance(
    columns: Sequence[Column],
    shuffle: Callable[[Sequence[FittedRule], Ints, int], Floats],
    deployed: FittedRule,
    fold_rules: Sequence[FittedRule],
) -> list[tuple[str, float, float, float]]:
    """The features that move the deployed rule most, in falling order of their held-out value."""
    features = np.arange(len(columns))
    if len(features) > _FEATURES_MEASURED:
        *_, reassigned, moved = shuffle([deployed], features, _ROWS_SCREENED)
        features = np.lexsort((-moved, -reassigned))[:_FEATURES_MEASURED]
    reassigned = shuffle([deployed], features, _ROWS_SHUFFLED_AGAIN)[2]
    # What the folds' rules lose says nothing of a feature that the deployed rule does not use.
    lost, error = np.zeros((2, len(features)))
    if (used := reassigned > 0).any():
        lost[used], error[used] = shuffle(fold_rules, features[used], _ROWS_SHUFFLED)[:2]
    return [
        (columns[features[i]].name, lost[i], error[i], reassigned[i])
        for i in np.lexsort((-reassigned, -lost))
    ]


def _shuffle(
    nuisances: Nuisances,
    scores: Scores,
    number: int,
    deciding: Ints,
    budget: Budget | None,
    population: int,
    rules: Sequence[FittedRule],
    features: Ints,
    most: int,
) -> Floats:
    """Gives held-out units another unit's value of each feature in turn, and sees what their rule does then.

    For each feature: the mean value lost, its standard error, the share reassigned and the change in
    predicted gain. `rules` has one for each fold, or one for all.
    """
    random, stage = np.random.default_rng(scores.seed), nuisances.sample.stages[number]
    rows = np.sort(random.choice(deciding, min(most, len(deciding)), replace=False))
    values, donors = scores.stages[number].features.values, random.permutation(rows)
    in_sample = np.arange(len(nuisances.sample))[nuisances.folds.held_out]
    sums, folds = np.zeros((4, len(features))), scores.folds[rows] % len(rules)
    for fold in np.unique(folds).tolist():
        mine = folds == fold
        units, own, given = rows[mine], values[rows[mine]], values[donors[mine]]
        known, allowed = stage.costs[in_sample[units]], stage.allowed[in_sample[units]]
        worth = np.ones(len(units)) if stage.value is None else stage.value[in_sample[units]]
        costs = rules[fold].costs(own, known)
        net = rules[fold].net(own, costs, allowed, worth)[0]
        # A regime has no held-out score for a change at one stage, so its own predictions stand in.
        value = scores.gamma[units] if len(scores.stages) == 1 else net
        choose = _chooser(net, costs, budget, population, random.random(len(units)), scores.arms)
        arm, each = choose(net, costs), np.arange(len(units))
        batch = max(_CELLS_A_BATCH // own.size, 1)
        for start in range(0, len(features), batch):
            shuffled = features[start : start + batch]
            copies, times = np.tile(own, (len(shuffled), 1, 1)), (len(shuffled), 1)
            copies[np.arange(len(shuffled)), :, shuffled] = given[:, shuffled].T
            changed = np.concatenate(copies)
            their_costs = rules[fold].costs(changed, np.tile(known, times))
            after = rules[fold].net(
                changed, their_costs, np.tile(allowed, times), np.tile(worth, len(shuffled))
            )[0]
            after = after.reshape(len(shuffled), *net.shape)
            other = np.array(list(map(choose, after, their_costs.reshape(after.shape))))
            moved = abs(np.nan_to_num(after, neginf=0.0) - np.nan_to_num(net, neginf=0.0)).sum(axis=2)
            lost, weights = value[each, arm] - value[each, other], scores.weights[units]
            sums[:, start : start + batch] += (
                np.array([lost, lost**2 * weights, other != arm, moved]) @ weights
            )
    sums[1] **= 0.5
    return np.asarray(sums / scores.weights[rows].sum())


def _chooser(
    net: Floats, costs: Floats, budget: Budget | None, population: int, tickets: Floats, arms: Sequence[Label]
) -> Callable[[Floats, Floats], Ints]:
    """From net gains and costs to arms. Under a budget, the threshold stays where these ones put it."""
    if budget is None:
        return lambda gains, _: gains.argmax(axis=1)
    limit = max(budget.per_unit(population) - float(budget.get_committed(costs).mean()), 0.0)
    weights = np.ones(len(net))
    if budget.caps:
        prices = Prices.clearing(net, budget.by_arm(arms) * limit, weights)
        return lambda gains, _: draw(prices.chances(gains), tickets)
    cutoff = Ladder.build(net, budget.prices(costs)).cutoff(limit * len(net), tickets, weights)

    def choose(gains: Floats, their_costs: Floats) -> Ints:
        ladder = Ladder.build(gains, budget.prices(their_costs))
        return ladder.arms(ladder.above(*cutoff, tickets))

    return choose


def _profile(stage: ObservedStage, given: Ints, weights: Floats, seed: int) -> Iterator[tuple[Any, ...]]:
    """Means and shares among those given each arm. Whatever rests on a handful of units is left out."""
    columns, arms = stage.features.columns, len(stage.arms)
    rows, chance = sample_groups(given, arms, rows_to_summarize(len(columns)) // 2, seed)
    arm = given[rows].astype(np.intp)
    weights, ones = weights[rows] / chance[arm], np.ones(len(rows))
    for column, values in zip(columns, np.array(stage.features.values[rows].T, order="C"), strict=True):
        counts, sizes = totals(column, values, arm, arms, ones)
        # Leaving small groups out of the overall figure too keeps them from being found by subtraction.
        shown = np.flatnonzero(sizes[:, 0] >= SMALLEST_GROUP)
        sums, mass = (part[shown] for part in totals(column, values, arm, arms, weights))
        if column.categorical:
            names = (*column.levels, "(missing)")
            common = np.argsort(-sums.sum(axis=0), kind="stable")[:_LEVELS_SHOWN]
            common = np.sort(common[counts[shown].sum(axis=0)[common] >= SMALLEST_GROUP])
            levels: dict[int, str | None] = {level: names[level] for level in common}
        else:
            levels = {0: "days since 1970" if column.kind == "date" else None}
        for level, name in levels.items():
            for each, value in zip(shown, sums[:, level] / mass[:, 0], strict=True):
                yield stage.arms[each], column.name, name, value, sums[:, level].sum() / mass.sum()
