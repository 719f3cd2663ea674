"""Writing a file so that a crash leaves the old one or the new one, and never half of either."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePath

from itrplatform.addresses import Address, is_address, locate
from itrplatform.errors import ItrError, without_credentials

DRAFT_PREFIX = ".itr-draft-"


def draft_of(target: Path) -> Path:
    """An unused name beside the target. It keeps the suffixes, from which writers infer a format."""
    return target.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(6)}{''.join(target.suffixes[-2:])}")


@contextmanager
def atomic_file(path: str | os.PathLike[str] | Address) -> Iterator[Path]:
    """Gives a path to write to. It takes the place of `path` only if the block ends without an error."""
    target = locate(path)
    with explaining_write_errors(path):
        if target.is_dir():
            raise ItrError(f"Cannot write {shown(path)}: it is a folder. Give the name of a file.")
        if isinstance(target, Address):
            with tempfile.TemporaryDirectory() as scratch:
                yield (draft := Path(scratch, target.name))
                target.upload(draft)
            return
        if target.exists() and not target.is_file():
            yield target  # a pipe or a device must be written to, not replaced
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_of(target)
        try:
            draft.touch()
            if target.exists():
                shutil.copymode(target, draft)
            yield draft
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: str | os.PathLike[str]) -> Iterator[Path | Address]:
    """Gives a folder to fill, of which nothing is left if the block fails. A store cannot rename a draft."""
    target = locate(path)
    with explaining_write_errors(path):
        if isinstance(target, Address):
            try:
                yield target
            except BaseException:
                for file in target.iterdir():
                    file.unlink()
                raise
            return
        draft = draft_of(target.resolve())
        try:
            draft.mkdir(parents=True)
            yield draft
            draft.rename(target.resolve())
        finally:
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def explaining_write_errors(path: str | os.PathLike[str] | Address) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ItrError(f"Cannot write {shown(path)}: {error}. Choose another place.") from error


def shown(path: str | os.PathLike[str] | Address) -> str:
    return without_credentials(str(path))


def resolved(path: str | os.PathLike[str]) -> PurePath:
    """A form in which two names of one place are equal."""
    return PurePath(shown(path).partition("?")[0]) if is_address(path) else Path(path).expanduser().resolve()


def check_apart(output: str | os.PathLike[str], data: str | None) -> None:
    """Refuse to write over the data, or into a folder of data, where the output would be read as input."""
    if data and resolved(output).is_relative_to(resolved(data)):
        where = "lie inside" if locate(data).is_dir() else "replace"
        raise ItrError(
            f"The output {shown(output)} would {where} the data, {shown(data)}. Give it another place."
        )


def check_writable(path: str | os.PathLike[str]) -> None:
    """Find out before a long job that its output has nowhere to go."""
    with explaining_write_errors(path):
        if isinstance(target := locate(path), Address):
            probe = replace(
                target, path=f"{target.path.rpartition('/')[0]}/{draft_of(Path(target.name)).name}"
            )
            with atomic_file(probe) as draft:
                draft.touch()
            with suppress(OSError):  # a role may write and not delete
                probe.unlink()
            return
        target = target.resolve()
        with suppress(FileNotFoundError):
            target.stat()  # raises on a name that is too long, or that leads through a file
        folder = next(parent for parent in target.parents if parent.exists())
        if target.is_file() or not target.exists():
            tempfile.TemporaryFile(dir=folder).close()
