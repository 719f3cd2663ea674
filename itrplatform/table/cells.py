"""What one cell of a table means. Whole columns apply these to their distinct values."""

import math
import re
import unicodedata
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd
from dateutil import parser

from itrplatform.arrays import Label

MISSING_SPELLINGS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "\\n", ".", "-", "--", "?"]
)
"""In lower case. "None" is not among them: it is missing only where a number or a date belongs."""

SHEET_ERRORS = frozenset(["#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"])
"""What a broken formula shows. #N/A is a spelling of missing."""

YES_NO = {"yes": 1.0, "no": 0.0, "true": 1.0, "false": 0.0}
FLAG_WORDS = YES_NO | {"y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0, "on": 1.0, "off": 0.0}

NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
CODE = re.compile(r"0\d+")
"""Digits whose leading zero matters, such as a zip code."""

FORMULA = r"'*\s*[-=+@]"
"""How a cell starts that a spreadsheet may run. In CSV, one more apostrophe before it keeps it text."""
FORMULA_GUARD = re.compile(f"^'({FORMULA})")

_TIME = r"([T ,]+\d{1,2}:\d\d.*)?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2(\d{{4}}|(?<!\.)\d\d){_TIME}")
DATE = re.compile(
    rf"{DAY_AND_MONTH.pattern}|(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[- ]?{_MONTH}[-, ]*(\d\d){{1,2}}"
    rf"|([a-z]+, )?{_MONTH} \d\d?,? \d{{4}}){_TIME}",
    re.IGNORECASE,
)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_label(cell: object) -> Label | None:
    """The cell as a plain Python value, without stray spaces and with 1.0 as 1. None if it is missing."""
    if isinstance(cell, str):
        text = unicodedata.normalize("NFC", cell.strip()).replace("\xa0", " ")
        return None if text.lower() in MISSING_SPELLINGS else text
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, int | np.integer):
        return int(cell)
    if isinstance(cell, Decimal) and cell.is_finite() and cell == cell.to_integral_value():
        return int(cell)
    if isinstance(cell, float | Real | Decimal):
        number = float(str(cell)) if isinstance(cell, np.float32) else float(cell)
        return None if math.isnan(number) else int(number) if number.is_integer() else number
    return None if cell is None or cell is pd.NA or cell is pd.NaT else str(cell)


def to_category(cell: object) -> str | None:
    """The cell as the name of a category or a group. Here NA is a name: North America, or Namibia."""
    if isinstance(cell, str) and cell.strip() == "NA":
        return "NA"
    return None if (label := to_label(cell)) is None else str(label)


def is_rounded(cell: object) -> bool:
    """Whether the cell is a float too large to hold every digit of an id or a code."""
    return isinstance(cell, float | np.floating) and bool(np.spacing(np.abs(cell)) > 1)


def to_number(cell: object) -> float:
    """The cell as a finite number, or NaN if it is missing. Anything else is a `ValueError`."""
    if isinstance(cell, float | int | np.floating):
        number = float(cell)
    elif isinstance(cell, timedelta):
        number = cell / timedelta(days=1)
    elif (label := to_label(cell)) is None:
        return math.nan
    elif isinstance(label, str) and not NUMBER.fullmatch(label):
        word = label.lower()
        number = math.nan if word == "none" else FLAG_WORDS.get(word, math.inf)
    else:
        number = float(label)
    if math.isinf(number):
        raise ValueError(cell)
    return number


def to_days(cell: object, day_first: bool | None) -> float:
    """A date as days since 1970 in UTC, or NaN if it is missing. Anything else is a `ValueError`.

    That includes a date whose order of day and month is unknown, or contradicts `day_first`.
    """
    label = to_label(cell)
    if label is None or str(label).lower() == "none":
        return math.nan
    if not isinstance(cell, date | np.datetime64) and not DATE.fullmatch(str(label)):
        raise ValueError(cell)
    text = str(label)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        if parts := DAY_AND_MONTH.fullmatch(text):
            shown = shows_day_first(text)
            orders = {shown, day_first} - {None}
            if len(orders) != 1 and int(parts[1]) != int(parts[3]):
                raise
            moment = parser.parse(text, dayfirst=True in orders)
        else:
            moment = parser.parse(text)
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) / timedelta(days=1)


def shows_day_first(text: str) -> bool | None:
    """True for 31/01/2024 or 01.02.2024, False for 01/31/2024, None if the text does not tell."""
    parts = DAY_AND_MONTH.fullmatch(text)
    if not parts:
        return None
    if int(parts[3]) > 12:
        return False
    return True if int(parts[1]) > 12 or parts[2] == "." else None


def normalize_name(name: object) -> str:
    """A name without its letter case and stray spaces.

    Parameters
    ----------
    name
        A column's name, or a label.

    Returns
    -------
    str
    """
    return " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()
