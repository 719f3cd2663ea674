"""Pham's table: RMSE against the true effect, on 5,000 new units after training on 50,000.

`python -m benchmarks.regimes.pham`. T=0 is the effect of w0 on y1, and T=1 that of w1 on y2. The paper has no
row for w0 on y2. A fit of T=1 is one of the whole regime: both stages, with their nuisance models.
"""

import time

import numpy as np
import pandas as pd

import itrplatform as itr
from benchmarks.regimes.repeat import repetitions
from benchmarks.speed.harness import publish

LEARNERS = {
    "linear": {"learner": {"name": "transformed_outcome", "model": "linear"}, "method": "weighting"},
    "mlp": {"learner": {"name": "transformed_outcome", "model": "mlp"}, "method": "weighting"},
    "auto": {},
}
ROWS = {1: {0: "T=0"}, 2: {1: "T=1", 0: "w0 on y2"}}


def errors(name, seed, n=50_000):
    for stages, rows in ROWS.items():
        training, test = (
            itr.datasets.pham(n, seed, stages=stages),
            itr.datasets.pham(5_000, 100 + seed, stages=stages),
        )
        study, start = training.study(), time.process_time()
        policy = itr.fit(study, seed=seed, n_jobs=1, **LEARNERS[name])
        seconds = time.process_time() - start
        for stage, row in rows.items():
            error = policy.effects(test.frame, stage=stage) - test.effects(stage=stage)
            yield {"model": name, "row": row, "rmse": np.sqrt((error**2).mean(axis=None)), "seconds": seconds}


if __name__ == "__main__":
    runs = pd.DataFrame(
        row for seed in range(repetitions(5)) for name in LEARNERS for row in errors(name, seed)
    )
    summary = runs.groupby(["model", "row"], sort=False, as_index=False).agg(
        rmse=("rmse", "mean"), worst=("rmse", "max"), cpu_seconds=("seconds", "mean")
    )
    publish("pham", summary)
