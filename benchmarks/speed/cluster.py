"""100 million rows on two workers of 2 GB each: python -m benchmarks.speed.cluster [PARTITIONS]

A score and a saved policy are evaluated on a folder of partitions of a million rows. Two of the partitions
are then evaluated both ways, on the workers and in memory, with the same outcome model.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import itrplatform as itr
from benchmarks.speed.harness import publish

FEATURES = ["x0", "x1", "x2", "x3"]
ROLES = {"treatment": "t", "control": 0, "outcome": "y", "features": FEATURES, "design": "randomized"}


class KnownMean(itr.Model):
    def fit(self, examples, seed):
        return self

    def predict(self, values):
        return values[:, 2]


def simulate(seed, rows=1_000_000):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.standard_normal((rows, len(FEATURES)), np.float32), columns=FEATURES)
    frame["t"] = rng.integers(2, size=rows, dtype=np.int8)
    return frame.assign(y=frame.x2 + frame.t * frame.x0 / 2 + rng.standard_normal(rows, np.float32))


def write(folder, partitions):
    folder.mkdir()
    for number in range(partitions):
        simulate(number).to_parquet(folder / f"{number:04}.parquet", use_dictionary=False)
    return folder


def peak_mb():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def largest_gaps(summed, in_memory):
    keys = ["policy", "metric", "arm", "budget", "versus", "group"]
    first, second = (
        each.table().astype(dict.fromkeys(keys, str)).set_index(keys) for each in (summed, in_memory)
    )
    gaps = (first[["estimate", "std_error"]] - second[["estimate", "std_error"]]).div(
        second.std_error, axis=0
    )
    return gaps.abs().max().add_suffix("_gap_in_errors").to_dict()


def main(partitions=100):
    policy = itr.fit(itr.Study(simulate(10**6, 20_000), **ROLES))
    options = {"scores": {"score": "x0", "policy": policy}, "budgets": [0.2], "tracking": False}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="2GB", **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        large, small = write(Path(scratch, "large"), int(partitions)), write(Path(scratch, "small"), 2)
        start = time.perf_counter()
        result = itr.evaluate(itr.Study(large, **ROLES), scheduler=client, **options)
        figures = {
            "rows": result.about["held_out"],
            "seconds": time.perf_counter() - start,
            "worker_peak_mb": max(client.run(peak_mb).values()),
            "client_peak_mb": peak_mb(),
        }
        print(result, f"\nThe score's true gain over either arm is {0.5 / np.sqrt(2 * np.pi):.5f}.")
        summed, in_memory = (
            itr.evaluate(itr.Study(small, **ROLES), scheduler=scheduler, outcome_model=KnownMean(), **options)
            for scheduler in (client, None)
        )
    publish("cluster", [figures | largest_gaps(summed, in_memory)])


if __name__ == "__main__":
    main(*sys.argv[1:])
