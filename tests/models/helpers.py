import numpy as np

import itrplatform as itr


def model_of(spec):
    return itr.default_registry().resolve(itr.Model, spec)


def examples_of(values, target, weights=None, clusters=None, categories=()):
    kinds = ("category" if at in categories else "number" for at in range(values.shape[1]))
    columns = tuple(itr.Column(name=f"x{at}", kind=kind) for at, kind in enumerate(kinds))
    weights = np.broadcast_to(1.0, len(target)) if weights is None else weights
    return itr.Examples(itr.Features(values, columns), target, weights, clusters)


def rmse(predicted, truth):
    return np.sqrt(np.mean((predicted - truth) ** 2))
