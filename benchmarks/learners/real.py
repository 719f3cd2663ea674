"""`auto` on real studies. `python -m benchmarks.learners.real pensions|shuffled|verdicts [SEEDS]`

Run as a script with another release on the path, it measures that release.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import itrplatform as itr

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"


def pensions(seed):
    """The mean predicted effect of eligibility for a 401(k), in each fifth of income."""
    rows = pd.read_stata(DATA / "sipp1991.dta")
    features = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    roles = {"treatment": "e401", "control": 0, "outcome": "net_tfa", "features": features}
    policy = itr.fit(itr.Study(rows, design="observational", **roles), seed=seed, n_jobs=1)
    fifths = policy.effects(rows).iloc[:, 0].groupby(pd.qcut(rows.inc, 5, labels=False)).mean()
    return {**fifths.add_prefix("fifth "), "rises": bool((fifths.diff()[1:] > 0).all())}


def with_shuffled_arms(seed):
    rows = pd.read_csv(DATA / "hillstrom.csv.gz")
    rows["segment"] = np.random.default_rng(seed).permutation(rows.segment)
    features = ["recency", "history", "mens", "womens", "zip_code", "newbie", "channel"]
    roles = {"treatment": "segment", "control": "No E-Mail", "features": features}
    return rows, itr.Study(rows, outcome=("visit", "spend")[seed % 2], design="randomized", **roles)


def shuffled(seed):
    """With no effect: the spread of predictions over the average's error, and the share off the usual arm."""
    rows, study = with_shuffled_arms(seed)
    policy, error = (
        itr.fit(study, seed=seed, n_jobs=1),
        rows[study.spec.outcome].std() * (6 / len(rows)) ** 0.5,
    )
    others = 1 - policy.assign(rows).value_counts(normalize=True).max()
    return {"spread": policy.effects(rows).std().mean() / error, "other arms": others}


def verdicts(seed):
    verdict = itr.run(with_shuffled_arms(seed)[1], seed=seed, metrics=[], tracking=False).verdict
    return {"effects differ": verdict.effects_differ_p < 0.05, "personalize": verdict.personalize}


if __name__ == "__main__":
    measure = {each.__name__: each for each in (pensions, shuffled, verdicts)}[sys.argv[1]]
    table = pd.DataFrame(map(measure, range(int(sys.argv[2]) if sys.argv[2:] else 10)))
    print(f"{table.round(3)}\n\nMeans\n{table.mean().round(3).to_string()}")
