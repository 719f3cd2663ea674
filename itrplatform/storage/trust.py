"""Which types a saved rule may hold and still load without running code that came with the file.

skops trusts a type under any kind of node, and some nodes call their type. So each type that we add to what
skops trusts itself (NumPy's arrays and scikit-learn's estimators) is pinned to the node that only fills it.
"""

import importlib
from collections.abc import Collection
from functools import cache
from importlib.metadata import EntryPoint, entry_points

from itrplatform.extension.hookspecs import PROJECT

_VETTED = {
    "builtins.object": {"TypeNode"},  # as a column selector's type
    "collections.OrderedDict": {"DictNode", "TypeNode"},  # LightGBM's default factory
    "collections.defaultdict": {"DefaultDictNode"},
    "lightgbm.basic.Booster": {"ObjectNode"},
    "lightgbm.sklearn.LGBMClassifier": {"ObjectNode"},
    "lightgbm.sklearn.LGBMRegressor": {"ObjectNode"},
    "numpy.dtype": {"DTypeNode"},
    "sklearn.compose._column_transformer.make_column_selector": {"ObjectNode"},
    "sklearn.utils._bunch.Bunch": {"DictNode"},
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor": {"ObjectNode"},
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer": {"ObjectNode"},
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer": {"ObjectNode"},
    "sklearn.tree._tree.Tree": {"TreeNode"},
}
_VETTED_BASES = ("abc", "typing", "pydantic", "sklearn", PROJECT)
_RUN_ON_LOADING = ("__setstate__", "__new__", "__getattr__", "__getattribute__", "__del__")


def is_trusted(name: str, nodes: set[str], tagged: Collection[str]) -> bool:
    """Whether a type may be built by these kinds of skops node. `tagged` names the classes that opted in."""
    if name in _VETTED:
        return nodes <= _VETTED[name]
    cls = _plugin_class(name)
    if cls is None:
        return name in tagged and nodes == {"ObjectNode"}
    if nodes != {"TupleNode" if issubclass(cls, tuple) else "ObjectNode"}:
        return False
    kind, entry = getattr(cls, "kind", None), plugin_of(name)
    built_in = entry is not None and entry.dist is not None and entry.dist.name == PROJECT
    # A rule may keep the base model that it was fitted with, which is only its options.
    opted_in = name in tagged or kind == "model" or not built_in
    return opted_in and kind != "connector" and _is_plain(cls)


def plugin_of(name: str) -> EntryPoint | None:
    """The installed plugin whose package holds a module or type."""
    return next(
        (entry for package, entry in _packages().items() if f"{name}.".startswith(f"{package}.")), None
    )


@cache
def _packages() -> dict[str, EntryPoint]:
    packages = {}
    for entry in entry_points(group=PROJECT):
        try:
            module = importlib.import_module(entry.module)
        except Exception:
            continue  # the registry reports it
        packages[module.__package__ or module.__name__] = entry
    return packages


def _plugin_class(name: str) -> type | None:
    """The class of this name, if an installed plugin defines it."""
    module, _, attribute = name.rpartition(".")
    if not plugin_of(module) or "__main__" in module:
        return None
    try:
        cls = getattr(importlib.import_module(module), attribute, None)
    except ImportError:
        return None
    return cls if isinstance(cls, type) and cls.__module__ == module else None


def _is_plain(cls: type) -> bool:
    """Whether the class runs none of its own code when it is loaded."""
    if cls.__bases__ == (tuple,) and hasattr(cls, "_fields"):
        return True
    return all(
        base.__module__.partition(".")[0] in _VETTED_BASES
        or (plugin_of(base.__module__) is not None and vars(base).keys().isdisjoint(_RUN_ON_LOADING))
        for base in cls.__mro__[:-1]
    )
