"""What a connector needs in order to find files, and to read names and cells, as the core does."""

from itrplatform.addresses import is_address, locate
from itrplatform.errors import without_credentials
from itrplatform.table.cells import FORMULA_GUARD, MISSING_SPELLINGS, normalize_name
from itrplatform.table.columns import ROW_NUMBERS, describe_rows, locate_columns

__all__ = [
    "FORMULA_GUARD",
    "MISSING_SPELLINGS",
    "ROW_NUMBERS",
    "describe_rows",
    "is_address",
    "locate",
    "locate_columns",
    "normalize_name",
    "without_credentials",
]
