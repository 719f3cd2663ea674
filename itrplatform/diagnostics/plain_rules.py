"""Fits a small surrogate tree to the arms that a policy assigns, and describes its leaves in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple, Self

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.diagnostics.groups import sample_groups
from itrplatform.scores.scores import ObservedStage
from itrplatform.table.encoder import SMALLEST_GROUP, Column

_MAX_ROWS = 6_000
_MAX_FEATURES = 20
_MAX_LEVELS = 12
_MAX_LEAVES = 6
_QUANTILES = np.linspace(0.05, 0.95, 19)
_MIN_IMPROVEMENT = 0.01
"""A further leaf must raise the mean F1 score of the control and of the treated by more than this."""
_BALANCING_EXPONENTS = (0.0, 0.5, 1.0)
"""Units are weighted by their arm's share to the power of minus this, so that a rare arm gets leaves."""


class SurrogateRule(NamedTuple):
    """One leaf. `agreement` and `precision` describe the whole tree, on units that it was not fitted to."""

    rule: str
    arm: Label
    share: float
    agreement: float
    """Among the units that the policy treats, the share that the tree gives the same arm."""
    precision: float
    """Among the units that the tree treats, the share that the policy gives the same arm."""


class _Condition(NamedTuple):
    """Tests whether a feature is at least `value` or, for a category or a flag, equal to it."""

    column: Column
    value: float
    holds: Flags
    has_missing_values: bool


class _Branch(NamedTuple):
    condition: _Condition
    is_true: bool


class _Leaf(NamedTuple):
    path: tuple[_Branch, ...]
    arm: int
    members: Flags


@dataclass
class _Node:
    """Some units, their commonest arm, and the condition that would most reduce their Gini impurity."""

    members: Flags
    arm: int
    condition: int
    gain: float
    children: list["_Node"] = field(default_factory=list)

    @classmethod
    def of(cls, members: Flags, holds: Flags, votes: Floats, training: Flags) -> Self:
        """`holds` is by condition and unit, and `votes` by unit and arm."""
        own, votes = holds[:, members & training], votes[members & training]
        total, inside, count = votes.sum(axis=0), own @ votes, own.sum(axis=1)
        purity = [
            np.vecdot(side, side) / side.sum(axis=-1).clip(1e-12 * total.sum() + 1e-300)
            for side in (inside, total - inside, total)
        ]
        large = np.minimum(count, len(votes) - count) >= SMALLEST_GROUP
        gains = np.where(large, purity[0] + purity[1] - purity[2] * (1 + 1e-9), 0)
        return cls(members, int(total.argmax()), int(gains.argmax()), float(gains.max()))


def fit_surrogate_rules(
    stage: ObservedStage, assigned: Ints, weights: Floats, features: Sequence[str] | None, seed: int
) -> list[SurrogateRule]:
    """Return the leaves of the tree that best describes the `assigned` arms; none if it has no split.

    `features` limits the columns that are tried. Units with the arm -1 are ignored.
    """
    arm_count = len(stage.arms)
    rows, inclusion = sample_groups(assigned, arm_count, _MAX_ROWS, seed)
    rows = np.random.default_rng(seed).permutation(rows)
    columns = zip(stage.features.columns, stage.features.values[rows].T, strict=True)
    columns_tried = [
        (column, values) for column, values in columns if features is None or column.name in features
    ]
    arm = assigned[rows]
    conditions = [
        each
        for column, values in columns_tried[:_MAX_FEATURES]
        for each in _list_conditions(column, values, arm)
    ]
    if not conditions or len(rows) < 4 * SMALLEST_GROUP:
        return []
    weights = weights[rows] / inclusion[arm]
    is_training = np.arange(len(rows)) < len(rows) // 2
    test_weights = weights * ~is_training
    arm_shares = np.bincount(arm, weights, arm_count)[arm] / weights.sum()
    trees: list[list[_Leaf]] = []
    for exponent in _BALANCING_EXPONENTS:
        votes = (arm[:, None] == np.arange(arm_count)) * (weights * is_training / arm_shares**exponent)[
            :, None
        ]
        trees += _grow_trees(conditions, votes, is_training)

    def score_tree(leaves: list[_Leaf]) -> float:
        predicted = _predict_arms(leaves)
        matches = np.bincount(arm, test_weights * (arm == predicted), arm_count)
        totals = np.bincount(arm, test_weights, arm_count) + np.bincount(predicted, test_weights, arm_count)
        # The control counts as much as all other arms together, so that a rare arm does not dominate.
        matches, totals = (np.add.reduceat(each, [0, 1]) for each in (matches, totals))
        return float(np.mean(2 * matches[totals > 0] / totals[totals > 0]) - _MIN_IMPROVEMENT * len(leaves))

    if not trees:
        return []
    leaves = max(trees, key=score_tree)
    predicted = _predict_arms(leaves)
    if len(leaves) < 2 or not test_weights @ (arm > 0) or not test_weights @ (predicted > 0):
        return []
    agreement, precision = (
        float(np.average(arm == predicted, weights=test_weights * (each > 0))) for each in (arm, predicted)
    )
    return [
        SurrogateRule(
            _describe_path(leaf.path),
            stage.arms[leaf.arm],
            np.average(leaf.members, weights=weights),
            agreement,
            precision,
        )
        for leaf in leaves
    ]


def _grow_trees(conditions: Sequence[_Condition], votes: Floats, is_training: Flags) -> Iterator[list[_Leaf]]:
    """Yield the leaves after each best-first split."""
    holds = np.array([each.holds for each in conditions])
    root = _Node.of(np.ones(len(votes), bool), holds, votes, is_training)
    nodes = [root]
    for _ in range(_MAX_LEAVES - 1):
        best = max(nodes, key=lambda node: node.gain)
        if best.gain <= 0:
            return
        sides = (holds[best.condition], ~holds[best.condition])
        best.children = [_Node.of(best.members & side, holds, votes, is_training) for side in sides]
        nodes = [*(node for node in nodes if node is not best), *best.children]
        yield _list_leaves(root, conditions, ())


def _list_leaves(node: _Node, conditions: Sequence[_Condition], path: tuple[_Branch, ...]) -> list[_Leaf]:
    """Return the leaves under `node`. Branches that all assign one arm are merged."""
    if not node.children:
        return [_Leaf(path, node.arm, node.members)]
    leaves = []
    for child, is_true in zip(node.children, (True, False), strict=True):
        leaves += _list_leaves(child, conditions, (*path, _Branch(conditions[node.condition], is_true)))
    return leaves if len({leaf.arm for leaf in leaves}) > 1 else [_Leaf(path, leaves[0].arm, node.members)]


def _predict_arms(leaves: Sequence[_Leaf]) -> Ints:
    return np.asarray(np.sum([leaf.arm * leaf.members for leaf in leaves], axis=0))


def _list_conditions(column: Column, values: Floats, arm: Ints) -> Iterator[_Condition]:
    is_known = np.isfinite(values)
    has_missing_values = not is_known.all()
    if column.categorical:
        counts = np.bincount(values[is_known].astype(int))
        for code in np.argsort(-counts, kind="stable")[:_MAX_LEVELS].tolist():
            yield _Condition(column, code, values == code, has_missing_values)
    elif column.kind == "flag":
        yield _Condition(column, 1, values == 1, has_missing_values)
    elif is_known.any():
        cuts = np.quantile(values[is_known], _QUANTILES, method="higher")
        digits = 0 if column.kind == "date" else 1 - int(np.floor(np.log10(np.ptp(cuts) / 2 or 1)))
        # A small budget may treat only units beyond the outermost quantile.
        treated = values[is_known & (arm > 0)]
        if 2 * SMALLEST_GROUP <= len(treated) < len(values) / 4:
            cuts = np.append(cuts, np.quantile(treated, _QUANTILES[::6], method="higher"))
        # Cuts are rounded before fitting, so that the agreement is that of the printed rules.
        for cut in np.unique(cuts.round(digits)).tolist():
            yield _Condition(column, cut, values >= cut, has_missing_values)


def _describe_path(path: Sequence[_Branch]) -> str:
    """Return the conditions of a leaf, with one clause for each feature."""
    by_column: dict[Column, list[_Branch]] = {}
    for branch in path:
        by_column.setdefault(branch.condition.column, []).append(branch)
    return " and ".join(
        f"{column.name} is {_describe_values(column, branches)}" for column, branches in by_column.items()
    )


def _describe_values(column: Column, branches: Sequence[_Branch]) -> str:
    passed = [branch.condition.value for branch in branches if branch.is_true]
    failed = [branch.condition.value for branch in branches if not branch.is_true]
    or_missing = " or missing" if branches[0].condition.has_missing_values else ""
    if column.categorical:
        levels = " or ".join(repr(column.levels[int(code)]) for code in passed or failed)
        return levels if passed else f"not {levels}"
    if column.kind == "flag":
        return "true" if passed else f"false{or_missing}"

    def format_cut(cut: float) -> str:
        return str(date(1970, 1, 1) + timedelta(cut)) if column.kind == "date" else f"{cut:z,.7g}"

    if passed and failed:
        return f"from {format_cut(max(passed))} to under {format_cut(min(failed))}"
    return f"at least {format_cut(max(passed))}" if passed else f"under {format_cut(min(failed))}{or_missing}"
