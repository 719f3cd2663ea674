"""Simulated trials with known effects, and what a rule is truly worth in them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import itrplatform as itr
from benchmarks.coverage.parts import Tree

UNITS, FEATURES, POPULATION = 2000, 10, 20_000
LEARNERS = {
    "auto": ("auto", None),
    "linear": ({"name": "dr", "model": "linear"}, "linear"),
    "transformed": ({"name": "transformed_outcome", "model": "linear"}, "linear"),
    "tree": (Tree(), "linear"),
}
"""Each with its outcome model; None is the default."""
SHAPES = {
    "no effect": lambda x: [0 * x[0]],
    "constant": lambda x: [0.3 + 0 * x[0]],
    "half gain": lambda x: [0.6 * (x[0] > 0)],
    "line": lambda x: [0.1 + 0.25 * x[0]],
    "step": lambda x: [np.where(x[0] > -0.5, 0.3, -0.35)],
    "tanh": lambda x: [0.3 * np.tanh(x[0] - x[2])],
    "dense": lambda x: [0.05 + 0.1 * x[:6].sum(axis=0)],
    "three arms": lambda x: [0.1 + 0.25 * x[0], 0.1 - 0.2 * x[2]],
    "rare outcome": lambda x: [0.2 + 1.2 * x[0]],
    "three useless arms": lambda x: [0 * x[0]] * 3,
    "kink": lambda x: [0.35 - 0.7 * np.maximum(x[3], 0)],
    "four arms": lambda x: [0.3 * x[0], 0.1 - 0.1 * x[0], 0.15 * (x[2] + x[3])],
}
"""Each arm's effect. "constant" is the null of effects differing, and "half gain" the hardest of the rest."""


class Recording(itr.Learner):
    """Keeps the rules that another learner fits, so that their true worth can be found."""

    learner: Any
    keep: Any

    def fit(self, decision, seed):
        self.keep(rule := self.learner.fit(decision, seed))
        return rule


def population(shape, rng, units):
    """Features, and each unit's expected outcome under each arm."""
    x = rng.standard_normal((FEATURES, units))
    expected = np.column_stack([x[1], *(x[1] + effect for effect in SHAPES[shape](x))])
    return x.T, expit(expected - 3.3) if shape == "rare outcome" else expected


def trial(shape, rng, units, **options):
    x, expected = population(shape, rng, units)
    arm = rng.permutation(units) % expected.shape[1]
    mean = expected[np.arange(units), arm]
    y = rng.random(units) < mean if shape == "rare outcome" else mean + rng.standard_normal(units)
    frame = pd.DataFrame(x).add_prefix("x")
    roles = {"treatment": "arm", "control": 0, "outcome": "y", "features": list(frame)}
    return itr.Study(frame.assign(arm=arm, y=y), design="randomized", **roles | options)


def run(study, name, **options):
    """The result; and the learner's rules, the refitted one first."""
    (learner, outcome_model), rules = LEARNERS[name], []
    recording = Recording(learner=itr.default_registry().resolve(itr.Learner, learner), keep=rules.append)
    settings = {"metrics": ["pape"], "outcome_model": outcome_model, "tracking": False, "n_jobs": 1}
    with warnings.catch_warnings(action="ignore"):
        return itr.run(study, recording, **settings | options), rules


def generator(shape, number):
    return np.random.default_rng([list(SHAPES).index(shape), number])


def true_gains(rule, x, expected):
    """Over each arm for all, and then over giving as many units the same arms at random."""
    arm = np.insert(np.reshape(rule.effects(x), (len(x), -1)), 0, 0, axis=1).argmax(axis=1)
    value, means = expected[np.arange(len(x)), arm].mean(), expected.mean(axis=0)
    return np.append(value - means, value - means[arm].mean())
