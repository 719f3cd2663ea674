"""Run random combinations, allowed or not, on small studies. Any error but `ItrError` is a failure.

python -m benchmarks.combinations.fuzz
"""

import argparse
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
from joblib import Parallel, delayed

import itrplatform as itr
from benchmarks.combinations.process import Process
from benchmarks.combinations.runner import LEARNER, get_options
from benchmarks.combinations.scenarios import ALTERNATIVES, SWITCHES

JOB_OPTIONS = [
    {"folds": 2},
    {"folds": 3, "method": "weighting"},
    {"test": 0.5},
    {"train_rows": 200},
    {"folds": 2, "segments": ["x"], "projection": ["z"]},
    {"folds": 2, "baselines": {"logged": "arm"}, "gate": True},
]


def try_combination(seed):
    """Return "result", "rejected", or the traceback of an unexpected error."""
    rng = np.random.default_rng(seed)
    switches = set(map(str, rng.choice(list(SWITCHES), rng.integers(2, 8), replace=False)))
    for group in ALTERNATIVES:
        switches -= set(sorted(switches & group)[1:])
    process = Process(frozenset(switches), bool(rng.integers(2)), int(rng.choice([300, 600])))
    options = get_options(process) | {"tracking": False}
    if "caps" in process:
        options["budgets"] = {"share": {1: 0.2}}
    elif "budget" in process:
        options["budgets"] = (
            {"spend": process.unit_count * rng.uniform(0.05, 0.3)} if process.has_costs else 0.3
        )
    try:
        with warnings.catch_warnings(action="ignore", category=itr.ItrWarning):
            study = process.draw_study(rng)
            if rng.random() < 0.3:
                result = itr.evaluate(study, **options)
            else:
                result = itr.run(study, LEARNER, repeats=1, **options, **rng.choice(JOB_OPTIONS))
            result.report()
            result.policy().assign(study.frame, explore=0.05)
    except itr.ItrError:
        return "rejected"
    except Exception:
        return f"Seed {seed}, {sorted(switches)}: {traceback.format_exc(limit=-3)}"
    return "result"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--combinations", type=int, default=1000)
    seeds = range(parser.parse_args().combinations)
    counts = Counter(Parallel(-1)(map(delayed(try_combination), seeds)))
    for outcome, count in counts.most_common():
        print(count, outcome)
    return 1 if counts.keys() - {"result", "rejected"} else 0


if __name__ == "__main__":
    sys.exit(main())
