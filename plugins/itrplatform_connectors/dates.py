"""Dates whose order of day and month the user has stated."""

import re
from datetime import date

import pandas as pd
from dateutil.parser import parserinfo

from itrplatform import ItrError
from itrplatform.connectors import describe_rows

# With points and a short year it is more likely a version, such as 1.2.10.
_DATE = re.compile(r"\s*(\d\d?)([-/.])(\d\d?)\2(\d{4}|(?<!\.)\d\d)(?:[T ,]+(\d\d?:\d\d.*?))?\s*")


def to_iso(column: pd.Series, day_first: bool) -> pd.Series:
    """With 02/11/2024 as 2024-11-02 or 2024-02-11. Other cells stay."""
    years, written = parserinfo(), {}
    for cell in column.dropna().unique():
        if parts := _DATE.fullmatch(cell):
            day, month = (parts[1], parts[3]) if day_first else (parts[3], parts[1])
            try:
                when = date(years.convertyear(int(parts[4])), int(month), int(day))
            except ValueError:
                rows = describe_rows(column.index, (column == cell).to_numpy())
                raise ItrError(
                    f"Column {column.name!r} has {cell!r} in {rows}, which is no date with the "
                    f"{'day' if day_first else 'month'} first. Correct it, or the connector's `day_first`."
                ) from None
            written[cell] = f"{when} {parts[5] or ''}".strip()
    return column.map(written).fillna(column) if written else column
