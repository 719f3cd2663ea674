"""Features as models see them: learning how to read each column, and reading it that way ever after."""

import hashlib
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import lru_cache, partial
from itertools import batched
from math import ceil, isfinite, log
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import DTypeLike
from pandas.api.types import infer_dtype, is_bool_dtype, is_datetime64_any_dtype, is_timedelta64_dtype

from itrplatform.arrays import Floats, Ints, Rows, runs
from itrplatform.errors import ItrWarning
from itrplatform.extension.options import Options
from itrplatform.table.cells import (
    CODE,
    DATE,
    MISSING_SPELLINGS,
    NUMBER,
    YES_NO,
    is_rounded,
    shows_day_first,
    to_category,
    to_days,
    to_label,
)
from itrplatform.table.columns import (
    bad_cells,
    convert_cells,
    distinct,
    holds_numbers,
    locate_columns,
    loose_spelling,
    read_arms,
    read_numbers,
    read_optional_flags,
    refuse_rounded,
    refuse_sheet_errors,
    slips,
)


class Column(Options):
    """How one of the user's columns becomes one column of numbers.

    A flag is 0 or 1, and a date is days since 1970. A category, or the arm of an earlier stage, is its
    position in `levels`. A missing value, and a category that is not in `levels`, is NaN.

    Attributes
    ----------
    name
        The user's name for it.
    kind
        A number, flag, date, category or arm.
    levels
        A category's labels, in the order of their codes.
    rare
        How many of the last `levels` were seen in under ten rows. They are digests, not the user's text.
    day_first
        Whether 01/02/2024 is in February, if the training table told.
    blank
        The column had no values in training, so it is always read as missing.
    complete
        Nearly every training row had a value, so a batch with nearly none is refused.
    """

    name: str
    kind: Literal["number", "flag", "date", "category", "arm"] = "number"
    levels: tuple[str, ...] = ()
    rare: int = 0
    """How many of the last `levels` were seen in under ten rows. They are digests, not the user's text."""
    day_first: bool | None = None
    """Whether 01/02/2024 is in February, if the training table told."""
    blank: bool = False
    """The column had no values in training, so it is always read as missing."""
    complete: bool = False
    """Nearly every training row had a value, so a batch with nearly none is refused."""

    @property
    def categorical(self) -> bool:
        """Whether its numbers are codes, which have no order."""
        return self.kind in ("category", "arm")

    def decode(self, values: Floats) -> pd.Series:
        """The column's numbers as the user's values.

        Parameters
        ----------
        values
            One for each row.

        Returns
        -------
        pandas.Series
        """
        if self.levels:
            return pd.Series(
                pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), pd.Index(self.levels))
            )
        numbers = pd.Series(values, dtype=float)
        return pd.to_datetime(numbers, unit="D").dt.round("ms") if self.kind == "date" else numbers


@dataclass(frozen=True)
class Features:
    """A matrix with a row for each unit, and what its columns mean. It may have no columns.

    Attributes
    ----------
    values
        The numbers. A missing or unseen value is NaN.
    columns
        What each column means.
    """

    values: Floats
    columns: tuple[Column, ...]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Rows) -> Self:
        """Some of the rows.

        Parameters
        ----------
        rows
            Positions, flags or a slice.

        Returns
        -------
        Features
        """
        return replace(self, values=self.values[rows])

    def to_frame(self) -> pd.DataFrame:
        """The features under the user's names: categories as labelled categoricals, and dates as dates.

        A fitted rule gets the same from `Features(values, columns).to_frame()`.

        Returns
        -------
        pandas.DataFrame
            Flags are 0 and 1. A missing or unseen value is missing.
        """
        cells = (column.decode(values) for column, values in zip(self.columns, self.values.T, strict=True))
        frame = pd.DataFrame(dict(enumerate(cells)), pd.RangeIndex(len(self)))
        return frame.set_axis([column.name for column in self.columns], axis=1)


_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 8, 4096
_MOST_LEVELS = 10_000
SMALLEST_GROUP = 10
"""What rests on fewer rows may identify a person. Of such text, only a digest is stored."""
_DIGESTS_A_LEVEL = 300
"""Digests are just long enough to tell levels apart. Trying all phone numbers then matches millions."""
_NEARLY_COMPLETE = 0.9
_AMOUNT = re.compile(
    r"[-+\u2212(]?[$€£¥]?\s?-?(\d{1,3}([,.'\u2019\s]\d{3})+|\d+)([.,]\d+)?\s?[%$€£¥]?\)?|[-+]?(?i:inf(inity)?)"
)
"""What is meant as a number, even if it cannot be read as one without guessing."""
_AS_CATEGORY = (
    'If the column holds categories, say so: `.astype("category")` in pandas, or list it under the '
    "connector's `categories`."
)


def learn_column(series: pd.Series) -> Column:
    """Decide, from the training table, what kind of feature a column is."""
    name, filled = str(series.name), int(series.count())
    if not filled:
        column = Column(name=name, blank=True)
    elif holds_numbers(series) or is_timedelta64_dtype(series.dtype):
        column = Column(name=name, kind="flag" if is_bool_dtype(series.dtype) else "number")
    elif is_datetime64_any_dtype(series.dtype):
        column = Column(name=name, kind="date")
    else:
        codes, values = distinct(series)
        labels = list(map(to_label, values))
        refuse_sheet_errors(series, codes, labels)
        counts = _count(labels, codes)
        column, filled = _learn_from_cells(series, codes, values, counts), counts.total()
    return column.model_copy(update={"complete": filled >= _NEARLY_COMPLETE * len(series)})


def _learn_from_cells(series: pd.Series, codes: Ints, values: list[object], counts: Counter[str]) -> Column:
    """For a column whose type does not tell. `counts` has the rows of each label."""
    name, stated = str(series.name), [text for text in counts if text.lower() != "none"]
    if not counts:
        return Column(name=name, blank=True)
    if isinstance(series.dtype, pd.CategoricalDtype) or not stated:
        return _category(series, codes, values)
    if all(text.lower() in YES_NO for text in counts):
        return Column(name=name, kind="flag")

    def mostly(matching: list[str]) -> bool:
        rows, all_rows = (sum(counts[text] for text in some) for some in (matching, stated))
        return 2 * rows > all_rows or len(matching) > max(10, len(stated) / 2)

    if mostly([text for text in stated if DATE.fullmatch(text)]):
        return Column(name=name, kind="date", day_first=_day_first(series, codes, values))
    amounts = [text for text in stated if NUMBER.fullmatch(text) or _AMOUNT.fullmatch(text)]
    if not mostly(amounts) or (any(map(CODE.fullmatch, amounts)) and all(map(str.isdigit, amounts))):
        return _category(series, codes, values)
    if strays := {text for text in stated if not NUMBER.fullmatch(text)}:
        flagged = np.array([*(str(to_label(value)) in strays for value in values), False])[codes]
        fix = f"Write a plain number, or leave the cell empty. {_AS_CATEGORY}"
        raise bad_cells(series, flagged, "numbers, but something else", fix)
    return Column(name=name)


def _count(labels: Iterable[object], codes: Ints) -> Counter[str]:
    """The rows of each label, given one for each code. A missing label is left out."""
    counts: Counter[str] = Counter()
    for label, rows in zip(labels, np.bincount(codes + 1)[1:].tolist(), strict=True):
        if label is not None:
            counts[str(label)] += rows
    return counts


def _category(series: pd.Series, codes: Ints, values: list[object]) -> Column:
    refuse_rounded(series)
    counts = _count(map(to_category, values), codes)
    for slip, meant in list(slips(counts)):
        counts[meant] += counts.pop(slip)
    # Nothing can be learned about a level from a single row.
    repeated = (level for level in counts if counts[level] > 1)
    kept = sorted(repeated, key=lambda level: (-counts[level], level))[:_MOST_LEVELS]
    common = sorted(level for level in kept if counts[level] >= SMALLEST_GROUP)
    digits = ceil(log(_DIGESTS_A_LEVEL * (len(kept) - len(common) + 1), 16))
    rare = sorted({_digest(level, digits) for level in kept if counts[level] < SMALLEST_GROUP})
    return Column(name=str(series.name), kind="category", levels=(*common, *rare), rare=len(rare))


def _digest(level: str, digits: int) -> str:
    return f"<rare {hashlib.blake2s(level.encode(errors='replace')).hexdigest()[:digits]}>"


def _day_first(series: pd.Series, codes: Ints, values: list[object]) -> bool | None:
    """Whether the column's dates put the day before the month, if any of them tells."""
    shown = [shows_day_first(str(value).strip()) for value in values]
    if True in shown and False in shown:
        month_first = np.array([*(order is False for order in shown), False])[codes]
        problem = f"dates with the day first, such as {values[shown.index(True)]!r}, but the month first"
        raise bad_cells(series, month_first, problem, "Write dates as 2024-01-31.")
    return next((order for order in shown if order is not None), None)


def encode(
    frame: pd.DataFrame, columns: Sequence[Column], dtype: DTypeLike = np.float64, warn: bool = True
) -> Features:
    """The frame's features, found by name. With `warn`, unseen categories are counted in a warning."""
    places = [place for place, column in enumerate(columns) if not column.blank]
    positions = locate_columns(frame.columns.tolist(), [columns[place].name for place in places])
    values = np.empty((len(frame), len(columns)), dtype)
    values[:, [column.blank for column in columns]] = np.nan
    unseen: list[str] = []
    # Writing a column of a tall matrix touches all its memory, so several are written in one pass.
    for some in batched(zip(places, positions, strict=True), _COLUMNS_AT_ONCE, strict=False):
        read = {place: read_column(frame.iloc[:, at], columns[place], unseen) for place, at in some}
        for rows in runs(len(frame), _ROWS_AT_ONCE):
            for place, cells in read.items():
                values[rows, place] = cells[rows]
    if unseen and warn:
        message = f"Categories that were absent or rare in training are read as missing: {'; '.join(unseen)}."
        warnings.warn(message, ItrWarning, stacklevel=3)
    return Features(values, tuple(columns))


def read_column(series: pd.Series, column: Column, unseen: list[str] | None = None) -> Floats:
    """One feature's numbers. Categories that it does not know are described in `unseen`."""
    match column.kind:
        case "number":
            return read_numbers(series)
        case "flag":
            return read_optional_flags(series)
        case "date":
            return _read_dates(series, column.day_first)
        case "arm":
            arms = read_arms(series, column.levels)
            return np.where(arms < 0, np.nan, arms)
        case "category":
            return _read_categories(series, column, unseen)


def _read_dates(series: pd.Series, day_first: bool | None) -> Floats:
    if infer_dtype(series) == "string":
        with suppress(
            pa.ArrowInvalid, pa.ArrowTypeError
        ):  # plain ISO text, the usual case, needs no look at each value
            series = pa.array(series).cast(pa.timestamp("us")).to_pandas()
    if is_datetime64_any_dtype(series.dtype):
        moments = pd.to_datetime(series, utc=True).dt.tz_localize(None).to_numpy("datetime64[us]")
        days: Floats = (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        return days
    order = {True: "the day first", False: "the month first", None: "no order of day and month"}[day_first]
    # The other rows are no guide to the order: a row's arm must not depend on its batch.
    return convert_cells(
        series,
        partial(to_days, day_first=day_first),
        f"a value that is not a date, or is ambiguous (the training data showed {order}),",
        f"Write dates as 2024-01-31, or give the file's connector `day_first`. {_AS_CATEGORY}",
    )


def _read_categories(series: pd.Series, column: Column, unseen: list[str] | None) -> Floats:
    refuse_rounded(series)
    codes, values = distinct(series)
    read, positions, new = _level_reader(column), np.full(len(values) + 1, np.nan), []
    for code, value in enumerate(values):
        try:
            positions[code] = read(value)
        except ValueError:
            new.append(code)
    if new and unseen is not None:
        rows = int(np.isin(codes, new).sum())
        # Rare text may identify a person, and warnings end up in logs.
        counts = np.bincount(codes + 1)[1:][new]
        example = f", such as {values[new[counts.argmax()]]!r:.40}" if counts.max() >= SMALLEST_GROUP else ""
        unseen.append(f"{rows:,} row{'s' * (rows > 1)} of {column.name!r}{example}")
    return positions[codes]


@lru_cache(maxsize=1024)
def _level_reader(column: Column) -> Callable[[object], float]:
    """Gives a cell's position among the levels, NaN if it is missing, and a `ValueError` if it is unseen."""
    by_text = {level: position for position, level in enumerate(column.levels)}
    numbers = [_exact_number(level) for level in column.levels]
    spellings = Counter(numbers)
    by_number: dict[Decimal | None, int] = {
        n: at for at, n in enumerate(numbers) if n is not None and spellings[n] == 1
    }

    common = column.levels[: len(column.levels) - column.rare]
    by_loose_spelling = {loose_spelling(level): at for at, level in reversed(list(enumerate(common)))}

    def rare_spellings(text: str) -> list[str]:
        """A digest cannot be read as a number, so the ways in which the number was written are tried."""
        if (number := _exact_number(text)) is None:
            return [text]
        padded = () if CODE.fullmatch(text) else (text.zfill(width) for width in range(len(text) + 1, 21))
        return [text, str(to_label(number)), *padded]

    def read(cell: object) -> float:
        if is_rounded(cell):
            raise ValueError(cell)
        if (text := to_category(cell)) is None:
            return np.nan
        if text in by_text:
            return by_text[text]
        for spelling in rare_spellings(text) if column.rare else ():
            if (digest := _digest(spelling, len(column.levels[-1]) - len("<rare >"))) in by_text:
                return by_text[digest]
        # On its way here, "01234" may have become 1234, and 1 the text "1.0".
        if not CODE.fullmatch(text) and (number := _exact_number(text)) in by_number:
            return by_number[number]
        if text == "NA":
            return np.nan
        if (loose := loose_spelling(text)) in by_loose_spelling and loose not in MISSING_SPELLINGS:
            return by_loose_spelling[loose]
        raise ValueError(cell)

    return read


def _exact_number(text: str) -> Decimal | None:
    if NUMBER.fullmatch(text) and isfinite(float(text)):
        return Decimal(text)
    return Decimal(YES_NO[text.lower()]) if text.lower() in YES_NO else None
