"""Parquet files and folders."""

import os
import re
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatch
from itertools import product
from pathlib import Path, PurePath
from typing import Any, ClassVar, Self
from urllib.parse import unquote

import pyarrow as pa

from itrplatform import ItrError, Options
from itrplatform.connectors import is_address, locate
from itrplatform_connectors.columnar import Columnar

PARTITION_ROWS = 1_000_000
DELTA_LOG = "_delta_log"
_TABLE_FORMATS = {
    "Delta": (DELTA_LOG, ""),
    "Hudi": (".hoodie", ""),
    "Iceberg": ("metadata", "[v0-9]*.metadata.json*"),
}
"""The folder of each one's log, and what is in it if its name is a common one."""


class Piece(Options):
    """A run of row groups in one file of a folder."""

    file: str
    row_groups: tuple[int, ...]
    first_row: int
    columns: str
    """The whole folder's Arrow schema, in Base64. With it, a piece needs no look at the other files."""
    keys: tuple[str, ...]
    """The columns that the names of subfolders give."""


class Parquet(Columnar):
    """A Parquet file, or a folder of them. Subfolders such as `region=north` become columns."""

    name: ClassVar[str] = "parquet"
    suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".pq", ".parq")

    piece: Piece | None = None
    """Set on the partitions of a folder; leave it out."""

    @classmethod
    def recognize(cls, source: object) -> Self | None:
        return super().recognize(source) or (cls(path=str(source)) if is_folder(source) else None)

    def partitions(self) -> Sequence[Self]:
        if self.piece or not is_folder(self.path):
            return ()
        pieces, first_row = [], 0
        with self.reading():
            listing, schema, keys = self._survey()
            shared = {"columns": b64encode(schema.serialize()).decode(), "keys": keys}
            for fragment in listing:
                groups, rows = [], 0
                for group in fragment.row_groups:
                    groups.append(group.id)
                    rows += group.num_rows
                    if rows >= PARTITION_ROWS or (rows and group.id == fragment.num_row_groups - 1):
                        pieces.append(
                            Piece(file=fragment.path, row_groups=tuple(groups), first_row=first_row, **shared)
                        )
                        groups, rows, first_row = [], 0, first_row + rows
        return [self.model_copy(update={"piece": piece}) for piece in pieces]

    def spec(self) -> dict[str, Any]:
        return {"name": self.name} | self.model_dump(mode="json", exclude_none=True) | {"path": self.shown}

    @property
    def first_row(self) -> int:
        return self.piece.first_row if self.piece else 0

    def _root(self) -> tuple[str, Any]:
        """The path within its file system, and that system."""
        from pyarrow.fs import LocalFileSystem

        place = locate(self.path)
        return (str(place), LocalFileSystem()) if isinstance(place, Path) else (place.path, place.filesystem)

    def _survey(self) -> tuple[list[Any], pa.Schema, tuple[str, ...]]:
        """The files, the columns that they have between them, and those that their folders give."""
        import pyarrow.dataset

        place, (root, files) = locate(self.path), self._root()
        listing = pyarrow.dataset.dataset(root, pa.schema([]), format="parquet", filesystem=files)
        folders = {PurePath(file).parent for file in listing.files}
        if place.is_dir():
            # The links of a local folder may lead into a table.
            inside = {PurePath(root), *folders}
            _refuse_table_formats(
                files, {Path(each).resolve() for each in inside} if isinstance(place, Path) else inside
            )
            folders = {folder.relative_to(root) for folder in folders}
        if not listing.files:
            raise ItrError(f"The folder {self.shown} holds no Parquet files. Check the path.")
        # By default the first file alone decides the columns and their types.
        fragments = list(listing.get_fragments())
        schemas = [fragment.physical_schema for fragment in fragments]
        # Polars writes a folder's column into its files too, and those know its type.
        keys = pa.schema(
            key for key in _folder_keys(folders) if any(key.name not in s.names for s in schemas)
        )
        return fragments, pa.unify_schemas([*schemas, keys], promote_options="permissive"), tuple(keys.names)

    def scanner(self, columns: Sequence[str] | None, **options: Any) -> Any:
        import pyarrow.dataset

        if self.piece:
            paths, keys = [self.piece.file], self.piece.keys
            schema = pa.ipc.read_schema(pa.py_buffer(b64decode(self.piece.columns)))
        else:
            fragments, schema, keys = self._survey()
            paths = [fragment.path for fragment in fragments]
        root, files = self._root()
        source = pyarrow.dataset.dataset(
            paths,
            schema,
            format="parquet",
            filesystem=files,
            partitioning=pyarrow.dataset.HivePartitioning(pa.schema(map(schema.field, keys))),
            partition_base_dir=None if paths == [root] else root,
        )
        headers = [name for name in source.schema.names if not name.startswith("__index_level_")]
        options["columns"] = [headers[position] for position in self.choose(headers, columns)]
        # Fetching ahead saves requests to a store. A local file is read a little at a time, to save memory.
        options["fragment_scan_options"] = pyarrow.dataset.ParquetFragmentScanOptions(
            pre_buffer=is_address(self.path), use_buffered_stream=not is_address(self.path)
        )
        if self.piece:
            (fragment,) = source.get_fragments()
            return fragment.subset(row_group_ids=self.piece.row_groups).scanner(
                schema=source.schema, **options
            )
        return source.scanner(**options)


def is_folder(source: object) -> bool:
    if is_address(source):
        return locate(str(source)).is_dir()
    # Unlike `Path.is_dir`, this takes text that is too long to be a path.
    return isinstance(source, str | os.PathLike) and os.path.isdir(Path(source).expanduser())  # noqa: PTH112


def _refuse_table_formats(files: Any, folders: set[PurePath]) -> None:
    """Such a table keeps the files of deleted and replaced rows, and only its log tells which they are."""
    from pyarrow.fs import FileSelector, FileType

    around = sorted(each for each in folders.union(*(path.parents for path in folders)) if each.parts)
    for folder, (name, (log, pattern)) in product(around, _TABLE_FORMATS.items()):
        with suppress(OSError):  # the folders above may be closed to us
            if files.get_file_info(path := (folder / log).as_posix()).type == FileType.NotFound:
                continue
            if not pattern or any(
                fnmatch(each.base_name, pattern) for each in files.get_file_info(FileSelector(path))
            ):
                fix = (
                    "Give that folder, to the delta connector"
                    if name == "Delta"
                    else "Load it with its own reader"
                )
                raise ItrError(
                    f"{folder} is a table in the {name} format, whose Parquet files also hold deleted and "
                    f"replaced rows. {fix}, or export it to a new folder as plain Parquet."
                )


def _folder_keys(folders: set[PurePath]) -> list[pa.Field]:
    """The columns that names such as `store=7` give. They are text if a number would change any, as 007."""
    values: dict[str, list[str]] = {}
    for part in (part for folder in sorted(folders) for part in folder.parts if "=" in part):
        key, _, value = part.partition("=")
        values.setdefault(unquote(key), []).append(value)
    number = re.compile(r"0|-?[1-9][0-9]{0,8}|__HIVE_DEFAULT_PARTITION__").fullmatch
    return [pa.field(key, pa.int32() if all(map(number, values[key])) else pa.string()) for key in values]
