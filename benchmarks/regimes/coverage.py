"""How often do the intervals of regimes cover? `python -m benchmarks.regimes.coverage`

A learned regime's truth is the mean, over repetitions, of the population value of the first fold's regime.
"""

from functools import partial

import numpy as np
import pandas as pd

import itrplatform as itr
from benchmarks.regimes.repeat import evaluate, learn, repetitions
from benchmarks.regimes.worlds import chain, with_dropout
from benchmarks.speed.harness import publish

SCENARIOS = {
    "honours, 2 stages": (partial(itr.datasets.honours, 2_000), False),
    "honours, 3 stages": (partial(itr.datasets.honours, 3_000, years=3), False),
    "honours, 2 stages, dropout": (partial(itr.datasets.honours, 2_000), True),
    "chain, 2 stages, no effect": (partial(chain, 1_000, effect=0.0), False),
}
_TRUTH_EVERY = 10


def when_above_average(world):
    """Treat whenever the last result was above the mean of the first feature."""
    cut = np.mean(world.baseline(np.full((world.draws, 1), 0.5))[world.features[0]])
    lasts = (world.features[0], *world.results[:-1])
    return [lambda rows, last=last: np.array(world.arms)[(rows[last] > cut).astype(int)] for last in lasts]


def coverage(simulate, dropout, count):
    truth = simulate(0)
    rules = {"fixed": when_above_average(truth.world)}
    tables, learned_values, personalized = [], [], []
    for seed in range(count):
        findings, policies = learn(study_of(simulate, dropout, seed), rules, seed=seed)
        control = findings.table.versus.dropna().iloc[0]
        table = pd.concat(
            [findings.table.query("metric == 'pav' or versus == @control"), findings.comparisons[:1]]
        )
        tables.append(table.fillna({"versus": ""}))
        personalized.append(findings.verdict.personalize)
        if seed % _TRUTH_EVERY == 0:
            learned_values.append({name: truth.value(policy) for name, policy in policies.items()})
    value = pd.DataFrame(learned_values).mean().to_dict()
    value |= {"fixed": truth.value(rules["fixed"]), control: truth.value(truth.world.arms[0]), "": 0.0}
    for (policy, metric, versus), rows in pd.concat(tables).groupby(["policy", "metric", "versus"]):
        cell = {"policy": policy, "metric": metric, "versus": versus, "personalize": np.mean(personalized)}
        yield cell | summarize(rows, value[policy] - value[versus])


def fixed_coverage(simulate, dropout, count):
    """The fixed regime alone, as `evaluate` judges it. That is cheap, so it is repeated more often."""
    truth = simulate(0)
    rules = {"fixed": when_above_average(truth.world)}
    rows = pd.concat(evaluate(study_of(simulate, dropout, seed), rules, seed=seed) for seed in range(count))
    return {"policy": "fixed, alone", "metric": "pav"} | summarize(rows, truth.value(rules["fixed"]))


def study_of(simulate, dropout, seed):
    return with_dropout(simulate(seed), seed) if dropout else simulate(seed).study()


def summarize(rows, true):
    rows = rows.dropna(subset="std_error")
    return {
        "intervals": len(rows),
        "coverage": ((rows.ci_low <= true) & (true <= rows.ci_high)).mean(),
        "bias_in_errors": (rows.estimate.mean() - true) / rows.estimate.std(),
        "variance_ratio": (rows.std_error**2).mean() / rows.estimate.var(),
    }


if __name__ == "__main__":
    count = repetitions(1000)
    rows = [{"scenario": name} | row for name, each in SCENARIOS.items() for row in coverage(*each, count)]
    first = next(iter(SCENARIOS))
    publish("regime_coverage", [*rows, {"scenario": first} | fixed_coverage(*SCENARIOS[first], 5 * count)])
