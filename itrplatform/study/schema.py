"""How one decision reads a table. A study and the policies learned from it share this."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.extension.options import Options
from itrplatform.extension.registry import default_registry
from itrplatform.study.spec import Condition, columns_of
from itrplatform.table.columns import (
    describe_rows,
    match_label,
    read_filled,
    read_flags,
    read_labels,
    read_numbers,
    select_columns,
)
from itrplatform.table.connector import open_source
from itrplatform.table.encoder import Column, encode

type FixedSequence = tuple[tuple[int, ...], ...]
"""For each stage, arms in order of preference."""

_LEAST_VALUE = 1e-6
"""Stands for a value of 0, so that the outcome can still be worked out from the utility."""


class StageSchema(Options):
    """The columns of one decision, and how each is read."""

    treatment: str
    arms: tuple[Label, ...]
    """The control comes first."""
    columns: tuple[Column, ...]
    """The history that a rule may use: all features so far, and the earlier arms."""
    costs: tuple[float | str, ...]
    allowed: tuple[Condition | None, ...]
    eligible: str | None = None
    value: str | None = None
    """The column of each unit's worth of one outcome unit."""
    sparse: tuple[tuple[tuple[int, ...], tuple[bool, ...]], ...] = ()
    """Paths that too few units took, and so are closed to the units that are allowed just these arms.

    A path has each earlier arm (-1 for none), and then this stage's.
    """

    @property
    def needs(self) -> tuple[str, ...]:
        """The columns that assigning an arm reads."""
        names = [
            *(column.name for column in self.columns if not column.blank),
            *self.costs,
            *columns_of(self.allowed),
            self.eligible,
            self.value,
        ]
        return tuple(dict.fromkeys(name for name in names if isinstance(name, str)))

    def read_costs(self, frame: pd.DataFrame, deciding: Flags) -> Floats:
        costs = read_by_arm(frame, self.costs, deciding)
        for arm, source, cost in zip(self.arms, self.costs, costs.T, strict=True):
            bad = ~(cost >= 0)
            if bad.any():
                raise ItrError(
                    f"The cost of arm {arm!r} ({source!r}) is missing or negative in "
                    f"{describe_rows(frame.index, bad)}. Give every unit a cost of zero or more: what the "
                    "arm would cost it, whichever arm it got."
                )
        return costs

    def read_eligible(self, frame: pd.DataFrame) -> Flags:
        return read_flags(frame[self.eligible]) if self.eligible else np.ones(len(frame), bool)

    def read_value(self, frame: pd.DataFrame) -> Floats | None:
        if self.value is None:
            return None
        values = read_numbers(frame[self.value])
        if (bad := ~(values >= 0)).any():
            rows = describe_rows(frame.index, bad)
            raise ItrError(f"The value {self.value!r} is missing or negative in {rows}. Give 0 or more.")
        return np.maximum(values, _LEAST_VALUE)

    def read_allowed(self, frame: pd.DataFrame, deciding: Flags) -> Flags:
        """Which arms each unit may get."""
        allowed = np.broadcast_to(True, (len(frame), len(self.arms)))
        if any(self.allowed):
            allowed = allowed.copy()
            for arm, condition in enumerate(self.allowed):
                allowed[deciding, arm] = _meets(frame[columns_of([condition])][deciding], condition or {})
            if (stuck := np.asarray(~allowed.any(axis=1))).any():
                rows = describe_rows(frame.index, stuck)
                raise ItrError(
                    f"No arm of {self.treatment!r} is allowed in {rows}. Correct `allowed`, or use "
                    "`eligible`."
                )
        return allowed

    def without_sparse(self, allowed: Flags, earlier: Ints) -> Flags:
        """A unit whose every option is sparse keeps them all."""
        kept = allowed.copy()
        for (*path, arm), menu in self.sparse:
            kept[(earlier == path).all(axis=1) & (allowed == menu).all(axis=1), arm] = False
        return np.where(kept.any(axis=1, keepdims=True), kept, allowed)

    @property
    def earlier(self) -> list[Column]:
        """The columns of the earlier stages' arms."""
        return [each for each in self.columns if each.kind == "arm"]


def _meets(frame: pd.DataFrame, condition: Condition) -> Flags:
    if isinstance(condition, str):
        return read_flags(frame[condition])
    meets = np.ones(len(frame), bool)
    for name, wanted in condition.items():
        codes, labels = read_labels(frame[name])
        positions = []
        for label in wanted:
            with suppress(ValueError):  # a batch need not hold every value
                positions.append(match_label(label, labels))
        meets &= np.isin(codes, positions)
    return meets


def read_by_arm(frame: pd.DataFrame, sources: Sequence[float | str], deciding: Flags) -> Floats:
    """A matrix from one number or column for each arm. Columns count only for the units `deciding`."""
    if not any(isinstance(source, str) for source in sources):
        return np.broadcast_to(np.array(sources, float), (len(frame), len(sources)))
    values = (read_numbers(frame[source]) if isinstance(source, str) else source for source in sources)
    return np.column_stack([np.where(deciding, value, 0.0) for value in values])


_FEWEST_ROWS_TO_JUDGE = 20
_NEARLY_EMPTY = 0.8


def open_rows(rows: object, schema: StageSchema) -> pd.DataFrame:
    """A data frame, or all that a path or connector holds."""
    if isinstance(rows, pd.DataFrame):
        return rows
    text = [column.name for column in schema.columns if column.categorical]
    return open_source(rows, default_registry()).read(None, text)


def read_history(frame: pd.DataFrame, schemas: Sequence[StageSchema]) -> tuple[Floats, Flags]:
    """The encoded history of new rows, and who is eligible. `schemas` run from the first stage to this."""
    names = [
        *(column.name for column in schemas[-1].columns if not column.blank),
        *(schema.eligible for schema in schemas),
    ]
    table = select_columns(frame, filter(None, names))
    eligible = schemas[-1].read_eligible(table)
    values = encode_history(table, schemas, eligible)
    refuse_emptied(schemas[-1], count_gaps(table, schemas[-1], values, eligible), int(eligible.sum()))
    return values, eligible


def read_options(table: pd.DataFrame, schemas: Sequence[StageSchema], eligible: Flags) -> Flags:
    """The arms that are open to new rows at the last of these stages."""
    schema = schemas[-1]
    allowed = schema.read_allowed(table, eligible)
    if not schema.sparse:
        return allowed
    earlier = encode(_with_arms_given(table, schemas), schema.earlier, warn=False).values
    return schema.without_sparse(allowed, np.nan_to_num(earlier, nan=-1).astype(int))


def _with_arms_given(table: pd.DataFrame, schemas: Sequence[StageSchema]) -> pd.DataFrame:
    """Whatever the table says of units that faced no choice at an earlier stage is not an arm."""
    for earlier in schemas[:-1]:
        if earlier.eligible:
            given = table[earlier.treatment].where(read_numbers(table[earlier.eligible]) == 1)
            table = table.assign(**{earlier.treatment: given})
    return table


def encode_history(
    table: pd.DataFrame, schemas: Sequence[StageSchema], eligible: Flags, warn: bool = True
) -> Floats:
    """`table` already has its columns under the study's names."""
    features = encode(_with_arms_given(table, schemas), schemas[-1].columns, warn=warn)
    always_given = {schema.treatment for schema in schemas[:-1] if not schema.eligible}
    for column, values in zip(features.columns, features.values.T, strict=True):
        if column.name in always_given and (unknown := eligible & np.isnan(values)).any():
            stage, rows = len(schemas) - 1, describe_rows(table.index, unknown)
            raise ItrError(
                f"Stage {stage} needs the arm given earlier, but {column.name!r} is missing in {rows}."
            )
    return features.values


def count_gaps(table: pd.DataFrame, schema: StageSchema, values: Floats, eligible: Flags) -> Ints:
    """For each feature that was complete in training, the eligible rows that lack it."""
    gaps = np.count_nonzero(np.isnan(values) & eligible[:, None], axis=0)
    for position, column in enumerate(schema.columns):
        if column.categorical and gaps[position]:
            # An unseen category is read as missing too, but it is not a gap.
            cells = table[column.name][eligible & np.isnan(values[:, position])]
            gaps[position] = np.count_nonzero(~read_filled(cells.mask(cells.astype(object) == "None")))
    return np.asarray(gaps * [column.complete for column in schema.columns], int)


def refuse_emptied(schema: StageSchema, gaps: Ints | Floats, rows: float) -> None:
    """Some gaps are normal. A column that is nearly all gaps comes from a broken join or export."""
    for column, empty in zip(schema.columns, gaps, strict=True):
        if rows >= _FEWEST_ROWS_TO_JUDGE and empty >= _NEARLY_EMPTY * rows:
            raise ItrError(
                f"The feature {column.name!r} is empty in {empty:,.0f} of {rows:,.0f} rows, but nearly every "
                "training row had it, so the arms would not be those that were evaluated. Repair the "
                "export or join that fills it, or fit a policy without it."
            )
