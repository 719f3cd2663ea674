"""MLflow's switches are process-wide. These contexts set them only while needed, and put the host's back."""

import logging.config
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from itrplatform import shared_context

# A value that the user has set is left alone.
_SWITCHES = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # MLflow's seven retries then outlast minutes of rate limiting, however short a pause is asked for.
    "MLFLOW_HTTP_RESPECT_RETRY_AFTER_HEADER": "false",
    # Else one call to a server that has fallen silent takes 20 minutes to fail.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    # Jitter is drawn from the host's `random`.
    "MLFLOW_HTTP_REQUEST_BACKOFF_JITTER": "0",
}
_PROBE = "itrplatform"
_ours: set[str] = set()


def users_setting(name: str) -> str | None:
    """An environment variable, unless it is we who set it."""
    return None if name in _ours else os.environ.get(name)


@shared_context
def as_guest(undo: ExitStack) -> None:
    """Every use of MLflow, its import included, happens inside this."""
    for name in _SWITCHES.keys() - os.environ.keys():
        os.environ[name] = _SWITCHES[name]
        _ours.add(name)
        undo.callback(os.environ.pop, name, None)
    undo.callback(_ours.clear)
    if "mlflow.pyfunc" not in sys.modules:
        # Here, so that two threads never import it at once. It warns about its own type hints.
        hints = logging.getLogger("mlflow.types.type_hints")
        with warnings.catch_warnings(action="ignore"), ExitStack() as importing:
            importing.callback(hints.setLevel, hints.level)
            hints.setLevel(logging.ERROR)
            import mlflow.pyfunc  # noqa: F401
    for logger in map(logging.getLogger, ("mlflow", "alembic")):
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    _keep_the_hosts_logging(undo)


def _keep_the_hosts_logging(undo: ExitStack) -> None:
    """Before 3.8, MLflow applies Alembic's logging settings, which closes the host's handlers."""
    configure = logging.config.fileConfig

    def unless_alembics(fname: Any, *arguments: Any, **options: Any) -> None:
        if not str(fname).endswith(f"db_migrations{os.sep}alembic.ini"):
            configure(fname, *arguments, **options)

    undo.callback(setattr, logging.config, "fileConfig", configure)
    logging.config.fileConfig = unless_alembics


@shared_context
def without_autologging(undo: ExitStack) -> None:
    from mlflow.utils.autologging_utils import disable_autologging

    # MLflow's context does not nest: leaving it would turn on what the host itself has turned off.
    if _autologging_may_run():
        undo.enter_context(disable_autologging())


def _autologging_may_run() -> bool:
    """MLflow does not say whether it is paused, so we autolog a call of our own and see."""
    from mlflow.utils.autologging_utils import AUTOLOGGING_INTEGRATIONS
    from mlflow.utils.autologging_utils.safety import revert_patches, safe_patch

    class Probe:
        patched = False

        def call(self) -> None:
            pass

    def patch(original: Callable[[Probe], None], probe: Probe) -> None:
        probe.patched = True
        original(probe)

    AUTOLOGGING_INTEGRATIONS[_PROBE] = {"disable": False, "silent": True}
    try:
        safe_patch(_PROBE, Probe, "call", patch)
        (probe := Probe()).call()
    finally:
        revert_patches(_PROBE)
        del AUTOLOGGING_INTEGRATIONS[_PROBE]
    return probe.patched
