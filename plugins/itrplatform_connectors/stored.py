"""What files and databases have in common."""

import bz2
import codecs
import gzip
import lzma
import os
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from difflib import get_close_matches
from pathlib import Path
from typing import IO, Any, ClassVar, Self

import pandas as pd
import pyarrow as pa
from pydantic import Field, field_validator

from itrplatform import Connector, ItrError
from itrplatform.connectors import (
    ROW_NUMBERS,
    is_address,
    locate,
    locate_columns,
    normalize_name,
    without_credentials,
)

BATCH_ROWS = 250_000
_HEAD_BYTES = 1 << 20
_ENCODINGS = (
    "utf-8", "utf-16", "utf-32", "cp1250", "cp1251", "cp1252", "cp1253", "cp1255", "cp1256", "gb18030",
    "big5", "cp932", "cp949",
)  # fmt: skip
_PRIOR = {"Windows-1252": 1.6}
"""Without it, chardet reads some French, Spanish and Danish files as Polish."""


def needed(headers: Sequence[str], columns: Iterable[str] | None) -> list[int]:
    """The positions of `columns` (of all, if None). A table keeps one column, so that it keeps its rows."""
    if columns is None:
        return list(range(len(headers)))
    return sorted(set(locate_columns(headers, columns))) or [0]


def ahead[T](items: Iterator[T], count: int) -> Iterator[T]:
    """The items. Another thread fetches the next `count` while the caller works."""
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, items, None) for _ in range(count))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item


class Stored(Connector):
    """A table that lives outside this process."""

    categories: tuple[str, ...] = ()
    """Columns that hold categories even though they look like numbers or dates."""

    def finish(self, pieces: Iterable[pd.DataFrame], first_row: int = 0) -> Iterator[pd.DataFrame]:
        """Number the rows across the pieces, and mark the categories."""
        for frame in pieces:
            frame.index = pd.RangeIndex(first_row, first_row + len(frame), name=ROW_NUMBERS)
            first_row += len(frame)
            for position in present(list(frame.columns), self.categories):
                frame[frame.columns[position]] = frame.iloc[:, position].astype("category")
            yield frame

    def choose(self, headers: Sequence[str], columns: Iterable[str] | None) -> list[int]:
        """As `needed`, having checked the names in `categories`."""
        locate_columns(headers, self.categories)
        return needed(headers, columns)


def present(headers: Sequence[str], names: Iterable[str]) -> set[int]:
    """The positions of the headers that are among `names`, ignoring case and stray spaces."""
    wanted = set(map(normalize_name, names))
    return {position for position, header in enumerate(headers) if normalize_name(header) in wanted}


class File(Stored):
    """A table in a file."""

    suffixes: ClassVar[tuple[str, ...]]

    path: str = Field(repr=False)
    """A local path, or an address such as s3://bucket/trial.csv. In a study file, relative to that file."""

    @field_validator("path", mode="before")
    @classmethod
    def _absolute(cls, path: object) -> object:
        place = locate(path) if isinstance(path, str | os.PathLike) and not is_address(path) else path
        return str(place.absolute()) if isinstance(place, Path) else place

    @classmethod
    def recognize(cls, source: object) -> Self | None:
        if isinstance(source, str | os.PathLike) and _name_of(str(source)).endswith(cls.suffixes):
            return cls(path=str(source))
        return None

    @property
    def shown(self) -> str:
        """The path as messages and logs may have it."""
        return without_credentials(self.path)

    def spec(self) -> dict[str, Any]:
        return super().spec() | {"path": self.shown}

    @contextmanager
    def reading(self, *damage: type[Exception]) -> Iterator[None]:
        """Explain an absent or damaged file."""
        if not (path := locate(self.path)).exists():
            beside = path.parent.glob(f"*{path.suffix}") if isinstance(path, Path) else ()
            nearest = get_close_matches(path.name, [other.name for other in beside], n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else "Check the path."
            raise ItrError(f"There is no file {path}. {hint}")
        try:
            yield
        except (
            OSError, EOFError, ValueError, pa.ArrowException, zlib.error, lzma.LZMAError, zipfile.BadZipFile,
            *damage,
        ) as error:  # fmt: skip
            fix = "Check that the file is whole and of that format."
            if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
                fix = "Save it as UTF-8, or give the connector its `encoding`, such as cp1252."
            raise ItrError(f"Cannot read {path} as {self.name}: {str(error).rstrip('.')}. {fix}") from error


def _name_of(path: str) -> str:
    return (path.partition("?")[0] if "://" in path else path).lower()


@contextmanager
def _only_member(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(names) != 1:
            raise ItrError(f"The archive holds {len(names)} files. Unpack it, and name the one to read.")
        with archive.open(names[0]) as member:
            yield member


_UNPACKERS: dict[str, Any] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
    ".zst": lambda stream: pa.input_stream(stream, compression="zstd"),
}


def also_compressed(*suffixes: str) -> tuple[str, ...]:
    return tuple(suffix + packing for suffix in suffixes for packing in ("", *_UNPACKERS))


class TextFile(File):
    """A table in a text file, which may be compressed."""

    encoding: str | None = None
    """Such as cp1257, for a file whose letters do not show it."""

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        unpack = _UNPACKERS.get(Path(_name_of(self.path)).suffix, nullcontext)
        with locate(self.path).open("rb") as packed, unpack(packed) as stream:
            yield stream

    def head(self) -> tuple[str, str]:
        """The file's first lines, and its encoding."""
        with self.open() as stream:
            start = stream.read(_HEAD_BYTES)
        if len(start) == _HEAD_BYTES:
            start = start.rpartition(b"\n")[0] or start
        if not start:
            raise ItrError(f"{self.shown} is empty. Check the export that wrote it.")
        encoding = self.encoding or _encoding_of(start)
        # The cut may fall inside a character.
        text = codecs.getincrementaldecoder(encoding)().decode(start)
        return text.removeprefix("\ufeff"), encoding


def _encoding_of(start: bytes) -> str:
    import chardet

    # Plain lines would drown a few accents. A stray byte in UTF-8 is left to fail when it is decoded.
    lines = [line for line in start.splitlines() if not line.isascii()]
    valid = [line for line in lines if "\ufffd" not in line.decode(errors="replace")]
    sample = b"\n".join(valid if 2 * len(valid) >= len(lines) else lines)
    guesses = chardet.detect_all(sample, True, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    best = max(guesses, key=lambda guess: guess["confidence"] * _PRIOR.get(str(guess["encoding"]), 1))
    return best["encoding"] or "utf-8"
