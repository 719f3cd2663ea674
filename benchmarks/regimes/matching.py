"""10,000 draws matched against 1 million rows of 10 features. `python -m benchmarks.regimes.matching`"""

import numpy as np

import itrplatform as itr
from benchmarks.speed.harness import measure, publish
from itrplatform.evaluation.matching import Matcher
from itrplatform.scores.scores import ObservedStage


def scores_of(features, arm, folds=0, followed=1.0, seed=0):
    """Two arms, and only what matching reads."""
    units = len(arm)
    by_unit, by_arm = np.broadcast_to(1.0, units), np.broadcast_to(0.5, (units, 2))
    stage = ObservedStage((0, 1), arm, features, features, by_arm, by_unit * followed)
    allowed, folds = np.broadcast_to(True, by_arm.shape), np.broadcast_to(folds, units)
    return itr.Scores(
        (0, 1), by_arm, by_unit, by_arm, allowed, by_unit, None, folds, arm[:0], (stage,), seed=seed
    )


def prepare(kind, candidates=1_000_000, draws=10_000):
    rng, shape = np.random.default_rng(0), (candidates + draws, 10)
    simulate = {
        "normal": rng.standard_normal,
        "uniform": rng.random,
        "tied": lambda size: rng.integers(3, size=size),
    }
    columns = tuple(itr.Column(name=f"x{number}") for number in range(10))
    features = itr.Features(np.asarray(simulate[kind](shape), float), columns)
    matcher = Matcher(scores_of(features, (np.arange(shape[0]) < draws).astype(int)), 0, draws)
    return lambda: matcher.between(1, 0)


if __name__ == "__main__":
    publish(
        "matching", [{"features": kind} | measure(prepare, kind) for kind in ("normal", "uniform", "tied")]
    )
