"""From a row for each unit and period to a row for each unit."""

import warnings
from collections import Counter
from collections.abc import Collection
from datetime import datetime

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Ints
from itrplatform.errors import ItrError, ItrWarning
from itrplatform.extension.registry import default_registry
from itrplatform.table.cells import to_label
from itrplatform.table.columns import describe_rows, distinct, locate_columns, read_groups, select_columns
from itrplatform.table.connector import open_source

_MOST_CELLS_A_ROW = 50


def to_wide(
    data: object,
    *,
    id: str,
    period: str,
    varying: Collection[str] = (),
    constant: Collection[str] = (),
) -> pd.DataFrame:
    """Reshape a long table for a study with stages.

    A column that never changes within a unit keeps its name. Any other becomes one column a period, such as
    `dose_1` and `dose_2`, which is missing where the unit has no row.

    Parameters
    ----------
    data
        A data frame, a path or a connector, with a row for each unit and period.
    id
        The column that identifies a unit.
    period
        The column that orders a unit's rows.
    varying
        Columns to spread even if they never change.
    constant
        Columns that are refused if they change.

    Returns
    -------
    pandas.DataFrame
        One row a unit.
    """
    table = data if isinstance(data, pd.DataFrame) else open_source(data, default_registry()).read(None)
    table = select_columns(table, map(str, table.columns))
    (id, period), varying, constant = (_named(table, names) for names in ([id, period], varying, constant))
    if repeated := [name for name, n in Counter([id, period, *varying, *constant]).items() if n > 1]:
        raise ItrError(f"Column {repeated[0]!r} has two roles. Give it one of id, period, varying, constant.")
    if table.empty:
        raise ItrError("The data have no rows.")
    unit = read_groups(table[id])
    labels, rows = _locate_rows(table, unit, id, period)

    wide = [(id, _cells(table[id], rows.max(axis=1)))]
    for name in table.columns.drop([id, period]):
        source, differs = _one_row_a_unit(table[name], unit)
        if name in constant and differs.any():
            raise ItrError(
                f"Column {name!r} is listed as constant, but changes within {id} "
                f"{table[id].iloc[differs.argmax()]}: see {describe_rows(table.index, differs)}. Fix them."
            )
        if name in varying or differs.any():
            wide += [
                (f"{name}_{label}", _cells(table[name], own))
                for label, own in zip(labels, rows.T, strict=True)
            ]
        else:
            wide.append((name, _cells(table[name], source)))
    if clashes := [name for name, n in Counter(name for name, _ in wide).items() if n > 1]:
        raise ItrError(
            f"The wide table would have two columns named {clashes[0]!r}. Rename the one so called."
        )
    return pd.DataFrame(dict(wide))


def _named(table: pd.DataFrame, names: Collection[str]) -> list[str]:
    """The names as the table spells them."""
    return list(table.columns[locate_columns(table.columns, [names] if isinstance(names, str) else names)])


def _locate_rows(table: pd.DataFrame, unit: Ints, id: str, period: str) -> tuple[list[str], Ints]:
    """The periods' names, and the row of each unit in each period, or -1."""
    column = table[period]
    time = read_groups(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        time = column.factorize(sort=True)[0]
    shape = int(unit.max()) + 1, int(time.max()) + 1
    if shape[0] * shape[1] > _MOST_CELLS_A_ROW * len(table):
        raise ItrError(
            f"Column {period!r} has {shape[1]:,} periods, and few units share one. Number each unit's own "
            f"decisions: frame.groupby({id!r})[{period!r}].rank()."
        )
    rows = np.full(shape, -1)
    rows[unit, time] = np.arange(len(table))
    if (twice := rows[unit, time] != np.arange(len(table))).any():
        first = table.iloc[twice.argmax()]
        raise ItrError(
            f"A unit has the same period again after {describe_rows(table.index, twice)}, such as {id} "
            f"{to_label(first[id])}, {period} {_period_name(first[period])}. Keep one row a unit and period."
        )
    # Words have no order that a gap could show in.
    ordered = not pd.api.types.is_string_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype)
    if ordered and (gaps := ((rows[:, :-1] < 0) & (rows[:, 1:] >= 0)).any(axis=1)).any():
        warnings.warn(
            f"{gaps.sum():,} units skip a period and come back or start late, such as {id} "
            f"{table[id].iloc[rows[gaps.argmax()].max()]}. Their columns for that period are missing.",
            ItrWarning,
            stacklevel=3,
        )
    return [_period_name(value) for value in column.iloc[rows.max(axis=0)]], rows


def _period_name(value: object) -> str:
    return (
        value.isoformat().removesuffix("T00:00:00") if isinstance(value, datetime) else str(to_label(value))
    )


def _one_row_a_unit(column: pd.Series, unit: Ints) -> tuple[Ints, Flags]:
    """Each unit's first row that has a value (or -1), and the rows whose value differs from that one's."""
    codes = distinct(column)[0]
    filled = np.flatnonzero(codes >= 0)
    units, first = np.unique(unit[filled], return_index=True)
    source = np.full(unit.max() + 1, -1)
    source[units] = filled[first]
    return source, (codes >= 0) & (codes != codes[source[unit]])


def _cells(column: pd.Series, rows: Ints) -> pd.Series:
    return column.reset_index(drop=True).reindex(rows).reset_index(drop=True)
