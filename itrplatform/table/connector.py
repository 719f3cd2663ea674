"""The interface of a data source, and finding the one for whatever a user gives as data."""

import os
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import pandas as pd
import pyarrow as pa

from itrplatform.addresses import is_address, locate
from itrplatform.errors import ItrError
from itrplatform.extension.options import Component
from itrplatform.extension.registry import Registry


class Connector(Component):
    """Reads a table. Its fields say where the table is."""

    kind: ClassVar[str] = "connector"

    @classmethod
    def recognize(cls, source: object) -> Self | None:
        """A connector for `source` (a path, a frame), if it is of the sort that this class reads.

        Parameters
        ----------
        source
            What the user gave as the data.

        Returns
        -------
        Connector or None
        """
        return None

    @classmethod
    def anchor(cls, options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
        """The options that a study file in `folder` gives, with their paths made relative to that folder.

        Parameters
        ----------
        options
            As the study file has them.
        folder
            The study file's folder.

        Returns
        -------
        dict
        """
        path = options.get("path")
        if isinstance(path, str) and "://" not in path:
            return {**options, "path": str(folder / Path(path).expanduser())}
        return dict(options)

    @abstractmethod
    def read(self, columns: Sequence[str] | None = None, text: Collection[str] = ()) -> pd.DataFrame:
        """The table with at least `columns` (all, if None). Those in `text` are not parsed as numbers.

        Parameters
        ----------
        columns
            The columns that are needed; None for all.
        text
            Columns that must not be parsed as numbers.

        Returns
        -------
        pandas.DataFrame
        """

    def batches(
        self, columns: Sequence[str] | None = None, text: Collection[str] = ()
    ) -> Iterator[pd.DataFrame]:
        """The same rows as `read`, a piece at a time.

        Parameters
        ----------
        columns
            The columns that are needed; None for all.
        text
            Columns that must not be parsed as numbers.

        Returns
        -------
        iterator of pandas.DataFrame
        """
        yield self.read(columns, text)

    def verbatim(
        self, columns: Sequence[str], text: Collection[str] = ()
    ) -> Iterator[tuple[pd.DataFrame, pa.Table]]:
        """Each batch twice, in one pass: for a policy to read, and for copying to the output.

        Override this if reading changes a value, as parsing ``01234`` or ``1.10`` does.

        Parameters
        ----------
        columns, text
            As in `read`.

        Yields
        ------
        pandas.DataFrame
            At least `columns`, as `batches` gives them.
        pyarrow.Table
            Every column of the same rows, exactly as stored.
        """
        for frame in self.batches(None, text):
            yield frame, pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()

    def headers(self, columns: Sequence[str] = ()) -> list[str]:
        """The names of all the table's columns.

        Parameters
        ----------
        columns
            Some that it is expected to have.

        Returns
        -------
        list of str
        """
        return [str(header) for header in next(iter(self.batches())).columns]

    def partitions(self) -> Sequence["Connector"]:
        """Pieces that separate workers can read, if the table may be too large for one. Otherwise empty.

        Returns
        -------
        sequence of Connector
        """
        return ()


def open_source(source: object, registry: Registry) -> Connector:
    """`source` is a connector, a mapping of `name` and options, or what some connector recognizes."""
    if isinstance(source, Connector) or (isinstance(source, Mapping) and isinstance(source.get("name"), str)):
        return registry.resolve(Connector, source)
    connectors = registry.components(Connector.kind)
    for connector in connectors.values():
        if issubclass(connector, Connector) and (found := connector.recognize(source)) is not None:
            return found
    if is_address(source):
        what, example = str(locate(str(source))), "{name: csv, path: s3://bucket/experiment.dat}"
    elif isinstance(source, str) and "://" in source:
        # The rest of an address may hold a password.
        what = f"a {source.partition('://')[0]}:// address"
        example = "{name: sql, url_env: DATABASE_URL, table: experiment}"
    else:
        is_path = isinstance(source, str | os.PathLike)
        what = repr(str(source)) if is_path else f"data of type {type(source).__name__}"
        example = "{name: csv, path: experiment.dat}"
    raise ItrError(
        f"Cannot tell how to read {what}. Give a data frame, the path of a data file, or a connector with "
        f"its options, such as {example}. The connectors are {', '.join(sorted(connectors))}."
    )
