"""The doubly robust recursion against plain weighting, and foresight against greed, on `honours`.

`python -m benchmarks.regimes.efficiency`
"""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import itrplatform as itr
from benchmarks.regimes.coverage import when_above_average
from benchmarks.regimes.repeat import repetitions, values
from benchmarks.speed.harness import publish


def plain_weighting(frame, world, rule):
    """Pham's estimate: the mean of the outcome over the chance of following the rule, by logistic models."""
    weights, history = 1.0, frame[list(world.features)]
    for treatment, result, step in zip(world.treatments, world.results, rule, strict=True):
        treated, standard = frame[treatment] == world.arms[1], (history - history.mean()) / history.std()
        chance = LogisticRegression().fit(standard, treated).predict_proba(standard)[:, 1]
        followed = frame[treatment] == (step(frame) if callable(step) else step)
        weights *= followed / np.where(treated, chance, 1 - chance)
        history = history.assign(**{treatment: treated, result: frame[result]})
    return (weights * frame[world.results[-1]]).mean()


def variances(count, n=2_000):
    """`method="weighting"` improves on plain weighting already, by centring the outcome."""
    world = itr.datasets.honours(1).world
    rules = {"reactive": when_above_average(world)} | {f"always {arm}": [arm, arm] for arm in world.arms}
    estimates = {"doubly_robust": [], "weighting": [], "plain": []}
    for seed in range(count):
        school = itr.datasets.honours(n, seed)
        for method in ("doubly_robust", "weighting"):
            estimates[method].append(values(school.study(), rules, method=method))
        estimates["plain"].append(
            {name: plain_weighting(school.frame, world, each) for name, each in rules.items()}
        )
    table = pd.DataFrame({method: pd.DataFrame(rows).var() for method, rows in estimates.items()})
    return table.assign(
        over_plain=table.doubly_robust / table.plain, over_centred=table.doubly_robust / table.weighting
    ).rename_axis("regime")


def foresight(seed, n=10_000, **options):
    """The greedy rule picks each year's class for that year's score."""
    school, first_year = itr.datasets.honours(n, seed), itr.datasets.honours(n, seed, years=1)
    regime = itr.fit(school.study(), seed=seed, **options)
    myopic = itr.fit(school.study(stages=None, **first_year.options), seed=seed, **options)
    best = school.outcomes().idxmax(axis=1)
    for name, first in (("backward induction", regime), ("greedy", myopic)):
        chosen = first.assign(school.frame)
        yield {
            "rule": name,
            "value": school.value([first, regime]),
            "best_value": school.best_value(),
            "found": (chosen[best == "honours"] == "honours").mean(),
        }


if __name__ == "__main__":
    publish("regime_variance", variances(repetitions(300)).reset_index())
    rows = pd.DataFrame(row for seed in range(3) for row in foresight(seed))
    publish("regime_foresight", rows.groupby("rule", as_index=False).mean())
