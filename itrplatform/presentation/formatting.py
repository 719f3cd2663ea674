"""Formats numbers and names identically for the terminal, the HTML report and the plots."""

import hashlib
from math import floor, isfinite, log10

import pandas as pd

_MAX_DIGITS = 11
_MAX_DECIMALS = 7


def format_number(value: float, margin: float = 0.0) -> str:
    """Format a number with as many digits as its uncertainty supports.

    Parameters
    ----------
    value
        The number. NaN gives an empty string.
    margin
        Its uncertainty, which is given two significant digits. Without one, `value` gets three.
    """
    if not isfinite(value):
        return "" if pd.isna(value) else str(value)
    if not (margin > 0 and isfinite(margin)):
        if value == 0:
            return "0"
        margin = abs(value) / 10
    size = max(abs(value), margin)
    last_digit = max(floor(log10(margin)) - 1, floor(log10(size)) - _MAX_DIGITS + 1)
    if last_digit < -_MAX_DECIMALS or size >= 1e10:
        return f"{value:z.{floor(log10(size)) - last_digit}e}"
    return f"{value:z,.{max(-last_digit, 0)}f}"


def compute_precision(value: float, margin: float) -> float:
    """Return `margin`, reduced if necessary so that a nonzero `value` is not formatted as zero."""
    return min(margin, 10 * abs(value)) if value else margin


def format_interval(value: float, low: float, high: float) -> str:
    """Format `value [low, high]`. An end that is not zero gets enough digits to show its sign."""
    margin = (high - low) / 2
    if not margin > 0:
        return format_number(value)
    ends = (format_number(end, compute_precision(end, margin)) for end in (low, high))
    return f"{format_number(value, margin)} [{', '.join(ends)}]"


def format_percent(share: float) -> str:
    """Format a share as a percentage.

    Parameters
    ----------
    share
        Such as 0.2. NaN gives an empty string.
    """
    digits = 2 if 0 < abs(share) < 0.01 else 1
    return f"{share:z.{digits}%}" if isfinite(share) else ""


def format_p_value(p_value: float) -> str:
    """Format a p-value, as in `p = 0.032`.

    Parameters
    ----------
    p_value
        NaN gives an empty string.
    """
    if pd.isna(p_value):
        return ""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.{3 if p_value < 0.1 else 2}f}"


def format_budget(label: float | str) -> str:
    """Format a budget, with a share as a percentage.

    Parameters
    ----------
    label
        The value in the `budget` column of the result's table.
    """
    return label if isinstance(label, str) else f"{100 * label:.10g}%"


def format_arm(label: object) -> str:
    """Format an arm. A number or a boolean gets the prefix `arm`.

    Parameters
    ----------
    label
        The arm's label.
    """
    return label if isinstance(label, str) else f"arm {label}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shorten_text(text: object, max_length: int) -> str:
    """Return `text` on one line without control characters, in at most `max_length` characters.

    Longer text keeps its start and its end around a digest, so that different names stay distinct.
    """
    line = str(text)
    if len(line) > max_length:
        marker = f"...{hashlib.sha256(line.encode(errors='replace')).hexdigest()[:4]}..."
        end_length = (max_length - len(marker)) // 2
        line = f"{line[: max_length - len(marker) - end_length]}{marker}{line[-end_length:]}"
    return "".join(char if char.isprintable() else " " for char in line)
