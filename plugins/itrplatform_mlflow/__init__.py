"""Tracking in MLflow, and policies as MLflow models."""

from __future__ import annotations

import sys
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import lazy_loader

from itrplatform import hookimpl

if TYPE_CHECKING:
    from itrplatform import Register, Result, Run

    from .observer import log_result as log_result

__getattr__, _, __all__ = lazy_loader.attach(__name__, submod_attrs={"observer": ["log_result"]})


@hookimpl
def on_run_start(run: Run) -> None:
    from .observer import start

    start(run)


@hookimpl
def on_run_end(run: Run, result: Result) -> None:
    from .observer import finish

    finish(run, result)


@hookimpl
def on_run_error(run: Run, error: BaseException) -> None:
    from .observer import fail

    fail(run, error)


@hookimpl
def around_fits() -> AbstractContextManager[object] | None:
    from .guest import without_autologging

    # A host that has not imported MLflow cannot have turned autologging on.
    return without_autologging() if "mlflow" in sys.modules else None


@hookimpl
def register_policy_loaders(register: Register) -> None:
    from .observer import fetch_policy

    register(fetch_policy)


@hookimpl
def register_commands(register: Register) -> None:
    from .commands import log, ui

    register(ui, log)
