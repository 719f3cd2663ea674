"""Judging fixed rules from sums over fine bins of their scores, which the partitions of a table can add up.

A few stand-in rows then take the place of each bin, and the metrics and the variance run on those as they do
on units.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.errors import ItrError
from itrplatform.evaluation.assess import assess
from itrplatform.evaluation.held_out import Choice, HeldOut
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.measurer import FoldsByRepeat, Measurer, Request
from itrplatform.evaluation.metric import Metric, VarianceMethod
from itrplatform.evaluation.ranking import steps_by_return, steps_by_score
from itrplatform.inference.units import Units
from itrplatform.pipeline.partitioned.bins import Bins, Cells, StandIns
from itrplatform.policy.budget import ANY_SHARE, Budget
from itrplatform.policy.constant_gains import to_constant_gains
from itrplatform.policy.rule import favouring
from itrplatform.scores.few_events import noise_scores
from itrplatform.scores.scorer import pick
from itrplatform.scores.scores import Scores


class _Order(NamedTuple):
    """One ranking of one policy: by score, or by gain per cost for spend budgets."""

    policy: str
    spends: bool
    capped: bool
    """Whether it keeps to a budget that the policy stores."""

    @classmethod
    def of(cls, policy: HeldOut, budget: Budget | None) -> Self:
        capped = policy.for_budget(budget) is not policy.for_budget(ANY_SHARE)
        return cls(policy.name, budget is not None and budget.kind == "spend", capped)

    def steps(self, policies: Sequence[HeldOut]) -> tuple[Floats, Ints]:
        """Each unit's rate and arm."""
        policy = next(each for each in policies if each.name == self.policy)
        net = policy.for_budget(None if self.capped else ANY_SHARE).choices[0].net
        assert net is not None
        rate, arm = steps_by_return(net, policy.scores.costs) if self.spends else steps_by_score(net)
        return rate[0], arm[0]


@dataclass(frozen=True)
class Binning:
    """What every partition needs in order to be summed alike. It holds no rows."""

    template: Scores
    """The sample's scores, with no rows."""
    costs: Floats | None
    """By arm, unless they differ by unit."""
    free_control: bool
    centre: Floats
    bins: dict[_Order, Bins]

    @classmethod
    def of(
        cls,
        policies: Sequence[HeldOut],
        metrics: Sequence[Metric],
        budgets: Sequence[Budget],
        population: int,
        rows: int,
    ) -> Self:
        """From the policies on a random sample of the table's `rows`. The sample only places the bins."""
        scores, measurer = policies[0].scores, Measurer(policies[0].units, population, VarianceMethod())
        _check(scores, metrics, budgets)
        # A trial run shows where the metrics cut each ranking.
        assess(measurer, policies, metrics, budgets, curves=False)
        bins = {}
        for policy in policies:
            for order, budget in {
                _Order.of(policy, each): each for each in (None, ANY_SHARE, *budgets)
            }.items():
                held_out = measurer.held_out(policy, budget)
                assert isinstance(held_out, HeldOutDecision)
                rate, arm = order.steps(policies)
                usage = pick(held_out.price.matrix, arm) * scores.weights / held_out.units.total
                limits = {
                    policy.get_limit(each, population) for each in budgets if _Order.of(policy, each) == order
                }
                bins[order] = Bins.around(rate, usage, limits | held_out.ranking.cuts, rows)
        none: dict[str, Any] = dict.fromkeys(
            ("gamma", "outcome", "costs", "allowed", "weights", "folds", "probe"), np.empty(0, int)
        )
        template = replace(
            scores, **none, stages=(), guardrails=dict.fromkeys(scores.guardrails, np.empty(0))
        )
        costs = None if np.ptp(scores.costs, axis=0).any() else scores.costs[0].copy()
        binning = cls(template, costs, not scores.costs[:, 0].any(), np.empty(0), bins)
        return replace(binning, centre=binning._columns(scores).mean(axis=0))

    def sum(self, policies: Sequence[HeldOut]) -> BinSums:
        """One partition's sums. Its weights must be on the same scale as the other partitions'."""
        scores, floors = policies[0].scores, self.template.floors
        noise = self._sum(noise_scores(replace(scores, floors=floors)), policies) if floors else None
        return replace(self._sum(scores, policies), noise=noise)

    def stand_in_scores(self, rows: StandIns) -> Scores:
        arms = len(self.template.arms)
        gamma, *others = np.hsplit(rows.columns, rows.columns.shape[1] // arms)
        if self.costs is None and self.free_control:
            others[-1][:, 0] = 0  # rounding must not put a price on it
        return replace(
            self.template,
            gamma=gamma,
            guardrails=dict(zip(self.template.guardrails, others, strict=False)),
            costs=others[-1] if self.costs is None else np.broadcast_to(self.costs, gamma.shape),
            allowed=np.insert(rows.keys[:, 1 - arms :].astype(bool), 0, True, axis=1),
            weights=rows.weights,
        )

    def _columns(self, scores: Scores) -> Floats:
        """All that metrics average."""
        return np.hstack(
            [scores.gamma, *scores.guardrails.values(), *([scores.costs] if self.costs is None else [])]
        )

    def _sum(self, scores: Scores, policies: Sequence[HeldOut]) -> BinSums:
        columns, allowed = self._columns(scores), list(scores.allowed[:, 1:].T)

        def cells(*keys: Ints) -> Cells:
            return Cells.of([*keys, *allowed], columns, scores.weights, self.centre)

        ranked: dict[_Order, Cells] = {}
        chosen: dict[str, Ints] = {}
        for order, bins in self.bins.items():
            rate, arm = order.steps(policies)
            ranked[order] = cells(bins.number(rate), arm)
            chosen.setdefault(order.policy, arm * (rate > 0))
        return BinSums(len(columns), ranked, cells(*chosen.values()))


@dataclass(frozen=True)
class BinSums:
    """The sums of some rows."""

    rows: int
    ranked: dict[_Order, Cells]
    """By bin, the arm of the step and the arms allowed."""
    together: Cells
    """By every policy's arm without a budget, and the arms allowed."""
    noise: BinSums | None = None
    """The same sums of the `noise_scores`."""

    def __add__(self, other: Self) -> Self:
        ranked = {order: cells + other.ranked[order] for order, cells in self.ranked.items()}
        noise = self.noise and other.noise and self.noise + other.noise
        return type(self)(self.rows + other.rows, ranked, self.together + other.together, noise)


class StandInMeasurer(Measurer):
    """Measures on stand-in rows. The policies that it is asked about only give their names."""

    def __init__(self, binning: Binning, sums: BinSums, population: int) -> None:
        self._binning, self._sums = binning, sums
        self._ranked = {
            order: _StandInUnits(binning, cells, sums.rows, order) for order, cells in sums.ranked.items()
        }
        self._names = list(dict.fromkeys(order.policy for order in binning.bins))
        super().__init__(_StandInUnits(binning, sums.together, sums.rows), population, VarianceMethod())

    def view(self, policy: HeldOut, units: Units, fold: int | None) -> HeldOut:
        assert isinstance(units, _StandInUnits)
        arms = len(units.scores.arms)
        if policy.name not in self._names:  # a one-for-all policy, which spends a budget by lottery here
            net = to_constant_gains(
                np.zeros((len(units), arms)), int(policy.choices[0].arm.max()), units.scores.allowed
            )
        elif units.order is None:
            net = favouring(units.keys[:, self._names.index(policy.name)], None, arms)
        else:
            net = np.full((len(units), arms), -np.inf)
            net[np.arange(len(units)), units.keys[:, 1]] = self._binning.bins[units.order].score(
                units.keys[:, 0]
            )
            net[:, 0] = 0.0
        return _StandInDecision(name=policy.name, units=units, choices=(Choice.best_of(net),))

    def folds_of(self, request: Request) -> FoldsByRepeat:
        if request.policies[1:] or request.policies[0].name not in self._names:
            return ((self.units,),)
        return ((self._ranked[_Order.of(request.policies[0], request.budget)],),)

    def can_compare(self, budget: Budget | None) -> bool:
        return budget is None

    @cached_property
    def on_noise(self) -> Measurer | None:
        return StandInMeasurer(self._binning, self._sums.noise, self.population) if self._sums.noise else None


class _StandInUnits(Units):
    def __init__(self, binning: Binning, cells: Cells, size: int, order: _Order | None = None) -> None:
        rows = cells.stand_ins()
        super().__init__(binning.stand_in_scores(rows))
        self.keys, self.variance_weights, self.size, self.order = rows.keys, rows.spread, size, order
        self.stands_in = True


class _StandInDecision(HeldOutDecision):
    def steps(self) -> tuple[Floats, Ints]:
        """Under a spend budget, these rows' scores already are gains per cost."""
        return steps_by_score(self.net)


def _check(scores: Scores, metrics: Sequence[Metric], budgets: Sequence[Budget]) -> None:
    beyond = {
        "clusters": scores.clusters is not None,
        "a spend budget across several arms": scores.arms[2:] and any(b.kind == "spend" for b in budgets),
    } | {f"the metric `{metric.name}`": not metric.supports_summaries for metric in metrics}
    if found := [what for what, present in beyond.items() if present]:
        raise ItrError(
            f"Evaluating partition by partition works from sums over bins of the score, which rules out "
            f"{' and '.join(found)}. Leave that out, or evaluate in memory."
        )
