"""A study file: `data`, and the arguments of `Study` and of `run` or `evaluate`."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from itrplatform.crossfit.workers import Progress
from itrplatform.errors import LIMITS, ItrError, ItrWarning, check_limit
from itrplatform.extension.registry import Registry
from itrplatform.pipeline import api
from itrplatform.pipeline.settings import EvaluateSettings, RunSettings
from itrplatform.pipeline.strict_yaml import parse_yaml
from itrplatform.results.result import Result
from itrplatform.study.spec import StudySpec
from itrplatform.study.study import Study
from itrplatform.table.cells import FLAG_WORDS
from itrplatform.table.connector import Connector, open_source

JobName = Literal["run", "evaluate"]
FIELDS = StudySpec.model_fields | RunSettings.model_fields | EvaluateSettings.model_fields


@dataclass(frozen=True)
class StudyFile:
    """A file's keys, with every path resolved."""

    keys: dict[str, Any]
    registry: Registry

    @classmethod
    def load(cls, path: Path, registry: Registry) -> Self:
        keys = _read_keys(path)
        folder = path.absolute().parent
        if "data" in keys:
            keys["data"] = _anchor_data(keys["data"], folder, registry)
        for key in ("scores", "rules", "baselines"):
            if isinstance(keys.get(key), Mapping):
                keys[key] = {str(name): _anchor_policy(given, folder) for name, given in keys[key].items()}
        for key in ("tracking", "gate"):
            if isinstance(keys.get(key), str) and keys[key].lower() in FLAG_WORDS:
                keys[key] = bool(FLAG_WORDS[keys[key].lower()])
        return cls(keys, registry)

    def updated(self, **keys: Any) -> Self:
        """With these keys replaced, unless they are None."""
        return replace(self, keys=self.keys | _given(keys))

    def with_data(self, data: object) -> Self:
        """With other data. A file of the same kind is read with the same options."""
        old = self.keys.get("data")
        if isinstance(data, str) and isinstance(old, Mapping) and "path" in old:
            new = open_source(data, self.registry)
            # A table's version says nothing of another table.
            options = {key: value for key, value in old.items() if key != "version"}
            data = {**options, "path": data} if new.name == old.get("name") else new
        return self.updated(data=data)

    @property
    def data_path(self) -> str | None:
        """The file or folder that holds the data, if one does."""
        data = self.keys.get("data")
        path = data.get("path") if isinstance(data, Mapping) else getattr(data, "path", data)
        return path if isinstance(path, str) else None

    @property
    def job(self) -> JobName:
        """What the file asks for."""
        fixed = self.keys.get("scores") or self.keys.get("rules")
        return "evaluate" if fixed and "learners" not in self.keys else "run"

    def carry_out(self, job: JobName, progress: Progress | None = None) -> Result:
        model = RunSettings if job == "run" else EvaluateSettings
        roles, settings = (
            {key: value for key, value in self.keys.items() if key in part.model_fields}
            for part in (StudySpec, model)
        )
        if unused := sorted(self.keys.keys() - {"data", *roles, *settings}):
            warnings.warn(f"`itr {job}` does not use {', '.join(unused)}.", ItrWarning, stacklevel=2)
        # Mistakes in the file come to light before any data is read.
        StudySpec.model_validate(roles)
        model.model_validate(settings, context=self.registry)
        if self.keys.get("data") in (None, {"name": "frame"}):
            raise ItrError("The study file names no data. Add `data: PATH`, or pass --data PATH.")
        study = Study(self.keys["data"], registry=self.registry, **roles)
        work = api.run if job == "run" else api.evaluate
        return work(study, progress=progress, registry=self.registry, **settings)


def _read_keys(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(LIMITS["bytes in a study file"] + 1)
    except OSError as error:
        raise ItrError(f"Cannot read the study file {path}: {error.strerror}. Check the path.") from None
    hint = "To draft one from a data file, use `itr init DATA`."
    check_limit("bytes in a study file", max(len(text), path.stat().st_size), hint)
    keys = parse_yaml(text, str(path))
    if not isinstance(keys, dict):
        raise ItrError(f"{path} is not a study file, which has keys such as `outcome: spend`. {hint}")
    for key in keys:
        if key != "data" and key not in FIELDS:
            raise ItrError.unknown("study file key", key, ["data", *FIELDS])
        _refuse_split_numbers(keys[key], key)
    return _given(keys)


def _refuse_split_numbers(given: object, key: str) -> None:
    """YAML reads {spend: 1,000} as two entries, the second with no value."""
    if isinstance(given, dict) and any(
        value is None and str(name).isdigit() for name, value in given.items()
    ):
        raise ItrError(f"`{key}` has a number with a comma in it, or no value. Write numbers as 1000 or 0.5.")
    for part in given if isinstance(given, list) else given.values() if isinstance(given, dict) else ():
        _refuse_split_numbers(part, key)


def _given(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _anchor_data(data: object, folder: Path, registry: Registry) -> object:
    if isinstance(data, str):
        return Connector.anchor({"path": data}, folder)["path"]
    if not isinstance(data, Mapping) or not isinstance(data.get("name"), str):
        raise ItrError(
            "`data` is a path, or a connector with its options, such as {name: csv, path: trial.csv}."
        )
    connector = registry.components(Connector.kind).get(data["name"], Connector)
    assert issubclass(connector, Connector)
    return connector.anchor(data, folder)


def _anchor_policy(given: object, folder: Path) -> object:
    """`{policy: folder}`, or a bare path that leads to a saved policy, with its path resolved."""
    if isinstance(given, Mapping) and set(given) == {"policy"} and ":/" not in str(given["policy"]):
        return {"policy": str(folder / Path(str(given["policy"])).expanduser())}
    if isinstance(given, str) and os.path.isfile(folder / given / "policy.json"):  # noqa: PTH113
        return {"policy": str(folder / given)}
    return given
