"""Net gains under which a budget solver assigns one arm to every unit, in the order of a ranking."""

import numpy as np

from itrplatform.arrays import Flags, Floats


def to_constant_gains(net: Floats, arm: int, allowed: Flags) -> Floats:
    """Return net gains that assign `arm` wherever it is `allowed`, and rank the units as `net` does.

    Budget solvers skip steps without a positive gain, so a predicted loss is mapped to a tiny positive value
    that decreases with the loss. Stored thresholds are on this scale, so the mapping is part of the format.
    """
    predicted = net[:, arm]
    mapped_loss = np.maximum(1e-100 / (1e-50 - np.minimum(predicted, 0)), 1e-300)
    gains = np.full(net.shape, -np.inf)
    gains[:, arm] = np.where(allowed[:, arm], np.where(predicted > 0, predicted, mapped_loss), -np.inf)
    gains[:, 0] = 0.0
    return gains
