"""Finding, creating and opening the tracking store, without MLflow's global state."""

import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from pathlib import Path
from typing import Self
from urllib.parse import urlparse

import mlflow
import requests
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.mlflow_artifacts_repo import MlflowArtifactsRepository
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.tracking.default_experiment import registry as default_experiments
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import path_to_local_sqlite_uri
from mlflow.utils.rest_utils import http_request
from mlflow.utils.uri import add_databricks_profile_info_to_artifact_uri, is_databricks_uri

from itrplatform import ItrError, mask_passwords

from .guest import users_setting
from .settings import Tracking, escape_password
from .view import DESCRIPTION, experiment_tags, link_to_runs

_SECONDS_TO_ANSWER = 5
_RACES_TO_LOSE = 5
# Alembic keeps the migration in progress in a global, whichever database it is for.
_migrating = threading.Lock()


@dataclass(frozen=True)
class Store:
    uri: str
    file: Path | None
    """The database, if it is SQLite."""
    configured: bool
    """It is the one that MLflow itself is set to use, so MLflow's other settings apply to it."""

    @classmethod
    def locate(cls, settings: Tracking) -> Self:
        hosts = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else "mlflow.db"
        given = settings.uri or hosts
        uri = escape_password(given)
        if uri.startswith("sqlite:///"):
            from sqlalchemy import make_url

            path, options = make_url(uri).database or "", "".join(uri.partition("?")[1:])
        else:
            options = ""
            path = uri if "://" not in uri and uri.endswith((".db", ".sqlite", ".sqlite3")) else ""
        if path in ("", ":memory:") or path.startswith("file:"):
            return cls(uri, None, given == hosts)
        file = Path(path).expanduser().resolve()
        return cls(path_to_local_sqlite_uri(file) + options, file, given == hosts)

    def __str__(self) -> str:
        return str(self.file or self._masked(self.uri))

    @property
    def is_server(self) -> bool:
        return urlparse(self.uri).scheme in ("http", "https")

    @property
    def is_database(self) -> bool:
        return urlparse(self.uri).scheme.startswith(tuple(DATABASE_ENGINES))

    @property
    def is_databricks(self) -> bool:
        return bool(is_databricks_uri(self.uri))

    @property
    def registry_uri(self) -> str:
        """MLflow's own setting, unless the user named a store that is a registry too."""
        if self.configured or not (self.is_server or self.is_database or self.is_databricks):
            theirs = mlflow.get_registry_uri()
            return self.uri if theirs == mlflow.get_tracking_uri() else theirs
        return self.uri.replace("databricks", "databricks-uc", 1) if self.is_databricks else self.uri

    @cached_property
    def has_logged_models(self) -> bool:
        """A server of MLflow 2 does not, and keeps a model among its run's artifacts."""
        if not self.is_server:
            return True
        return self._ask("logged-models/search", retries=None).status_code not in (404, 405)

    @property
    def takes_model_metrics(self) -> bool:
        """Before 3.8, MLflow files them in a database under the process's active experiment, or fails to."""
        return not self.is_database or tuple(map(int, mlflow.__version__.split(".")[:2])) >= (3, 8)

    @property
    def exists(self) -> bool:
        return self.file is None or (self.file.exists() and self.file.stat().st_size > 0)

    @property
    def artifacts(self) -> Path | None:
        """Beside a local database, not in whichever folder is current. A server chooses its own."""
        return self.file and self.file.with_name("mlartifacts")

    @cached_property
    def client(self) -> mlflow.MlflowClient:
        return mlflow.MlflowClient(self.uri, self.registry_uri)

    def repository(self, location: str) -> ArtifactRepository:
        """The files at an artifact location of this store."""
        if "tracking_uri" in signature(get_artifact_repository).parameters:
            return get_artifact_repository(location, tracking_uri=self.uri)
        # MLflow 3.1 would resolve the location in the global store.
        if location.startswith("mlflow-artifacts:"):
            location = MlflowArtifactsRepository.resolve_uri(location, self.uri)
        return get_artifact_repository(add_databricks_profile_info_to_artifact_uri(location, self.uri))

    def connect(self) -> None:
        """Create a local store that is missing, and fail soon if a remote one does not answer."""
        if self.file:
            if not self.exists:
                self._create(self.file)
            return
        answers: queue.Queue[Exception | None] = queue.Queue()
        threading.Thread(target=lambda: answers.put(self._knock()), daemon=True).start()
        try:
            if error := answers.get(timeout=_seconds_to_answer()):
                raise error
        except queue.Empty:
            raise TimeoutError(f"no answer in {_seconds_to_answer()} seconds") from None

    def experiment_id(self, settings: Tracking, default: str) -> str:
        # `set_experiment` leaves an id, which in MLflow too beats a name that was set before it.
        hosts = os.environ.get("MLFLOW_EXPERIMENT_ID") if self.configured else None
        name = settings.experiment or (None if hosts else os.environ.get("MLFLOW_EXPERIMENT_NAME"))
        if self.is_databricks:
            hosts = hosts or (
                None if name or not self.configured else default_experiments.get_experiment_id()
            )
            if not (name.startswith("/") if name else hosts):
                raise ItrError(
                    "On Databricks an experiment is a path in the workspace. Name one in `tracking`, "
                    "such as /Users/you@example.com/offers."
                )
        experiment = (
            self.client.get_experiment(hosts) if hosts and not name else self._experiment(name or default)
        )
        if experiment.lifecycle_stage != "active":
            raise ItrError(
                f"The MLflow experiment {experiment.name!r} is deleted. Name another in `tracking`, or bring "
                f"it back with `mlflow experiments restore -x {experiment.experiment_id}`."
            )
        return str(experiment.experiment_id)

    @contextmanager
    def explaining(self, doing: str, advice: str) -> Iterator[None]:
        """MLflow passes on the errors of every driver and client below it, some with the address inside."""
        try:
            yield
        except ItrError:
            raise
        except Exception as error:
            reason = " ".join(self._masked(_reason(error)).split())[:500].rstrip(".")
            explained = ItrError(f"Cannot {doing} the MLflow store {self}: {reason}. {advice}")
            try:
                raise explained
            finally:
                # `from None` would only hide the original, and error reporters may still read it.
                explained.__context__ = None

    def _masked(self, text: str) -> str:
        """Without the user's name either, which may be a token."""
        credentials = self.uri.partition("://")[2].partition("/")[0].rpartition("@")[0]
        return mask_passwords(text.replace(f"//{credentials}@", "//***@"))

    def _experiment(self, name: str) -> mlflow.entities.Experiment:
        if experiment := self.client.get_experiment_by_name(name):
            return experiment
        location = (self.artifacts / "itrplatform").as_uri() if self.artifacts else None
        with unless_it_exists():
            created = self.client.create_experiment(name, location, experiment_tags())
            self.client.set_experiment_tag(created, DESCRIPTION, link_to_runs(created))
        if not (experiment := self.client.get_experiment_by_name(name)):
            raise ItrError(
                f"The MLflow experiment {name!r} cannot be read. "
                "Check your rights, or name another in `tracking`."
            )
        return experiment

    def _ask(self, endpoint: str, retries: int | None) -> requests.Response:
        """With no retries, any status is an answer: a server that limits our rate is alive."""
        once = (
            {}
            if retries is None
            else {"max_retries": retries, "retry_codes": (), "timeout": _seconds_to_answer()}
        )
        response: requests.Response = http_request(
            get_default_host_creds(self.uri),
            f"/api/2.0/mlflow/{endpoint}",
            "POST",
            json={"max_results": 1},
            **once,
        )
        return response

    def _knock(self) -> Exception | None:
        """One request with no retries, which MLflow's client cannot be asked for."""
        try:
            if self.is_server:
                self._ask("experiments/search", retries=1)
            elif self.is_database:
                from sqlalchemy import NullPool, create_engine

                create_engine(self.uri, poolclass=NullPool).connect().close()
        except Exception as error:
            return error
        return None

    def _create(self, file: Path) -> None:
        """MLflow neither locks a database while it creates it, nor survives a kill half-way."""
        from filelock import FileLock
        from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as Models
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as Runs

        file.parent.mkdir(parents=True, exist_ok=True)
        with _migrating, FileLock(f"{file}.lock"):
            if self.exists:
                return
            draft = Path(f"{file}.draft")
            for leftover in (draft, Path(f"{draft}-journal")):
                leftover.unlink(missing_ok=True)
            Runs(path_to_local_sqlite_uri(draft), str(self.artifacts)).engine.dispose()
            draft.replace(file)
            # This process may still have open a store that was deleted from here.
            for opened in (Runs(self.uri, str(self.artifacts)), Models(self.uri)):
                opened.engine.dispose()


@contextmanager
def unless_it_exists() -> Iterator[None]:
    """Another process may create the same thing at the same moment."""
    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS" and not _lost_a_race(error):
            raise


def despite_races[**P, T](call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """MLflow looks for a row and then inserts it, so of two runs that log the same thing, one may fail."""
    for _ in range(_RACES_TO_LOSE):
        try:
            return call(*arguments, **options)
        except MlflowException as error:
            if not _lost_a_race(error):
                raise
    return call(*arguments, **options)


def _lost_a_race(error: MlflowException) -> bool:
    return any(sign in str(error) for sign in ("IntegrityError", "UniqueViolation", "Giving up after"))


def _seconds_to_answer() -> int:
    return int(users_setting("MLFLOW_HTTP_REQUEST_TIMEOUT") or _SECONDS_TO_ANSWER)


def _reason(error: BaseException) -> str:
    """For a failed connection, the system's few words; MLflow wraps them in several lines of its own."""
    cause: BaseException | None = error
    while cause and not (isinstance(cause, ConnectionError) and cause.strerror):
        cause = cause.__cause__ or cause.__context__
    return str(cause.strerror if isinstance(cause, ConnectionError) else error)
