"""The registry, which finds plugins and builds components by name."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, cast

import pluggy

from itrplatform.errors import ItrError, ItrWarning, quoted
from itrplatform.extension import hookspecs

# `itr --help` loads the registry, and must not wait for pydantic.
if TYPE_CHECKING:
    from pydantic import PlainValidator, ValidationInfo

    from itrplatform.extension.options import Component


def resolved(base: type[Component]) -> PlainValidator:
    """Marks an option that names a component. The registry comes as the validation context."""
    from pydantic import PlainValidator

    def resolve(spec: object, info: ValidationInfo) -> Component:
        return (info.context or default_registry()).resolve(base, spec)

    return PlainValidator(resolve, json_schema_input_type=str | dict[str, Any])


HOOKS = {
    "learner": "register_learners",
    "model": "register_models",
    "propensity model": "register_propensity_models",
    "metric": "register_metrics",
    "variance method": "register_variance_methods",
    "connector": "register_connectors",
}


class Registry:
    """The installed plugins and their components. Each kind is collected when it is first asked for."""

    def __init__(self) -> None:
        self.plugins = pluggy.PluginManager(hookspecs.PROJECT)
        self.plugins.add_hookspecs(hookspecs)
        self.failures: dict[str, str] = {}
        """The error of each plugin that could not be loaded."""
        self._added: dict[tuple[str, str], type[Component]] = {}
        self._components: dict[str, dict[str, type[Component]]] = {}
        self._lock = threading.RLock()
        for entry in sorted(entry_points(group=hookspecs.PROJECT), key=lambda entry: entry.name):
            try:
                self.add_plugin(entry.load(), entry.value)
            except Exception as error:
                self._set_aside(f"{entry.name} ({entry.value})", error)

    def add_plugin(self, plugin: object, name: str | None = None) -> None:
        """Add a module or object with hook implementations.

        Parameters
        ----------
        plugin
            The module or object.
        name
            What warnings call it.
        """
        with self._lock:
            try:
                self.plugins.register(plugin, name)
                self.plugins.check_pending()
            except pluggy.PluginValidationError as error:
                if self.plugins.is_registered(plugin):
                    self.plugins.unregister(plugin)
                raise ItrError(str(error)) from error
            self._components.clear()

    def register[C: Component](self, component: type[C]) -> type[C]:
        """Add one component class. Defining the same class again, as a notebook cell does, replaces it.

        Parameters
        ----------
        component
            The class.

        Returns
        -------
        type
            The same class.
        """
        if getattr(component, "kind", None) not in HOOKS or not isinstance(component, type):
            raise ItrError(f"Cannot register {component!r}: give a subclass of, for example, itr.Learner.")
        with self._lock:
            _insert(self.components(component.kind), component)
            self._added[component.kind, component.name] = component
        return component

    def announced(self, hook: str) -> list[Any]:
        """Everything that plugins hand to a `register_*` hook. One that fails does not stop the others.

        Parameters
        ----------
        hook
            The hook's name.

        Returns
        -------
        list
        """
        found: list[Any] = []
        for plugin, call in self.each_plugin(hook):
            try:
                call(register=lambda *things: found.extend(things))
            except Exception as error:
                self._set_aside(plugin, error)
        return found

    def each_plugin(self, hook: str) -> list[tuple[str, pluggy.HookCaller]]:
        """A hook's implementations, to be called one by one so that none can stop the others.

        Parameters
        ----------
        hook
            The hook's name.

        Returns
        -------
        list of tuple
            Each plugin's name, and what calls it alone.
        """
        every = getattr(self.plugins.hook, hook).get_hookimpls()
        return [
            (
                own.plugin_name,
                self.plugins.subset_hook_caller(hook, [each.plugin for each in every if each is not own]),
            )
            for own in every
        ]

    def components(self, kind: str) -> dict[str, type[Component]]:
        """The component classes of one kind, by name.

        Parameters
        ----------
        kind
            Such as "learner".

        Returns
        -------
        dict
        """
        with self._lock:
            if kind not in self._components:
                named: dict[str, type[Component]] = {}
                added = [component for component in self._added.values() if component.kind == kind]
                for component in [*self.announced(HOOKS[kind]), *added]:
                    _insert(named, component)
                self._components[kind] = named
            return self._components[kind]

    def resolve[C: Component](self, base: type[C], spec: object) -> C:
        """Build a component from its name, a mapping of `name` and options, its class or an instance.

        Parameters
        ----------
        base
            The kind's base class, such as `Learner`.
        spec
            The component, as the user gave it.

        Returns
        -------
        Component
        """
        if isinstance(spec, base):
            return spec
        if isinstance(spec, type) and issubclass(spec, base):
            return spec.model_validate({}, context=self)
        options = {"name": spec} if isinstance(spec, str) else spec
        if not isinstance(options, Mapping) or not isinstance(options.get("name"), str):
            raise ItrError(
                f"{quoted(spec)} is not a {base.kind}. Give a name, a mapping with `name` and options, "
                f"or an instance of itr.{base.__name__}."
            )
        options = dict(options)
        name, known = options.pop("name"), self.components(base.kind)
        if name not in known:
            failed = "".join(f" Plugin {p} failed to load: {why}" for p, why in self.failures.items())
            own = "For one of your own, install its plugin or call itr.register."
            raise ItrError(f"{ItrError.unknown(base.kind, name, sorted(known))} {own}{failed}")
        return cast(C, known[name].model_validate(options, context=self))

    def _set_aside(self, plugin: str, error: Exception) -> None:
        self.failures[plugin] = f"{type(error).__name__}: {error}"
        warnings.warn(f"Plugin {plugin} failed to load: {self.failures[plugin]}", ItrWarning, stacklevel=2)


def _insert(named: dict[str, type[Component]], component: type[Component]) -> None:
    holder, newcomer = (
        f"{c.__module__}.{c.__qualname__}" for c in (named.get(component.name, component), component)
    )
    if holder != newcomer:
        raise ItrError(
            f"Two components claim the {component.kind} name {component.name!r}: {holder} and {newcomer}. "
            "Rename or uninstall one."
        )
    named[component.name] = component


_first_use = threading.RLock()


def default_registry() -> Registry:
    """The registry used wherever none is passed.

    Returns
    -------
    Registry
    """
    with _first_use:
        return _shared_registry()


@cache
def _shared_registry() -> Registry:
    return Registry()


def register[C: Component](component: type[C]) -> type[C]:
    """Make a component class available by name in this process. Also works as a decorator.

    Parameters
    ----------
    component
        A subclass of `Learner`, `Metric` or another kind of component.

    Returns
    -------
    type
        The same class.
    """
    return default_registry().register(component)
