"""Scores with known structure, made without any fitting."""

from dataclasses import dataclass, replace

import numpy as np

import itrplatform as itr
from itrplatform.evaluation.assess import VerdictOptions, assess
from itrplatform.evaluation.held_out import Choice
from itrplatform.evaluation.measurer import Measurer

METRICS = (
    "ate", "pav", "gain", "share", "cost", "pape", "papd", "aupec", "qini", "autoc", "gates",
    "heterogeneity", "rank_consistency", "calibration", "moderator", "leaf_effect",
)  # fmt: skip


def simulate(units=600, arms=2, seed=0, weighted=False, restricted=False, costly=False):
    """The scores, and the true net effects."""
    rng = np.random.default_rng(seed)
    allowed, costs = np.ones((units, arms), bool), np.zeros((units, arms))
    if restricted:
        allowed[:, 1:] = rng.random((units, arms - 1)) < 0.7
    if costly:
        costs[:, 1:] = rng.uniform(0.1, 0.3, (units, arms - 1)) * np.arange(1, arms)
    effects = np.insert(rng.normal(0.4, 1, (units, arms - 1)), 0, 0, axis=1) - costs
    gamma = effects + 3 + rng.normal(size=(units, arms))
    weights = rng.uniform(0.2, 2, units) if weighted else np.ones(units)
    trial = itr.Scores(
        arms=tuple(range(arms)),
        gamma=np.where(allowed, gamma, gamma[:, :1]),
        outcome=gamma[:, 0],
        costs=costs if costly else np.broadcast_to(0.0, costs.shape),
        allowed=allowed,
        weights=weights / weights.mean(),
        clusters=None,
        folds=np.zeros(units, int),
        probe=np.arange(units),
        stages=(),
    )
    return trial, np.where(allowed, effects, -np.inf)


@dataclass(frozen=True)
class Predicted:
    """A rule's net effects, not yet tied to any units."""

    name: str
    net: np.ndarray
    by_fold: np.ndarray | None = None
    baseline: bool = False
    ranks: bool = True

    def on(self, units):
        options = {name: value for name, value in vars(self).items() if name != "net"}
        return itr.HeldOutDecision(units=units, choices=(Choice.best_of(self.net),), **options)


def policy(name, effects, noise=0.0, seed=1, decimals=None, **options):
    net = effects + noise * np.random.default_rng(seed).normal(size=effects.shape)
    net[:, 0] = 0
    return Predicted(name, net if decimals is None else net.round(decimals), **options)


def cross_validated(name, trial, effects, noise=0.5):
    by_fold = np.array([policy(name, effects, noise, seed).net for seed in range(trial.folds.max() + 1)])
    return Predicted(name, by_fold[trial.folds, np.arange(len(effects))], by_fold[:, trial.probe])


def rows_of(trial, rules, rows):
    arrays = ("gamma", "outcome", "costs", "allowed", "weights", "folds")
    part = replace(
        trial,
        **{name: getattr(trial, name)[rows] for name in arrays},
        clusters=None if trial.clusters is None else trial.clusters[rows],
        guardrails={name: scores[rows] for name, scores in trial.guardrails.items()},
    )
    return part, [replace(rule, net=rule.net[rows]) for rule in rules]


def resolve(metrics=METRICS):
    return [itr.default_registry().resolve(itr.Metric, metric) for metric in metrics]


def findings(trial, *rules, metrics=METRICS, budgets=(), population=None, curves=True, **options):
    units, budgets = itr.Units(trial), [itr.Budget.of(budget) for budget in budgets]
    measurer = Measurer(units, population or len(units), itr.VarianceMethod())
    policies = [each.on(units) for each in rules]
    return assess(measurer, policies, resolve(metrics), budgets, VerdictOptions(**options), curves=curves)


def pick(table, metric, budget=None, **labels):
    """The one row with these labels."""
    labels |= {"metric": metric, "budget": budget}
    (row,) = [row for row in table.itertuples() if all(getattr(row, k) == v for k, v in labels.items())]
    return row
