"""Fitted rules as bytes: through skops where that is safe to load, and otherwise through pickle."""

import io
import json
import pickle
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import packages_distributions, version
from typing import Any, Literal, Self

from itrplatform.errors import ItrError
from itrplatform.extension.hookspecs import PROJECT
from itrplatform.storage.tags import TAGGED, import_class, saved_types, tag_in_file
from itrplatform.storage.trust import is_trusted, plugin_of

_LIBRARIES = (PROJECT, "numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "skops")
_OLDEST_SKOPS_PROTOCOL = 2
_DEEPEST_PART = 12
_HOW_TO_ALLOW = (
    "If you trust where it came from, load it with allow_pickle=True, or set ITR_ALLOW_PICKLE=true "
    "for the itr command, mlflow.pyfunc and serving."
)


@dataclass(frozen=True)
class Packed:
    encoding: Literal["skops", "pickle"]
    data: bytes
    requires: list[str]
    """The distributions that loading needs, at the versions that saved it."""
    unsafe: str = ""
    """For a pickle, what made it one."""

    @classmethod
    def of(cls, rules: list[Any], name: str) -> Self:
        # skops fails in many ways on what it cannot hold, and on some objects only when loading them.
        try:
            data, types = _as_skops(rules)
            plugins = filter(None, map(plugin_of, types))
            return cls("skops", data, _pinned(entry.dist.name for entry in plugins if entry.dist))
        except Exception as error:
            unsafe = str(error) if isinstance(error, _Untrusted) else _foreign_type(rules)
        try:
            data, packages = _pickled(rules)
        except Exception as error:
            raise ItrError(
                f"Policy {name!r} cannot be saved: {error}. Have its learner return an object that holds "
                "only numbers, arrays and fitted models, and no open file, connection or lock."
            ) from error
        owners = packages_distributions()
        return cls(
            "pickle",
            data,
            _pinned(owner for package in packages for owner in owners.get(package, ())),
            unsafe,
        )

    def unpack(self, name: str, allow_pickle: bool) -> list[Any]:
        needs = f"It was saved with {', '.join(self.requires)}."
        if self.encoding != "skops" and not allow_pickle:
            raise ItrError(
                f"Policy {name!r} holds {self.unsafe or 'objects from outside the plugins'}, so it "
                "was saved with "
                f"pickle, and loading it can run any code. {_HOW_TO_ALLOW}"
            )
        try:
            if self.encoding != "skops":
                return list(_Unpickler(io.BytesIO(self.data)).load())
            import skops.io

            data, trusted, others = audit(self.data)
            if allow_pickle or not others:
                return list(skops.io.loads(data, trusted + others))
        except Exception as error:
            raise ItrError(
                f"Policy {name!r} cannot be loaded: {type(error).__name__}: {error}. {needs} Install those, "
                "and make any module of your own that it uses importable."
            ) from error
        raise ItrError(
            f"Policy {name!r} holds {', '.join(others)}, which no installed plugin defines as plain data. "
            f"{needs} Install the plugin that is missing. {_HOW_TO_ALLOW}"
        )


def audit(data: bytes) -> tuple[bytes, list[str], list[str]]:
    """A skops file with classes in place of tags; and of the types that skops doubts, ours and the others."""
    import skops.io

    types, nodes = saved_types(), defaultdict(set)

    def untag(node: dict[str, Any]) -> None:
        if node.get("protocol", _OLDEST_SKOPS_PROTOCOL) < _OLDEST_SKOPS_PROTOCOL:
            raise ValueError("it claims an old skops protocol, which has fewer checks")
        if (tag := tag_in_file(node["__module__"], node["__class__"])) in types:
            node["__module__"], _, node["__class__"] = types[tag].rpartition(".")
        nodes[f"{node['__module__']}.{node['__class__']}"].add(node["__loader__"])

    data = _with_nodes_changed(data, untag, zipfile.ZIP_STORED)
    doubted = skops.io.get_untrusted_types(data=data)
    trusted = [name for name in doubted if is_trusted(name, nodes[name], types.values())]
    return data, trusted, [name for name in doubted if name not in trusted]


def _as_skops(rules: list[Any]) -> tuple[bytes, list[str]]:
    """The file, and the types in it. Raises unless it loads with only the types that we trust."""
    import skops.io

    tags = {name: tag for tag, name in saved_types().items()}

    def tag(node: dict[str, Any]) -> None:
        if (name := f"{node['__module__']}.{node['__class__']}") in tags:
            node["__module__"], node["__class__"] = TAGGED, tags[name]

    data = _with_nodes_changed(skops.io.dumps(rules), tag, zipfile.ZIP_DEFLATED)
    untagged, trusted, others = audit(data)
    if others:
        raise _Untrusted(", ".join(others))
    skops.io.loads(untagged, trusted)
    return data, trusted


class _Untrusted(Exception):
    """Its message names the types."""


def _foreign_type(rules: list[Any]) -> str:
    """The innermost type that skops cannot hold."""
    parts: Iterable[Any] = rules
    name = ""
    for _ in range(_DEEPEST_PART):
        for part in parts:
            try:
                _as_skops([part])
            except Exception:
                name = f"{type(part).__module__}.{type(part).__qualname__}"
                fields = part if isinstance(part, dict) else getattr(part, "__dict__", {})
                parts = part if isinstance(part, list | tuple) else list(fields.values())
                break
        else:
            break
    return name


def _with_nodes_changed(data: bytes, change: Callable[[dict[str, Any]], None], compression: int) -> bytes:
    """A copy of a skops file, with `change` applied to each node of its schema."""

    def visit(node: dict[str, Any]) -> dict[str, Any]:
        if isinstance(node.get("__loader__"), str):
            change(node)
        return node

    copy = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(data)) as source,
        zipfile.ZipFile(copy, "w", compression, compresslevel=1) as target,
    ):
        for name in dict.fromkeys(source.namelist()):
            member = source.read(name)
            if name == "schema.json":
                member = json.dumps(json.loads(member, object_hook=visit)).encode()
            target.writestr(name, member)
    return copy.getvalue()


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, tag: str) -> type:
        return import_class(saved_types()[tag])

    def find_class(self, module: str, name: str) -> Any:
        tag = tag_in_file(module, name)
        return self.persistent_load(tag) if tag else super().find_class(module, name)


def _pickled(rules: list[Any]) -> tuple[bytes, set[str]]:
    """The pickle, and the packages whose objects it holds."""
    import cloudpickle

    packages, tags = {"cloudpickle"}, {name: tag for tag, name in saved_types().items()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: Any) -> str | None:
            return tags.get(f"{obj.__module__}.{obj.__qualname__}") if isinstance(obj, type) else None

        def reducer_override(self, obj: Any) -> Any:
            module = getattr(obj, "__module__", None) or getattr(obj, "__package__", None)
            packages.add(str(module).partition(".")[0])
            return super().reducer_override(obj)

    buffer = io.BytesIO()
    Pickler(buffer).dump(rules)
    return buffer.getvalue(), packages


def _pinned(distributions: Iterable[str]) -> list[str]:
    return list(map(_pin, dict.fromkeys([*_LIBRARIES, *sorted(distributions)])))


@cache
def _pin(distribution: str) -> str:
    return f"{distribution}=={version(distribution)}"
