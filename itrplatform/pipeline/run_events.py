"""Calls the plugins' hooks around a run."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

from itrplatform.errors import ItrWarning, mask_passwords
from itrplatform.extension.registry import Registry
from itrplatform.pipeline.job import EvaluationJob
from itrplatform.pipeline.record import study_file
from itrplatform.recommendation.gate_checks import reject_gates
from itrplatform.recommendation.recommendation import Recommendation
from itrplatform.results.result import Result
from itrplatform.study.study import Study


@dataclass(frozen=True, eq=False)
class Run:
    """The same object reaches `on_run_start` and then `on_run_end` or `on_run_error`.

    Attributes
    ----------
    job
        Which call started it.
    study
        The study.
    settings
        The study file that repeats this run, as plain values. It holds no rows and no passwords.
    tracking
        As the user gave it: True, False or a tracker's settings.
    """

    job: Literal["run", "evaluate"]
    study: Study
    settings: dict[str, Any]
    tracking: Any


@contextmanager
def observe_run(study: Study, job: EvaluationJob) -> Iterator[Run]:
    """Call `on_run_start`, and `on_run_error` if the block raises."""
    run = Run(
        "run" if job.learned else "evaluate", study, study_file(study, job.settings), job.settings.tracking
    )
    try:
        job.registry.plugins.hook.on_run_start(run=run)
        yield run
    except BaseException as error:
        _notify_plugins(job.registry, "on_run_error", run=run, error=error)
        raise


def publish_result(run: Run, result: Result, registry: Registry) -> Result:
    """Let plugins withhold the recommendation, and then call `on_run_end` with the final result."""
    if objections := _collect_objections(result, registry):
        previous = result.recommendation
        reasons = objections if previous.is_approved else [*objections, *previous.reasons]
        gate = result.gate
        if gate and gate.passed:
            gate = reject_gates(gate.policy, gate.budget, "a plugin withheld the recommendation")
        result = replace(
            result, recommendation=Recommendation.from_objections(reasons, previous.budget), gate=gate
        )
    result.notes.extend(_notify_plugins(registry, "on_run_end", run=run, result=result))
    return result


def _collect_objections(result: Result, registry: Registry) -> list[str]:
    """Return the reasons from every `validate_result`. A validator that raises has not approved."""
    objections: list[str] = []
    for plugin, call in registry.each_plugin("validate_result"):
        try:
            for reasons in call(result=result):
                objections += map(str, [reasons] if isinstance(reasons, str) else reasons)
        except Exception as error:
            # The reasons are logged, and the message may quote the data, so only the warning has it.
            objections.append(f"Plugin {plugin} failed in validate_result with {type(error).__name__}.")
            warnings.warn(mask_passwords(f"{objections[-1]} {error}"), ItrWarning, stacklevel=2)
    return [mask_passwords(reason) for reason in objections if reason]


def _notify_plugins(registry: Registry, hook: str, **arguments: object) -> list[str]:
    """Call `hook` of each plugin, and return a message for each failure. No failure loses the result."""
    failures = []
    for plugin, call in reversed(registry.each_plugin(hook)):
        try:
            call(**arguments)
        except Exception as error:
            failures.append(f"Plugin {plugin} failed in {hook}: {type(error).__name__}: {error}")
            warnings.warn(failures[-1], ItrWarning, stacklevel=2)
    return failures
