"""The hooks that a plugin may implement. Hooks announce; the objects they hand over compute."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import pluggy

PROJECT = "itrplatform"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)

type Register = Callable[..., None]
"""Takes any number of the things that its hook announces."""


@hookspec
def register_learners(register: Register) -> None:
    """Announce `Learner` classes."""


@hookspec
def register_models(register: Register) -> None:
    """Announce `Model` classes, the supervised building blocks."""


@hookspec
def register_propensity_models(register: Register) -> None:
    """Announce `PropensityModel` classes."""


@hookspec
def register_metrics(register: Register) -> None:
    """Announce `Metric` classes."""


@hookspec
def register_variance_methods(register: Register) -> None:
    """Announce `VarianceMethod` classes."""


@hookspec
def register_connectors(register: Register) -> None:
    """Announce `Connector` classes."""


@hookspec
def register_saved_types(register: Register) -> None:
    """Announce mappings from a stable tag to the qualified name of a class of fitted objects.

    A saved policy names such a class by its tag, so the class can later move or be renamed.
    """


@hookspec
def register_commands(register: Register) -> None:
    """Announce functions, written for Typer, that become `itr` commands of the same name."""


@hookspec
def register_policy_loaders(register: Register) -> None:
    """Announce functions that fetch a saved policy from an address such as a model URI.

    Given the address and the `tracking` setting, each returns a context that yields the policy's folder, or
    None for an address that is not its own.
    """


@hookspec
def around_fits() -> AbstractContextManager[object] | None:
    """Give a context that is held while models are fitted."""


@hookspec
def on_run_start(run: Any) -> None:
    """Called with the `Run` once the input is checked, before any fitting. An `ItrError` stops the run."""


@hookspec
def validate_result(result: Any) -> str | Iterable[str] | None:
    """Return reasons to withhold the recommendation of the `Result`. Raising an error also withholds it."""


@hookspec
def on_run_end(run: Any, result: Any) -> None:
    """Called with the `Run` and its finished `Result`."""


@hookspec
def on_run_error(run: Any, error: BaseException) -> None:
    """Called when a started run fails."""
