"""Do planned experiments have their power? `python -m benchmarks.decision.planning`

A pilot learns a policy and plans an experiment for it, which is then run. One plan is for the gain that the
pilot estimated, and one for the policy's true gain.
"""

import numpy as np
from joblib import Parallel, delayed

import itrplatform as itr
from benchmarks.decision.studies import POPULATION, UNITS, generator, population, run, trial, true_gains
from benchmarks.speed.harness import publish

PILOTS = 200
SHAPES = ("line", "tanh", "three arms")
_MOST_UNITS = 100_000
"""A larger experiment is not run. It is counted apart."""


def shown(shape, number):
    rng = generator(shape, number)
    pilot, (refitted, *_) = run(trial(shape, rng, UNITS), "linear", metrics=[])
    gain = true_gains(refitted, *population(shape, rng, 5 * POPULATION))[:-1].min()
    if pilot.verdict.withheld or gain <= 0:
        return np.nan, np.nan

    def experiment(plan):
        if plan.units > _MOST_UNITS:
            return np.nan
        rules = {"planned": pilot.policy(pilot.verdict.policy)}
        quick = {"outcome_model": "linear", "metrics": [], "tracking": False, "n_jobs": 1}
        return itr.evaluate(trial(shape, rng, plan.units), rules=rules, **quick).verdict.personalize

    return experiment(pilot.plan()), experiment(pilot.plan(gain=gain))


def power(shape):
    found = np.array(Parallel(-1)(delayed(shown)(shape, number) for number in range(PILOTS)), float)
    for gain, own in zip(("estimated", "true"), found.T, strict=True):
        yield {"shape": shape, "gain": gain, "experiments": np.isfinite(own).sum(), "power": np.nanmean(own)}


if __name__ == "__main__":
    publish("planning", [row for shape in SHAPES for row in power(shape)])
