"""The ways into the plugin. Each imports MLflow only once it is inside `as_guest`."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from itrplatform import ItrError, ItrWarning, Result, Run, load_result

from .guest import as_guest
from .settings import CHAMPIONS, VERSIONS, Tracking

if TYPE_CHECKING:
    from .store import Store
    from .tracker import Tracker

_UNLOGGED = "itr-unlogged"
_trackers: WeakKeyDictionary[Run, Tracker] = WeakKeyDictionary()
_notes: WeakKeyDictionary[Run, dict[str, dict[str, str | None]]] = WeakKeyDictionary()


def start(run: Run) -> None:
    _note_models(run)
    if run.tracking is False:
        return
    settings = Tracking.of(run.tracking)
    with connected(settings, "use", "Start or correct it, or turn `tracking` off.") as store:
        from .description import title_of
        from .tracker import Tracker

        _trackers[run] = Tracker.start(
            store,
            settings,
            title_of(run.settings, run.study.spec.title, lambda: run.study.fingerprint),
            run.settings,
        )


def _note_models(run: Run) -> None:
    """Which versions the aliases stood for. Also with no tracking, since the result may be logged later."""
    named = json.dumps(
        [run.settings.get(key) for key in ("gate", "scores", "rules", "baselines")], ensure_ascii=False
    )
    for name, alias in set(re.findall(r'"models:/([^/"]+)@([^/"]+)"', named)):
        with connected(Tracking.of(run.tracking), "use", "Start or correct it.", create=False) as store:
            from .models import holder, identity

            notes, version = _notes.setdefault(run, {CHAMPIONS: {}, VERSIONS: {}}), holder(store, name, alias)
            if version:
                notes[VERSIONS][f"models:/{name}@{alias}"] = f"models:/{name}/{version.version}"
            if any(gate.get("versus") == f"models:/{name}@{alias}" for gate in run.settings.get("gate", ())):
                notes[CHAMPIONS][f"{name}@{alias}"] = identity(version)


def finish(run: Run, result: Result) -> None:
    result.about.update(_notes.pop(run, {}))
    if (tracker := _trackers.pop(run, None)) is None:
        return
    try:
        with _marking_failure(tracker), as_guest(), tracker.store.explaining("log to", "Nothing is lost."):
            tracker.store.connect()
            tracker.finish(result)
    except BaseException as error:
        _keep_for_later(tracker, result, error)
        if not isinstance(error, Exception):
            raise


def fail(run: Run, error: BaseException) -> None:
    if tracker := _trackers.pop(run, None):
        with as_guest(), tracker.store.explaining("reach", "The run is not marked as failed."):
            tracker.store.connect()
            tracker.fail(error)


def log_result(result: Result | str | PathLike[str], tracking: object = True) -> str:
    """Log a result, or the folder that one was saved to, as `run` would have. Gives the parent run's id.

    If the store holds the result's own run unfinished, that run is completed.
    """
    settings = Tracking.of(tracking)
    if not isinstance(result, Result):
        result = load_result(result)
    with connected(settings, "log to", "Start or correct it, and log the result again.") as store:
        from .description import title_of
        from .tracker import Tracker, has_new_champion

        if has_new_champion(store, settings, result):
            raise ItrError(
                f"This result's gate never met the model that is now {settings.model}@{settings.alias}. "
                "Run the study again, or log the result without the alias."
            )
        tracker = Tracker.resume(store, settings, result.run_id) if result.run_id else None
        tracker = tracker or Tracker.start(
            store,
            settings,
            title_of(result.settings, result.about["name"], lambda: result.about["fingerprint"]),
            result.settings,
        )
        with _marking_failure(tracker):
            tracker.finish(result)
    return tracker.run_id


def fetch_policy(address: str, tracking: object) -> AbstractContextManager[Path] | None:
    return _downloaded(address, Tracking.of(tracking)) if address.startswith(("models:/", "runs:/")) else None


@contextmanager
def _downloaded(address: str, settings: Tracking) -> Iterator[Path]:
    advice = "Check the address, and that `tracking` or MLFLOW_TRACKING_URI names the right store."
    with TemporaryDirectory() as scratch:
        with connected(settings, f"load {address} from", advice, create=False) as store:
            from .models import download

            folder = download(store, address, Path(scratch))
        yield folder


@contextmanager
def connected(settings: Tracking, doing: str, advice: str, create: bool = True) -> Iterator[Store]:
    with as_guest():
        from .store import Store

        store = Store.locate(settings)
        with store.explaining(doing, advice):
            if not create and not store.exists:
                raise FileNotFoundError("there is no such file")
            store.connect()
            yield store


@contextmanager
def _marking_failure(tracker: Tracker) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with suppress(Exception), as_guest():  # the store itself may be what failed
            tracker.store.connect()
            tracker.fail(error)
        raise


def _keep_for_later(tracker: Tracker, result: Result, error: BaseException) -> None:
    folder, settings = Path(_UNLOGGED, tracker.run_id).resolve(), tracker.settings
    result.run_id = None
    if settings.model and result.recommendation.is_approved:
        result.errors.append(f"Logging to MLflow failed, so no version of {settings.model} was registered.")
    replace(result, run_id=tracker.run_id).save(folder)
    options = {
        # An address with its password masked would not work, but MLflow's own setting still has it.
        "--uri": None if tracker.store.configured and "***" in str(tracker.store) else str(tracker.store),
        "--register": settings.model,
        "--alias": settings.alias,
    }
    flags = [word for option, value in options.items() if value for word in (option, value)]
    why = error if isinstance(error, ItrError) else "Logging to MLflow was interrupted."
    waiting = f" and register {settings.model}" if settings.model else ""
    command = (subprocess.list2cmdline if os.name == "nt" else shlex.join)(
        ["itr", "log", str(folder), *flags]
    )
    result.notes.append(f"{why} The result is saved. To log it{waiting}, run: {command}")
    warnings.warn(result.notes[-1], ItrWarning, stacklevel=2)
