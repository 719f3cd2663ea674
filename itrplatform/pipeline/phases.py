"""Reports the start and the end of each phase of a job through `logging`."""

import logging
import time
from collections.abc import Callable
from functools import wraps

_logger = logging.getLogger("itrplatform")


def log_phase[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Log each call of `function` at level INFO, with its name in the record's attribute `phase`."""
    phase = function.__name__

    @wraps(function)
    def run_phase(*args: P.args, **kwargs: P.kwargs) -> R:
        _logger.info("Phase %s started.", phase, extra={"phase": phase})
        start = time.perf_counter()
        value = function(*args, **kwargs)
        seconds = time.perf_counter() - start
        _logger.info(
            "Phase %s finished in %.2f s.", phase, seconds, extra={"phase": phase, "seconds": seconds}
        )
        return value

    return run_phase
