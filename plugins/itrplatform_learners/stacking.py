"""Bayesian stacking: weighing estimates of an effect by their held-out loss.

The model of a unit's noisy effect is

    target = average + sum over m of weight[m] * prediction[m] + noise

where each member's predictions are held out and centred. The weights, with one more for a constant effect,
have a Dirichlet prior. The fall in the mean squared error is about normal, which gives their likelihood. The
posterior mean is found by drawing weights from the prior and weighing each draw by that likelihood.
"""

from dataclasses import dataclass

import numpy as np

from itrplatform import Examples, Floats

_DRAWS = 4000
"""From the prior. They cover six weights to within about a tenth."""
_SMALLEST_WEIGHT = 0.06
"""A member with less is dropped: it would cost a model at every prediction, and change almost none."""
_CONSTANT_PRIOR = 0.1
"""The constant's Dirichlet count. It is small because the members already shrink their own effects."""


@dataclass(frozen=True)
class Stack:
    weights: Floats
    """One for each member. They sum to at most 1, and the rest goes to the average effect."""
    log_evidence: float
    """For the members, against a constant effect."""


def mean_variance(examples: Examples, errors: Floats) -> float:
    """The sampling variance of the weighted mean of `errors`."""
    weighted = examples.weights * errors / examples.weights.sum()
    if examples.clusters is not None:
        weighted = np.bincount(np.unique(examples.clusters, return_inverse=True)[1], weighted)
    return float(weighted @ weighted)


def stack(examples: Examples, held_out: Floats, prior: Floats, seed: int) -> Stack:
    """The posterior mean of the weights, given centred held-out predictions and a Dirichlet prior.

    Effects are so noisy that the weights of least loss often follow the noise. These move only as far from
    the prior as the data warrant.
    """
    shares = examples.weights / examples.weights.sum()
    target = examples.target - shares @ examples.target
    draws = np.random.default_rng(seed).dirichlet(np.r_[prior, _CONSTANT_PRIOR], _DRAWS)[:, :-1]
    products = (held_out.T * shares) @ held_out
    gains = draws @ (held_out.T @ (shares * target)) - ((draws @ products) * draws).sum(axis=1) / 2
    variance = mean_variance(examples, target - held_out @ draws[gains.argmax()])
    log_odds = gains / max(variance, np.finfo(float).tiny ** 0.5)
    odds = np.exp(log_odds - log_odds.max())
    weights = odds @ draws / odds.sum()
    kept = np.where(weights >= min(_SMALLEST_WEIGHT, weights.max()), weights, 0)
    return Stack(kept * weights.sum() / kept.sum(), float(log_odds.max() + np.log(odds.mean())))
