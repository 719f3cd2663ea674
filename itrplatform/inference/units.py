"""The units that a policy is judged on, and means over them that carry their influence values."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from itrplatform.arrays import Flags, Floats, Ints, is_repeated, take_rows
from itrplatform.errors import ItrError
from itrplatform.inference.quantity import Quantity, Term
from itrplatform.scores.scorer import pick
from itrplatform.scores.scores import Scores

_MOST_LEVERAGE = 0.95
_ROUNDING = 1e-9
_MIN_RELATIVE_DENOMINATOR = 1e-9


class Units:
    """Some of the held-out units: one fold, the probe, or all. Matrices have a column for each arm.

    Parameters
    ----------
    scores
        The whole study's held-out scores.
    rows
        The positions of these units among them; None for all.
    """

    stands_in = False
    """Whether the rows only stand in for the means and variances of more units than fit in memory."""

    def __init__(self, scores: Scores, rows: Ints | None = None) -> None:
        self.scores = scores
        self.rows: Ints | slice = slice(None) if rows is None else rows
        self.weights: Floats = self.take(scores.weights)
        self.weighted = bool(np.ptp(self.weights) or self.weights[0] != 1)
        self.total = float(self.weights.sum()) if self.weighted else float(len(self))
        self.clusters: Ints | None = None if scores.clusters is None else self.take(scores.clusters)
        self.size = len(self)
        """How many units the rows stand for. That is more than their number for sums over partitions."""
        self.variance_weights = self.weights
        """What the influence values are multiplied by before they are squared."""
        if self.clusters is not None:
            # Leaving a cluster out (CR3) divides its residual by 1 - leverage. Cross-fitting already makes up
            # for the leverage that all clusters share, so only the excess counts.
            leverage = np.minimum(self._leverages, _MOST_LEVERAGE)
            excess = np.maximum((1 - leverage.mean()) / (1 - leverage), 1.0)
            self.variance_weights = self.weights * excess[self.clusters]

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        """These units' rows of an array.

        Parameters
        ----------
        values
            A row for each held-out unit of the study.

        Returns
        -------
        ndarray
        """
        return take_rows(values, self.rows)

    @cached_property
    def utility(self) -> ByArm:
        """The scores of the outcome, times its value and after costs."""
        return self._by_arm(self.take(self.scores.gamma))

    @cached_property
    def costs(self) -> ByArm:
        """What each arm would cost."""
        return self._within_allowed(self.take(self.scores.costs))

    @property
    def effects(self) -> Floats:
        """The scores of each arm's effect over the control, before costs, in the outcome's units and sign."""
        gross = self.utility.matrix + self.costs.matrix
        return np.asarray((gross[:, 1:] - gross[:, :1]) / self.worth)

    @property
    def worth(self) -> Floats | float:
        """The utility of one outcome unit: a number or, if it differs by unit, a column."""
        scores = self.scores
        return scores.outcome_value * (1.0 if scores.value is None else self.take(scores.value)[:, None])

    def outcome(self, mean: Callable[[ByArm], Quantity]) -> Quantity:
        """Some mean of the outcome, before costs, in its own units and sign.

        Parameters
        ----------
        mean
            Takes that mean of anything that units have under each arm, as `HeldOut.under` does.

        Returns
        -------
        Quantity
        """
        if self.scores.value is None:
            return (mean(self.utility) + mean(self.costs)) / self.scores.outcome_value
        return mean(self._outcome)

    @cached_property
    def _outcome(self) -> ByArm:
        return self._by_arm((self.utility.matrix + self.costs.matrix) / self.worth)

    @cached_property
    def spend(self) -> ByArm:
        """What each arm adds to the control's `costs`. An arm that saves money counts as free."""
        costs = self.costs.matrix
        if not costs[:, 0].any() and costs.min() >= 0:
            return self.costs
        return self._by_arm(np.maximum(costs - costs[:, :1], 0.0))

    def guardrail_means(self, mean: Callable[[ByArm], Quantity]) -> dict[str, Quantity]:
        """The same mean of each guardrail; for a ratio, that of its numerator over that of its denominator.

        Parameters
        ----------
        mean
            As in `outcome`.

        Returns
        -------
        dict of Quantity
            A ratio whose denominator is zero is NaN, and its rows are omitted from the table.
        """
        means = {name: mean(each) for name, each in self.guardrails.items()}
        for name, (top, bottom) in self.scores.ratios.items():
            numerator = means.pop(top)
            denominator = means.pop(bottom)
            # An outcome model that all arms share leaves a small remainder where the true mean is 0.
            by_arm = self.guardrails[bottom]
            largest = max(abs(by_arm.mean(arm).value) for arm in range(len(self.scores.arms)))
            is_defined = denominator.value > _MIN_RELATIVE_DENOMINATOR * largest
            means[name] = numerator / denominator if is_defined else Quantity(np.nan)
        return means

    @property
    def measured(self) -> list[ByArm]:
        """Utility, costs and the guardrails."""
        return [self.utility, self.costs, *self.guardrails.values()]

    @cached_property
    def guardrails(self) -> dict[str, ByArm]:
        """The scores of the other outcomes, by name."""
        return {name: self._within_allowed(self.take(each)) for name, each in self.scores.guardrails.items()}

    @cached_property
    def treated(self) -> ByArm:
        """1 under every arm but the control."""
        return self._indicator(np.arange(len(self.scores.arms)) > 0)

    @cached_property
    def receives(self) -> tuple[ByArm, ...]:
        """For each arm: 1 under that arm."""
        arms = len(self.scores.arms)
        control, *others = (self._indicator(np.arange(arms) == arm) for arm in range(arms))
        return (control, self.treated) if arms == 2 else (control, *others)

    @cached_property
    def restricted(self) -> bool:
        """Whether some unit of the study is not allowed some arm."""
        return not self.scores.allowed.all()

    def mean(self, values: ArrayLike) -> Quantity:
        """The weighted mean over these units.

        Parameters
        ----------
        values
            One number a unit.

        Returns
        -------
        Quantity
        """
        return self.mean_of(_one_each(values, self).__getitem__)

    def mean_of(self, values: Callable[[Ints | slice], Floats]) -> Quantity:
        """Like `mean`, for values that are worked out again when needed, and so take no memory.

        Parameters
        ----------
        values
            Given some positions among these units, one number for each. What it reads must not change.

        Returns
        -------
        Quantity
        """
        column = values(slice(None))
        mean = float(self.weights @ column if self.weighted else column.sum(dtype=float)) / self.total
        if not np.isfinite(mean):
            raise ItrError("It is not finite for some units.")
        return Quantity(mean, {Term(values, mean): 1.0})

    def parts_of_mean(self, values: ArrayLike, groups: Floats | Ints, count: int) -> list[Quantity]:
        """What each group adds to the weighted mean. Over the same of 1, that is the group's own mean.

        Parameters
        ----------
        values
            One number a unit.
        groups
            Each unit's group from 0, or NaN for none.
        count
            How many groups there are.

        Returns
        -------
        list of Quantity
        """
        column, codes = np.asarray(values, float), np.nan_to_num(groups, nan=count).astype(np.int32)
        means = np.bincount(codes, self.weights * column, count)[:count] / self.total

        def within(group: int, rows: Ints | slice) -> Floats:
            return np.asarray(column[rows] * (codes[rows] == group))

        return [Quantity(mean, {Term(partial(within, at), mean): 1.0}) for at, mean in enumerate(means)]

    def mean_from_sample(self, values: Floats, sampled: Ints) -> Quantity:
        """The weighted mean over these units, of something too costly to work out for all of them.

        Parameters
        ----------
        values
            One number for each sampled unit.
        sampled
            The rising positions of a random sample of these units.

        Returns
        -------
        Quantity
        """
        scaled = values * (len(self) / len(sampled))

        def of_all(rows: Ints | slice) -> Floats:
            asked = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
            at = np.minimum(sampled.searchsorted(asked), len(sampled) - 1)
            return np.asarray(scaled[at] * (sampled[at] == asked))

        mean = float(self.weights[sampled] @ scaled) / self.total
        return Quantity(mean, {Term(of_all, mean): 1.0})

    def centred(self, effects: Floats) -> Floats:
        """Effects less their mean among the units allowed the arm; 0 for the others, and if they do not vary.

        Parameters
        ----------
        effects
            A row for each unit, and a column for each arm but the control.

        Returns
        -------
        ndarray
        """
        centred = np.zeros(effects.shape)
        for own, effect, may in zip(centred.T, effects.T, self.take(self.scores.allowed).T[1:], strict=True):
            if may.any() and np.ptp(effect[may]) > _ROUNDING * np.abs(effect[may]).max():
                own[:] = may * (effect - np.average(effect, weights=self.weights * may))
        return centred

    def effect(self, by_arm: ByArm, arm: int) -> Quantity:
        """An arm's mean over the control's, among the units that are allowed it.

        Parameters
        ----------
        by_arm
            Something that each unit would have under each arm, such as `units.utility`.
        arm
            An arm's position; 0 is the control.

        Returns
        -------
        Quantity
        """
        effect = by_arm.mean(arm) - by_arm.mean(0)
        if not self.restricted:
            return effect
        reach = self.receives[arm].mean(arm)
        return effect / reach if reach.value else Quantity(0.0)

    @property
    def draws(self) -> int:
        """The number of independent draws: clusters, or else units."""
        return self.size if self.clusters is None else len(np.unique(self.clusters))

    @property
    def degrees_of_freedom(self) -> float:
        """The most that the study's clusters allow. With equal ones, that is one less than their number.

        It follows the effective number of clusters of Carter, Schnepel and Steigerwald (2017).
        """
        if self.clusters is None:
            return np.inf
        variances = self._leverages**2
        return max(float(variances.sum() ** 2 / (variances @ variances)) * (1 - 1 / len(variances)), 1.0)

    @cached_property
    def _leverages(self) -> Floats:
        """Each cluster's largest share of the weight of any arm of the first decision."""
        scores = self.scores
        assert scores.clusters is not None
        received = [stage.following(arm) for stage in scores.stages[:1] for arm in range(len(stage.arms))]
        by_arm = [np.bincount(scores.clusters, scores.weights * each) for each in received or [np.ones(1)]]
        return np.asarray(np.max([each / each.sum() for each in by_arm if each.any()], axis=0))

    def _within_allowed(self, matrix: Floats) -> ByArm:
        """With the control's entry for each arm that the unit is not allowed."""
        if self.restricted:
            matrix = np.where(self.take(self.scores.allowed), matrix, matrix[:, :1])
        return self._by_arm(matrix)

    def _by_arm(self, matrix: Floats) -> ByArm:
        # A strong reference would make a cycle, and keep these large arrays until Python next collects.
        return ByArm(weakref.proxy(self), matrix)

    def _indicator(self, row: Flags) -> ByArm:
        by_arm = self._within_allowed(np.broadcast_to(row.astype(float), (len(self), len(row))))
        return replace(by_arm, constant=not self.restricted)


@dataclass(frozen=True, eq=False)
class ByArm:
    """Something that each unit would have under each arm: a score, a cost or a flag.

    Attributes
    ----------
    units
        The units.
    matrix
        A row for each unit and a column for each arm.
    constant
        Whether all rows are known to be the same, so that a mean has no error.
    """

    units: Units
    matrix: Floats
    constant: bool = False
    _means: dict[int, Quantity] = field(default_factory=dict)

    def mean(self, arm: int) -> Quantity:
        """The mean if every unit got one arm.

        Parameters
        ----------
        arm
            An arm's position; 0 is the control.

        Returns
        -------
        Quantity
        """
        if arm not in self._means:
            column = self.matrix[:, arm]
            self._means[arm] = Quantity(column[0]) if self.constant else self.units.mean(column)
        return self._means[arm]

    def mean_under(self, arm: Ints) -> Quantity:
        """The mean if each unit got its own arm.

        Parameters
        ----------
        arm
            Each unit's arm, as its position.

        Returns
        -------
        Quantity
        """
        # The means are worked out again later, when the caller's array may have changed.
        matrix, arm = self.matrix, _one_each(arm, self.units).copy()
        if matrix.shape[1] > 2:
            return self.units.mean_of(lambda rows: pick(matrix[rows], arm[rows]))
        difference = self.difference
        return self.mean(0) + self.units.mean_of(lambda rows: difference[rows] * arm[rows])

    @cached_property
    def difference(self) -> Floats:
        """The second arm's entry less the control's. All rules of a two-arm study share it."""
        rows = self.matrix[:1] if is_repeated(self.matrix) else self.matrix
        return np.broadcast_to(np.subtract(rows[:, 1], rows[:, 0], dtype=float), len(self.matrix))


def _one_each(values: ArrayLike, units: Units) -> NDArray[Any]:
    column = np.asarray(values)
    if column.shape != (len(units),):
        raise ItrError(f"It gave an array of shape {column.shape} for {len(units):,} units.")
    return column
