"""Finds a table's columns, and reads them as numbers, flags, arms or groups."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from math import isfinite
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_complex_dtype, is_float_dtype, is_numeric_dtype

from itrplatform.arrays import Flags, Floats, Ints, Label
from itrplatform.errors import ItrError
from itrplatform.table.cells import (
    CODE,
    FLAG_WORDS,
    FORMULA_GUARD,
    MISSING_SPELLINGS,
    NUMBER,
    SHEET_ERRORS,
    is_rounded,
    normalize_name,
    to_category,
    to_label,
    to_number,
)

ROW_NUMBERS = "position"
"""The name of the index of a table that came from a file or a database. It counts rows from 0."""

_ROWS_SHOWN = 3
_STRAY_MARKS = " .,;:!?*_/'\"`\u3002"
"""Not + or -, which make grades and blood groups differ."""
_RARE = 0.1
_CODE_NAME = re.compile(
    r"(?i:(^|[\W_])(id(num)?|uuid|guid|key|code|zip(code)?|postcode|sku)$)|^(?i:id_)|[a-z](I[dD]|Code)$"
)


def locate_columns(headers: Iterable[object], names: Iterable[str]) -> list[int]:
    """Each name's position among `headers`: an exact match, or else one that ignores case and spaces.

    Parameters
    ----------
    headers
        The table's column names.
    names
        The columns that are wanted.

    Returns
    -------
    list of int
    """
    texts, names = [str(header) for header in headers], list(names)
    exact, loose = _positions(texts), None
    found = []
    for name in names:
        matches = exact.get(str(name))
        if not matches:
            loose = loose or _positions(map(normalize_name, texts))
            matches = loose.get(normalize_name(name))
        if not matches:
            raise _absent(name, names, texts)
        if len(matches) > 1:
            listed = ", ".join(repr(texts[position]) for position in matches)
            raise ItrError(
                f"The table has {len(matches)} columns named {name!r} ({listed}). Rename all but one."
            )
        found.append(matches[0])
    return found


def _absent(name: str, wanted: Sequence[str], headers: Sequence[str]) -> ItrError:
    """A column that is itself wanted cannot be what was meant, so it is not suggested."""
    taken, there = set(map(normalize_name, wanted)), set(map(normalize_name, headers))
    if spare := [header for header in headers if normalize_name(header) not in taken]:
        message = str(ItrError.unknown("column", name, spare))
    else:
        message = f"Unknown column {name!r}. Add it to the table."
    others = [
        repr(other) for other in dict.fromkeys(wanted) if other != name and normalize_name(other) not in there
    ]
    return ItrError(f"{message} Also absent: {', '.join(others):.200}." if others else message)


def _positions(texts: Iterable[str]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, text in enumerate(texts):
        positions[text].append(position)
    return positions


def among(headers: Iterable[object], names: Iterable[str]) -> list[str]:
    """Those of the names that a table with these headers has."""
    present = set(map(normalize_name, headers))
    return [name for name in names if normalize_name(name) in present]


def select_columns(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Those columns, once each, under the names asked for."""
    wanted, headers = list(dict.fromkeys(names)), frame.columns.tolist()
    positions = locate_columns(headers, wanted)
    if wanted == headers:
        return frame
    if len(frame) < 10_000 or not wanted:
        return frame.take(positions, axis=1).set_axis(wanted, axis=1)
    # Slower to start than `take`, but it copies no data.
    return pd.concat([frame.iloc[:, position] for position in positions], axis=1, keys=wanted)


def describe_rows(index: pd.Index, flagged: Flags) -> str:
    """Such as "3 rows (first: 4, 17, 20)", in terms that let the table's owner find them.

    Parameters
    ----------
    index
        The table's index.
    flagged
        Which rows to describe.

    Returns
    -------
    str
    """
    count, first = int(np.count_nonzero(flagged)), np.flatnonzero(flagged)[:_ROWS_SHOWN]
    if index.name == ROW_NUMBERS:
        where = f"data row {', '.join(str(position + 1) for position in index[first])}"
    elif index.is_unique:
        where = f"{index.name or ''} {', '.join(map(repr, index[first].tolist()))}".strip()
    else:
        where = f"position {', '.join(map(str, first))}, counting from 0"
    return f"1 row ({where})" if count == 1 else f"{count:,} rows (first: {where})"


def bad_cells(series: pd.Series, flagged: Flags, problem: str, fix: str) -> ItrError:
    """The error for flagged cells. It names the column, the rows and the first value."""
    value = series.iloc[[int(np.argmax(flagged))]].tolist()[0]
    rows = describe_rows(series.index, flagged)
    return ItrError(f"Column {series.name!r} has {problem} in {rows}: {value!r:.60}. {fix}")


def distinct(series: pd.Series) -> tuple[Ints, list[Any]]:
    """Each row's position among the column's distinct values (-1 for a null), and those values."""
    try:
        codes, values = series.factorize()
    except (TypeError, NotImplementedError):
        raise ItrError(
            f"Column {series.name!r} holds lists or other nested values. Give each its own column."
        ) from None
    return codes, list(np.asarray(values)) if values.dtype == np.float32 else values.tolist()


def refuse_sheet_errors(series: pd.Series, codes: Ints, labels: Sequence[Label | None]) -> None:
    """A broken formula would otherwise become a category or an arm. `codes` index `labels`."""
    if not SHEET_ERRORS.isdisjoint(labels):
        flagged = np.array([*(label in SHEET_ERRORS for label in labels), False])[codes]
        raise bad_cells(
            series, flagged, "a spreadsheet error", "Repair the formula, or leave the cell empty."
        )


def refuse_rounded(series: pd.Series) -> None:
    """Refuse ids or codes that lost their last digits on the way here, and so no longer tell units apart."""
    if is_float_dtype(series.dtype):
        with np.errstate(invalid="ignore"):
            rounded = np.spacing(np.abs(series.to_numpy(na_value=np.nan))) > 1
    elif series.dtype == object or isinstance(series.dtype, pd.CategoricalDtype):
        codes, values = distinct(series)
        rounded = np.array([*map(is_rounded, values), False])[codes]
    else:
        return
    if rounded.any():
        problem = "a long id or code stored as a floating-point number, which drops its last digits,"
        fix = 'Read the column as text or as "Int64"; in JSON, send it as a string.'
        raise bad_cells(series, rounded, problem, fix)


def convert_cells(series: pd.Series, convert: Callable[[Any], float], problem: str, fix: str) -> Floats:
    """Apply `convert` to each distinct value. The cells for which it raises `ValueError` are reported."""
    codes, values = distinct(series)
    converted = np.full(len(values) + 1, np.nan)
    for position, value in enumerate(values):
        try:
            converted[position] = convert(value)
        except (ValueError, OverflowError):
            converted[position] = np.inf
    if np.isinf(converted).any():
        raise bad_cells(series, np.isinf(converted)[codes], problem, fix)
    return converted[codes]


def holds_numbers(series: pd.Series) -> bool:
    return is_numeric_dtype(series.dtype) and not is_complex_dtype(series.dtype)


def read_filled(series: pd.Series) -> Flags:
    """Whether each cell is neither null nor a spelling of missing."""
    if holds_numbers(series) or series.dtype.kind in "mM":
        return series.notna().to_numpy()
    codes, values = distinct(series)
    return np.array([*(to_label(value) is not None for value in values), False])[codes]


def read_numbers(series: pd.Series) -> Floats:
    """The column as float64, which may be a read-only view. Missing is NaN; yes and no are 1 and 0."""
    problem, fix = "a value that is not a finite number", "Write a plain number, or leave the cell empty."
    if holds_numbers(series):
        plain = isinstance(series.dtype, np.dtype)
        numbers = np.asarray(series, np.float64) if plain else series.to_numpy(np.float64, na_value=np.nan)
        if (infinite := np.isinf(numbers)).any():
            raise bad_cells(series, infinite, problem, fix)
        return numbers
    numbers = convert_cells(series, to_number, problem, fix)
    if _neither_yes_nor_no(numbers).any():
        # Among amounts, a "no" is a stray word and not a zero.
        words = series.astype("str").str.strip().str.lower().isin(FLAG_WORDS).to_numpy()
        if words.any():
            raise bad_cells(series, words, problem, fix)
    return numbers


def _neither_yes_nor_no(numbers: Floats) -> Flags:
    flagged: Flags = (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)
    return flagged


def to_flag(cell: object) -> float:
    """1, 0 or NaN. Anything else is a `ValueError`."""
    number = to_number(cell)
    if number not in (0, 1) and not np.isnan(number):
        raise ValueError(cell)
    return number


def read_optional_flags(series: pd.Series) -> Floats:
    """The column as 1, 0 or NaN."""
    if is_bool_dtype(series.dtype) and holds_numbers(series):
        return read_numbers(series)
    return convert_cells(series, to_flag, "a value other than yes or no", "Write true/false, yes/no or 1/0.")


def read_flags(series: pd.Series) -> Flags:
    """The column as booleans. Every row needs a value."""
    if series.dtype == np.bool_:
        return series.to_numpy()
    numbers = read_optional_flags(series)
    if (missing := np.isnan(numbers)).any():
        raise bad_cells(series, missing, "no value", "Write true or false in every row.")
    return numbers.astype(np.bool_)


def _identity(label: Label | None) -> str:
    """What all spellings of one label share. 1.0 is 1, but the versions 1.1 and 1.10 differ."""
    if isinstance(label, str) and NUMBER.fullmatch(label) and not CODE.fullmatch(label):
        whole = isfinite(float(label)) and float(label).is_integer()
        label = to_label(Decimal(label)) if whole else label
    return normalize_name(FORMULA_GUARD.sub(r"\1", str(label)))


def read_labels(series: pd.Series) -> tuple[Ints, tuple[Label, ...]]:
    """Each row's position among the sorted labels (-1 if missing), and the labels.

    Spellings that differ in case or spaces are one label, spelt in the commonest way. A rare one that
    differs only in trailing punctuation may be a slip or a variant, so it is refused.
    """
    codes, values = distinct(series)
    found = [to_label(value) for value in values]
    refuse_sheet_errors(series, codes, found)
    spellings: dict[str, Counter[Label]] = defaultdict(Counter)
    for label, count in zip(found, np.bincount(codes + 1)[1:].tolist(), strict=True):
        if label is not None:
            spellings[_identity(label)][label] += count
    commonest = [min((-n, repr(s), s) for s, n in counts.items())[2] for counts in spellings.values()]
    labels = tuple(sorted(commonest, key=lambda label: (isinstance(label, str), label)))
    positions = {_identity(label): position for position, label in enumerate(labels)}
    recoded = [-1 if label is None else positions[_identity(label)] for label in found]
    codes = np.array([*recoded, -1])[codes]
    sizes = {identity: counts.total() for identity, counts in spellings.items()}
    for rare, common in slips(sizes):
        problem = f"{labels[positions[common]]!r} in {sizes[common]:,} rows, but other punctuation after it"
        fix = "Correct the spelling or, if it is meant to differ, give it a name of its own."
        raise bad_cells(series, codes == positions[rare], problem, fix)
    return codes, labels


def loose_spelling(text: str) -> str:
    """A label without its letter case, its stray spaces and the punctuation at its end."""
    return normalize_name(text).rstrip(_STRAY_MARKS)


def slips(sizes: dict[str, int]) -> Iterator[tuple[str, str]]:
    """Each rare label that differs from a common one only in case or final punctuation, and that one."""
    commonest: dict[str, str] = {}
    for label in sorted(sizes, key=lambda label: (-sizes[label], label)):
        twin = commonest.setdefault(loose_spelling(label), label)
        if sizes[label] < _RARE * sizes[twin]:
            yield label, twin


def match_label(label: object, labels: Sequence[Label]) -> int:
    """The position of `label` among `labels`, however it is spelt. A `ValueError` if there is none."""
    identities = [_identity(known) for known in labels]
    # A fraction that is no longer text, such as 1.1, may have been written 1.10.
    if (identity := _identity(to_label(label))) in identities and not isinstance(to_label(label), float):
        return identities.index(identity)
    # YAML turns No into False and 01 into 1.
    number = to_number(label)
    (position,) = (position for position, known in enumerate(labels) if _equals_number(known, number))
    return position


def _equals_number(label: Label, number: float) -> bool:
    try:
        return to_number(label) == number
    except ValueError:
        return False


def find_label(label: object, labels: Sequence[Label], what: str) -> int:
    """As `match_label`, for a label that the user named. `what` is its role, such as "control arm"."""
    try:
        return match_label(label, labels)
    except ValueError:
        alike = [known for known in labels if isinstance(label, float) and _equals_number(known, label)]
        if alike:
            raise ItrError(f"The {what}, {label}, could be any of {alike}. Write it in quotes.") from None
        raise ItrError.unknown(what, label, labels) from None


def read_arms(series: pd.Series, arms: Sequence[Label]) -> Ints:
    """Each row's position in `arms`, or -1 if it is missing."""
    codes, values = distinct(series)
    positions = np.full(len(values) + 1, -1)
    for code, value in enumerate(values):
        if (label := to_label(value)) is not None:
            try:
                positions[code] = find_label(label, arms, "arm")
            except ItrError as error:
                rows = describe_rows(series.index, codes == code)
                raise ItrError(f"Column {series.name!r}, {rows}: {error}") from None
    return positions[codes]


def read_groups(series: pd.Series) -> Ints:
    """Codes from 0 for ids, clusters, strata or folds, in their sorted order. Every row needs a value."""
    refuse_rounded(series)
    if holds_numbers(series):
        codes = series.factorize(sort=True)[0]
    else:
        codes, values = series.factorize()
        is_text = pd.api.types.infer_dtype(values) == "string"
        names = pd.Series(values) if is_text else pd.Series(map(to_category, values), dtype=object)
        texts = names.astype("str").str.strip().where(names.notna())
        missing = texts.str.lower().isin(MISSING_SPELLINGS)
        if not (numeric := (texts.str.fullmatch(NUMBER.pattern, na=True) | missing).all()):
            missing &= texts != "NA"  # among names it is one too, as in `to_category`
        texts = texts.mask(missing)
        ranks = texts.rank(method="dense").to_numpy(float, na_value=0).astype(np.intp) - 1
        if numeric:
            # Ids keep their order whether they arrive as numbers or as text.
            ordered = texts.dropna().groupby(ranks[ranks >= 0]).first()
            by_size = np.argsort(np.asarray(ordered, np.float64), kind="stable")
            ranks = np.append(np.argsort(by_size), -1)[ranks]
        codes = np.append(ranks, -1)[codes]
    if (codes < 0).any():
        rows = describe_rows(series.index, codes < 0)
        raise ItrError(f"Column {series.name!r} has no value in {rows}. Fill it in, or remove those rows.")
    return codes


def label_arms(arms: pd.Index, arm: Ints) -> Any:
    """The label at each position, and a missing value for -1."""
    return pd.array(arms.tolist()).take(arm, allow_fill=True) if (arm < 0).any() else arms.take(arm)


def is_code_name(name: str) -> bool:
    """Return whether a column's `name` suggests identifiers or codes, such as `merchant_id` or `zipCode`."""
    return _CODE_NAME.search(name) is not None
