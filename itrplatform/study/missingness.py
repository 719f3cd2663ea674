"""Positivity of observation: a missing outcome can be weighted for only if similar units have it."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from itrplatform.arrays import Flags, Floats, Ints
from itrplatform.errors import ItrError
from itrplatform.study.outcomes import Outcome, OutcomeKey
from itrplatform.study.sample import Sample
from itrplatform.table.encoder import Column

_MIN_GROUP_SHARE = 0.02
"""A smaller group cannot move a mean or its standard error by much."""
_ALPHA = 1e-6
_ARM_ALPHA = 0.001


def validate_observation(sample: Sample) -> None:
    """Raise an `ItrError` if some outcome is never recorded in a group that the study's columns mark."""
    stage = sample.stages[-1]
    columns = list(zip(stage.adjustment.columns, stage.adjustment.values.T, strict=True))
    if sample.time is not None:
        columns.append((Column(name="time"), sample.time))
    for outcome in sample.outcomes.values():
        is_observed = outcome.is_observed
        if is_observed[stage.at_risk].all():
            continue
        _validate_truncation(sample, outcome)
        for arm, label in enumerate(stage.schema.arms):
            rows = np.flatnonzero(stage.arm == arm)
            if len(rows) and not is_observed[rows].any():
                raise ItrError(f"No unit of arm {label!r} has the outcome {outcome.name!r}. Fill it in.")
            if sample.clusters is not None:
                # The units of a cluster may be lost together, so a cluster is one observation.
                rows = rows[np.argsort(~is_observed[rows], kind="stable")]
                rows = rows[np.unique(sample.clusters[rows], return_index=True)[1]]
            for column, values in columns:
                if share := find_unobserved_share(values[rows], is_observed[rows], column.categorical):
                    raise ItrError(
                        f"In arm {label!r}, {share:.0%} of the units have values of {column.name!r} at which "
                        f"{outcome.name!r} is never recorded, so they had no probability of being observed "
                        "and no other units can represent them. If their outcomes are not due yet, remove "
                        "those units from every arm."
                    )


def list_auxiliary_outcomes(sample: Sample, key: OutcomeKey) -> list[Floats]:
    """Return the other outcomes that may explain why the outcome `key` is missing, such as a harm.

    One that marks a group with no observed unit, such as a flag for withdrawal, leaves nothing to weight.
    """
    outcome = sample.outcomes[key]
    is_at_risk = sample.stages[-1].at_risk
    return [
        values
        for _, values in _list_recorded_outcomes(sample, outcome)
        if not find_unobserved_share(values[is_at_risk], outcome.is_observed[is_at_risk], False)
    ]


def _list_recorded_outcomes(sample: Sample, outcome: Outcome) -> Iterator[tuple[str, Floats]]:
    """Yield the outcomes that most units without `outcome` have, with the median for any missing value."""
    is_at_risk = sample.stages[-1].at_risk
    for other in sample.outcomes.values():
        is_complete = other.is_complete & is_at_risk
        if is_complete[is_at_risk & ~outcome.is_observed].mean() > 0.5 and np.ptp(other.values[is_complete]):
            yield other.name, np.where(is_complete, other.values, np.median(other.values[is_complete]))


def _validate_truncation(sample: Sample, outcome: Outcome) -> None:
    """Reject an outcome that never follows some values of another one, if the arm changes their share."""
    stage = sample.stages[-1]
    is_observed = outcome.is_observed[stage.at_risk]
    arm = stage.arm[stage.at_risk]
    for name, values in _list_recorded_outcomes(sample, outcome):
        values = values[stage.at_risk]
        if not find_unobserved_share(values, is_observed, False):
            continue
        is_truncated = (values < values[is_observed].min()) | (values > values[is_observed].max())
        if _test_equal_shares(is_truncated, arm) < _ARM_ALPHA:
            raise ItrError(
                f"{outcome.name!r} is never recorded at some values of {name!r}, and the arms differ in how "
                "many units have those, so no observed units can represent them. Give those units a value of "
                f"{outcome.name!r}, such as the worst one, or make {name!r} the outcome."
            )


def _test_equal_shares(flags: Flags, arm: Ints) -> float:
    """Return the p-value of Pearson's test that every arm has the same share of `flags`."""
    index, counts = np.unique(arm, return_inverse=True, return_counts=True)[1:]
    share = flags.mean()
    statistic = counts @ (np.bincount(index, flags) / counts - share) ** 2 / (share * (1 - share))
    return float(chdtrc(len(counts) - 1, statistic))


def find_unobserved_share(values: Floats, is_observed: Flags, is_categorical: bool) -> float:
    """Return the share of units in levels or tails of `values` that are unobserved beyond chance, or 0."""
    is_known = ~np.isnan(values)
    observed_values = values[is_observed & is_known]
    if len(observed_values) == 0:
        return 0.0
    if is_categorical:
        levels, counts = np.unique(values[is_known], return_counts=True)
        counts = counts[~np.isin(levels, observed_values)]
    else:
        counts = np.array([np.sum(values < observed_values.min()), np.sum(values > observed_values.max())])
    is_significant = (1 - is_observed.mean()) ** counts < _ALPHA
    share = float(counts[is_significant].sum() / len(values))
    return share if share > _MIN_GROUP_SHARE else 0.0
