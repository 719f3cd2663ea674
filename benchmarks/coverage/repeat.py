"""One simulated study, through the product's own cross-fitting and assessment."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

import itrplatform as itr
from benchmarks.coverage.parts import LEARNERS, LeastSquares, Logistic
from benchmarks.coverage.truth import BUDGET, population_values
from itrplatform.crossfit.workers import Workers
from itrplatform.evaluation.assess import assess
from itrplatform.evaluation.measurer import Measurer, requests_of
from itrplatform.evaluation.metric_tables import tables_of
from itrplatform.pipeline.contenders import Learned
from itrplatform.pipeline.cross_fitting import cross_fit, hold_out
from itrplatform.pipeline.fixed import Fixed
from itrplatform.pipeline.job import Job
from itrplatform.pipeline.preparation import prepare
from itrplatform.pipeline.settings import Settings

_ARM_MEANS = {}
_POPULATION = 5000
"""Each repetition draws its own.

A fixed rule's truth is the mean over them, and a learner's is each one's.
"""


class _InOrder(Workers):
    def _results(self, function, shared, tasks):
        return (function(shared, task) for task in tasks)


class _ScoringJob(Job):
    scores_all_arms = True


@cache
def metric(name):
    return itr.default_registry().resolve(itr.Metric, name)


def cross_validate(world, rng, learners, fixed=False, repeats=1):
    """The held-out policies, and each learner's rules by fold. It spares the refit and the diagnostics."""
    frame, roles, scores = world.draw(rng)
    settings = Settings(
        outcome_model=LeastSquares(),
        propensity=Logistic() if roles["design"] == "observational" else (),
        seed=int(rng.integers(2**31)),
    )
    learned = [Learned(name, learner) for name, learner in learners.items()]
    job = _ScoringJob(
        settings, itr.default_registry(), learned, repeats=repeats, cross_validates=True, refits=False
    )
    fitted = cross_fit(prepare(itr.Study(frame, **roles), job), _InOrder())
    contenders = [*learned, *[Fixed("fixed", scores, is_score=True).prepared(fitted.prepared.study)] * fixed]
    rules = {
        name: [fit.rules[0] for each in fitted.repeats for fit in each.by_fold(name)] for name in learners
    }
    return hold_out(fitted.repeats, contenders, roles["outcome"]), rules


def findings_of(policies, metrics, budgets=(), inference="influence", curves=False):
    units, method = policies[0].units, itr.default_registry().resolve(itr.VarianceMethod, inference)
    metrics, budgets = list(map(metric, metrics)), list(map(itr.Budget.of, budgets))
    measurer = Measurer(units, len(units), method, [each.units for each in policies[0].repeats])
    return assess(measurer, policies, metrics, budgets, curves=curves)


def table_of(policies, metrics, budgets):
    """The table of `findings_of`, without the time that the verdict takes."""
    units, budgets = policies[0].units, list(map(itr.Budget.of, budgets))
    measurer = Measurer(units, len(units), itr.VarianceMethod(), [each.units for each in policies[0].repeats])
    requests = [each for name in metrics for each in requests_of(metric(name), policies, budgets)]
    return tables_of(requests, measurer.answer(requests), "y", 0.95)[0]


def arm_means(world):
    if repr(world) not in _ARM_MEANS:
        units = world.population(np.random.default_rng(0), 4_000_000)
        _ARM_MEANS[repr(world)] = np.average(units.expected, axis=0, weights=units.weights)
    return _ARM_MEANS[repr(world)]


def true_values(world, rng, learned):
    """For each policy, the mean over its fold rules of their values in the population."""
    units = world.population(rng, _POPULATION)
    # Giving each arm its true mean takes most of the draw's own noise out of the truth.
    drawn_means = np.average(units.expected, axis=0, weights=units.weights)
    units = replace(units, expected=units.expected - drawn_means + arm_means(world))
    costs = np.array(list(world.costs.values())) if world.costs else np.zeros(units.expected.shape[1])
    nets = {"fixed": [units.fixed_scores]} | {
        name: [rule.gains(units.features) - costs[1:] for rule in each] for name, each in learned.items()
    }
    truth = {}
    for name, by_fold in nets.items():
        values = [population_values(units, net, costs) for net in by_fold]
        truth |= {(name, *key): sum(each[key] for each in values) / len(values) for key in values[0]}
    return truth


def repetition(scenario, number, cells):
    """For each cell: the estimate, its standard error, its interval and this repetition's true value."""
    rng = np.random.default_rng([scenario.seed, number])
    first, last = scenario.policies[0], scenario.policies[-1]
    names = {cell[1] for cell in cells}
    wanted = {cell[0] or first for cell in cells} | ({last} if "papd" in names else set())
    learners = {name: LEARNERS[name] for name in scenario.policies if name in wanted - {"fixed"}}
    policies, learned = cross_validate(
        scenario.world,
        rng,
        learners or {"constant": LEARNERS["constant"]},
        "fixed" in wanted,
        scenario.repeats,
    )
    policies = [policy for policy in policies if policy.name in wanted]
    table = table_of(policies, sorted(names - {"band"}), [BUDGET] if any(cell[2] for cell in cells) else [])
    truth = true_values(scenario.world, rng, learned)
    truth |= {(None, *key[1:]): value for key, value in truth.items() if key[1] == "ate"}
    if "papd" in names:
        truth[first, "papd", BUDGET, None] = (
            truth[first, "pape", BUDGET, None] - truth[last, "pape", BUDGET, None]
        )
    found = {
        (policy, name, budget, group if arm is None else arm): numbers[:4]
        for policy, name, _, arm, budget, versus, group, _, *numbers in table.drop(columns="keys").to_numpy()
        if name != "papd" or versus == last
    }
    for policy, curve in (
        findings_of(policies, [], curves=True).curves.groupby("policy") if "band" in names else ()
    ):
        estimate, low, high = curve[["estimate", "band_low", "band_high"]].to_numpy().T
        found[policy, "band", None, None] = estimate, (high - low) * np.nan, low, high
    return [(*found[cell], truth[cell]) for cell in cells]


def coverage(scenario, repetitions, cells):
    """A row for each cell. A repetition with no interval, as for the same rule, is counted apart."""
    runs = [repetition(scenario, number, cells) for number in range(repetitions)]
    rows = []
    for cell, own in zip(cells, zip(*runs, strict=True), strict=True):
        estimate, error, low, high, truth = np.moveaxis(np.array(own).reshape(repetitions, 5, -1), 1, 0)
        fixed = cell[0] in (None, "fixed") and cell[1] != "papd"
        truth, given = truth.mean(axis=0) if fixed else truth, np.isfinite(low).all(axis=1)
        covered = ((low <= truth) & (truth <= high)).all(axis=1)
        ratio = np.mean(error[given] ** 2) / (estimate - truth)[given].var()
        rows.append(
            (*cell, repetitions, given.sum(), covered[given].mean(), ratio, np.median((high - low)[given]))
        )
    columns = ["policy", "metric", "budget", "part", "repetitions", "intervals", "coverage"]
    columns += ["variance_ratio", "width"]
    return pd.DataFrame(rows, columns=columns).astype({"part": "Int64"})
