"""How often the verdict and the tests fire. Run with `python -m benchmarks.coverage.verdicts`."""

import numpy as np
import pandas as pd

from benchmarks.coverage import RESULTS
from benchmarks.coverage.parts import LEARNERS, Ridge, Tree
from benchmarks.coverage.repeat import cross_validate, findings_of, true_values
from benchmarks.coverage.worlds import World

SIX = LEARNERS | {"one feature": Ridge(columns=(0,)), "others": Ridge(columns=(1, 2)), "stump": Tree(depth=2)}
TESTS = ("heterogeneity", "rank_consistency")
NULL, NULL_SEED, NULL_REPETITIONS = World(500, 0.0, 0.0), 101, 1000
"""With no average effect either, no arm is easier to beat than the other."""
SIGNAL, SIGNAL_SEED, SIGNAL_REPETITIONS = World(1000, 0.46, 0.0), 102, 400
"""The best rule gains 0.46 * 0.4, which is four times the standard error of sqrt(2 / 1000)."""


def without_heterogeneity(number):
    (*learned, fixed), _ = cross_validate(NULL, np.random.default_rng([NULL_SEED, number]), SIX, fixed=True)
    found = findings_of(learned, TESTS, [0.2])
    fired = {
        "verdict": found.verdict.personalize,
        "verdict at budget 0.2": found.verdict.by_budget[0].personalize,
    }
    tables = [("influence", found.table)] + [
        (inference, findings_of(own, TESTS, inference=inference).table)
        for inference, own in (("influence", [fixed]), ("neyman", [fixed, learned[0]]))
    ]
    for inference, table in tables:
        fired |= {
            f"{row.metric}, {row.policy}, {inference}": row.p_value < 0.05 for row in table.itertuples()
        }
    return fired


def with_a_gain(number):
    rng = np.random.default_rng([SIGNAL_SEED, number])
    policies, learned = cross_validate(SIGNAL, rng, SIX)
    found = findings_of(policies, ["gain"])
    best = found.table[found.table.policy == "one feature"].iloc[0]
    truth = true_values(SIGNAL, rng, {"best": learned["one feature"]})["best", "gain", None, 0]
    return found.verdict.personalize, truth, best.estimate, best.std_error


def main():
    size = pd.DataFrame(map(without_heterogeneity, range(NULL_REPETITIONS))).mean().add_prefix("null: ")
    fired, truth, estimate, error = np.array(list(map(with_a_gain, range(SIGNAL_REPETITIONS)))).T
    power = {
        "signal: verdict": fired.mean(),
        "signal: true gain in actual standard errors": truth.mean() / estimate.std(),
        "signal: true gain in reported standard errors": truth.mean() / error.mean(),
    }
    figures = pd.concat([size, pd.Series(power)]).round(4).rename("value").rename_axis("figure")
    figures.to_csv(RESULTS / "verdicts.csv")
    print(figures.to_string())


if __name__ == "__main__":
    main()
