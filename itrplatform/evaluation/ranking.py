"""What a policy buys as its budget grows, written on sums over blocks of tied steps.

A step moves one unit to a dearer arm. Steps are taken in falling order of gain per price, and a block of
tied steps is taken in part, which is what breaking ties at random gives on average.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from itrplatform.arrays import Floats, Ints
from itrplatform.inference.quantity import Quantity, Term
from itrplatform.inference.units import ByArm, Units
from itrplatform.policy.budget import Ladder
from itrplatform.scores.scorer import pick

type Kernel = Callable[[Floats], tuple[Floats, Floats]]
"""A weight for each rank. Given the blocks' edges: its mean over each block, and its value at each edge."""

_BLOCKS_AT_ONCE = 2**14
_TINY = np.finfo(float).tiny
_NEIGHBOURS = 0.7
"""The effect at a cut-off is the mean over the n ** 0.7 nearest units."""


def steps_by_score(net: Floats) -> tuple[Floats, Ints]:
    """The rate and arm of one step a unit: to its best arm other than the control, even if that loses."""
    if net.shape[1] == 2:
        return net[None, :, 1], np.broadcast_to(1, (1, len(net)))
    best = net[:, 1:].argmax(axis=1) + 1
    return net[None, np.arange(len(net)), best], best[None].astype(np.int16)


def steps_by_return(net: Floats, costs: Floats) -> tuple[Floats, Ints]:
    """The rates and arms of the steps that a deployed policy takes under a spend budget."""
    ladder = Ladder.build(net, costs)
    rung = np.cumsum(np.diff(ladder.unit, prepend=-1) <= 0)
    shape = (rung.max(initial=0) + 1, len(net))
    rate, arm = np.full(shape, -np.inf), np.zeros(shape, np.int16)
    rate[rung, ladder.unit], arm[rung, ladder.unit] = ladder.rate, ladder.arm
    return rate, arm


class Ranking:
    """The units in the order in which a growing budget treats them. `HeldOutDecision.ranking` gives one.

    Parameters
    ----------
    units
        The units.
    rate
        Each step's gain per price, with a column a unit and a row for each of its steps. -inf marks a missing
        step.
    arm
        The arm to which each step moves its unit.
    price
        How much of the budget each arm uses.
    has_noisy_price
        Whether `price` holds scores of an outcome. A cut then counts as a fixed threshold.
    """

    def __init__(
        self, units: Units, rate: Floats, arm: Ints, price: ByArm, has_noisy_price: bool = False
    ) -> None:
        self._has_noisy_price = has_noisy_price
        self.units, self._rate, self._arm, self._price = units, rate, arm, price
        self._order, self._starts = _falling_order(rate.ravel())
        self._blocks, self._worthwhile = self._blocks_above(-np.inf), self._blocks_above(0.0)
        self._steps: dict[ByArm, tuple[Floats, Floats]] = {}
        self._tops: dict[tuple[ByArm, float], tuple[Quantity, float]] = {}

    def top(self, by_arm: ByArm, budget: Quantity | float) -> Quantity:
        """What the best steps add to the mean of `by_arm`, if they use `budget` whatever they gain.

        Parameters
        ----------
        by_arm
            Something that each unit would have under each arm, such as `units.utility`.
        budget
            What may be used on the average unit, such as the share treated.

        Returns
        -------
        Quantity
        """
        limit = Quantity.of(budget)
        if by_arm is self._price and limit.value < self._edges[-1]:
            return limit
        if (by_arm, limit.value) not in self._tops:
            binds = limit.value < self._edges[-1]
            self._tops[by_arm, limit.value] = (
                self._cut(by_arm, limit.value) if binds else (self._all(by_arm), 0)
            )
        top, marginal = self._tops[by_arm, limit.value]
        return top + marginal * (limit - limit.value) if limit.terms else top

    def added(self, by_arm: ByArm, limit: float) -> float:
        """The value of `top`, without its influence values.

        Parameters
        ----------
        by_arm
            Something that each unit would have under each arm, such as `units.utility`.
        limit
            As `budget` in `top`.

        Returns
        -------
        float
        """
        before = self._sums(by_arm)[1]
        if limit >= self._edges[-1]:
            return float(before[-1])
        block, part = self._locate(limit)
        return float(before[block] + part * (before[block + 1] - before[block]))

    @property
    def wanted(self) -> float:
        """What the steps that gain would use of a budget."""
        return float(self._edges[self._worthwhile])

    @property
    def cuts(self) -> set[float]:
        """The limits at which the ranking has been cut so far."""
        return {limit for _, limit in self._tops}

    @cached_property
    def reach(self) -> Quantity:
        """What all steps together use: under a share budget, the share that may be treated."""
        return self._all(self._price)

    def area(self, by_arm: ByArm, kernel: Kernel, *, worthwhile: bool = False) -> Quantity:
        """The mean over units of what treating each adds, times a weight for its rank.

        Parameters
        ----------
        by_arm
            Something that each unit would have under each arm, such as `units.utility`.
        kernel
            Gets the edges of some blocks of ranks, as shares from the top. It gives the weight's mean over
            each block, and its value at each edge.
        worthwhile
            Whether only the units with a positive score count.

        Returns
        -------
        Quantity
        """
        count, units = self._worthwhile if worthwhile else self._blocks, self.units
        (each,) = self._each(by_arm)
        influence, value, pushed = np.empty(len(each)), 0.0, 0.0
        average = units.mean(each).value / max(self._edges[-1], _TINY)
        for first in range(0, count, _BLOCKS_AT_ONCE):
            last = min(first + _BLOCKS_AT_ONCE, count)
            members, edges = (
                self._order[self._start(first) : self._start(last)],
                self._edges[first : last + 1],
            )
            own = effect = each[members]
            (weight, at_edges), widths, slope = kernel(edges), np.diff(edges), np.asarray(average)
            starts = (
                None if self._starts is None or len(own) == len(widths) else self._starts[first : last + 1]
            )
            if starts is not None:
                sums = np.add.reduceat(own * units.weights[members], starts[:-1] - starts[0])
                effect = sums / units.total / np.maximum(widths, _TINY)
                # Within its block a step pushes back the others, for whom its own noise is no guide.
                slope = effect + (average - effect) / np.diff(starts)
            value += float((effect * widths) @ weight)
            # A step also pushes back the ranks after its own, and so changes their weights.
            earlier = (effect * np.diff(at_edges)).cumsum() + pushed
            push, pushed = slope * (at_edges[1:] - weight) - earlier, earlier[-1]
            if starts is not None:
                weight, push = weight.repeat(np.diff(starts)), push.repeat(np.diff(starts))
            influence[members] = own * weight + push
        influence[self._order[self._start(count) :]] = -pushed
        (term,) = units.mean(influence).terms
        return Quantity(value, {replace(term, is_area=True): 1.0})

    def _cut(self, by_arm: ByArm, limit: float) -> tuple[Quantity, float]:
        """The steps within a limit that binds, and what one more unit of budget would add."""
        each, edges = self._sums(by_arm)[0], self._edges
        block, part = self._locate(limit)
        value = self.added(by_arm, limit)
        radius = edges[-1] * self.units.size ** (_NEIGHBOURS - 1) / 2
        low, high = edges[block], edges[block + 1]
        if high - low < radius:
            radius = max(min(radius, limit, edges[-1] - limit), radius / 2)
            low, high = max(limit - radius, 0.0), min(limit + radius, edges[-1])
        marginal = (self.added(by_arm, high) - self.added(by_arm, low)) / (high - low)
        slope = 0.0 if self._has_noisy_price else marginal
        rates, price, cut = self._rate, self._price_of_steps, self._rate_of(block)

        def influence(rows: Ints | slice) -> Floats:
            rate = rates[:, rows]
            surplus = each[:, rows] - slope * (1.0 if price is None else price[:, rows])
            surplus *= rate >= cut
            if (tied := rate == cut).any():
                surplus[tied] *= part
            return _over_rungs(surplus)

        return Quantity(value, {Term(influence, value - slope * limit): 1.0}), marginal

    def _all(self, by_arm: ByArm) -> Quantity:
        each, before = self._sums(by_arm)
        value, rates = float(before[self._blocks]), self._rate
        term = Term(lambda rows: _over_rungs(each[:, rows] * (rates[:, rows] > -np.inf)), value)
        return Quantity(value, {term: 1.0})

    def _blocks_above(self, rate: float) -> int:
        steps = np.count_nonzero(self._rate > rate)
        return int(steps if self._starts is None else self._starts.searchsorted(steps))

    def _start(self, block: int) -> int:
        return block if self._starts is None else int(self._starts[block])

    def _rate_of(self, block: int) -> float:
        return float(self._rate.flat[self._order[self._start(block)]])

    def _locate(self, limit: float) -> tuple[int, float]:
        """The block in which the limit falls, and how much of that block it affords."""
        edges = self._edges
        block = int(edges.searchsorted(limit, side="right")) - 1
        return block, float((limit - edges[block]) / (edges[block + 1] - edges[block]))

    @cached_property
    def _edges(self) -> Floats:
        used = self._sums(self._price)[1]
        # A noisy price can be negative. A budget then ends where their sum first reaches it.
        return np.maximum.accumulate(used) if self._has_noisy_price else used

    @property
    def _price_of_steps(self) -> Floats | None:
        return None if self._price is self.units.treated else self._sums(self._price)[0]

    def _sums(self, by_arm: ByArm) -> tuple[Floats, Floats]:
        """What each step adds, by rung and unit; and the running total of the mean at each block's edge."""
        if by_arm not in self._steps:
            each = self._each(by_arm)
            self._steps[by_arm] = (
                each,
                self._accumulate(each, by_arm.constant and by_arm.matrix.shape[1] == 2),
            )
        return self._steps[by_arm]

    def _accumulate(self, each: Floats, all_equal: bool) -> Floats:
        """What the first 0, 1, 2, ... blocks add to the mean."""
        units, ends = self.units, None if self._starts is None else self._starts[: self._blocks + 1]
        if all_equal and not units.weighted:
            return np.asarray(
                (np.arange(self._blocks + 1) if ends is None else ends) * (each[0, 0] / units.total)
            )
        totals = np.zeros(each.size + 1)
        np.take(each * units.weights if units.weighted else each, self._order, out=totals[1:], mode="clip")
        np.cumsum(totals, out=totals)
        totals /= units.total
        return totals[: self._blocks + 1] if ends is None else totals[ends]

    def _each(self, by_arm: ByArm) -> Floats:
        if by_arm.matrix.shape[1] == 2:
            return by_arm.difference[None]
        levels = np.array([by_arm.matrix[:, 0], *(pick(by_arm.matrix, arm) for arm in self._arm)], float)
        return np.diff(levels, axis=0)


def _over_rungs(values: Floats) -> Floats:
    summed: Floats = values[0] if len(values) == 1 else values.sum(axis=0)
    return summed


def _falling_order(rates: Floats) -> tuple[Ints, Ints | None]:
    """The order of the rates and, if some tie, where in it each block of ties starts and the last ends.

    NumPy sorts values three times faster than it finds their order. So we sort integers that hold a rate's
    leading bits followed by its position, and then settle the few neighbours whose leading bits agree.
    """
    position = (1 << len(rates).bit_length()) - 1
    keys = np.subtract(0.0, rates, dtype=float).view(np.int64)  # 0.0 - x is never -0.0
    for start in range(0, len(keys), _BLOCKS_AT_ONCE):
        batch = keys[start : start + _BLOCKS_AT_ONCE]
        batch ^= (batch >> 63) & (2**63 - 1)  # as integers, negative floats are in reverse order
        batch &= ~position
        batch |= np.arange(start, start + len(batch))
    keys.sort()
    differs = np.ones(len(keys) + 1, bool)
    for start in range(0, len(keys), _BLOCKS_AT_ONCE):
        leading = keys[start : start + _BLOCKS_AT_ONCE + 1] & ~position
        differs[start + 1 : start + len(leading)] = leading[1:] != leading[:-1]
    keys &= position

    close = np.flatnonzero(~(differs[1:] & differs[:-1]))
    keys[close] = keys[close[np.argsort(-rates[keys[close]], kind="stable")]]
    differs[close[1:]] = rates[keys[close[1:]]] != rates[keys[close[:-1]]]
    return keys, None if differs.all() else np.flatnonzero(differs)
