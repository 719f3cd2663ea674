"""Growing the tree."""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from itrplatform import Decision, Flags, Floats, Ints, Learner
from itrplatform_learners.tree.bins import Bins, LevelBins, cut
from itrplatform_learners.tree.fitted import Tree
from itrplatform_learners.tree.search import Cut, TreeSearch

# These hold one search to a few seconds: its time grows with the pairs of features, times rows and bins.
_BINS_IN_ALL = 1400
_CELLS_VISITED = 3e9
_ROWS_THAT_A_PAIR_COSTS = 20_000
_ALWAYS_PAIRED = 25


class PolicyTree(Learner):
    """A few readable rules: the tree that earns most after costs. It prints as rules and exports as SQL."""

    name: ClassVar[str] = "policy_tree"
    uses_only_scores: ClassVar[bool] = True

    depth: int = Field(2, ge=1, le=8)
    """Depths 1 and 2 are solved exactly. A deeper tree picks each split by looking two levels ahead."""
    min_leaf: int | None = Field(None, ge=1)
    """The fewest training units in a leaf. By default 1% of them, and at least 10."""
    bins: int | None = Field(None, ge=2, le=255)
    """The most bins that a number or a date is cut into. By default from 128 for few features to 16."""
    exhaustive: bool = False
    """Try every pair of features in a very large, wide table too, and not only the promising ones."""

    @staticmethod
    def single_leaf(arm: int, arms: int) -> Tree:
        """The tree that gives everyone `arm`. A one-for-all policy gets its SQL from it."""
        no_test, effects = np.array([np.nan]), np.zeros((1, arms - 1))
        return Tree(
            np.array([-1]), no_test, no_test, ((),), np.array([1]), np.array([arm]), effects, np.ones(1)
        )

    def fit(self, decision: Decision, seed: int) -> Tree:
        units, features = decision.features.values.shape
        min_leaf = self.min_leaf or max(units // 100, 10)
        bins = self.bins or int(np.clip(_BINS_IN_ALL / math.sqrt(decision.arms) / max(features, 1), 16, 128))
        affordable = math.sqrt(_CELLS_VISITED / decision.arms / (units + _ROWS_THAT_A_PAIR_COSTS))
        columns = zip(decision.features.values.T, decision.features.columns, strict=True)
        search = TreeSearch(
            bins=[cut(values, column, bins, min_leaf) for values, column in columns],
            gains=np.ascontiguousarray(
                (decision.rewards[:, 1:] - decision.rewards[:, :1]).T * decision.weights
            ),
            min_leaf=min_leaf,
            most_paired=features if self.exhaustive else max(int(affordable), _ALWAYS_PAIRED),
        )
        tests, sizes, arms, effects, shares = zip(
            *_grow(search, decision, np.arange(units), self.depth), strict=True
        )
        feature, low, high, levels = zip(*tests, strict=True)
        return Tree(
            feature=np.array(feature),
            low=np.array(low),
            high=np.array(high),
            levels=levels,
            failed=np.arange(len(sizes)) + 1 + np.array(sizes),
            arm=np.array(arms),
            mean_effects=np.array(effects),
            share=np.array(shares) / shares[0],
        )


class _Test(NamedTuple):
    feature: int = -1
    low: float = -math.inf
    high: float = math.inf
    levels: tuple[int, ...] = ()


class _Node(NamedTuple):
    test: _Test
    nodes_if_passed: int
    arm: int
    effects: Floats
    weight: float


def _grow(search: TreeSearch, decision: Decision, rows: Ints, depth: int) -> Iterator[_Node]:
    """The nodes of the subtree for these units, each before its children."""
    arm = int(np.append(0.0, search.gains[:, rows].sum(axis=1)).argmax())
    leaf = _Node(_Test(), 0, arm, _mean_effects(decision, rows), float(decision.weights[rows].sum()))
    split = search.best_split(rows, look_ahead=depth > 1) if depth else None
    if split is None:
        yield leaf
        return
    bins = search.bins[split.feature]
    test, passing = _as_test(split, bins)
    passed = passing[bins.codes[rows]]
    first, second = (list(_grow(search, decision, rows[side], depth - 1)) for side in (passed, ~passed))
    if len({node.arm for node in first + second}) == 1:
        yield leaf
    else:
        yield from (leaf._replace(test=test, nodes_if_passed=len(first)), *first, *second)


def _as_test(split: Cut, bins: Bins) -> tuple[_Test, Flags]:
    """The split as a test that missing values fail, and the bins that pass it.

    If no unit here has a missing value, such values join the larger side.
    """
    left, counts = split.left, split.counts
    missing_left = left[-1] if counts[-1] else counts[left].sum() > counts[~left].sum()
    passing = left != missing_left
    if isinstance(bins, LevelBins):
        levels = bins.levels[(passing & (counts > 0))[:-1]]
        return _Test(split.feature, levels=tuple(levels.tolist())), passing
    bounds, inside = np.concatenate([[-np.inf], bins.edges, [np.inf]]), np.flatnonzero(passing[:-1])
    return _Test(split.feature, bounds[inside[0]], bounds[inside[-1] + 1]), passing


def _mean_effects(decision: Decision, rows: Ints) -> Floats:
    """Each arm's mean effect, before costs, among those of the units that are allowed it."""
    gamma = decision.gamma[rows]
    weights = decision.allowed[rows, 1:] * decision.weights[rows, None]
    totals = weights.sum(axis=0)
    effects: Floats = (weights * (gamma[:, 1:] - gamma[:, :1])).sum(axis=0) / np.where(totals > 0, totals, 1)
    return effects
