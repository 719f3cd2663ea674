"""Run every scenario. `python -m benchmarks.combinations`

A scenario with a cell that misses its target continues to `--rerun-studies`.
"""

import argparse

import pandas as pd
from joblib import Parallel, delayed

from benchmarks.combinations.runner import run_studies, summarize_studies
from benchmarks.combinations.scenarios import SWITCHES, list_scenarios
from benchmarks.speed.harness import publish

MIN_COVERAGE = 0.93
MAX_FALSE_RECOMMENDATIONS = 0.07


def is_on_target(cells):
    is_interval = cells.z_mean.notna()
    is_false_rate = cells.quantity == "false recommendation"
    return (cells.rate[is_interval] >= MIN_COVERAGE).all() and (
        cells.rate[is_false_rate] <= MAX_FALSE_RECOMMENDATIONS
    ).all()


def measure_scenario(switches, study_count, rerun_study_count):
    studies = run_studies(switches, range(study_count))
    if rerun_study_count > study_count and not is_on_target(summarize_studies(studies)):
        studies = pd.concat([studies, run_studies(switches, range(study_count, rerun_study_count))])
    cells = summarize_studies(studies)
    cells.insert(0, "scenario", " ".join(each for each in SWITCHES if each in switches))
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--rerun-studies", type=int, default=2000)
    arguments = parser.parse_args()
    tasks = (
        delayed(measure_scenario)(each, arguments.studies, arguments.rerun_studies)
        for each in list_scenarios()
    )
    publish("combinations", pd.concat(Parallel(-1, verbose=10)(tasks)))


if __name__ == "__main__":
    main()
