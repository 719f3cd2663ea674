"""Categories with more levels than EconML gets indicators for, as each level's pooled effects."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import TypeAdapter

from itrplatform import (
    Column,
    Decision,
    EffectModel,
    Examples,
    Features,
    Flags,
    Floats,
    ModelOption,
    split_rows,
)

_FOLDS = 10


@dataclass(frozen=True)
class OnLevelEffects:
    """A model whose first features are the effects of some categories' levels."""

    model: EffectModel
    columns: list[int]
    tables: list[Floats]
    """For each of `columns`, a row for each level and last for a gap; a column for each arm."""

    def effects(self, values: Floats) -> Floats:
        positions = np.nan_to_num(values[:, self.columns], nan=-1).astype(np.intp).T
        looked_up = [table[at] for table, at in zip(self.tables, positions, strict=True)]
        return self.model.effects(np.hstack([*looked_up, values]))


def with_level_effects(decision: Decision, columns: list[int], seed: int) -> tuple[Decision, list[Floats]]:
    """The decision with each unit's level effects, estimated without it, and the tables for new units."""
    fold = split_rows(decision.arm, _FOLDS, seed, decision.clusters)
    added = []
    for column in columns:
        by_fold = np.array([_table(decision, column, fold != each, seed) for each in range(fold.max() + 1)])
        position = np.nan_to_num(decision.features.values[:, column], nan=-1).astype(np.intp)
        added.append((by_fold[fold, position], by_fold.mean(axis=0)))
    held_out, tables = zip(*added, strict=True)

    def extended(features: Features) -> Features:
        new = (Column(name="level effect"),) * (len(columns) * (decision.arms - 1))
        return Features(np.hstack([*held_out, features.values]), (*new, *features.columns))

    features = extended(decision.features)
    adjustment = features if decision.adjustment is decision.features else extended(decision.adjustment)
    return replace(decision, features=features, adjustment=adjustment), list(tables)


def _table(decision: Decision, at: int, rows: Flags, seed: int) -> Floats:
    column, model = decision.features.columns[at], TypeAdapter(ModelOption).validate_python("linear")
    features = Features(decision.features.values[:, [at]], (column,))
    levels = np.append(np.arange(len(column.levels)), np.nan)[:, None]
    effects = []
    for arm in range(1, decision.arms):
        scores = decision.gamma[:, arm] - decision.gamma[:, 0]
        examples = Examples(features, scores, decision.weights, decision.clusters)
        effects.append(model.fit(examples.take(rows & decision.allowed[:, arm]), seed).predict(levels))
    # Each fold's mean leans away from its own units, which a forest would pick up.
    table = np.column_stack(effects)
    return np.asarray(table - table.mean(axis=0))
