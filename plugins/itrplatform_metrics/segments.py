"""Effects and gains within groups: those that the user names, and the leaves of a tree."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import factorial, inf
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from itrplatform import (
    Column,
    Estimates,
    Features,
    Floats,
    HeldOut,
    HeldOutDecision,
    HeldOutRegime,
    Ints,
    ItrError,
    JobTraits,
    Joint,
    Metric,
    Quantity,
    Row,
    Scores,
)
from itrplatform_metrics.heterogeneity_views import LeafEffectView, SegmentView
from itrplatform_metrics.ratios import ratio
from itrplatform_metrics.views import UnlistedView

_FEWEST_OF_AN_ARM = 5
"""With fewer units of either arm, a group's effect is mostly the outcome model's guess, and gets no interval.
"""
_NO_WEIGHT = 1e-5
_DISTINCT_CUTS = 8
"""Neighbouring cuts of a number give nearly the same leaf. All of them together count as this many."""


class _Cell(NamedTuple):
    """One arm's effect in one group."""

    arm: int
    group: str
    effect: Quantity


class SegmentEffect(Metric):
    """Each arm's average effect in each group. The intervals hold for all groups at once."""

    name = "segment_effect"
    view = SegmentView()
    direction = "outcome"
    title = "Effect by segment"
    meaning = "The average effect within a group. The intervals hold for all groups at once."
    scope = "study"
    supports_regimes = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.has_segments

    def measure(self, held_out: HeldOut) -> Joint:
        by_column = {
            column.name: _effects(held_out, codes, column.levels) for column, codes in _segments(held_out)
        }
        cells = [cell for column_cells in by_column.values() for cell in column_cells]
        columns = [name for name, column_cells in by_column.items() for _ in column_cells]

        def conclude(effects: Estimates) -> list[Row]:
            tail = effects.joint_tail(1 - held_out.scores.confidence, two_sided=True)
            rows = _rows(held_out.scores, cells, effects, [tail] * len(cells))
            return [replace(row, keys={"column": name}) for row, name in zip(rows, columns, strict=True)]

        return Joint([cell.effect for cell in cells], conclude)


class SegmentDifference(Metric):
    """For each column, a Wald test that every arm has one effect in all of its groups."""

    name = "segment_difference"
    view = UnlistedView()
    title = "Segment test"
    meaning = "A small p-value says that effects differ between the groups of a column."
    scope = "study"
    supports_regimes = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.has_segments

    def measure(self, held_out: HeldOut) -> Iterator[Joint]:
        for column, codes in _segments(held_out):
            cells = _effects(held_out, codes, column.levels)
            arms, degrees = np.array([cell.arm for cell in cells]), held_out.units.degrees_of_freedom
            yield Joint([cell.effect for cell in cells], partial(_test_equality, column.name, arms, degrees))


class SegmentGain(Metric):
    """What the policy gains over the control on the average unit of each group, after costs."""

    name = "segment_gain"
    view = UnlistedView()
    title = "Gain by segment"
    meaning = "What the policy gains over the control within a group. Below 0, it harms that group."
    budgets = "also"
    supports_regimes = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.has_segments

    def measure(self, held_out: HeldOut) -> Iterator[Joint]:
        units, gamma = held_out.units, held_out.gamma
        values = held_out.by_unit(units.utility)
        for column, codes in _segments(held_out):
            gains, sizes = (
                units.parts_of_mean(each, codes, len(column.levels))
                for each in (values - gamma[:, 0], np.ones(len(gamma)))
            )
            yield Joint([*gains, *sizes], partial(_gains, held_out.scores, column))


class SegmentShare(Metric):
    """The share of each group that the policy treats."""

    name = "segment_share"
    view = UnlistedView()
    direction = "none"
    title = "Share treated by segment"
    budgets = "also"
    describes_deployed = supports_regimes = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.has_segments

    def measure(self, held_out: HeldOutDecision | HeldOutRegime) -> Iterator[Row]:
        is_regime = isinstance(held_out, HeldOutRegime)
        treated = held_out.choices[0].arm > 0 if is_regime else held_out.by_unit(held_out.units.treated)
        for column, codes in _segments(held_out):
            for code, label in enumerate(column.levels):
                if (inside := codes == code).any():
                    yield Row(
                        float(np.average(treated[inside], weights=held_out.units.weights[inside])),
                        group=label,
                        keys={"column": column.name},
                    )


class LeafEffect(Metric):
    """Each arm's average effect in each leaf of a tree.

    A tree that learned from these units picked its leaves for their luck too. The intervals then hold for
    every leaf that it could have picked.
    """

    name = "leaf_effect"
    view = LeafEffectView()
    direction = "outcome"
    title = "Effect by leaf"
    meaning = (
        "The average effect in a leaf of the tree. Its interval allows for the tree having picked that leaf."
    )
    by_fold = False
    describes_deployed = True

    @classmethod
    def is_default(cls, job: JobTraits) -> bool:
        return job.uses_default_metrics and not job.is_regime

    def measure(self, held_out: HeldOutDecision) -> list[Joint]:
        if held_out.rules is None or not (found := held_out.rules.leaves()):
            return []
        leaf, depths = found
        cells, tests = _effects(held_out, leaf, list(depths)), _possible_tests(held_out.rules.features)
        in_sample = held_out.rules.in_sample
        possible = {
            path: max(tests**depth / factorial(depth), 1) if in_sample else 1
            for path, depth in depths.items()
        }

        def conclude(effects: Estimates) -> list[Row]:
            counts = np.minimum([possible[cell.group] for cell in cells], 1e200)
            rows = _rows(held_out.scores, cells, effects, list((1 - held_out.scores.confidence) / 2 / counts))
            p_values = np.minimum(counts * [each.p_value for each in effects.each], 1)
            return [replace(row, p_value=float(p_value)) for row, p_value in zip(rows, p_values, strict=True)]

        return [Joint([cell.effect for cell in cells], conclude)]


def _segments(held_out: HeldOut) -> Iterator[tuple[Column, Floats]]:
    if (segments := held_out.scores.segments) is None:
        raise ItrError("It needs `segments`.")
    return zip(segments.columns, held_out.units.take(segments.values).T, strict=True)


def _effects(held_out: HeldOut, codes: Floats | Ints, labels: Sequence[str]) -> list[_Cell]:
    """Among the units allowed each arm."""
    units, scores, cells = held_out.units, held_out.scores, []
    for arm, effect in enumerate(units.effects.T, start=1):
        may = scores.allowed[:, arm]
        totals, sizes = (units.parts_of_mean(each, codes, len(labels)) for each in (may * effect, may))
        enough = _has_units_of(scores, [0, arm], np.where(may, codes, np.nan), len(labels))
        populated = _is_populated(scores, np.where(may, codes, np.nan), len(labels))
        for label, total, size, has_error, shown in zip(
            labels, totals, sizes, enough, populated, strict=True
        ):
            if shown:
                cells.append(
                    _Cell(arm, label, total / size if has_error else Quantity(total.value / size.value))
                )
    return cells


def _is_populated(scores: Scores, codes: Floats, count: int) -> list[bool]:
    """For each group, whether it has any unit of the study's target population."""
    counted = (
        np.ones(len(codes), bool) if scores.target_weights is None else scores.target_weights > _NO_WEIGHT
    )
    return list(np.isin(np.arange(count), codes[counted]))


def _has_units_of(scores: Scores, arms: Sequence[int], codes: Floats, count: int) -> list[bool]:
    """For each group, whether enough of its units got each of these arms, or sequences, that it may get."""
    fewest, codes = np.full(count, inf), np.nan_to_num(codes, nan=count)
    for arm in arms:
        got = np.all(
            [
                stage.following(own) > 0
                for stage, own in zip(scores.stages, scores.arms_under(arm), strict=True)
            ],
            axis=0,
        )
        draws = (
            codes[got]
            if scores.clusters is None
            else np.unique([codes[got], scores.clusters[got]], axis=1)[0]
        )
        counts = np.bincount(draws.astype(int), minlength=count)[:count]
        fewest = np.where(
            np.isin(np.arange(count), codes[scores.allowed[:, arm]]), np.minimum(fewest, counts), fewest
        )
    return list(fewest >= _FEWEST_OF_AN_ARM)


def _rows(scores: Scores, cells: Sequence[_Cell], effects: Estimates, tails: Sequence[float]) -> list[Row]:
    return [
        Row(
            effect,
            scores.arms[cell.arm],
            scores.arms[0],
            cell.group,
            interval=effect.bounds(tail) if effect.std_error > 0 else None,
        )
        for cell, effect, tail in zip(cells, effects.each, tails, strict=True)
    ]


def _gains(scores: Scores, column: Column, estimates: Estimates) -> list[Row]:
    assert scores.segments is not None
    count, codes = len(column.levels), scores.segments.values[:, scores.segments.columns.index(column)]
    enough = _has_units_of(scores, range(len(scores.arms) if len(scores.stages) == 1 else 1), codes, count)
    gains = {
        at: ratio(estimates, at, count + at)
        for at, shown in enumerate(_is_populated(scores, codes, count))
        if shown
    }
    return [
        Row(
            gain if enough[at] else gain.value,
            versus=scores.arms[0],
            group=column.levels[at],
            keys={"column": column.name},
        )
        for at, gain in gains.items()
    ]


def _test_equality(name: str, arms: Ints, cluster_degrees: float, effects: Estimates) -> list[Row]:
    """Welch's test allows for small groups, and Hotelling's for few clusters. The more cautious counts."""
    known = np.flatnonzero(effects.covariance.diagonal() > 0)
    effects, design = effects.take(known), arms[known, None] == np.unique(arms[known])
    if not (rank := len(known) - design.shape[1]):
        return []
    errors = np.sqrt(effects.covariance.diagonal())
    precision = np.linalg.pinv(effects.covariance / np.outer(errors, errors), hermitian=True, rtol=1e-9)
    precision /= np.outer(errors, errors)
    left = np.eye(len(known)) - design @ np.linalg.pinv(design.T @ precision @ design) @ design.T @ precision
    statistic = float((left @ effects.values) @ precision @ (left @ effects.values))
    doubt = max(float(left.diagonal() ** 2 @ [1 / each.degrees_of_freedom for each in effects.each]), 1e-9)
    welch = fdtrc(
        rank, rank * (rank + 2) / (3 * doubt), statistic / (rank + 2 * doubt * (rank - 1) / (rank + 2))
    )
    degrees = min(cluster_degrees, 1e9)
    spare = max(degrees - rank + 1, 1)
    hotelling = fdtrc(rank, spare, statistic * spare / (degrees * rank))
    return [Row(statistic, group=name, p_value=float(max(welch, hotelling)))]


def _possible_tests(features: Features) -> float:
    """How many different conditions a node could have."""
    tests = 0.0
    for column, values in zip(features.columns, features.values[:20_000].T, strict=True):
        distinct = len(np.unique(values))
        tests += (
            2.0 ** min(distinct, 100) - 2 if column.categorical else 2 * min(distinct - 1, _DISTINCT_CUTS)
        )
    return tests
