"""Why a policy expects what it does of each unit."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.policy.rule import FittedRule
from itrplatform.policy.shapley import shapley_values
from itrplatform.table.columns import label_arms
from itrplatform.table.encoder import Features

_OWN_COLUMNS = ("average", "arm", "path")


def explain(
    rule: FittedRule, outcome_value: float, features: Features, arm: Ints, background: Floats
) -> pd.DataFrame:
    """Each row's contributions to the effect of its `arm`. A row whose arm is -1 gets none."""

    def effect(of: int, values: Floats) -> Floats:
        if (gains := rule.gains(values)) is not None:
            return gains[:, of - 1] / outcome_value
        shape = len(values), rule.arms
        net = rule.net(values, np.broadcast_to(0.0, shape), np.broadcast_to(True, shape))[0]
        return np.asarray(net.argmax(axis=1) == of, float)

    table = np.full((len(features), len(features.columns) + 1), np.nan)
    for each in np.unique(arm[arm > 0]).tolist():
        rows = arm == each
        table[rows, :-1], table[rows, -1] = shapley_values(
            partial(effect, each), features.values[rows], background
        )
    names = [
        f"{each.name} (feature)" if each.name in _OWN_COLUMNS else each.name for each in features.columns
    ]
    return pd.DataFrame(table, columns=[*names, "average"])


def details_of(rule: FittedRule, features: Features, arm: Ints, arms: Sequence[Label]) -> dict[str, Any]:
    """The arm that each row's explanation is about and, for a tree, the way to the row's leaf."""
    columns: dict[str, Any] = {"arm": label_arms(pd.Index(arms), arm)}
    if found := rule.leaves(features):
        columns["path"] = label_arms(pd.Index(list(found[1])), np.where(arm < 0, -1, found[0]))
    return columns
