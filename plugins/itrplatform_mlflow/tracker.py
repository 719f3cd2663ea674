"""One job in MLflow: a parent run, and a child for each policy."""

import gc
import time
import traceback
import uuid
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.tracking.context.default_context import DefaultRunContext

from itrplatform import ItrWarning, Policy, Result, mask_passwords

from . import description, models
from .measures import Measures, build_parent_measures, measures
from .names import markdown
from .settings import CHAMPIONS, Tracking
from .store import Store, despite_races
from .view import DESCRIPTION, link_to_report

_ATTEMPT = "itr.attempt"
_OF_MODEL = {f"{metric}{bound}" for metric in ("gain", "pav") for bound in ("", "_ci_low", "_ci_high")}


@dataclass(frozen=True)
class Tracker:
    store: Store
    settings: Tracking
    experiment_id: str
    run_id: str

    @classmethod
    def start(cls, store: Store, settings: Tracking, title: str, study_file: Mapping[str, Any]) -> Self:
        if settings.model:
            models.check_name(store, settings.model)
        experiment_id = store.experiment_id(settings, title[:250])
        # MLflow would draw a name from the host's `random`.
        name = settings.run_name or f"{time.strftime('%Y-%m-%d %H:%M:%S')} {title[:200]}"
        attempt = uuid.uuid4().hex
        try:
            run = store.client.create_run(experiment_id, None, _tags(settings) | {_ATTEMPT: attempt}, name)
            tracker = cls(store, settings, experiment_id, run.info.run_id)
            tracker._log(tracker.run_id, description.parameters(study_file))
            with tracker._artifacts() as folder:
                description.write_study_file(study_file, folder)
        except BaseException as error:
            # The store may have created the run without our learning its id.
            with suppress(Exception):
                store.connect()
                for run in store.client.search_runs([experiment_id], f"tags.`{_ATTEMPT}` = '{attempt}'"):
                    cls(store, settings, experiment_id, run.info.run_id).fail(error)
            raise
        return tracker

    @classmethod
    def resume(cls, store: Store, settings: Tracking, run_id: str) -> Self | None:
        """The run, if it is in this store and was never finished, cleared of its partly logged children."""
        try:
            found = store.client.get_run(run_id)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        run = found.info
        experiment = store.client.get_experiment(run.experiment_id).name
        if run.status == "FINISHED" or run.lifecycle_stage != "active":
            return None
        if settings.experiment not in (None, experiment):
            return None
        tracker = cls(store, settings, run.experiment_id, run_id)
        for child in tracker._children():
            store.client.delete_run(child.info.run_id)
        if "error" in found.data.tags:
            store.client.delete_tag(run_id, "error")
        if settings.run_name:
            store.client.update_run(run_id, name=settings.run_name)
        return tracker

    def finish(self, result: Result) -> None:
        """Log a child run for each policy. The parent shows the recommendation, and has its model."""
        result.run_id = self.run_id
        recommendation = result.recommendation
        by_policy = measures(result)
        is_constant = recommendation.action in ("one_arm", "control")
        has_policy = recommendation.is_approved and (
            is_constant or recommendation.policy_name in result.policies
        )
        model = None
        with TemporaryDirectory() as scratch:
            for name in result.table().policy.dropna().unique():
                self._log_child(result, name, by_policy[name], scratch)
            tags = description.result_tags(result) | description.TABLES_TAG
            if has_policy and (result.policies or self.settings.model):
                model = self._log_model(
                    self.run_id,
                    result.policy(),
                    result,
                    tags[DESCRIPTION],
                    scratch,
                    bool(self.settings.model),
                )
        self._log(
            self.run_id, {}, _tags(self.settings) | tags, build_parent_measures(result, by_policy), model
        )
        despite_races(self.store.client.log_inputs, self.run_id, [description.dataset(result)])
        with self._artifacts() as folder:
            description.write_findings(result, folder)
        # Last, so that an alias never points into a run that is half logged.
        if self.settings.model:
            result.notes.append(self._promote(result, model, self.settings.model))
        elif recommendation.status == "withheld" and result.policies:
            result.notes.append("As the recommendation is withheld, MLflow has the metrics but no model.")
        self.store.client.set_terminated(self.run_id)

    def fail(self, error: BaseException) -> None:
        client, kind = self.store.client, type(error).__name__
        status = "FAILED" if isinstance(error, Exception) else "KILLED"
        if status == "KILLED":
            # A statement that was cut short keeps SQLite locked for as long as its cursor lives.
            traceback.clear_frames(error.__traceback__)
            gc.collect()
        client.set_terminated(self.run_id, status)
        unfinished = [child.info.run_id for child in self._children() if child.info.status == "RUNNING"]
        for run_id in unfinished:
            client.set_terminated(run_id, status)
        for run_id in (self.run_id, *unfinished) if self.store.has_logged_models else ():
            for model in client.search_logged_models([self.experiment_id], f"source_run_id = '{run_id}'"):
                if model.status == "PENDING":
                    client.finalize_logged_model(model.model_id, "FAILED")
        note = markdown(f"The run was stopped by {kind}. Its message is left out, as it may quote the data.")
        self._log(self.run_id, {}, {"error": kind, DESCRIPTION: note})
        with self._artifacts() as folder:
            (folder / "error.txt").write_text(description.where_raised(error), encoding="utf-8")

    def _children(self) -> list[Run]:
        parent = f"tags.mlflow.parentRunId = '{self.run_id}'"
        return list(self.store.client.search_runs([self.experiment_id], parent))

    def _log_child(self, result: Result, name: str, numbers: Measures, scratch: str) -> None:
        client, policy = self.store.client, result.policies.get(name)
        tags = description.policy_tags(result, name, link_to_report(self.experiment_id, self.run_id))
        tags = _tags(self.settings) | tags | {"mlflow.parentRunId": self.run_id}
        run_id = client.create_run(self.experiment_id, tags=tags, run_name=name[:250]).info.run_id
        params = description.parameters(result.settings)
        if policy:
            params |= description.parameters(policy.spec.learner, "learner.")
        model = None
        if policy and result.recommendation.status != "withheld":
            model = self._log_model(run_id, policy, result, tags[DESCRIPTION], scratch)
        self._log(run_id, params, numbers=numbers, model=model)
        despite_races(client.log_inputs, run_id, [description.dataset(result)])
        client.set_terminated(run_id)

    def _log_model(
        self, run_id: str, policy: Policy, result: Result, text: str, scratch: str, asked_for: bool = False
    ) -> models.Logged | None:
        title = result.about["name"]
        try:
            return models.log_policy(
                self.store, self.experiment_id, run_id, policy, title, text, asked_for, Path(scratch)
            )
        except models.UnsavedPolicy as error:
            if (note := f"{error} MLflow has its metrics, but no model.") not in result.notes:
                result.notes.append(note)
                warnings.warn(note, ItrWarning, stacklevel=2)
            return None

    def _promote(self, result: Result, model: models.Logged | None, name: str) -> str:
        """Register an approved `model` as a version of `name`, and return a note on what happened."""
        recommendation = result.recommendation
        chosen = recommendation.policy_name
        alias = self.settings.alias
        consequence = f"no version of {name} was registered" + (
            f", and the alias {alias} has not moved" if alias else ""
        )
        if not recommendation.is_approved:
            cause = (
                "the gate failed"
                if recommendation.status == "gate_failed"
                else "the recommendation is withheld"
            )
            return f"As {cause}, {consequence}."
        if recommendation.action == "baseline":
            return f"As the baseline {chosen} is kept, {consequence}."
        if model is None or has_new_champion(self.store, self.settings, result):
            cause = (
                "The champion changed during the run"
                if model
                else f"{chosen} is not a policy that can be saved"
            )
            result.errors.append(f"{cause}, so {consequence}.")
            warnings.warn(result.errors[-1], ItrWarning, stacklevel=2)
            return result.errors[-1]
        if unsafe := model.tags.get(models.PICKLED):
            result.notes.append(
                f"Policy {chosen} holds {unsafe}, so it is saved with pickle. It will load only with "
                "ITR_ALLOW_PICKLE=true or allow_pickle=True. To avoid that, define its classes in an "
                "installed plugin."
            )
            warnings.warn(result.notes[-1], ItrWarning, stacklevel=2)
        uri = models.register(self.store, model, name, alias, recommendation)
        self._log(self.run_id, {}, {"registered": uri})
        return f"Policy {chosen} is registered as {uri}{f', with the alias {alias}' if alias else ''}."

    def _log(
        self,
        run_id: str,
        params: Mapping[str, str],
        tags: Mapping[str, str] | None = None,
        numbers: Measures | None = None,
        model: models.Logged | None = None,
    ) -> None:
        now = time.time_ns() // 1_000_000
        model_id = model.model_id if model and self.store.takes_model_metrics else None
        self.store.client.log_batch(
            run_id,
            [
                Metric(key, value, now, step, model_id=model_id if key in _OF_MODEL else None)
                for (key, step), value in (numbers or {}).items()
            ],
            [Param(key, value) for key, value in params.items()],
            [RunTag(key, value) for key, value in (tags or {}).items()],
            synchronous=True,
        )

    @contextmanager
    def _artifacts(self) -> Iterator[Path]:
        """What is written to this folder becomes the parent's artifacts."""
        with TemporaryDirectory() as folder:
            yield Path(folder)
            self.store.repository(self.store.client.get_run(self.run_id).info.artifact_uri).log_artifacts(
                folder
            )


def has_new_champion(store: Store, settings: Tracking, result: Result) -> bool:
    """Whether the alias to move has passed to another model since the result's gate was checked."""
    met = result.about.get(CHAMPIONS, {}).get(f"{settings.model}@{settings.alias}")
    return bool(met) and models.identity(
        models.holder(store, str(settings.model), str(settings.alias))
    ) not in (None, met)


def _tags(settings: Tracking) -> dict[str, str]:
    """The user's, and those that MLflow sets itself only for a run that is the active one."""
    return dict(DefaultRunContext().tags()) | {
        key: mask_passwords(str(value)) for key, value in settings.tags.items()
    }
