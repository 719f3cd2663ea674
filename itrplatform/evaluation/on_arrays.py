"""Any metric on the bare arrays of a completely randomized trial with two arms and no features."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.errors import ItrWarning
from itrplatform.evaluation.array_inputs import align_arrays, as_folds, as_numbers, as_treated
from itrplatform.evaluation.held_out import Choice
from itrplatform.evaluation.held_out_decision import HeldOutDecision
from itrplatform.evaluation.measurer import Measurer, requests_of, rows_of
from itrplatform.evaluation.metric import Metric, VarianceMethod
from itrplatform.evaluation.support import describe_missing_arms
from itrplatform.extension.registry import default_registry
from itrplatform.inference.estimate import Estimate
from itrplatform.inference.units import Units
from itrplatform.policy.budget import Budget
from itrplatform.policy.rule import without_rounding_error
from itrplatform.scores.few_events import compute_variance_floors
from itrplatform.scores.scores import ObservedStage, Scores
from itrplatform.table.encoder import Features


def measure(
    metric: object,
    treatment: ArrayLike,
    scores: Mapping[str, ArrayLike],
    outcome: ArrayLike,
    *,
    budget: object = None,
    folds: ArrayLike | None = None,
    inference: str = "influence",
) -> list[Estimate]:
    """Any metric on the arrays of a completely randomized trial with two arms.

    Parameters
    ----------
    metric
        A name, a class or an instance.
    treatment
        Each unit's arm: 1 if treated, else 0.
    scores
        By name, each unit's score; two of them for a metric of pairs. With `folds`, a column for each fold's
        rule.
    outcome
        Each unit's outcome; larger is better.
    budget
        The share of units to treat.
    folds
        Each unit's fold, if the scores are cross-validated.
    inference
        "influence", or "neyman" for Imai and Li's formulas.

    Returns
    -------
    list of Estimate
        One for each of the metric's rows.
    """
    registry = default_registry()
    chosen, method = registry.resolve(Metric, metric), registry.resolve(VarianceMethod, inference)
    budgets = [] if budget is None else [Budget.of(budget)]
    given = align_arrays(
        {"treatment": treatment, **scores, "outcome": outcome} | ({} if folds is None else {"folds": folds})
    )
    treated, observed = as_treated(given["treatment"]), as_numbers("outcome", given["outcome"])
    fold = None if folds is None else as_folds(given["folds"])
    ranks = {
        name: as_numbers(name, given[name], None if fold is None else int(fold.max()) + 1) for name in scores
    }

    trial = trial_scores(treated, observed, fold)
    if trial.floors:
        # The floor's noise goes by position, and row order must mean nothing.
        order = np.lexsort(
            [observed, *(each.reshape(len(each), -1).sum(axis=1) for each in ranks.values()), trial.folds]
        )
        ranks, fold = (
            {name: each[order] for name, each in ranks.items()},
            None if fold is None else fold[order],
        )
        trial = trial_scores(treated[order], observed[order], fold)
    for each in budgets:
        each.prices(trial.costs)  # refuses a spend budget
    units = Units(trial)
    policies = [trial_policy(name, units, each) for name, each in ranks.items()]
    request = list(requests_of(chosen, policies, budgets))[-1]
    rows = rows_of(Measurer(units, len(units), method).answer([request])[request])
    for message in describe_missing_arms(policies, budgets, len(units)):
        warnings.warn(message, ItrWarning, stacklevel=2)
    return [row.value if isinstance(row.value, Estimate) else Estimate(row.value) for row in rows]


def trial_scores(treated: Flags, outcome: Floats, folds: Ints | None = None) -> Scores:
    """With no features, the outcome model is each arm's mean."""
    units, arm, count = len(outcome), treated.view(np.int8), np.count_nonzero(treated)
    shares, total = np.array([units - count, count]) / units, np.einsum("i,i", outcome, treated)
    means = np.array([outcome.sum() - total, total]) / (units * shares)
    gamma = outcome - means[:, None]
    gamma[0] *= ~treated
    gamma[1] *= treated
    floor = compute_variance_floors(gamma[0] + gamma[1], [arm], bool(np.isin(outcome, (0, 1)).all()))
    gamma /= shares[:, None]
    gamma += means[:, None]
    none, ones = Features(np.empty((units, 0)), ()), np.broadcast_to(1.0, units)
    return Scores(
        arms=(0, 1),
        gamma=gamma.T,
        outcome=outcome,
        costs=np.broadcast_to(0.0, (units, 2)),
        allowed=np.broadcast_to(True, (units, 2)),
        weights=ones,
        clusters=None,
        folds=np.broadcast_to(0, units) if folds is None else folds,
        probe=np.arange(0 if folds is None else units),
        stages=(ObservedStage((0, 1), arm, none, none, np.broadcast_to(shares, (units, 2)), ones),),
        floors={} if floor is None else {None: floor},
    )


def trial_policy(name: str, units: Units, score: Floats) -> HeldOutDecision:
    """`score` is a vector or, with folds, has a column for each fold's rule."""
    net = np.zeros((2, *score.shape))
    without_rounding_error(score, out=net[1])
    own = net.T if score.ndim == 1 else net[:, np.arange(len(score)), units.scores.folds].T
    return HeldOutDecision(
        name=name, units=units, choices=(Choice.best_of(own),), by_fold=None if score.ndim == 1 else net.T
    )
