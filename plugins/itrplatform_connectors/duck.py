"""DuckDB databases."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

from pydantic import model_validator

from itrplatform import ItrError, mask_passwords
from itrplatform.connectors import is_address
from itrplatform_connectors.columnar import Columnar
from itrplatform_connectors.stored import BATCH_ROWS


class DuckDb(Columnar):
    """A table or a query in a DuckDB file, which is opened read-only. Needs the `duckdb` extra."""

    name: ClassVar[str] = "duckdb"
    suffixes: ClassVar[tuple[str, ...]] = (".duckdb", ".ddb")

    table: str | None = None
    """A table or view, as `name` or `schema.name`. It may be left out if the database has only one."""
    query: str | None = None
    """Instead of `table`: a SELECT statement."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.table and self.query:
            raise ItrError("The duckdb connector takes either `table` or `query`.")
        if is_address(self.path):
            raise ItrError("The duckdb connector opens a local file. Download or mount it first.")
        return self

    def spec(self) -> dict[str, Any]:
        return super().spec() | ({"query": mask_passwords(self.query)} if self.query else {})

    def reading(self, *damage: type[Exception]) -> AbstractContextManager[None]:  # type: ignore[override]
        try:
            import duckdb
        except ImportError:
            raise ItrError("Reading DuckDB needs itrplatform's extra `duckdb`: pip install duckdb.") from None
        return super().reading(duckdb.Error, *damage)

    def scanner(self, columns: Sequence[str] | None, **options: Any) -> Any:
        import duckdb
        from pyarrow.dataset import Scanner

        # The reader keeps the connection open for as long as it lives.
        try:
            database = duckdb.connect(self.path, read_only=True)
        except duckdb.ConnectionException:
            raise ItrError(f"This process has {self.path} open for writing. Close that connection.") from None
        source = f"({self.query.strip().rstrip(';')}\n)" if self.query else self._table(database)
        headers = database.sql(f"select * from {source}").columns
        names = ", ".join(_quoted(headers[position]) for position in self.choose(headers, columns))
        return Scanner.from_batches(
            database.sql(f"select {names} from {source}").to_arrow_reader(BATCH_ROWS), **options
        )

    def _table(self, database: Any) -> str:
        names = (
            [self.table]
            if self.table
            else [f"{row[1]}.{row[2]}" for row in database.sql("show all tables").fetchall()]
        )
        if len(names) != 1:
            raise ItrError(f"{self.shown} has the tables {names}. Name one as the connector's `table`.")
        return ".".join(map(_quoted, names[0].split(".")))


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))
