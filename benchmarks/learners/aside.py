"""The studies that were set aside before tuning. `python -m benchmarks.learners.aside RELEASE_FOLDER`

`auto` meets the release's on every seed. The peers take minutes, and run on the first seed of the smaller
studies. All are timed in this run, in processor seconds of one thread.
"""

import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.guards import DATA
from benchmarks.learners import families, methods
from benchmarks.learners.scoring import REGRET_FLOOR, score
from benchmarks.learners.studies import CASES
from benchmarks.speed.harness import publish

MOST_ROWS_FOR_PEERS = 15_000
PEERS = {"grf": methods.grf, "bcf": methods.bcf, "econml_forest": methods.PEERS["econml_forest"]}


def fits(release):
    ours = {"auto": partial(methods.ours, "auto"), "release": partial(methods.released, release)}
    for name in (", ".join(recipe[:3]) for recipe in families.SET_ASIDE):
        case = CASES[name]
        for seed in range(case.seeds):
            train, test = case.draw(seed, DATA)
            for method, fit in (
                ours | (PEERS if not seed and len(train.effect) <= MOST_ROWS_FOR_PEERS else {})
            ).items():
                estimated, seconds = fit(train, test, case.randomized, seed)
                found = score(estimated, test)
                regret = found["lost"] / found["attainable"]
                yield {"study": name, "seed": seed, "method": method, "regret": regret, "rmse": found["rmse"],
                       "seconds": seconds}  # fmt: skip


def geometric_means(table):
    by_study = table.groupby(["method", "study"])[["regret", "rmse", "seconds"]].mean()
    return np.exp(
        np.log(by_study.assign(regret=by_study.regret + REGRET_FLOOR)).groupby("method").mean()
    ).round(3)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        table = publish("learners_aside", fits(Path(sys.argv[1]).resolve()))
    print(geometric_means(table[~table.method.isin(list(PEERS))]))
    print(geometric_means(table[table.groupby(["study", "seed"]).method.transform("size") > 2]))
