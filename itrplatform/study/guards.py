"""Refusing rows that would give a confident wrong answer: repeated units, and costs that were spent."""

import numpy as np
import pandas as pd

from itrplatform.arrays import Ints
from itrplatform.errors import ItrError
from itrplatform.study.sample import Sample
from itrplatform.table.hashing import hash_rows, mix, uniform

_BEYOND_CHANCE = 5.0
"""In standard errors."""
_TOLERATED_INFLATION = 0.05
"""Repeats that add less than this share to a variance leave 95% intervals above 94%."""
_LARGEST_GROUP = 100


def count_repeats(sample: Sample, share: float = 1.0) -> pd.DataFrame:
    """A line for each distinct row: hashes of its parts, the chance of its arm, and its number of `copies`.

    The lines of several partitions can be concatenated. A very large table keeps only a `share` of its
    combinations of features, which leaves equal rows together.
    """
    first, outcome = sample.stages[0], hash_rows(sample.outcome)
    features = cell = hash_rows(first.adjustment.values)
    for stage in sample.stages:
        cell = mix(cell) ^ hash_rows(stage.arm * 1.0)
    row = mix(cell) ^ outcome
    for values in (*(stage.adjustment.values for stage in sample.stages[1:]), *sample.other_results):
        row = mix(row) ^ hash_rows(values)
    # A weighted sample may hold more of an arm than the design gave out.
    observed_share = (np.bincount(first.arm) / len(sample))[first.arm]
    chance = np.maximum(first.probabilities[np.arange(len(sample)), first.arm], observed_share)
    parts = {
        "row": row,
        "features": features,
        "cell": cell,
        "outcome": outcome,
        "chance": chance,
        "copies": 1,
    }
    return _merged(pd.DataFrame(parts)[uniform(features, 0) < share])


def check_repeats(counted: pd.DataFrame, known: bool) -> None:
    """Refuse repeats that are beyond chance. They make every interval too narrow.

    Rows also repeat by chance, where features take few values. Three tests tell the difference. `known` says
    whether the arms' probabilities are.
    """
    rows = _merged(counted)
    copies = rows.copies.to_numpy()
    if copies @ (copies - 1) <= _TOLERATED_INFLATION * copies.sum():
        return
    if _too_regular(copies) or _arms_too_alike(rows, known) or _outcomes_too_alike(rows):
        raise ItrError(
            f"{1 - len(copies) / copies.sum():.0%} of the rows repeat another in features, arm and "
            "outcome, which is far beyond chance and would make every interval too narrow. If a join "
            "multiplied them, keep one row a unit. If they are one unit's or one group's rows, name its "
            "column as `cluster`. If they are separate units, name their `id`."
        )


def _merged(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(copies=rows.groupby("row").copies.transform("sum")).drop_duplicates("row")


def _arms_too_alike(rows: pd.DataFrame, known: bool) -> bool:
    """Units with equal features draw their arms separately, so they should often differ."""
    groups = rows.groupby("features").agg(
        units=("copies", "sum"), kinds=("row", "size"), p=("chance", "first")
    )
    counted = groups.units[groups.units <= _LARGEST_GROUP].sum()
    units, kinds, p = groups[groups.units.between(2, _LARGEST_GROUP)].to_numpy().T
    all_alike = p ** (units - 1)
    excess = (kinds == 1) - all_alike
    if excess.sum() <= _BEYOND_CHANCE * np.sqrt(all_alike @ (1 - all_alike) + 1):
        return False
    # Where people chose the arms, equal features make equal arms likelier than the shares say.
    copied = excess.sum() / (1 - all_alike).sum()
    inflation = (units * (units - 1)) @ excess / (1 - all_alike).mean() / counted
    return bool(copied > (0.5 if known else 0.75) and inflation > _TOLERATED_INFLATION)


def _outcomes_too_alike(rows: pd.DataFrame) -> bool:
    """An outcome that recurs by chance also recurs with other features or another arm.

    A price list may give each such cell a few values of its own, but not dozens.
    """
    repeated, cells = rows.copies > 1, rows.cell.nunique()
    nowhere_else = repeated & ~rows.outcome.duplicated(keep=False)
    return bool(cells >= 4 and nowhere_else.sum() > max(30, 3 * cells, 0.75 * repeated.sum()))


def _too_regular(copies: Ints) -> bool:
    """Whether the numbers of copies cannot come from independent rows, as when every row has exactly three.

    For independent rows those numbers are a mixture of Poisson counts. With f[k] the number of rows that have
    k copies, this then has a mean of at least 0 for any t:

        t^2 f[k] - 2 t (k + 1) f[k + 1] + (k + 1)(k + 2) f[k + 2]
    """
    # Blocks of a fixed size are regular too, but an unusual outcome stands alone in its block.
    if np.mean(copies == 1) > 0.01:
        return False
    f = np.bincount(np.minimum(copies, _LARGEST_GROUP + 3), minlength=_LARGEST_GROUP + 4)
    k, t = np.meshgrid(np.arange(1, _LARGEST_GROUP + 1), np.geomspace(0.02, 2 * _LARGEST_GROUP, 60))
    weights = np.array([t**2, -2 * t * (k + 1), (k + 1) * (k + 2)])
    counts = np.array([f[k], f[k + 1], f[k + 2]])
    z = (weights * counts).sum(axis=0) / np.sqrt((weights**2 * (counts + 1)).sum(axis=0))
    return bool(z.min() < -_BEYOND_CHANCE)


_COST_GAP_BEYOND_CHANCE = 3.5
_SMALL_DIFFERENCE = 0.05
_NEARLY_NOTHING = 0.1
_FEWEST_APART = 16
"""With so many draws, chance hardly ever puts all of one arm's costs above all of another's."""


def check_costs_precede_arms(sample: Sample, known: bool) -> None:
    """What an arm would cost cannot depend on a lottery, and is never 0 just for those who got another."""
    for stage in sample.stages:
        for arm, source in enumerate(stage.schema.costs):
            if not isinstance(source, str):
                continue
            rows = np.flatnonzero((stage.arm >= 0) & stage.allowed[:, arm])
            given, cost = stage.arm[rows], stage.costs[rows, arm]
            weights = sample.weights[rows] / stage.probabilities[rows, given]
            totals = np.bincount(given, weights, stage.arms)
            means = np.bincount(given, weights * cost, stage.arms) / np.where(totals > 0, totals, np.nan)
            other = int(np.nanargmax(np.abs(means - means[arm]))) if totals[arm] else arm
            gap, larger = abs(means[arm] - means[other]), max(means[arm], means[other])
            own, others = cost[given == arm], cost[given == other]
            apart = other != arm and (own.min() > others.max() or own.max() < others.min())
            if not apart and not gap > larger * (_SMALL_DIFFERENCE if known else 1 - _NEARLY_NOTHING):
                continue
            # Under a lottery both arms' costs spread alike, so a few large ones cannot pass for a difference.
            pair = np.isin(given, [arm, other])
            spread = np.sqrt(np.cov(cost[pair], aweights=weights[pair]))
            shares = np.where(given == arm, 1.0, -1.0)[pair] * weights[pair] / totals[given[pair]]
            terms = shares * (cost[pair] - np.average(cost[pair], weights=sample.weights[rows][pair]))
            draws = terms if sample.clusters is None else np.bincount(sample.clusters[rows][pair], terms)
            variance = max(draws @ draws, spread**2 * (shares @ shares))
            if gap > _COST_GAP_BEYOND_CHANCE * np.sqrt(variance) or (
                apart and np.count_nonzero(draws) >= _FEWEST_APART
            ):
                labels = stage.schema.arms
                raise ItrError(
                    f"The cost of arm {labels[arm]!r}, column {source!r}, averages {means[arm]:.3g} where "
                    f"that arm was given and {means[other]:.3g} where {labels[other]!r} was, so it records "
                    "what was spent afterwards. `costs` needs what the arm would cost each unit, known "
                    f"beforehand. Write spent={source!r} instead."
                )
