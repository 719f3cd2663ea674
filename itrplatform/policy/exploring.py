"""Giving a share of the units a random arm, so that a rollout is also the next experiment."""

from collections.abc import Sequence

import numpy as np

from itrplatform.arrays import Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.policy.budget import Budget, Ladder
from itrplatform.policy.caps import draw
from itrplatform.policy.threshold import NetGains, Threshold
from itrplatform.table.hashing import mix, uniform

_ROUNDING_TOLERANCE = 1e-9


def tickets_to_explore(gains: NetGains, policy: str, seed: int | None, start: int = 0) -> Floats:
    """A uniform number for each unit: by its id, or else by its position if there is a seed.

    With neither it is drawn afresh, or every request of one row would get the same. `policy` is a version, so
    that each rollout explores other units.
    """
    units = len(gains.net)
    others = (
        np.random.default_rng().integers(2**63, size=units, dtype=np.uint64)
        if seed is None
        else np.arange(start, start + units, dtype=np.uint64)
    )
    keys = np.where(gains.id_keys == 0, others, gains.id_keys)
    return uniform(mix(keys) ^ np.uint64(int(policy, 16)), seed or 0)


def explore_among(
    gains: NetGains, planned: Ints, share: float, tickets: Floats, retention: Floats | None = None
) -> tuple[Ints, Floats]:
    """Return each unit's arm, and its probability of every arm.

    `retention` is, by arm, the probability that a unit that does not explore keeps its `planned` arm.
    Otherwise it gets the control. By default every unit keeps it.
    """
    kept = np.ones(len(planned)) if retention is None else retention[planned]
    probabilities = share * gains.allowed / gains.allowed.sum(axis=1, keepdims=True)
    probabilities[np.arange(len(planned)), planned] += (1 - share) * kept
    probabilities[:, 0] += (1 - share) * (1 - kept)
    probabilities[~gains.eligible] = np.nan
    is_dropped = (1 - tickets <= (1 - share) * (1 - kept)) & gains.eligible
    is_exploring = (tickets < share) & gains.eligible
    drawn = draw(1.0 * gains.allowed, tickets / share)
    return np.where(is_exploring, drawn, np.where(is_dropped, 0, planned)), probabilities.round(12)


def explore_within_cap(
    gains: NetGains, share: float, tickets: Floats, budget: Budget, seed: int
) -> tuple[Ints, Floats]:
    """Return `explore_among` under a hard cap. Units that do not explore share the remaining `budget`."""
    is_exploring = (tickets < share) & gains.eligible
    drawn = draw(1.0 * gains.allowed, tickets / share)
    prices = budget.prices(gains.costs)
    cap = budget.subtract_committed(budget.total(len(drawn)), budget.get_committed(gains.costs).sum())
    spent = prices[is_exploring, drawn[is_exploring]].sum()
    if spent > cap:
        raise ItrError(
            f"Exploration alone uses {spent:,.6g} of a budget of {cap:,.6g}. "
            "Explore less, or raise the budget."
        )
    ladder = Ladder.build(gains.net, prices)
    planned = ladder.arms(
        ladder.within(float(cap - spent), gains.distinct_tickets(seed), 1.0 * ~is_exploring)
    )
    return explore_among(gains, planned, share, tickets)


def compute_retention(threshold: Threshold, gains: NetGains, share: float, arms: Sequence[Label]) -> Floats:
    """Return the `retention` at which exploring `share` of the units keeps the stored budget on average."""
    budget = threshold.budget
    if budget.kind != "share" and threshold.population is None:
        raise ItrError(
            f"The policy does not store the population of its budget {budget.label}, so `explore` cannot "
            "stay within it. Pass `budget` for a hard cap on this table, or fit the policy again."
        )
    limit = budget.per_unit(threshold.population or 1) - threshold.committed
    planned, uniform_draw = _get_usage(threshold, gains, limit)
    if budget.caps:
        limits = budget.by_arm(arms) * limit
    else:
        limits = np.full(len(arms), limit)
        planned = np.full(len(arms), planned.sum())
        uniform_draw = np.full(len(arms), uniform_draw.sum())
    remaining = limits - share * uniform_draw
    if (remaining < -_ROUNDING_TOLERANCE * limits).any():
        max_share = np.min(limits[uniform_draw > 0] / uniform_draw[uniform_draw > 0])
        raise ItrError(
            f"With explore={share:g}, exploration alone exceeds the stored budget of "
            f"{threshold.description}. Set `explore` below {max_share:.3g}, or store a larger budget."
        )
    required = (1 - share) * planned
    retention = np.divide(remaining, required, out=np.ones(len(arms)), where=required > 0)
    retention[0] = 1.0
    return np.asarray(retention.clip(0, 1))


def _get_usage(threshold: Threshold, gains: NetGains, limit: float) -> tuple[Floats, Floats]:
    """Return, by arm, the mean budget usage of the policy and of a uniform draw."""
    if threshold.usage:
        return np.array(threshold.usage), np.array(threshold.uniform_usage)
    # Formats 1 and 2 store no usage. A threshold with a rate above 0 binds, so it uses the whole limit.
    prices = threshold.get_prices(gains).sum(axis=0) / max(len(gains.costs), 1)
    arm_count = len(prices)
    is_binding = threshold.rate > 0 or not threshold.shares
    planned = np.full(arm_count, limit / arm_count) if is_binding else prices * threshold.shares
    return planned, prices / arm_count
