"""Partition by partition, against all rows at once."""

import operator
import pickle
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest

import itrplatform as itr
from itrplatform.evaluation.assess import assess
from itrplatform.pipeline.partitioned.sums import Binning, StandInMeasurer
from tests.inference.builders import findings, policy, resolve, rows_of, simulate

LABELS = ["policy", "metric", "outcome", "arm", "budget", "versus", "group"]

SUMMARIZED = [metric for metric in resolve() if metric.supports_summaries]


def held_out(trial, rules, rows):
    part, own = rows_of(trial, rules, rows)
    units = itr.Units(part)
    return [each.on(units) for each in own]


def plan_for(trial, rules, budgets=(), metrics=None):
    sample = held_out(trial, rules, slice(None, None, 10))
    return Binning.of(
        sample, metrics or SUMMARIZED, list(map(itr.Budget.of, budgets)), len(trial.gamma), len(trial.gamma)
    )


def by_partitions(trial, rules, budgets):
    binning = pickle.loads(pickle.dumps(plan_for(trial, rules, budgets)))
    parts = np.split(np.argsort(rules[0].net[:, 1]), [1, len(trial.gamma) // 3])
    sums = reduce(operator.add, (binning.sum(held_out(trial, rules, part)) for part in parts))
    measurer, named = StandInMeasurer(binning, sums, sums.rows), held_out(trial, rules, slice(20))
    return assess(measurer, named, SUMMARIZED, list(map(itr.Budget.of, budgets)))


@pytest.mark.parametrize(
    ("arms", "awkward", "budgets"),
    [(2, False, [0.02, 0.95]), (2, True, [{"spend": 4000}, {"count": 9000}]), (3, True, [0.2])],
)
def test_estimates_and_errors_agree_to_a_hundredth_of_an_error(arms, awkward, budgets):
    trial, effects = simulate(110_000, arms, weighted=awkward, restricted=awkward, costly=awkward)
    trial = replace(trial, gamma=trial.gamma + 1e5, guardrails={"harm": trial.gamma**2} if arms == 2 else {})
    rules = [policy("smooth", effects, 1), policy("tied", effects, 1, seed=2, decimals=0)]
    summed, whole = (
        by_partitions(trial, rules, budgets),
        findings(trial, *rules, metrics=SUMMARIZED, budgets=budgets),
    )
    expected = whole.table.query("metric != 'papd'").reset_index(drop=True)
    assert summed.table[LABELS].equals(expected[LABELS])
    assert summed.table.std_error.isna().equals(expected.std_error.isna())
    for column in ("estimate", "std_error"):
        assert ((summed.table[column] - expected[column]).abs() / expected.std_error).max() < 0.01
    tied = expected.policy == "tied"
    np.testing.assert_allclose(summed.table.estimate[tied], expected.estimate[tied], rtol=1e-6)
    unbudgeted = whole.comparisons[whole.comparisons.budget.isna()]
    np.testing.assert_allclose(summed.comparisons.std_error, unbudgeted.std_error, rtol=1e-6)
    assert summed.verdict.text == whole.verdict.text
    assert [each.policy for each in summed.verdict.by_budget] == [
        each.policy for each in whole.verdict.by_budget
    ]
    assert "cannot compare two policies at a budget" in " ".join(summed.left_out)


def test_the_same_rule_is_still_recognized():
    trial, effects = simulate(3000)
    found = by_partitions(trial, [policy("all", np.ones_like(effects))], [0.2])
    assert all(" same " in verdict.text for verdict in (found.verdict, *found.verdict.by_budget))


class Median(itr.Metric):
    def measure(self, held_out):
        return np.median(held_out.score)


def test_what_sums_cannot_give_is_refused():
    trial, effects = simulate(arms=3, costly=True)
    rules = [policy("p", effects)]
    with pytest.raises(itr.ItrError, match="the metric `Median`"):
        plan_for(trial, rules, metrics=[Median()])
    with pytest.raises(itr.ItrError, match="clusters and a spend budget across several arms"):
        plan_for(replace(trial, clusters=np.arange(600)), rules, [{"spend": 10}])
