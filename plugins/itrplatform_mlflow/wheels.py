"""What a model needs in order to be rebuilt elsewhere.

An index may hold a stranger's package under our name, or under a plugin's. So those travel with the model, as
wheels made from the files that are installed, however they were installed.
"""

import base64
import hashlib
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import Distribution, distribution
from importlib.util import find_spec
from pathlib import Path

_PROJECT, _FOLDER = "itrplatform", "wheels"
_FOR_ANY_MACHINE = "Wheel-Version: 1.0\nGenerator: itrplatform\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def requirements(pins: Iterable[str]) -> tuple[list[str], dict[str, bytes]]:
    """The lines of a requirements file; and the wheels that it names, by their paths inside the model."""
    lines, wheels = [], {}
    for pin in pins:
        if _travels(name := pin.partition("==")[0]):
            pin, wheels[pin] = _wheel(name)
        lines.append(pin)
    return lines, wheels


def _travels(name: str) -> bool:
    """Plugins, and whatever else did not come from an index. Conda's packages only seem not to."""
    installed = distribution(name)
    from_elsewhere = installed.read_text("direct_url.json") and "conda" not in (
        installed.read_text("INSTALLER") or ""
    )
    return bool(installed.entry_points.select(group=_PROJECT) or from_elsewhere)


@cache
def _wheel(name: str) -> tuple[str, bytes]:
    installed = distribution(name)
    stem = f"{re.sub(r'[-_.]+', '_', installed.name).lower()}-{installed.version}"
    about = {
        "METADATA": installed.read_text("METADATA") or installed.read_text("PKG-INFO"),
        "WHEEL": installed.read_text("WHEEL") or _FOR_ANY_MACHINE,
        "entry_points.txt": installed.read_text("entry_points.txt"),
    }
    files = dict(_files(installed)) | {
        f"{stem}.dist-info/{file}": text.encode() for file, text in about.items() if text
    }
    record = [f"{file},sha256={_digest(data)},{len(data)}" for file, data in files.items()]
    files[f"{stem}.dist-info/RECORD"] = "\n".join([*record, f"{stem}.dist-info/RECORD,,"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
        for file, data in files.items():
            wheel.writestr(file, data)
    tag = re.findall(r"Tag: (\S+)", str(about["WHEEL"]))[-1]
    return f"{_FOLDER}/{stem}-{tag}.whl", packed.getvalue()


def _files(installed: Distribution) -> Iterator[tuple[str, bytes]]:
    """Those of its top-level packages. An editable install lists none, but its entry points name them."""
    names = {installed.name.replace("-", "_"), *(installed.read_text("top_level.txt") or "").split()}
    names |= {each.module.partition(".")[0] for each in installed.entry_points}
    names |= {file.parts[0].removesuffix(".py") for file in installed.files or () if file.suffix == ".py"}
    for name in sorted(name for name in names if name.isidentifier() and not name.startswith("_")):
        if not (found := find_spec(name)):
            continue
        for top in map(Path, found.submodule_search_locations or [str(found.origin)]):
            for file in sorted(top.rglob("*")) if top.is_dir() else [top]:
                path = file.relative_to(top.parent)
                if file.is_file() and not any(
                    part.startswith(".") or part == "__pycache__" for part in path.parts
                ):
                    yield path.as_posix(), file.read_bytes()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
