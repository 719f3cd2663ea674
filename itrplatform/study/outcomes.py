"""Outcomes: the main one, each guardrail, spend and take-up. Each has its own missing values."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from itrplatform.arrays import Flags, Floats, Rows, take_rows
from itrplatform.errors import ItrError
from itrplatform.study.enrolment import Enrolment
from itrplatform.study.spec import StudySpec

type OutcomeKey = str | None
"""None for the main outcome, a guardrail's score name, `SPENT` or `TAKE_UP`."""
SPENT = "(spent)"
TAKE_UP = "(take-up)"


class RecordedColumn(NamedTuple):
    """A column that was recorded after treatment, and the units for which it is a final value."""

    name: str
    values: Floats
    is_final: Flags


@dataclass(frozen=True)
class Outcome:
    """A number or a flag for each unit. Other outcome types are subclasses.

    `crossfit/outcomes.py` has each type's models, and `presentation/outcomes.py` its unit and wording.
    """

    name: str
    """The column."""
    values: Floats
    """In the user's units and sign. NaN where it is missing."""

    incomplete_wording: ClassVar[str] = "missing"

    @classmethod
    def prepare_table(cls, table: pd.DataFrame, spec: StudySpec) -> pd.DataFrame:
        """Return `table` as enrolment should see it, for a study whose main outcome has this type."""
        return table

    @classmethod
    def from_enrolment(cls, enrolment: Enrolment, spec: StudySpec) -> Self:
        """Return the main outcome."""
        return cls(spec.outcome, enrolment.outcome)

    def validate(self, enrolment: Enrolment) -> None:
        """Raise an `ItrError` if arms cannot be compared on this main outcome. `enrolment` has all rows."""
        observed = self.values[self.is_complete]
        if len(observed) == 0 or np.ptp(observed) == 0:
            raise ItrError(
                f"The outcome {self.name!r} does not vary, so no arm can be better. Check the column."
            )

    def build_spend(self, name: str, values: Floats) -> "Outcome":
        """Return the outcome of what was spent, in a study with this main outcome."""
        return Outcome(name, values)

    @property
    def is_complete(self) -> Flags:
        """Whether each unit's final value is known."""
        return ~np.isnan(self.values)

    @property
    def is_observed(self) -> Flags:
        """Whether each unit has a value to score, once the type's own model has completed it."""
        return ~np.isnan(self.values)

    @property
    def is_probability(self) -> bool:
        """Whether every mean of it lies between 0 and 1."""
        return bool(((self.values == 0) | (self.values == 1) | np.isnan(self.values)).all())

    def list_columns(self) -> Iterator[RecordedColumn]:
        """Yield the columns that it was read from, starting with `values`."""
        yield RecordedColumn(self.name, self.values, self.is_complete)

    def take(self, rows: Rows) -> Self:
        arrays = {
            name: take_rows(value, rows)
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }
        return replace(self, **arrays)  # type: ignore[arg-type]
