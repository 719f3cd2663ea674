"""What each arm would gain for a batch of units, and the threshold by which a policy stores a budget."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.extension.options import Options
from itrplatform.policy.budget import ANY_SHARE, Budget, Ladder
from itrplatform.policy.caps import Prices, draw
from itrplatform.policy.constant_gains import to_constant_gains
from itrplatform.table.hashing import Hashes, mix, turns, uniform

_GOLDEN_RATIO = (5**0.5 - 1) / 2
_FEWEST_TO_SEED_A_DRAW = 30


@dataclass(frozen=True)
class NetGains:
    """A policy's predictions for a batch of units."""

    net: Floats
    """Each arm's gain over the control after costs; -inf where the arm is ruled out."""
    gains: Floats
    """The same before costs, for each arm but the control; NaN from a rule that only assigns."""
    costs: Floats
    allowed: Flags
    eligible: Flags
    keys: Hashes
    """A hash of each unit's features, which breaks ties among units with no id."""
    id_keys: Hashes
    """The same of its id, or 0 if it has none."""
    gaps: Ints = field(default_factory=lambda: np.zeros((0, 0), int))
    """A row for each batch, with the number of gaps in each feature that was complete in training."""

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))

    def tickets(self, seed: int, by_id: bool) -> Floats:
        """Each unit's place in the lottery among tied units. It does not depend on the other rows."""
        return uniform(self._identities if by_id else self.keys, seed)

    def drawn_tickets(self, seed: int) -> Floats:
        """Tickets for units that only their turn tells apart, spread evenly over each set of equal rows.

        A batch seeds its own draw, so a rerun gives the same arms. A few rows cannot: the same few come again
        and again, and would always win or always lose.
        """
        few = len(self.keys) < _FEWEST_TO_SEED_A_DRAW
        draw = np.random.default_rng().integers(2**63, dtype=np.uint64) if few else self.keys.sum()
        tickets: Floats = (uniform(self.keys ^ np.uint64(draw), seed) + turns(self.keys) * _GOLDEN_RATIO) % 1
        return tickets

    def distinct_tickets(self, seed: int) -> Floats:
        """Within a batch, even identical rows can be told apart: by their turn."""
        return uniform(np.asarray(mix(self._identities) ^ turns(self._identities), np.uint64), seed)

    @property
    def _identities(self) -> Hashes:
        return np.where(self.id_keys == 0, self.keys, self.id_keys)


_NEGLIGIBLE_SHARE = 0.002
_TOLERATED_ERROR = 0.025
"""As a share of the budget: the standard error that treating equal rows alike may add to what is spent."""
_STANDARD_ERRORS_OF_OVERSPENDING = 3.5
_STANDARD_ERRORS_OF_OVERFIT = 3.5


class Threshold(Options):
    """A budget as a policy stores it, so that a unit can be assigned without seeing the others."""

    budget: Budget
    rate: float
    """Steps that gain more than this per unit of price are taken."""
    lottery: float = -1.0
    """Steps tied with `rate` are taken by units whose ticket is at most this."""
    population: int | None = None
    """The number of units for which a count or a spend was meant."""
    by_id: bool = False
    """The lottery among tied units goes by their ids, where they have them."""
    at_random: bool = False
    """All units that would gain count as gaining the same."""
    coarse: bool = False
    """So many tied units have equal features that the features cannot hold the lottery."""
    prices: Prices | None = None
    """With a cap for each arm, these take the place of `rate`."""
    tightest: tuple[int, float] | None = None
    """With a cap for each arm, the arm that fills most of its cap, and that cap."""
    shares: tuple[float, ...] = ()
    """The share of new units that each arm is expected to get."""
    committed: float = 0.0
    """The part of the budget, on the average unit, that the arms' predicted prices may not use."""
    usage: tuple[float, ...] = ()
    """By arm, the budget that the policy is expected to use on the average new unit."""
    uniform_usage: tuple[float, ...] = ()
    """The same for a uniform draw among each unit's allowed arms, as in exploration."""

    @property
    def has_lottery(self) -> bool:
        return self.lottery >= 0

    @property
    def description(self) -> str:
        """A stored count or spend is a rate, and reads as one."""
        if self.budget.kind == "share" or not self.population:
            return str(self.budget.label)
        if self.budget.caps:
            return f"{self.budget.label} in every {self.population:,} units"
        rate = self.budget.per_unit(self.population)
        each = f"{100 * rate:.3g}% of units" if self.budget.kind == "count" else f"{rate:.3g} a unit"
        return f"{each} ({self.budget.label} in {self.population:,} units)"

    def choose(self, gains: NetGains, seed: int) -> Ints:
        """Each unit's arm under the threshold."""
        net, tickets = _levelled(gains.net) if self.at_random else gains.net, gains.tickets(seed, self.by_id)
        if self.coarse and (anonymous := (gains.id_keys == 0) | (not self.by_id)).any():
            tickets = np.where(anonymous, gains.drawn_tickets(seed), tickets)
        if self.prices:
            return draw(self.prices.chances(net), tickets)
        ladder = Ladder.build(net, self.budget.prices(gains.costs))
        return ladder.arms(ladder.above(self.rate, self.lottery, tickets))

    def get_prices(self, gains: NetGains) -> Floats:
        """Return the budget that each arm uses on each unit. Under caps by arm, a treated unit uses 1."""
        return (ANY_SHARE if self.budget.caps else self.budget).prices(gains.costs)

    def use(self, gains: NetGains, arm: Ints) -> Floats:
        """The number of units, what their arms use of the budget, and its variance. Batches' add up."""
        if self.tightest:
            return np.array([len(arm), *[np.count_nonzero(arm == self.tightest[0])] * 2], float)
        prices = self.budget.prices(gains.costs)[np.arange(len(arm)), np.maximum(arm, 0)]
        return np.array([len(arm), prices.sum(), prices @ prices])

    def check_use(self, use: Floats) -> None:
        """A threshold keeps to a rate, so a table larger than the study would pass a count or a spend."""
        units, used, variance = use
        used += units * self.committed
        cap = self.tightest[1] if self.tightest else self.budget.amount
        excess = used - cap
        if self.budget.kind == "share" or units <= (self.population or 0):
            return
        if excess > _STANDARD_ERRORS_OF_OVERSPENDING * variance**0.5:
            kind, amount = self.budget.kind, f"{cap:.12g}"
            asked = json.dumps(dict(self.budget.caps)) if self.budget.caps else amount
            raise ItrError(
                f"The policy stores its budget as a rate, {self.description}, so these {units:,.0f} rows "
                f"would use {used:,.6g} and not {amount}. For a hard cap on this table, pass "
                f'budget={{"{kind}": {asked}}} (or --budget {kind}={asked}). For a rate on a table of any '
                "size, store a share, such as budget=0.1."
            )


@dataclass(frozen=True)
class FoldRankings:
    """How a learner's rules rank units that they did not see, among those that they did.

    A rule that overfits spreads its own rows wider than new ones, so a threshold set on them would miss.
    """

    nets: Floats
    """Rules by units by arms."""
    seen: Flags
    """Rules by units."""
    costs: Floats
    weights: Floats

    def allowance(self, budget: Budget, limit: float, seed: int) -> float:
        """What to allow on the average training unit, for the average new one to use `limit`."""
        prices, tickets = budget.prices(self.costs), np.random.default_rng(seed).random(len(self.weights))
        steps, cap = [], 0.0
        for net, seen in zip(self.nets, self.seen, strict=True):
            ladder = Ladder.build(net, prices)
            order = np.argsort(ladder.places(tickets), kind="stable")
            unit = ladder.unit[order]
            price, new = ladder.price[order] * self.weights[unit], ~seen[unit]
            level = np.cumsum(price * ~new) / self.weights[seen].sum()
            own_cap = limit * self.weights[~seen].sum()
            if level.max(initial=0) > limit or price[new].sum() > own_cap:
                steps.append(np.stack([level[new], price[new]]))
                cap += own_cap
        level, price = np.hstack([np.empty((2, 0)), *steps])
        if not price.any() or not limit:
            return limit
        variance = cap * (price @ price / price.sum()) * (1 - limit / prices.max())
        if (price[level <= limit].sum() - cap) ** 2 <= _STANDARD_ERRORS_OF_OVERFIT**2 * variance:
            return limit
        order = np.argsort(level)
        return float(np.interp(cap, np.cumsum(price[order]), level[order]))

    def allowances(self, caps: Floats) -> Floats:
        """The same for a share of the units in each arm."""
        own, new, units = np.zeros(len(caps)), np.zeros(len(caps)), np.count_nonzero(~self.seen)
        for net, seen in zip(self.nets, self.seen, strict=True):
            chances = Prices.clearing(net[seen], caps, self.weights[seen]).chances(net)
            own += np.average(chances[seen], axis=0, weights=self.weights[seen]) / len(self.nets)
            new += np.average(chances[~seen], axis=0, weights=self.weights[~seen]) / len(self.nets)
        misses = (new - own) ** 2 > _STANDARD_ERRORS_OF_OVERFIT**2 * own * (1 - own) / units
        return np.asarray(caps * np.where(misses & (new > 0), own / np.maximum(new, 1e-9), 1.0))


@dataclass(frozen=True)
class ThresholdSample:
    """A policy's net gains on (a sample of) the study's units, from which any budget's threshold follows."""

    gains: NetGains
    weights: Floats
    population: int
    seed: int
    fold_rankings: FoldRankings | None = None
    """For a policy that was trained on these units."""
    arms: tuple[Label, ...] = ()

    def to_constant(self, arm: int) -> Self:
        """Return the sample of the constant policy that assigns `arm` and ranks units as this one does."""
        rankings = self.fold_rankings
        if rankings:
            nets = np.array([to_constant_gains(net, arm, net > -np.inf) for net in rankings.nets])
            rankings = replace(rankings, nets=nets)
        gains = replace(self.gains, net=to_constant_gains(self.gains.net, arm, self.gains.allowed))
        return replace(self, gains=gains, fold_rankings=rankings)

    def lottery(self, budget: Budget) -> Threshold:
        """The threshold that spends a budget on units drawn at random from those that would gain."""
        levelled = replace(self, gains=replace(self.gains, net=_levelled(self.gains.net)), fold_rankings=None)
        return levelled.threshold(budget).model_copy(update={"at_random": True})

    def threshold(self, budget: Budget, committed: float | None = None) -> Threshold:
        """Return the threshold at `budget`. By default, `committed` is the control's predicted mean usage."""
        if committed is None:
            committed = float(np.average(budget.get_committed(self.gains.costs), weights=self.weights))
        threshold, scale = self._priced(budget) if budget.caps else self._on_ladder(budget, committed)
        arm = threshold.model_copy(update={"coarse": False}).choose(
            replace(self.gains, keys=np.arange(len(self.weights), dtype=np.uint64)), self.seed
        )
        arm_count = self.gains.net.shape[1]
        weights = self.weights / self.weights.sum()
        shares = scale * np.bincount(arm, self.weights, arm_count) / self.weights.sum()
        prices = threshold.get_prices(self.gains)
        usage = scale * np.bincount(arm, weights * prices[np.arange(len(arm)), arm], arm_count)
        uniform_draw = self.gains.allowed / self.gains.allowed.sum(axis=1, keepdims=True)
        expectations = {
            "shares": np.append(1 - shares[1:].sum(), shares[1:]).clip(0, 1).round(4),
            "usage": usage,
            "uniform_usage": weights @ (prices * uniform_draw),
        }
        return threshold.model_copy(
            update={name: tuple(each.tolist()) for name, each in expectations.items()}
        )

    def _on_ladder(self, budget: Budget, committed: float) -> tuple[Threshold, float]:
        """With how much more of the budget new units will use than these."""
        ladder = Ladder.build(self.gains.net, budget.prices(self.gains.costs))
        units = len(self.weights)
        cap = budget.total(units) if units == self.population else budget.per_unit(self.population) * units
        cap = budget.subtract_committed(cap, committed * units)
        scale = 1.0
        if self.fold_rankings:
            limit = budget.per_unit(self.population) - committed
            allowance = self.fold_rankings.allowance(budget, limit, self.seed)
            if allowance != limit:
                cap, scale = allowance * units, limit / max(allowance, 1e-9)
        by_id = bool(self.gains.id_keys.any())
        rate, lottery = ladder.cutoff(cap, self.gains.tickets(self.seed, by_id), self.weights)
        threshold = partial(
            Threshold, budget=budget, rate=rate, population=self.population, committed=committed
        )
        prices = ladder.price * self.weights[ladder.unit]
        tied = ladder.tied_with(rate)
        left_for_ties = cap - prices[(ladder.rate > rate) & ~tied].sum()
        if tied.sum() < 2 or left_for_ties <= _NEGLIGIBLE_SHARE * cap:
            return threshold(), scale
        share = min(left_for_ties / prices[tied].sum(), 1.0)
        coarse = self._is_coarse(ladder.unit[tied], prices[tied], share, cap)
        return threshold(
            lottery=share if coarse and not by_id else lottery, by_id=by_id, coarse=coarse
        ), scale

    def _priced(self, budget: Budget) -> tuple[Threshold, Floats]:
        amounts, net = budget.by_arm(self.arms), self.gains.net
        caps = amounts * budget.per_unit(self.population)
        allowances = self.fold_rankings.allowances(caps) if self.fold_rankings else caps
        prices = Prices.clearing(net, allowances, self.weights)
        chances = prices.chances(net)
        used, tied = self.weights @ chances, np.flatnonzero(chances.max(axis=1) < 0.99)
        tightest = int(np.where(caps < np.inf, used / np.maximum(caps, 1e-300), -1).argmax())
        return Threshold(
            budget=budget,
            rate=0.0,
            lottery=1.0,
            population=self.population,
            by_id=bool(self.gains.id_keys.any()),
            coarse=self._is_coarse(tied, self.weights[tied], 0.5, used[tightest]),
            prices=prices,
            tightest=(tightest, amounts[tightest]),
        ), np.divide(caps, allowances, out=np.ones(len(caps)), where=caps != allowances)

    def _is_coarse(self, tied: Ints, prices: Floats, share: float, cap: float) -> bool:
        """Whether treating equal rows alike, in a lottery for some `share` of them, would miss the cap."""
        together = np.bincount(np.unique(self.gains.keys[tied], return_inverse=True)[1], prices)
        added_variance = share * (1 - share) * (together @ together - prices @ prices)
        return bool(added_variance > (_TOLERATED_ERROR * cap) ** 2)


def _levelled(net: Floats) -> Floats:
    return np.where(net > 0, 1.0, net)
