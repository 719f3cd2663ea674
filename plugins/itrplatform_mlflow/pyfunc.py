"""What MLflow imports to load a policy. Logged models name this module, so it may not be renamed."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from itrplatform import ItrError, Policy, load_policy

NO_BUDGET = -1.0


class BadRequest(MlflowException, ItrError):
    """The scoring server shows its caller the message of an `MlflowException`, and of no other error."""


@dataclass(frozen=True)
class ServedPolicy:
    policy: Policy

    def predict(self, rows: object, params: Mapping[str, Any]) -> pd.DataFrame:
        try:
            if params["budget"] != NO_BUDGET:
                raise ItrError(
                    "A model assigns each row on its own and takes no budget. Register a policy with a "
                    "stored budget, or use itr.load_policy(uri).assign(rows, budget=...)."
                )
            if isinstance(rows, pd.DataFrame) and rows.columns.empty and self.policy.tie_columns():
                raise ItrError(f"Send at least one of the columns {', '.join(self.policy.tie_columns())}.")
            # Models of release 0.1.0 declare no `explore`, and answer with the arm alone.
            answer = self.policy.assign(
                _plain(rows), stage=params["stage"], explore=params.get("explore", 0), details=True
            )
        except ItrError as error:
            raise BadRequest.invalid_parameter_value(str(error)) from error
        # The server would write a missing value as NaN, which is not JSON.
        missing = answer.isna()
        for name in compress(answer, missing.to_numpy().any(axis=0)):
            answer[name] = answer[name].astype(object).mask(missing[name], None)
        return answer if "explore" in params else answer[["arm"]]

    def get_raw_model(self) -> Policy:
        return self.policy


def read_manifest(folder: Path) -> dict[str, Any]:
    """What a saved policy says about itself."""
    return dict(json.loads((folder / "policy.json").read_bytes())["content"])


def _load_pyfunc(path: str) -> ServedPolicy:
    # MLflow applies this switch only to its own pickles.
    forbidden = os.environ.get("MLFLOW_ALLOW_PICKLE_DESERIALIZATION", "").lower() in ("false", "0")
    if forbidden and read_manifest(Path(path))["encoding"] == "pickle":
        raise ItrError("This policy is a pickle, which MLFLOW_ALLOW_PICKLE_DESERIALIZATION=false forbids.")
    return ServedPolicy(load_policy(Path(path)))


def _plain(rows: object) -> object:
    """Unlike for `assign`, text is never a path: it may come from anyone who can send a request."""
    if isinstance(rows, pd.DataFrame):
        wrapped = object in rows.dtypes.tolist() and np.ndarray in map(type, rows[:1].to_numpy().flat)
        return rows.map(_unwrapped) if wrapped else rows
    if isinstance(rows, list) and all(isinstance(row, Mapping) for row in rows):
        return [_plain(row) for row in rows]
    if isinstance(rows, Mapping):
        return {name: _unwrapped(cells) for name, cells in rows.items()}
    raise ItrError(f"Give rows with named columns (a data frame, or records), not {type(rows).__name__}.")


def _unwrapped(cells: object) -> object:
    """The server wraps the values of `inputs` and `instances` in arrays, at times twice."""
    cells = cells.tolist() if isinstance(cells, np.ndarray) else cells
    return list(map(_unwrapped, cells)) if isinstance(cells, list) else cells
