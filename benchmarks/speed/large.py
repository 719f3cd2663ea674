"""The default `itr.run` on long and on wide tables: python -m benchmarks.speed.large"""

import numpy as np
import pandas as pd

import itrplatform as itr
from benchmarks.speed.harness import FEATURES, measure, publish, simulate, study

SHAPES = ((10_000_000, 20), (25_000, 200), (25_000, 2_000))


def default_run(rows, width):
    frame, names = simulate(rows), [f"z{at}" for at in range(width - len(FEATURES))]
    if names:
        noise = np.random.default_rng(1).normal(size=(rows, len(names)))
        frame = pd.concat([frame, pd.DataFrame(noise, columns=names, copy=False)], axis=1)
    return lambda: itr.run(study(frame, features=FEATURES + names), tracking=False)


def main():
    runs = []
    for rows, width in SHAPES:
        run, table_mb = measure(default_run, rows, width), rows * (width + 2) * 8 / 2**20
        runs.append({"rows": rows, "features": width, **run, "peak_over_table": run["peak_mb"] / table_mb})
    publish("large", runs)


if __name__ == "__main__":
    main()
