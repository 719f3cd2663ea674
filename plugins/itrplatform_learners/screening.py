"""Choosing a few features by how much fitted models lean on them."""

import numpy as np

from itrplatform import Features, Floats, Ints, Predictor, features_read

_PROBED_ROWS = 200
_FEWEST, _MOST, _SMALLEST_USAGE = 2, 8, 0.02


def usage(predictor: Predictor, features: Features) -> Floats:
    """How much shuffling each column changes the predictions, as a share of the most that one does."""
    values = features.values[:: len(features) // _PROBED_ROWS + 1]
    predicted, shuffled, change = predictor.predict(values), values.copy(), np.zeros(values.shape[1])
    for column in np.flatnonzero(features_read(len(change), predictor)):
        shuffled[:, column] = np.roll(values[:, column], 1)
        change[column] = np.mean((predictor.predict(shuffled) - predicted) ** 2)
        shuffled[:, column] = values[:, column]
    return change / change.max() if change.any() else change


def most_used(usages: Floats) -> Ints:
    ranked = np.argsort(-usages, kind="stable")[:_MOST]
    return np.sort(ranked[: max(_FEWEST, np.count_nonzero(usages > _SMALLEST_USAGE * usages.max()))])
