"""Policies as MLflow models: logging, registering and fetching them."""

import hashlib
import io
import json
import platform
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle
import mlflow.pyfunc
import yaml
from mlflow.entities import LoggedModelOutput
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository
from mlflow.store.artifact.utils.models import get_model_name_and_version
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType
from mlflow.utils.uri import is_databricks_unity_catalog_uri

from itrplatform import ItrError, Policy

from . import pyfunc
from .description import parameters
from .names import markdown, model_name
from .store import Store, despite_races, unless_it_exists
from .view import DESCRIPTION
from .wheels import requirements

NAME, PICKLED = "policy", "pickled"
_DATA, _PINS, _CONDA, _VIRTUALENV = f"data/{NAME}", "requirements.txt", "conda.yaml", "python_env.yaml"
_ARM_TYPES = {bool: "boolean", int: "long", float: "double"}
# Where scikit-learn's neighbours, kernel ridge, Gaussian processes and support vector machines keep rows.
_TRAINING_ROWS = {"_fit_X", "X_fit_", "X_train_", "support_vectors_"}


class UnsavedPolicy(ItrError):
    """The fault is the policy's, not the store's."""


@dataclass(frozen=True)
class Logged:
    """A policy in the store."""

    run_id: str
    location: str
    model_id: str | None
    """None on a server of MLflow 2."""
    tags: dict[str, str]


def log_policy(
    store: Store,
    experiment_id: str,
    run_id: str,
    policy: Policy,
    title: str,
    description: str,
    asked_for: bool,
    scratch: Path,
) -> Logged:
    """MLflow's `log_model`, step by step, because that works only on the active run of the global store.

    A policy that holds rows of the data is logged only if it is `asked_for`. The runs of a job share
    `scratch`, so a policy that is both a child's and the parent's is saved once.
    """
    client, spec, folder = store.client, policy.spec, scratch / str(id(policy))
    if not (folder / _DATA).exists():
        _write_policy(folder, policy)
    if not asked_for and (keeper := _keeper_of_rows(policy)):
        raise UnsavedPolicy(
            f"Policy {policy.name!r} holds training rows in its {keeper}, so only `register` logs it."
        )
    manifest = pyfunc.read_manifest(folder / _DATA)
    budget = {"budget": spec.threshold.budget.label} if spec.threshold else {}
    params = parameters({"policy": policy.name, **budget})
    tags = {"encoding": manifest["encoding"], "policy_version": policy.version}
    if tags["encoding"] == "pickle":
        tags |= parameters({PICKLED: manifest.get("unsafe") or "an object"})
    # Among the run's artifacts, every MLflow server and loader finds it as `runs:/ID/policy`.
    in_run = f"{client.get_run(run_id).info.artifact_uri}/{NAME}"
    logged = Logged(run_id, in_run, None, tags | params)
    if store.has_logged_models:
        at_budget = f" at budget {spec.threshold.budget.label}" if spec.threshold else ""
        name = model_name(f"{policy.name}{at_budget} for {title}")
        model = client.create_logged_model(
            experiment_id, name, run_id, tags | {DESCRIPTION: description}, params
        )
        logged = replace(logged, location=model.artifact_location, model_id=model.model_id)
    _write_mlmodel(folder, policy, logged)
    for location in {in_run, logged.location}:
        store.repository(location).log_artifacts(str(folder))
    if logged.model_id:
        client.finalize_logged_model(logged.model_id, "READY")
        client.log_outputs(run_id, [LoggedModelOutput(logged.model_id, step=0)])
    return logged


def _write_policy(folder: Path, policy: Policy) -> None:
    """The policy and its environment. MLflow's `save_model` would first scan every installed package."""
    try:
        policy.save(folder / _DATA)
    except ItrError as error:
        raise UnsavedPolicy(str(error)) from error
    pins, wheels = requirements(pyfunc.read_manifest(folder / _DATA)["requires"])
    pins, python = [f"mlflow=={mlflow.__version__}", *pins], platform.python_version()
    conda = {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pins}]}
    virtualenv = {"build_dependencies": ["pip", "setuptools", "wheel"], "dependencies": [f"-r {_PINS}"]}
    files = wheels | {
        _PINS: "\n".join(pins).encode(),
        _CONDA: yaml.safe_dump({"name": "mlflow-env", **conda}).encode(),
        _VIRTUALENV: yaml.safe_dump({"python": python, **virtualenv}).encode(),
    }
    for path, content in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_bytes(content)


def _write_mlmodel(folder: Path, policy: Policy, logged: Logged) -> None:
    """The one file of a model that names its run."""
    columns = [list(policy.columns(stage)) for stage in range(len(policy.spec.stages))]
    model = Model(
        logged.location,
        logged.run_id,
        signature=_signature(policy),
        metadata={"columns_by_stage": columns},
        model_size_bytes=sum(file.stat().st_size for file in (folder / _DATA).iterdir()),
        model_id=logged.model_id,
    )
    mlflow.pyfunc.add_to_model(model, pyfunc.__name__, _DATA, conda_env=_CONDA, python_env=_VIRTUALENV)
    model.save(folder / "MLmodel")


def _keeper_of_rows(policy: Policy) -> str | None:
    """The name of an estimator in the policy that keeps its training rows. Pickling visits every part."""
    found = []

    class Visitor(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: object) -> Any:
            if not _TRAINING_ROWS.isdisjoint(getattr(part, "__dict__", ())):
                found.append(type(part).__name__)
            return super().reducer_override(part)

    Visitor(io.BytesIO()).dump(policy.rules)
    return next(iter(found), None)


def holder(store: Store, name: str, alias: str) -> ModelVersion | None:
    """The version that has this alias, if one has it."""
    try:
        return store.client.get_model_version_by_alias(name, alias)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE", "NOT_FOUND"):
            return None
        raise


def identity(version: ModelVersion | None) -> str | None:
    return hashlib.sha256(str(version.source).encode()).hexdigest()[:32] if version else None


def check_name(store: Store, name: str) -> None:
    if is_databricks_unity_catalog_uri(store.registry_uri) and name.count(".") != 2:
        raise ItrError(
            f"Unity Catalog names a model as catalog.schema.name, not {name!r}. Correct `register`."
        )


def register(store: Store, model: Logged, name: str, alias: str | None, why: object) -> str:
    """Make the model a new version of `name`, and give that version's URI."""
    with unless_it_exists():
        store.client.create_registered_model(name)
    # Elsewhere MLflow would look a `models:/` source up in the global store.
    by_id = model.model_id and store.is_databricks
    version = despite_races(
        store.client.create_model_version,
        name,
        f"models:/{model.model_id}" if by_id else model.location,
        model.run_id,
        tags=model.tags | ({"model_id": model.model_id} if model.model_id else {}),
        description=markdown(why),
        model_id=model.model_id,
    )
    if model.model_id:
        # By this tag, the model's page links to the version.
        versions = json.dumps([{"name": name, "version": version.version}])
        store.client.set_logged_model_tags(model.model_id, {"mlflow.modelVersions": versions})
    if alias:
        despite_races(store.client.set_registered_model_alias, name, alias, version.version)
    return f"models:/{name}/{version.version}"


def download(store: Store, address: str, folder: Path) -> Path:
    """The saved policy inside the model at a `models:/` or `runs:/` address."""
    if address.startswith("models:/") and store.registry_uri.startswith(("databricks", "uc:")):
        # These registries hand out credentials for one version's files, which only this class asks for.
        repository: ArtifactRepository = ModelsArtifactRepository(
            address, *(() if store.configured else (store.uri, store.registry_uri))
        )
    else:
        repository = store.repository(_location(store, address))
    if not repository.list_artifacts(_DATA):
        raise ItrError(f"{address} is not a policy of itrplatform, or its files have been moved or deleted.")
    return Path(repository.download_artifacts(_DATA, str(folder)))


def _location(store: Store, address: str) -> str:
    """MLflow resolves these addresses in the global store, whichever it is told to use, and creates that."""
    client = store.client
    if address.startswith("runs:/"):
        run_id, _, name = address.removeprefix("runs:").strip("/").partition("/")
        run = client.get_run(run_id)
        outputs = run.outputs
        if run.data.tags.get("personalize") == "withheld":
            raise ItrError(
                f"The recommendation of {address} was withheld, so it has no policy. The run says why."
            )
        if run.data.tags.get("gate") == "failed" and "mlflow.parentRunId" not in run.data.tags:
            raise ItrError(
                f"The gate of {address} failed, so it has no policy. To use one anyway, give its child run."
            )
        if name in ("", NAME) and not store.has_logged_models:
            return f"{run.info.artifact_uri}/{NAME}"
        if name not in ("", NAME) or not outputs or not outputs.model_outputs:
            raise ItrError(
                f"There is no policy at {address}. A run that has one keeps it at runs:/ID/{NAME}."
            )
        found: tuple[str, ...] = (outputs.model_outputs[-1].model_id,)
    else:
        found = get_model_name_and_version(client, address)
    if len(found) == 1:
        return str(client.get_logged_model(*found).artifact_location)
    return str(client.get_model_version_download_uri(*found))


def _signature(policy: Policy) -> ModelSignature:
    """Inputs have no type, because MLflow would cast them: "false" becomes true. The policy reads them
    itself.
    """
    stages, threshold = range(len(policy.spec.stages)), policy.spec.threshold
    required = set.intersection(*(set(policy.required_columns(stage)) for stage in stages))
    names = [*(name for stage in stages for name in policy.columns(stage)), *filter(None, [policy.spec.id])]
    # MLflow drops undeclared columns, and with the last of them the rows.
    if not required or (threshold and threshold.has_lottery):
        names += policy.tie_columns()
    inputs = [ColSpec(AnyType(), name, required=name in required) for name in dict.fromkeys(names)]
    kinds = {type(arm) for stage in policy.spec.stages for arm in stage.arms}
    arm = _ARM_TYPES.get(kinds.pop(), "string") if len(kinds) == 1 else "string"
    outputs = {"arm": arm, "probability": "double", "score": "double", "version": "string"}
    # MLflow drops a parameter that is not declared, so `budget` is declared in order to be refused.
    params = [
        ParamSpec("stage", "long", 0),
        ParamSpec("explore", "double", 0.0),
        ParamSpec("budget", "double", pyfunc.NO_BUDGET),
    ]
    return ModelSignature(
        Schema([*inputs]) if inputs else None,
        Schema([ColSpec(kind, name) for name, kind in outputs.items()]),
        ParamSchema(params),
    )
