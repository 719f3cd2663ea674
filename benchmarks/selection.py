"""Measure the coverage and bias of the recommended arm's gain. `python -m benchmarks.selection`

Each study is a readout with 400 units in each arm and a variance of 1, so a gain's standard error is 0.07.
The unadjusted columns describe the recommended arm's own `ate` row.
"""

from itertools import product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import itrplatform as itr
from benchmarks.speed.harness import publish

STUDY_COUNT = 1000
UNITS_PER_ARM = 400
ARM_COUNTS = (2, 8, 20)
EFFECTS = {
    "equal arms": lambda rng, count: np.full(count, 0.07),
    "random arms": lambda rng, count: rng.normal(0.05, 0.08, count),
    "one good arm": lambda rng, count: np.append(np.zeros(count - 1), 0.2),
}


def simulate_study(scenario, arm_count, seed):
    """Return the recommended action's true gain, and its adjusted and unadjusted estimates."""
    rng = np.random.default_rng([23, arm_count, seed])
    effects = np.append(0.0, EFFECTS[scenario](rng, arm_count - 1))
    arm = rng.permutation(UNITS_PER_ARM * arm_count) % arm_count
    frame = pd.DataFrame({"arm": arm, "y": effects[arm] + rng.normal(size=len(arm))})
    study = itr.Study(frame, treatment="arm", control=0, outcome="y", features=[], design="randomized")
    result = itr.evaluate(study, metrics=[], tracking=False, n_jobs=1)
    recommendation = result.recommendation
    truth = effects[recommendation.arm]
    record = {
        "recommends_arm": recommendation.action == "one_arm",
        "is_covered": recommendation.ci_low <= truth <= recommendation.ci_high,
        "error": recommendation.gain - truth,
    }
    if record["recommends_arm"]:
        table = result.table()
        (row,) = table[(table.metric == "ate") & (table.arm == recommendation.arm)].itertuples()
        record["is_covered_unadjusted"] = float(row.ci_low <= truth <= row.ci_high)
        record["unadjusted_error"] = row.estimate - truth
    return record


def measure_scenario(scenario, arm_count):
    studies = pd.DataFrame(simulate_study(scenario, arm_count, seed) for seed in range(STUDY_COUNT))
    recommending = studies[studies.recommends_arm]
    return {
        "scenario": scenario,
        "arms": arm_count,
        "studies": len(studies),
        "recommending": len(recommending),
        "coverage": studies.is_covered.mean(),
        "coverage_if_recommending": recommending.is_covered.mean(),
        "unadjusted_coverage_if_recommending": recommending.is_covered_unadjusted.mean(),
        "overstatement": recommending.error.mean(),
        "unadjusted_overstatement": recommending.unadjusted_error.mean(),
    }


if __name__ == "__main__":
    cases = product(EFFECTS, ARM_COUNTS)
    publish("selection", Parallel(-1)(delayed(measure_scenario)(*case) for case in cases))
