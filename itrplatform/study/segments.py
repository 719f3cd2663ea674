"""The named groups that effects are reported by."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from itrplatform.arrays import Floats, Ints
from itrplatform.errors import ItrError, check_limit
from itrplatform.study.spec import Name, OneOrMore
from itrplatform.study.study import Study
from itrplatform.table.columns import read_filled
from itrplatform.table.encoder import SMALLEST_GROUP, Column, Features, encode, learn_column

Cut = Annotated[float | str, BeforeValidator(lambda cut: str(cut) if isinstance(cut, date) else cut)]
type Segmenting = Name | dict[Name, Annotated[tuple[Cut, ...], OneOrMore]]
"""A column; or, by column, where to cut it."""

_MOST_VALUES = 12
"""A number with more distinct values is cut at its quartiles."""


def cuts_by_column(segments: Sequence[Segmenting]) -> dict[str, tuple[float | str, ...]]:
    found: dict[str, tuple[float | str, ...]] = {}
    for each in segments:
        for name, cuts in ({each: ()} if isinstance(each, str) else each).items():
            found[name] = (*found.get(name, ()), *cuts)
    return found


def read_segments(study: Study, segments: Sequence[Segmenting]) -> Features:
    """A category for each column, with levels such as `channel=web`. A unit in no group is NaN."""
    spec, values, columns = study.spec, [], []
    later = [name for stage in spec.decisions[1:] for name in stage.features]
    later = [name for name in later if name not in spec.decisions[0].features]
    later += [*spec.results, *(stage.treatment for stage in spec.decisions)]
    for name, cuts in cuts_by_column(segments).items():
        if name in later:
            raise ItrError(f"{name!r} was not known before treatment, so it cannot be in `segments`.")
        codes, labels = _groups(study.frame[name].iloc[study.sample.position], cuts)
        kept = np.bincount(codes, minlength=len(labels)) >= SMALLEST_GROUP
        if kept.sum() < 2:
            raise ItrError(
                f"Segmenting by {name!r} gives fewer than two groups of at least {SMALLEST_GROUP} units. "
                "Use another column, or other cuts."
            )
        values.append(np.where(kept, kept.cumsum() - 1, np.nan).astype(np.float32)[codes])
        columns.append(Column(name=name, kind="category", levels=tuple(np.array(labels)[kept].tolist())))
    check_limit("segments", sum(len(column.levels) for column in columns), "Merge small groups.")
    return Features(np.column_stack(values), tuple(columns))


def _groups(series: pd.Series, cuts: Sequence[float | str]) -> tuple[Ints, list[str]]:
    """Each unit's group, and the groups' labels. The last two are for rare values and for gaps."""
    column = learn_column(series)
    values, name = encode(series.to_frame(), [column], warn=False).values[:, 0], column.name
    known = np.isfinite(values)
    if cuts and column.kind not in ("number", "date"):
        raise ItrError(f"{name!r} holds no numbers or dates, so it cannot be cut. Give its name alone.")
    distinct = np.unique(values[known])
    if cuts or (not column.categorical and len(distinct) > _MOST_VALUES):
        edges = _edges(column, cuts, values[known])
        codes, labels = np.searchsorted(edges, values, side="right"), list(_ranges(column, edges))
    else:
        codes = np.searchsorted(distinct, values)
        labels = [f"{name}={_shown(column, value)}" for value in distinct]
        known &= np.bincount(codes)[codes] >= SMALLEST_GROUP
    codes = np.where(known, codes, len(labels) + ~read_filled(series))
    return codes, [*labels, f"{name}=(other)", f"{name}=(missing)"]


def _edges(column: Column, cuts: Sequence[float | str], values: Floats) -> Floats:
    if cuts:
        return np.unique(encode(pd.DataFrame({column.name: list(cuts)}), [column]).values)
    quartiles = np.quantile(values, [0.25, 0.5, 0.75], method="higher")
    # A quartile at the lowest value, as with spend that is mostly 0, would leave an empty group.
    quartiles = np.maximum(quartiles, values[values > values.min()].min())
    digits = (
        0 if column.kind == "date" else 2 - int(np.log10(np.ptp(quartiles) or abs(quartiles[0]) or 1) // 1)
    )
    return np.unique(quartiles.round(digits))


def _ranges(column: Column, edges: Floats) -> Iterator[str]:
    name, shown = column.name, [_shown(column, edge) for edge in edges]
    yield f"{name}<{shown[0]}"
    yield from (f"{low}<={name}<{high}" for low, high in pairwise(shown))
    yield f"{name}>={shown[-1]}"


def _shown(column: Column, value: float) -> str:
    if column.categorical:
        return column.levels[int(value)]
    if column.kind == "flag":
        return str(bool(value))
    if column.kind == "date":
        return str(datetime(1970, 1, 1) + timedelta(seconds=round(value * 86_400, 3))).removesuffix(
            " 00:00:00"
        )
    return f"{value:z.15g}"
