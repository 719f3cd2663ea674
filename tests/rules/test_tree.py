from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from itrplatform import Column, Decision, Features
from itrplatform_learners.tree.learner import PolicyTree


def decision_of(values, gamma, columns=None, *, weights=None, costs=0.0, allowed=True):
    """A decision whose doubly robust scores are exactly `gamma`."""
    n = len(gamma)
    features = Features(values, tuple(columns or (Column(name=f"x{j}") for j in range(values.shape[1]))))
    return Decision(
        features=features, adjustment=features, arm=np.zeros(n, int), outcome=gamma[:, 0],
        weights=np.ones(n) if weights is None else weights, clusters=None,
        propensity=np.full(gamma.shape, 1 / gamma.shape[1]), costs=np.broadcast_to(costs, gamma.shape),
        allowed=np.broadcast_to(allowed, gamma.shape), expected_outcomes=lambda: gamma,
    )  # fmt: skip


def two_arms(values, effect, columns=None):
    return decision_of(values, np.column_stack([np.zeros(len(effect)), effect]), columns)


def every_split(features):
    for column, values in zip(features.columns, features.values.T, strict=True):
        distinct = np.unique(values[~np.isnan(values)])
        if column.categorical:
            for size in range(1, len(distinct) + 1):
                yield from (np.isin(values, subset) for subset in combinations(distinct, size))
        else:
            yield from (side for value in distinct for side in (values <= value, values >= value))


def brute_force(rewards, splits, inside, depth, min_leaf):
    best = rewards[inside].sum(axis=0).max()
    for split in splits if depth else ():
        sides = inside & split, inside & ~split
        if min(side.sum() for side in sides) >= min_leaf:
            best = max(best, sum(brute_force(rewards, splits, side, depth - 1, min_leaf) for side in sides))
    return best


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 2), st.integers(2, 4), st.sampled_from([1, 3, 9]))
def test_equals_brute_force(seed, depth, arms, min_leaf):
    random, n = np.random.default_rng(seed), 40
    values = np.column_stack(
        [random.choice(random.normal(size=9), n), random.integers(4, size=n), random.integers(2, size=n)]
    )
    values[random.random(values.shape) < random.choice([0, 0.15])] = np.nan
    columns = [Column(name="x"), Column(name="c", kind="category", levels=tuple("abcd"))]
    decision = decision_of(
        values, random.normal(size=(n, arms)), [*columns, Column(name="f", kind="flag")],
        weights=random.uniform(0.2, 2, n), costs=random.random(arms) / 3,
        allowed=(random.random((n, arms)) < 0.8) | (np.arange(arms) == 0),
    )  # fmt: skip
    tree = PolicyTree(depth=depth, min_leaf=min_leaf).fit(decision, 0)
    rewards = decision.rewards * decision.weights[:, None]
    best = brute_force(rewards, list(every_split(decision.features)), np.ones(n, bool), depth, min_leaf)
    assert rewards[np.arange(n), tree.assign(values)].sum() == pytest.approx(best, abs=1e-9)
    assert np.unique(tree.leaves(values), return_counts=True)[1].min() >= min_leaf


def test_looks_ahead_to_an_interaction_that_no_single_split_shows():
    values = np.random.default_rng(0).integers(2, size=(2000, 6)).astype(float)
    wanted = np.where(values[:, 5] == 1, values[:, 1] != values[:, 3], 0)
    tree = PolicyTree(depth=3).fit(two_arms(values, 2.0 * wanted - 1), 0)
    assert (tree.assign(values) == wanted).all()


def test_prints_short_rules_without_idle_splits():
    values = np.random.default_rng(0).integers(18, 80, size=(500, 2)).astype(float)
    columns = [Column(name="age"), Column(name="noise")]
    effect = np.where(values[:, 0] < 40, 2.0, -1.0)
    tree = PolicyTree(depth=3).fit(two_arms(values, effect, columns), 0)
    lines = tree.describe(columns, ["none", "mail"]).splitlines()
    assert lines[0] == "if age < 40:"
    assert lines[1].startswith("    give 'mail'")
    assert len(tree.feature) == 3
    np.testing.assert_allclose(tree.effects(values)[:, 0], effect)


@pytest.mark.parametrize("features", [0, 2])
def test_one_arm_for_all_is_a_single_leaf(features):
    values = np.random.default_rng(0).normal(size=(100, features))
    tree = PolicyTree().fit(two_arms(values, np.ones(100)), 0)
    assert tree.describe([], ["none", "mail"]) == "give 'mail' to everyone"


def test_finds_the_best_subset_of_many_levels():
    level = np.arange(2000) % 40
    effect = np.random.default_rng(0).normal(size=40)[level]
    columns = [Column(name="state", kind="category", levels=tuple(map(str, range(40))))]
    tree = PolicyTree(depth=1).fit(two_arms(level[:, None] * 1.0, effect, columns), 0)
    assert (tree.assign(level[:, None] * 1.0) == (effect > 0)).all()


def test_single_precision_training_agrees_with_double_precision_rows():
    values = np.random.default_rng(0).random((5000, 1)).round(3)
    tree = PolicyTree(depth=1).fit(two_arms(values.astype(np.float32), values[:, 0] - 0.7), 0)
    assert (tree.assign(values) == tree.assign(values.astype(np.float32))).all()
    assert np.mean(tree.assign(values) == (values[:, 0] > 0.7)) > 0.99


def test_a_wide_table_pairs_its_promising_features(monkeypatch):
    monkeypatch.setattr("itrplatform_learners.tree.learner._CELLS_VISITED", 1)
    values = np.random.default_rng(0).integers(4, size=(2000, 60)).astype(float)
    wanted = (values[:, 7] > 1) & (values[:, 50] > 0)
    assert (PolicyTree().fit(two_arms(values, 2.0 * wanted - 1), 0).assign(values) == wanted).all()
