"""Databases, through SQLAlchemy."""

from __future__ import annotations

import os
import pickle
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pandas as pd
import pyarrow as pa
from pydantic import Field, model_validator

from itrplatform import ItrError
from itrplatform_connectors.stored import BATCH_ROWS, Stored
from itrplatform_connectors.values import PIECE_ROWS, append, compact, exact_type, extremes, join, to_array

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection

_SECRET = re.compile("pass|pwd|token|secret|key|credential|odbc_connect|dsn|conninfo", re.IGNORECASE)
_SPOOL_BYTES = 1 << 26
_READ_ONLY = {"sqlite": "pragma query_only = on"} | dict.fromkeys(
    ("postgresql", "mysql", "mariadb", "oracle"), "set transaction read only"
)


class Sql(Stored):
    """A table or a query in any database that SQLAlchemy reaches. It is opened read-only, and nothing is
    committed.
    """

    name: ClassVar[str] = "sql"

    url: str | None = Field(None, repr=False)
    """The address, such as postgresql://user@host/db or sqlite:///trial.db. A password is never logged."""
    url_env: str | None = None
    """Instead of `url`: the environment variable that holds the address."""
    table: str | None = None
    """A table or view, as `name`, `schema.name` or `database.schema.name`."""
    query: str | None = None
    """Instead of `table`: a SELECT statement."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for first, second in (("url", "url_env"), ("table", "query")):
            if (getattr(self, first) is None) == (getattr(self, second) is None):
                raise ItrError(f"The sql connector needs either `{first}` or `{second}`.")
        if self.url_env and not re.fullmatch(r"\w+", self.url_env):
            raise ItrError("`url_env` is the name of an environment variable. Give an address as `url`.")
        return self

    @classmethod
    def anchor(cls, options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        url = options.get("url")
        if isinstance(url, str) and (file := re.fullmatch(r"(sqlite[+\w]*:///)(?!file:|:memory:)(.+)", url)):
            return {**options, "url": f"{file[1]}{folder / file[2]}"}
        return dict(options)

    def spec(self) -> dict[str, Any]:
        spec = super().spec()
        if self.url is not None:
            url = self._address()
            secrets = [key for key in url.query if _SECRET.search(key)]
            safe = url.difference_update_query(secrets)._replace(password=None)
            spec["url"] = safe.render_as_string()
        return self.anchor(spec, Path.cwd())

    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        pieces: dict[tuple[int, str], list[Any]] = defaultdict(list)
        for names, cells in self._pieces(columns, min(PIECE_ROWS, BATCH_ROWS)):
            for at, column in enumerate(cells):
                append(pieces[at, names[at]], column)
        # Each column's pieces are let go as it is joined.
        whole = [join(pieces.pop(key)).rename(key[1]) for key in list(pieces)]
        return next(self.finish([pd.concat(whole, axis=1)]))

    def batches(
        self, columns: Sequence[str] | None = None, text: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        return self.finish(_frame(names, cells) for names, cells in self._pieces(columns, BATCH_ROWS))

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        # Only its last row settles a column's type, so the rows wait in a file that has no name.
        with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            seen: dict[int, list[Any]] = {}
            count = first_row = 0
            for names, cells in self._pieces(None, BATCH_ROWS):
                positions = self.choose(names, columns)
                seen = {at: [*seen.get(at, ()), *extremes(column)] for at, column in enumerate(cells)}
                pickle.dump(cells, spool)
                count += 1
            kinds = list(map(exact_type, seen.values()))
            spool.seek(0)
            for _ in range(count):
                cells = pickle.load(spool)
                frame = _frame([names[at] for at in positions], [cells[at] for at in positions])
                yield (
                    next(self.finish([frame], first_row)),
                    pa.table(list(map(to_array, cells, kinds)), names),
                )
                first_row += len(frame)

    def _pieces(
        self, columns: Sequence[str] | None, size: int
    ) -> Iterator[tuple[list[str], list[Sequence[Any]]]]:
        """The columns' names and cells, a batch at a time. There is at least one batch."""
        import sqlalchemy as sa

        with self._connection() as connection:
            source: sa.FromClause
            if self.table is not None:
                *within, table = self.table.split(".")
                schema = ".".join(map(connection.dialect.identifier_preparer.quote_schema, within))
                source = sa.table(table, schema=sa.quoted_name(schema, False) if within else None)
            else:
                # A colon would otherwise start a bound parameter, and a last comment would hide the bracket.
                query = str(self.query).strip().rstrip(";").replace(":", r"\:")
                source = sa.text(f"{query}\n").columns().subquery("study")
            nothing = sa.select(sa.text("*")).select_from(source).where(sa.false())
            headers = list(connection.execute(nothing).keys())
            names = [headers[position] for position in self.choose(headers, columns)]
            select: Any = sa.select(*(sa.column(sa.quoted_name(name, None)) for name in names)).select_from(
                source
            )
            batches = connection.execute(select.execution_options(stream_results=True)).partitions(size)
            for rows in chain([next(batches, [])], batches):
                yield names, list(zip(*rows, strict=True)) or [()] * len(names)

    def _address(self) -> URL:
        import sqlalchemy as sa

        address = self.url or os.environ.get(str(self.url_env))
        if not address:
            raise ItrError(
                f"The environment variable {self.url_env} is not set. Put the database's address in it."
            )
        try:
            url = sa.make_url(address)
        except (sa.exc.ArgumentError, ValueError):
            url = None
        if url is None or _cuts_a_password(address, url):
            raise ItrError(
                "The database address is not of the form postgresql://user:password@host:5432/db. "
                "In a password or an option, write @ as %40."
            )
        return (
            url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url
        )

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        import sqlalchemy as sa

        url = self._address()
        backend, database = url.get_backend_name(), url.database or ""
        if backend == "sqlite" and not database.startswith("file:") and not Path(database).is_file():
            raise ItrError(f"There is no SQLite database at {Path(database).absolute()}. Check the address.")
        try:
            patience = (
                {"connect_timeout": url.query.get("connect_timeout", 10)} if backend == "postgresql" else {}
            )
            engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args=patience)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            fix = (
                "pip install 'itrplatform[postgres]'"
                if backend == "postgresql"
                else "install its SQLAlchemy driver"
            )
            raise ItrError(f"Cannot use a {backend} database ({error}): {fix}.") from None
        try:
            with engine.connect() as connection:
                if backend in _READ_ONLY:
                    connection.exec_driver_sql(_READ_ONLY[backend])
                yield connection
        except sa.exc.SQLAlchemyError as error:
            reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            what = f"table {self.table!r}" if self.table else "the query"
            raise ItrError(
                f"Cannot read {what} from the {backend} database {database!r}: {reason}. "
                f"Check the address and {what}."
            ) from None


def _cuts_a_password(address: str, url: URL) -> bool:
    """After an @ in a password, the rest of it would be shown as the host, the database or an option."""
    if url.password is None:
        return "@" in (url.host or "")
    in_options = re.match(r"\d+[/?].*=", url.password)  # as in host:5432/db?password=p@ss
    return bool(in_options) or address.split(":", 2)[2].count("@") > 1


def _frame(names: list[str], columns: Sequence[Sequence[Any]]) -> pd.DataFrame:
    return pd.concat((join([compact(cells)]) for cells in columns), axis=1).set_axis(names, axis=1)
