"""Is a regime's value unbiased when one kind of model is wrong? `python -m benchmarks.regimes.robustness`"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

import itrplatform as itr
from benchmarks.coverage.parts import LeastSquares, Logistic
from benchmarks.regimes.repeat import repetitions, values
from benchmarks.regimes.worlds import chain
from benchmarks.speed.harness import publish


@dataclass(frozen=True)
class _Constant:
    mean: float

    def predict(self, values):
        return np.full(len(values), self.mean)


class Blind(itr.Model):
    def fit(self, examples, seed):
        return _Constant(examples.target.mean())


class Coin(itr.PropensityModel):
    def probabilities(self, training, new, seed):
        return np.full(new.design.shape, 0.5)


MODELS = {
    "both right": {"outcome_model": LeastSquares(), "propensity": Logistic()},
    "propensity wrong": {"outcome_model": LeastSquares(), "propensity": Coin()},
    "outcome wrong": {"outcome_model": Blind(), "propensity": Logistic()},
    "both wrong": {"outcome_model": Blind(), "propensity": Coin()},
}


def biases(stages, count, n=5_000):
    """The regime treats throughout, for which the chain's outcome models are exactly linear."""
    true, errors = chain(n, 0, stages).value(1), {name: [] for name in MODELS}
    for seed in range(count):
        study = chain(n, seed, stages).study()
        for name, models in MODELS.items():
            errors[name].append(values(study, {"always": [1] * stages}, seed=seed, **models).item() - true)
    return (
        pd.DataFrame(errors).agg(["mean", "sem", "std"]).T.set_axis(["bias", "bias_error", "spread"], axis=1)
    )


if __name__ == "__main__":
    count = repetitions(100)
    tables = {stages: biases(stages, count) for stages in (2, 3)}
    publish(
        "regime_robustness",
        [
            {"stages": stages, "models": name, **tables[stages].loc[name]}
            for stages, name in product(tables, MODELS)
        ],
    )
