"""Connectors for data frames, files and databases."""

from itrplatform import Register, hookimpl


@hookimpl
def register_connectors(register: Register) -> None:
    from itrplatform_connectors.delimited import Csv
    from itrplatform_connectors.delta import Delta
    from itrplatform_connectors.duck import DuckDb
    from itrplatform_connectors.excel import Excel
    from itrplatform_connectors.frames import Frame
    from itrplatform_connectors.jsonl import JsonLines
    from itrplatform_connectors.parquet import Parquet
    from itrplatform_connectors.sql import Sql
    from itrplatform_connectors.stata import Stata

    register(Frame, Csv, Excel, JsonLines, Stata, DuckDb, Delta, Parquet, Sql)
