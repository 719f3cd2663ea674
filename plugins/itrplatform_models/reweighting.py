"""Finding the options that make a classifier's probabilities differ from the frequencies in its data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_WEIGHTS = ("class_weight", "class_weights", "auto_class_weights")
# The options of scikit-learn, LightGBM, XGBoost and imbalanced-learn, each with its harmless value.
_HARMLESS = {
    "is_unbalance": False,
    "unbalance": False,
    "unbalanced_sets": False,
    "scale_pos_weight": 1,
    "pos_bagging_fraction": 1,
    "neg_bagging_fraction": 1,
    "fit_prior": True,
    "priors": None,
    "class_prior": None,
    "sampling_strategy": None,
}


def reweighting(estimator: Any) -> Iterator[str]:
    """The options that reweigh the classes, in the estimator or in any part that gives its predictions."""
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.ensemble import StackingClassifier
    from sklearn.pipeline import Pipeline

    if isinstance(estimator, list | tuple):
        for part in estimator:
            yield from reweighting(part)
    elif isinstance(estimator, Pipeline):
        samplers = [step for _, step in estimator.steps if hasattr(step, "fit_resample")]
        yield from reweighting([*samplers, estimator.steps[-1][1]])
    elif isinstance(estimator, StackingClassifier):
        yield from reweighting(estimator.final_estimator)
    elif hasattr(estimator, "get_params") and not isinstance(estimator, type | CalibratedClassifierCV):
        for option, value in _settings(estimator):
            if _reweighs(option.rpartition("__")[2], value):
                yield f"{option}={value!r:.40}"
            yield from reweighting(value)


def _settings(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Each option with its value and, for a search, with each value that may be tried."""
    options = estimator.get_params(deep=False)
    yield from options.items()
    grids = options.get("param_grid") or options.get("param_distributions") or []
    for grid in [grids] if isinstance(grids, Mapping) else grids:
        for option, values in grid.items():
            yield from ((option, value) for value in (values if np.iterable(values) else [values]))


def _reweighs(option: str, value: Any) -> bool:
    if value is None:
        return False
    if option in _WEIGHTS:
        # A class that is not listed has a weight of 1.
        weights = [value.get(0, 1), value.get(1, 1)] if isinstance(value, Mapping) else value
        return not isinstance(weights, list | tuple) or any(each != weights[0] for each in weights)
    return option in _HARMLESS and not np.array_equal(value, _HARMLESS[option])  # type: ignore[arg-type]
