"""What the core relies on in a metric."""

from collections.abc import Callable, Collection
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from itrplatform.arrays import Floats
from itrplatform.datasets import pham
from itrplatform.evaluation.held_out import HeldOut
from itrplatform.evaluation.measurer import Measurer, requests_of
from itrplatform.evaluation.metric import Metric, VarianceMethod
from itrplatform.extension.registry import default_registry
from itrplatform.inference.estimate import Estimate
from itrplatform.inference.quantity import Quantity
from itrplatform.inference.units import Units
from itrplatform.pipeline.api import evaluate, fit, run
from itrplatform.policy.budget import Budget
from itrplatform.results.result import Result
from itrplatform.scores.scores import Scores
from itrplatform.study.study import Study
from itrplatform.testing import contract
from itrplatform.testing.cases import ARMS, QUICK, ROWS, study, trial
from itrplatform.testing.contract import require, require_close

_REWEIGHTINGS = 40
_LEARNERS = [{"name": name, "model": "linear"} for name in ("dr", "t")]
_TREE = {"name": "policy_tree", "depth": 1}


def check_metric(metric: object, *, skip: Collection[str] = ()) -> None:
    """Check a metric. Raises a `ContractError` that lists what is broken.

    Parameters
    ----------
    metric
        Its class, an instance, its name or a mapping of `name` and options.
    skip
        The names of clauses to leave out.
    """
    subject = _Subject(default_registry().resolve(Metric, metric))
    clauses = [
        measuring,
        cross_validation,
        several_arms,
        regimes,
        budgets,
        labels,
        weights,
        errors,
        seeding,
        inputs,
    ]
    contract.verify(f"Metric {subject.metric.name!r}", subject, clauses, skip)


@dataclass(frozen=True)
class _Case:
    policies: list[HeldOut]

    @classmethod
    def of(cls, job: Callable[..., Result], *arguments: Any, **options: Any) -> "_Case":
        """The held-out policies that a metric gets in this job."""
        seen: dict[str, HeldOut] = {}

        class Spy(Metric):
            supports_regimes = True

            def measure(self, held_out: HeldOut) -> float:
                seen[held_out.name] = held_out.whole
                return 0.0

        job(*arguments, **options, metrics=[Spy], tracking=False, **QUICK)
        return cls(list(seen.values()))

    @property
    def scores(self) -> Scores:
        return self.policies[0].scores

    def measure(self, metric: Metric, budget: float = 0.3, **changes: Any) -> Floats:
        """A value and a standard error for each row that the metric gives."""
        units = Units(replace(self.scores, **changes))
        policies = [replace(policy, units=units, _cache={}) for policy in self.policies]
        requests = list(requests_of(metric, policies, [] if units.scores.stages[1:] else [Budget.of(budget)]))
        answers = Measurer(units, len(units), VarianceMethod()).answer(requests)
        rows = [row for request in requests if isinstance(answer := answers[request], list) for row in answer]
        require(rows, f"It gave no rows: {answers[requests[0]]}")
        each = [
            row.value if isinstance(row.value, Estimate) else Estimate(Quantity.of(row.value).value)
            for row in rows
        ]
        require(np.isfinite([one.value for one in each]).all(), "It gave NaN or infinity. Raise an ItrError.")
        return np.array([(one.value, one.std_error) for one in each])


@dataclass
class _Subject:
    metric: Metric

    @cached_property
    def reweighted(self) -> Floats:
        """Its values under random weights: the Bayesian bootstrap."""
        draws = ROWS * np.random.default_rng(0).dirichlet(np.ones(ROWS), _REWEIGHTINGS)
        return np.array([_fixed().measure(self.metric, weights=draw)[:, 0] for draw in draws])


def measuring(subject: _Subject) -> None:
    """It gives finite values for fixed scores, tied ones too."""
    _fixed().measure(subject.metric)


def cross_validation(subject: _Subject) -> None:
    """It gives the same rows for every fold."""
    _learned(2).measure(subject.metric)


def several_arms(subject: _Subject) -> None:
    """It measures several arms, unless its class sets `supports_several_arms = False`."""
    if subject.metric.supports_several_arms:
        _learned(3).measure(subject.metric)


def regimes(subject: _Subject) -> None:
    """It measures a regime, which has no scores by arm, if its class sets `supports_regimes = True`."""
    if subject.metric.supports_regimes:
        _regime().measure(subject.metric)


def budgets(subject: _Subject) -> None:
    """It measures the policy within its budget, if its class sets `budgets`."""
    if subject.metric.budgets != "never":
        tight, loose = (_fixed().measure(subject.metric, budget=share)[:, 0] for share in (0.05, 0.3))
        problem = "Budgets of 5% and 30% gave the same values. Use held_out.arm or held_out.value()."
        require(not np.allclose(tight, loose), problem)


def labels(subject: _Subject) -> None:
    """What the user calls the arms changes no number."""
    stages = tuple(replace(stage, arms=(1, -1)) for stage in _fixed().scores.stages)
    renamed = _fixed().measure(subject.metric, arms=(1, -1), stages=stages)
    require_close(renamed, _fixed().measure(subject.metric), "Renaming the arms changed its values.")


def weights(subject: _Subject) -> None:
    """It follows the sampling weights."""
    moved = np.ptp(subject.reweighted, axis=0).max()
    require(moved > 1e-9, "Other weights gave the same values. Use held_out.mean(values), not values.mean().")


def errors(subject: _Subject) -> None:
    """Its standard errors agree with a bootstrap's, within a factor of two."""
    stated, found = _fixed().measure(subject.metric)[:, 1], subject.reweighted.std(axis=0)
    for own, spread in zip(stated, found, strict=True):
        problem = f"It states {own:.3g} where the bootstrap finds {spread:.3g}. Check its influence values."
        require(np.isnan(own) or own / 2 < spread < 2 * own, problem)


def seeding(subject: _Subject) -> None:
    """Any randomness comes from `held_out.scores.seed`, and it prints nothing."""
    contract.require_repeatable(lambda: _fixed().measure(subject.metric))


def inputs(subject: _Subject) -> None:
    """It leaves the held-out arrays, which other metrics share, as they were."""
    case = _fixed()
    arrays = [case.scores.gamma, case.scores.outcome, *(each.choices[0].net for each in case.policies)]
    contract.require_untouched(arrays, lambda: case.measure(subject.metric))


def _shared[**P](build: Callable[P, _Case]) -> Callable[P, _Case]:
    """Built once and then copied, so that a metric that changes its inputs spoils no other check."""
    built: Callable[..., _Case] = cache(build)
    return lambda *arguments, **options: deepcopy(built(*arguments, **options))


def _priced(frame: pd.DataFrame) -> Study:
    took = (frame.arm != ARMS[0]) & (np.arange(ROWS) % 4 > 0)
    return study(frame.assign(took=took), costs={ARMS[1]: 0.1}, value=1, received="took")


@_shared
def _fixed() -> _Case:
    frame = trial().assign(good=lambda rows: rows.x + 0.5, tied=lambda rows: (rows.z - rows.x).round(1))
    frame["y"] += 5 + (frame.arm == ARMS[1])  # so that the best one-for-all arm is not in doubt
    tree = fit(study(trial(seed=1)), _TREE, **QUICK)
    priced = _priced(frame)
    return _Case.of(evaluate, priced, scores={"good": "good", "tied": "tied", "tree": tree}, segments="z")


@_shared
def _learned(arms: int) -> _Case:
    priced = _priced(trial(arms).assign(y=lambda rows: rows.y + 5))
    return _Case.of(run, priced, [*_LEARNERS, _TREE], folds=2, repeats=1, segments="z")


@_shared
def _regime() -> _Case:
    options = (simulation := pham(ROWS)).options
    stages = [{**stage, "costs": {1: 0.1}} for stage in options["stages"]]
    frame = simulation.frame.assign(**{options["outcome"]: simulation.frame[options["outcome"]] + 5})
    roles: dict[str, Any] = {**options, "stages": stages, "value": 1}
    priced = Study(frame, **roles)
    return _Case.of(run, priced, _LEARNERS, folds=2, segments=stages[0]["features"][0])
