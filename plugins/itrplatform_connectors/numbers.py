"""Turns columns of text into numbers, however the writer's country spells them, where no cell is altered."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from itrplatform import ItrError
from itrplatform.connectors import MISSING_SPELLINGS, describe_rows
from itrplatform_connectors.dates import to_iso
from itrplatform_connectors.values import EXACT

type Mark = Literal[".", ","]

_GAPS = " '\u2019\u00a0\u202f"
_SPELLING = {
    mark: rf"^[-+]?([1-9]\d{{0,2}}([{thousands}{_GAPS}]\d{{3}})+|\d+|[{mark}]\d+)"
    rf"([{mark}]\d*)?([eE][-+]?\d+)?$"
    for mark, thousands in (".,", ",.")
}
_MISSING = pa.array(sorted(MISSING_SPELLINGS))
_LONG = r"^\s*([-+]?\d{16,}(\.0*)?|\+\d[\d ]{6,})\s*$"
"""An id that a float may round, or a phone number."""
_CODE = r"^\s*(0\d+|\d+[eE]\d+)\s*$"
FEW_SPELLINGS = 20
"""A column with no more than this may hold versions or doses, where 1.1 and 1.10 differ."""


def shown_mark(cells: Iterable[str]) -> Mark | None:
    """The decimal mark that more of the cells need. 12,5 needs a comma, while 1,250 could have either."""
    point, comma = (re.compile(_SPELLING[mark]).match for mark in ".,")
    votes = sum(bool(point(cell)) - bool(comma(cell)) for cell in map(str.strip, cells))
    return None if votes == 0 else "." if votes > 0 else ","


def is_plain(mark: Mark | None, points_are_decimal: bool) -> bool:
    """Whether 1.250 is 1.25 in a file."""
    return mark == "." or (mark is None and points_are_decimal)


@dataclass
class ColumnReader:
    """Reads one column of text, whole or a block at a time.

    What a block shows holds for the later ones. A block that numbers would alter stays text, in which the
    core finds the same numbers, so no cell's meaning depends on its block.
    """

    mark: Mark | None
    """The file's decimal mark, if it is known."""
    points_are_decimal: bool = True
    """Whether 1.250 may be taken as 1.25 when nothing in the file says otherwise."""
    day_first: bool | None = None
    whole: bool = True
    """Whether one block is all there is."""

    _own_mark: Mark | None = None
    _form: Literal["numbers", "codes", "words"] | None = None
    _na_is_code: bool | None = None

    def read(self, cells: pd.Series) -> pd.Series:
        """Numbers, if every cell is one or is missing. Otherwise text, for the study to judge."""
        text = pa.array(cells, pa.large_string())
        if self._form == "words" or (self._form is None and _starts_with_words(text)):
            return self._words(cells, text)
        plain, numbers = self._parse(text, cells)
        if plain is None:
            return self._words(cells, text)
        if numbers is not None and self._form != "codes":
            values = numbers.to_numpy(zero_copy_only=False)
            if not self._would_change(plain, values):
                self._form = "numbers" if plain.null_count < len(plain) else self._form
                return narrow(pd.Series(values, cells.index, name=cells.name, copy=False))
        self._form = "codes"
        # With its numbers in plain form, a cell that is not one will be the one reported.
        return pd.Series(plain.to_pandas().array, cells.index, name=cells.name)

    def as_numbers(self, cells: pd.Series) -> pd.Series | None:
        """The block as numbers, if it shows by itself that it holds them, with the earlier blocks' mark."""
        alone = replace(self, whole=False, _own_mark=None)
        with suppress(ItrError):  # the whole column may settle what one block leaves unclear
            numbers = alone.read(cells)
            self._own_mark = self._own_mark or alone._own_mark
            if numbers.dtype.kind in "if" and alone._own_mark in (None, self._own_mark):
                return numbers
        return None

    def _words(self, cells: pd.Series, text: pa.Array) -> pd.Series:
        self._form = "words"
        if may_hold(text, b"N") and (na := cells.str.strip() == "NA").any():
            if self._na_is_code is None:
                self._na_is_code = _na_is_code(cells, int(na.sum()))
            cells = cells if self._na_is_code else cells.mask(na)
        return narrow(cells if self.day_first is None else to_iso(cells, self.day_first))

    def _would_change(self, text: pa.Array, values: np.ndarray) -> bool:
        """Whether the column has ids, codes or versions, which becoming numbers would alter or merge."""
        # A pattern is slow, so it sees only the few cells that may match.
        if np.fmax.reduce(values, initial=0) >= 1e6 or np.fmin.reduce(values, initial=0) <= -1e6:
            suspects = pc.or_(pc.starts_with(text, "+"), pa.array(abs(values) >= 1e15))
            if _any_match(text.filter(suspects), _LONG):
                return True
        fractions = any((np.floor(some) < some).any() for some in (values[:100], values))
        if fractions or may_hold(text, b"."):  # reading 1.000 as 1 also settles the mark
            self._own_mark = self._own_mark or "."
        if fractions:
            return _has_versions(text, self.whole)
        padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
        return _any_match(text.filter(pc.or_(padded, pc.invert(pc.ascii_is_decimal(text)))), _CODE)

    def _parse(self, text: pa.Array, cells: pd.Series) -> tuple[pa.Array | None, pa.Array | None]:
        """The text with its numbers in plain form, unless few are numbers, and the numbers, if all are."""
        plain = is_plain(self._own_mark or self.mark, self.points_are_decimal)
        if plain and (numbers := _cast(text)) is not None:
            return text, numbers
        text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\u2212", "-")
        text = pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING), None, text)
        if plain and (numbers := _cast(text)) is not None:
            return text, numbers
        fits = {mark: pc.match_substring_regex(text, pattern) for mark, pattern in _SPELLING.items()}
        counts = {mark: pc.sum(fit, min_count=0).as_py() for mark, fit in fits.items()}
        if self._form is None and 2 * max(counts.values()) < len(text) - text.null_count:
            return None, None
        mark = self._own_mark or self._column_mark(counts, text, fits["."], cells)
        if _any_match(text, "[.,]"):
            self._own_mark = mark
        bare = pc.replace_substring_regex(text, f"[{_GAPS}{',' if mark == '.' else '.'}]", "")
        spelt = pc.and_not(fits[mark], pc.match_substring_regex(text, _LONG))
        text = pc.if_else(spelt, pc.replace_substring(bare, ",", "."), text)
        return text, _cast(text)

    def _column_mark(self, counts: dict[str, int], text: pa.Array, fits: pa.Array, cells: pd.Series) -> Mark:
        """What the column itself shows, or else the file. Against the file, a stray 12,5 is not enough."""
        if counts[","] > counts["."] * (2 if self.mark == "." else 1):
            return ","
        if counts["."] > counts[","]:
            return "."
        if self.mark:
            return self.mark
        marked = pc.match_substring_regex(text, "," if self.points_are_decimal else "[.,]")
        unclear = pc.and_(fits, marked).fill_null(False).to_numpy(zero_copy_only=False)
        if unclear.any():
            rows = describe_rows(cells.index, unclear)
            raise ItrError(
                f"Column {cells.name!r} has a mark that may be for decimals or for thousands in {rows}: "
                f"{cells[unclear].iloc[0]!r}. Give the connector `decimal`: '.' or ','."
            )
        return "."


def _starts_with_words(text: pa.Array) -> bool:
    # Dropping the nulls copies the cells, so it looks beyond the top only if it must.
    top = text[:1000].drop_null()
    sample = (cell.as_py().strip() for cell in (top if len(top) >= 200 else text.drop_null())[:200])
    # A date such as 2024-01-31 has only the characters of a number, but is none.
    number = re.compile(r"(?!\d{4}-\d\d-\d\d)[-+\u2212]?[\d.,][\d.,eE+\-\s'\u2019]*|None")
    words = (not number.fullmatch(cell) for cell in sample if cell.lower() not in MISSING_SPELLINGS)
    return next(words, False) and all(words)


def raw_bytes(cells: pa.Array | pa.ChunkedArray) -> list[np.ndarray]:
    """All the text at once, which is far quicker to search than each cell. A slice may bring more."""
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return [np.frombuffer(chunk.buffers()[2] or b"", np.uint8) for chunk in chunks]


def may_hold(cells: pa.Array | pa.ChunkedArray, characters: bytes) -> bool:
    """False if no cell has any of these characters."""
    texts = [text for text in raw_bytes(cells) if text.min(initial=255) <= max(characters)]
    return any((text == character).any() for text in texts for character in characters)


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _has_versions(text: pa.Array, whole: bool) -> bool:
    """Whether two of a few spellings, both common, are the same fraction, as 1.1 and 1.10."""
    if len(text[:1000].drop_null().unique()) > FEW_SPELLINGS:
        return False
    if len(spellings := text.drop_null().value_counts()) > FEW_SPELLINGS:
        return False
    counts: dict[float, list[int]] = {}
    for spelling, count in (pair.values() for pair in spellings.to_pylist()):
        if not float(spelling).is_integer():
            # Its twin may be in another block.
            if not whole and spelling.endswith("0"):
                return True
            counts.setdefault(float(spelling), []).append(count)
    return any(len(sizes) > 1 and sorted(sizes)[-2] >= 0.1 * max(sizes) for sizes in counts.values())


def _na_is_code(cells: pd.Series, count: int) -> bool:
    """R writes NA for a missing value, but it is also North America and Namibia."""
    if min(count, cells.isna().sum()) >= max(2, 0.01 * len(cells)):
        return True
    labels = pd.Series(cells.dropna().unique()).str.strip()
    labels = labels[~labels.str.lower().isin(MISSING_SPELLINGS)]
    flags = labels.isin(["TRUE", "FALSE", "YES", "NO"]).all()
    return not flags and bool(labels.str.fullmatch("[A-Z]{2,}([-_ &][A-Z]+)*").mean() > 0.5)


def _cast(text: pa.Array) -> pa.Array | None:
    try:
        # A cast goes on past its first failure, slowly, so try a little first.
        text[:1000].cast(pa.float64())
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def _whole(values: np.ndarray) -> bool:
    return bool(((values == np.trunc(values)) & (abs(values) < EXACT)).all())


def narrow(column: pd.Series) -> pd.Series:
    """A whole column as integers or booleans, if that is all it holds."""
    if column.dtype == np.float64:
        values = column.to_numpy()
        return column.astype(np.int64) if _whole(values[:100]) and _whole(values) else column
    if len(column) and str(column.iloc[0]).strip().lower() in ("true", "false"):
        words = column.str.strip().str.lower()
        if words.isin(["true", "false"]).all():
            return words == "true"
    return column
