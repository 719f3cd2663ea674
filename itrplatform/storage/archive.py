"""The folder that holds a saved policy or result: a JSON manifest, and the binary parts that it lists.

A part's file is named after its content, so a new save never overwrites what the old manifest lists, and
replacing the manifest switches from one save to the next in a single step.
"""

import hashlib
import json
import re
import shutil
from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, get_args

from itrplatform.addresses import Address, locate
from itrplatform.errors import ItrError
from itrplatform.files import DRAFT_PREFIX, atomic_file, draft_of, explaining_write_errors
from itrplatform.storage.migrations import upgrade

VERSION = 3
Kind = Literal["policy", "result"]

_LOCK = ".itr-lock"
_PART = re.compile(r"(rules|rows|index)-[0-9a-f]{16}\.(skops|pickle|npy|parquet)")


@dataclass(frozen=True)
class Archive:
    kind: Kind
    content: dict[str, Any]
    parts: dict[str, bytes]

    def add(self, stem: str, suffix: str, data: bytes) -> str:
        """Add a part, and give the name by which the content refers to it."""
        name = f"{stem}-{_digest(data)[:16]}.{suffix}"
        self.parts[name] = data
        return name

    def write(self, path: str | PathLike[str]) -> None:
        folder = locate(path)
        with explaining_write_errors(path):
            if isinstance(folder, Address) or folder.exists() or not self._create(folder.resolve()):
                self._replace(folder)

    @classmethod
    def read(cls, kind: Kind, path: str | PathLike[str]) -> Self:
        folder = locate(path)
        try:
            while True:
                manifest = _read_manifest(kind, folder)
                try:
                    parts = {name: (folder / name).read_bytes() for name in manifest["parts"]}
                    break
                except FileNotFoundError:
                    if _read_manifest(kind, folder) == manifest:  # else a new save has just replaced it
                        missing = (name for name in manifest["parts"] if not (folder / name).exists())
                        raise _damaged(kind, folder, f"{next(missing, 'a part')} is missing") from None
        except OSError as error:
            raise ItrError(f"Cannot read the saved {kind} {folder}: {error}.") from error
        for name, data in parts.items():
            if _digest(data) != manifest["parts"][name]:
                raise _damaged(kind, folder, f"{name} does not match its checksum")
        return cls(kind, upgrade(manifest["content"], manifest["version"]), parts)

    def _create(self, folder: Path) -> bool:
        """False if another process got there first."""
        draft = draft_of(folder)
        try:
            self._write_into(draft)
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():
                raise
            return False
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return True

    def _replace(self, folder: Path | Address) -> None:
        from filelock import FileLock

        check_replaceable(self.kind, folder)
        # A store has no locks, so there only one writer may save to a folder at a time.
        with FileLock(folder / _LOCK) if isinstance(folder, Path) else nullcontext():
            manifest = folder / f"{self.kind}.json"
            earlier = (manifest.is_file() and _parse(self.kind, manifest)) or {}
            listed = set(filter(_PART.fullmatch, earlier.get("parts", ())))
            self._write_into(folder)
            for file in folder.iterdir():
                if file.name not in self.parts and (file.name in listed or _is_left_over(file)):
                    file.unlink()

    def _write_into(self, folder: Path | Address) -> None:
        manifest = {
            "format": f"itrplatform {self.kind}",
            "version": VERSION,
            "content": self.content,
            "parts": {name: _digest(data) for name, data in self.parts.items()},
        }
        text = json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1, allow_nan=False)
        for name, data in (*self.parts.items(), (f"{self.kind}.json", text.encode())):
            with atomic_file(folder / name) as draft:
                draft.write_bytes(data)


def check_replaceable(kind: Kind, folder: Path | Address) -> None:
    """A save goes into a new or empty folder, or over an earlier save."""
    if not folder.exists() or _holds(kind, folder):
        return
    if not (folder.is_dir() and all(_is_left_over(file) or file.name == _LOCK for file in folder.iterdir())):
        raise ItrError(
            f"{folder} exists and is not a saved {kind}, so it is left as it is. Give a new folder."
        )


def _read_manifest(kind: Kind, folder: Path | Address) -> dict[str, Any]:
    file = folder / f"{kind}.json"
    if not file.is_file():
        for other in get_args(Kind):
            if _holds(other, folder):
                raise ItrError(f"{folder} is a saved {other}, not a {kind}. Open it with itr.load_{other}.")
        why = f"it holds no {file.name}" if folder.is_dir() else "there is no such folder"
        raise ItrError(f"Cannot load a {kind} from {folder}: {why}. Give the folder that save() wrote.")
    manifest = _parse(kind, file)
    if manifest is None:
        raise _damaged(kind, folder, f"{file.name} is cut short or was not written by itrplatform")
    version = manifest.get("version")
    if isinstance(version, int) and version > VERSION:
        raise ItrError(
            f"The {kind} in {folder} has the newer format version {version}, and this itrplatform reads "
            f"up to version {VERSION}. Upgrade itrplatform."
        )
    if manifest.pop("checksum", None) != _checksum(manifest):
        raise _damaged(kind, folder, f"{file.name} does not match its checksum")
    if not all(map(_PART.fullmatch, manifest["parts"])):
        raise _damaged(kind, folder, f"{file.name} lists a file that is not one of its parts")
    return manifest


def _parse(kind: Kind, file: Path | Address) -> dict[str, Any] | None:
    try:
        manifest = json.loads(file.read_bytes())
    except ValueError:
        return None
    return (
        manifest if isinstance(manifest, dict) and manifest.get("format") == f"itrplatform {kind}" else None
    )


def _holds(kind: Kind, folder: Path | Address) -> bool:
    file = folder / f"{kind}.json"
    return file.is_file() and _parse(kind, file) is not None


def _is_left_over(file: Path | Address) -> bool:
    """Whether a save that crashed wrote this file: a draft, or a part named after its own content."""
    if not file.is_file():
        return False
    if _PART.fullmatch(file.name):
        return file.name.partition(".")[0].endswith(_digest(file.read_bytes())[:16])
    return file.name.startswith(DRAFT_PREFIX)


def _checksum(manifest: dict[str, Any]) -> str:
    return _digest(json.dumps(manifest).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _damaged(kind: Kind, folder: Path | Address, why: str) -> ItrError:
    return ItrError(f"The saved {kind} in {folder} is damaged: {why}. Copy it again, or save it anew.")
