"""The weights behind the test that the best arm differs. `docs/methods.md` has the reasons in full.

Against one arm, each unit puts a weight of 0 or more on every other. If that arm is best for everybody, the
weighted gain over it is at most 0 whatever the weights are. They only decide the test's power.
"""

from dataclasses import replace

import numpy as np

from itrplatform.arrays import Floats
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import Units

_ROUNDING = 1e-9
_DOUBTFUL_ERRORS = 2
"""How many standard errors of the arms' average differences are taken off the predictions."""
_COMPARED_UNITS, _FEWEST_FOLDS = 4_000, 5


class ArmWeights:
    """For one policy, measured on `units`."""

    def __init__(self, policy: HeldOutDecision, units: Units) -> None:
        effects = units.utility.matrix[:, 1:] - units.utility.matrix[:, :1]
        squares = units.variance_weights**2 @ (effects - units.weights @ effects / units.total) ** 2
        self._doubt = _DOUBTFUL_ERRORS * squares.mean() ** 0.5 / units.total
        by_repeat = [
            np.array([self._preferences(net[:: len(net) // _COMPARED_UNITS + 1]) for net in each.by_fold])
            for each in policy.in_every_repeat
            if each.by_fold is not None
        ]
        self._reciprocity = [_reciprocity(by_repeat, arm) for arm in range(len(units.scores.arms))]

    def gains(self, policy: HeldOutDecision) -> list[Quantity]:
        """The weighted gain over each arm, on one fold."""
        preferences, gains = self._preferences(policy.net), []
        for arm, reciprocity in enumerate(self._reciprocity):
            over_arm = policy.gamma - policy.gamma[:, [arm]]
            gain = policy.mean(np.einsum("au,ua->u", _contrast(preferences, arm), over_arm))
            terms = {replace(term, reciprocity=reciprocity): each for term, each in gain.terms.items()}
            gains.append(Quantity(gain.value, terms))
        return gains

    def _preferences(self, net: Floats) -> Floats:
        """Predicted utility, with a row for each arm, on a scale that all folds share."""
        is_open = -np.inf < net.T
        net = np.where(is_open, net.T, 0.0)
        means = net.sum(axis=1, keepdims=True) / np.maximum(is_open.sum(axis=1, keepdims=True), 1)
        if (spread := np.sqrt(np.mean(is_open * (net - means) ** 2))) <= _ROUNDING * np.abs(means).max():
            return np.zeros(net.shape)
        # Learners shrink the differences between units but not their mean, so too few fall on the rarer side.
        doubtful = min(self._doubt / np.ptp(means), 1.0) if np.ptp(means) else 0.0
        return np.asarray(is_open * (net - doubtful * means) / spread)


def _contrast(preferences: Floats, arm: int) -> Floats:
    """The weights nearest to the preferences that sum to 0, and are negative for `arm` alone.

    Arms lie on the last axis but one. The better ones count by how far they exceed a common level, which is
    the mean of them and `arm`.
    """
    own, counts = preferences[..., [arm], :], np.arange(2, preferences.shape[-2] + 1)[:, None]
    of_best = np.sort(preferences, axis=-2)[..., :0:-1, :].cumsum(axis=-2)
    weights: Floats = np.maximum(preferences - ((of_best + own) / counts).max(axis=-2, keepdims=True), 0)
    weights[..., arm, :] = 0
    weights[..., arm, :] = -weights.sum(axis=-2)
    return weights


def _reciprocity(by_repeat: list[Floats], arm: int) -> float:
    """The part of the folds' influence on each other that is mutual, and so makes their errors covary.

    A unit with no weight moves the weights of others, but nothing moves its own. The part is near 1 for a
    learner that averages neighbours, and near the share of units with a weight for one that fits a line.
    """
    mutual = bound = 0.0
    for by_fold in by_repeat:
        preferences = _changes(by_fold - by_fold.mean(axis=1, keepdims=True))
        weights = _changes(_contrast(by_fold, arm))
        mixed, pairs = weights @ preferences.T, np.triu_indices(len(weights), 1)
        mutual += (mixed * mixed.T)[pairs].sum()
        bound += ((weights @ weights.T) * (preferences @ preferences.T))[pairs].sum()
    known = bound > 0 and len(by_repeat[0]) >= _FEWEST_FOLDS
    return float(np.clip(mutual / bound, 0, 1)) if known else 1.0


def _changes(by_fold: Floats) -> Floats:
    """Uncorrelated differences between the folds' rules (Helmert's), a row each."""
    rules, earlier = by_fold.reshape(len(by_fold), -1), np.arange(1, len(by_fold))[:, None]
    return np.asarray((rules[1:] - rules.cumsum(axis=0)[:-1] / earlier) * np.sqrt(earlier / (earlier + 1)))
