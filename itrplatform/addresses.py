"""Files in object stores, through pyarrow's file systems or else fsspec's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import IO, Any, Self

from itrplatform.errors import ItrError, without_credentials

_OF_PYARROW = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "file")
_HADOOP_S3 = re.compile(r"^s3[an]://")


@dataclass(frozen=True)
class Address:
    """A file or folder in a store, with those methods of `Path` that a store can have."""

    filesystem: Any = field(repr=False, compare=False)
    """A `pyarrow.fs.FileSystem`."""
    path: str
    scheme: str

    @classmethod
    def of(cls, uri: str) -> Self:
        from pyarrow import fs

        scheme = uri.partition("://")[0]
        try:
            if scheme in _OF_PYARROW or _HADOOP_S3.match(uri):
                filesystem, path = fs.FileSystem.from_uri(_HADOOP_S3.sub("s3://", uri))
            else:
                import fsspec

                theirs, path = fsspec.url_to_fs(uri)
                filesystem = fs.PyFileSystem(fs.FSSpecHandler(theirs))
        except (OSError, ValueError, ImportError) as error:
            # A library may quote any part of the address.
            reason = f": {error}" if uri == without_credentials(uri) else ""
            raise ItrError(f"Cannot reach {without_credentials(uri)}{reason}. Check the address.") from None
        return cls(filesystem, path.rstrip("/"), scheme)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}")

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def exists(self) -> bool:
        return self._kind() != "NotFound"

    def is_file(self) -> bool:
        return self._kind() == "File"

    def is_dir(self) -> bool:
        return self._kind() == "Directory"

    def iterdir(self) -> Iterator[Self]:
        from pyarrow.fs import FileSelector

        found = self.filesystem.get_file_info(FileSelector(self.path, allow_not_found=True))
        return (replace(self, path=each.path) for each in found)

    def open(self, mode: str = "rb") -> IO[bytes]:
        """For reading. `upload` writes."""
        stream: IO[bytes] = self.filesystem.open_input_file(self.path)
        return stream

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def upload(self, local: Path) -> None:
        """Copy a file, or a folder's files, to here. A store shows a file only once it is whole."""
        from pyarrow import fs

        if local.is_dir():
            for each in sorted(local.iterdir()):
                (self / each.name).upload(each)
            return
        if self.filesystem.type_name == "local":
            self.filesystem.create_dir(str(PurePosixPath(self.path).parent))
        fs.copy_files(
            str(local),
            self.path,
            source_filesystem=fs.LocalFileSystem(),
            destination_filesystem=self.filesystem,
        )

    def unlink(self) -> None:
        self.filesystem.delete_file(self.path)

    def _kind(self) -> str:
        try:
            return str(self.filesystem.get_file_info(self.path).type.name)
        except OSError as error:
            raise ItrError(f"Cannot reach {self}: {error}. Check the address and the credentials.") from None


def is_address(given: object) -> bool:
    """Whether something is the address of a file or folder in a store.

    Parameters
    ----------
    given
        Such as "s3://bucket/trial.csv". A database's address is not one.

    Returns
    -------
    bool
    """
    if not isinstance(given, str) or "://" not in given:
        return False
    if (scheme := given.partition("://")[0]) in _OF_PYARROW or _HADOOP_S3.match(given):
        return True
    if scheme in ("http", "https") or not find_spec("fsspec"):
        return False
    import fsspec

    return scheme in fsspec.available_protocols()


def locate(given: str | os.PathLike[str] | Address) -> Path | Address:
    """A local path, or a place in a store. Both have `exists`, `is_dir`, `iterdir`, `open` and `/`.

    Parameters
    ----------
    given
        A path, or an address such as "s3://bucket/trial.csv".

    Returns
    -------
    Path or Address
    """
    if isinstance(given, Address):
        return given
    if is_address(given):
        return Address.of(str(given))
    if isinstance(given, str) and re.match(r"\w+://", given):
        raise ItrError(
            f"No file system is known for {given.partition('://')[0]}:// addresses. "
            "Give a path, or an object store's address."
        )
    return Path(given).expanduser()
