"""Finding when the split between the arms changed, as it does in a traffic ramp."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pandas as pd
from scipy.special import chdtri, xlogy

from itrplatform.arrays import Floats, Ints
from itrplatform.errors import ItrError
from itrplatform.table.columns import describe_rows
from itrplatform.table.encoder import encode, learn_column

_FALSE_CHANGE = 5e-4
"""For one cut.

All the cuts of a steady split then give a false change about one time in 25, which is harmless.
"""
_FALSE_ABSENCE = 1e-8
"""A period that lacks an arm is refused, and so takes more evidence."""
_MOST_CUTS_TRIED = 20_000
_MIN_STEPPED_WEDGE_CLUSTERS = 30
_UTC_OFFSET = re.compile(r":\d\d(\.\d+)? ?[+-]\d\d(:?\d\d)?$")
PERIOD_COLUMN = "(period)"


def read_time(series: pd.Series) -> Floats:
    column = learn_column(series)
    if column.kind not in ("number", "date", "flag"):
        raise ItrError(f"The `time` {series.name!r} must hold dates or numbers, which have an order.")
    time = encode(series.to_frame(), [column]).values[:, 0]
    if (missing := np.isnan(time)).any():
        rows = describe_rows(series.index, missing)
        raise ItrError(f"The `time` {series.name!r} is missing in {rows}. Fill it in, or remove those rows.")
    return time


def read_periods(series: pd.Series, starts: Sequence[float | str]) -> Ints | None:
    """Return each unit's period, given the `starts` of all but the first. None if there is only one."""
    if not starts:
        return None
    column = learn_column(series)
    try:
        values = _localize_starts(series, starts) if column.kind == "date" else list(starts)
        boundaries = encode(pd.DataFrame({series.name: values}), [column]).values[:, 0]
    except (ItrError, ValueError) as error:
        raise ItrError(f"`periods` must be values of the `time` {series.name!r}. {error}") from None
    time = read_time(series)
    if (is_outside := ~((boundaries > time.min()) & (boundaries <= time.max()))).any():
        raise ItrError(
            f"The period start {starts[int(is_outside.argmax())]!r} does not divide the `time` "
            f"{series.name!r}. List only the times at which the split changed."
        )
    return np.asarray(np.unique(np.sort(boundaries).searchsorted(time, "right"), return_inverse=True)[1])


def _localize_starts(series: pd.Series, starts: Sequence[float | str]) -> list[pd.Timestamp]:
    """Return ISO `starts` in UTC. One without a time zone is in that of `series`."""
    first = series.iloc[0]
    has_offset = isinstance(first, datetime) or _UTC_OFFSET.search(str(first))
    zone = (pd.Timestamp(first).tz if has_offset else None) or UTC
    times = (pd.Timestamp(datetime.fromisoformat(str(each))) for each in starts)
    return [(each if each.tz else each.tz_localize(zone)).tz_convert(UTC) for each in times]


def validate_rollout(time: Floats, arm: Ints, clusters: Ints) -> None:
    """Reject a stepped wedge of few clusters, whose cluster-robust intervals are too narrow."""
    cluster_count = clusters.max() + 1
    if cluster_count < _MIN_STEPPED_WEDGE_CLUSTERS and _is_rollout(time, arm, clusters):
        raise ItrError(
            f"This is a stepped wedge of {cluster_count} clusters: each switches arm once over `time`. "
            f"Intervals are valid only with at least {_MIN_STEPPED_WEDGE_CLUSTERS} clusters. Analyze it with "
            "a permutation test or a mixed model."
        )


def _is_rollout(time: Floats, arm: Ints, clusters: Ints) -> bool:
    """Return whether some clusters change arm, and none has two arms at once or returns to an earlier one."""
    cells = pd.DataFrame({"cluster": clusters, "arm": arm, "time": time})
    spans = cells.groupby(["cluster", "arm"]).time.agg(["min", "max"]).sort_values(["cluster", "min"])
    previous_end = spans.groupby("cluster")["max"].shift()
    return bool(previous_end.notna().any() and not (spans["min"] <= previous_end).any())


def _select_draws(time: Floats, arm: Ints, clusters: Ints | None) -> tuple[Ints | slice, Floats]:
    """Return the rows that count as assignments, and the time at which each row was assigned."""
    if clusters is None:
        return slice(None), time
    cells = pd.DataFrame({"cluster": clusters, "arm": arm, "time": time})
    if (cells.groupby("cluster").arm.nunique() == 1).all():
        first_rows = cells.sort_values("time", kind="stable").drop_duplicates("cluster").index.to_numpy()
        return first_rows, cells.groupby("cluster").time.transform("min").to_numpy()
    distinct = cells.drop_duplicates()
    if distinct.duplicated(["cluster", "time"]).any() or _is_rollout(time, arm, clusters):
        # In a rollout every switch changes the split, so the count of rows may overstate the evidence.
        return slice(None), time
    return distinct.index.to_numpy(), time


def find_periods(time: Floats, arm: Ints, arms: int, clusters: Ints | None) -> Ints | None:
    """Return each unit's period of a constant split, from 0; None if there is only one."""
    draws, time = _select_draws(time, arm, clusters)
    starts = np.unique(time)
    starts = starts[:: len(starts) // _MOST_CUTS_TRIED + 1]
    step = starts.searchsorted(time, side="right") - 1
    counts = np.bincount(step[draws] * arms + arm[draws], minlength=len(starts) * arms).reshape(-1, arms)
    cuts, waiting = list[int](), [(0, len(counts))]
    while waiting:
        start, stop = waiting.pop()
        if cut := _clearest_change(counts[start:stop]):
            cuts.append(start + cut)
            waiting += [(start, start + cut), (start + cut, stop)]
    return np.searchsorted(sorted(cuts), step, side="right") if cuts else None


def _clearest_change(counts: Ints) -> int:
    """The cut with the largest likelihood ratio, or 0 if none is beyond chance. Rows are steps of time."""
    before, total = counts.cumsum(axis=0)[:-1], counts.sum(axis=0)
    if not len(before):
        return 0
    evidence = 2 * (_likelihood(before) + _likelihood(total - before) - _likelihood(total))
    lacks_an_arm = ((before == 0) | (before == total))[:, total > 0].any(axis=1)
    usual, strict = chdtri(counts.shape[1] - 1, [_FALSE_CHANGE, _FALSE_ABSENCE])
    evidence *= evidence > np.where(lacks_an_arm, strict, usual)
    return int(evidence.argmax()) + 1 if evidence.any() else 0


def _likelihood(counts: Ints) -> Floats:
    units = counts.sum(axis=-1)
    return np.asarray(xlogy(counts, counts).sum(axis=-1) - xlogy(units, units))
