"""What each metric is in the population, straight from its definition and with none of the product's code."""

import numpy as np

BUDGET = 0.2
CURVE_SHARES = np.arange(21) / 20
_GROUPS = 5


def population_values(units, net, costs):
    """By (metric, budget, arm or group), for the rule with these net effects over the control."""
    weights, utility = units.weights / units.weights.sum(), units.expected - costs
    effects = utility[:, 1:] - utility[:, :1]
    average, control = weights @ effects, weights @ utility[:, 0]
    best = net.argmax(axis=1)
    gained, at_random = effects[np.arange(len(net)), best], average[best]

    levels, level = np.unique(-net.max(axis=1), return_inverse=True)
    shares, gains, chance = (
        np.append(0, np.bincount(level, weights * each).cumsum()) for each in (1, gained, at_random)
    )
    treats = net.max(axis=1) > 0
    wanted = shares[(levels < 0).sum()]

    def top(share):
        return np.interp(share, shares, gains)

    def random(share):
        return np.interp(share, shares, chance)

    grid = (np.arange(1000) + 0.5) / 1000
    capped, value = top(min(BUDGET, wanted)), control + top(wanted)
    truth = {
        ("pav", None, None): value,
        ("pav", BUDGET, None): control + capped,
        ("gain", None, 0): top(wanted),
        ("gain", BUDGET, 0): capped,
        ("cost", None, None): weights @ (treats * costs[best + 1]),
        ("pape", None, None): top(wanted) - random(wanted),
        ("pape", BUDGET, None): top(BUDGET) - random(BUDGET),
        ("aupec", None, None): np.mean(top(np.minimum(grid, wanted)) - random(grid)),
        ("qini", None, None): np.mean(top(grid) - random(grid)),
        ("autoc", None, None): np.mean((top(grid) - random(grid)) / grid),
    }
    for arm, effect in enumerate(average, start=1):
        truth["ate", None, arm] = effect + costs[arm]
        truth["gain", None, arm] = top(wanted) - effect
        truth["gain", BUDGET, arm] = capped - BUDGET * effect
        truth["share", None, arm] = weights @ (treats & (best + 1 == arm))
    for group, effect in enumerate(np.diff(top(np.linspace(0, 1, _GROUPS + 1)))[::-1], start=1):
        truth["gates", None, group] = _GROUPS * effect
    truth["band", None, None] = control + top(np.minimum(CURVE_SHARES, wanted))
    return truth
