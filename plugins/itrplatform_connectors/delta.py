"""Delta tables, through `deltalake`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import pyarrow as pa
from pydantic import Field, model_validator

from itrplatform import ItrError
from itrplatform.connectors import locate
from itrplatform_connectors.columnar import Columnar
from itrplatform_connectors.parquet import DELTA_LOG, is_folder

# One thread keeps the rows in one order, and plain strings are those that pandas knows.
_SESSION = {
    "datafusion.execution.target_partitions": "1",
    "datafusion.execution.parquet.schema_force_view_types": "false",
}


class Delta(Columnar):
    """The live rows of one version of a Delta table. Needs the `delta` extra."""

    name: ClassVar[str] = "delta"

    version: int | None = Field(None, ge=0)
    """By default the latest. The run records it."""

    @classmethod
    def recognize(cls, source: object) -> Self | None:
        return (
            cls(path=str(source))
            if is_folder(source) and (locate(str(source)) / DELTA_LOG).is_dir()
            else None
        )

    @model_validator(mode="after")
    def _pin_version(self) -> Self:
        """A table may be written to between two reads."""
        if self.path != self.shown or "?" in self.path:
            raise ItrError(
                "A Delta table's address takes no options or credentials. Set them in the environment."
            )
        if self.version is None:
            with self.reading():
                vars(self)["version"] = self._table().version()
        return self

    @contextmanager
    def reading(self, *damage: type[Exception]) -> Iterator[None]:
        try:
            from deltalake.exceptions import DeltaError
        except ImportError:
            raise ItrError(
                "Reading Delta tables needs itrplatform's extra `delta`: pip install deltalake."
            ) from None
        with super().reading(DeltaError, *damage):
            yield

    def _table(self) -> Any:
        from deltalake import DeltaTable

        return DeltaTable(self.path, self.version)

    def scanner(self, columns: Sequence[str] | None, **options: Any) -> Any:
        from pyarrow.dataset import Scanner

        table = self._table()
        headers = [field.name for field in table.schema().fields]
        names = [headers[position] for position in self.choose(headers, columns)]
        rows = pa.RecordBatchReader.from_stream(table.scan(names, session_config=_SESSION))
        return Scanner.from_batches(rows, **options)
