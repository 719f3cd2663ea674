"""A confounded study of any length in which linear outcome models and logistic propensities are right."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri

import itrplatform as itr
from itrplatform.datasets.world import World, two_arms


@dataclass
class _Chain(World):
    effect: float

    title = "Linear chain"
    features = ("y0", "x")
    design = "observational"

    def baseline(self, uniform):
        return super().baseline(ndtri(uniform))

    def chances(self, stage, units):
        return two_arms(expit(0.6 * units[f"y{stage}"] + 0.3 * units["x"]))

    def mean(self, stage, units):
        last, treated = units[f"y{stage}"], units[self.treatments[stage]]
        return 0.6 * last + 0.5 * units["x"] + self.effect * treated * (0.3 + 0.3 * last - 0.5 * units["x"])


def chain(n, seed, stages=2, effect=1.0):
    world = _Chain(effect)
    world.treatments = tuple(f"w{stage}" for stage in range(stages))
    world.results = tuple(f"y{stage + 1}" for stage in range(stages))
    return itr.datasets.Simulation.draw(world, n, seed)


def with_dropout(simulation, seed):
    """Honours pupils leave during the first year if they attend little, and after it if they scored low."""
    frame, rng = simulation.frame, np.random.default_rng([seed, 1])
    vanish = rng.random(len(frame)) < expit(-2.5 - 10 * (frame.attendance - 0.9))
    leave = vanish | (rng.random(len(frame)) < expit(-1.5 - 0.08 * (frame.score_1 - 70)))
    frame = frame.assign(
        score_1=frame.score_1.mask(vanish),
        class_2=frame.class_2.mask(leave),
        score_2=frame.score_2.mask(leave),
    )
    return itr.Study(frame, **simulation.options, missing="weight")
