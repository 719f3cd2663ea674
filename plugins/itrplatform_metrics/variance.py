"""The variance methods that `inference=` names."""

from dataclasses import replace
from math import inf
from typing import Any, cast

import numpy as np

from itrplatform import Estimate, Estimates, HeldOut, HeldOutDecision, ItrError, Metric, Row, VarianceMethod
from itrplatform_metrics import neyman
from itrplatform_metrics.averages import Pav
from itrplatform_metrics.groups import Gates, GroupTest
from itrplatform_metrics.targeting import Aupec, Papd, Pape


class Influence(VarianceMethod):
    """Influence values of doubly robust scores, for every design."""

    name = "influence"


class Neyman(VarianceMethod):
    """Imai and Li's estimates and variances where they exist, for two completely randomized arms."""

    name = "neyman"
    needs_complete_randomization = True
    supports_repeats = False
    probe_units = inf

    def pool(self, measured: Any) -> tuple[list[Estimate], list[Estimates]]:
        """Imai and Li estimate a learner's mean over training sets, so its rules' spread adds variance."""
        each, groups = super().pool(measured)
        ((folds, probes, _),) = measured.repeats
        if not probes or not each:
            return each, groups
        variances = np.array([estimate.std_error for estimate in each]) ** 2
        on_probe, on_folds = (
            np.var([place.values for place in own], axis=0, ddof=1) for own in (probes, folds)
        )
        # The rules were fitted to most of the probe, so their spread counts only as far as the folds bear it
        # out.
        drift = np.minimum((len(folds) - 1) * on_probe, np.maximum(variances, on_folds / len(folds)))
        each = [
            replace(own, std_error=float(error))
            for own, error in zip(each, np.sqrt(variances + drift), strict=True)
        ]
        return each, [
            replace(group, each=each[at]) for group, at in zip(groups, measured.groups, strict=True)
        ]

    def gain(self, held_out: HeldOut, arm: int) -> Estimate | None:
        """Where every fold spends a share budget in full, the gain over random treatment is their PAPE."""
        assert isinstance(held_out, HeldOutDecision)
        folds = held_out.scores.folds
        wanted = np.bincount(folds, held_out.score > 0) / np.bincount(folds)
        if not (
            arm and held_out.budget and held_out.budget.is_headcount and 0 < held_out.limit <= wanted.min()
        ):
            return None
        try:
            return cast(Estimate, cast(list[Row], self.closed_form(Pape(), held_out))[0].value)
        except ItrError:  # their formula needs both arms among the top units
            return None

    def closed_form(self, metric: Metric, *held_out: HeldOut) -> list[Row] | None:
        policy, other = held_out[0], held_out[-1]
        assert isinstance(policy, HeldOutDecision)
        assert isinstance(other, HeldOutDecision)
        if policy.choices[0].chances is not None:  # their formulas are for rules that give each unit one arm
            return None
        scores, arm = policy.scores, policy.scores.stages[0].arm
        utility = scores.outcome_value * scores.outcome - scores.costs[np.arange(len(arm)), arm]
        trial = arm, policy.score, utility
        folds = None if policy.by_fold is None and other.by_fold is None else scores.folds
        probe = None if policy.by_fold is None else neyman.Probe(scores.probe, policy.by_fold[:, :, 1].T)
        match metric:
            case Pav() if policy.budget is None:
                value, variance = neyman.pav(*trial, folds=folds, probe=probe)
                return [_row(np.sign(scores.outcome_value) * value, variance)]
            case Papd():
                return [
                    _row(*neyman.papd(arm, policy.score, other.score, utility, _share(policy), folds=folds))
                ]
            case Pape():
                share = _share(policy) if policy.budget else None
                return [_row(*neyman.pape(*trial, share, folds=folds, probe=probe))]
            case Aupec():
                return [_row(*neyman.aupec(*trial, folds=folds))]
            case Gates():
                values, covariance = neyman.gates(*trial, metric.groups, folds=folds)
                return list(map(_row, values, covariance.diagonal(), range(1, metric.groups + 1)))
            case GroupTest():
                values, covariance = neyman.gates(*trial, metric.groups, folds=folds)
                rises = np.diff(np.eye(metric.groups), axis=0)
                return [
                    metric.conclude(
                        Estimates(list(map(Estimate, rises @ values)), rises @ covariance @ rises.T)
                    )
                ]
        return None


def _share(policy: HeldOut) -> float:
    if policy.budget is not None and not policy.budget.is_headcount:
        raise ItrError('Imai and Li\'s formulas take a share or a count. Use `inference="influence"`.')
    return min(policy.limit, 1.0)


def _row(value: float, variance: float, group: int | None = None) -> Row:
    return Row(Estimate.from_variance(value, variance), group=group)
